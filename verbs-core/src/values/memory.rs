//! How requests name memory, and what may be done with it.

use bitflags::bitflags;
use verbs_abi::linux::v7_2::ib_uverbs_access_flags as Flag;

bitflags! {
    /// What may be done with a memory region. The local device may always read it.
    ///
    /// It corresponds to `ibv_access_flags` in C.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[doc(alias = "ibv_access_flags")]
    pub struct Access: u32 {
        /// The local device may write it: for receives, reads and the results of atomics.
        const LOCAL_WRITE = Flag::IB_UVERBS_ACCESS_LOCAL_WRITE.bits();
        /// Peers may write it.
        const REMOTE_WRITE = Flag::IB_UVERBS_ACCESS_REMOTE_WRITE.bits();
        /// Peers may read it.
        const REMOTE_READ = Flag::IB_UVERBS_ACCESS_REMOTE_READ.bits();
        /// Peers may do atomics on it.
        const REMOTE_ATOMIC = Flag::IB_UVERBS_ACCESS_REMOTE_ATOMIC.bits();
        /// Windows may be bound to it.
        const BIND_WINDOWS = Flag::IB_UVERBS_ACCESS_MW_BIND.bits();
    }
}

impl Access {
    /// Everything that a peer can be allowed.
    pub const REMOTE: Self = Self::REMOTE_READ.union(Self::REMOTE_WRITE).union(Self::REMOTE_ATOMIC);

    /// The device may reorder its accesses to the region, which is much faster on some machines. A
    /// completion still follows its data, but a message's last byte may arrive before the others.
    ///
    /// It is a hint, and has no effect where the device or the kernel lacks it. Since it grants no
    /// right, it is not among [`all`](Self::all).
    #[doc(alias = "IBV_ACCESS_RELAXED_ORDERING")]
    pub const RELAXED_ORDERING: Self =
        Self::from_bits_retain(Flag::IB_UVERBS_ACCESS_RELAXED_ORDERING.bits());

    /// The memory is not pinned, and the device faults its pages in as it needs them.
    /// [`DeviceAttr::odp`](crate::DeviceAttr::odp) says which operations may name it.
    ///
    /// Since it grants no right, it is not among [`all`](Self::all).
    #[doc(alias = "IBV_ACCESS_ON_DEMAND")]
    pub const ON_DEMAND: Self = Self::from_bits_retain(Flag::IB_UVERBS_ACCESS_ON_DEMAND.bits());

    /// Every flag that has a name.
    pub(crate) const KNOWN: Self = Self::all().union(Self::RELAXED_ORDERING).union(Self::ON_DEMAND);

    /// Whether the device or a peer may write, now or through a window.
    pub(crate) fn allows_writes(self) -> bool {
        self.completed().intersects(Self::LOCAL_WRITE | Self::BIND_WINDOWS)
    }

    /// The kernel refuses to let peers write where the local device may not.
    pub(crate) fn completed(self) -> Self {
        let writes = self.intersects(Self::REMOTE_WRITE | Self::REMOTE_ATOMIC);
        if writes { self | Self::LOCAL_WRITE } else { self }
    }
}

/// A scatter/gather entry: a range of registered memory, as a request names it.
/// [`Mr::sge`](crate::Mr::sge) makes one.
///
/// It corresponds to `ibv_sge` in C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
#[doc(alias = "ibv_sge")]
pub struct Sge {
    /// The address of its first byte.
    pub addr: u64,
    /// Its length in bytes.
    pub len: u32,
    /// Its region's local key.
    pub lkey: u32,
}

/// An address in a peer's memory, with the key that allows access to it.
/// [`Mr::remote`](crate::Mr::remote) makes one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Remote {
    /// The address, as the peer's region counts it.
    pub addr: u64,
    /// The key of the peer's region or window.
    pub rkey: u32,
}

impl Remote {
    /// Returns the address that is `bytes` further on, with the same key.
    #[inline]
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        Self { addr: self.addr.wrapping_add(bytes), ..self }
    }

    /// Encodes the address and then the key, both big-endian, for sending to a peer.
    pub fn to_bytes(self) -> [u8; 12] {
        let [_, _, _, _, bytes @ ..] =
            (u128::from(self.addr) << 32 | u128::from(self.rkey)).to_be_bytes();
        bytes
    }

    /// Decodes what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8; 12]) -> Self {
        let [addr @ .., a, b, c, d] = *bytes;
        Self { addr: u64::from_be_bytes(addr), rkey: u32::from_be_bytes([a, b, c, d]) }
    }
}

/// The range and the rights that a bind request gives to a memory window.
/// [`Mw::binding`](crate::Mw::binding) makes one.
///
/// It corresponds to `ibv_mw_bind_info` in C.
#[derive(Clone, Copy, Debug)]
#[must_use = "the window is bound only when this is posted"]
#[non_exhaustive]
#[doc(alias = "ibv_mw_bind_info")]
pub struct Binding {
    /// What the peer needs once the request has completed.
    pub window: Remote,
    /// The window's length in bytes.
    pub len: u64,
    /// What the peer may do.
    pub access: Access,
    /// The region's local key.
    pub lkey: u32,
    /// The window's key until now.
    pub old_rkey: u32,
}
