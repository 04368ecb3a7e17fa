//! A guest's memory by physical address, as a card reaches it.

use std::io;
use std::os::fd::AsFd;

use crate::memory::Memory;

/// Guests' memory is laid out in units of this, whatever the host's pages are.
const GRANULE: u64 = 4096;

/// The ranges of physical addresses that have memory behind them.
#[derive(Clone, Debug, Default)]
pub struct Bus {
    ranges: Vec<(u64, Memory)>,
}

impl Bus {
    /// Puts the `len` bytes at `offset` of a file at `address`.
    pub fn map(&mut self, address: u64, len: u64, file: impl AsFd, offset: u64) -> io::Result<()> {
        let is_whole =
            (address | len).is_multiple_of(GRANULE) && address.checked_add(len).is_some();
        let size = usize::try_from(len).ok().filter(|_| is_whole);
        let memory = Memory::map(file, offset, size.ok_or(io::ErrorKind::InvalidInput)?)?;
        self.unmap(address, len);
        self.ranges.push((address, memory));
        Ok(())
    }

    /// Forgets the ranges that start within this one. Rings in them stay mapped.
    pub fn unmap(&mut self, address: u64, len: u64) {
        self.ranges.retain(|(start, _)| start.wrapping_sub(address) >= len);
    }

    /// The `len` bytes at `address`, if all of them are memory.
    pub fn memory(&self, address: u64, len: u64) -> Option<Memory> {
        let mut parts = Vec::new();
        self.collect(address, len, &mut parts)?;
        Some(Memory::join(parts))
    }

    /// The `len` bytes at `offset` of a list of pages that have `1 << shift` bytes each.
    /// `page` gives the nth entry of the list, whose low bits may hold flags.
    pub fn pages(
        &self,
        shift: u32,
        offset: u64,
        len: u64,
        page: impl Fn(u64) -> Option<u64>,
    ) -> Option<Memory> {
        let size = 1_u64.checked_shl(shift).filter(|&size| size >= GRANULE)?;
        let (mut at, end, mut parts) = (offset, offset.checked_add(len)?, Vec::new());
        while at < end {
            let step = (size - at % size).min(end - at);
            let start = page(at >> shift)? & !(GRANULE - 1);
            self.collect(start.checked_add(at % size)?, step, &mut parts)?;
            at += step;
        }
        Some(Memory::join(parts))
    }

    fn collect(&self, mut address: u64, mut len: u64, parts: &mut Vec<Memory>) -> Option<()> {
        while len > 0 {
            let (offset, memory) = self.ranges.iter().find_map(|(start, memory)| {
                let offset = usize::try_from(address.checked_sub(*start)?).ok()?;
                (offset < memory.len()).then_some((offset, memory))
            })?;
            let step = len.min((memory.len() - offset) as u64);
            parts.push(memory.part(offset, step as usize));
            (address, len) = (address + step, len - step);
        }
        Some(())
    }
}
