//! UARs, protection domains, regions and address handles.

use verbs_sim::hardware::{Region, Translation};
use verbs_sim::model::Access;

use super::*;

type Opcode = efa_admin_aq_opcode;

/// A descriptor has 24 bits for a key, of which the last eight tell the uses of an index apart.
const FIRST_KEY_INDEX: u32 = 0x110;
const ENTRY: usize = size_of::<u64>();
/// A chunk of a long list names so many of its pages, and then the next chunk.
const PAGES_IN_CHUNK: usize = (PAGE as usize - size_of::<efa_admin_ctrl_buff_info>()) / ENTRY;

pub(super) const COMMANDS: Commands = commands![
    Opcode::EFA_ADMIN_ALLOC_UAR.0 => |card, _| {
        let uar = card.board.objects.create(Kind::Uar, 0..UARS, &[])? as u16;
        answer(&efa_admin_alloc_uar_resp { uar, ..Default::default() })
    },
    Opcode::EFA_ADMIN_DEALLOC_UAR.0 => |card, command| {
        card.board.objects.remove(Kind::Uar, parse::<efa_admin_dealloc_uar_cmd>(command)?.uar.into()).and(DONE)
    },
    Opcode::EFA_ADMIN_ALLOC_PD.0 => |card, _| {
        let numbers = 0..card.board.engine.profile().attributes.base.max_pd;
        let pd = card.board.objects.create(Kind::Pd, numbers, &[])? as u16;
        answer(&efa_admin_alloc_pd_resp { pd, ..Default::default() })
    },
    Opcode::EFA_ADMIN_DEALLOC_PD.0 => |card, command| {
        card.board.objects.remove(Kind::Pd, parse::<efa_admin_dealloc_pd_cmd>(command)?.pd.into()).and(DONE)
    },
    Opcode::EFA_ADMIN_REG_MR.0 => Efa::register,
    Opcode::EFA_ADMIN_DEREG_MR.0 => |card, command| {
        let key = parse::<efa_admin_dereg_mr_cmd>(command)?.l_key;
        if card.state.keys.get(&(key >> 8)) != Some(&key) {
            return Err(Cause::BadHandle.because(format!("there is no key {key:#x}")));
        }
        card.state.keys.remove(&card.board.objects.remove(Kind::Key, key >> 8)?);
        card.board.engine.remove_key(key);
        DONE
    },
    Opcode::EFA_ADMIN_CREATE_AH.0 => |card, command| {
        let command: efa_admin_create_ah_cmd = parse(command)?;
        let pd = card.board.objects.check(Kind::Pd, command.pd.into())?;
        let made = card.board.engine.add_address(pd, command.dest_addr);
        let ah = made.ok_or_else(|| Cause::Exhausted.because("the card has no more address handles"))? as u16;
        answer(&efa_admin_create_ah_resp { ah, ..Default::default() })
    },
    Opcode::EFA_ADMIN_DESTROY_AH.0 => |card, command| {
        let efa_admin_destroy_ah_cmd { ah, pd, .. } = parse(command)?;
        let released = card.board.engine.release_address(pd.into(), ah.into());
        released.map_or_else(|| Err(Cause::BadHandle.because(format!("PD {pd:#x} has no AH {ah:#x}"))), |()| DONE)
    },
];

impl Efa {
    fn register(&mut self, command: &[u8]) -> Answer {
        let command: efa_admin_reg_mr_cmd = parse(command)?;
        let limits = self.board.engine.profile().attributes.base;
        let shift = field(command.flags, EFA_ADMIN_REG_MR_CMD_PHYS_PAGE_SIZE_SHIFT_MASK);
        require!(
            limits.page_size_cap >> shift & 1 == 1,
            "the card has no pages of 2^{shift} bytes"
        );
        require!(
            command.mr_length <= limits.max_mr_size,
            "it has more than {} bytes",
            limits.max_mr_size
        );
        // The command has a field for this, which the driver leaves empty.
        let count = (command.iova % (1 << shift) + command.mr_length).div_ceil(1 << shift);
        let addresses = self.page_list(&command, count as usize)?;

        let allows = |right| field(command.permissions, right) == 1;
        let mut access = Access::empty();
        access.set(
            Access::IB_UVERBS_ACCESS_LOCAL_WRITE,
            allows(EFA_ADMIN_REG_MR_CMD_LOCAL_WRITE_ENABLE_MASK),
        );
        access.set(
            Access::IB_UVERBS_ACCESS_REMOTE_WRITE,
            allows(EFA_ADMIN_REG_MR_CMD_REMOTE_WRITE_ENABLE_MASK),
        );
        access.set(
            Access::IB_UVERBS_ACCESS_REMOTE_READ,
            allows(EFA_ADMIN_REG_MR_CMD_REMOTE_READ_ENABLE_MASK),
        );

        let (pd, indexes) = (command.pd.into(), FIRST_KEY_INDEX..FIRST_KEY_INDEX + limits.max_mr);
        let index = self.board.objects.create(Kind::Key, indexes, &[Handle(Kind::Pd, pd)])?;
        self.state.keys_made = self.state.keys_made.wrapping_add(1);
        let key = index << 8 | u32::from(self.state.keys_made);
        let pages = Translation::Pages { shift, room: addresses.len(), addresses };
        self.board.engine.put_region(
            key,
            pd,
            Region::fixed(command.iova, command.mr_length, access, pages),
        );
        self.state.keys.insert(index, key);
        answer(&efa_admin_reg_mr_resp { l_key: key, r_key: key, ..Default::default() })
    }

    /// A short list is in the command, a longer one in a buffer, and one for which the driver
    /// found no contiguous memory is itself in pages, which a chain of chunks lists.
    fn page_list(&self, command: &efa_admin_reg_mr_cmd, count: usize) -> Result<Vec<u64>> {
        let (len, buffer) = (count * ENTRY, *command.pbl.pbl());
        let has = |flag| field(command.aq_common_desc.flags, flag) == 1;
        let list = if has(EFA_ADMIN_AQ_COMMON_DESC_CTRL_DATA_INDIRECT_MASK) {
            self.chained_list(address(buffer.address), len)?
        } else if has(EFA_ADMIN_AQ_COMMON_DESC_CTRL_DATA_MASK) {
            self.board.bytes("its list of pages", address(buffer.address), len)?
        } else {
            let inline = bytemuck::bytes_of(command.pbl.inline_pbl_array()).get(..len);
            inline.ok_or_else(|| bad_parameter("its pages do not fit in the command"))?.to_vec()
        };
        Ok(list.as_chunks().0.iter().map(|page| u64::from_le_bytes(*page)).collect())
    }

    fn chained_list(&self, mut chunk: u64, len: usize) -> Result<Vec<u8>> {
        let mut list = Vec::new();
        for nth in 0..len.div_ceil(PAGE as usize) {
            let at = |chunk: u64, place: usize| chunk.wrapping_add((place * ENTRY) as u64);
            if nth > 0 && nth % PAGES_IN_CHUNK == 0 {
                let next: efa_admin_ctrl_buff_info =
                    self.board.load("a chunk", at(chunk, PAGES_IN_CHUNK))?;
                chunk = address(next.address);
            }
            let page = u64::from_le(self.board.load("a chunk", at(chunk, nth % PAGES_IN_CHUNK))?);
            list.extend(self.board.bytes(
                "its list of pages",
                page,
                (len - list.len()).min(PAGE as usize),
            )?);
        }
        Ok(list)
    }
}
