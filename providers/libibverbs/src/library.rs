//! Loading libibverbs, and its ways of reporting errors.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::{io, slice};

use verbs_abi::rdma_core::v65::{functions, ibv_device};
use verbs_core::{Error, ErrorKind, Result};

const FILE: &str = "libibverbs.so.1";
pub(crate) const CREATE_QP: &str = "create a QP";
const OPEN: &str = "open the device";

macro_rules! functions {
    ($($function:ident)*) => {
        /// The library's functions, with the signatures of its header. It is never unloaded.
        #[derive(Debug)]
        pub(crate) struct Library {
            $(pub(crate) $function: functions::$function,)*
            /// From rdma-core 34 on.
            pub(crate) ibv_reg_dmabuf_mr: Option<functions::ibv_reg_dmabuf_mr>,
            _loaded: libloading::Library,
        }

        impl Library {
            fn resolve(loaded: libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: each type is generated from the declaration of the symbol of its name.
                unsafe {
                    Ok(Self {
                        $($function: *loaded.get(stringify!($function).as_bytes())?,)*
                        ibv_reg_dmabuf_mr: loaded.get(b"ibv_reg_dmabuf_mr").ok().map(|found| *found),
                        _loaded: loaded,
                    })
                }
            }
        }
    };
}

functions! {
    ibv_get_device_list ibv_free_device_list ibv_get_device_name ibv_open_device ibv_close_device
    ibv_query_device ibv_query_port _ibv_query_gid_ex ibv_query_pkey
    ibv_get_async_event ibv_ack_async_event
    ibv_alloc_pd ibv_dealloc_pd ibv_reg_mr_iova2 ibv_rereg_mr ibv_dereg_mr
    ibv_create_ah ibv_destroy_ah ibv_query_ece ibv_set_ece
    ibv_create_comp_channel ibv_destroy_comp_channel ibv_get_cq_event ibv_ack_cq_events
    ibv_create_cq ibv_resize_cq ibv_destroy_cq ibv_create_srq ibv_modify_srq ibv_destroy_srq
    ibv_create_qp ibv_modify_qp ibv_query_qp ibv_destroy_qp ibv_attach_mcast ibv_detach_mcast
}

impl Library {
    /// The library, or why this process cannot have it.
    pub(crate) fn get() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Library> = OnceLock::new();
        if let Some(library) = LIBRARY.get() {
            return Ok(library);
        }
        // A failure is not kept, since it may pass. The loader does not tell its errno, and the
        // library loads its providers only once, so both must have descriptors to work with.
        let spare = [(); 4].map(|()| File::open("/").map_err(|error| Error::os(OPEN, error)));
        spare.into_iter().try_for_each(|file| file.map(drop).or_else(ignore_unless_shortage))?;
        let library = Library::load(FILE)?;
        Ok(LIBRARY.get_or_init(|| library))
    }

    fn load(file: &str) -> Result<Self> {
        let absent = |why: String, cure| {
            let cause = format!("it needs libibverbs, which {why}");
            Error::new(ErrorKind::NoProvider, OPEN, cause).with_cure(cure)
        };
        // The generated structs have glibc's mutexes in them.
        if cfg!(any(target_feature = "crt-static", not(target_env = "gnu"))) {
            let why = "only a program that is linked dynamically to glibc can load";
            return Err(absent(why.into(), "use such a build"));
        }
        // SAFETY: its constructors have no precondition.
        let loaded = unsafe { libloading::Library::new(file) }.map_err(|error| {
            absent(
                format!("cannot be loaded: {error}"),
                "install rdma-core (on Debian, libibverbs1 and ibverbs-providers)",
            )
        })?;
        Self::resolve(loaded).map_err(|error| {
            absent(format!("is too old: {error}"), "install rdma-core 32 or later")
        })
    }

    /// Calls `then` on the device called `name`, if one of the library's providers drives it.
    pub(crate) fn with_device<T>(
        &self,
        name: &str,
        then: impl Fn(*mut ibv_device) -> T,
    ) -> Result<Option<T>> {
        // The library leaves out, without a word, a device whose description it failed to read.
        for _ in 0..2 {
            let mut count = 0;
            // SAFETY: the list has `count` devices, which are valid until it is freed.
            unsafe {
                let list = match made("list the devices", (self.ibv_get_device_list)(&mut count)) {
                    Ok(list) => list.get(),
                    Err(error) => return ignore_unless_shortage(error).and(Ok(None)),
                };
                let found = slice::from_raw_parts(list, count as usize).iter().find(|&&device| {
                    CStr::from_ptr((self.ibv_get_device_name)(device)).to_bytes() == name.as_bytes()
                });
                let result = found.map(|&device| then(device));
                (self.ibv_free_device_list)(list);
                if result.is_some() {
                    return Ok(result);
                }
            }
        }
        Ok(None)
    }
}

fn ignore_unless_shortage(error: Error) -> Result<()> {
    if error.is_shortage() { Err(error) } else { Ok(()) }
}

/// The errno that a status stands for. Providers return it, its negative, or -1 with `errno` set.
pub(crate) fn errno(status: c_int) -> io::Error {
    match status {
        -1 => io::Error::last_os_error(),
        _ => io::Error::from_raw_os_error(status.saturating_abs()),
    }
}

/// For a call that returns 0 on success.
pub(crate) fn done(verb: &'static str, status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::os(verb, errno(status))) }
}

/// For a call that returns null on failure.
pub(crate) fn made<T>(verb: &'static str, object: *mut T) -> Result<Raw<T>> {
    NonNull::new(object).map(Raw).ok_or_else(|| Error::os(verb, io::Error::last_os_error()))
}

/// One of the library's objects. verbs-core destroys it only after its last use.
#[derive(Debug)]
pub(crate) struct Raw<T>(NonNull<T>);

// SAFETY: libibverbs lets any thread use any object, and does its own locking.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: it only hands out the pointer, and the library locks each use of that.
unsafe impl<T> Sync for Raw<T> {}

impl<T> Clone for Raw<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Raw<T> {}

impl<T> Raw<T> {
    pub(crate) fn get(self) -> *mut T {
        self.0.as_ptr()
    }
}

#[cfg(all(test, target_env = "gnu", not(target_feature = "crt-static")))]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_is_missing_or_lacks_a_function_is_explained() {
        for (file, says) in [
            ("libibverbs-absent.so.1", ["libibverbs-absent.so.1", "install rdma-core"]),
            ("libc.so.6", ["ibv_get_device_list", "rdma-core 32 or later"]),
        ] {
            let error = Library::load(file).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NoProvider);
            assert!(says.iter().all(|part| error.to_string().contains(part)), "{error}");
        }
    }
}
