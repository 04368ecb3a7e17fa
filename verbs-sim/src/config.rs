//! Which device and which kernel to simulate.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::driver::Driver;
use crate::{Efa, Simulator};

/// Why a simulator could not be made, or a fabric could not be changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No model has this name.
    #[error("there is no simulated device {0:?}; choose from {names}", names = Simulator::NAMES.join(", "))]
    UnknownModel(String),
    /// No real device of this kind has such a setting.
    #[error("{model} cannot be configured so: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// The model's name.
        model: &'static str,
        /// What the model allows.
        reason: &'static str,
    },
    /// A host has no such port, or none that could do this.
    #[error("port {port} of {host} {reason}")]
    #[non_exhaustive]
    Port {
        /// The host's name.
        host: String,
        /// The port's number.
        port: u8,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// A fabric has given out all its addresses.
    #[error("the fabric has no addresses left; use fewer hosts, or another fabric")]
    FabricFull,
    /// The system refused memory for the device's pages.
    #[error("cannot allocate the simulated device's pages: {0}")]
    Io(#[from] std::io::Error),
}

#[derive(Clone, Debug)]
pub(crate) enum Model {
    Mlx4,
    Mlx4A0,
    Mlx5,
    Plugged(Arc<dyn Driver>),
}

/// A model and its settings. The default is a current kernel and a user with every privilege.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) name: &'static str,
    pub(crate) model: Model,
    pub(crate) cqe_size: Option<usize>,
    pub(crate) abi_version: Option<u32>,
    pub(crate) cqe_version: u8,
    pub(crate) static_uars: bool,
    pub(crate) high_uars: bool,
    pub(crate) inline_headers: bool,
    pub(crate) on_demand_paging: bool,
    pub(crate) ioctl: bool,
    pub(crate) context_method: bool,
    pub(crate) cq_method: bool,
    pub(crate) cq_commands: bool,
    pub(crate) blueflame: bool,
    pub(crate) atomics: bool,
    pub(crate) net_raw: bool,
    pub(crate) poison_replies: bool,
    pub(crate) guard_pages: bool,
    pub(crate) lockstep: bool,
    struct_lens: BTreeMap<String, usize>,
}

impl Config {
    /// The default settings of one of [`Simulator::NAMES`].
    pub fn new(name: &str) -> Result<Self, Error> {
        let models: [Model; Simulator::NAMES.len()] =
            [Model::Mlx4, Model::Mlx4A0, Model::Mlx5, Model::Plugged(Arc::new(Efa::default()))];
        let found = Simulator::NAMES.iter().zip(models).find(|(known, _)| **known == name);
        let (name, model) = found.ok_or_else(|| Error::UnknownModel(name.to_owned()))?;
        Ok(Self::of(name, model))
    }

    /// A device called `name` whose [model](crate::model) is `driver`. Every simulator that is made
    /// from these settings shares that driver. The settings for mlx4 and mlx5 mean nothing to it.
    pub fn with_driver(name: &'static str, driver: impl Driver + 'static) -> Self {
        Self::of(name, Model::Plugged(Arc::new(driver)))
    }

    fn of(name: &'static str, model: Model) -> Self {
        Self {
            name,
            model,
            cqe_size: None,
            abi_version: None,
            cqe_version: 1,
            static_uars: false,
            high_uars: false,
            inline_headers: true,
            on_demand_paging: false,
            ioctl: true,
            context_method: true,
            cq_method: true,
            cq_commands: true,
            blueflame: true,
            atomics: true,
            net_raw: true,
            poison_replies: false,
            guard_pages: false,
            lockstep: false,
            struct_lens: BTreeMap::new(),
        }
    }

    /// The CQE size that an mlx4 device dictates: 32 or, from driver ABI 4 on, 64 (the default).
    pub fn cqe_size(self, bytes: usize) -> Self {
        Self { cqe_size: Some(bytes), ..self }
    }

    /// The driver's ABI version: 2 to 4 for mlx4, 1 for mlx5. The default is the newest.
    pub fn abi_version(self, version: u32) -> Self {
        Self { abi_version: Some(version), ..self }
    }

    /// The newest CQE version that an mlx5 device offers: 0 or 1 (the default).
    pub fn cqe_version(self, version: u8) -> Self {
        Self { cqe_version: version, ..self }
    }

    /// Makes mlx5 set aside a context's UARs when it is opened, as before Linux 5.7.
    /// A kernel without [ioctls](Self::ioctl) always does.
    pub fn static_uars(self, only: bool) -> Self {
        Self { static_uars: only, ..self }
    }

    /// Makes an mlx5 device number its UARs beyond 16 bits, as one with very many does.
    pub fn high_uars(self, high: bool) -> Self {
        Self { high_uars: high, ..self }
    }

    /// Whether an mlx5 device needs a frame's Ethernet header in the WQE, as it does by default.
    pub fn inline_headers(self, needed: bool) -> Self {
        Self { inline_headers: needed, ..self }
    }

    /// Whether an mlx5 device has on-demand paging, which by default it lacks.
    pub fn on_demand_paging(self, present: bool) -> Self {
        Self { on_demand_paging: present, ..self }
    }

    /// Whether the kernel has the ioctl interface. Without it only `write` carries commands.
    pub fn ioctl(self, present: bool) -> Self {
        Self { ioctl: present, ..self }
    }

    /// Whether that interface has a method for opening a context, as it does by default. The
    /// older command then fails inside an ioctl, as on Linux 7.3.
    pub fn context_method(self, present: bool) -> Self {
        Self { context_method: present, ..self }
    }

    /// Whether that interface has a method for creating a CQ, as it does by default.
    pub fn cq_method(self, present: bool) -> Self {
        Self { cq_method: present, ..self }
    }

    /// Whether the two older commands for creating a CQ work, as they do by default. On efa,
    /// Linux 7.2 refuses them.
    pub fn cq_commands(self, present: bool) -> Self {
        Self { cq_commands: present, ..self }
    }

    /// Whether the device has BlueFlame registers.
    pub fn blueflame(self, present: bool) -> Self {
        Self { blueflame: present, ..self }
    }

    /// Whether the device reports atomic operations.
    pub fn atomics(self, present: bool) -> Self {
        Self { atomics: present, ..self }
    }

    /// Whether the user has `CAP_NET_RAW`, which raw packet QPs and flow rules need.
    pub fn net_raw(self, granted: bool) -> Self {
        Self { net_raw: granted, ..self }
    }

    /// Makes the kernel an older one, whose uAPI struct `name` ends after `len` bytes.
    ///
    /// It writes no more of such a reply and refuses a request with anything set beyond.
    /// With a length of 0 it lacks the struct, and any command that takes it. Names that the
    /// simulator does not use, and replies that hold a handle, are ignored, so all the structs of a
    /// release can be passed.
    pub fn struct_len(mut self, name: &str, len: usize) -> Self {
        self.struct_lens.insert(name.to_owned(), len);
        self
    }

    /// Fills what the kernel leaves unwritten of a device query's reply with `0xa5`, to expose
    /// a caller that reads past `response_length`.
    pub fn poison_replies(self, poison: bool) -> Self {
        Self { poison_replies: poison, ..self }
    }

    /// Puts 8 MiB that cannot be accessed on both sides of each ring, region and mapping, so that
    /// a stray index faults. valgrind sees nothing wrong with one that reaches another mapping.
    pub fn guard_pages(self, guard: bool) -> Self {
        Self { guard_pages: guard, ..self }
    }

    /// Promises a [`Simulator::step`] after every call that rings a doorbell, on the same thread.
    ///
    /// No doorbell can then overwrite another, so the device insists on one for each WQE,
    /// compares BlueFlame copies with the ring and keeps a [trace](Simulator::take_trace).
    /// Its clock advances by steps instead of time, so that a run repeats exactly.
    pub fn lockstep(self, promised: bool) -> Self {
        Self { lockstep: promised, ..self }
    }

    /// How much this kernel knows of a struct that has `newest` bytes today.
    pub(crate) fn known_len(&self, name: &str, newest: usize) -> usize {
        self.struct_lens.get(name).map_or(newest, |&len| len.min(newest))
    }

    pub(crate) fn refuse(&self, reason: &'static str) -> Error {
        Error::Unsupported { model: self.name, reason }
    }
}
