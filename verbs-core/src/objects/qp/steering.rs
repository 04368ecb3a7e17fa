//! Multicast groups and flow rules, which steer traffic to a QP that it is not addressed to.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use super::Qp;
use crate::contract::Provider;
use crate::objects::{Level, Object};
use crate::values::kind::{RawPacket, Ud};
use crate::values::{Error, FlowRule, Gid, ObjectKind, Result, lock};

const JOIN: &str = "join a multicast group";

/// The groups that one QP is in. The kernel does not count joins, so the first leave would end all.
#[derive(Debug, Default)]
pub(super) struct Groups(Mutex<HashMap<Gid, Joined>>);

#[derive(Debug)]
struct Joined {
    lid: u16,
    memberships: usize,
}

/// A QP's membership of a multicast group. The QP leaves the group when its last membership of that
/// group is dropped.
///
/// It corresponds to `ibv_detach_mcast` in C.
#[derive(Debug)]
#[must_use = "dropping it leaves the group"]
#[doc(alias = "ibv_detach_mcast")]
pub struct Membership {
    qp: Arc<Object>,
    groups: Arc<Groups>,
    gid: Gid,
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut groups = lock(&self.groups.0);
        let Entry::Occupied(mut group) = groups.entry(self.gid) else { return };
        group.get_mut().memberships -= 1;
        if group.get().memberships == 0 {
            let lid = group.remove().lid;
            let _ = self.qp.control().leave_multicast(self.qp.handle(), self.gid, lid);
        }
    }
}

impl<P: Provider, S, L: Level> Qp<P, Ud, S, L> {
    /// Makes the QP receive what is sent to a multicast group. On InfiniBand, the subnet manager
    /// must already have added the port to the group and assigned its `lid`. On Ethernet, `lid` is
    /// 0.
    ///
    /// A group may be joined again with the same `lid`, and each datagram still arrives once.
    ///
    /// It corresponds to `ibv_attach_mcast` in C.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `gid` is not a multicast address, or the
    /// QP is in that group with another LID. [`Unsupported`](crate::ErrorKind::Unsupported) if the
    /// device has no multicast.
    #[doc(alias = "ibv_attach_mcast")]
    pub fn join_multicast(&self, gid: Gid, lid: u16) -> Result<Membership> {
        if !gid.ip().is_multicast() {
            return Err(Error::invalid(JOIN, format!("{gid} is not a group")));
        }
        let groups = self.groups.get_or_init(Arc::default);
        match lock(&groups.0).entry(gid) {
            Entry::Vacant(place) => {
                self.object.control().join_multicast(self.object.handle(), gid, lid)?;
                place.insert(Joined { lid, memberships: 1 });
            }
            // The kernel would keep two memberships, where mlx4 and mlx5 know only the GID.
            Entry::Occupied(group) if group.get().lid != lid => {
                let cause = format!("the QP is in {gid} already, with LID {:#x}", group.get().lid);
                return Err(Error::invalid(JOIN, cause));
            }
            Entry::Occupied(group) => group.into_mut().memberships += 1,
        }
        Ok(Membership { qp: self.object.clone(), groups: groups.clone(), gid })
    }
}

/// A flow rule that is in force. Dropping it removes the rule.
///
/// It corresponds to `ibv_flow` and `ibv_destroy_flow` in C.
#[derive(Debug)]
#[must_use = "dropping it removes the rule"]
#[doc(alias = "ibv_flow")]
#[doc(alias = "ibv_destroy_flow")]
pub struct Flow {
    pub(crate) object: Arc<Object>,
}

impl<P: Provider, S, L: Level> Qp<P, RawPacket, S, L> {
    /// Makes the QP receive the frames on its port that match `rule`. Without a rule it receives
    /// none.
    ///
    /// It corresponds to `ibv_create_flow` in C.
    ///
    /// # Errors
    ///
    /// [`PermissionDenied`](crate::ErrorKind::PermissionDenied) without `CAP_NET_RAW`,
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device does not steer flows, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it lacks the rule's priority.
    #[doc(alias = "ibv_create_flow")]
    pub fn add_flow(&self, rule: &FlowRule) -> Result<Flow> {
        let handle = self.object.control().create_flow(self.object.handle(), self.port, rule)?;
        Ok(Flow { object: self.object.child(ObjectKind::Flow, handle, Vec::new()) })
    }
}
