//! User access regions: the pages through which QPs and CQs ring the device.
//!
//! A QP may use any register of its UAR. The first takes plain doorbells, from any thread and
//! without a lock. The second takes BlueFlame copies, so that no doorbell can land inside one.
//! The first QPs each have a UAR to themselves, and so need no lock for those copies either.
#![allow(unsafe_code)] // Writes the device's registers.

use std::sync::{Arc, Mutex};

use bytemuck::bytes_of_mut;
use verbs_abi::Be32;
use verbs_abi::linux::v7_2::*;
use verbs_abi::rdma_core::v65::MLX5_CQ_DOORBELL;
use verbs_core::internal::lock;
use verbs_core::provider::{Method, Uverbs, barrier};
use verbs_core::ring_kit::{BlueFlame, Register64};
use verbs_core::transport::{Mapping, Protection};
use verbs_core::{Error, Result};

use crate::hardware::{BLOCK, MMAP_INDEX_BITS, REGISTERS, REGISTERS_PER_UAR, UAR_SIZE, page_of};

pub(crate) const OPEN: &str = "open the device";

/// So many QPs own a UAR each.
const OWNED_UARS: usize = 8;
/// All other QPs share up to so many.
const SHARED_UARS: usize = 8;
/// What a driver that cannot allocate UARs later is asked to set aside: two in each.
pub(crate) const STATIC_REGISTERS: u32 = 2 * SHARED_UARS as u32;

#[derive(Debug)]
pub(crate) struct Uar {
    pub(crate) blueflame: BlueFlame,
    doorbell: Register64,
    arming: Register64,
    /// The number by which commands name it, if it was allocated by ioctl.
    pub(crate) page_id: Option<u32>,
    _page: Arc<Mapping>,
}

impl Uar {
    /// The `nth` UAR of a page, whose BlueFlame registers have `register` bytes.
    fn new(page: Arc<Mapping>, nth: usize, register: u32, page_id: Option<u32>) -> Result<Self> {
        if (nth + 1) * UAR_SIZE > page.size() {
            return Err(Error::bad_reply(OPEN, "a UAR outside its page"));
        }
        // SAFETY: every offset below is aligned and within the UAR, which `_page` keeps mapped.
        unsafe {
            let at = |offset: usize| page.start().add(nth * UAR_SIZE + offset);
            let usable = register.is_power_of_two()
                && (2 * BLOCK..=(UAR_SIZE - REGISTERS) / 2).contains(&(register as usize));
            Ok(Self {
                blueflame: match usable {
                    true => BlueFlame::new(at(REGISTERS + register as usize), register / 2),
                    false => BlueFlame::absent(),
                },
                doorbell: Register64::new(at(REGISTERS)),
                arming: Register64::new(at(MLX5_CQ_DOORBELL as usize)),
                page_id,
                _page: page,
            })
        }
    }

    /// Announces a send queue's WQEs by the first words of the last.
    #[inline(always)]
    pub(crate) fn ring_doorbell(&self, words: [Be32; 2]) {
        write_through(&self.doorbell, words);
    }

    pub(crate) fn arm(&self, words: [Be32; 2]) {
        write_through(&self.arming, words);
    }
}

/// The page may be write-combining: a store to it would overtake the record, and then linger.
#[inline(always)]
fn write_through(register: &Register64, words: [Be32; 2]) {
    barrier::flush_write_combining();
    register.write(words);
    barrier::flush_write_combining();
}

/// A QP's right to a UAR.
#[derive(Debug)]
pub(crate) struct Lease {
    pub(crate) uar: Arc<Uar>,
    /// Whether no other QP writes the UAR's BlueFlame register while this lease lasts.
    pub(crate) is_sole: bool,
}

impl Lease {
    /// Nobody writes a register that is absent, so that needs no lock either.
    fn shared(uar: &Arc<Uar>) -> Self {
        Self { uar: uar.clone(), is_sole: uar.blueflame.capacity() == 0 }
    }
}

/// A context's UARs. They live as long as it does.
#[derive(Debug)]
pub(crate) struct Uars {
    /// The one that CQs are armed through.
    pub(crate) first: Arc<Uar>,
    /// Those that several QPs may have. There is at least one, the first.
    shared: Mutex<Vec<Arc<Uar>>>,
    /// Those that are lent to one QP at a time.
    owned: Mutex<Vec<Arc<Uar>>>,
    register: u32,
    /// How many a page of the system holds: 16 if that has 64 KiB.
    per_page: u32,
}

impl Uars {
    pub(crate) fn new(kernel: &Uverbs, limits: &mlx5_ib_alloc_ucontext_resp) -> Result<Self> {
        let register = limits.bf_reg_size;
        let per_page = limits.num_uars_per_page.max(1);
        let all = match limits.tot_bfregs {
            0 => allocate(kernel, register, per_page)?,
            _ => map_static(kernel, limits)?,
        };
        let (first, shared) = (all[0].clone(), Mutex::new(all));
        Ok(Self { first, shared, owned: Mutex::default(), register, per_page })
    }

    /// The UAR for a new QP, unless the driver picks one itself. If the kernel has no more, the QP
    /// shares one, which is slower but no reason to fail.
    pub(crate) fn choose(&self, kernel: &Uverbs) -> Option<Lease> {
        self.first.page_id?;
        let grow = |uars: &mut Vec<Arc<Uar>>, most| {
            if self.first.blueflame.capacity() != 0 && uars.len() < most {
                uars.extend(allocate(kernel, self.register, self.per_page).unwrap_or_default());
            }
        };
        // `get_mut` also orders the last owner's writes before the next one's.
        let free =
            |uars: &mut Vec<Arc<Uar>>| uars.iter_mut().position(|it| Arc::get_mut(it).is_some());
        let mut owned = lock(&self.owned);
        if free(&mut owned).is_none() {
            grow(&mut owned, OWNED_UARS);
        }
        if let Some(at) = free(&mut owned) {
            return Some(Lease { uar: owned[at].clone(), is_sole: true });
        }
        let mut shared = lock(&self.shared);
        let qps = |uar: &&Arc<Uar>| {
            Arc::strong_count(uar) - 1 - usize::from(Arc::ptr_eq(uar, &self.first))
        };
        if shared.iter().all(|uar| qps(&uar) > 0) {
            grow(&mut shared, SHARED_UARS);
        }
        shared.iter().min_by_key(qps).map(Lease::shared)
    }

    /// The UAR of a register that the driver picked.
    pub(crate) fn of_register(&self, register: u32) -> Option<Lease> {
        lock(&self.shared).get((register / REGISTERS_PER_UAR) as usize).map(Lease::shared)
    }
}

/// Gives at least one.
fn map_static(kernel: &Uverbs, limits: &mlx5_ib_alloc_ucontext_resp) -> Result<Vec<Arc<Uar>>> {
    let per_page = limits.num_uars_per_page.max(1);
    let pages = limits.tot_bfregs.div_ceil(2).div_ceil(per_page).min(1 << MMAP_INDEX_BITS);
    let mut uars = Vec::new();
    for index in 0..u64::from(pages) {
        let offset = page_of(mlx5_ib_mmap_cmd::MLX5_IB_MMAP_REGULAR_PAGE) | index;
        let page = kernel.map_page(offset, Protection::Write)?;
        uars.extend(carve(page, per_page, limits.bf_reg_size, None)?);
    }
    Ok(uars)
}

/// The UARs of one page, which are numbered on from the first's `page_id`.
fn carve(page: Mapping, count: u32, register: u32, page_id: Option<u32>) -> Result<Vec<Arc<Uar>>> {
    let page = Arc::new(page);
    let uar = |nth| {
        Uar::new(page.clone(), nth as usize, register, page_id.map(|id| id.wrapping_add(nth)))
    };
    (0..count).map(|nth| uar(nth).map(Arc::new)).collect()
}

/// Allocates a page, and gives its UARs.
fn allocate(kernel: &Uverbs, register: u32, per_page: u32) -> Result<Vec<Arc<Uar>>> {
    type Attribute = mlx5_ib_uar_alloc_attrs;
    // A driver that cannot combine writes reports no BlueFlame register.
    let kind = match register {
        0 => mlx5_ib_uapi_uar_alloc_type::MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC,
        _ => mlx5_ib_uapi_uar_alloc_type::MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF,
    };
    let kind = u64::from(kind.0).to_ne_bytes();
    let mut offset = 0_u64;
    let mut size = 0_u32;
    let mut page_id = 0_u32;
    let object = mlx5_ib_objects::MLX5_IB_OBJECT_UAR.0;
    let mut method = Method::new(object, mlx5_ib_uar_obj_methods::MLX5_IB_METHOD_UAR_OBJ_ALLOC.0);
    method
        .object(Attribute::MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE.0, 0)
        .input(Attribute::MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE.0, &kind)
        .output(Attribute::MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET.0, bytes_of_mut(&mut offset))
        .output(Attribute::MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH.0, bytes_of_mut(&mut size))
        .output(Attribute::MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID.0, bytes_of_mut(&mut page_id));
    // SAFETY: no input holds an address.
    unsafe { method.call(kernel, "allocate a doorbell page") }?;
    let handle = method.handle(Attribute::MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE.0);
    let page = kernel.map(offset, size as usize, Protection::Write);
    let uars = page.and_then(|page| carve(page, per_page, register, Some(page_id)));
    if let (Err(_), Some(handle)) = (&uars, handle) {
        let mut method =
            Method::new(object, mlx5_ib_uar_obj_methods::MLX5_IB_METHOD_UAR_OBJ_DESTROY.0);
        method.object(mlx5_ib_uar_obj_destroy_attrs::MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE.0, handle);
        // SAFETY: there is no input.
        let _ = unsafe { method.call(kernel, "free a doorbell page") };
    }
    uars
}
