//! Opening the device, and its control path.
#![allow(unsafe_code)] // Commands, and the provider's contract.

use std::sync::Arc;

use verbs_abi::linux::v7_2::*;
use verbs_core::kind::Kind;
use verbs_core::provider::*;
use verbs_core::{
    Access, DeviceAttr, DeviceInfo, Error, LinkLayer, PortAttr, Provider, QpType, Result, Route,
};

use crate::context::Context;
use crate::link::Link;
use crate::qp::{QpOptions, Srd};
use crate::{cq, qp, recv, send};

/// An open Elastic Fabric Adapter.
#[derive(Debug)]
pub struct Efa(Context);

impl Efa {
    /// Returns the length in bytes of the longest RDMA read, or `None` if the device or its kernel
    /// has no reads.
    pub fn max_read(&self) -> Option<u32> {
        self.0.max_read()
    }

    /// Returns the length in bytes of the longest RDMA write, or `None` if the device or its kernel
    /// has no writes.
    pub fn max_write(&self) -> Option<u32> {
        self.0.max_write()
    }
}

impl Control for Efa {
    fn name(&self) -> &'static str {
        "efa"
    }

    fn takes_any_iova(&self) -> bool {
        true
    }

    unsafe fn uverbs(&self) -> Result<&Uverbs> {
        Ok(&self.0.kernel)
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        Ok(self.0.attr.clone())
    }

    /// The driver names no link layer, and does not say that a GID is a port's only address.
    fn query_port(&self, port: u8) -> Result<PortAttr> {
        let mut attr = self.0.kernel.query_port(port)?;
        attr.link_layer = LinkLayer::Other;
        attr.grh_required = true;
        Ok(attr)
    }

    /// The driver would refuse these too, without saying which.
    fn register(&self, spec: &MrSpec<'_>) -> Result<Keys> {
        let mut allowed = Access::LOCAL_WRITE;
        allowed.set(Access::REMOTE_READ, self.max_read().is_some());
        allowed.set(Access::REMOTE_WRITE, self.max_write().is_some());
        if let Some((name, _)) = (spec.access() - allowed).iter_names().next() {
            let cause = format!("the device or its kernel lacks {name}");
            return Err(Error::unsupported("register memory", cause));
        }
        // SAFETY: there is no vendor part.
        unsafe { self.0.kernel.register(spec, Vendor::default()) }
    }

    fn create_ah(&self, pd: PdId, route: &Route) -> Result<NewAh> {
        let mut reply = efa_ibv_create_ah_resp::default();
        let handle = Some(self.0.kernel.create_ah(pd.handle, route, &mut reply)?);
        Ok(NewAh::new(handle, AddressVector::new(&reply.efa_address_handle)))
    }

    fn has_qp_type(&self, qp_type: QpType) -> bool {
        [QpType::Ud, Srd::TYPE].contains(&qp_type)
    }

    fn qp_profile(&self, qp_type: QpType) -> Option<QpProfile> {
        // SRD is set up as UD is, and also retries. Even UD's requests complete in any order.
        let mut profile = QpProfile::standard(QpType::Ud);
        profile.attributes.set(QpAttributes::RNR_RETRIES, qp_type == Srd::TYPE);
        profile.in_order = false;
        Some(profile)
    }

    fn modify_qp(&self, qp: u32, change: &QpChange) -> Result<()> {
        if change.rnr_retries.is_some() && !self.0.has(EFA_QUERY_DEVICE_CAPS_RNR_RETRY) {
            return Err(Error::unsupported(
                "activate a QP",
                "the device's retries cannot be tuned",
            ));
        }
        self.0.kernel.modify_qp(qp, change)
    }
}

// SAFETY: `qp::create` and `cq::create` check each mapping against the limits that they report.
// The rings are the driver's and the device's own memory.
unsafe impl Provider for Efa {
    type Cq = cq::Cq;
    type CqLink = QpTableHandle<Link>;
    type SendQueue = send::SendQueue;
    type RecvQueue = recv::RecvQueue;
    /// Never made.
    type Srq = recv::RecvQueue;
    type SrqLink = ();
    type CqOptions = ();
    type QpOptions = QpOptions;

    fn claims(info: &DeviceInfo) -> bool {
        match info.driver_id() {
            Some(id) => id == rdma_driver_id::RDMA_DRIVER_EFA.0,
            None => info.bus_driver().is_some_and(|driver| driver == "efa"),
        }
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        Context::open(info).map(Self)
    }

    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.clone()
    }

    fn create_cq(&self, spec: &CqSpec<'_>, (): &()) -> Result<NewCq<Self::Cq, Self::CqLink>> {
        cq::create(&self.0, spec)
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Self::CqLink, ()>,
        options: &QpOptions,
    ) -> Result<NewQp<Self::SendQueue, Self::RecvQueue>> {
        qp::create(&self.0, spec, [links.send_cq, links.recv_cq], options)
    }
}
