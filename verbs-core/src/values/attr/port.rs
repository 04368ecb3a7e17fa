//! The state and limits of a port.

use std::fmt;

use verbs_abi::linux::v7_2::{
    ib_uverbs_query_port_cap_flags, ib_uverbs_query_port_flags, ib_uverbs_query_port_resp,
};
use verbs_abi::rdma_core::v65::{IBV_LINK_LAYER_ETHERNET, ibv_mtu, ibv_port_state};

/// The logical state of a port.
///
/// It corresponds to `ibv_port_state` and `ibv_port_state_str` in C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_port_state")]
#[doc(alias = "ibv_port_state_str")]
pub enum PortState {
    /// No link.
    #[default]
    Down,
    /// A link, which no subnet manager has configured yet.
    Init,
    /// Configured, but not yet carrying traffic.
    Armed,
    /// Carrying traffic.
    Active,
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Down => "down",
            Self::Init => "initializing",
            Self::Armed => "armed",
            Self::Active => "active",
        })
    }
}

/// The kind of network that a port is attached to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkLayer {
    /// InfiniBand.
    #[default]
    InfiniBand,
    /// Ethernet: RoCE, iWARP or raw frames.
    Ethernet,
    /// A network of the vendor's own, which is addressed by GID.
    Other,
}

/// A path MTU: the most payload bytes in one packet.
///
/// It corresponds to `ibv_mtu` in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "ibv_mtu")]
pub struct Mtu(u8);

impl Mtu {
    const SMALLEST: Self = Self(ibv_mtu::IBV_MTU_256.0 as u8);
    const LARGEST: Self = Self(ibv_mtu::IBV_MTU_4096.0 as u8);

    /// The MTU of exactly `bytes`: a power of two from 256 to 4096.
    pub fn from_bytes(bytes: u32) -> Option<Self> {
        (Self::SMALLEST.0..=Self::LARGEST.0).map(Self).find(|mtu| mtu.bytes() == bytes)
    }

    /// From an `ibv_mtu`.
    pub fn from_code(code: u8) -> Option<Self> {
        (Self::SMALLEST.0..=Self::LARGEST.0).contains(&code).then_some(Self(code))
    }

    /// The size in bytes.
    pub fn bytes(self) -> u32 {
        128 << self.0
    }

    /// As an `ibv_mtu`.
    pub fn code(self) -> u8 {
        self.0
    }
}

/// As its size in bytes.
#[cfg(feature = "serde")]
impl serde::Serialize for Mtu {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(self.bytes())
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Mtu {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = u32::deserialize(deserializer)?;
        let refusal = || format!("an MTU is a power of two from 256 to 4096, not {bytes}");
        Self::from_bytes(bytes).ok_or_else(|| serde::de::Error::custom(refusal()))
    }
}

impl Default for Mtu {
    /// The size that every link carries.
    fn default() -> Self {
        Self::SMALLEST
    }
}

/// The state and limits of a port.
///
/// It corresponds to `ibv_port_attr` in C.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_port_attr")]
pub struct PortAttr {
    /// The logical state.
    pub state: PortState,
    /// The kind of network that it is attached to.
    pub link_layer: LinkLayer,
    /// The largest MTU of the hardware.
    pub max_mtu: Mtu,
    /// The largest MTU of the link as it is configured.
    pub active_mtu: Mtu,
    /// The longest message, in bytes.
    pub max_msg_size: u32,
    /// The port's InfiniBand address; 0 on Ethernet.
    pub lid: u16,
    /// How many low bits of the LID select a path.
    pub lmc: u8,
    /// The subnet manager's LID.
    pub sm_lid: u16,
    /// The service level that reaches the subnet manager.
    pub sm_sl: u8,
    /// The subnet's propagation delay, as 4.096 µs × 2^n.
    pub subnet_timeout: u8,
    /// The size of the GID table, holes included.
    pub gid_table_len: u32,
    /// The size of the P_Key table.
    pub pkey_table_len: u16,
    /// Packets dropped for their P_Key.
    pub bad_pkey_count: u32,
    /// Packets dropped for their Q_Key.
    pub qkey_violation_count: u32,
    /// InfiniBand's capability mask.
    pub capability_mask: u32,
    /// Whether every route must be a global one.
    pub grh_required: bool,
    /// Whether the GIDs are IP addresses, as opposed to being made from a MAC or a GUID.
    pub ip_based_gids: bool,
    /// The number of lanes, in InfiniBand's code.
    pub active_width: u8,
    /// The rate of a lane, in InfiniBand's code.
    pub active_speed: u8,
    /// The physical state, in InfiniBand's code.
    pub phys_state: u8,
    /// The number of virtual lanes, in InfiniBand's code.
    pub max_vl_num: u8,
}

impl PortAttr {
    pub(crate) fn decode(reply: &ib_uverbs_query_port_resp) -> Self {
        let ethernet = u32::from(reply.link_layer) == IBV_LINK_LAYER_ETHERNET as u32;
        Self {
            state: match ibv_port_state(reply.state.into()) {
                ibv_port_state::IBV_PORT_INIT => PortState::Init,
                ibv_port_state::IBV_PORT_ARMED => PortState::Armed,
                ibv_port_state::IBV_PORT_ACTIVE | ibv_port_state::IBV_PORT_ACTIVE_DEFER => {
                    PortState::Active
                }
                _ => PortState::Down,
            },
            link_layer: if ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
            max_mtu: Mtu::from_code(reply.max_mtu).unwrap_or_default(),
            active_mtu: Mtu::from_code(reply.active_mtu).unwrap_or_default(),
            max_msg_size: reply.max_msg_sz,
            lid: reply.lid,
            lmc: reply.lmc,
            sm_lid: reply.sm_lid,
            sm_sl: reply.sm_sl,
            subnet_timeout: reply.subnet_timeout,
            gid_table_len: reply.gid_tbl_len,
            pkey_table_len: reply.pkey_tbl_len,
            bad_pkey_count: reply.bad_pkey_cntr,
            qkey_violation_count: reply.qkey_viol_cntr,
            capability_mask: reply.port_cap_flags.bits(),
            grh_required: reply
                .flags
                .contains(ib_uverbs_query_port_flags::IB_UVERBS_QPF_GRH_REQUIRED),
            ip_based_gids: reply
                .port_cap_flags
                .contains(ib_uverbs_query_port_cap_flags::IB_UVERBS_PCF_IP_BASED_GIDS),
            active_width: reply.active_width,
            active_speed: reply.active_speed,
            phys_state: reply.phys_state,
            max_vl_num: reply.max_vl_num,
        }
    }
}
