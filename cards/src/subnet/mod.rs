//! An InfiniBand subnet of one port: the port's management agent, and the subnet administrator.
//!
//! Management datagrams are laid out by the InfiniBand specification, volume 1, chapters 13 to 16.
//! No header of the kernel declares most of them.

mod administrator;
pub(crate) mod agent;

pub(crate) use administrator::Administrator;

pub(crate) use verbs_sim::hardware::SUBNET_TIMEOUT;

use crate::command::{get_be, put_be};

pub(crate) const MAD_LEN: usize = 256;
pub(crate) const DEFAULT_PKEY: u16 = 0xffff;
/// In a port's capability mask: it takes the connection manager's datagrams.
pub(crate) const SPEAKS_CM: u32 = 1 << 16;
/// The length of a port's table of partition keys. Only the first is set.
pub(crate) const PKEYS: u16 = 128;

const GET: u8 = 0x01;
const SET: u8 = 0x02;
const RESPONSE: u8 = 0x80;

const BAD_METHOD_OR_ATTRIBUTE: u16 = 0x000c;

/// A management datagram, which is turned into its own answer.
struct Mad([u8; MAD_LEN]);

impl Mad {
    fn class(&self) -> u8 {
        self.0[1]
    }

    fn method(&self) -> u8 {
        self.0[3]
    }

    fn attribute(&self) -> u16 {
        get_be(&self.0, 16, 2) as u16
    }

    fn modifier(&self) -> u32 {
        get_be(&self.0, 20, 4) as u32
    }

    fn answer(mut self, status: Result<(), u16>) -> [u8; MAD_LEN] {
        // A set is answered like a get.
        self.0[3] = RESPONSE | if self.method() == SET { GET } else { self.method() };
        put_be(&mut self.0, &[(4, 2, status.err().unwrap_or(0).into())]);
        self.0
    }
}
