//! What is known of a device before it is opened.

use std::fmt::{self, Debug};
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;
use verbs_abi::linux::v7_2::{RDMA_NODE_RNIC, rdma_driver_id};

use super::DeviceFile;
use crate::kernel::transport::{Node, SystemNode, node_error};
use crate::values::{Error, ErrorKind, Result};

const OPEN: &str = "open the device";

/// A device that has not been opened, as [`devices`](crate::devices) lists it or a simulator offers
/// it.
///
/// It corresponds to `ibv_device` in C.
#[derive(Clone)]
#[doc(alias = "ibv_device")]
pub struct DeviceInfo {
    name: String,
    pub(super) driver_id: Option<u32>,
    node_guid: Option<u64>,
    /// The kernel's number for the device, by which the connection manager names it.
    pub(crate) index: Option<u32>,
    /// Its `RDMA_NODE_*`, if netlink gave that.
    pub(super) node_type: Option<u8>,
    abi_version: u32,
    node: Arc<dyn Node>,
    file: File,
    wanted_provider: Option<String>,
}

/// The device's node in `/dev`.
#[derive(Clone, Debug)]
enum File {
    /// The [`Node`] is not the kernel's.
    NotNeeded,
    /// The kernel offers none.
    NotOffered,
    At(DeviceFile),
}

/// What the kernel says of a device's uverbs node.
#[derive(Clone, Debug)]
pub(super) struct Offered {
    pub(super) name: String,
    pub(super) number: Option<u64>,
    pub(super) abi_version: u32,
}

impl DeviceInfo {
    /// Describes the device behind `node`.
    ///
    /// # Safety
    ///
    /// A provider lays out the memory that the device writes by what it is told here. So the
    /// driver, its ABI version and the node's attributes must be true, or such that no provider
    /// opens the device.
    #[allow(unsafe_code)]
    pub unsafe fn new(
        name: impl Into<String>,
        driver_id: Option<u32>,
        abi_version: u32,
        node: Arc<dyn Node>,
    ) -> Self {
        Self::of_node(name, driver_id, abi_version, node)
    }

    fn of_node(
        name: impl Into<String>,
        driver_id: Option<u32>,
        abi_version: u32,
        node: Arc<dyn Node>,
    ) -> Self {
        let name = name.into();
        let file = File::NotNeeded;
        Self {
            name,
            driver_id,
            node_guid: None,
            index: None,
            node_type: None,
            abi_version,
            node,
            file,
            wanted_provider: None,
        }
    }

    /// Gives a simulated device the number that tells it from all others, and its GUID.
    #[doc(hidden)]
    #[must_use]
    pub fn identified(self, index: u32, node_guid: Option<u64>) -> Self {
        if self.is_kernels() { self } else { Self { index: Some(index), node_guid, ..self } }
    }

    /// A kernel's device, with its uverbs node if it has one.
    pub(super) fn of_system(
        sysfs: &Path,
        name: String,
        node_guid: Option<u64>,
        uverbs: Option<Offered>,
    ) -> Self {
        let folder = Path::new("/dev/infiniband");
        let file = uverbs.as_ref().map(|node| DeviceFile::find(folder, &node.name, node.number));
        let node = SystemNode {
            folder: sysfs.join("class/infiniband").join(&name),
            guid: node_guid,
            name_file: (uverbs.as_ref())
                .map(|node| sysfs.join("class/infiniband_verbs").join(&node.name).join("ibdev")),
            file: file.clone(),
        };
        let abi_version = uverbs.map_or(0, |node| node.abi_version);
        let file = file.map_or(File::NotOffered, File::At);
        Self { file, node_guid, ..Self::of_node(name, None, abi_version, Arc::new(node)) }
    }

    /// Returns the kernel's name for the device, such as `mlx4_0`.
    ///
    /// It corresponds to `ibv_get_device_name` in C.
    #[doc(alias = "ibv_get_device_name")]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the device's GUID, if discovery could read it.
    ///
    /// It corresponds to `ibv_get_device_guid` in C.
    #[doc(alias = "ibv_get_device_guid")]
    pub fn node_guid(&self) -> Option<u64> {
        self.node_guid
    }

    /// Returns the driver's `rdma_driver_id`. Only netlink reports it, from Linux 5.3 on.
    pub fn driver_id(&self) -> Option<u32> {
        self.driver_id
    }

    /// Returns the name of the card's bus driver, such as `mlx4_core`. A software device has none.
    pub fn bus_driver(&self) -> Option<String> {
        self.node.bus_driver()
    }

    /// Returns whether both describe one device. A name does not tell: a device can be renamed,
    /// and another can take its name once it has gone.
    pub fn is_same_device(&self, other: &Self) -> bool {
        self.is_kernels() == other.is_kernels()
            && match (self.index, other.index) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => (&self.name, self.node_guid) == (&other.name, other.node_guid),
            }
    }

    /// Whether it is a device of this machine's kernel, and not a simulator's.
    pub(crate) fn is_kernels(&self) -> bool {
        !matches!(self.file, File::NotNeeded)
    }

    /// The same device as the kernel describes it now.
    pub(crate) fn current(&self) -> Result<Self> {
        if !self.is_kernels() {
            return Ok(self.clone());
        }
        let now = super::try_devices()?.into_iter().find(|now| now.is_same_device(self));
        // A device that is being removed loses its node first.
        let now = now.filter(|now| now.check_module().is_ok() || self.check_module().is_err());
        let now = now.ok_or_else(|| Error::device_removed(OPEN))?;
        Ok(Self { wanted_provider: self.wanted_provider.clone(), ..now })
    }

    pub(crate) fn is_siw(&self) -> bool {
        match self.driver_id {
            Some(id) => id == rdma_driver_id::RDMA_DRIVER_SIW.0,
            None => {
                self.node.attribute("node_desc").is_ok_and(|it| it.starts_with("Software iWARP"))
            }
        }
    }

    /// The safe level's rules depend on this, so it must not rest on sysfs, which may be masked.
    pub(crate) fn is_iwarp(&self) -> bool {
        match self.node_type {
            Some(code) => i32::from(code) == RDMA_NODE_RNIC,
            None => {
                self.driver_id == Some(rdma_driver_id::RDMA_DRIVER_SIW.0)
                    || self.node.attribute("node_type").is_ok_and(|text| text.contains("RNIC"))
            }
        }
    }

    /// Returns the version of the driver's own command layouts.
    pub fn abi_version(&self) -> u32 {
        self.abi_version
    }

    /// Returns the [`Node`] through which the device is opened and its attributes are read.
    pub fn node(&self) -> &Arc<dyn Node> {
        &self.node
    }

    /// Returns the path of the device's node in `/dev`, if it is the kernel's and has one.
    pub fn device_file(&self) -> Option<&Path> {
        if let File::At(file) = &self.file { Some(&file.path) } else { None }
    }

    /// Asks that only the provider of this name open the device. This matters where there is a
    /// choice, as in `rdma-verbs`, and it overrides `VERBS_PROVIDER` there.
    #[must_use]
    pub fn with_provider(self, name: impl Into<String>) -> Self {
        Self { wanted_provider: Some(name.into()), ..self }
    }

    /// Returns the name that was given to [`with_provider`](Self::with_provider).
    pub fn wanted_provider(&self) -> Option<&str> {
        self.wanted_provider.as_deref()
    }

    /// Builds the error with which a provider declines a device. The device's name is appended to
    /// `refusal`.
    pub fn unclaimed(&self, refusal: &str) -> Error {
        let driver = self.bus_driver().map(|driver| format!(" ({driver})")).unwrap_or_default();
        Error::new(ErrorKind::NoProvider, OPEN, format!("{refusal} {}{driver}", self.name))
    }

    /// Checks that doorbells can be rung with ordinary stores, for a provider that does so.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a card on s390x, where device memory
    /// needs instructions of its own.
    pub fn require_plain_stores(&self) -> Result<()> {
        if cfg!(target_arch = "s390x") && !self.node.maps_ordinary_memory() {
            let cause = "s390x cannot ring a doorbell with a plain store";
            return Err(Error::unsupported(OPEN, cause));
        }
        Ok(())
    }

    /// Checks whether this process could open the device's node, without opening it.
    ///
    /// # Errors
    ///
    /// [`ModuleNotLoaded`](crate::ErrorKind::ModuleNotLoaded) if the kernel has no `ib_uverbs`,
    /// [`NodeMissing`](crate::ErrorKind::NodeMissing) if the node is not in `/dev`,
    /// [`PermissionDenied`](crate::ErrorKind::PermissionDenied) if it may not be read and written,
    /// and [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the device has gone.
    pub fn check(&self) -> Result<()> {
        self.check_module()?;
        let File::At(file) = &self.file else { return Ok(()) };
        if file.is_displaced() {
            return Err(self.open_error(Errno::NOENT.into()));
        }
        accessat(CWD, &file.path, Access::READ_OK | Access::WRITE_OK, AtFlags::EACCESS)
            .or_else(|errno| if errno == Errno::NOSYS { Ok(()) } else { Err(errno) })
            .map_err(|errno| self.open_error(errno.into()))
    }

    pub(crate) fn check_module(&self) -> Result<()> {
        let File::NotOffered = self.file else { return Ok(()) };
        let cause = format!("the kernel offers no verbs interface for {}", self.name);
        Err(Error::new(ErrorKind::ModuleNotLoaded, OPEN, cause)
            .with_cure("load it with `modprobe ib_uverbs`"))
    }

    pub(crate) fn require_abi(&self, known: RangeInclusive<u32>) -> Result<()> {
        if known.contains(&self.abi_version) {
            return Ok(());
        }
        let Self { name, abi_version, .. } = self;
        let (oldest, newest) = known.into_inner();
        let cause = format!(
            "the driver of {name} has ABI version {abi_version}, \
             and its provider knows {oldest} to {newest}"
        );
        let stale = if *abi_version < oldest { "the kernel" } else { "this library" };
        Err(Error::new(ErrorKind::AbiVersion, OPEN, cause).with_cure(format!("update {stale}")))
    }

    pub(crate) fn open_error(&self, error: io::Error) -> Error {
        match &self.file {
            File::At(_) if self.is_gone() => Error::device_removed(OPEN),
            File::At(file) if file.is_displaced() => {
                let cause = format!("{} is not the node of {}", file.path.display(), self.name);
                Error::new(ErrorKind::NodeMissing, OPEN, cause).with_cure(
                    "give the container this device's own node, or choose another device",
                )
            }
            File::At(file) => node_error(OPEN, &file.path, error),
            _ => Error::os(OPEN, error),
        }
    }

    /// Whether the kernel had the device when this was made, and has it no more.
    fn is_gone(&self) -> bool {
        self.current().is_err_and(|error| error.kind() == ErrorKind::DeviceRemoved)
    }
}

impl Debug for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceInfo")
            .field("name", &self.name)
            .field("driver_id", &self.driver_id)
            .field("abi_version", &self.abi_version)
            .field("device_file", &self.device_file())
            .finish_non_exhaustive()
    }
}
