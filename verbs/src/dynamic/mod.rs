//! The arm of [`Any`](crate::Any) that stands for a provider which is known only at run time.

pub(crate) mod queues;

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use verbs_core::provider::*;
use verbs_core::{DeviceInfo, Error, ErrorKind, Result, WcFlags};

use self::queues::{Cq, RecvQueue, SendQueue};
use crate::options::{CqOptions, QpOptions, foreign_queue};

type Link = Box<dyn Opaque>;

/// A value whose type only its maker knows.
pub trait Opaque: Any + Debug + Send + Sync {}

impl<T: Any + Debug + Send + Sync> Opaque for T {}

fn boxed(link: impl Opaque) -> Link {
    Box::new(link)
}

pub(crate) fn downcast<T: Any>(value: &dyn Opaque) -> Option<&T> {
    (value as &dyn Any).downcast_ref()
}

/// A provider behind a pointer.
#[derive(Debug)]
pub struct Dynamic(Arc<dyn Erased>);

impl Dynamic {
    pub(crate) fn new<P: Provider>(provider: P) -> Self {
        Self(Arc::new(provider))
    }

    /// Takes the place of the trait's method, which anyone who matches on `Any` could call.
    pub(crate) fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.0.clone().control()
    }

    pub(crate) fn inner(&self) -> &dyn Any {
        &*self.0
    }
}

#[allow(unsafe_code)]
// SAFETY: each call goes to one provider, with only what that provider made.
unsafe impl Provider for Dynamic {
    type Cq = Cq;
    type CqLink = Link;
    type SendQueue = SendQueue;
    type RecvQueue = RecvQueue;
    type Srq = RecvQueue;
    type SrqLink = Link;
    type CqOptions = CqOptions;
    type QpOptions = QpOptions;

    /// It is only ever made around a provider that is open already.
    fn claims(_: &DeviceInfo) -> bool {
        false
    }

    fn open(_: &DeviceInfo) -> Result<Self> {
        Err(Error::new(ErrorKind::NoProvider, "open the device", "no provider was named"))
    }

    /// A library's handles stand for pointers, which a stranger could use as their owner frees them.
    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        panic!("the control path of an open device is verbs-core's alone")
    }

    fn create_cq(&self, spec: &CqSpec<'_>, options: &CqOptions) -> Result<NewCq<Cq, Link>> {
        self.0.create_cq(spec, options)
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Link, Link>,
        options: &QpOptions,
    ) -> Result<NewQp<SendQueue, RecvQueue>> {
        self.0.create_qp(spec, links, options)
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<RecvQueue, Link>> {
        self.0.create_srq(spec)
    }
}

/// [`Provider`] without its types.
trait Erased: Any + Debug + Send + Sync {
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

impl<P: Provider> Erased for P {
    fn control(self: Arc<Self>) -> Arc<dyn Control> {
        Provider::control(&self)
    }

    fn create_cq(&self, spec: &CqSpec<'_>, options: &CqOptions) -> Result<NewCq<Cq, Link>> {
        let mut spec = spec.clone();
        spec.fields |= WcFlags::QP_NUM;
        let new = options.with(|options| Provider::create_cq(self, &spec, options))?;
        Ok(new.map(Cq::new, boxed))
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Link, Link>,
        options: &QpOptions,
    ) -> Result<NewQp<SendQueue, RecvQueue>> {
        let links = links
            .unwrapped(|cq| downcast(&**cq), |srq| downcast(&**srq))
            .ok_or_else(foreign_queue)?;
        let new = options.with(|options| Provider::create_qp(self, spec, links, options))?;
        let caps = new.caps;
        Ok(new.map(
            |send| SendQueue::new(send, spec.qp_type, &caps),
            |recv| RecvQueue::new(recv, caps.max_recv_sge),
        ))
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<RecvQueue, Link>> {
        let new = Provider::create_srq(self, spec)?;
        let max_sge = new.max_sge;
        Ok(new.map(|engine| RecvQueue::new(engine, max_sge), boxed))
    }
}
