//! A ring in the guest's memory that the firmware fills: an event queue, or one of answers.

use verbs_sim::model::Memory;

pub(crate) struct Ring {
    memory: Memory,
    entry_size: usize,
    /// The MSI-X vector that announces an entry.
    pub(crate) vector: u32,
    written: usize,
}

impl Ring {
    /// `memory` has room for one entry at least.
    pub(crate) fn new(memory: Memory, entry_size: usize, vector: u32) -> Self {
        Self { memory, entry_size, vector, written: 0 }
    }

    /// Whether the next entry falls in an odd lap. The driver knows new entries by that.
    pub(crate) fn is_odd_lap(&self) -> bool {
        self.written >= self.depth()
    }

    /// Writes the next entry. The byte at `owner`, which tells the lap, is written last.
    pub(crate) fn push(&mut self, entry: &[u8], owner: usize) {
        let at = self.written % self.depth() * self.entry_size;
        self.memory.write(at + owner + 1, &entry[owner + 1..]);
        self.memory.publish(at, &entry[..=owner]);
        self.written = (self.written + 1) % (2 * self.depth());
    }

    fn depth(&self) -> usize {
        self.memory.len() / self.entry_size
    }
}
