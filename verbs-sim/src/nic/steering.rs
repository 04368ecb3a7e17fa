//! Which queue pairs get an Ethernet frame or a multicast datagram.

use super::port::Gid;
use crate::memory::Fields;
use crate::table::Table;

const VLAN_TAGGED: u16 = 0x8100;

/// Destination and source address, EtherType and VLAN tag, as a flow rule lists them.
pub(crate) type EthernetFields = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Selector {
    /// Frames whose fields have this value under this mask.
    Matching {
        value: EthernetFields,
        mask: EthernetFields,
    },
    Unclaimed,
    UnclaimedMulticast,
    Everything,
}

#[derive(Debug)]
pub(crate) struct Flow {
    pub(crate) qp_num: u32,
    pub(crate) selector: Selector,
    /// Lower numbers are tried first.
    pub(crate) priority: u16,
    /// Whether a frame that matches is hidden from later rules.
    pub(crate) claims: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Membership {
    pub(crate) qp_num: u32,
    pub(crate) gid: Gid,
    pub(crate) lid: u16,
}

#[derive(Debug)]
pub(crate) struct Steering {
    pub(crate) flows: Table<Flow>,
    pub(crate) memberships: Vec<Membership>,
}

impl Steering {
    pub(super) fn new() -> Self {
        Self { flows: Table::new(0, 1 << 16), memberships: Vec::new() }
    }

    pub(super) fn members(&self, group: Gid) -> Vec<u32> {
        let members = self.memberships.iter().filter(|member| member.gid == group);
        distinct(members.map(|member| member.qp_num))
    }

    /// `frame` holds at least an Ethernet header.
    pub(super) fn receivers(&self, frame: &[u8]) -> Vec<u32> {
        let mut fields = EthernetFields::default();
        fields.put(0, &frame[..14]);
        if frame.be16(12) == VLAN_TAGGED && frame.len() >= 18 {
            fields.put(12, &frame[16..18]);
            fields.put(14, &frame[14..16]);
        }
        let matches = |flow: &Flow| match flow.selector {
            Selector::Matching { value, mask } => {
                (0..fields.len()).all(|at| (fields[at] ^ value[at]) & mask[at] == 0)
            }
            _ => false,
        };
        let flows = || self.flows.iter().map(|(_, flow)| flow);
        let claims = flows().filter(|flow| flow.claims && matches(flow));
        let claimed_at = claims.map(|flow| flow.priority).min();
        let receivers = flows().filter(|flow| match flow.selector {
            Selector::Matching { .. } => {
                matches(flow) && claimed_at.is_none_or(|priority| flow.priority <= priority)
            }
            Selector::Unclaimed => claimed_at.is_none(),
            Selector::UnclaimedMulticast => claimed_at.is_none() && frame[0] & 1 == 1,
            Selector::Everything => true,
        });
        distinct(receivers.map(|flow| flow.qp_num))
    }
}

fn distinct(qp_nums: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut qp_nums = Vec::from_iter(qp_nums);
    qp_nums.sort_unstable();
    qp_nums.dedup();
    qp_nums
}
