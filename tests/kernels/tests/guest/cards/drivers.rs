//! What the drivers make of the cards.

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
fn mellanox_cards_are_rung_by_blueflame() {
    let card = Card::get();
    let copies =
        || fs::read_to_string(env::var("CARD_LOG").unwrap()).unwrap().matches("BlueFlame").count();
    let before = copies();
    assert_says(&run("verbs pingpong -n 20 -s 8"), &["20 messages verified"]);
    card.expect_violations(&[]);
    assert!(copies() > before);
}
