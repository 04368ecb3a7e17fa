//! The libc functions through which libibverbs reaches the kernel.
//!
//! Each has the contract of the function that it replaces, and passes on what is not meant for a
//! simulated device. `open` and `ioctl` are variadic in C; on the 64-bit Linux targets that this
//! is for, such arguments travel as fixed ones do.

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::sync::{Arc, PoisonError, RwLock};
use std::{io, mem, slice};

use verbs_core::transport::{Protection, Transport};

static OPEN_NODES: RwLock<Vec<(c_int, Arc<dyn Transport>)>> = RwLock::new(Vec::new());

fn node(fd: c_int) -> Option<Arc<dyn Transport>> {
    let nodes = OPEN_NODES.read().unwrap_or_else(PoisonError::into_inner);
    nodes.iter().find(|(open, _)| *open == fd).map(|(_, node)| Arc::clone(node))
}

/// # Safety
///
/// `path` must be a C string.
unsafe fn node_number(path: *const c_char) -> Option<usize> {
    // SAFETY: the caller passes a C string, which outlives this call.
    let path = unsafe { CStr::from_ptr(path) }.to_str().ok()?;
    path.strip_prefix("/dev/infiniband/uverbs")?.parse().ok()
}

fn fail(error: io::Error) -> c_int {
    // SAFETY: errno's place is valid on every thread.
    unsafe { *libc::__errno_location() = error.raw_os_error().unwrap_or(libc::EIO) };
    -1
}

/// libibverbs reads `SYSFS_PATH` only if there is no RDMA netlink.
#[unsafe(no_mangle)]
extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    if (domain, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA) {
        crate::install_from_environment();
        return fail(io::Error::from_raw_os_error(libc::EPROTONOSUPPORT));
    }
    // SAFETY: the call takes no memory.
    unsafe { libc::syscall(libc::SYS_socket, domain, kind, protocol) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stat(path: *const c_char, status: *mut libc::stat) -> c_int {
    // SAFETY: the path is a C string, and libc's caller keeps the other arguments valid.
    unsafe {
        let path = if node_number(path).is_some() { c"/dev/null".as_ptr() } else { path };
        libc::fstatat(libc::AT_FDCWD, path, status, 0)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn access(path: *const c_char, mode: c_int) -> c_int {
    // SAFETY: the path is the caller's C string, or a literal.
    unsafe {
        let path = if node_number(path).is_some() { c"/dev/null".as_ptr() } else { path };
        libc::faccessat(libc::AT_FDCWD, path, mode, 0)
    }
}

/// What `stat` compiles to against glibc before 2.33.
#[unsafe(no_mangle)]
unsafe extern "C" fn __xstat(_: c_int, path: *const c_char, status: *mut libc::stat) -> c_int {
    // SAFETY: the caller passes a C string, and room for the status.
    unsafe { stat(path, status) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    // SAFETY: the path is a C string, and libc's caller keeps the other arguments valid.
    let open = |path| unsafe { libc::openat(libc::AT_FDCWD, path, flags, mode) };
    // SAFETY: the caller passes a C string.
    let Some(number) = (unsafe { node_number(path) }) else { return open(path) };
    let sim = crate::devices().get(number).cloned();
    let sim = sim.ok_or_else(|| io::Error::from_raw_os_error(libc::ENOENT));
    sim.and_then(|sim| sim.device_info().node().open()).map_or_else(fail, |node| {
        let fd = open(c"/dev/null".as_ptr());
        if fd >= 0 {
            OPEN_NODES.write().unwrap_or_else(PoisonError::into_inner).push((fd, node.into()));
        }
        fd
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    // Dropping a node closes descriptors too, so it must outlive the lock.
    if let Some(_node) = node(fd) {
        OPEN_NODES.write().unwrap_or_else(PoisonError::into_inner).retain(|(open, _)| *open != fd);
    }
    // SAFETY: the descriptor is the caller's to close.
    unsafe { libc::syscall(libc::SYS_close, fd) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, bytes: *const u8, len: usize) -> isize {
    // SAFETY: the caller vouches for the bytes and, as to a kernel, for the addresses in them.
    unsafe {
        let Some(node) = node(fd) else {
            return libc::syscall(libc::SYS_write, fd, bytes, len) as isize;
        };
        let written = node.write(slice::from_raw_parts(bytes, len));
        written.map_or_else(|error| fail(error) as isize, |()| len as isize)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, number: c_ulong, argument: *mut u64) -> c_int {
    // SAFETY: the caller keeps the argument valid, and the one request that a node gets starts with
    // its length in bytes.
    unsafe {
        let Some(node) = node(fd) else {
            return libc::syscall(libc::SYS_ioctl, fd, number, argument) as c_int;
        };
        let words = usize::from(*argument.cast::<u16>()) / size_of::<u64>();
        node.ioctl(slice::from_raw_parts_mut(argument, words)).map_or_else(fail, |()| 0)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    address: *mut c_void,
    len: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    let Some(node) = node(fd).filter(|_| flags & libc::MAP_ANONYMOUS == 0) else {
        // SAFETY: this is the system call that the caller asked for, with its arguments.
        return unsafe { libc::syscall(libc::SYS_mmap, address, len, protection, flags, fd, offset) }
            as *mut c_void;
    };
    let protection = match protection {
        libc::PROT_READ => Protection::Read,
        libc::PROT_WRITE => Protection::Write,
        _ => Protection::ReadWrite,
    };
    match node.map(offset as u64, len, protection) {
        // The caller unmaps it.
        Ok(mapping) => mem::ManuallyDrop::new(mapping).start().as_ptr().cast(),
        Err(error) => {
            fail(error);
            libc::MAP_FAILED
        }
    }
}
