//! The provider that is any of those in this build.
#![allow(unsafe_code)] // Passes each provider's contracts on, unchanged.

use std::sync::Arc;

use verbs_core::fields::Selection;
use verbs_core::provider::*;
use verbs_core::{
    DeviceInfo, Error, ErrorKind, Failure, PollError, PostError, QpType, Request, Result, Sge,
};

/// Makes the enums over the providers, and `each!`, which runs an expression on the one in use.
macro_rules! providers {
    ($d:tt $($feature:literal: $variant:ident = $provider:ty,)*) => {
        #[cfg(not(any($(feature = $feature),*)))]
        compile_error!(concat!("turn on at least one provider's feature:", $(" ", $feature),*));

        /// Any provider of this build. Match on it for what only one vendor has.
        #[derive(Debug)]
        #[non_exhaustive]
        pub enum Any {
            $(#[cfg(feature = $feature)] #[doc = concat!("An ", $feature, " device.")] $variant(Arc<$provider>),)*
        }

        sum_of!(Cq: $($feature $variant $provider,)*);
        sum_of!(CqLink: $($feature $variant $provider,)*);
        sum_of!(SendQueue: $($feature $variant $provider,)*);
        sum_of!(RecvQueue: $($feature $variant $provider,)*);
        sum_of!(Srq: $($feature $variant $provider,)*);
        sum_of!(SrqLink: $($feature $variant $provider,)*);

        options!(CqOptions(VendorCqOptions), "CQ": $($feature $variant $provider,)*);
        options!(QpOptions(VendorQpOptions), "QP": $($feature $variant $provider,)*);

        macro_rules! each {
            ($d value:expr, $d inner:ident => $d body:expr) => {
                match $d value {
                    $(#[cfg(feature = $feature)] Self::$variant($d inner) => $d body,)*
                }
            };
        }

        // SAFETY: each call goes to one provider, with only what that provider made.
        unsafe impl Provider for Any {
            type Cq = Cq;
            type CqLink = CqLink;
            type SendQueue = SendQueue;
            type RecvQueue = RecvQueue;
            type Srq = Srq;
            type SrqLink = SrqLink;
            type CqOptions = CqOptions;
            type QpOptions = QpOptions;

            fn claims(info: &DeviceInfo) -> bool {
                Self::provider_for(info).is_some()
            }

            fn open(info: &DeviceInfo) -> Result<Self> {
                $(#[cfg(feature = $feature)]
                if <$provider>::claims(info) {
                    return Ok(Self::$variant(Arc::new(<$provider>::open(info)?)));
                })*
                Err(Error::new(ErrorKind::NoProvider, "open the device", "no provider drives it"))
            }

            fn control(self: &Arc<Self>) -> Arc<dyn Control> {
                each!(&**self, provider => provider.control())
            }

            #[allow(unreachable_patterns)] // With a single provider, nothing is foreign.
            fn create_cq(&self, spec: &CqSpec<'_>, options: &CqOptions) -> Result<NewCq<Cq, CqLink>> {
                match self {$(
                    #[cfg(feature = $feature)]
                    Self::$variant(provider) => {
                        let options = match &options.0 {
                            None => &Default::default(),
                            Some(VendorCqOptions::$variant(options)) => options,
                            Some(_) => return Err(foreign("create a CQ", "options are")),
                        };
                        let NewCq { handle, entries, engine, link, memory } = provider.create_cq(spec, options)?;
                        Ok(NewCq { handle, entries, engine: Cq::$variant(engine), link: CqLink::$variant(link), memory })
                    }
                )*}
            }

            #[allow(unreachable_patterns)] // As above.
            fn create_qp(
                &self,
                spec: &QpSpec,
                links: QpLinks<'_, CqLink, SrqLink>,
                options: &QpOptions,
            ) -> Result<NewQp<SendQueue, RecvQueue>> {
                let foreign = |what| foreign("create a QP", what);
                match (self, links.send_cq, links.recv_cq) {
                    $(#[cfg(feature = $feature)]
                    (Self::$variant(provider), CqLink::$variant(send_cq), CqLink::$variant(recv_cq)) => {
                        let srq = match links.srq {
                            None => None,
                            Some(SrqLink::$variant(srq)) => Some(srq),
                            Some(_) => return Err(foreign("SRQ is")),
                        };
                        let options = match &options.0 {
                            None => &Default::default(),
                            Some(VendorQpOptions::$variant(options)) => options,
                            Some(_) => return Err(foreign("options are")),
                        };
                        let NewQp { handle, number, caps, send, recv, memory } =
                            provider.create_qp(spec, QpLinks { send_cq, recv_cq, srq }, options)?;
                        let (send, recv) = (SendQueue::$variant(send), recv.map(RecvQueue::$variant));
                        Ok(NewQp { handle, number, caps, send, recv, memory })
                    })*
                    _ => Err(foreign("CQ is")),
                }
            }

            fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<Srq, SrqLink>> {
                match self {$(
                    #[cfg(feature = $feature)]
                    Self::$variant(provider) => {
                        let NewSrq { handle, max_wr, max_sge, engine, link, memory } = provider.create_srq(spec)?;
                        let (engine, link) = (Srq::$variant(engine), SrqLink::$variant(link));
                        Ok(NewSrq { handle, max_wr, max_sge, engine, link, memory })
                    }
                )*}
            }
        }

        impl Any {
            /// The name of the provider that would drive a device.
            pub fn provider_for(info: &DeviceInfo) -> Option<&'static str> {
                $(#[cfg(feature = $feature)]
                if <$provider>::claims(info) {
                    return Some($feature);
                })*
                None
            }
        }
    };
}

macro_rules! sum_of {
    ($part:ident: $($feature:literal $variant:ident $provider:ty,)*) => {
        #[derive(Debug)]
        #[repr(u8)] // A plain tag is cheaper to test than one that hides in a niche.
        pub enum $part {
            $(#[cfg(feature = $feature)] $variant(<$provider as Provider>::$part),)*
        }
    };
}

macro_rules! options {
    ($options:ident($sum:ident), $queue:literal: $($feature:literal $variant:ident $provider:ty,)*) => {
        #[doc = concat!("One vendor's options for a ", $queue, ", or none. Another vendor's device refuses them.")]
        #[derive(Debug, Default)]
        pub struct $options(Option<$sum>);

        #[derive(Debug)]
        #[allow(dead_code)] // Not every vendor has options.
        enum $sum {
            $(#[cfg(feature = $feature)] $variant(<$provider as Provider>::$options),)*
        }
    };
}

providers! { $
    "mlx4": Mlx4 = verbs_mlx4::Mlx4,
    "mlx5": Mlx5 = verbs_mlx5::Mlx5,
    "rxe": Rxe = verbs_rxe::Rxe,
    "siw": Siw = verbs_siw::Siw,
}

fn foreign(verb: &'static str, what: &str) -> Error {
    Error::unsupported(verb, format!("its {what} for another vendor's device"))
}

#[cfg(feature = "mlx4")]
impl From<verbs_mlx4::QpOptions> for QpOptions {
    fn from(options: verbs_mlx4::QpOptions) -> Self {
        Self(Some(VendorQpOptions::Mlx4(options)))
    }
}

#[cfg(feature = "mlx5")]
impl From<verbs_mlx5::QpOptions> for QpOptions {
    fn from(options: verbs_mlx5::QpOptions) -> Self {
        Self(Some(VendorQpOptions::Mlx5(options)))
    }
}

#[cfg(feature = "mlx5")]
impl From<verbs_mlx5::CqOptions> for CqOptions {
    fn from(options: verbs_mlx5::CqOptions) -> Self {
        Self(Some(VendorCqOptions::Mlx5(options)))
    }
}

impl SendEngine for SendQueue {
    #[inline(always)]
    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        // SAFETY: the caller's promise.
        each!(self, queue => unsafe { queue.post(qp_type, request) })
    }

    #[inline(always)]
    unsafe fn ring(&mut self, last: Option<Posted>) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        each!(self, queue => unsafe { queue.ring(last) })
    }

    #[inline(always)]
    unsafe fn post_and_ring(
        &mut self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        each!(self, queue => unsafe { queue.post_and_ring(qp_type, request) })
    }

    fn restart(&mut self) {
        each!(self, queue => queue.restart());
    }
}

macro_rules! receivers {
    ($($receiver:ty),*) => {$(
        impl RecvEngine for $receiver {
            #[inline(always)]
            unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
                // SAFETY: the caller's promise.
                each!(self, queue => unsafe { queue.post(wr_id, sges) })
            }

            #[inline(always)]
            fn ring(&mut self) {
                each!(self, queue => queue.ring());
            }

            #[inline(always)]
            unsafe fn post_and_ring(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
                // SAFETY: the caller's promise.
                each!(self, queue => unsafe { queue.post_and_ring(wr_id, sges) })
            }

            fn start(&mut self) {
                each!(self, queue => queue.start());
            }

            fn restart(&mut self) {
                each!(self, queue => queue.restart());
            }
        }
    )*};
}

receivers!(RecvQueue, Srq);

impl CqEngine for Cq {
    #[inline(always)]
    fn poll(
        &mut self,
        fields: impl Selection,
        max: usize,
        deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        each!(self, cq => cq.poll(fields, max, deliver))
    }

    fn purge(&mut self, qp_num: u32, gone: bool) {
        each!(self, cq => cq.purge(qp_num, gone));
    }

    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()> {
        each!(self, cq => cq.arm(solicited_only, events_read))
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        each!(self, cq => cq.resize(entries))
    }
}
