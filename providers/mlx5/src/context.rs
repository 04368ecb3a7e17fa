//! The kernel context, and what all the queues of a device share.
#![allow(unsafe_code)] // A command with a driver's part.

use std::mem::offset_of;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use verbs_abi::linux::v7_2::*;
use verbs_core::provider::{Uverbs, Vendor};
use verbs_core::ring_kit::RecordPool;
use verbs_core::{DeviceInfo, Error, ErrorKind, Result};

use crate::ece::Negotiations;
use crate::targets::Targets;
use crate::uar::{self, OPEN, Uars};
use crate::user_index::UserIndexes;

/// What every queue of a device needs.
#[derive(Debug)]
pub(crate) struct Context {
    /// What the driver said when the context was made. An older one leaves the end zero.
    pub(crate) limits: mlx5_ib_alloc_ucontext_resp,
    pub(crate) uars: Uars,
    pub(crate) user_indexes: UserIndexes,
    pub(crate) records: RecordPool,
    pub(crate) ece: Negotiations,
    pub(crate) targets: Targets,
    pub(crate) kernel: Uverbs,
}

impl Context {
    pub(crate) fn open(info: &DeviceInfo) -> Result<Self> {
        let context = Self::with_caps(info, mlx5_lib_caps::MLX5_LIB_CAP_DYN_UAR)?;
        // The command for a CQ names a UAR in 16 bits. A static one needs no naming.
        if context.uars.first.page_id.is_some_and(|page_id| page_id > u16::MAX.into()) {
            return Self::with_caps(info, mlx5_lib_caps::empty());
        }
        Ok(context)
    }

    fn with_caps(info: &DeviceInfo, caps: mlx5_lib_caps) -> Result<Self> {
        type Request = mlx5_ib_alloc_ucontext_req_v2;
        const WITHOUT_CAPS: usize = offset_of!(Request, lib_caps);
        const WITHOUT_CQE_VERSION: usize = offset_of!(Request, max_cqe_version);

        info.require_plain_stores()?;
        let request = Request {
            total_num_bfregs: uar::STATIC_REGISTERS,
            num_low_latency_bfregs: uar::STATIC_REGISTERS / 4,
            max_cqe_version: 1,
            lib_caps: mlx5_lib_caps::MLX5_LIB_CAP_4K_UAR | caps,
            ..Default::default()
        };
        // An older driver refuses a request that goes on beyond what it knows.
        let too_long = |error: &Error| {
            matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput)
        };
        let (kernel, limits) = match open_with::<Request>(info, &request) {
            Err(error) if too_long(&error) => open_with::<[u8; WITHOUT_CAPS]>(info, &request)
                .or_else(|_| open_with::<[u8; WITHOUT_CQE_VERSION]>(info, &request)),
            opened => opened,
        }?;
        if limits.cqe_version > request.max_cqe_version {
            return Err(Error::bad_reply(OPEN, format!("CQE version {}", limits.cqe_version)));
        }
        let (uars, (user_indexes, records)) = (Uars::new(&kernel, &limits)?, Default::default());
        let (ece, targets) = (Negotiations::new(&limits), Targets::default());
        Ok(Self { limits, uars, user_indexes, records, ece, targets, kernel })
    }

    /// Whether the driver takes its own part of a command.
    pub(crate) fn extends(&self, command: mlx5_user_cmds_supp_uhw) -> bool {
        self.limits.cmds_supp_uhw.contains(command)
    }
}

/// Makes a context with as much of `request` as a `Prefix` holds.
fn open_with<Prefix: Pod>(
    info: &DeviceInfo,
    request: &mlx5_ib_alloc_ucontext_req_v2,
) -> Result<(Uverbs, mlx5_ib_alloc_ucontext_resp)> {
    let prefix: Prefix = pod_read_unaligned(&bytes_of(request)[..size_of::<Prefix>()]);
    let abi = MLX5_IB_UVERBS_ABI_VERSION as u32;
    let mut reply = Default::default();
    let vendor = Vendor::new(&prefix, &mut reply);
    // SAFETY: the request holds no address.
    let kernel =
        unsafe { Uverbs::open(info, rdma_driver_id::RDMA_DRIVER_MLX5, abi..=abi, vendor) }?;
    Ok((kernel, reply))
}
