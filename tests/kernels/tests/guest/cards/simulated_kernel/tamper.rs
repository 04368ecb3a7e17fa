//! Changes one field of one command on its way to a kernel, real or simulated.
#![allow(unsafe_code)] // Stands between the library and the kernel.

use std::io;
use std::sync::{Arc, Mutex};

use rdma_verbs::transport::{Mapping, Node, Protection, Transport};
use rdma_verbs::{Device, DeviceInfo};
use verbs_abi::linux::v7_2::*;

const HEADER_WORDS: usize = size_of::<ib_uverbs_ioctl_hdr>() / 8;
const INLINE: usize = 8;

/// A kind of command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Command {
    /// One with this number, inside the ioctl that carries the older commands.
    Write(u32),
    /// A method, by its object and its number.
    Method(u32, u32),
}

/// A place in a command, and what to put there.
#[derive(Clone, Debug)]
pub(super) struct Change {
    pub(super) command: Command,
    /// How many such commands pass unchanged first.
    pub(super) skip: usize,
    pub(super) attribute: u32,
    pub(super) offset: usize,
    pub(super) bytes: Vec<u8>,
}

#[derive(Debug)]
enum Progress {
    Waiting(Change),
    /// The errno with which the changed command failed, or 0.
    Ended(i32),
}

#[derive(Debug)]
struct Tamperer<T>(T, Arc<Mutex<Progress>>);

/// Runs `calls` on a device, and gives the errno of the changed command. It is 0 for a success.
/// Whatever the kernel says, the library is told that the command failed.
pub(super) fn outcome(
    device: &DeviceInfo,
    change: &Change,
    calls: impl FnOnce(&Device),
) -> Option<i32> {
    let progress = Arc::new(Mutex::new(Progress::Waiting(change.clone())));
    let node = Arc::new(Tamperer(device.node().clone(), progress.clone()));
    // SAFETY: it is the same device.
    let info =
        unsafe { DeviceInfo::new(device.name(), device.driver_id(), device.abi_version(), node) };
    if let Ok(device) = Device::open(&info) {
        calls(&device);
    }
    match *progress.lock().unwrap() {
        Progress::Waiting(_) => None,
        Progress::Ended(errno) => Some(errno),
    }
}

impl Node for Tamperer<Arc<dyn Node>> {
    fn open(&self) -> io::Result<Box<dyn Transport>> {
        Ok(Box::new(Tamperer(self.0.open()?, self.1.clone())))
    }

    fn attribute(&self, path: &str) -> io::Result<String> {
        self.0.attribute(path)
    }
}

fn attributes(request: &mut [u64]) -> &mut [ib_uverbs_attr] {
    let count =
        bytemuck::cast_slice::<_, ib_uverbs_ioctl_hdr>(&request[..HEADER_WORDS])[0].num_attrs;
    bytemuck::cast_slice_mut(
        &mut request[HEADER_WORDS..][..usize::from(count) * size_of::<ib_uverbs_attr>() / 8],
    )
}

fn attribute(request: &mut [u64], id: u32) -> Option<&mut ib_uverbs_attr> {
    attributes(request).iter_mut().find(|attribute| u32::from(attribute.attr_id) == id)
}

fn command_of(request: &mut [u64]) -> Command {
    let header: ib_uverbs_ioctl_hdr = bytemuck::cast_slice(&request[..HEADER_WORDS])[0];
    let method = (header.object_id.into(), header.method_id.into());
    let carrier = (
        uverbs_default_objects::UVERBS_OBJECT_DEVICE.0,
        uverbs_methods_device::UVERBS_METHOD_INVOKE_WRITE.0,
    );
    match attribute(request, uverbs_attrs_invoke_write_cmd_attr_ids::UVERBS_ATTR_WRITE_CMD.0) {
        Some(number) if method == carrier => Command::Write(*number.data() as u32),
        _ => Command::Method(method.0, method.1),
    }
}

// SAFETY: it passes each call on. The one that it changes may leave an object that has pinned
// memory, which no request ever reaches: the library takes the call for failed, and posts nothing.
unsafe impl Transport for Tamperer<Box<dyn Transport>> {
    unsafe fn write(&self, command: &[u8]) -> io::Result<()> {
        // SAFETY: the sender keeps the addresses in its command valid during the call.
        unsafe { self.0.write(command) }
    }

    unsafe fn ioctl(&self, request: &mut [u64]) -> io::Result<()> {
        let (mut progress, command) = (self.1.lock().unwrap(), command_of(request));
        let change = match &mut *progress {
            Progress::Waiting(change) if change.command == command => {
                let left = change.skip.checked_sub(1).map(|left| change.skip = left);
                left.is_none().then(|| change.clone())
            }
            _ => None,
        };
        // SAFETY: the sender keeps the addresses in its command valid during the call.
        let Some(change) = change else { return unsafe { self.0.ioctl(request) } };

        let (mut changed, mut copy) = (request.to_vec(), Vec::new());
        let attribute =
            attribute(&mut changed, change.attribute).expect("the command lacks the attribute");
        let bytes = if usize::from(attribute.len) <= INLINE {
            bytemuck::bytes_of_mut(attribute.data_mut())
        } else {
            let input = std::ptr::with_exposed_provenance(*attribute.data() as usize);
            // SAFETY: the caller vouches for the attribute's buffer, which is an input.
            copy.extend(unsafe { std::slice::from_raw_parts::<u8>(input, attribute.len.into()) });
            *attribute.data_mut() = copy.as_ptr() as u64;
            &mut copy[..]
        };
        bytes[change.offset..][..change.bytes.len()].copy_from_slice(&change.bytes);
        // SAFETY: the copy lives until the call ends. The rest is the caller's promise.
        let result = unsafe { self.0.ioctl(&mut changed) };
        *progress =
            Progress::Ended(result.map_or_else(|error| error.raw_os_error().unwrap(), |()| 0));
        Err(io::Error::from_raw_os_error(libc::EDOM))
    }

    fn map(&self, offset: u64, len: usize, protection: Protection) -> io::Result<Mapping> {
        self.0.map(offset, len, protection)
    }
}
