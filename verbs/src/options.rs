//! A vendor's options, whichever the vendor.

use std::any::Any;
use std::fmt::Debug;

use verbs_core::{Error, Result};

trait Value: Any + Debug + Send + Sync {}

impl<T: Any + Debug + Send + Sync> Value for T {}

/// A value whose type only its provider knows.
#[derive(Debug)]
pub(crate) struct Opaque(Box<dyn Value>);

impl Opaque {
    pub(crate) fn new(value: impl Any + Debug + Send + Sync) -> Self {
        Self(Box::new(value))
    }

    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

/// Calls `create` with `options` as a provider's own type, or with that type's default.
fn with<T: Any + Default, R>(
    verb: &'static str,
    options: Option<&Opaque>,
    create: impl FnOnce(&T) -> Result<R>,
) -> Result<R> {
    let Some(options) = options else { return create(&T::default()) };
    let foreign = || Error::unsupported(verb, "its options are for another vendor's device");
    create(options.get().ok_or_else(foreign)?)
}

/// One vendor's options for a CQ, or none. Another vendor's device refuses them.
#[derive(Debug, Default)]
pub struct CqOptions(Option<Opaque>);

impl CqOptions {
    /// Wraps a provider's own `CqOptions`. Those of the built-in providers also convert with `From`.
    pub fn new(options: impl Any + Debug + Send + Sync) -> Self {
        Self(Some(Opaque::new(options)))
    }

    pub(crate) fn with<T: Any + Default, R>(
        &self,
        create: impl FnOnce(&T) -> Result<R>,
    ) -> Result<R> {
        with("create a CQ", self.0.as_ref(), create)
    }
}

/// One vendor's options for a QP, or none. Another vendor's device refuses them.
#[derive(Debug, Default)]
pub struct QpOptions(Option<Opaque>);

impl QpOptions {
    /// Wraps a provider's own `QpOptions`. Those of the built-in providers also convert with `From`.
    pub fn new(options: impl Any + Debug + Send + Sync) -> Self {
        Self(Some(Opaque::new(options)))
    }

    pub(crate) fn with<T: Any + Default, R>(
        &self,
        create: impl FnOnce(&T) -> Result<R>,
    ) -> Result<R> {
        with("create a QP", self.0.as_ref(), create)
    }
}
