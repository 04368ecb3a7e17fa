//! The way out: what another crate needs to make a call that this library lacks.

use std::ffi::c_void;
use std::fmt::{self, Debug};
use std::ptr::NonNull;
use std::sync::Arc;

use super::{
    Cq, CqHandle, Device, Flow, Level, Mr, Mw, Object, Pd, Qp, QpHandle, SharedSrq, Srq, SrqHandle,
};
use crate::contract::Provider;
use crate::kernel::Uverbs;
use crate::values::{Ah, ObjectKind, Result, drop_outside_locks};

/// The kernel's or libibverbs' side of one of this library's objects, for a call that this library
/// lacks.
///
/// The object is not destroyed while this exists. So an object of your own that depends on it keeps
/// one of these, and is destroyed first. For the reverse, see [`keep`](Self::keep).
///
/// # Examples
///
/// ```
/// use verbs_core::AsKernelObject;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// let pd = device.alloc_pd()?.kernel_object();
/// // A method of `device.uverbs()` can now name the PD.
/// assert!(pd.handle().is_some() && pd.library_pointer().is_none());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct KernelObject {
    /// `None` if it had been destroyed already.
    object: Option<Arc<Object>>,
    /// Unset for an address handle that exists only in this process. `object` is then its PD.
    is_its_own: bool,
}

impl KernelObject {
    /// Returns the handle by which uverbs commands and methods name it. It is `None` if the kernel
    /// does not know the object, as with many address handles, or the provider has no kernel.
    pub fn handle(&self) -> Option<u32> {
        self.own().and_then(|it| it.control().kernel_handle(it.handle()))
    }

    /// Returns its `ibv_pd`, `ibv_mr`, `ibv_cq`, `ibv_qp` and so on, if libibverbs has made it. Do
    /// not post, poll, destroy or change a QP's state through it.
    pub fn library_pointer(&self) -> Option<NonNull<c_void>> {
        self.own().and_then(|it| it.control().library_pointer(Some(it.handle())))
    }

    /// Keeps `dependency` until the object has been destroyed, and for ever if that fails. It must
    /// not hold this object in turn, or both are leaked.
    pub fn keep(&self, dependency: impl Send + Sync + 'static) {
        if let Some(object) = &self.object {
            object.keep(Arc::new(Dependency(Some(Box::new(dependency)))));
        }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn unless_destroyed(object: &std::sync::Weak<Object>) -> Self {
        Self { object: object.upgrade(), is_its_own: true }
    }

    fn own(&self) -> Option<&Object> {
        self.object.as_deref().filter(|_| self.is_its_own)
    }
}

/// What the user has an object keep. Its `Drop` may call this library.
struct Dependency(Option<Box<dyn Send + Sync>>);

impl Drop for Dependency {
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            drop_outside_locks(value);
        }
    }
}

impl Debug for KernelObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KernelObject").field(&self.own()).finish()
    }
}

/// An object that the kernel or libibverbs knows. For a pool, a region and their kin, that is the
/// memory region behind them. The kernel knows a completion channel by its descriptor.
pub trait AsKernelObject {
    /// Returns that side of it.
    fn kernel_object(&self) -> KernelObject;
}

macro_rules! objects {
    ($([$($generics:tt)*] $type:ty: $this:ident => $object:expr;)*) => {$(
        impl<$($generics)*> AsKernelObject for $type {
            fn kernel_object(&self) -> KernelObject {
                let $this = self;
                KernelObject { object: Some(Arc::clone(&$object)), is_its_own: true }
            }
        }
    )*};
}

objects! {
    [P] Pd<P>: pd => pd.object;
    [] Mr: mr => mr.object;
    [] Mw: mw => mw.object;
    [] Flow: flow => flow.object;
    [] QpHandle: qp => qp.object;
    [P: Provider, K, S, L: Level] Qp<P, K, S, L>: qp => qp.object;
    [P: Provider, F, L: Level] Cq<P, F, L>: cq => cq.handle.shared.object;
    [P: Provider, L: Level] CqHandle<P, L>: cq => cq.shared.object;
    [P: Provider] SrqHandle<P>: srq => srq.0.object;
    [P: Provider] Srq<P>: srq => srq.handle().0.object;
    [P: Provider] SharedSrq<P>: srq => srq.handle().0.object;
}

impl AsKernelObject for KernelObject {
    fn kernel_object(&self) -> KernelObject {
        self.clone()
    }
}

impl AsKernelObject for Ah {
    fn kernel_object(&self) -> KernelObject {
        let object: Arc<Object> = self.object.clone().downcast().expect("only a PD makes one");
        KernelObject { is_its_own: object.kind() == ObjectKind::Ah, object: Some(object) }
    }
}

impl<P: Provider> Device<P> {
    /// Returns the kernel's command channel, for a [command](Uverbs::command) or a
    /// [`Method`](crate::provider::Method) that this library lacks.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the provider has none. Under libibverbs,
    /// call that library with the [`library_pointer`](Self::library_pointer).
    ///
    /// # Safety
    ///
    /// The caller must not destroy an object of this library's through it, nor change anything
    /// that this library relies on, such as a QP's state or a region's memory.
    #[allow(unsafe_code)]
    pub unsafe fn uverbs(&self) -> Result<&Uverbs> {
        // SAFETY: the caller leaves our objects alone, and each call that takes a reply is unsafe.
        unsafe { self.borrow_control().uverbs() }
    }

    /// Returns its `ibv_context`, if libibverbs has opened it.
    pub fn library_pointer(&self) -> Option<NonNull<c_void>> {
        self.borrow_control().library_pointer(None)
    }
}
