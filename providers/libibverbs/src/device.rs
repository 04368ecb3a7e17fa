//! Opening the device, and making its queues.

use std::ptr;
use std::sync::Arc;

use verbs_abi::rdma_core::v65::*;
use verbs_core::provider::*;
use verbs_core::{DeviceInfo, LinkLayer, QpType, Result};

use crate::context::{Context, Object, as_context, extended_op, lacks, unlisted};
use crate::control::blame_net_raw;
use crate::cq::{self, Cq};
use crate::driver::Driver;
use crate::library::{CREATE_QP, Library, Raw, made};
use crate::mlx5;
use crate::post::{Ids, RecvQueue, SendQueue};
use crate::shared_cq::SharedCq;
use crate::tagged::TaggedReceives;

/// A device that the system's libibverbs has opened.
#[derive(Debug)]
pub struct Libibverbs {
    context: Arc<Context>,
    max_read_sges: u32,
}

impl Libibverbs {
    /// Has the library create a QP, and leaves in `attr` what it offers.
    fn create(&self, spec: &QpSpec, attr: &mut ibv_qp_init_attr_ex) -> Result<Raw<ibv_qp>> {
        let context = &self.context;
        if context.driver == Driver::Mlx5 {
            return mlx5::create_qp(context, spec, attr);
        }
        if attr.max_tso_header == 0 {
            // SAFETY: the parents are live, and the plain struct is the start of the extended one.
            let qp =
                unsafe { (context.library.ibv_create_qp)(attr.pd, ptr::from_mut(attr).cast()) };
            return made(CREATE_QP, qp);
        }
        let create = extended_op!(context, create_qp_ex).ok_or_else(|| lacks(CREATE_QP))?;
        attr.comp_mask = ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD
            | ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_MAX_TSO_HEADER;
        // SAFETY: the parents are live.
        made(CREATE_QP, unsafe { create(context.raw.get(), attr) })
    }
}

// SAFETY: the library checks each request against its queue, and the rings are its own.
unsafe impl Provider for Libibverbs {
    type Cq = Cq;
    type CqLink = Arc<SharedCq>;
    type SendQueue = SendQueue;
    type RecvQueue = RecvQueue<ibv_qp>;
    type Srq = RecvQueue<ibv_srq>;
    type SrqLink = ();
    type CqOptions = ();
    type QpOptions = ();

    fn claims(info: &DeviceInfo) -> bool {
        Self::check(info).is_ok()
    }

    fn check(info: &DeviceInfo) -> Result<()> {
        Library::get()?.with_device(info.name(), drop)?.ok_or_else(|| unlisted(info))
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        let context = Arc::new(Context::open(info)?);
        Ok(Self { max_read_sges: context.query_device()?.max_sge_rd, context })
    }

    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.context.clone()
    }

    fn create_cq(&self, spec: &CqSpec<'_>, (): &()) -> Result<NewCq<Cq, Arc<SharedCq>>> {
        let link = Arc::new(cq::create(&self.context, spec)?);
        let handle = self.context.keep(Object::Cq(link.clone()));
        let engine = Cq::new(self.context.clone(), link.clone());
        Ok(NewCq::new(handle, link.capacity(), engine, link))
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Arc<SharedCq>, ()>,
        (): &(),
    ) -> Result<NewQp<SendQueue, RecvQueue<ibv_qp>>> {
        let context = &self.context;
        let mut caps = spec.caps;
        let (Some(post_send), Some(post_recv)) = (context.ops().post_send, context.ops().post_recv)
        else {
            return Err(lacks(CREATE_QP));
        };
        caps.check_inline(context.driver.max_inline())?;
        let qp_type = match spec.qp_type {
            QpType::Rc => ibv_qp_type::IBV_QPT_RC,
            QpType::Uc => ibv_qp_type::IBV_QPT_UC,
            QpType::Ud => ibv_qp_type::IBV_QPT_UD,
            QpType::RawPacket => ibv_qp_type::IBV_QPT_RAW_PACKET,
            _ => return Err(lacks(CREATE_QP)),
        };
        let mut attr = ibv_qp_init_attr_ex {
            qp_context: as_context(spec.id),
            send_cq: links.send_cq.raw.get(),
            recv_cq: links.recv_cq.raw.get(),
            srq: spec.srq.map_or(Ok(ptr::null_mut()), |srq| context.srq(srq))?,
            cap: ibv_qp_cap {
                max_send_wr: caps.max_send_wr,
                max_recv_wr: caps.max_recv_wr,
                max_send_sge: caps.max_send_sge,
                max_recv_sge: caps.max_recv_sge,
                max_inline_data: caps.max_inline_data,
            },
            qp_type,
            pd: context.pd(spec.pd.handle)?,
            max_tso_header: caps.tso.map_or(0, |tso| tso.max_header),
            ..Default::default()
        };
        let qp = self.create(spec, &mut attr).map_err(|error| match spec.qp_type {
            QpType::RawPacket => blame_net_raw(error),
            _ => error,
        })?;
        let cqs = [links.send_cq, links.recv_cq].map(Arc::clone);
        // SAFETY: it was made just now.
        let number = unsafe { (*qp.get()).qp_num };
        let unfinished = context.driver.misplaces_late_flushes().then(Arc::default);
        cqs.iter().for_each(|cq| cq.attach(number, unfinished.clone()));

        caps.max_send_wr = attr.cap.max_send_wr;
        caps.max_send_sge = attr.cap.max_send_sge;
        caps.max_inline_data = attr.cap.max_inline_data;
        if spec.srq.is_none() {
            caps.max_recv_wr = attr.cap.max_recv_wr;
            caps.max_recv_sge = attr.cap.max_recv_sge;
        }
        // Datagrams have checksums only as IP over InfiniBand.
        caps.checksum &= spec.qp_type != QpType::Ud || spec.link_layer == LinkLayer::InfiniBand;
        let tagged = ((context.driver, spec.qp_type) == (Driver::Mlx5, QpType::RawPacket))
            .then(|| Arc::new(TaggedReceives::new(number, caps.max_recv_wr)));
        tagged.iter().for_each(|receives| links.recv_cq.expect(receives.clone()));
        let ids = tagged.map_or_else(|| Ids::TheirOwn(unfinished.clone()), Ids::Tagged);
        Ok(NewQp::new(
            context.keep(Object::Qp(qp, cqs)),
            number,
            caps,
            SendQueue::new(
                context.clone(),
                qp,
                post_send,
                caps.max_send_wr,
                self.max_read_sges,
                unfinished,
            ),
            spec.srq.is_none().then(|| RecvQueue::new(qp, post_recv, context.driver, ids)),
        ))
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<RecvQueue<ibv_srq>, ()>> {
        const VERB: &str = "create an SRQ";
        let context = &self.context;
        let post = context.ops().post_srq_recv.ok_or_else(|| lacks(VERB))?;
        let mut init = ibv_srq_init_attr {
            srq_context: as_context(spec.id),
            attr: ibv_srq_attr { max_wr: spec.max_wr, max_sge: spec.max_sge, srq_limit: 0 },
            ..Default::default()
        };
        // SAFETY: the PD is live.
        let srq =
            unsafe { (context.library.ibv_create_srq)(context.pd(spec.pd.handle)?, &mut init) };
        let (srq, ibv_srq_attr { max_wr, max_sge, .. }) = (made(VERB, srq)?, init.attr);
        let engine =
            RecvQueue::new(srq, post, context.driver, Ids::OfSrq(context.srq_ids.clone(), spec.id));
        let new = NewSrq::new(context.keep(Object::Srq(srq)), max_wr, max_sge, engine, ());
        Ok(new.holding(context.srq_ids.until_destroyed(spec.id)))
    }
}
