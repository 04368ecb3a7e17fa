//! How a queue of [`Any`](crate::Any) finds its provider.
//!
//! The providers form a chain of types, such as `Inlined<Mlx5, Inlined<Mlx4, Boxed>>`. Its queues
//! are then `Or<mlx5's, Or<mlx4's, a box>>`: a post tests for each inlined provider in turn, and
//! reaches all the others by an indirect call.
#![allow(unreachable_pub)] // Which of these types `Any` shows depends on the features.

mod boxed;
mod boxed_queues;
mod checked;
mod or;

use std::any::Any;
use std::fmt::Debug;
use std::marker::PhantomData;

use verbs_core::provider::*;
use verbs_core::{Error, Result};

pub(crate) use self::boxed::Boxed;
use self::checked::Checked;
use self::or::Or;
use crate::options::{CqOptions, Opaque, QpOptions};

/// An open provider, as a chain takes it.
#[derive(Clone, Copy, Debug)]
pub enum Open<'p> {
    /// One that has an [`Inlined`] step in the chain.
    Inlined(&'p dyn Any),
    /// Any other.
    Boxed(&'p Boxed),
}

impl<'p> Open<'p> {
    /// The provider as its own type if it is a `P`, wherever it is kept.
    pub(crate) fn downcast<P: Provider>(self) -> Option<&'p P> {
        match self {
            Self::Inlined(provider) => provider.downcast_ref(),
            Self::Boxed(provider) => provider.inner().downcast_ref(),
        }
    }

    fn inlined<P: Provider>(self) -> Option<&'p P> {
        match self {
            Self::Inlined(provider) => provider.downcast_ref(),
            Self::Boxed(_) => None,
        }
    }
}

/// A provider's `CqLink` or `SrqLink`. Only set-up looks at it, so it is always in a box.
#[derive(Debug)]
pub struct Link(Opaque);

impl Link {
    fn new(link: impl Any + Debug + Send + Sync) -> Self {
        Self(Opaque::new(link))
    }
}

/// Creates the queues of whichever provider is open, in types that can hold those of any.
pub trait Chain {
    type Cq: CqEngine;
    type SendQueue: SendEngine;
    type RecvQueue: RecvEngine;
    type Srq: RecvEngine;

    fn create_cq(
        open: Open<'_>,
        spec: &CqSpec<'_>,
        options: &CqOptions,
    ) -> Result<NewCq<Self::Cq, Link>>;

    fn create_qp(
        open: Open<'_>,
        spec: &QpSpec,
        links: QpLinks<'_, Link, Link>,
        options: &QpOptions,
    ) -> Result<NewQp<Self::SendQueue, Self::RecvQueue>>;

    fn create_srq(open: Open<'_>, spec: &SrqSpec) -> Result<NewSrq<Self::Srq, Link>>;
}

/// The provider `P`, whose data path is inlined, and then the chain `Rest`.
#[derive(Debug)]
#[allow(dead_code)] // A build may have no such provider.
pub struct Inlined<P, Rest>(PhantomData<(P, Rest)>);

impl<P: Provider, Rest: Chain> Chain for Inlined<P, Rest> {
    type Cq = Or<P::Cq, Rest::Cq>;
    type SendQueue = Or<Checked<P::SendQueue>, Rest::SendQueue>;
    type RecvQueue = Or<P::RecvQueue, Rest::RecvQueue>;
    type Srq = Or<P::Srq, Rest::Srq>;

    fn create_cq(
        open: Open<'_>,
        spec: &CqSpec<'_>,
        options: &CqOptions,
    ) -> Result<NewCq<Self::Cq, Link>> {
        Ok(match open.inlined::<P>() {
            Some(provider) => create_cq(provider, spec, options)?.map(Or::First, Link::new),
            None => Rest::create_cq(open, spec, options)?.map(Or::Rest, |link| link),
        })
    }

    fn create_qp(
        open: Open<'_>,
        spec: &QpSpec,
        links: QpLinks<'_, Link, Link>,
        options: &QpOptions,
    ) -> Result<NewQp<Self::SendQueue, Self::RecvQueue>> {
        Ok(match open.inlined::<P>() {
            Some(provider) => create_qp(provider, spec, links, options)?.map(Or::First, Or::First),
            None => Rest::create_qp(open, spec, links, options)?.map(Or::Rest, Or::Rest),
        })
    }

    fn create_srq(open: Open<'_>, spec: &SrqSpec) -> Result<NewSrq<Self::Srq, Link>> {
        Ok(match open.inlined::<P>() {
            Some(provider) => provider.create_srq(spec)?.map(Or::First, Link::new),
            None => Rest::create_srq(open, spec)?.map(Or::Rest, |link| link),
        })
    }
}

/// The provider `P`, whose poll alone is inlined, and then the chain `Rest`, which has its other
/// queues behind a pointer.
#[derive(Debug)]
#[allow(dead_code)] // A build may have no such provider.
pub struct PollInlined<P, Rest>(PhantomData<(P, Rest)>);

impl<P: Provider, Rest: Chain> Chain for PollInlined<P, Rest> {
    type Cq = Or<P::Cq, Rest::Cq>;
    type SendQueue = Rest::SendQueue;
    type RecvQueue = Rest::RecvQueue;
    type Srq = Rest::Srq;

    fn create_cq(
        open: Open<'_>,
        spec: &CqSpec<'_>,
        options: &CqOptions,
    ) -> Result<NewCq<Self::Cq, Link>> {
        Ok(match open.downcast::<P>() {
            Some(provider) => create_cq(provider, spec, options)?.map(Or::First, Link::new),
            None => Rest::create_cq(open, spec, options)?.map(Or::Rest, |link| link),
        })
    }

    fn create_qp(
        open: Open<'_>,
        spec: &QpSpec,
        links: QpLinks<'_, Link, Link>,
        options: &QpOptions,
    ) -> Result<NewQp<Self::SendQueue, Self::RecvQueue>> {
        Rest::create_qp(open, spec, links, options)
    }

    fn create_srq(open: Open<'_>, spec: &SrqSpec) -> Result<NewSrq<Self::Srq, Link>> {
        Rest::create_srq(open, spec)
    }
}

/// Has `provider` create a CQ, with the options as its own type.
fn create_cq<P: Provider>(
    provider: &P,
    spec: &CqSpec<'_>,
    options: &CqOptions,
) -> Result<NewCq<P::Cq, P::CqLink>> {
    options.with(|options| provider.create_cq(spec, options))
}

/// Has `provider` create a QP, with the links and the options as its own types.
fn create_qp<P: Provider>(
    provider: &P,
    spec: &QpSpec,
    links: QpLinks<'_, Link, Link>,
    options: &QpOptions,
) -> Result<NewQp<Checked<P::SendQueue>, P::RecvQueue>> {
    let links = links.unwrapped(|cq| cq.0.get(), |srq| srq.0.get()).ok_or_else(|| {
        Error::unsupported("create a QP", "its CQ or SRQ is for another vendor's device")
    })?;
    let new = options.with(|options| provider.create_qp(spec, links, options))?;
    Ok(new.map(Checked, |recv| recv))
}
