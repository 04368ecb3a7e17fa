//! Removing some entries from the middle of a completion ring.

/// The completions that wait in a ring, numbered from the oldest.
pub trait Backlog {
    /// How many there are.
    fn waiting(&mut self) -> u32;

    /// Whether entry `at` is to go. If so, this also gives back whatever the entry held.
    fn discard(&mut self, at: u32) -> bool;

    /// Overwrites entry `to` with entry `from`, and leaves it marked as valid.
    fn shift(&mut self, from: u32, to: u32);

    /// Hands the `count` oldest entries back to the device.
    fn release(&mut self, count: u32);
}

/// Removes the entries that `backlog` discards, and keeps the others in order.
///
/// The device may be adding entries meanwhile, so the survivors move towards the newest and the
/// freed places end up at the oldest end.
pub fn purge(mut backlog: impl Backlog) {
    let mut freed = 0;
    for at in (0..backlog.waiting()).rev() {
        if backlog.discard(at) {
            freed += 1;
        } else if freed != 0 {
            backlog.shift(at, at + freed);
        }
    }
    if freed != 0 {
        backlog.release(freed);
    }
}
