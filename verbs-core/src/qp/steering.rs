//! Drawing traffic to a QP that is not addressed to it: multicast groups and flow rules.

use std::sync::Arc;

use super::Qp;
use super::kind::{RawPacket, Ud};
use crate::level::Level;
use crate::object::Object;
use crate::provider::ObjectKind;
use crate::{Error, Gid, Provider, Result};

/// A QP's membership of a multicast group. Dropping it leaves the group.
#[derive(Debug)]
#[must_use = "dropping it leaves the group"]
pub struct Membership {
    qp: Arc<Object>,
    gid: Gid,
    lid: u16,
}

impl Drop for Membership {
    fn drop(&mut self) {
        // The kernel counts a second join as the first, so leaving may find nothing to do.
        let _ = self.qp.control().leave_multicast(self.qp.handle(), self.gid, self.lid);
    }
}

impl<P: Provider, S, L: Level> Qp<P, Ud, S, L> {
    /// Receives what is sent to a multicast group. On InfiniBand, the subnet manager must have
    /// added the port to the group and given its `lid`; on Ethernet, `lid` is 0.
    pub fn join_multicast(&self, gid: Gid, lid: u16) -> Result<Membership> {
        if !gid.ip().is_multicast() {
            return Err(Error::invalid("join a multicast group", format!("{gid} is not a group")));
        }
        self.object.control().join_multicast(self.object.handle(), gid, lid)?;
        Ok(Membership { qp: self.object.clone(), gid, lid })
    }
}

/// Which Ethernet frames a raw packet QP receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlowRule {
    /// The destination MAC address.
    pub destination: [u8; 6],
    /// The EtherType, or `None` for any.
    pub ether_type: Option<u16>,
    /// Among rules that match, the lowest number wins. mlx4 has 4,096, and mlx5 has 16.
    pub priority: u16,
}

impl FlowRule {
    /// All frames for this MAC address.
    pub fn to_mac(destination: [u8; 6]) -> Self {
        Self { destination, ether_type: None, priority: 0 }
    }
}

/// A flow rule in force. Dropping it removes the rule.
#[derive(Debug)]
#[must_use = "dropping it removes the rule"]
pub struct Flow {
    _object: Arc<Object>,
}

impl<P: Provider, S, L: Level> Qp<P, RawPacket, S, L> {
    /// Receives the frames on its port that match `rule`. Without a rule it receives none.
    pub fn add_flow(&self, rule: &FlowRule) -> Result<Flow> {
        let handle = self.object.control().create_flow(self.object.handle(), self.port, rule)?;
        Ok(Flow { _object: self.object.child(ObjectKind::Flow, handle, Vec::new()) })
    }
}
