//! From a request to an established connection, taking the QP along.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use verbs_abi::linux::v7_2::{ib_uverbs_qp_attr, rdma_ucm_conn_param};
use verbs_abi::rdma_core::v65::ibv_qp_attr_mask as Mask;

use super::event::{Kind, ReadLimits, nobody_listens, timed_out};
use super::id::{Ends, Id};
use super::{Connection, Established, Params};
use crate::contract::Provider;
use crate::kernel::wait_for;
use crate::objects::{Level, Qp, Raw};
use crate::values::kind::Rc;
use crate::values::state::Init;
use crate::values::{Access, Error, Mtu, QpChange, QpState, Result, Route};

/// A connection that this end has requested or accepted, and that is waiting for the other end. Its
/// descriptor is readable when [`poll`](Self::poll) can make progress.
#[derive(Debug)]
#[must_use = "dropping it gives the attempt up, and drops the QP"]
pub struct Connecting<P: Provider, L: Level = Raw> {
    pub(super) id: Arc<Id>,
    verb: &'static str,
    ends: Ends,
    /// `None` once it has been handed over.
    qp: Option<Qp<P, Rc, Init, L>>,
    /// What came with the peer's request, on the accepting side.
    request_data: Option<Vec<u8>>,
}

impl<P: Provider, L: Level> Connecting<P, L> {
    pub(super) fn request(
        id: Arc<Id>,
        ends: Ends,
        mut qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Self> {
        let verb = "connect";
        check_private_data(verb, &params.private_data, &ends, 56)?;
        let offer = offer(verb, &ends, &qp, params, ReadLimits::NONE)?;
        advance(&id, &mut qp, QpState::Init, None)?;
        // iWARP may find out at once.
        id.connect(offer).map_err(|e| {
            if e.is(Errno::CONNREFUSED) { nobody_listens(verb, ends.peer) } else { e }
        })?;
        Ok(Self { id, verb, ends, qp: Some(qp), request_data: None })
    }

    pub(super) fn accept(
        id: Arc<Id>,
        ends: Ends,
        mut qp: Qp<P, Rc, Init, L>,
        params: &Params,
        peer_reads: ReadLimits,
        request_data: Vec<u8>,
    ) -> Result<Self> {
        let verb = "accept";
        check_private_data(verb, &params.private_data, &ends, 196)?;
        let offer = offer(verb, &ends, &qp, params, peer_reads)?;
        make_ready(&id, &mut qp, Some(&offer))?;
        id.accept(offer)?;
        Ok(Self { id, verb, ends, qp: Some(qp), request_data: Some(request_data) })
    }

    /// Makes what progress it can without waiting, and returns the QP once it is connected.
    ///
    /// # Errors
    ///
    /// [`ConnectionRefused`](crate::ErrorKind::ConnectionRefused) if the peer rejects the request
    /// or nobody listens, [`Unreachable`](crate::ErrorKind::Unreachable) or
    /// [`TimedOut`](crate::ErrorKind::TimedOut) if it does not answer, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the QP has been returned already.
    pub fn poll(&mut self) -> Result<Option<Established<P, L>>> {
        let qp = self.qp.as_mut().ok_or_else(|| spent(self.verb))?;
        let event = loop {
            let Some(event) = self.id.next_event()? else { return Ok(None) };
            match event.kind {
                Kind::Established => break event,
                // InfiniBand and RoCE leave the last step of the active side to us.
                Kind::Response => {
                    make_ready(&self.id, qp, None)?;
                    self.id.accept(rdma_ucm_conn_param::default())?;
                    break event;
                }
                _ => event.failure(self.verb, self.ends.peer).map_or(Ok(()), Err)?,
            }
        };
        let data = self.request_data.take().unwrap_or(event.private_data);
        let connection = Connection::new(self.id.clone(), &self.ends, qp, data);
        Ok(self.qp.take().map(|qp| (qp.into_state(), connection)))
    }

    /// Waits until the connection is established.
    ///
    /// # Errors
    ///
    /// The same as [`poll`](Self::poll), and [`TimedOut`](crate::ErrorKind::TimedOut) once
    /// `timeout` has passed.
    pub fn wait(mut self, timeout: Option<Duration>) -> Result<Established<P, L>> {
        let id = self.id.clone();
        wait_for(id.as_fd(), timeout, || self.poll())?.ok_or_else(|| self.too_late())
    }

    pub(super) fn too_late(&self) -> Error {
        timed_out(self.verb, self.ends.peer)
    }
}

impl<P: Provider, L: Level> AsFd for Connecting<P, L> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.as_fd()
    }
}

pub(super) fn spent(verb: &'static str) -> Error {
    Error::invalid(verb, "`poll` has already given its result")
}

pub(super) fn check_private_data(
    verb: &'static str,
    data: &[u8],
    ends: &Ends,
    infiniband: u8,
) -> Result<()> {
    let limit = if ends.device.is_iwarp() { u8::MAX } else { infiniband };
    if data.len() <= limit.into() {
        return Ok(());
    }
    Err(Error::invalid(
        verb,
        format!("{} bytes of private data, and this message carries {limit}", data.len()),
    ))
}

/// What we tell the peer. The private data must have been checked.
fn offer<P: Provider, L: Level>(
    verb: &'static str,
    ends: &Ends,
    qp: &Qp<P, Rc, Init, L>,
    params: &Params,
    peer_reads: ReadLimits,
) -> Result<rdma_ucm_conn_param> {
    if qp.device().name() != ends.device.name() || qp.port() != ends.port {
        let cause = format!(
            "the QP is on {} port {}, and {} is reached by {} port {}",
            qp.device().name(),
            qp.port(),
            ends.peer,
            ends.device.name(),
            ends.port
        );
        return Err(Error::invalid(verb, cause));
    }
    let reads = params.tuning.check(qp.device().attr())?;
    let mut offer = rdma_ucm_conn_param {
        qp_num: qp.number(),
        srq: (qp.caps().max_recv_wr == 0).into(),
        responder_resources: reads.min(peer_reads.served),
        initiator_depth: reads.min(peer_reads.issued),
        retry_count: params.tuning.retries,
        rnr_retry_count: params.tuning.rnr_retries,
        private_data_len: params.private_data.len() as u8,
        valid: 1,
        ..Default::default()
    };
    offer.private_data[..params.private_data.len()].copy_from_slice(&params.private_data);
    Ok(offer)
}

fn make_ready<P: Provider, L: Level>(
    id: &Id,
    qp: &mut Qp<P, Rc, Init, L>,
    offer: Option<&rdma_ucm_conn_param>,
) -> Result<()> {
    [QpState::Init, QpState::Receiving, QpState::Ready]
        .into_iter()
        .try_for_each(|state| advance(id, qp, state, offer))
}

/// Changes the QP as the kernel says, but for the limits that we set ourselves.
fn advance<P: Provider, L: Level>(
    id: &Id,
    qp: &mut Qp<P, Rc, Init, L>,
    state: QpState,
    offer: Option<&rdma_ucm_conn_param>,
) -> Result<()> {
    // On iWARP the last step is the kernel's own, and it asks for nothing.
    let Some(mut change) = decode(state, &id.qp_attributes(state)?) else { return Ok(()) };
    change.access = change.access.zip(qp.peer_access()).map(|(theirs, ours)| theirs & ours);
    if let Some(offer) = offer {
        change.max_reads_served = change.max_reads_served.and(Some(offer.responder_resources));
        change.max_reads_issued = change.max_reads_issued.and(Some(offer.initiator_depth));
    }
    qp.advance(&change)
}

fn decode(state: QpState, attr: &ib_uverbs_qp_attr) -> Option<QpChange> {
    let has = |bit| Mask::from_bits_retain(attr.qp_attr_mask).contains(bit);
    has(Mask::IBV_QP_STATE).then(|| QpChange {
        state,
        port: has(Mask::IBV_QP_PORT).then_some(attr.port_num),
        pkey_index: has(Mask::IBV_QP_PKEY_INDEX).then_some(attr.pkey_index),
        qkey: None,
        access: has(Mask::IBV_QP_ACCESS_FLAGS)
            .then(|| Access::from_bits_truncate(attr.qp_access_flags.bits())),
        route: has(Mask::IBV_QP_AV).then(|| Route::decode(&attr.ah_attr)),
        mtu: Mtu::from_code(attr.path_mtu as u8).filter(|_| has(Mask::IBV_QP_PATH_MTU)),
        peer_qp_num: has(Mask::IBV_QP_DEST_QPN).then_some(attr.dest_qp_num),
        recv_psn: has(Mask::IBV_QP_RQ_PSN).then_some(attr.rq_psn),
        send_psn: has(Mask::IBV_QP_SQ_PSN).then_some(attr.sq_psn),
        max_reads_served: has(Mask::IBV_QP_MAX_DEST_RD_ATOMIC).then_some(attr.max_dest_rd_atomic),
        max_reads_issued: has(Mask::IBV_QP_MAX_QP_RD_ATOMIC).then_some(attr.max_rd_atomic),
        rnr_timer: has(Mask::IBV_QP_MIN_RNR_TIMER).then_some(attr.min_rnr_timer),
        ack_timeout: has(Mask::IBV_QP_TIMEOUT).then_some(attr.timeout),
        retries: has(Mask::IBV_QP_RETRY_CNT).then_some(attr.retry_cnt),
        rnr_retries: has(Mask::IBV_QP_RNR_RETRY).then_some(attr.rnr_retry),
    })
}
