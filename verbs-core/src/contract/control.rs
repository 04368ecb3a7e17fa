//! The control path of a provider.

use std::fmt::Debug;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::SystemTime;

use super::NewAh;
use super::QpProfile;
use crate::kernel::transport::Mapping;
use crate::kernel::{Uverbs, Vendor};
use crate::values::{
    AsyncEvent, DeviceAttr, Error, FlowRule, Gid, GidEntry, Keys, MrSpec, ObjectId, ObjectKind,
    PdId, PortAttr, QpChange, QpState, QpType, Result, Route,
};

/// Everything that a provider does apart from its queues.
///
/// Each method defaults to the kernel's plain command on [`uverbs`](Self::uverbs). A provider
/// overrides those to which its driver adds something, or all of them if it has no such channel.
/// A handle is any number by which the provider can find the object again.
pub trait Control: Debug + Send + Sync + 'static {
    /// The provider's name, such as `mlx4`.
    fn name(&self) -> &'static str;

    /// The command channel.
    ///
    /// # Safety
    ///
    /// Its commands take any handle and any reply buffer. The caller may change or destroy only
    /// objects that it made itself, and must give the driver room for its whole reply.
    unsafe fn uverbs(&self) -> Result<&Uverbs> {
        Err(Error::unsupported("use the device", format!("{} lacks this verb", self.name())))
    }

    /// The device's limits. Asked once, when it is opened.
    fn query_device(&self) -> Result<DeviceAttr> {
        kernel(self)?.query_device(&mut ())
    }

    /// How many interrupt vectors CQs can be spread over.
    fn completion_vectors(&self) -> u32 {
        kernel(self).map_or(1, Uverbs::completion_vectors)
    }

    /// A port's state and limits.
    fn query_port(&self, port: u8) -> Result<PortAttr> {
        kernel(self)?.query_port(port)
    }

    /// The used entries of a port's GID table.
    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        kernel(self)?.gids(port)
    }

    /// An entry of a port's P_Key table.
    fn pkey(&self, port: u8, index: u16) -> Result<u16> {
        kernel(self)?.pkey(port, index)
    }

    /// Zeroed pages that are fit to be registered.
    fn dma_memory(&self, size: usize) -> Result<Mapping> {
        kernel(self)?.dma_memory(size)
    }

    /// Allocates a protection domain.
    fn alloc_pd(&self) -> Result<PdId> {
        Ok(PdId::new(kernel(self)?.alloc_pd(&mut ())?, 0))
    }

    /// Registers memory.
    fn register(&self, spec: &MrSpec<'_>) -> Result<Keys> {
        // SAFETY: there is no vendor part.
        unsafe { kernel(self)?.register(spec, Vendor::default()) }
    }

    /// Allocates a memory window of type 2.
    fn alloc_mw(&self, pd: PdId) -> Result<Keys> {
        // SAFETY: there is no vendor part.
        unsafe { kernel(self)?.alloc_mw(pd.handle, Vendor::default()) }
    }

    /// Turns a route into what a datagram's WQE needs.
    fn create_ah(&self, pd: PdId, route: &Route) -> Result<NewAh> {
        let _ = (pd, route);
        Err(Error::unsupported("create an address handle", format!("{} has none", self.name())))
    }

    /// Whether it may be asked to create QPs of this type.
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
    fn modify_qp(&self, qp: u32, change: &QpChange) -> Result<()> {
        kernel(self)?.modify_qp(qp, change)
    }

    /// Stops a QP for good. Afterwards it touches no buffer and adds no completion, not even when
    /// it is destroyed.
    ///
    /// # Safety
    ///
    /// The QP must be the caller's, who does nothing more with it but destroy it. Started again,
    /// it would repeat old requests.
    unsafe fn stop_qp(&self, qp: u32) -> Result<()> {
        self.modify_qp(qp, &QpChange::to(QpState::Reset))
    }

    /// A QP's state, as the device has it.
    fn qp_state(&self, qp: u32) -> Result<QpState> {
        kernel(self)?.qp_state(qp)
    }

    /// Asks for an event when an SRQ holds fewer than `limit` requests.
    fn arm_srq(&self, srq: u32, limit: u32) -> Result<()> {
        // SAFETY: there is no vendor part.
        unsafe { kernel(self)?.arm_srq(srq, limit, Vendor::default()) }
    }

    /// Adds a QP to a multicast group.
    fn join_multicast(&self, qp: u32, gid: Gid, lid: u16) -> Result<()> {
        kernel(self)?.join_multicast(qp, gid, lid)
    }

    /// Takes a QP out of a multicast group.
    fn leave_multicast(&self, qp: u32, gid: Gid, lid: u16) -> Result<()> {
        kernel(self)?.leave_multicast(qp, gid, lid)
    }

    /// Steers the frames of `port` that match `rule` to a QP, and gives the rule's handle.
    fn create_flow(&self, qp: u32, port: u8, rule: &FlowRule) -> Result<u32> {
        kernel(self)?.create_flow(qp, port, rule)
    }

    /// Destroys an object that has no children left.
    ///
    /// # Safety
    ///
    /// The object must be the caller's, and nobody may use it, or its handle, from now on.
    unsafe fn destroy(&self, kind: ObjectKind, handle: u32) -> Result<()> {
        kernel(self)?.destroy(kind, handle)
    }

    /// Makes a completion channel: a non-blocking descriptor.
    fn create_channel(&self) -> Result<OwnedFd> {
        kernel(self)?.create_channel()
    }

    /// The CQ of a channel's next event, if one is waiting.
    ///
    /// # Safety
    ///
    /// `channel` must come from this device's [`create_channel`](Self::create_channel).
    unsafe fn next_cq_event(&self, channel: BorrowedFd<'_>) -> Result<Option<ObjectId>> {
        Uverbs::next_cq_event(channel)
    }

    /// A descriptor that is readable while an asynchronous event is waiting.
    fn async_fd(&self) -> Result<BorrowedFd<'_>> {
        kernel(self)?.async_fd()
    }

    /// The next asynchronous event, if one is waiting.
    fn next_async_event(&self) -> Result<Option<AsyncEvent>> {
        kernel(self)?.next_async_event()
    }

    /// The clock behind completion timestamps, read without a system call.
    fn read_clock(&self) -> Result<u64> {
        Err(Error::unsupported("read the device's clock", format!("{} has none", self.name())))
    }

    /// The time of day at which the clock showed `ticks`.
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
