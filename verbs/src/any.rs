//! The provider that is any of those in this build.
#![allow(unsafe_code)] // Passes each provider's contracts on, unchanged.

use std::sync::Arc;

use verbs_core::fields::Selection;
use verbs_core::provider::*;
use verbs_core::{
    DeviceInfo, Failure, PollError, PostError, QpType, Request, Result, Sge, Stopped,
};

use crate::choice::{Candidate, choose};
use crate::dynamic::Dynamic;
use crate::options::{CqOptions, QpOptions, foreign_queue};

/// Takes the built-in providers, and adds the arm for all others.
macro_rules! providers {
    (
        $d:tt
        inlined { $($feature:literal: $variant:ident = $provider:ty, $tag:literal;)* }
        called { $($called_feature:literal: $called:ty;)* }
    ) => {
        /// Any provider of this program. Match on it, or use [`downcast_ref`](Self::downcast_ref),
        /// for what only one vendor has.
        #[derive(Debug)]
        #[non_exhaustive]
        pub enum Any {
            $(#[cfg(feature = $feature)] #[doc = concat!("An ", $feature, " device.")] $variant(Arc<$provider>),)*
            #[doc(hidden)]
            Dynamic(Arc<Dynamic>),
        }

        pub(crate) const BUILT_IN: &[Candidate] = &[$(
            #[cfg(feature = $feature)]
            Candidate {
                name: $feature,
                check: <$provider>::check,
                open: |info| Ok(Any::$variant(Arc::new(<$provider>::open(info)?))),
            },
        )* $(
            #[cfg(feature = $called_feature)]
            Candidate {
                name: $called_feature,
                check: <$called>::check,
                open: |info| Ok(Any::Dynamic(Arc::new(Dynamic::new(<$called>::open(info)?)))),
            },
        )*];

        impl Any {
            /// The provider as its own type, built in or [registered](crate::register), if it is a `P`.
            pub fn downcast_ref<P: Provider>(&self) -> Option<&P> {
                let provider: &dyn std::any::Any = match self {
                    $(#[cfg(feature = $feature)] Self::$variant(provider) => &**provider,)*
                    Self::Dynamic(provider) => provider.inner(),
                };
                provider.downcast_ref()
            }

            /// The name of the provider that would drive a device.
            pub fn provider_for(info: &DeviceInfo) -> Option<&'static str> {
                choose(info).ok().map(|candidate| candidate.name)
            }
        }

        arms!($d $([#[cfg(feature = $feature)]] $variant $provider, $tag;)* [] Dynamic Dynamic, 255;);
    };
}

/// Makes the enums over the providers' parts, and `each!`, which runs an expression on the one in use.
macro_rules! arms {
    ($d:tt $([$(#[$cfg:meta])?] $variant:ident $provider:ty, $tag:literal;)*) => {
        sum_of!(Cq: $($(#[$cfg])? $variant $provider, $tag;)*);
        sum_of!(CqLink: $($(#[$cfg])? $variant $provider, $tag;)*);
        sum_of!(SendQueue: $($(#[$cfg])? $variant $provider, $tag;)*);
        sum_of!(RecvQueue: $($(#[$cfg])? $variant $provider, $tag;)*);
        sum_of!(Srq: $($(#[$cfg])? $variant $provider, $tag;)*);
        sum_of!(SrqLink: $($(#[$cfg])? $variant $provider, $tag;)*);

        macro_rules! each {
            ($d value:expr, $d inner:ident => $d body:expr) => {
                match $d value {
                    $($(#[$cfg])? Self::$variant($d inner) => $d body,)*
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
                choose(info).is_ok()
            }

            fn check(info: &DeviceInfo) -> Result<()> {
                choose(info).map(drop)
            }

            fn open(info: &DeviceInfo) -> Result<Self> {
                (choose(info)?.open)(info)
            }

            fn control(self: &Arc<Self>) -> Arc<dyn Control> {
                each!(&**self, provider => provider.control())
            }

            fn create_cq(&self, spec: &CqSpec<'_>, options: &CqOptions) -> Result<NewCq<Cq, CqLink>> {
                match self {$(
                    $(#[$cfg])?
                    Self::$variant(provider) => {
                        let new = options.with(|options| provider.create_cq(spec, options))?;
                        Ok(new.map(Cq::$variant, CqLink::$variant))
                    }
                )*}
            }

            #[allow(unreachable_patterns)] // With no built-in provider, there is a single arm.
            fn create_qp(
                &self,
                spec: &QpSpec,
                links: QpLinks<'_, CqLink, SrqLink>,
                options: &QpOptions,
            ) -> Result<NewQp<SendQueue, RecvQueue>> {
                match self {$(
                    $(#[$cfg])?
                    Self::$variant(provider) => {
                        let links = links.unwrapped(
                            |cq| match cq { CqLink::$variant(link) => Some(link), _ => None },
                            |srq| match srq { SrqLink::$variant(link) => Some(link), _ => None },
                        );
                        let links = links.ok_or_else(foreign_queue)?;
                        let new = options.with(|options| provider.create_qp(spec, links, options))?;
                        Ok(new.map(SendQueue::$variant, RecvQueue::$variant))
                    }
                )*}
            }

            fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<Srq, SrqLink>> {
                match self {$(
                    $(#[$cfg])?
                    Self::$variant(provider) => Ok(provider.create_srq(spec)?.map(Srq::$variant, SrqLink::$variant)),
                )*}
            }
        }
    };
}

macro_rules! sum_of {
    ($part:ident: $($(#[$cfg:meta])? $variant:ident $provider:ty, $tag:literal;)*) => {
        #[derive(Debug)]
        #[repr(u8)] // A plain tag is cheaper to test than one that hides in a niche.
        pub enum $part {
            $($(#[$cfg])? $variant(<$provider as Provider>::$part) = $tag,)*
        }
    };
}

// Each inlined provider lengthens every call site, and with more than three small tags the `match`
// becomes a jump table, which is slower. The software devices can afford a call: they ring with a
// system call.
providers! { $
    inlined {
        "mlx4": Mlx4 = verbs_mlx4::Mlx4, 0;
        "mlx5": Mlx5 = verbs_mlx5::Mlx5, 1;
        "efa": Efa = verbs_efa::Efa, 2;
    }
    called {
        "rxe": verbs_rxe::Rxe;
        "siw": verbs_siw::Siw;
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

    #[inline(always)]
    unsafe fn post_all_and_ring<'r>(
        &mut self,
        qp_type: QpType,
        next: impl FnMut() -> Option<Result<Request<'r>, PostError>>,
    ) -> Result<(), Stopped> {
        // SAFETY: the caller's promise.
        each!(self, queue => unsafe { queue.post_all_and_ring(qp_type, next) })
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
