//! What each port has carried. Only payloads count, and each attempt to send one counts anew.

use super::{Nic, Port};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Volume {
    pub(crate) packets: u64,
    pub(crate) bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PortTraffic {
    pub(crate) sent: Volume,
    pub(crate) received: Volume,
    /// Messages that found no receive posted.
    pub(crate) out_of_buffer: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Traffic([PortTraffic; 2]);

impl Traffic {
    pub(crate) fn of(&self, port: Port) -> PortTraffic {
        self.0[usize::from(port.number() - 1)]
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Passage {
    Sent,
    Received,
    OutOfBuffer,
}

impl Nic {
    /// Counts a message of `len` bytes on a QP's port.
    pub(super) fn count(&mut self, qp_num: u32, passage: Passage, len: usize) {
        let qp = &self.qps[qp_num];
        let port = &mut self.traffic.0[usize::from(qp.attributes.port.number() - 1)];
        let volume = match passage {
            Passage::Sent => &mut port.sent,
            Passage::Received => &mut port.received,
            Passage::OutOfBuffer => return port.out_of_buffer += 1,
        };
        volume.packets += len.div_ceil(qp.mtu()).max(1) as u64;
        volume.bytes += len as u64;
    }
}
