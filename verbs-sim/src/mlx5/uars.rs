//! A context's doorbell pages: set aside when it is opened, or allocated one by one by ioctl.

use std::sync::Arc;

use rustix::io::{Errno, Result};
use rustix::param::page_size;

use crate::Config;
use crate::kernel::{Method, require};
use crate::mellanox::{ARM_REGISTER, BLUEFLAME_REGISTER, take_register};
use crate::memory::{Fields, Pages};
use crate::nic::Doorbell;
use crate::table::Table;
use crate::uapi::*;

const FIRST_PAGE: u32 = 0x20;
/// A page of the system holds as many UARs of this size as fit, which are numbered in a row.
pub(super) const UAR_SIZE: usize = 4096;
const MAX_STATIC_REGISTERS: u32 = 512;
/// A UAR has four BlueFlame registers, of which QPs get the first two.
const REGISTERS: std::ops::Range<usize> = 0x800..0x1000;
const USABLE_REGISTERS: u32 = 2;
/// Where the `mmap` offsets of allocated pages start, in pages.
const ALLOCATED_OFFSETS: u64 = 9 << 16;

/// Counts the QPs that ring a static register.
pub(super) type Lease = Arc<()>;

pub(super) fn uars_per_page() -> u32 {
    (page_size() / UAR_SIZE) as u32
}

pub(super) struct Uars {
    pages: Table<Pages>,
    /// Empty if pages are allocated by ioctl.
    leases: Vec<Lease>,
    /// The last so many static registers are never shared.
    exclusive: usize,
    /// How many UARs of a page have static registers: one, unless the library knows of the others.
    used_per_page: u32,
    blueflame: bool,
}

impl Uars {
    pub(super) fn new(
        request: &mlx5_ib_alloc_ucontext_req_v2,
        dynamic: bool,
        config: &Config,
    ) -> Result<Self> {
        let knows_all = request.lib_caps.contains(mlx5_lib_caps::MLX5_LIB_CAP_4K_UAR);
        let used_per_page = if knows_all { uars_per_page() } else { 1 };
        let registers_per_page = USABLE_REGISTERS * used_per_page;
        let total = request
            .total_num_bfregs
            .checked_next_multiple_of(registers_per_page)
            .ok_or(Errno::INVAL)?;
        require(request.num_low_latency_bfregs <= total.wrapping_sub(1) && (dynamic || total > 0))?;
        let total = if dynamic { 0 } else { total };
        if total > MAX_STATIC_REGISTERS {
            return Err(Errno::NOMEM);
        }
        let first_page = FIRST_PAGE | u32::from(config.high_uars) << 16;
        let mut pages = Table::new(first_page, 1 << 12);
        for _ in 0..total / registers_per_page {
            pages.insert(Pages::new(1)?)?;
        }
        let leases = (0..total).map(|_| Lease::default()).collect();
        let exclusive = request.num_low_latency_bfregs as usize;
        Ok(Self { pages, leases, exclusive, used_per_page, blueflame: config.blueflame })
    }

    pub(super) fn static_registers(&self) -> u32 {
        self.leases.len() as u32
    }

    pub(super) fn static_page(&self, index: u64) -> Result<&Pages> {
        require(
            index < u64::from(self.static_registers() / USABLE_REGISTERS / self.used_per_page),
        )?;
        Ok(&self.pages[self.pages.span().start + index as u32])
    }

    pub(super) fn allocated_page(&self, offset: u64) -> Result<&Pages> {
        let number =
            offset.checked_sub(ALLOCATED_OFFSETS).and_then(|number| number.try_into().ok());
        number.and_then(|number| self.pages.get(number)).ok_or(Errno::INVAL)
    }

    /// Checks the UAR that a command names, or that it may go without one.
    pub(super) fn check(&self, uar: Option<u32>) -> Result<()> {
        let exists = |uar| self.pages.get(uar / uars_per_page()).is_some();
        require(uar.map_or(!self.leases.is_empty(), exists))
    }

    /// Picks a static register for a QP: one of its own if any is left, or else the least used.
    /// Register 0 has no BlueFlame and comes last. Returns its UAR and its number for the user.
    pub(super) fn lease(&self) -> (u32, u32, Lease) {
        let users = |&register: &usize| Arc::strong_count(&self.leases[register]) - 1;
        let shared = 1..self.leases.len() - self.exclusive;
        let free = (shared.end..self.leases.len()).find(|register| users(register) == 0);
        let register = free.or_else(|| shared.min_by_key(users)).unwrap_or(0);
        let (uar, in_uar) =
            (register as u32 / USABLE_REGISTERS, register as u32 % USABLE_REGISTERS);
        let page = self.pages.span().start + uar / self.used_per_page;
        (
            page * uars_per_page() + uar % self.used_per_page,
            uar * 4 + in_uar,
            Arc::clone(&self.leases[register]),
        )
    }

    pub(super) fn method(&mut self, method: &mut Method) -> Result<()> {
        type Methods = mlx5_ib_uar_obj_methods;
        let object = mlx5_ib_objects::MLX5_IB_OBJECT_UAR.0;
        if !self.leases.is_empty() {
            Err(Errno::PROTONOSUPPORT)
        } else if method.is(object, Methods::MLX5_IB_METHOD_UAR_OBJ_ALLOC.0) {
            self.allocate(method)
        } else if method.is(object, Methods::MLX5_IB_METHOD_UAR_OBJ_DESTROY.0) {
            let handle = mlx5_ib_uar_obj_destroy_attrs::MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE.0;
            method.accept(&[handle])?;
            self.pages.remove(*method.handle(handle)? as u32).map(drop).ok_or(Errno::NOENT)
        } else {
            Err(Errno::PROTONOSUPPORT)
        }
    }

    fn allocate(&mut self, method: &mut Method) -> Result<()> {
        type Attribute = mlx5_ib_uar_alloc_attrs;
        type Kind = mlx5_ib_uapi_uar_alloc_type;
        let attributes @ [handle, kind, offset, length, page] = [
            Attribute::MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE.0,
            Attribute::MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE.0,
            Attribute::MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET.0,
            Attribute::MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH.0,
            Attribute::MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID.0,
        ];
        method.accept(&attributes)?;
        match u32::try_from(method.constant(kind)?).map(mlx5_ib_uapi_uar_alloc_type) {
            Ok(Kind::MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC) => {}
            Ok(Kind::MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF) if self.blueflame => {}
            _ => return Err(Errno::OPNOTSUPP),
        }
        let number = self.pages.vacancy(|_| true)?;
        *method.handle(handle)? = number.into();
        method.answer(
            offset,
            &((ALLOCATED_OFFSETS + u64::from(number)) * page_size() as u64).to_ne_bytes(),
        )?;
        method.answer(length, &(page_size() as u32).to_ne_bytes())?;
        method.answer(page, &(number * uars_per_page()).to_ne_bytes())?;
        self.pages.put(number, Pages::new(1)?);
        Ok(())
    }

    pub(super) fn take_doorbells(&self) -> Vec<Doorbell> {
        const HALF: usize = BLUEFLAME_REGISTER / 2;
        let mut doorbells = Vec::new();
        let uars = self.pages.iter().flat_map(|(number, Pages { memory, .. })| {
            let uar = move |nth| memory.part(nth as usize * UAR_SIZE, UAR_SIZE);
            (0..uars_per_page()).map(move |nth| (number * uars_per_page() + nth, uar(nth)))
        });
        for (page, ref memory) in uars {
            let names_qp = |wqe: &[u8]| Some(wqe.be32(4) >> 8);
            let sends =
                REGISTERS.step_by(HALF).filter_map(|at| take_register(memory, at, HALF, names_qp));
            for mut doorbell in sends.chain(take_register(memory, ARM_REGISTER, 8, |_| None)) {
                // Unless it is a BlueFlame copy, a doorbell is one store of 8 bytes.
                if doorbell.stored[8..].iter().all(|&byte| byte == 0) {
                    doorbell.stored.truncate(8);
                }
                doorbells.push(Doorbell { page, ..doorbell });
            }
        }
        doorbells
    }
}
