//! The kernel's command channel, for the providers that have one.
#![allow(unsafe_code)] // Commands hand the kernel addresses, and take descriptors from it.

mod command;
mod cq;
mod events;
mod gids;
mod memory;
mod method;
mod queries;
mod queues;

use std::ops::RangeInclusive;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Arc;

use bytemuck::bytes_of_mut;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::Errno;
use verbs_abi::linux::v7_2::*;

pub use command::Vendor;
pub use gids::interface_name;
pub use method::Method;

use super::DeviceInfo;
use super::transport::{Mapping, Node, Protection, Transport};
use crate::values::{AddressingByPort, Error, ErrorKind, ObjectKind, Result};

const OPEN: &str = "open the device";

/// The command channel of an open uverbs device, with every command that is the same for all
/// drivers.
///
/// A provider adds its driver's part to a command as a [`Vendor`].
#[derive(Debug)]
pub struct Uverbs {
    transport: Box<dyn Transport>,
    node: Arc<dyn Node>,
    driver_id: u32,
    is_iwarp: bool,
    addressing: AddressingByPort,
    has_ioctl: bool,
    /// Whether the kernel ignores the optional access flags that it lacks. An older one refuses them.
    takes_optional_access: bool,
    /// `None` only while the context is being made.
    async_events: Option<OwnedFd>,
    completion_vectors: u32,
}

impl Uverbs {
    /// Opens the device, and creates a context on it.
    ///
    /// # Errors
    ///
    /// [`AbiVersion`](crate::ErrorKind::AbiVersion) if the driver's ABI is not among
    /// `abi_versions`, the errors of [`DeviceInfo::check`], or the kernel's error, as
    /// [`Error::os`](crate::Error::os) classifies it.
    ///
    /// # Safety
    ///
    /// Every address in `vendor` must be valid for what the driver does with it.
    pub unsafe fn open(
        info: &DeviceInfo,
        driver: rdma_driver_id,
        abi_versions: RangeInclusive<u32>,
        vendor: Vendor<'_>,
    ) -> Result<Self> {
        info.require_abi(abi_versions)?;
        let mut kernel = Self {
            transport: info.node().open().map_err(|error| info.open_error(error))?,
            node: info.node().clone(),
            driver_id: driver.0,
            is_iwarp: info.is_iwarp(),
            addressing: AddressingByPort::default(),
            has_ioctl: false,
            takes_optional_access: false,
            async_events: None,
            completion_vectors: 0,
        };
        kernel.has_ioctl = kernel.probe_ioctl();
        // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
        let reply = unsafe { kernel.create_context(vendor) }?;
        // SAFETY: the descriptor comes straight from a reply.
        kernel.async_events = Some(unsafe { adopt(OPEN, reply.async_fd) }?);
        kernel.completion_vectors = reply.num_comp_vectors;
        Ok(kernel)
    }

    /// The context's own method comes first. Wrapped in the ioctl, the legacy command fails on
    /// kernels that have capability descriptors: they take its number for one.
    ///
    /// # Safety
    ///
    /// As for [`open`](Self::open).
    unsafe fn create_context(
        &mut self,
        mut vendor: Vendor<'_>,
    ) -> Result<ib_uverbs_get_context_resp> {
        let fd = uverbs_attrs_async_event_create::UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE.0;
        let mut reply = ib_uverbs_get_context_resp::default();
        let vectors = uverbs_attrs_get_context_attr_ids::UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS;
        let support = uverbs_attrs_get_context_attr_ids::UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT;
        let mut supported = ib_uverbs_core_support::empty();
        let mut method = Method::new(
            uverbs_default_objects::UVERBS_OBJECT_DEVICE.0,
            uverbs_methods_device::UVERBS_METHOD_GET_CONTEXT.0,
        );
        method
            .output(vectors.0, bytes_of_mut(&mut reply.num_comp_vectors))
            .output(support.0, bytes_of_mut(&mut supported))
            .vendor(vendor.reborrow());
        // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
        match unsafe { method.call(self, OPEN) } {
            Err(error) if self.lacks_method(&error) => {
                // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
                return unsafe { self.execute(ib_uverbs_get_context::default(), vendor) };
            }
            made => made?,
        }
        self.takes_optional_access =
            supported.contains(ib_uverbs_core_support::IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS);
        let mut method = Method::new(
            uverbs_default_objects::UVERBS_OBJECT_ASYNC_EVENT.0,
            uverbs_method_async_event::UVERBS_METHOD_ASYNC_EVENT_ALLOC.0,
        );
        // SAFETY: there is no input.
        unsafe { method.object(fd, 0).call(self, OPEN) }?;
        reply.async_fd =
            method.handle(fd).ok_or_else(|| Error::bad_reply(OPEN, "no descriptor for events"))?;
        Ok(reply)
    }

    /// Whether a method failed because the kernel does not have it. Any other refusal is the
    /// driver's own, and the older command would only obscure it.
    fn lacks_method(&self, error: &Error) -> bool {
        !self.has_ioctl || error.is(Errno::PROTONOSUPPORT)
    }

    /// Whether commands go by ioctl. If not, they go by `write`, and there is no [`Method`].
    pub fn has_ioctl(&self) -> bool {
        self.has_ioctl
    }

    pub(crate) fn completion_vectors(&self) -> u32 {
        self.completion_vectors
    }

    /// Maps the device memory that the driver keeps at `offset`.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn map(&self, offset: u64, size: usize, protection: Protection) -> Result<Mapping> {
        let mapped = self.transport.map(offset, size, protection);
        mapped.map_err(|error| Error::os("map device memory", error))
    }

    /// Maps one page, by its offset in pages.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn map_page(&self, page: u64, protection: Protection) -> Result<Mapping> {
        let size = rustix::param::page_size();
        self.map(page * size as u64, size, protection)
    }

    /// Allocates zeroed pages for the device to read and write, which stay the parent's across a
    /// `fork`.
    ///
    /// # Errors
    ///
    /// [`Os`](crate::ErrorKind::Os) if the process is out of memory.
    pub fn dma_memory(&self, size: usize) -> Result<Mapping> {
        (self.transport.allocate(size, self.node.copies_on_fork()))
            .map_err(|error| Error::os("allocate memory for the device", error))
    }

    /// Destroys an object. Providers call this to undo a creation that fails half-way.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it, for
    /// instance while the object has children.
    pub fn destroy(&self, kind: ObjectKind, handle: u32) -> Result<()> {
        match kind {
            ObjectKind::Pd => self.ask(ib_uverbs_dealloc_pd { pd_handle: handle }),
            ObjectKind::Mr => self.ask(ib_uverbs_dereg_mr { mr_handle: handle }),
            ObjectKind::Mw => self.ask(ib_uverbs_dealloc_mw { mw_handle: handle }),
            ObjectKind::Ah => self.ask(ib_uverbs_destroy_ah { ah_handle: handle }),
            ObjectKind::Flow => {
                self.ask(ib_uverbs_destroy_flow { flow_handle: handle, ..Default::default() })
            }
            // These replies count the events that were read. An event holds an id, not a pointer,
            // so there is nothing to wait for.
            ObjectKind::Cq => {
                self.ask(ib_uverbs_destroy_cq { cq_handle: handle, ..Default::default() }).map(drop)
            }
            ObjectKind::Qp => {
                self.ask(ib_uverbs_destroy_qp { qp_handle: handle, ..Default::default() }).map(drop)
            }
            ObjectKind::Srq => self
                .ask(ib_uverbs_destroy_srq { srq_handle: handle, ..Default::default() })
                .map(drop),
        }
    }

    /// Runs the steps that complete a new object, and destroys it if they fail.
    ///
    /// # Errors
    ///
    /// The error of `finish`.
    pub fn or_destroy<T>(
        &self,
        kind: ObjectKind,
        handle: u32,
        finish: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        finish().inspect_err(|_| drop(self.destroy(kind, handle)))
    }
}

/// Takes over a descriptor, and makes it non-blocking.
///
/// # Safety
///
/// `fd` must come from a reply, and be adopted once.
unsafe fn adopt(verb: &'static str, fd: u32) -> Result<OwnedFd> {
    let fd = i32::try_from(fd).map_err(|_| Error::bad_reply(verb, "a negative descriptor"))?;
    // SAFETY: by the contract of `Transport`, it is open and ours.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    fcntl_setfl(&fd, OFlags::NONBLOCK).map_err(|errno| Error::os(verb, errno))?;
    Ok(fd)
}

/// Names the capability that raw Ethernet needs, where the kernel only says `EPERM`.
fn blame_net_raw(error: Error) -> Error {
    if !error.is(Errno::PERM) {
        return error;
    }
    error
        .explained(ErrorKind::PermissionDenied, "raw packets need CAP_NET_RAW")
        .with_cure("run as root, or grant it with `setcap cap_net_raw+ep PROGRAM`")
}
