//! Protection domains.

use std::fmt::{self, Debug};
use std::sync::Arc;

use super::{CqHandle, Device, Level, Object, QpBuilder, SrqBuilder};
use crate::contract::Provider;
use crate::values::kind::{Datagram, RawPacket, Rc, Uc, Ud};
use crate::values::{ObjectId, ObjectKind, PdId, Result};

/// A protection domain. Its QPs may use its memory regions and address handles, and no others.
///
/// Clones share the domain, which is freed after everything that was made from it.
///
/// It corresponds to `ibv_pd` in C.
///
/// # Examples
///
/// ```
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// let pd = device.alloc_pd()?;
/// let cq = device.cq(128).create()?;
/// let region = pd.alloc_mr(4096)?;
/// let qp = pd.rc_qp(cq.handle()).create()?;
/// drop(pd); // The region and the QP keep the domain alive.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "ibv_pd")]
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
        let id = device.control().alloc_pd().map_err(|error| device.confirm(error))?;
        let object = Object::new(device.control(), ObjectKind::Pd, id.handle, Vec::new());
        Ok(Self { device: device.clone(), object, id, name: ObjectId::unique() })
    }

    /// Returns the device that it belongs to.
    pub fn device(&self) -> &Device<P> {
        &self.device
    }

    /// Returns a builder for a reliable connected QP whose requests complete on `cq`.
    ///
    /// It corresponds to `ibv_create_qp` and `ibv_create_qp_ex` in C.
    #[doc(alias = "ibv_create_qp")]
    #[doc(alias = "ibv_create_qp_ex")]
    pub fn rc_qp<L: Level>(&self, cq: CqHandle<P, L>) -> QpBuilder<P, Rc, L> {
        QpBuilder::new(self, cq, None)
    }

    /// Returns a builder for an unreliable connected QP whose requests complete on `cq`.
    pub fn uc_qp<L: Level>(&self, cq: CqHandle<P, L>) -> QpBuilder<P, Uc, L> {
        QpBuilder::new(self, cq, None)
    }

    /// Returns a builder for an unreliable datagram QP whose requests complete on `cq`. The QP
    /// receives only the datagrams that carry `qkey`.
    pub fn ud_qp<L: Level>(&self, cq: CqHandle<P, L>, qkey: u32) -> QpBuilder<P, Ud, L> {
        self.datagram_qp(cq, qkey)
    }

    /// Does the same as [`ud_qp`](Self::ud_qp) for any kind of datagram QP, such as a vendor's own.
    pub fn datagram_qp<K: Datagram, L: Level>(
        &self,
        cq: CqHandle<P, L>,
        qkey: u32,
    ) -> QpBuilder<P, K, L> {
        QpBuilder::new(self, cq, Some(qkey))
    }

    /// Returns a builder for a QP that sends and receives Ethernet frames, and whose requests
    /// complete on `cq`. Creating it needs `CAP_NET_RAW`.
    pub fn raw_packet_qp<L: Level>(&self, cq: CqHandle<P, L>) -> QpBuilder<P, RawPacket, L> {
        QpBuilder::new(self, cq, None)
    }

    /// Returns a builder for a shared receive queue that holds at least `depth` requests.
    ///
    /// It corresponds to `ibv_create_srq` in C.
    #[doc(alias = "ibv_create_srq")]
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
