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

/// The settings of a CQ to be. Unless told otherwise, it decodes the [`Standard`] fields.
#[derive(Debug)]
#[must_use]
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
    /// Decodes fields that are known only at run time, with the narrowest precompiled routine that
    /// covers them, or else the general one. Reading another gives `None`.
    pub fn wc_flags(self, flags: WcFlags) -> CqBuilder<'d, P, WcFlags> {
        self.select(flags, PollVariant::narrowest(flags))
    }

    /// As [`wc_flags`](Self::wc_flags), but always with the general routine: to compare them.
    pub fn general(self, flags: WcFlags) -> CqBuilder<'d, P, WcFlags> {
        self.select(flags, PollVariant::General)
    }
}

impl<'d, P: Provider, F: Selection, L: Level> CqBuilder<'d, P, F, L> {
    /// Decodes the fields of `G`, such as `(ByteLen, Timestamp)`. Reading another does not compile.
    pub fn fields<G: Fields>(self) -> CqBuilder<'d, P, G, L> {
        self.select(G::default(), PollVariant::Typed(G::FLAGS))
    }

    /// Sends its events to `channel`.
    pub fn channel(self, channel: &CompletionChannel) -> Self {
        Self { channel: Some(channel.shared.clone()), ..self }
    }

    /// Raises its interrupts on this vector. The default is 0.
    pub fn vector(self, vector: u32) -> Self {
        Self { vector, ..self }
    }

    /// Options that only this vendor's devices have.
    pub fn options(self, options: impl Into<P::CqOptions>) -> Self {
        Self { options: options.into(), ..self }
    }

    /// Creates it.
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
        let new = device.provider().create_cq(&spec, &self.options)?;
        let channel = self.channel.as_ref().map(|channel| channel.clone() as Hold);
        let holds = new.memory.into_iter().chain(channel).collect();
        let object = Object::new(device.control(), ObjectKind::Cq, new.handle, holds);
        let lacking = spec.fields - new.engine.fields() - WcFlags::MAY_BE_ABSENT;
        if !lacking.is_empty() {
            return Err(Error::unsupported(CREATE, format!("its completions lack {lacking}")));
        }
        let level = L::cq(new.entries.saturating_sub(BURST))?;
        let shared = Arc::new(CqShared::new(spec.id, object, spec.events_read));
        self.channel.iter().for_each(|channel| channel.add(&shared));
        Ok(Cq {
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
