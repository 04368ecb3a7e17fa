//! What the drivers make of the cards.

use rdma_verbs::{Payload, Request};

use super::*;

#[test]
fn they_unload_and_load_again_without_a_warning() {
    let card = Card::get();
    card.unload();
    assert!(rdma_verbs::devices().is_empty());
    card.load("");
    assert_says(&run("verbs pingpong --ud -n 10"), &["10 messages verified"]);
}

/// mlx5's driver turns it off in silence unless the card passes a test.
#[test]
#[allow(unsafe_code)]
fn mellanox_cards_are_rung_by_blueflame() {
    let card = Card::get();
    let Loop { qps: [(mut qp, _), (mut peer, _)], mut cq, pd } = Loop::new(&card.open());
    let inbox = pd.alloc_mr(8).unwrap();
    let copied = format!("QP {:#x}", qp.number());
    // The card takes a copy that QEMU passes on slowly for a plain doorbell, so it may take a few.
    eventually("a copy to BlueFlame", || {
        // SAFETY: nothing reads the inbox, and the payload is inline.
        unsafe {
            peer.recv_queue().post(0, &[inbox.sge(..)]).unwrap();
            qp.send_queue().post(Request::send(1, Payload::Inline(b"ping"))).unwrap();
        }
        (0..2).for_each(|_| assert!(next(&mut cq).is_ok()));
        let log = fs::read_to_string(env::var("CARD_LOG").unwrap()).unwrap();
        log.lines().any(|line| line.contains("BlueFlame") && line.contains(&copied)).then_some(())
    });
}
