//! Each rule of the hardware is seen to fail when it is broken, and to pass when it is kept.

use std::iter;

use rustix::net::{RecvFlags, recv};
use verbs_abi::linux::v7_2::*;
use verbs_abi::rdma_core::v65::ibv_event_type;
use verbs_core::transport::Protection;
use verbs_sim::Config;

use crate::rig::{Cmd, Rig, ask};

const SEND: u32 = 0x0a;
const INLINE: u32 = 1 << 31;

/// The words of a signaled datagram of 8 inline bytes. It goes nowhere.
fn datagram(first: u32, second: u32) -> [u32; 32] {
    let mut wqe = [0; 32];
    (wqe[0], wqe[1], wqe[2], wqe[6], wqe[16]) =
        (first | SEND, second | 5, 0x0c, 1 << 31, INLINE | 8);
    wqe
}

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn rig(model: &str) -> Rig {
    Rig::new(Config::new(model).unwrap().lockstep(true)).activated()
}

/// Steps the device, and checks which rule it found broken, if any.
#[track_caller]
fn expect(rig: &Rig, rule: Option<&str>) {
    rig.sim.step();
    let found = rig.sim.violations().first().map(ToString::to_string);
    assert_eq!(found.is_some(), rule.is_some(), "{found:?}");
    assert!(found.as_deref().unwrap_or("").contains(rule.unwrap_or("")), "{found:?}");
}

fn post_mlx4(rig: &Rig, slot: usize, wqe: &[u32]) {
    rig.sends.write(slot * 128, &bytes(wqe));
    rig.page(0, Protection::Write).unwrap().put32(0x14, rig.qp.qpn << 8);
}

#[test]
fn mlx4_checks_a_wqe() {
    for (word, value, rule) in [
        (17, 7, None),
        (0, 0x07, Some("no opcode")),
        (1, 9, Some("in a slot of 128")),
        (1, 2, Some("a segment reaches")),
        (16, u32::MAX, Some("still stamped")),
        (16, INLINE | 61, Some("cross a 64-byte boundary")),
    ] {
        let (rig, mut wqe) = (rig("sim:mlx4"), datagram(0, 0));
        wqe[word] = value;
        post_mlx4(&rig, 0, &wqe);
        expect(&rig, rule);
    }
}

#[test]
fn mlx4_checks_what_it_may_prefetch() {
    // 2 KiB is 16 slots: one stamp, and one owner bit, within them and beyond.
    for (offset, rule) in
        [(15 * 128 + 64, Some("slot 15")), (15 * 128, Some("slot 15")), (16 * 128 + 64, None)]
    {
        let rig = rig("sim:mlx4");
        rig.sends.put32(offset, 0);
        expect(&rig, rule);
    }
}

#[test]
fn mlx4_needs_a_doorbell_or_a_true_blueflame_copy() {
    for (copied_payload, rule) in
        [(Some(0), None), (Some(1), Some("BlueFlame")), (None, Some("no doorbell"))]
    {
        let rig = rig("sim:mlx4");
        let mut wqe = datagram(0, rig.qp.qpn << 8);
        rig.sends.write(0, &bytes(&wqe));
        if let Some(payload) = copied_payload {
            wqe[17] = payload;
            rig.page(1, Protection::Write).unwrap().write(0, &bytes(&wqe));
        }
        expect(&rig, rule);
    }
}

#[test]
fn mlx5_checks_the_record_the_doorbell_and_the_wqe_against_each_other() {
    // The QP has the second register of the first page.
    for (record, page, rung_words, (word, flip), rule) in [
        (2, 0, 2, (17, 0), None),
        (2, 0, 20, (17, 0), None),
        (2, 0, 19, (19, 1), Some("not what the ring holds")),
        (1, 0, 2, (17, 0), Some("not for the last WQE")),
        (2, 1, 2, (17, 0), Some("page that is not the QP's")),
        (2, 0, 0, (17, 0), Some("no doorbell")),
        (2, 0, 2, (6, 1 << 31), Some("long form")),
    ] {
        let rig = rig("sim:mlx5");
        let mut wqe = datagram(0, rig.qp.qpn << 8);
        wqe[word] ^= flip;
        rig.sends.write(0, &bytes(&wqe));
        rig.records.put32(12, record);
        rig.page(page, Protection::Write).unwrap().write(0x800, &bytes(&wqe[..rung_words]));
        expect(&rig, rule);
    }
}

#[test]
fn an_overrun_fails_the_cq_and_its_qp_and_unread_events_die_with_their_object() {
    let rig = rig("sim:mlx4");
    let next_event = || {
        let mut event = ib_uverbs_async_event_desc::default();
        recv(&rig.async_events, bytemuck::bytes_of_mut(&mut event), RecvFlags::DONTWAIT).ok()?;
        Some(ibv_event_type(event.event_type))
    };
    for slot in 0..5 {
        assert_eq!(next_event(), None);
        post_mlx4(&rig, slot, &datagram(0, 0));
        expect(&rig, None);
    }
    let request = ib_uverbs_destroy_qp { qp_handle: rig.qp.qp_handle, ..Default::default() };
    assert_eq!(ask(&*rig.node, Cmd::IB_USER_VERBS_CMD_DESTROY_QP, request, &[]), Ok(0_u32));
    assert_eq!(Vec::from_iter(iter::from_fn(next_event)), [ibv_event_type::IBV_EVENT_CQ_ERR]);
    let request = ib_uverbs_destroy_cq { cq_handle: rig.cq, ..Default::default() };
    assert_eq!(ask(&*rig.node, Cmd::IB_USER_VERBS_CMD_DESTROY_CQ, request, &[]), Ok([0_u32, 1]));
}
