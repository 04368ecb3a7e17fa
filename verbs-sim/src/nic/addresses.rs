//! Address handles, for devices whose WQEs name them by number.

use rustix::io::Result;

use super::port::Gid;
use crate::table::Table;

#[derive(Debug)]
struct Address {
    pd: u32,
    gid: Gid,
    handles: u32,
}

/// The destinations that each protection domain knows.
#[derive(Debug)]
pub(crate) struct Addresses(Table<Address>);

impl Addresses {
    pub(super) fn new() -> Self {
        // efa has 16 bits for these numbers.
        Self(Table::new(0x120, 0xf000))
    }

    pub(crate) fn add(&mut self, pd: u32, gid: Gid) -> Result<u32> {
        let known = self.number(pd, gid);
        let number = known.map_or_else(|| self.0.insert(Address { pd, gid, handles: 0 }), Ok)?;
        self.0[number].handles += 1;
        Ok(number)
    }

    pub(crate) fn release(&mut self, number: u32) {
        self.0[number].handles -= 1;
        if self.0[number].handles == 0 {
            self.0.remove(number);
        }
    }

    pub(super) fn number(&self, pd: u32, gid: Gid) -> Option<u32> {
        let found = self.0.iter().find(|(_, address)| (address.pd, address.gid) == (pd, gid));
        found.map(|(number, _)| number)
    }

    pub(crate) fn gid(&self, pd: u32, number: u32) -> Option<Gid> {
        self.0.get(number).filter(|address| address.pd == pd).map(|address| address.gid)
    }
}
