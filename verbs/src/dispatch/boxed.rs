//! The end of every chain: a provider whose type is known only at run time.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use verbs_core::provider::*;
use verbs_core::{Error, Result, WcFlags};

use super::boxed_queues::{Cq, RecvQueue, SendQueue};
use super::{Chain, Link, Open};
use crate::options::{CqOptions, QpOptions};

/// An open provider behind a pointer.
///
/// It cannot be cloned, so someone who matches on [`Any`](crate::Any) cannot build another around it
/// and ask that for the control path. A library's handles stand for pointers, which they could then
/// use while the owner frees them.
#[derive(Debug)]
pub struct Boxed(Arc<dyn DynProvider>);

impl Boxed {
    pub(crate) fn new(provider: impl Provider) -> Self {
        Self(Arc::new(provider))
    }

    pub(crate) fn control(&self) -> Arc<dyn Control> {
        self.0.clone().control()
    }

    pub(crate) fn inner(&self) -> &dyn Any {
        &*self.0
    }
}

fn boxed(open: Open<'_>) -> Result<&dyn DynProvider> {
    match open {
        Open::Boxed(provider) => Ok(&*provider.0),
        Open::Inlined(_) => {
            Err(Error::unsupported("create a queue", "the chain lacks its provider"))
        }
    }
}

impl Chain for Boxed {
    type Cq = Cq;
    type SendQueue = SendQueue;
    type RecvQueue = RecvQueue;
    type Srq = RecvQueue;

    fn create_cq(
        open: Open<'_>,
        spec: &CqSpec<'_>,
        options: &CqOptions,
    ) -> Result<NewCq<Cq, Link>> {
        boxed(open)?.create_cq(spec, options)
    }

    fn create_qp(
        open: Open<'_>,
        spec: &QpSpec,
        links: QpLinks<'_, Link, Link>,
        options: &QpOptions,
    ) -> Result<NewQp<SendQueue, RecvQueue>> {
        boxed(open)?.create_qp(spec, links, options)
    }

    fn create_srq(open: Open<'_>, spec: &SrqSpec) -> Result<NewSrq<RecvQueue, Link>> {
        boxed(open)?.create_srq(spec)
    }
}

/// [`Provider`] without its associated types, so that it can be a trait object.
trait DynProvider: Any + Debug + Send + Sync {
    fn control(self: Arc<Self>) -> Arc<dyn Control>;

    fn create_cq(&self, spec: &CqSpec<'_>, options: &CqOptions) -> Result<NewCq<Cq, Link>>;

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Link, Link>,
        options: &QpOptions,
    ) -> Result<NewQp<SendQueue, RecvQueue>>;

    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<RecvQueue, Link>>;
}

impl<P: Provider> DynProvider for P {
    fn control(self: Arc<Self>) -> Arc<dyn Control> {
        Provider::control(&self)
    }

    fn create_cq(&self, spec: &CqSpec<'_>, options: &CqOptions) -> Result<NewCq<Cq, Link>> {
        // A purge must know the QP of each entry that has been fetched.
        let mut spec = spec.clone();
        spec.fields |= WcFlags::QP_NUM;
        Ok(super::create_cq(self, &spec, options)?.map(Cq::new, Link::new))
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Link, Link>,
        options: &QpOptions,
    ) -> Result<NewQp<SendQueue, RecvQueue>> {
        let new = super::create_qp(self, spec, links, options)?;
        Ok(new.map(|send| SendQueue(Box::new(send)), |recv| RecvQueue(Box::new(recv))))
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<RecvQueue, Link>> {
        let new = Provider::create_srq(self, spec)?;
        Ok(new.map(|engine| RecvQueue(Box::new(engine)), Link::new))
    }
}
