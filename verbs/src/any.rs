//! The provider that is any of those in this build.
#![allow(unsafe_code)] // Passes each provider's contract on, unchanged.

use std::sync::Arc;

use verbs_core::provider::*;
use verbs_core::{DeviceInfo, Result};

use crate::choice::{Candidate, choose};
use crate::dynamic::Dynamic;
use crate::options::{CqOptions, QpOptions, foreign_queue};
#[cfg(any(feature = "mlx4", feature = "mlx5", feature = "efa"))]
use crate::or::Or;

/// Takes the built-in providers, and adds the arm for all others.
macro_rules! providers {
    (
        inlined { $($feature:literal: $variant:ident = $provider:ty, $chained:expr;)* }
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

        arms! {
            $([#[cfg(feature = $feature)]] $variant $provider, $chained;)*
            [] Dynamic Dynamic, |queue| all::skip(second::skip(third::skip(queue)));
        }
    };
}

/// Makes the enums over the providers' links, and passes each call to the provider in use.
macro_rules! arms {
    ($([$(#[$cfg:meta])?] $variant:ident $provider:ty, $chained:expr;)*) => {
        #[derive(Debug)]
        pub enum CqLink {
            $($(#[$cfg])? $variant(<$provider as Provider>::CqLink),)*
        }

        #[derive(Debug)]
        pub enum SrqLink {
            $($(#[$cfg])? $variant(<$provider as Provider>::SrqLink),)*
        }

        // SAFETY: each call goes to one provider, with only what that provider made.
        unsafe impl Provider for Any {
            type Cq = all::Cq;
            type CqLink = CqLink;
            type SendQueue = all::SendQueue;
            type RecvQueue = all::RecvQueue;
            type Srq = all::Srq;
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
                match &**self {
                    $($(#[$cfg])? Self::$variant(provider) => provider.control(),)*
                }
            }

            fn create_cq(&self, spec: &CqSpec<'_>, options: &CqOptions) -> Result<NewCq<all::Cq, CqLink>> {
                match self {$(
                    $(#[$cfg])?
                    Self::$variant(provider) => {
                        let new = options.with(|options| provider.create_cq(spec, options))?;
                        Ok(new.map($chained, CqLink::$variant))
                    }
                )*}
            }

            #[allow(unreachable_patterns)] // With no built-in provider, there is a single arm.
            fn create_qp(
                &self,
                spec: &QpSpec,
                links: QpLinks<'_, CqLink, SrqLink>,
                options: &QpOptions,
            ) -> Result<NewQp<all::SendQueue, all::RecvQueue>> {
                match self {$(
                    $(#[$cfg])?
                    Self::$variant(provider) => {
                        let links = links.unwrapped(
                            |cq| match cq { CqLink::$variant(link) => Some(link), _ => None },
                            |srq| match srq { SrqLink::$variant(link) => Some(link), _ => None },
                        );
                        let links = links.ok_or_else(foreign_queue)?;
                        let new = options.with(|options| provider.create_qp(spec, links, options))?;
                        Ok(new.map($chained, $chained))
                    }
                )*}
            }

            fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<all::Srq, SrqLink>> {
                match self {$(
                    $(#[$cfg])?
                    Self::$variant(provider) => Ok(provider.create_srq(spec)?.map($chained, SrqLink::$variant)),
                )*}
            }
        }
    };
}

/// Puts a provider's queues ahead of those in the module `rest`, if it is in this build. `skip`
/// makes one of those into one of these.
macro_rules! chain {
    ($module:ident = $feature:literal: $provider:ty, then $rest:ident) => {
        #[cfg(feature = $feature)]
        mod $module {
            use super::*;
            pub(super) use Or::Rest as skip;
            pub(super) type Cq = Or<<$provider as Provider>::Cq, $rest::Cq>;
            pub(super) type SendQueue = Or<<$provider as Provider>::SendQueue, $rest::SendQueue>;
            pub(super) type RecvQueue = Or<<$provider as Provider>::RecvQueue, $rest::RecvQueue>;
            pub(super) type Srq = Or<<$provider as Provider>::Srq, $rest::Srq>;
        }

        #[cfg(not(feature = $feature))]
        mod $module {
            pub(super) use super::$rest::{Cq, RecvQueue, SendQueue, Srq};
            pub(super) use std::convert::identity as skip;
        }
    };
}

mod last {
    pub(super) use crate::dynamic::queues::{Cq, RecvQueue, RecvQueue as Srq, SendQueue};
}

// The commonest card comes first.
chain!(all = "mlx5": verbs_mlx5::Mlx5, then second);
chain!(second = "mlx4": verbs_mlx4::Mlx4, then third);
chain!(third = "efa": verbs_efa::Efa, then last);

// Each inlined provider lengthens every call site. The software devices can afford a call: they
// ring with a system call. The last column puts a provider's queue in its place in the chain.
providers! {
    inlined {
        "mlx4": Mlx4 = verbs_mlx4::Mlx4, |queue| all::skip(Or::First(queue));
        "mlx5": Mlx5 = verbs_mlx5::Mlx5, Or::First;
        "efa": Efa = verbs_efa::Efa, |queue| all::skip(second::skip(Or::First(queue)));
    }
    called {
        "rxe": verbs_rxe::Rxe;
        "siw": verbs_siw::Siw;
    }
}
