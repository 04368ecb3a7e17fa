//! Replies that are short, claim to be longer than they are, or hold impossible values. The tour
//! may end in any error, but must not panic or leave an object behind.

use std::sync::mpsc;

use verbs_faults::Hardware;
use verbs_faults::replies::{edited, fuzz};

use crate::for_each_provider;

/// What is done to a reply from one of its words on.
type Edit = fn(&mut [u8]);

fn first_word<const VALUE: u32>(rest: &mut [u8]) {
    rest.iter_mut().zip(VALUE.to_ne_bytes()).for_each(|(byte, value)| *byte = value);
}

/// Callers zero their room, so zeroes are what a short reply leaves.
const EDITS: [Edit; 6] = [
    |rest| rest.fill(0),
    |rest| rest.fill(0xff),
    first_word::<0>,
    first_word::<1>,
    first_word::<{ i32::MAX as u32 }>,
    first_word::<{ u32::MAX }>,
];

/// Tries each edit at each word of each reply, or one in `stride` of all those.
fn sweep<P: Hardware>(stride: usize) {
    let mut ends = [0; 2];
    for config in P::configs() {
        let (sender, lens) = mpsc::channel();
        edited::<P>(&config, move |nth, reply| sender.send((nth, reply.len())).unwrap()).unwrap();
        let words = lens.iter().flat_map(|(nth, len)| (0..len).step_by(4).map(move |at| (nth, at)));
        let cases = words.flat_map(|word| EDITS.into_iter().map(move |edit| (word, edit)));
        for ((wanted, at), edit) in cases.step_by(stride) {
            let outcome = edited::<P>(&config, move |nth, reply| {
                if nth == wanted {
                    edit(&mut reply[at..]);
                }
            });
            ends[usize::from(outcome.is_ok())] += 1;
        }
    }
    println!("{}: {} errors, {} went on", std::any::type_name::<P>(), ends[0], ends[1]);
    assert!(ends[0] > 0 && ends[1] > 0);
}

for_each_provider!(some_wrong_words_do_no_harm => sweep(13));
for_each_provider!(#[ignore = "long"] no_wrong_word_does_harm => sweep(1));

#[test]
fn several_wrong_words_at_once_do_no_harm() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut input = vec![random.u8(..), random.u8(..)];
        for _ in 0..4 {
            input.extend([random.u8(..24), random.u8(..)]);
            input.extend((random.u32(..) >> random.u8(..32)).to_ne_bytes());
        }
        fuzz(&input);
    }
}
