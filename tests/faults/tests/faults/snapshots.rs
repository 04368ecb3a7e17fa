//! Damaged snapshots whose checksum is right.

use verbs_faults::snapshots::fuzz;

const SAMPLE: &str = include_str!("../../fuzz/seeds/snapshot/sample.abi");

#[test]
fn changed_words_give_an_error_or_a_model_that_every_tool_takes() {
    assert!(fuzz(SAMPLE.as_bytes()));
    let mut random = fastrand::Rng::with_seed(1);
    let words = Vec::from_iter(SAMPLE.split_inclusive([' ', '\n', '/', '+', ':', '[', ']']));
    let odd = ["0", "1", "4294967295", "18446744073709551615", "-1", "self", "é", ""];
    let mut read = 0;
    for _ in 0..1500 {
        let mut changed = Vec::from_iter(words.iter().map(|word| word.to_string()));
        for _ in 0..random.u8(1..3) {
            let (at, other) = (random.usize(..words.len()), words[random.usize(..words.len())]);
            let stem = if random.bool() {
                odd[random.usize(..odd.len())]
            } else {
                &other[..other.len() - 1]
            };
            changed[at] = stem.to_owned() + &words[at][words[at].len() - 1..];
        }
        read += usize::from(fuzz(changed.concat().as_bytes()));
    }
    assert!(read > 50, "only {read} got past the reader");
}

/// A model must have targets, and each item some of those.
#[test]
fn what_the_fuzzer_found_is_refused() {
    let bodies = ["", "macro A 1\ntargets i686", "targets i686\non s390x\nmacro A 1"];
    for body in bodies {
        assert!(!fuzz(format!("abi-snapshot 1\n{body}").as_bytes()), "{body}");
    }
}
