//! A host with a little memory, and a way to disturb everything that a driver sends.

use fastrand::Rng;
use verbs_sim::hardware;
use verbs_sim::model::{Memory, Pages, page_size};

use crate::pci::Function;
use crate::{Fault, Model, Note};

pub(super) const PAGE: u64 = 4096;
const MEMORY: u64 = 1 << 20;

pub(super) struct Host {
    pub(super) card: Box<dyn Function>,
    memory: Memory,
    allocated: u64,
    /// What damages a share of the commands, requests and doorbells.
    mischief: Option<Rng>,
}

impl Host {
    pub(super) fn new(model: Model, seed: Option<u64>) -> Self {
        let mut card = model.function().unwrap();
        let pages = Pages::new(MEMORY as usize / page_size()).unwrap();
        card.board().engine.bus_mut().map(0, MEMORY, hardware::file_of(&pages), 0).unwrap();
        Self {
            card,
            memory: pages.memory().clone(),
            allocated: PAGE,
            mischief: seed.map(Rng::with_seed),
        }
    }

    /// The address of a fresh page. No two are next to each other.
    pub(super) fn page(&mut self) -> u64 {
        self.allocated += 2 * PAGE;
        self.allocated
    }

    pub(super) fn read<T: bytemuck::Pod>(&self, address: u64) -> T {
        let mut bytes = Vec::new();
        self.memory.append_to(address as usize, size_of::<T>(), &mut bytes);
        bytemuck::pod_read_unaligned(&bytes)
    }

    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) {
        let bytes = self.disturbed(bytes);
        self.memory.write(address as usize, &bytes);
    }

    /// Stores to a BAR, and lets the card finish what that starts.
    pub(super) fn store(&mut self, bar: u32, offset: u64, bytes: &[u8]) {
        let bytes = self.disturbed(bytes);
        let size = self.card.identity().bars[bar as usize / 2];
        self.card.write(bar, offset % size, &bytes);
        if let Some(wait) = self.card.run() {
            std::thread::sleep(wait.min(std::time::Duration::from_micros(100)));
            self.card.run();
        }
    }

    fn disturbed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        let Some(random) = self.mischief.as_mut().filter(|_| !bytes.is_empty()) else {
            return bytes;
        };
        while random.u8(..16) == 0 {
            // Most bytes are reserved, so aim near one that is set.
            let set = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at] != 0));
            let near = random.choice(set).filter(|_| random.u8(..4) > 0);
            let at =
                near.map_or(random.usize(..bytes.len()), |at| at.saturating_sub(random.usize(..4)));
            bytes[at] =
                [0, 0xff, random.u8(..), bytes[at] ^ 1 << random.u8(..8)][random.usize(..4)];
        }
        bytes
    }

    /// The violations since the last call.
    pub(super) fn faults(&mut self) -> Vec<Fault> {
        let notes = self.card.board().notes.drain(..);
        let violations = notes.filter_map(|note| match note {
            Note::Violation(violation) => Some(violation.fault()),
            _ => None,
        });
        violations.collect()
    }

    /// A few of the opcodes, each with one of the numbers.
    pub(super) fn commands(&mut self, opcodes: &[u32], numbers: &[u32]) -> Vec<(u32, u32)> {
        let Some(random) = &mut self.mischief else { return Vec::new() };
        (0..12)
            .map(|_| (*random.choice(opcodes).unwrap(), *random.choice(numbers).unwrap()))
            .collect()
    }

    /// Accesses every BAR at random, near the places that mean something.
    pub(super) fn rummage(&mut self, places: &[(u32, u64)]) {
        let Some(mut random) = self.mischief.as_mut().map(Rng::fork) else { return };
        for _ in 0..32 {
            let (bar, place) = *random.choice(places).unwrap();
            let (offset, mut bytes) = (place + 4 * random.u64(..4), vec![0; 1 << random.u8(..4)]);
            if random.bool() {
                self.card.read(bar, offset, &mut bytes);
            } else {
                random.fill(&mut bytes);
                self.card.write(bar, offset, &bytes);
                self.card.run();
            }
        }
    }
}

/// Runs a driver's script under many seeds. The card must not panic, and must notice something.
pub(super) fn survives(model: Model, script: impl Fn(Host) -> Host) {
    let seeds = std::env::var("CARD_SEEDS").map_or(300, |count| count.parse().unwrap());
    let mut seen = Vec::new();
    for seed in 0..seeds {
        let run = std::panic::AssertUnwindSafe(|| script(Host::new(model, Some(seed))).faults());
        let faults = std::panic::catch_unwind(run)
            .unwrap_or_else(|_| panic!("seed {seed} crashed {model:?}"));
        seen.extend(Fault::ALL.iter().filter(|fault| faults.contains(fault)));
    }
    for fault in Fault::ALL {
        assert!(seen.contains(&fault), "no seed made {model:?} report {fault:?}");
    }
}
