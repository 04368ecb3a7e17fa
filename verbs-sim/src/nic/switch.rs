//! Which device a packet reaches, and what that learns of the sender.

use super::port::Gid;
use super::*;

/// The other devices of a fabric.
pub(crate) trait Peers {
    fn find(&mut self, wanted: &dyn Fn(&Nic) -> bool) -> Option<&mut Nic>;
    fn for_each(&mut self, visit: &mut dyn FnMut(&mut Nic));
}

/// The peers of a device whose ports are plugged into themselves.
pub(crate) struct Alone;

impl Peers for Alone {
    fn find(&mut self, _: &dyn Fn(&Nic) -> bool) -> Option<&mut Nic> {
        None
    }

    fn for_each(&mut self, _: &mut dyn FnMut(&mut Nic)) {}
}

/// Where a message comes from.
pub(super) struct Sender {
    pub(super) qp_num: u32,
    pub(super) kind: QpType,
    /// Its path is the message's.
    pub(super) attributes: QpAttributes,
    lid: u16,
    pub(super) gid: Option<Gid>,
}

impl Sender {
    pub(super) fn arrival(&self, message: Message, solicited: bool) -> Arrival {
        let QpAttributes { port, path, .. } = self.attributes;
        let source_lid = self.lid | u16::from(port.path_bits(path.source_path_bits.into()));
        Arrival { source_lid, ..Arrival::new(message, solicited, self.qp_num, port, &path) }
    }

    /// Whether an answer that takes this path would reach it.
    pub(super) fn is_at_the_end_of(&self, path: &Path) -> bool {
        path.names(self.attributes.port, self.lid, |gid| self.gid == Some(gid))
    }
}

impl Nic {
    pub(super) fn sender(&self, qp_num: u32, path: Path) -> Sender {
        let Qp { kind, attributes, .. } = self.qps[qp_num];
        let (lid, gid) = (self.own.lid(attributes.port), self.own.source(attributes.port, &path));
        Sender { qp_num, kind, attributes: QpAttributes { path, ..attributes }, lid, gid }
    }

    pub(super) fn is_plugged_in(&self, port: Port) -> bool {
        self.profile.ports.contains(&port) && self.own.is_up(port)
    }

    /// The device at which a unicast packet arrives, which may be this one.
    pub(super) fn reach<'a>(
        &'a mut self,
        peers: &'a mut dyn Peers,
        port: Port,
        path: &Path,
    ) -> Option<&'a mut Self> {
        if !self.own.is_up(port) {
            None
        } else if self.own.ends(port, path) {
            Some(self)
        } else {
            peers.find(&|nic| nic.is_plugged_in(port) && nic.own.ends(port, path))
        }
    }

    /// Visits each device at which a multicast packet arrives.
    pub(super) fn reach_all(
        &mut self,
        peers: &mut dyn Peers,
        port: Port,
        visit: impl Fn(&mut Self),
    ) {
        if self.own.is_up(port) {
            visit(self);
            peers.for_each(&mut |nic| {
                if nic.is_plugged_in(port) {
                    visit(nic);
                }
            });
        }
    }
}
