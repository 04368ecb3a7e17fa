//! Flow rules.

/// Which Ethernet frames a raw packet QP receives.
///
/// It corresponds to `ibv_flow_attr` in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_flow_attr")]
pub struct FlowRule {
    /// The destination MAC address.
    pub destination: [u8; 6],
    /// The EtherType, or `None` for any.
    pub ether_type: Option<u16>,
    /// Among rules that match, the lowest number wins. mlx4 has 4,096, and mlx5 has 16.
    pub priority: u16,
}

impl FlowRule {
    /// Returns a rule that matches all frames for this MAC address.
    pub fn to_mac(destination: [u8; 6]) -> Self {
        Self { destination, ether_type: None, priority: 0 }
    }
}
