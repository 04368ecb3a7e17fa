//! The control path of a provider.

use std::ffi::c_void;
use std::fmt::Debug;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::time::SystemTime;

use super::NewAh;
use super::QpProfile;
use crate::kernel::transport::Mapping;
use crate::kernel::{Uverbs, Vendor};
use crate::values::{
    AsyncEvent, DeviceAttr, Ece, Error, FlowRule, Gid, GidEntry, Keys, MrChange, MrSpec, ObjectId,
    ObjectKind, PdId, PortAttr, Prefetch, QpChange, QpState, QpType, Result, Route, Sge,
};

/// The control path of a provider: everything but the creation and the use of its queues.
///
/// Each method defaults to the kernel's plain command on [`uverbs`](Self::uverbs). A provider
/// overrides those to which its driver adds something. One that has no command channel overrides
/// all that it supports, and the others then fail as
/// [`Unsupported`](crate::ErrorKind::Unsupported). A handle is any number by which the provider can
/// find the object again.
///
/// It corresponds to `verbs_context_ops` in C.
#[doc(alias = "verbs_context_ops")]
pub trait Control: Debug + Send + Sync + 'static {
    /// Returns the provider's name, such as `mlx4`.
    fn name(&self) -> &'static str;

    /// Returns the kernel's command channel.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported), by default, for a provider that has none.
    ///
    /// # Safety
    ///
    /// Its commands take any handle and any reply buffer. The caller may change or destroy only
    /// objects that it made itself, and must give the driver room for its whole reply.
    unsafe fn uverbs(&self) -> Result<&Uverbs> {
        Err(Error::unsupported("use the device", format!("{} lacks this verb", self.name())))
    }

    /// Returns the kernel's handle of an object. By default it is the provider's own, if that has a
    /// command channel.
    fn kernel_handle(&self, handle: u32) -> Option<u32> {
        kernel(self).ok().map(|_| handle)
    }

    /// Returns libibverbs' struct of an object, or with `None` of the device, if it has one.
    fn library_pointer(&self, handle: Option<u32>) -> Option<NonNull<c_void>> {
        let _ = handle;
        None
    }

    /// Queries the device's limits. verbs-core calls this once, when the device is opened.
    ///
    /// # Errors
    ///
    /// Whatever keeps the device from answering, which then fails its opening.
    fn query_device(&self) -> Result<DeviceAttr> {
        kernel(self)?.query_device(&mut ())
    }

    /// Returns the number of interrupt vectors that CQs can be spread over.
    fn completion_vectors(&self) -> u32 {
        kernel(self).map_or(1, Uverbs::completion_vectors)
    }

    /// Queries a port's state and limits.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the device has gone. verbs-core relies
    /// on that to tell when memory may be freed.
    fn query_port(&self, port: u8) -> Result<PortAttr> {
        kernel(self)?.query_port(port)
    }

    /// Returns the entries of a port's GID table that are in use.
    ///
    /// # Errors
    ///
    /// Whatever keeps the table from being read.
    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        kernel(self)?.gids(port)
    }

    /// Returns an entry of a port's P_Key table.
    ///
    /// # Errors
    ///
    /// Whatever keeps the entry from being read.
    fn pkey(&self, port: u8, index: u16) -> Result<u16> {
        kernel(self)?.pkey(port, index)
    }

    /// Allocates zeroed pages that can be registered.
    ///
    /// # Errors
    ///
    /// [`Os`](crate::ErrorKind::Os) if the process is out of memory.
    fn dma_memory(&self, size: usize) -> Result<Mapping> {
        kernel(self)?.dma_memory(size)
    }

    /// Allocates a protection domain.
    ///
    /// # Errors
    ///
    /// The device's refusal, for instance when it has none left.
    fn alloc_pd(&self) -> Result<PdId> {
        Ok(PdId::new(kernel(self)?.alloc_pd(&mut ())?, 0))
    }

    /// Registers memory.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for an access right or a source that the
    /// device lacks, or its refusal. [`Error::while_pinning`](crate::Error::while_pinning) explains
    /// a lack of lockable memory.
    fn register(&self, spec: &MrSpec<'_>) -> Result<Keys> {
        // SAFETY: there is no vendor part.
        unsafe { kernel(self)?.register(spec, Vendor::default()) }
    }

    /// Declares whether [`register`](Self::register) honours an iova other than the memory's own
    /// address or offset. By default verbs-core refuses one.
    fn takes_any_iova(&self) -> bool {
        false
    }

    /// Registers a region again under the same handle, and gives its keys. It is never a dma-buf.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver cannot make this change, in
    /// which case the region must be as it was, or its refusal.
    fn reregister(&self, change: MrChange, spec: &MrSpec<'_>) -> Result<Keys> {
        kernel(self)?.reregister(change, spec)
    }

    /// Brings in the pages of a range of an on-demand region, and waits for them.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver takes no advice, or its refusal.
    fn prefetch(&self, pd: u32, range: Sge, purpose: Prefetch) -> Result<()> {
        kernel(self)?.prefetch(pd, range, purpose)
    }

    /// Allocates a memory window of type 2.
    ///
    /// # Errors
    ///
    /// The device's refusal, for instance when it has none left.
    fn alloc_mw(&self, pd: PdId) -> Result<Keys> {
        // SAFETY: there is no vendor part.
        unsafe { kernel(self)?.alloc_mw(pd.handle, Vendor::default()) }
    }

    /// Encodes a route in the form that a datagram's WQE needs.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported), by default, for a provider without
    /// datagrams.
    fn create_ah(&self, pd: PdId, route: &Route) -> Result<NewAh> {
        let _ = (pd, route);
        Err(Error::unsupported("create an address handle", format!("{} has none", self.name())))
    }

    /// Returns whether the provider has QPs of this type. By default it has all but drivers' own.
    fn has_qp_type(&self, qp_type: QpType) -> bool {
        !matches!(qp_type, QpType::Driver(_))
    }

    /// Declares how its QPs of this type are set up, and in what order they complete.
    ///
    /// The default, `None`, means [`QpProfile::standard`], except that a driver's own type also takes
    /// `rnr_retries`, and that an iWARP driver is taken to send 4,096 bytes or more without a copy.
    fn qp_profile(&self, qp_type: QpType) -> Option<QpProfile> {
        let _ = qp_type;
        None
    }

    /// Changes a QP's state and attributes.
    ///
    /// # Errors
    ///
    /// The device's refusal, to which verbs-core adds the states and the attributes.
    fn modify_qp(&self, qp: u32, change: &QpChange) -> Result<()> {
        kernel(self)?.modify_qp(qp, change)
    }

    /// Stops a QP for good. Afterwards it touches no buffer and adds no completion, not even when
    /// it is destroyed.
    ///
    /// # Errors
    ///
    /// The device's refusal. Unless the QP is then found to be in the error state, verbs-core leaks
    /// it with its buffers.
    ///
    /// # Safety
    ///
    /// The QP must be the caller's, who does nothing more with it but destroy it. Started again,
    /// it would repeat old requests.
    unsafe fn stop_qp(&self, qp: u32) -> Result<()> {
        self.modify_qp(qp, &QpChange::to(QpState::Reset))
    }

    /// Queries a QP's current state.
    ///
    /// # Errors
    ///
    /// Whatever keeps the device from answering.
    fn qp_state(&self, qp: u32) -> Result<QpState> {
        kernel(self)?.qp_state(qp)
    }

    /// Returns a QP's options for enhanced connection establishment.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported), by default, for a device without them.
    fn ece(&self, qp: u32) -> Result<Ece> {
        let _ = qp;
        Err(Error::unsupported("query a QP's ECE options", "the device has no ECE"))
    }

    /// Sets the options that a QP's next change of state asks for.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported), by default, for a device without them.
    fn set_ece(&self, qp: u32, ece: Ece) -> Result<()> {
        let _ = (qp, ece);
        Err(Error::unsupported("set a QP's ECE options", "the device has no ECE"))
    }

    /// Asks for an event when an SRQ holds fewer than `limit` requests.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device's SRQs have no limit, or its
    /// refusal.
    fn arm_srq(&self, srq: u32, limit: u32) -> Result<()> {
        // SAFETY: there is no vendor part.
        unsafe { kernel(self)?.arm_srq(srq, limit, Vendor::default()) }
    }

    /// Adds a QP to a multicast group.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device has no multicast, or its
    /// refusal.
    fn join_multicast(&self, qp: u32, gid: Gid, lid: u16) -> Result<()> {
        kernel(self)?.join_multicast(qp, gid, lid)
    }

    /// Takes a QP out of a multicast group.
    ///
    /// # Errors
    ///
    /// The device's refusal, which verbs-core ignores since it calls this on drop.
    fn leave_multicast(&self, qp: u32, gid: Gid, lid: u16) -> Result<()> {
        kernel(self)?.leave_multicast(qp, gid, lid)
    }

    /// Steers the frames of `port` that match `rule` to a QP, and gives the rule's handle.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device does not steer flows, or its
    /// refusal.
    fn create_flow(&self, qp: u32, port: u8, rule: &FlowRule) -> Result<u32> {
        kernel(self)?.create_flow(qp, port, rule)
    }

    /// Destroys an object that has no children left.
    ///
    /// # Errors
    ///
    /// The device's refusal. Unless the device has gone, verbs-core then leaks the object's memory
    /// and its parents.
    ///
    /// # Safety
    ///
    /// The object must be the caller's, and nobody may use it, or its handle, from now on.
    unsafe fn destroy(&self, kind: ObjectKind, handle: u32) -> Result<()> {
        kernel(self)?.destroy(kind, handle)
    }

    /// Creates a completion channel, as a non-blocking descriptor.
    ///
    /// # Errors
    ///
    /// [`Os`](crate::ErrorKind::Os) if the process has no descriptors left.
    fn create_channel(&self) -> Result<OwnedFd> {
        kernel(self)?.create_channel()
    }

    /// Returns the CQ of a channel's next event, or `None` if none is waiting.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the device has gone.
    ///
    /// # Safety
    ///
    /// `channel` must come from this device's [`create_channel`](Self::create_channel).
    unsafe fn next_cq_event(&self, channel: BorrowedFd<'_>) -> Result<Option<ObjectId>> {
        Uverbs::next_cq_event(channel)
    }

    /// Returns a descriptor that is readable while an asynchronous event is waiting.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device has no such events.
    fn async_fd(&self) -> Result<BorrowedFd<'_>> {
        kernel(self)?.async_fd()
    }

    /// Returns the next asynchronous event, or `None` if none is waiting.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the device has gone.
    fn next_async_event(&self) -> Result<Option<AsyncEvent>> {
        kernel(self)?.next_async_event()
    }

    /// Reads the clock that completion timestamps are taken from.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported), by default, for a device without one.
    fn read_clock(&self) -> Result<u64> {
        Err(Error::unsupported("read the device's clock", format!("{} has none", self.name())))
    }

    /// Returns the time of day at which the clock showed `ticks`.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported), by default, for a driver that does not
    /// relate the two.
    fn wall_time(&self, ticks: u64) -> Result<SystemTime> {
        let _ = ticks;
        let cause = format!("the clock of {} is not tied to the time of day", self.name());
        Err(Error::unsupported("convert a timestamp", cause))
    }
}

fn kernel(control: &(impl Control + ?Sized)) -> Result<&Uverbs> {
    // SAFETY: the defaults ask for no driver's reply. Those that could harm an object are `unsafe`
    // themselves, or take what only verbs-core can make.
    unsafe { control.uverbs() }
}
