//! [`Any`] as a provider: it chooses another, and passes each call on to that.

use std::sync::Arc;

use verbs_core::provider::*;
use verbs_core::{DeviceInfo, Result};

use crate::built_in::{Any, Providers};
use crate::choice::choose;
use crate::dispatch::{Chain, Link};
use crate::options::{CqOptions, QpOptions};

impl Any {
    /// Returns the provider as its own type if it is a `P`, whether it is built in or
    /// [registered](crate::register).
    pub fn downcast_ref<P: Provider>(&self) -> Option<&P> {
        self.as_open().downcast()
    }

    /// Returns the name of the provider that would drive a device, or `None` if none would.
    pub fn provider_for(info: &DeviceInfo) -> Option<&'static str> {
        choose(info).ok().map(|candidate| candidate.name)
    }
}

#[allow(unsafe_code)]
// SAFETY: each call goes to one provider, which keeps the contract, with only what that one made.
unsafe impl Provider for Any {
    type Cq = <Providers as Chain>::Cq;
    type CqLink = Link;
    type SendQueue = <Providers as Chain>::SendQueue;
    type RecvQueue = <Providers as Chain>::RecvQueue;
    type Srq = <Providers as Chain>::Srq;
    type SrqLink = Link;
    type CqOptions = CqOptions;
    type QpOptions = QpOptions;

    fn claims(info: &DeviceInfo) -> bool {
        choose(info).is_ok()
    }

    fn check(info: &DeviceInfo) -> Result<()> {
        choose(info).map(drop)
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        (choose(info)?.open)(info)
    }

    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.control_path()
    }

    fn create_cq(&self, spec: &CqSpec<'_>, options: &CqOptions) -> Result<NewCq<Self::Cq, Link>> {
        Providers::create_cq(self.as_open(), spec, options)
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Link, Link>,
        options: &QpOptions,
    ) -> Result<NewQp<Self::SendQueue, Self::RecvQueue>> {
        Providers::create_qp(self.as_open(), spec, links, options)
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<Self::Srq, Link>> {
        Providers::create_srq(self.as_open(), spec)
    }
}
