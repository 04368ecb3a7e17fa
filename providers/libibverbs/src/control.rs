//! The control path.

use std::ffi::c_void;
use std::io::{self, ErrorKind::*};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::{mem, ptr};

use rustix::fs::{OFlags, fcntl_setfl};
use verbs_abi::Be16;
use verbs_abi::rdma_core::v65::*;
use verbs_core::internal::lock;
use verbs_core::provider::*;
use verbs_core::ring_kit::{blame_mlx4_steering, check_mlx5_priority};
use verbs_core::transport::Mapping;
use verbs_core::*;

use crate::context::{Context, Object, extended_op, lacks, window_index};
use crate::driver::Driver;
use crate::library::{done, made};
use crate::shared_cq::SharedCq;
use crate::{attr, memory};

const READ_EVENT: &str = "read an event";

/// Names the capability that raw Ethernet needs, where the library only says `EPERM`.
pub(crate) fn blame_net_raw(error: Error) -> Error {
    match error.kind() {
        ErrorKind::PermissionDenied => error.with_cure(
            "raw packets need CAP_NET_RAW: run as root, or `setcap cap_net_raw+ep PROGRAM`",
        ),
        _ => error,
    }
}

/// Whether a call that reads an event has found one.
fn found_event(status: i32) -> Result<bool> {
    match (status != 0).then(io::Error::last_os_error) {
        None => Ok(true),
        Some(error) if matches!(error.kind(), WouldBlock | Interrupted) => Ok(false),
        Some(error) => Err(Error::os(READ_EVENT, error)),
    }
}

impl Context {
    /// Why no QP of this device can go back to the reset state, if none can.
    fn against_reset(&self) -> Option<&'static str> {
        // Its drivers say yes, and do nothing or fail the QP.
        let is_iwarp = self.transport == ibv_transport_type::IBV_TRANSPORT_IWARP;
        is_iwarp.then_some("an iWARP QP serves one connection").or(self.driver.against_reset())
    }

    fn modify(&self, qp: u32, (mut attr, mask): (ibv_qp_attr, ibv_qp_attr_mask)) -> Result<()> {
        // At a reset the library removes the QP's completions, and an SRQ's receives with them.
        if attr.qp_state == ibv_qp_state::IBV_QPS_RESET
            && let Object::Qp(_, [_, recv_cq]) = self.object(qp)?
        {
            recv_cq.fetch_all(&mut lock(&recv_cq.state));
        }
        // SAFETY: the QP is in our table, and so live, and the other arguments outlive the call.
        let status =
            unsafe { (self.library.ibv_modify_qp)(self.qp(qp)?, &mut attr, mask.0 as i32) };
        done("change a QP's state", status)
    }
}

impl Control for Context {
    fn name(&self) -> &'static str {
        "libibverbs"
    }

    fn kernel_handle(&self, handle: u32) -> Option<u32> {
        // SAFETY: the object is in our table, and so live.
        unsafe {
            Some(match self.object(handle).ok()? {
                Object::Pd(pd) => (*pd.get()).handle,
                Object::Mr(mr) => (*mr.get()).handle,
                Object::Mw(mw) => (*mw.get()).handle,
                Object::Cq(cq) => (*cq.raw.get()).handle,
                Object::Qp(qp, _) => (*qp.get()).handle,
                Object::Srq(srq) => (*srq.get()).handle,
                Object::Flow(flow) => (*flow.get()).handle,
                Object::Ah(ah) if self.driver.keeps_ahs_in_the_kernel() => (*ah.get()).handle,
                Object::Ah(_) => return None,
            })
        }
    }

    fn library_pointer(&self, handle: Option<u32>) -> Option<NonNull<c_void>> {
        let Some(handle) = handle else { return NonNull::new(self.raw.get().cast()) };
        NonNull::new(match self.object(handle).ok()? {
            Object::Pd(pd) => pd.get().cast(),
            Object::Mr(mr) => mr.get().cast(),
            Object::Mw(mw) => mw.get().cast(),
            Object::Ah(ah) => ah.get().cast(),
            Object::Cq(cq) => cq.raw.get().cast(),
            Object::Qp(qp, _) => qp.get().cast(),
            Object::Srq(srq) => srq.get().cast(),
            Object::Flow(flow) => flow.get().cast(),
        })
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        let context = self.raw.get();
        let mut from = ibv_device_attr_ex::default();
        let extended = extended_op!(self, query_device_ex).is_some_and(|query| {
            // SAFETY: the context is open, and the other arguments outlive the call.
            unsafe { query(context, ptr::null(), &mut from, size_of::<ibv_device_attr_ex>()) == 0 }
        });
        if !extended {
            from = Default::default();
            // SAFETY: the context is open, and the other arguments outlive the call.
            let status = unsafe { (self.library.ibv_query_device)(context, &mut from.orig_attr) };
            done("query the device", status)?;
        }
        let mut attr = attr::device(&from);
        attr.tso.take_if(|_| !self.driver.has_sound_tso());
        // With on-demand paging rxe copies each packet to or from the start of a page.
        if self.driver == Driver::Rxe {
            attr.odp = attr.odp.map(|odp| odp.limited_to(OdpOperations::ATOMIC));
        }
        Ok(attr)
    }

    fn completion_vectors(&self) -> u32 {
        // SAFETY: the context is open.
        unsafe { (*self.raw.get()).num_comp_vectors }.max(1) as u32
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        let context = self.raw.get();
        let mut from = ibv_port_attr::default();
        let status = match extended_op!(self, query_port) {
            // SAFETY: the context is open, and the other arguments outlive the call.
            Some(query) => unsafe { query(context, port, &mut from, size_of::<ibv_port_attr>()) },
            // SAFETY: the older struct that this fills is the start of the newer.
            None => unsafe { (self.library.ibv_query_port)(context, port, (&raw mut from).cast()) },
        };
        done("query the port", status)?;
        let mut attr = attr::port(&from);
        // Such a device, as efa is, names no link layer either, which would read as InfiniBand.
        if self.transport == ibv_transport_type::IBV_TRANSPORT_UNSPECIFIED {
            attr.link_layer = LinkLayer::Other;
            attr.grh_required = true;
        }
        Ok(attr)
    }

    fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        let query = self.library._ibv_query_gid_ex;
        let context = self.raw.get();
        // One by one, because the call for the whole table fails if any entry cannot be read.
        let entry = |index| {
            let mut entry = ibv_gid_entry::default();
            // SAFETY: the context is open, and the other arguments outlive the call.
            let status = unsafe {
                query(context, port.into(), index, &mut entry, 0, size_of::<ibv_gid_entry>())
            };
            match done("read the GID table", status).and_then(|()| attr::gid(&entry)) {
                Err(error) if error.is_shortage() => Some(Err(error)),
                read => read.ok().filter(|entry| !entry.gid.is_hole()).map(Ok),
            }
        };
        // A route holds the index in a byte, so later entries could not be used.
        (0..self.query_port(port)?.gid_table_len.min(256)).filter_map(entry).collect()
    }

    fn pkey(&self, port: u8, index: u16) -> Result<u16> {
        let mut pkey = Be16::default();
        // SAFETY: the context is open, and the other arguments outlive the call.
        let status =
            unsafe { (self.library.ibv_query_pkey)(self.raw.get(), port, index.into(), &mut pkey) };
        done("read a P_Key", status).map(|()| pkey.get())
    }

    fn dma_memory(&self, size: usize) -> Result<Mapping> {
        Mapping::private(size, self.copies_on_fork)
            .map_err(|error| Error::os("allocate memory for the device", error))
    }

    fn alloc_pd(&self) -> Result<PdId> {
        // SAFETY: the context is open.
        let pd = made("allocate a PD", unsafe { (self.library.ibv_alloc_pd)(self.raw.get()) })?;
        Ok(PdId::new(self.keep(Object::Pd(pd)), 0))
    }

    fn register(&self, spec: &MrSpec<'_>) -> Result<Keys> {
        memory::register(self, spec)
    }

    /// siw would take it, and go on using the memory's own address.
    fn takes_any_iova(&self) -> bool {
        self.driver != Driver::Siw
    }

    fn reregister(&self, change: MrChange, spec: &MrSpec<'_>) -> Result<Keys> {
        memory::reregister(self, change, spec)
    }

    fn prefetch(&self, pd: u32, range: Sge, purpose: Prefetch) -> Result<()> {
        memory::prefetch(self, pd, range, purpose)
    }

    fn alloc_mw(&self, pd: PdId) -> Result<Keys> {
        const VERB: &str = "allocate a memory window";
        let allocate = self.ops().alloc_mw.ok_or_else(|| lacks(VERB))?;
        // SAFETY: the PD is in our table, and so live.
        let mw = made(VERB, unsafe { allocate(self.pd(pd.handle)?, ibv_mw_type::IBV_MW_TYPE_2) })?;
        // SAFETY: it was made just now.
        let rkey = unsafe { (*mw.get()).rkey };
        lock(&self.objects).windows.insert(window_index(rkey), mw);
        Ok(Keys::new(self.keep(Object::Mw(mw)), 0, rkey))
    }

    fn create_ah(&self, pd: PdId, route: &Route) -> Result<NewAh> {
        // SAFETY: the PD is in our table, and so live, and the other arguments outlive the call.
        let ah =
            unsafe { (self.library.ibv_create_ah)(self.pd(pd.handle)?, &mut attr::route(route)) };
        let ah = made("create an address handle", ah)?;
        let vector = AddressVector::new(&ah.get().expose_provenance());
        Ok(NewAh::new(Some(self.keep(Object::Ah(ah))), vector))
    }

    fn has_qp_type(&self, qp_type: QpType) -> bool {
        match self.driver {
            Driver::Efa => qp_type == QpType::Ud,
            Driver::Siw => qp_type == QpType::Rc,
            _ => !matches!(qp_type, QpType::Driver(_)),
        }
    }

    fn qp_profile(&self, qp_type: QpType) -> Option<QpProfile> {
        self.driver.qp_profile(qp_type)
    }

    fn modify_qp(&self, qp: u32, change: &QpChange) -> Result<()> {
        if let Some(cause) = self.against_reset().filter(|_| change.state == QpState::Reset) {
            return Err(Error::unsupported("reset a QP", cause).with_cure("make another"));
        }
        self.modify(qp, attr::change(change))
    }

    unsafe fn stop_qp(&self, qp: u32) -> Result<()> {
        if self.against_reset().is_none() && self.modify(qp, attr::state(QpState::Reset)).is_ok() {
            return Ok(());
        }
        // The flushes that this leads to may come late. The CQ drops them whenever they do.
        self.modify(qp, attr::state(QpState::Error))
    }

    fn qp_state(&self, qp: u32) -> Result<QpState> {
        const VERB: &str = "query a QP";
        let (mut attr, mask) = attr::state(QpState::Reset);
        let qp = self.qp(qp)?;
        let made_with = &mut ibv_qp_init_attr::default();
        // SAFETY: the QP is in our table, and so live, and the other arguments outlive the call.
        done(VERB, unsafe {
            (self.library.ibv_query_qp)(qp, &mut attr, mask.0 as i32, made_with)
        })?;
        let code = attr.qp_state.0;
        QpState::from_code(code as u8)
            .ok_or_else(|| Error::bad_reply(VERB, format!("state {code}")))
    }

    fn ece(&self, qp: u32) -> Result<Ece> {
        const VERB: &str = "query a QP's ECE options";
        let mut ece = ibv_ece::default();
        // SAFETY: the QP is in our table, and so live, and the other arguments outlive the call.
        done(VERB, unsafe { (self.library.ibv_query_ece)(self.qp(qp)?, &mut ece) })?;
        Ok(Ece { vendor_id: ece.vendor_id, options: ece.options })
    }

    fn set_ece(&self, qp: u32, Ece { vendor_id, options }: Ece) -> Result<()> {
        let mut ece = ibv_ece { vendor_id, options, ..Default::default() };
        // SAFETY: the QP is in our table, and so live, and the other arguments outlive the call.
        done("set a QP's ECE options", unsafe {
            (self.library.ibv_set_ece)(self.qp(qp)?, &mut ece)
        })
    }

    fn arm_srq(&self, srq: u32, limit: u32) -> Result<()> {
        let mut attr = ibv_srq_attr { srq_limit: limit, ..Default::default() };
        let mask = ibv_srq_attr_mask::IBV_SRQ_LIMIT.0 as i32;
        // SAFETY: the SRQ is in our table, and so live, and the other arguments outlive the call.
        done("arm an SRQ", unsafe {
            (self.library.ibv_modify_srq)(self.srq(srq)?, &mut attr, mask)
        })
    }

    fn join_multicast(&self, qp: u32, gid: Gid, lid: u16) -> Result<()> {
        // SAFETY: the QP is in our table, and so live, and the other arguments outlive the call.
        let status =
            unsafe { (self.library.ibv_attach_mcast)(self.qp(qp)?, &attr::raw_gid(gid), lid) };
        done("join a multicast group", status)
    }

    fn leave_multicast(&self, qp: u32, gid: Gid, lid: u16) -> Result<()> {
        // SAFETY: the QP is in our table, and so live, and the other arguments outlive the call.
        let status =
            unsafe { (self.library.ibv_detach_mcast)(self.qp(qp)?, &attr::raw_gid(gid), lid) };
        done("leave a multicast group", status)
    }

    fn create_flow(&self, qp: u32, port: u8, rule: &FlowRule) -> Result<u32> {
        const VERB: &str = "add a flow rule";
        #[derive(Default)]
        #[repr(C)]
        struct Rule {
            head: ibv_flow_attr,
            spec: ibv_flow_spec_eth,
        }
        if self.driver == Driver::Mlx5 {
            check_mlx5_priority(rule)?;
        }
        let create = extended_op!(self, ibv_create_flow).ok_or_else(|| lacks(VERB))?;
        let mut whole = Rule::default();
        let Rule { head, spec } = &mut whole;
        head.r#type = ibv_flow_attr_type::IBV_FLOW_ATTR_NORMAL;
        head.size = size_of::<Rule>() as u16;
        head.priority = rule.priority;
        head.port = port;
        head.num_of_specs = 1;
        spec.r#type = ibv_flow_spec_type::IBV_FLOW_SPEC_ETH;
        spec.size = size_of_val(spec) as u16;
        (spec.val.dst_mac, spec.mask.dst_mac) = (rule.destination, [0xff; 6]);
        if let Some(ether_type) = rule.ether_type {
            spec.val.ether_type = ether_type.to_be();
            spec.mask.ether_type = !0;
        }
        // SAFETY: the one spec that the head announces follows it.
        let flow = made(VERB, unsafe { create(self.qp(qp)?, (&raw mut whole).cast()) });
        let flow = flow.map_err(blame_net_raw).map_err(|error| match self.driver {
            Driver::Mlx4 => blame_mlx4_steering(error),
            _ => error,
        });
        Ok(self.keep(Object::Flow(flow?)))
    }

    unsafe fn destroy(&self, _: ObjectKind, handle: u32) -> Result<()> {
        const VERB: &str = "destroy an object";
        let library = self.library;
        let object = self.object(handle)?;
        let destroy_flow = extended_op!(self, ibv_destroy_flow);
        // SAFETY: the caller promises that this is the object's last use. A region or window leaves
        // its table first, so that no bind request is using it or can find it.
        let status = unsafe {
            match &object {
                Object::Pd(pd) => (library.ibv_dealloc_pd)(pd.get()),
                Object::Mr(mr) => {
                    lock(&self.objects).regions.remove(&(*mr.get()).lkey);
                    (library.ibv_dereg_mr)(mr.get())
                }
                Object::Mw(mw) => {
                    let mut objects = lock(&self.objects);
                    objects.windows.remove(&window_index((*mw.get()).rkey));
                    drop(objects);
                    self.ops().dealloc_mw.ok_or_else(|| lacks(VERB))?(mw.get())
                }
                Object::Ah(ah) => (library.ibv_destroy_ah)(ah.get()),
                Object::Cq(cq) => (library.ibv_destroy_cq)(cq.raw.get()),
                Object::Qp(qp, cqs) => {
                    // A device that has gone flushes nothing, and makes no further QP.
                    let awaits_flushes =
                        self.driver.misplaces_late_flushes() && self.qp_state(handle).is_ok();
                    SharedCq::forget_qp(cqs, (*qp.get()).qp_num, awaits_flushes, || {
                        (library.ibv_destroy_qp)(qp.get())
                    })
                }
                Object::Srq(srq) => (library.ibv_destroy_srq)(srq.get()),
                Object::Flow(flow) => destroy_flow.ok_or_else(|| lacks(VERB))?(flow.get()),
            }
        };
        done(VERB, status)?;
        lock(&self.objects).by_handle.remove(&handle);
        Ok(())
    }

    /// Takes the descriptor out of a channel of the library's. The public struct holds nothing else
    /// of a channel's own, so one is put together again wherever the library wants it.
    fn create_channel(&self) -> Result<OwnedFd> {
        const VERB: &str = "create a completion channel";
        // SAFETY: the descriptor is open, and the library no longer has it to close.
        let fd = unsafe {
            let channel = made(VERB, (self.library.ibv_create_comp_channel)(self.raw.get()))?.get();
            let fd = mem::replace(&mut (*channel).fd, -1);
            (self.library.ibv_destroy_comp_channel)(channel);
            OwnedFd::from_raw_fd(fd)
        };
        fcntl_setfl(&fd, OFlags::NONBLOCK).map_err(|errno| Error::os(VERB, errno))?;
        Ok(fd)
    }

    unsafe fn next_cq_event(&self, channel: BorrowedFd<'_>) -> Result<Option<ObjectId>> {
        let mut channel =
            ibv_comp_channel { context: self.raw.get(), fd: channel.as_raw_fd(), refcnt: 0 };
        let mut cq = ptr::null_mut();
        let mut id = ptr::null_mut();
        // SAFETY: the descriptor is one of `create_channel`. Destroying a CQ waits until its events
        // are acknowledged, so this one lives until then.
        unsafe {
            if !found_event((self.library.ibv_get_cq_event)(&mut channel, &mut cq, &mut id))? {
                return Ok(None);
            }
            (self.library.ibv_ack_cq_events)(cq, 1);
        }
        Ok(Some(ObjectId::from_raw(id.addr() as u64)))
    }

    fn async_fd(&self) -> Result<BorrowedFd<'_>> {
        self.events()
    }

    fn next_async_event(&self) -> Result<Option<AsyncEvent>> {
        use ibv_event_type as Type;
        let mut event = ibv_async_event::default();
        // SAFETY: the type says what the element is, and that lives until the acknowledgement.
        unsafe {
            if !found_event((self.library.ibv_get_async_event)(self.raw.get(), &mut event))? {
                return Ok(None);
            }
            let code = event.event_type;
            let element = &event.element;
            let element = match code {
                Type::IBV_EVENT_CQ_ERR => (**element.cq()).cq_context.addr(),
                Type::IBV_EVENT_SRQ_ERR | Type::IBV_EVENT_SRQ_LIMIT_REACHED => {
                    (**element.srq()).srq_context.addr()
                }
                Type::IBV_EVENT_QP_FATAL
                | Type::IBV_EVENT_QP_REQ_ERR
                | Type::IBV_EVENT_QP_ACCESS_ERR
                | Type::IBV_EVENT_COMM_EST
                | Type::IBV_EVENT_SQ_DRAINED
                | Type::IBV_EVENT_PATH_MIG
                | Type::IBV_EVENT_PATH_MIG_ERR
                | Type::IBV_EVENT_QP_LAST_WQE_REACHED => (**element.qp()).qp_context.addr(),
                _ => *element.port_num() as usize,
            };
            (self.library.ibv_ack_async_event)(&mut event);
            Ok(Some(AsyncEvent::new(code.0, element as u64)))
        }
    }

    fn read_clock(&self) -> Result<u64> {
        const VERB: &str = "read the device's clock";
        let query = extended_op!(self, query_rt_values).ok_or_else(|| lacks(VERB))?;
        let comp_mask = ibv_values_mask::IBV_VALUES_MASK_RAW_CLOCK;
        let mut values = ibv_values_ex { comp_mask, ..Default::default() };
        // SAFETY: the context is open, and the other arguments outlive the call.
        done(VERB, unsafe { query(self.raw.get(), &mut values) })?;
        // Providers put the ticks where the nanoseconds would be.
        let ticks = values.raw_clock.tv_nsec.cast_unsigned() as usize as u64;
        values.comp_mask.contains(comp_mask).then_some(ticks).ok_or_else(|| lacks(VERB))
    }
}
