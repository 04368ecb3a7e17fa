//! Which kernel driver is behind a device, and the rules that it needs kept.
//!
//! Each rule here is one that the driver's native provider keeps too, or a fault of the library's
//! provider that would otherwise reach the user.

use verbs_abi::linux::v7_2::rdma_driver_id as Id;
use verbs_core::provider::{Operation, QpProfile, SendFlags};
use verbs_core::{DeviceInfo, Payload, PostError, QpType, Request, WcFlags};

const ETHERNET_HEADER: u64 = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Driver {
    Efa,
    Irdma,
    Mlx4,
    Mlx5,
    Rxe,
    Siw,
    Other,
}

impl Driver {
    pub(crate) fn of(info: &DeviceInfo) -> Self {
        match info.driver_id().map(Id) {
            Some(Id::RDMA_DRIVER_EFA) => Self::Efa,
            Some(Id::RDMA_DRIVER_IRDMA) => Self::Irdma,
            Some(Id::RDMA_DRIVER_MLX4) => Self::Mlx4,
            Some(Id::RDMA_DRIVER_MLX5) => Self::Mlx5,
            Some(Id::RDMA_DRIVER_RXE) => Self::Rxe,
            Some(Id::RDMA_DRIVER_SIW) => Self::Siw,
            Some(_) => Self::Other,
            None => Self::by_sysfs(info),
        }
    }

    fn by_sysfs(info: &DeviceInfo) -> Self {
        let description = info.node().attribute("node_desc").unwrap_or_default();
        match info.bus_driver().as_deref() {
            Some("efa") => Self::Efa,
            Some("ice" | "idpf" | "i40e") => Self::Irdma,
            Some("mlx4_core") => Self::Mlx4,
            Some(driver) if driver.starts_with("mlx5_core") => Self::Mlx5,
            _ if description.trim() == "rxe" => Self::Rxe,
            _ if description.starts_with("Software iWARP") => Self::Siw,
            _ => Self::Other,
        }
    }

    /// The fields that its completions have. The library gives zeroes for the others.
    pub(crate) fn fields(self) -> WcFlags {
        match self {
            Self::Efa => WcFlags::STANDARD - WcFlags::SL - WcFlags::PATH_BITS,
            // Unlike the native provider, the library may pass on which key was invalidated.
            Self::Siw => WcFlags::BYTE_LEN | WcFlags::QP_NUM | WcFlags::IMM,
            Self::Rxe => WcFlags::STANDARD,
            Self::Irdma | Self::Mlx4 | Self::Mlx5 | Self::Other => {
                WcFlags::STANDARD | WcFlags::TIMESTAMP
            }
        }
    }

    /// How its QPs differ from the specification's, if it is known that they do.
    pub(crate) fn qp_profile(self, qp_type: QpType) -> Option<QpProfile> {
        const SMALLEST_PAGE: u32 = 4096;
        let mut profile = QpProfile::standard(qp_type);
        match self {
            Self::Efa => profile.in_order = false,
            // It lends an unsignaled page or more to TCP, which reads it until the peer has it.
            Self::Siw => profile.zero_copy_from = Some(SMALLEST_PAGE),
            Self::Irdma | Self::Mlx4 | Self::Mlx5 | Self::Rxe | Self::Other => return None,
        }
        Some(profile)
    }

    /// Why its QPs must never be put in the reset state again, if they must not.
    pub(crate) fn against_reset(self) -> Option<&'static str> {
        match self {
            // The library would take the QP's waiting completions for new ones, and write outside
            // its table of requests. It also keeps the send ring's phase.
            Self::Efa => Some("libibverbs loses track of an efa QP that is reset"),
            Self::Irdma => Some("irdma fails a QP in place of resetting it"),
            _ => None,
        }
    }

    /// Whether a QP must have flushed all before it is destroyed. The library's efa leaves such entries
    /// in the CQ, and takes them for those of the next QP with that number.
    pub(crate) fn misplaces_late_flushes(self) -> bool {
        self == Self::Efa
    }

    /// Whether every address handle is known to have a handle. The library leaves that field unset
    /// where it makes one by itself.
    pub(crate) fn keeps_ahs_in_the_kernel(self) -> bool {
        matches!(self, Self::Efa | Self::Rxe)
    }

    /// Whether TSO works where the library reports it. Its mlx4 refuses every request, and its mlx5
    /// sends an earlier request's memory when a header wraps round the ring.
    pub(crate) fn has_sound_tso(self) -> bool {
        !matches!(self, Self::Mlx4 | Self::Mlx5)
    }

    /// The most inline bytes, where the kernel would size a ring for any number.
    pub(crate) fn max_inline(self) -> u32 {
        if self == Self::Rxe { 512 } else { u32::MAX }
    }

    /// Whether a send with no SGE needs an empty one. siw reads into the first SGE of the ring's
    /// slot whatever their count, and the library would leave an earlier request's there.
    pub(crate) fn send_needs_an_sge(self) -> bool {
        self == Self::Siw
    }

    /// The same for a receive, which on efa would never complete, and on siw be refused.
    pub(crate) fn receive_needs_an_sge(self) -> bool {
        matches!(self, Self::Efa | Self::Siw)
    }

    /// What an SGE of a receive counts for at most. efa's has 16 bits, and no message is as long.
    pub(crate) fn longest_receive_sge(self) -> u32 {
        if self == Self::Efa { u16::MAX.into() } else { u32::MAX }
    }

    /// Refuses what the library would pass on, and the device then mishandle.
    pub(crate) fn admit(self, qp_type: QpType, request: &Request<'_>) -> Result<(), PostError> {
        let Request { operation, payload, flags, destination, .. } = *request;
        let shortest_frame = if self == Self::Mlx4 { 17 } else { ETHERNET_HEADER };
        let error = match (self, operation) {
            (_, Operation::Tso { header, .. }) if (header.len() as u64) < ETHERNET_HEADER => {
                PostError::FrameTooShort
            }
            (_, Operation::Tso { .. }) => return Ok(()),
            _ if qp_type == QpType::RawPacket && payload.size() < shortest_frame => {
                PostError::FrameTooShort
            }
            // The kernel would complete neither of these two, nor anything after them.
            (Self::Siw, Operation::Read(_)) if flags.contains(SendFlags::FENCE) => {
                PostError::Unsupported
            }
            (Self::Siw, Operation::SendWithInvalidate(_))
                if matches!(payload, Payload::Inline(_)) =>
            {
                PostError::Unsupported
            }
            (Self::Rxe, Operation::SendWithInvalidate(_)) if qp_type == QpType::Uc => {
                PostError::Unsupported
            }
            (Self::Mlx5, Operation::Bind(binding)) if binding.len == 0 => PostError::Unsupported,
            (Self::Mlx5, Operation::Bind(binding)) if binding.len > 1 << 31 => {
                PostError::MessageTooLong
            }
            // The library would cut the number short, and so name another QP.
            (Self::Efa, _) if destination.is_some_and(|to| to.qp_num > u16::MAX.into()) => {
                PostError::WrongDestination
            }
            _ => return Ok(()),
        };
        Err(error)
    }

    /// What it means that the library finds an admitted request invalid.
    pub(crate) fn invalid(self, qp_type: QpType, request: &Request<'_>) -> PostError {
        /// Some mlx5 devices need so much of a frame in the WQE.
        const INLINE_HEADER: u64 = 18;
        let is_short = qp_type == QpType::RawPacket && request.payload.size() < INLINE_HEADER;
        if self == Self::Mlx5 && is_short {
            PostError::FrameTooShort
        } else {
            PostError::Unsupported
        }
    }

    /// A completion's true timestamp. mlx4 carries into the upper 32 of its 48 bits one tick late.
    pub(crate) fn timestamp(self, written: u64) -> u64 {
        if self == Self::Mlx4 && written as u16 == 0 {
            (written + (1 << 16)) % (1 << 48)
        } else {
            written
        }
    }
}
