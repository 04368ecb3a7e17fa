//! Mellanox's BlueFlame registers. QEMU passes a copy of a WQE on in small stores, of which the
//! first eight bytes are all that a plain doorbell has. Only waiting tells the two apart.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::Note;

/// Each half of a register takes one WQE.
const HALF: u64 = 256;
const DOORBELL: usize = 8;
const PATIENCE: Duration = Duration::from_micros(50);
/// The driver tests BlueFlame with NOPs, and turns it off unless a copy arrives whole.
const PATIENCE_FOR_NOP: Duration = Duration::from_millis(20);

/// A doorbell, or a whole copy of a WQE.
pub(crate) struct Rung {
    /// The place of the register in its BAR.
    pub(crate) offset: u64,
    pub(crate) bytes: Vec<u8>,
}

impl Rung {
    pub(crate) fn qp_num(&self) -> u32 {
        crate::command::get_be(&self.bytes, 4, 3) as u32
    }

    pub(crate) fn note(&self) -> Option<Note> {
        (self.bytes.len() > DOORBELL).then(|| Note::BlueFlame { qp_num: self.qp_num() })
    }
}

/// The stores that may yet become a copy, by register, each with the end of its wait.
#[derive(Default)]
pub(crate) struct BlueFlame(BTreeMap<u64, (Vec<u8>, Instant)>);

impl BlueFlame {
    /// Takes a store, and gives what it completes.
    pub(crate) fn store(&mut self, offset: u64, data: &[u8]) -> Option<Rung> {
        let register = offset - offset % HALF;
        if offset == register {
            let earlier = self.0.insert(register, (data.to_vec(), deadline(data)));
            return earlier.and_then(|(bytes, _)| doorbell(register, &bytes));
        }
        // What follows a copy that took too long, or pads a whole one, means nothing.
        let open = self.0.get_mut(&register);
        let (bytes, end) = open.filter(|(bytes, _)| register + bytes.len() as u64 == offset)?;
        bytes.extend(data);
        *end = deadline(bytes);
        let size = usize::from(bytes.get(DOORBELL - 1)? & 0x3f) * 16;
        if bytes.len() < size.next_multiple_of(64).max(64) {
            return None;
        }
        self.0.remove(&register).map(|(bytes, _)| Rung { offset: register, bytes })
    }

    /// Ends the waits that are over, or `all` of them: those stores were plain doorbells.
    pub(crate) fn settle(&mut self, all: bool) -> Vec<Rung> {
        let now = Instant::now();
        let mut rung = Vec::new();
        self.0.retain(|&register, (bytes, end)| {
            let is_over = all || *end <= now;
            rung.extend(doorbell(register, bytes).filter(|_| is_over));
            !is_over
        });
        rung
    }

    /// How long it is until a wait ends.
    pub(crate) fn next_wait(&self) -> Option<Duration> {
        self.0.values().map(|(_, end)| end.saturating_duration_since(Instant::now())).min()
    }
}

fn deadline(bytes: &[u8]) -> Instant {
    // A 32-bit guest stores a doorbell in two halves.
    let is_patient = bytes.len() < DOORBELL || bytes[3] == 0;
    Instant::now() + if is_patient { PATIENCE_FOR_NOP } else { PATIENCE }
}

fn doorbell(offset: u64, bytes: &[u8]) -> Option<Rung> {
    Some(Rung { offset, bytes: bytes.get(..DOORBELL)?.to_vec() })
}
