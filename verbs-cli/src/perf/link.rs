//! The QP between the two ends: RC, or SRD on efa, which has no RC.
#![allow(unsafe_code)] // Passes the contract of a post on.

use std::array;

use anyhow::{Result, bail, ensure};
use rdma_verbs::efa::{Efa, Srd};
use rdma_verbs::kind::{Kind, Rc};
use rdma_verbs::state::Init;
use rdma_verbs::*;
use verbs_conformance::ConnectedQp;

use super::plan::Plan;
use crate::Usage;
use crate::place::Site;

/// Short messages go inline, up to the first of these sizes that the device takes.
pub(super) const INLINE: [u32; 3] = [64, 32, 0];
const QKEY: u32 = 0x7065_7266;

pub(super) fn uses_srd(device: &Device) -> bool {
    device.provider().downcast_ref::<Efa>().is_some()
}

/// Holds a plan to what the device can send, write and read. On efa those limits differ, so the
/// trials beyond them are left out, and this says why. Elsewhere they are an error.
pub(super) fn fit(plan: &mut Plan, site: &Site) -> Result<Option<String>> {
    let (size, send) = (plan.largest(), site.attr.max_msg_size as usize);
    let Some(efa) = site.device().provider().downcast_ref::<Efa>() else {
        ensure!(
            size <= send,
            Usage(format!("{size} bytes exceed the port's longest message of {send}"))
        );
        return Ok(None);
    };
    let [write, read] = [efa.max_write(), efa.max_read()].map(|most| most.unwrap_or(0) as usize);
    let asked = plan.trials().count();
    plan.longest = array::from_fn(|nth| plan.longest[nth].min([send, write, read][nth]));
    let why = format!(
        "the device has sends up to {send} bytes, writes up to {write} and reads up to {read}"
    );
    match plan.trials().count() {
        0 => bail!(Usage(why)),
        left => Ok((left < asked).then_some(why)),
    }
}

/// A QP that does not know its peer yet.
pub(super) enum Unlinked {
    Rc(Qp<Rc, Init>),
    Srd(Qp<Srd, Init>, Pd),
}

impl Unlinked {
    pub(super) fn new(pd: &Pd, cq: &CqHandle, site: &Site, depths: [u32; 2]) -> Result<Self> {
        fn create<K: Kind>(
            qp: impl Fn() -> QpBuilder<K>,
            site: &Site,
            [sends, receives]: [u32; 2],
        ) -> Result<Qp<K, Init>> {
            let with = |inline| {
                let qp = site.place(qp());
                qp.send_depth(sends).recv_depth(receives).max_inline(inline).create()
            };
            let [most, less, none] = INLINE;
            Ok(with(most).or_else(|_| with(less)).or_else(|_| with(none))?)
        }
        Ok(match uses_srd(pd.device()) {
            true => {
                Self::Srd(create(|| pd.datagram_qp(cq.clone(), QKEY), site, depths)?, pd.clone())
            }
            false => Self::Rc(create(|| pd.rc_qp(cq.clone()), site, depths)?),
        })
    }

    pub(super) fn recv_queue(&mut self) -> &mut RecvQueue {
        match self {
            Self::Rc(qp) => qp.recv_queue(),
            Self::Srd(qp, _) => qp.recv_queue(),
        }
    }

    pub(super) fn endpoint(&self) -> Result<Endpoint> {
        Ok(match self {
            Self::Rc(qp) => qp.endpoint()?,
            Self::Srd(qp, _) => qp.endpoint()?,
        })
    }

    /// Its endpoint with a GID, for a peer that has one.
    pub(super) fn global_endpoint(&self) -> Result<Endpoint> {
        Ok(match self {
            Self::Rc(qp) => qp.global_endpoint()?,
            Self::Srd(qp, _) => qp.global_endpoint()?,
        })
    }

    pub(super) fn link(self, site: &Site, peer: &Endpoint, tuning: &Tuning) -> Result<Link> {
        match self {
            Self::Rc(qp) => Ok((site.connect(qp, peer, tuning)?, None).into()),
            Self::Srd(qp, pd) => {
                let ah = site.address(&pd, &qp, &peer.address)?;
                Ok(Link::Srd { qp: qp.activate()?, ah, peer: peer.qp_num })
            }
        }
    }

    /// Links through the connection manager, as iWARP must.
    pub(super) fn link_through(
        self,
        connect: impl FnOnce(Qp<Rc, Init>) -> Result<(Qp, cm::Connection)>,
    ) -> Result<Link> {
        let Self::Rc(qp) = self else { bail!("efa has no connection manager") };
        let (qp, connection) = connect(qp)?;
        Ok((qp, Some(connection)).into())
    }

    pub(super) fn link_locally(
        self,
        other: Self,
        site: &Site,
        tuning: &Tuning,
    ) -> Result<[Link; 2]> {
        match (self, other) {
            (Self::Rc(a), Self::Rc(b)) => Ok(site.connect_pair([a, b], tuning)?.map(Link::from)),
            (a, b) => {
                let (to_a, to_b) = (a.endpoint()?, b.endpoint()?);
                Ok([a.link(site, &to_b, tuning)?, b.link(site, &to_a, tuning)?])
            }
        }
    }
}

/// A QP that reaches its peer.
pub(super) enum Link {
    Rc { qp: Qp, _connection: Option<cm::Connection> },
    Srd { qp: Qp<Srd>, ah: Ah, peer: u32 },
}

impl From<ConnectedQp<Any>> for Link {
    fn from((qp, _connection): ConnectedQp<Any>) -> Self {
        Self::Rc { qp, _connection }
    }
}

impl Link {
    pub(super) fn caps(&self) -> &QpCaps {
        match self {
            Self::Rc { qp, .. } => qp.caps(),
            Self::Srd { qp, .. } => qp.caps(),
        }
    }

    pub(super) fn recv_queue(&mut self) -> &mut RecvQueue {
        match self {
            Self::Rc { qp, .. } => qp.recv_queue(),
            Self::Srd { qp, .. } => qp.recv_queue(),
        }
    }

    /// Posts a request up to `most` times, with one doorbell, and says how often.
    ///
    /// # Safety
    ///
    /// The memory of its SGEs must outlive the link.
    pub(super) unsafe fn repeat(&mut self, request: Request<'_>, most: u64) -> Result<u64> {
        // SAFETY: the caller keeps the SGEs' memory, and the address handle is dropped after the QP.
        unsafe {
            match self {
                Self::Rc { qp, .. } => repeat(qp.send_queue(), request, most),
                Self::Srd { qp, ah, peer } => {
                    let to = Destination { ah, qp_num: *peer, qkey: QKEY };
                    repeat(qp.send_queue(), request.to(to), most)
                }
            }
        }
    }
}

/// # Safety
///
/// As for [`SendBatch::post`].
unsafe fn repeat<K: Kind>(
    queue: &mut SendQueue<K>,
    request: Request<'_>,
    most: u64,
) -> Result<u64> {
    let (mut batch, mut posted) = (queue.batch(), 0);
    while posted < most {
        // SAFETY: the caller keeps the request's memory until it has completed.
        match unsafe { batch.post(request) } {
            // A kernel may free a slot just after it has queued the completion.
            Err(PostError::QueueFull) => break,
            result => result?,
        }
        posted += 1;
    }
    batch.ring()?;
    Ok(posted)
}
