//! Memory keys. The driver makes most of them empty, and fills them by UMR requests.

use verbs_sim::hardware::{Region, Translation};
use verbs_sim::model::Access;

use super::*;
use crate::Note;

/// Keeps clear of the key 0x100, which ends a scatter list.
const FIRST_INDEX: u32 = 0x10;
/// The marks that the firmware gives each page of a list, unless the driver has marked them.
const READ_AND_WRITE: u64 = 3;

pub(super) const COMMANDS: Commands = commands![
    MLX5_CMD_OP_CREATE_MKEY => Mlx5::create_key,
    MLX5_CMD_OP_DESTROY_MKEY => |card, input| {
        let index = card.board.objects.remove(Kind::Key, parse::<destroy_mkey_in>(input)?.mkey_index())?;
        card.board.engine.remove_key(index << 8);
        DONE
    },
];

impl Mlx5 {
    fn create_key(&mut self, input: &[u8]) -> Answer {
        let head: create_mkey_in = parse(input)?;
        let context = head.memory_key_mkey_entry();
        require!(context.bsf_en() == 0, "the card has no signatures");
        // A UMR request may move the key to another domain, so it does not hold this one.
        let pd = self.board.objects.check(Kind::Pd, context.pd())?;
        let region = match context.access_mode_4_2() << 2 | context.access_mode_1_0() {
            MLX5_MKC_ACCESS_MODE_PA => Some(region(context, Translation::Physical)),
            MLX5_MKC_ACCESS_MODE_MTT => {
                Some(region(context, pages(&head, &input[create_mkey_in::BYTES..])?))
            }
            MLX5_MKC_ACCESS_MODE_KLMS if context.free() == 1 && context.umr_en() == 1 => None,
            other => return Err(bad_parameter(format!("the card has no keys of mode {other}"))),
        };
        let indexes = FIRST_INDEX..FIRST_INDEX + self.board.engine.profile().attributes.base.max_mr;
        let index = self.board.objects.create(Kind::Key, indexes, &[])?;
        let key = index << 8 | context.mkey_7_0();
        // The card's accesses stay in order, as relaxed ordering allows.
        if context.relaxed_ordering_write() == 1 {
            self.board.notes.push(Note::RelaxedOrdering { key });
        }
        match region {
            Some(region) => self.board.engine.put_region(key, pd, region),
            None => self.board.engine.put_window(key, pd, context.en_rinval() == 1),
        }
        answer(create_mkey_out::default().set_mkey_index(index))
    }
}

fn pages(head: &create_mkey_in, list: &[u8]) -> Result<Translation> {
    let context = head.memory_key_mkey_entry();
    let marks = if head.pg_access() == 1 { 0 } else { READ_AND_WRITE };
    // The size counts pairs of pages, and the driver writes them in eights.
    let room =
        (context.translations_octword_size() as usize).saturating_mul(2).saturating_add(7) & !7;
    let addresses =
        Vec::from_iter(list.as_chunks().0.iter().map(|page| u64::from_be_bytes(*page) | marks));
    require!(addresses.len() <= room, "it lists more pages than it has room for");
    Ok(Translation::Pages { shift: context.log_page_size(), addresses, room })
}

fn region(context: &mkc, translation: Translation) -> Region {
    // The key has no bit for binding windows: any region allows it.
    let mut access = Access::IB_UVERBS_ACCESS_MW_BIND;
    access.set(Access::IB_UVERBS_ACCESS_LOCAL_WRITE, context.lw() == 1);
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_READ, context.rr() == 1);
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_WRITE, context.rw() == 1);
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC, context.a() == 1);
    let (address, len) = match context.length64() {
        1 => (0, u64::MAX),
        _ => (context.start_addr(), context.len()),
    };
    Region {
        free: context.free() == 1,
        changeable: context.umr_en() == 1,
        invalidatable: context.en_rinval() == 1,
        marks_pages: true,
        ..Region::fixed(address, len, access, translation)
    }
}
