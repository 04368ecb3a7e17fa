//! The providers of this build. To add one, give it a feature in `Cargo.toml` and a row in the table
//! at the end of this file.

use std::sync::Arc;

#[allow(unused_imports)] // A build may have no inlined provider.
use verbs_core::Provider;
use verbs_core::provider::Control;

use crate::choice::Candidate;
use crate::dispatch::{Boxed, Open};

macro_rules! providers {
    (
        inlined {$(
            $feature:literal: $krate:ident as $module:ident :: $provider:ident, $step:ident,
            [$($options:ident),*];
        )*}
        dispatched as $chain:ty;
        boxed {$(
            $boxed_feature:literal: $boxed_crate:ident as $boxed_module:ident :: $boxed:ident
            $(, polled by $poll_step:ident)?;
        )*}
    ) => {
        /// Any provider of this program. Match on it, or use [`downcast_ref`](Self::downcast_ref),
        /// for what only one vendor has.
        ///
        /// ```
        /// # let simulator = verbs_sim::Simulator::new("sim:mlx4")?;
        /// # let device = rdma_verbs::Device::open(&simulator.device_info())?;
        /// if let rdma_verbs::Any::Mlx4(mlx4) = device.provider() {
        ///     println!("inline receive of up to {} bytes", mlx4.max_inline_receive());
        /// }
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        #[derive(Debug)]
        #[non_exhaustive]
        pub enum Any {
            $(
                #[cfg(feature = $feature)]
                #[doc = concat!("An ", $feature, " device.")]
                $provider(Arc<$krate::$provider>),
            )*
            #[doc(hidden)]
            Boxed(Boxed),
        }

        impl Any {
            pub(crate) fn as_open(&self) -> Open<'_> {
                match self {
                    $(#[cfg(feature = $feature)] Self::$provider(it) => Open::Inlined(&**it),)*
                    Self::Boxed(it) => Open::Boxed(it),
                }
            }

            pub(crate) fn control_path(&self) -> Arc<dyn Control> {
                match self {
                    $(#[cfg(feature = $feature)] Self::$provider(it) => it.control(),)*
                    Self::Boxed(it) => it.control(),
                }
            }
        }

        /// In the order in which they are asked whether they drive a device.
        pub(crate) const CANDIDATES: &[Candidate] = &[
            $(#[cfg(feature = $feature)] Candidate {
                name: $feature,
                check: $krate::$provider::check,
                open: |info| Ok(Any::$provider(Arc::new($krate::$provider::open(info)?))),
            },)*
            $(#[cfg(feature = $boxed_feature)]
            Candidate::boxed::<$boxed_crate::$boxed>($boxed_feature),)*
        ];

        /// Each provider's crate, under its short name.
        pub(crate) mod crates {
            $(#[cfg(feature = $feature)] pub use $krate as $module;)*
            $(#[cfg(feature = $boxed_feature)] pub use $boxed_crate as $boxed_module;)*
        }

        $(
            #[cfg(feature = $feature)]
            type $step<Rest> = crate::dispatch::Inlined<$krate::$provider, Rest>;
            #[cfg(not(feature = $feature))]
            type $step<Rest> = Rest;

            #[cfg(feature = $feature)]
            const _: () = {$(
                impl From<$krate::$options> for crate::$options {
                    fn from(options: $krate::$options) -> Self {
                        Self::new(options)
                    }
                }
            )*};
        )*

        $($(
            #[cfg(feature = $boxed_feature)]
            type $poll_step<Rest> = crate::dispatch::PollInlined<$boxed_crate::$boxed, Rest>;
            #[cfg(not(feature = $boxed_feature))]
            type $poll_step<Rest> = Rest;
        )?)*

        pub(crate) type Providers = $chain;
    };
}

providers! {
    // Each of these lengthens every call site, so it must be worth that.
    inlined {
        // The feature, the crate and its type, a name for its step in the chain, and its options.
        "mlx4": verbs_mlx4 as mlx4::Mlx4, Mlx4Then, [QpOptions];
        "mlx5": verbs_mlx5 as mlx5::Mlx5, Mlx5Then, [CqOptions, QpOptions];
        "efa": verbs_efa as efa::Efa, EfaThen, [QpOptions];
    }
    // The commonest card comes first.
    dispatched as Mlx5Then<Mlx4Then<EfaThen<RxeThen<SiwThen<Boxed>>>>>;
    // These can afford an indirect call: they ring with a system call, or call a library. A poll
    // of rxe or siw only reads memory, so that has a step in the chain too.
    boxed {
        "rxe": verbs_rxe as rxe::Rxe, polled by RxeThen;
        "siw": verbs_siw as siw::Siw, polled by SiwThen;
        // It drives nearly any device, so it must be the last.
        "libibverbs": verbs_libibverbs as libibverbs::Libibverbs;
    }
}
