//! Memory windows: keys to a part of a region that can be given and taken back on the data path.

use std::ops::RangeBounds;
use std::sync::Arc;

use super::{Mr, Object, Pd, QpHandle};
use crate::contract::Provider;
use crate::values::{Access, Binding, DeviceFlags, Error, ObjectKind, Remote, Result};

/// A memory window of type 2: a key to a part of a region, which requests can grant and revoke.
///
/// It is bound by a request on a QP, and only that QP's peer can use it.
///
/// It corresponds to `ibv_mw` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::{Access, Opcode, Request};
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut cq = device.cq(256).create()?;
/// # let new = || pd.rc_qp(cq.handle()).create();
/// # let (mut qp, mut peer) = new()?.connect_pair(new()?)?;
/// let region = pd.alloc_mr_with(4096, Access::LOCAL_WRITE | Access::BIND_WINDOWS)?;
/// let mut window = pd.alloc_mw()?;
/// let binding = window.binding(&qp, &region, 1024..2048, Access::REMOTE_WRITE);
/// // SAFETY: the request has no SGE.
/// unsafe { qp.send_queue().post(Request::bind(1, &binding)) }?;
/// # simulator.step();
/// assert_eq!(cq.poll(1, |outcome| assert_eq!(outcome.unwrap().opcode(), Opcode::Bind))?, 1);
/// let for_the_peer = binding.window.to_bytes();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_mw")]
pub struct Mw {
    pub(super) object: Arc<Object>,
    rkey: u32,
    /// The kernel destroys neither a region nor a QP while a window is bound to it.
    bound_to: Option<[Arc<Object>; 2]>,
}

impl<P: Provider> Pd<P> {
    /// Allocates a memory window of type 2.
    ///
    /// It corresponds to `ibv_alloc_mw` in C.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device has no such windows, or the
    /// kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    #[doc(alias = "ibv_alloc_mw")]
    pub fn alloc_mw(&self) -> Result<Mw> {
        let type_2 = DeviceFlags::MEMORY_WINDOWS_2A | DeviceFlags::MEMORY_WINDOWS_2B;
        if !self.device().attr().flags.intersects(type_2) {
            return Err(Error::unsupported("allocate a memory window", "the device has none"));
        }
        let keys =
            self.object.control().alloc_mw(self.id).map_err(|error| self.object.confirm(error))?;
        let object = self.object.child(ObjectKind::Mw, keys.handle, Vec::new());
        Ok(Mw { object, rkey: keys.rkey, bound_to: None })
    }
}

impl Mw {
    /// Prepares to open `range` of `mr` to the peer of `qp`, under a new key. Post the result on
    /// that QP with [`Request::bind`](crate::Request::bind), after any earlier key of the window
    /// has been invalidated.
    ///
    /// The window keeps the region and the QP alive until it is bound again or dropped.
    ///
    /// It corresponds to `ibv_inc_rkey` in C.
    ///
    /// # Panics
    ///
    /// If the range is outside the region.
    #[track_caller]
    #[doc(alias = "ibv_inc_rkey")]
    pub fn binding(
        &mut self,
        qp: &QpHandle,
        mr: &Mr,
        range: impl RangeBounds<usize>,
        access: Access,
    ) -> Binding {
        let range = mr.within(range);
        let old_rkey = self.rkey;
        // The low byte is ours to choose; the rest names the window.
        self.rkey = old_rkey & !0xff | old_rkey.wrapping_add(1) & 0xff;
        self.bound_to = Some([mr.object.clone(), qp.object.clone()]);
        Binding {
            window: Remote { addr: mr.remote().offset(range.start as u64).addr, rkey: self.rkey },
            len: range.len() as u64,
            access: access & Access::REMOTE,
            lkey: mr.lkey(),
            old_rkey,
        }
    }
}
