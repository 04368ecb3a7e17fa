//! Memory keys. Each has an entry in the ICM, which the driver may change while it owns it.

use std::collections::BTreeSet;

use verbs_sim::hardware::{Region, Translation};
use verbs_sim::model::Access;

use super::*;

const ENTRY: usize = size_of::<mlx4_mpt_entry>();
/// Enough for a region of 64 GiB in small pages.
const MAX_PAGES: u64 = 1 << 24;

/// The indexes of the keys that the driver has taken back, and may hand over again in place.
#[derive(Default)]
pub(super) struct Keys(BTreeSet<u32>);

pub(super) const COMMANDS: Commands = commands![
    MLX4_CMD_SW2HW_MPT => |card, request| card.take_key(request.number, card.input(request)?),
    MLX4_CMD_HW2SW_MPT => |card, request| {
        let index = card.board.objects.check(Kind::Key, request.number)?;
        if card.board.engine.has_windows(index << 8) {
            return Err(Cause::RegionBound.because("a window is bound to it"));
        }
        card.key_entry(index)?.write(0, &[MLX4_MPT_STATUS_SW as u8]);
        card.board.objects.remove(Kind::Key, index)?;
        card.board.engine.remove_key(index << 8);
        card.state.keys.0.insert(index);
        DONE
    },
    // This is how a region is registered again.
    MLX4_CMD_SYNC_TPT => |card, _| {
        for index in card.state.keys.0.clone() {
            // Its part of the ICM may have been given back, or be new and blank.
            let Ok(memory) = card.key_entry(index) else { continue };
            let entry: mlx4_mpt_entry = bytemuck::cast(memory.read::<ENTRY>(0));
            let flags = entry.flags().get();
            if flags >> 24 == MLX4_MPT_STATUS_HW as u32 && flags != 0 {
                card.take_key(index, entry)?;
            }
        }
        DONE
    },
];

impl Mlx4 {
    fn key_entry(&self, index: u32) -> Result<Memory> {
        let address = self.layout()?.keys.wrapping_add(u64::from(index) * ENTRY as u64);
        let entry = self.context(address, ENTRY as u64);
        entry.ok_or_else(|| bad_parameter(format!("the ICM has no room for key {index:#x}")))
    }

    fn take_key(&mut self, index: u32, mut entry: mlx4_mpt_entry) -> Answer {
        // The entry's index has more bits than the table's, which make the keys of its uses differ.
        let (long_index, flags) = (entry.key().get(), entry.flags().get());
        require!(long_index % self.layout()?.key_count == index, "its entry is for another key");
        let (key, pd) =
            (long_index.rotate_left(8), entry.pd_flags().get() & MLX4_MPT_PD_MASK as u32);
        let region =
            (flags & MLX4_MPT_FLAG_REGION as u32 != 0).then(|| self.region(&entry)).transpose()?;
        let memory = self.key_entry(index)?;
        self.board.objects.insert(Kind::Key, index, &[])?;
        match region {
            Some(region) => self.board.engine.put_region(key, pd, region),
            None => {
                let type_2 = entry.qpn().get() & MLX4_MPT_QP_FLAG_BOUND_QP as u32 != 0;
                self.board.engine.put_window(key, pd, type_2);
            }
        }
        entry.set_flags(Be32::new(flags & LOW_24));
        memory.write(0, bytemuck::bytes_of(&entry));
        self.state.keys.0.remove(&index);
        DONE
    }

    fn region(&self, entry: &mlx4_mpt_entry) -> Result<Region> {
        let has = |flag: i32| entry.flags().get() & flag as u32 != 0;
        let mut access = Access::empty();
        access.set(Access::IB_UVERBS_ACCESS_LOCAL_WRITE, has(MLX4_PERM_LOCAL_WRITE));
        access.set(Access::IB_UVERBS_ACCESS_REMOTE_READ, has(MLX4_PERM_REMOTE_READ));
        access.set(Access::IB_UVERBS_ACCESS_REMOTE_WRITE, has(MLX4_PERM_REMOTE_WRITE));
        access.set(Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC, has(MLX4_PERM_ATOMIC));
        access.set(Access::IB_UVERBS_ACCESS_MW_BIND, has(MLX4_PERM_BIND_MW));
        let (address, len, shift) =
            (entry.start().get(), entry.length().get(), entry.entity_size().get());
        if has(MLX4_MPT_FLAG_PHYSICAL) {
            return Ok(Region::fixed(address, len, access, Translation::Physical));
        }
        if entry.pd_flags().get() & MLX4_MPT_PD_FLAG_FAST_REG as u32 != 0 {
            let pages = Translation::Pages {
                shift,
                addresses: Vec::new(),
                room: entry.mtt_sz().get() as usize,
            };
            let region = Region::fixed(address, len, access, pages);
            return Ok(Region { free: true, changeable: true, invalidatable: true, ..region });
        }
        require!(
            (PAGE.ilog2()..u64::BITS).contains(&shift),
            "the card has no pages of 2^{shift} bytes"
        );
        let count = (address % (1 << shift)).saturating_add(len).div_ceil(1 << shift);
        require!(count <= MAX_PAGES, "it has more than {MAX_PAGES} pages");
        let addresses = (0..count)
            .map(|nth| self.page(entry.mtt_addr().get(), nth))
            .collect::<Option<Vec<_>>>();
        let addresses =
            addresses.ok_or_else(|| bad_parameter("not all of its pages are in the ICM"))?;
        Ok(Region::fixed(
            address,
            len,
            access,
            Translation::Pages { shift, room: addresses.len(), addresses },
        ))
    }
}
