//! An open device, and the objects behind the handles that verbs-core holds.

use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::{Arc, Mutex};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::Errno;
use verbs_abi::rdma_core::v65::*;
use verbs_core::internal::lock;
use verbs_core::ring_kit::SrqIds;
use verbs_core::{DeviceInfo, Error, ObjectId, Result};

use crate::driver::Driver;
use crate::library::{Library, Raw, made};
use crate::shared_cq::SharedCq;

const OPEN: &str = "open the device";

/// An id, as the context that the library keeps with an object and that events lead back to.
pub(crate) fn as_context(id: ObjectId) -> *mut c_void {
    ptr::without_provenance_mut(id.raw() as usize)
}

#[derive(Clone, Debug)]
pub(crate) enum Object {
    Pd(Raw<ibv_pd>),
    Mr(Raw<ibv_mr>),
    Mw(Raw<ibv_mw>),
    Ah(Raw<ibv_ah>),
    Cq(Arc<SharedCq>),
    /// With its CQs for sends and for receives.
    Qp(Raw<ibv_qp>, [Arc<SharedCq>; 2]),
    Srq(Raw<ibv_srq>),
    Flow(Raw<ibv_flow>),
}

#[derive(Debug, Default)]
pub(crate) struct Objects {
    pub(crate) by_handle: HashMap<u32, Object>,
    latest: u32,
    /// A bind request names its region by local key and its window by [`window_index`], and the
    /// library wants the objects.
    pub(crate) regions: HashMap<u32, Raw<ibv_mr>>,
    pub(crate) windows: HashMap<u32, Raw<ibv_mw>>,
}

/// The part of a window's key that binding does not change.
pub(crate) fn window_index(rkey: u32) -> u32 {
    rkey >> 8
}

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) library: &'static Library,
    pub(crate) raw: Raw<ibv_context>,
    pub(crate) transport: ibv_transport_type,
    pub(crate) driver: Driver,
    pub(crate) copies_on_fork: bool,
    pub(crate) objects: Mutex<Objects>,
    pub(crate) srq_ids: Arc<SrqIds>,
}

/// A function of `verbs_context`, if the provider has it. That struct ends with the context, and
/// grows at its start.
macro_rules! extended_op {
    ($context:expr, $op:ident) => {
        $context
            .extension(std::mem::offset_of!(verbs_context, $op))
            // SAFETY: the library's struct reaches back as far as this field.
            .and_then(|extended| unsafe { (*extended).$op })
    };
}

pub(crate) use extended_op;

pub(crate) fn lacks(verb: &'static str) -> Error {
    Error::unsupported(verb, "libibverbs cannot do that on this device")
}

pub(crate) fn unlisted(info: &DeviceInfo) -> Error {
    info.unclaimed("libibverbs has no provider for")
        .with_cure("install its vendor's (on Debian, ibverbs-providers)")
}

impl Context {
    pub(crate) fn open(info: &DeviceInfo) -> Result<Self> {
        let library = Library::get()?;
        // SAFETY: the device is valid during the call, and its context then keeps it.
        let opened = library.with_device(info.name(), |device| unsafe {
            let open = || made(OPEN, (library.ibv_open_device)(device));
            let raw = open().or_else(|error| {
                // A library that cannot open the node looks in /dev/char, and reports that failure.
                if error.raw_os_error() != Some(Errno::NOENT.raw_os_error()) {
                    return Err(error);
                }
                drop(info.node().open().map_err(|error| Error::os(OPEN, error))?);
                open()
            });
            raw.map(|raw| (raw, (*device).transport_type))
        });
        let (raw, transport) = opened?.ok_or_else(|| unlisted(info))??;
        let driver = Driver::of(info);
        let copies_on_fork = info.node().copies_on_fork();
        let context = Self {
            library,
            raw,
            transport,
            driver,
            copies_on_fork,
            objects: Mutex::default(),
            srq_ids: Arc::default(),
        };
        fcntl_setfl(context.events()?, OFlags::NONBLOCK).map_err(|e| Error::os(OPEN, e))?;
        Ok(context)
    }

    pub(crate) fn events(&self) -> Result<BorrowedFd<'_>> {
        // SAFETY: the context is open, and closes the descriptor only as it is closed.
        unsafe {
            match (*self.raw.get()).async_fd {
                fd @ 0.. => Ok(BorrowedFd::borrow_raw(fd)),
                _ => Err(Error::bad_reply(OPEN, "no descriptor for events")),
            }
        }
    }

    pub(crate) fn ops(&self) -> &ibv_context_ops {
        // SAFETY: the context is open, and its table does not change after that.
        unsafe { &(*self.raw.get()).ops }
    }

    /// Where a whole `verbs_context` would start, if the library's has the field at `offset`.
    pub(crate) fn extension(&self, offset: usize) -> Option<*const verbs_context> {
        let context = self.raw.get();
        let extended = context.wrapping_byte_sub(offset_of!(verbs_context, context));
        let extended = extended.cast_const().cast::<verbs_context>();
        // SAFETY: a context that has this mark is the end of a `verbs_context`, after its size.
        let reaches = unsafe {
            (*context).abi_compat.addr() == usize::MAX
                && (*extended).sz >= size_of::<verbs_context>() - offset
        };
        reaches.then_some(extended)
    }

    /// Gives the object a handle.
    pub(crate) fn keep(&self, object: Object) -> u32 {
        let mut objects = lock(&self.objects);
        let mut handle = objects.latest.wrapping_add(1);
        while objects.by_handle.contains_key(&handle) {
            handle = handle.wrapping_add(1);
        }
        objects.latest = handle;
        objects.by_handle.insert(handle, object);
        handle
    }

    pub(crate) fn object(&self, handle: u32) -> Result<Object> {
        lock(&self.objects).by_handle.get(&handle).cloned().ok_or_else(unknown_handle)
    }

    pub(crate) fn pd(&self, handle: u32) -> Result<*mut ibv_pd> {
        let Object::Pd(pd) = self.object(handle)? else { return Err(unknown_handle()) };
        Ok(pd.get())
    }

    pub(crate) fn qp(&self, handle: u32) -> Result<*mut ibv_qp> {
        let Object::Qp(qp, _) = self.object(handle)? else { return Err(unknown_handle()) };
        Ok(qp.get())
    }

    pub(crate) fn srq(&self, handle: u32) -> Result<*mut ibv_srq> {
        let Object::Srq(srq) = self.object(handle)? else { return Err(unknown_handle()) };
        Ok(srq.get())
    }
}

fn unknown_handle() -> Error {
    Error::invalid("use the device", "it has no such object")
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every object and queue keeps the context, so none is left to use it.
        unsafe { (self.library.ibv_close_device)(self.raw.get()) };
    }
}
