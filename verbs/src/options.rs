//! A vendor's options, whichever the vendor.

use std::any::Any;
use std::fmt::Debug;

use verbs_core::{Error, Result};

use crate::dynamic::{Opaque, downcast};

pub(crate) fn foreign_queue() -> Error {
    foreign("create a QP", "CQ or SRQ is")
}

fn foreign(verb: &'static str, what: &str) -> Error {
    Error::unsupported(verb, format!("its {what} for another vendor's device"))
}

macro_rules! options {
    ($options:ident, $queue:literal: $($feature:literal $vendor:ty,)*) => {
        #[doc = concat!("One vendor's options for a ", $queue, ", or none. Another vendor's device refuses them.")]
        #[derive(Debug, Default)]
        pub struct $options(Option<Box<dyn Opaque>>);

        impl $options {
            #[doc = concat!("Wraps a provider's own `", stringify!($options), "`. Those of the built-in providers also convert with `From`.")]
            pub fn new(options: impl Any + Debug + Send + Sync) -> Self {
                Self(Some(Box::new(options)))
            }

            /// Calls `create` with them as a provider's own type, or with that type's default.
            pub(crate) fn with<T: Any + Default, R>(&self, create: impl FnOnce(&T) -> Result<R>) -> Result<R> {
                // The dynamic arm takes them as they are, and unwraps them for the provider behind it.
                match ((self as &dyn Any).downcast_ref(), &self.0) {
                    (Some(wrapped), _) => create(wrapped),
                    (None, None) => create(&T::default()),
                    (None, Some(options)) => create(
                        downcast(&**options).ok_or_else(|| foreign(concat!("create a ", $queue), "options are"))?,
                    ),
                }
            }
        }

        $(#[cfg(feature = $feature)]
        impl From<$vendor> for $options {
            fn from(options: $vendor) -> Self {
                Self::new(options)
            }
        })*
    };
}

options! { CqOptions, "CQ":
    "mlx5" verbs_mlx5::CqOptions,
}

options! { QpOptions, "QP":
    "efa" verbs_efa::QpOptions,
    "mlx4" verbs_mlx4::QpOptions,
    "mlx5" verbs_mlx5::QpOptions,
}
