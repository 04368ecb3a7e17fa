//! The kernel context, and what all the queues of a device share.
#![allow(unsafe_code)] // Maps the device's registers.

use verbs_abi::linux::v7_2::*;
use verbs_core::provider::{Uverbs, Vendor};
use verbs_core::ring_kit::{BlueFlame, RecordPool};
use verbs_core::transport::{Mapping, Protection};
use verbs_core::{DeviceInfo, Error, Result};

use crate::hardware::{CHUNK, page};

const OPEN: &str = "open the device";
const OLDEST_ABI: u32 = 2;

/// What every queue of a device needs.
#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) blueflame: BlueFlame,
    _blueflame_page: Option<Mapping>,
    pub(crate) doorbells: Mapping,
    pub(crate) records: RecordPool,
    pub(crate) cqe_size: u32,
    pub(crate) kernel: Uverbs,
}

impl Context {
    pub(crate) fn open(info: &DeviceInfo) -> Result<Self> {
        info.require_plain_stores()?;
        let open = |vendor: Vendor<'_>| {
            let known = OLDEST_ABI..=MLX4_IB_UVERBS_ABI_VERSION as u32;
            // SAFETY: there is no vendor input.
            unsafe { Uverbs::open(info, rdma_driver_id::RDMA_DRIVER_MLX4, known, vendor) }
        };
        let mut reply = mlx4_ib_alloc_ucontext_resp::default();
        let kernel = if info.abi_version() <= MLX4_IB_UVERBS_NO_DEV_CAPS_ABI_VERSION as u32 {
            let mut old = mlx4_ib_alloc_ucontext_resp_v3::default();
            let kernel = open(Vendor::reply(&mut old))?;
            reply.bf_reg_size = old.bf_reg_size;
            kernel
        } else {
            open(Vendor::reply(&mut reply))?
        };
        let cqe_size = match reply.cqe_size {
            _ if reply.dev_caps & MLX4_USER_DEV_CAP_LARGE_CQE as u32 == 0 => 32,
            size @ (32 | 64 | 128 | 256) => size,
            size => return Err(Error::bad_reply(OPEN, format!("CQEs of {size} bytes"))),
        };

        let doorbells = kernel.map_page(page::DOORBELLS, Protection::Write)?;
        // BlueFlame only saves time, so a device whose page cannot be had works without.
        let register = usize::from(reply.bf_reg_size);
        let usable =
            register.is_power_of_two() && (2 * CHUNK..=doorbells.size()).contains(&register);
        let page =
            usable.then(|| kernel.map_page(page::BLUEFLAME, Protection::Write).ok()).flatten();
        // SAFETY: the register is at the start of the page, fits it, and is dropped before it.
        let blueflame =
            page.as_ref().map(|page| unsafe { BlueFlame::new(page.start(), register as u32 / 2) });
        let blueflame = blueflame.unwrap_or(BlueFlame::absent());
        let records = RecordPool::default();
        Ok(Self { blueflame, _blueflame_page: page, doorbells, records, cqe_size, kernel })
    }
}
