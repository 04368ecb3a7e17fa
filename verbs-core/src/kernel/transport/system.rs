//! The real kernel's side of the seam.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::{Errno, retry_on_intr};
use rustix::ioctl::{Opcode, ioctl};
use verbs_abi::linux::v7_2::RDMA_VERBS_IOCTL;

use super::{Mapping, Node, Protection, Transport};
use crate::kernel::discovery::{DeviceFile, kernel_copies_on_fork};
use crate::values::{Error, ErrorKind};

/// A device's folder in sysfs, and its node in `/dev` if it has one.
#[derive(Debug)]
pub(crate) struct SystemNode {
    /// Where the folder was when the device was listed.
    pub(crate) folder: PathBuf,
    pub(crate) guid: Option<u64>,
    /// The file that has the device's current name.
    pub(crate) name_file: Option<PathBuf>,
    pub(crate) file: Option<DeviceFile>,
}

impl SystemNode {
    /// A device can be renamed while it is open, and another can take its name.
    fn folder(&self) -> io::Result<PathBuf> {
        let name = self.name_file.as_ref().and_then(|file| fs::read_to_string(file).ok());
        let now = name.map(|name| self.folder.with_file_name(name.trim()));
        let Some(now) = now.filter(|now| *now != self.folder) else {
            return Ok(self.folder.clone());
        };
        let guid = parse_guid(&fs::read_to_string(now.join("node_guid"))?);
        if guid == self.guid { Ok(now) } else { Err(Errno::NODEV.into()) }
    }
}

pub(crate) fn parse_guid(text: &str) -> Option<u64> {
    u64::from_str_radix(&text.trim().replace(':', ""), 16).ok()
}

impl Node for SystemNode {
    fn open(&self) -> io::Result<Box<dyn Transport>> {
        Ok(Box::new(SystemTransport(self.file.as_ref().ok_or(Errno::NOENT)?.open()?)))
    }

    fn attribute(&self, path: &str) -> io::Result<String> {
        fs::read_to_string(self.folder()?.join(path))
    }

    /// On Linux 6.1 a read of `uevent` waits for the card's lock. A removal holds that until every
    /// program has closed an efa, which this one may have open.
    fn bus_driver(&self) -> Option<String> {
        let driver = fs::read_link(self.folder().ok()?.join("device/driver")).ok()?;
        Some(driver.file_name()?.to_str()?.into())
    }

    fn attributes_in(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.folder()?.join(folder))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    /// It avoids `uevent` for the same reason as `bus_driver`.
    fn bus_address(&self) -> io::Result<String> {
        let card = fs::read_link(self.folder()?.join("device"))?;
        Ok(card.file_name().unwrap_or_default().to_string_lossy().into())
    }

    fn copies_on_fork(&self) -> bool {
        kernel_copies_on_fork()
    }
}

#[derive(Debug)]
struct SystemTransport(File);

// SAFETY: this is the kernel.
unsafe impl Transport for SystemTransport {
    unsafe fn write(&self, command: &[u8]) -> io::Result<()> {
        // The kernel takes a command whole or not at all.
        retry_on_intr(|| rustix::io::write(&self.0, command))?;
        Ok(())
    }

    unsafe fn ioctl(&self, request: &mut [u64]) -> io::Result<()> {
        /// The ioctl's number names only the header, but the kernel reaches the whole request.
        struct Whole<'a>(&'a mut [u64]);
        // SAFETY: the number is the one for this argument, which the kernel reads and updates.
        unsafe impl rustix::ioctl::Ioctl for Whole<'_> {
            type Output = ();
            const IS_MUTATING: bool = true;

            fn opcode(&self) -> Opcode {
                RDMA_VERBS_IOCTL as Opcode
            }

            fn as_ptr(&mut self) -> *mut std::ffi::c_void {
                self.0.as_mut_ptr().cast()
            }

            unsafe fn output_from_ptr(_: i32, _: *mut std::ffi::c_void) -> rustix::io::Result<()> {
                Ok(())
            }
        }
        // SAFETY: the caller keeps the header's length within `request`, and the attributes'
        // addresses valid.
        Ok(retry_on_intr(|| unsafe { ioctl(&self.0, Whole(request)) })?)
    }

    fn map(&self, offset: u64, len: usize, protection: Protection) -> io::Result<Mapping> {
        Mapping::shared(&self.0, offset, len, protection)
    }
}

/// Says why a node that the kernel offers could not be opened.
pub(crate) fn node_error(verb: &'static str, path: &Path, error: io::Error) -> Error {
    let error = Error::os(verb, error);
    let path = path.display();
    if error.is(Errno::NOENT) {
        error.explained(ErrorKind::NodeMissing, format!("{path} does not exist")).with_cure(
            format!("have udev create it, or give it to the container with `--device {path}`"),
        )
    } else if error.kind() == ErrorKind::PermissionDenied {
        error
            .explained(
                ErrorKind::PermissionDenied,
                format!("no permission to read and write {path}"),
            )
            .with_cure("join the group that owns it, set mode 0666 with a udev rule, or allow it in the container's device cgroup")
    } else if error.is(Errno::NXIO) || error.is(Errno::NODEV) {
        Error::device_removed(verb)
    } else {
        error
    }
}
