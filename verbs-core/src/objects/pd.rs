//! Protection domains.

use std::fmt::{self, Debug};
use std::sync::Arc;

use super::{CqHandle, Device, Level, Object, QpBuilder, SrqBuilder};
use crate::contract::Provider;
use crate::values::kind::{Datagram, RawPacket, Rc, Uc, Ud};
use crate::values::{ObjectId, ObjectKind, PdId, Result};

/// A protection domain: the QPs of one may use its memory regions, and no others.
pub struct Pd<P> {
    device: Device<P>,
    pub(crate) object: Arc<Object>,
    pub(crate) id: PdId,
    /// Unlike its handle, this tells it from the PDs of other devices.
    pub(crate) name: ObjectId,
}

impl<P> Clone for Pd<P> {
    fn clone(&self) -> Self {
        Self {
            device: self.device.clone(),
            object: self.object.clone(),
            id: self.id,
            name: self.name,
        }
    }
}

impl<P: Provider> Pd<P> {
    pub(crate) fn new(device: &Device<P>) -> Result<Self> {
        let id = device.control().alloc_pd()?;
        let object = Object::new(device.control(), ObjectKind::Pd, id.handle, Vec::new());
        Ok(Self { device: device.clone(), object, id, name: ObjectId::unique() })
    }

    /// Its device.
    pub fn device(&self) -> &Device<P> {
        &self.device
    }

    /// Starts on a reliable connected QP that completes on `cq`.
    pub fn rc_qp<L: Level>(&self, cq: CqHandle<P, L>) -> QpBuilder<P, Rc, L> {
        QpBuilder::new(self, cq, None)
    }

    /// Starts on an unreliable connected QP that completes on `cq`.
    pub fn uc_qp<L: Level>(&self, cq: CqHandle<P, L>) -> QpBuilder<P, Uc, L> {
        QpBuilder::new(self, cq, None)
    }

    /// Starts on a datagram QP that completes on `cq`, and takes datagrams that carry `qkey`.
    pub fn ud_qp<L: Level>(&self, cq: CqHandle<P, L>, qkey: u32) -> QpBuilder<P, Ud, L> {
        self.datagram_qp(cq, qkey)
    }

    /// As [`ud_qp`](Self::ud_qp), for any kind of datagram, such as a vendor's own.
    pub fn datagram_qp<K: Datagram, L: Level>(
        &self,
        cq: CqHandle<P, L>,
        qkey: u32,
    ) -> QpBuilder<P, K, L> {
        QpBuilder::new(self, cq, Some(qkey))
    }

    /// Starts on a QP for Ethernet frames that completes on `cq`. It needs `CAP_NET_RAW`.
    pub fn raw_packet_qp<L: Level>(&self, cq: CqHandle<P, L>) -> QpBuilder<P, RawPacket, L> {
        QpBuilder::new(self, cq, None)
    }

    /// Starts on a shared receive queue that holds at least `depth` requests.
    pub fn srq(&self, depth: u32) -> SrqBuilder<P> {
        SrqBuilder::new(self, depth)
    }
}

impl<P: Debug> Debug for Pd<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pd")
            .field("device", &self.device)
            .field("handle", &self.id.handle)
            .finish_non_exhaustive()
    }
}
