//! Corrupt completions amid real traffic. Each seed is a short life of one device.

use fastrand::Rng;
use verbs_core::kind::Ud;
use verbs_core::{Access, Device, Mr, Pd, PollError, Provider};
use verbs_faults::{Hardware, simulate};
use verbs_sim::Simulator;

use crate::{for_each_provider, forged_raw, forged_safe};

/// The steps of a life.
pub(crate) const STEPS: usize = 600;
pub(crate) const QPS: usize = 3;

/// What became of the entries, true and false.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    forged: usize,
    overruns: usize,
    delivered: usize,
    refused: usize,
    /// Polls that copied a message to its buffer.
    pub(crate) copies: usize,
}

pub(crate) struct Life<'t, P> {
    pub(crate) random: Rng,
    pub(crate) sim: Simulator,
    pub(crate) pd: Pd<P>,
    /// What reads and atomics reach.
    pub(crate) target: Mr,
    pub(crate) tally: &'t mut Tally,
    /// Of 16 polls, how many find forgeries. With few, the queues stay sane for longer.
    malice: u8,
}

impl<P: Provider> Life<'_, P> {
    /// Perhaps forges some entries. Now and then they are more than a CQ of `capacity` holds.
    pub(crate) fn forge(&mut self, capacity: u32) {
        if self.random.u8(..16) >= self.malice {
            return;
        }
        let overrun = self.random.u16(..1000) == 0;
        let most = if overrun { 8 * capacity + 500 } else { self.malice.into() };
        let count = self.random.u32(most / 2 + 1..=most) as usize;
        self.tally.overruns += usize::from(overrun);
        self.tally.forged += count;
        // SAFETY: the device works only between the uses of a buffer, on this thread.
        unsafe { self.sim.forge_completions(self.random.u64(..), count) };
    }

    /// Polls until nothing is left.
    pub(crate) fn drain(&mut self, mut poll: impl FnMut(usize) -> Result<usize, PollError>) {
        for _ in 0..100_000 {
            let max = self.random.usize(1..70);
            match poll(max) {
                Ok(0) => return,
                Ok(count) => {
                    assert!(count <= max);
                    self.tally.delivered += count;
                }
                Err(_) => self.tally.refused += 1,
            }
        }
        panic!("the CQ never runs empty");
    }
}

/// Names the seed when its life ends in a panic.
struct Blame(u64);

impl Drop for Blame {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("with seed {}", self.0);
        }
    }
}

fn lives<P: Hardware>(forgeries: usize, live: [fn(Life<'_, P>); 2]) -> Tally {
    let (mut tally, configs) = (Tally::default(), P::configs());
    for seed in 0.. {
        if tally.forged >= forgeries {
            break;
        }
        let (mut random, _blame) = (Rng::with_seed(seed), Blame(seed));
        let sim = simulate(&configs[random.usize(..configs.len())]);
        // SAFETY: the device works only between the uses of a buffer, on this thread.
        unsafe { sim.damage_completions(seed, [0.0, 0.02, 0.3][random.usize(..3)]) };
        let pd = Device::open(&sim.device_info()).unwrap().alloc_pd().unwrap();
        let open = Access::LOCAL_WRITE | Access::REMOTE_READ;
        let mut target = (pd.alloc_mr_with(4096, open | Access::REMOTE_ATOMIC))
            .or_else(|_| pd.alloc_mr_with(4096, open))
            .unwrap();
        target.write(0, &Vec::from_iter((0..4096).map(|_| random.u8(..))));
        let (malice, live) = (1 << random.u8(..5), live[usize::from(random.u8(..4) == 0)]);
        live(Life { random, sim: sim.clone(), pd, target, tally: &mut tally, malice });
        assert_eq!(sim.objects(), 0);
    }
    println!("{}: {tally:?}", std::any::type_name::<P>());
    assert!(
        tally.overruns > 0 && tally.refused > forgeries / 20 && tally.delivered > forgeries / 20
    );
    tally
}

fn raw<P: Hardware>(forgeries: usize) {
    let tally = lives(forgeries, [forged_raw::live::<P, P::Reliable>, forged_raw::live::<P, Ud>]);
    let copies = format!("{:?}", P::copying(false)) != format!("{:?}", P::QpOptions::default());
    assert_eq!(tally.copies > 0, copies);
}

fn safe<P: Hardware>(forgeries: usize) {
    lives(forgeries, [forged_safe::live::<P, P::Reliable>, forged_safe::live::<P, Ud>]);
}

for_each_provider!(reach_only_posted_buffers => raw(100_000));
for_each_provider!(return_no_buffer_twice => safe(100_000));
for_each_provider!(#[ignore = "long"] millions_reach_only_posted_buffers => raw(7_000_000));
for_each_provider!(#[ignore = "long"] millions_return_no_buffer_twice => safe(3_000_000));
// As many as valgrind gets through in minutes.
for_each_provider!(#[ignore = "long"] a_tenth_reach_only_posted_buffers => raw(700_000));
for_each_provider!(#[ignore = "long"] a_tenth_return_no_buffer_twice => safe(300_000));
