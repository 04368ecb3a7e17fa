//! The tour, on a kernel whose replies are wrong.
#![allow(unsafe_code)] // The simulator has guard pages.

use verbs_core::Device;
use verbs_efa::Efa;
use verbs_mlx4::Mlx4;
use verbs_mlx5::Mlx5;
use verbs_sim::Config;

use crate::{Hardware, Outcome, simulate, tour};

/// Takes the tour, with `edit` changing each reply. It is told how many came before.
pub fn edited<P: Hardware>(
    config: &Config,
    mut edit: impl FnMut(usize, &mut [u8]) + Send + 'static,
) -> Outcome {
    let (sim, mut replies) = (simulate(config), 0..);
    // SAFETY: a wrong reply can only send an access to a guard page of the simulator.
    unsafe { sim.edit_replies(move |reply| edit(replies.next().unwrap_or_default(), reply)) };
    let outcome = Device::<P>::open(&sim.device_info()).map_err(Into::into).and_then(|device| {
        let outcome = tour(&sim, &device);
        assert_eq!(sim.objects(), 1, "objects are left after {outcome:?}");
        outcome
    });
    assert_eq!(sim.objects(), 0, "the node is still open after {outcome:?}");
    outcome
}

/// The fuzzer's entry. Two bytes choose the device. Each six that follow name a reply and a word in
/// it, and give that word's value.
pub fn fuzz(input: &[u8]) {
    fn on<P: Hardware>(config: u8, edits: Vec<[u8; 6]>) {
        let configs = P::configs();
        let _ = edited::<P>(&configs[usize::from(config) % configs.len()], move |nth, reply| {
            for [_, word, value @ ..] in edits.iter().filter(|edit| usize::from(edit[0]) == nth) {
                let at = usize::from(*word) * 4 % reply.len();
                reply[at..].iter_mut().zip(value).for_each(|(byte, value)| *byte = *value);
            }
        });
    }

    let [provider, config, edits @ ..] = input else { return };
    let providers = [on::<Mlx4>, on::<Mlx5>, on::<Efa>];
    providers[usize::from(*provider) % providers.len()](*config, edits.as_chunks().0.to_vec());
}
