//! The host's memory that the driver lends to the card for its contexts, the ICM. The driver writes
//! the pages of every queue and region straight into it.

use super::*;

const TRANSLATION: u64 = 8;
const PRESENT: u64 = 1;

/// Where INIT_HCA has put the card's tables, and what it has chosen.
pub(super) struct Layout {
    pub(super) cqe_size: usize,
    /// Whether multicast and Ethernet go by flow rules, and not by the table of groups.
    pub(super) steers_flows: bool,
    pub(super) keys: u64,
    pub(super) key_count: u32,
    pub(super) translations: u64,
    pub(super) group_size: usize,
    pub(super) group_hashes: u32,
    pub(super) group_count: u32,
    /// What QUERY_HCA repeats.
    pub(super) mailbox: Vec<u8>,
}

/// The physical address and the length of each mapped range, by its address in the ICM.
#[derive(Default)]
pub(super) struct ContextMemory(BTreeMap<u64, (u64, u64)>);

pub(super) const COMMANDS: Commands = commands![
    // The firmware needs none of the memory that these give it.
    MLX4_CMD_MAP_FA => |card, request| card.mappings(request).and(DONE),
    MLX4_CMD_MAP_ICM_AUX => |card, request| card.mappings(request).and(DONE),
    MLX4_CMD_UNMAP_FA => |_, _| DONE,
    MLX4_CMD_UNMAP_ICM_AUX => |_, _| DONE,
    MLX4_CMD_RUN_FW => |_, _| DONE,
    // It answers with the number of auxiliary pages.
    MLX4_CMD_SET_ICM_SIZE => |_, _| Ok(1),
    MLX4_CMD_MAP_ICM => |card, request| {
        let mappings = card.mappings(request)?;
        card.state.icm.0.extend(mappings);
        DONE
    },
    MLX4_CMD_UNMAP_ICM => |card, request| {
        let end = request.input.saturating_add(u64::from(request.number) * PAGE);
        let (icm, range) = (&mut card.state.icm.0, request.input..end);
        let mapped = Vec::from_iter(icm.range(range).map(|(&start, _)| start));
        mapped.iter().for_each(|start| _ = icm.remove(start));
        require!(!mapped.is_empty(), "nothing is mapped at {:#x}", request.input);
        DONE
    },
];

impl Mlx4 {
    pub(super) fn layout(&self) -> Result<&Layout> {
        self.state
            .layout
            .as_ref()
            .ok_or_else(|| Cause::NotStarted.because("INIT_HCA must come first"))
    }

    fn mappings(&self, request: Request) -> Result<Vec<(u64, (u64, u64))>> {
        const ENTRY: usize = 16;
        let mailbox = self.inbox(request, (request.number as usize).saturating_mul(ENTRY))?;
        let mapping = |entry: &[u8]| {
            // The low bits of the physical address give the size.
            let (physical, log_pages) = (get_be(entry, 8, 8) & !(PAGE - 1), entry[15] & 0x1f);
            let len = usize::try_from(PAGE << log_pages).map_err(bad_parameter)?;
            self.board.memory("what it maps", physical, len)?;
            Ok((get_be(entry, 0, 8), (physical, len as u64)))
        };
        mailbox.chunks(ENTRY).map(mapping).collect()
    }

    /// `len` bytes of the ICM, which lie within one page.
    pub(super) fn context(&self, address: u64, len: u64) -> Option<Memory> {
        let (start, &(physical, mapped)) = self.state.icm.0.range(..=address).next_back()?;
        let offset = Some(address - start).filter(|offset| offset.saturating_add(len) <= mapped)?;
        self.board.engine.bus().memory(physical + offset, len)
    }

    /// The nth page of a list that starts at `list` in the table of translations.
    pub(super) fn page(&self, list: u64, nth: u64) -> Option<u64> {
        let table = self.state.layout.as_ref()?.translations;
        let address = table.checked_add(list)?.checked_add(nth.checked_mul(TRANSLATION)?)?;
        let entry = u64::from_be_bytes(self.context(address, TRANSLATION)?.read(0));
        (entry & PRESENT != 0).then_some(entry)
    }

    /// A queue of `len` bytes, by the three fields with which every context names its pages.
    pub(super) fn ring_memory(
        &self,
        log_page_size: u8,
        high: u8,
        low: Be32,
        len: u64,
    ) -> Result<Memory> {
        self.layout()?;
        let (shift, list) = (
            u32::from(log_page_size & 0x3f) + PAGE.ilog2(),
            u64::from(high) << 32 | u64::from(low.get()),
        );
        let memory = self.board.engine.bus().pages(shift, 0, len, |nth| self.page(list, nth));
        memory.ok_or_else(|| bad_parameter(format!("its pages do not hold a queue of {len} bytes")))
    }
}
