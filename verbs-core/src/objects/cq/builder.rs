//! Creating a CQ.

use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::sync::Arc;

use super::channel::Channel;
use super::notice::CqShared;
use super::{BURST, CompletionChannel, Cq, CqHandle, PollVariant, with_headroom};
use crate::contract::{CqEngine, Provider};
use crate::objects::{Device, Level, Object, Raw};
use crate::values::fields::{Fields, Selection, Standard};
use crate::values::{CqSpec, Error, Hold, ObjectId, ObjectKind, Result, WcFlags};

const CREATE: &str = "create a CQ";

/// A builder for a CQ, which [`Device::cq`](crate::Device::cq) returns. By default the CQ decodes
/// the [`Standard`] fields.
///
/// It corresponds to `ibv_cq_init_attr_ex` in C.
#[derive(Debug)]
#[must_use]
#[doc(alias = "ibv_cq_init_attr_ex")]
pub struct CqBuilder<'d, P: Provider, F = Standard, L = Raw> {
    pub(crate) device: &'d Device<P>,
    entries: u32,
    fields: F,
    variant: PollVariant,
    channel: Option<Arc<Channel>>,
    vector: u32,
    options: P::CqOptions,
    level: PhantomData<L>,
}

impl<'d, P: Provider> CqBuilder<'d, P> {
    pub(crate) fn new(device: &'d Device<P>, entries: u32) -> Self {
        let variant = PollVariant::Typed(Standard::FLAGS);
        Self {
            device,
            entries,
            fields: Standard::default(),
            variant,
            channel: None,
            vector: 0,
            options: Default::default(),
            level: PhantomData,
        }
    }
}

impl<'d, P: Provider, F: Selection> CqBuilder<'d, P, F, Raw> {
    /// Chooses the fields to decode at run time. The CQ uses the narrowest precompiled poll routine
    /// that covers them, or else the general one. The getter of any other field returns `None`.
    pub fn wc_flags(self, flags: WcFlags) -> CqBuilder<'d, P, WcFlags> {
        self.select(flags, PollVariant::narrowest(flags))
    }

    /// Does the same as [`wc_flags`](Self::wc_flags), but always uses the general poll routine.
    /// This is for comparing the routines.
    pub fn general(self, flags: WcFlags) -> CqBuilder<'d, P, WcFlags> {
        self.select(flags, PollVariant::General)
    }
}

impl<'d, P: Provider, F: Selection, L: Level> CqBuilder<'d, P, F, L> {
    /// Chooses the fields to decode at compile time, such as `(ByteLen, Timestamp)`. A call to the
    /// getter of any other field does not compile.
    pub fn fields<G: Fields>(self) -> CqBuilder<'d, P, G, L> {
        self.select(G::default(), PollVariant::Typed(G::FLAGS))
    }

    /// Sends the CQ's completion events to `channel`.
    pub fn channel(self, channel: &CompletionChannel) -> Self {
        Self { channel: Some(channel.shared.clone()), ..self }
    }

    /// Sets the interrupt vector of its completion events. The default is 0.
    pub fn vector(self, vector: u32) -> Self {
        Self { vector, ..self }
    }

    /// Sets the options that only one vendor's devices have.
    pub fn options(self, options: impl Into<P::CqOptions>) -> Self {
        Self { options: options.into(), ..self }
    }

    /// Creates the CQ.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the size or the vector is beyond the
    ///   device's limits, or the channel is from another `Device`.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the device lacks timestamps, events or
    ///   the options that were asked for.
    /// - [`LockedMemory`](crate::ErrorKind::LockedMemory) if the ring exceeds the limit on locked
    ///   memory.
    pub fn create(self) -> Result<Cq<P, F, L>> {
        let Self { device, fields, variant, vector, .. } = self;
        self.check()?;
        let spec = CqSpec {
            id: ObjectId::unique(),
            entries: with_headroom(CREATE, self.entries, device.attr().max_cqe)?,
            fields: fields.flags() | L::FIELDS,
            channel: self.channel.as_ref().map(|channel| channel.fd.as_fd()),
            vector,
            events_read: Arc::default(),
        };
        let new = device.provider().create_cq(&spec, &self.options);
        let new = new.map_err(|error| device.confirm(error))?;
        let channel = self.channel.as_ref().map(|channel| channel.clone() as Hold);
        let holds = new.memory.into_iter().chain(channel).collect();
        let object = Object::new(device.control(), ObjectKind::Cq, new.handle, holds);
        let lacking = spec.fields - new.engine.fields() - WcFlags::MAY_BE_ABSENT;
        if !lacking.is_empty() {
            return Err(Error::unsupported(CREATE, format!("its completions lack {lacking}")));
        }
        let level = L::cq(new.entries.saturating_sub(BURST))?;
        let is_siw = device.is_iwarp() && device.info().is_siw();
        let shared = Arc::new(CqShared::new(spec.id, object, spec.events_read, is_siw));
        self.channel.iter().for_each(|channel| channel.add(&shared));
        Ok(Cq {
            flushed: Default::default(),
            engine: new.engine,
            fields,
            variant,
            entries: new.entries,
            max_entries: device.attr().max_cqe,
            handle: CqHandle { link: Arc::new(new.link), shared, level },
        })
    }

    fn check(&self) -> Result<()> {
        let flags = self.fields.flags();
        let vectors = self.device.completion_vectors();
        if !WcFlags::all().contains(flags) {
            let unknown = flags.difference(WcFlags::all()).bits();
            return Err(Error::unsupported(CREATE, format!("wc_flags {unknown:#x} are unknown")));
        }
        if flags.contains(WcFlags::TIMESTAMP) && self.device.attr().timestamp_mask.is_none() {
            return Err(Error::unsupported(CREATE, "the device has no completion timestamps"));
        }
        if self.vector >= vectors.max(1) {
            let cause = format!("there is no vector {}: the device has {vectors}", self.vector);
            return Err(Error::invalid(CREATE, cause));
        }
        match &self.channel {
            Some(channel) if !Arc::ptr_eq(&channel.control, &self.device.control()) => {
                Err(Error::invalid(CREATE, "the channel belongs to another opening of a device"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn select<G, M>(self, fields: G, variant: PollVariant) -> CqBuilder<'d, P, G, M> {
        let Self { device, entries, channel, vector, options, .. } = self;
        CqBuilder { device, entries, fields, variant, channel, vector, options, level: PhantomData }
    }
}
