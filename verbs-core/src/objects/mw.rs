//! Memory windows: keys to a part of a region that can be given and taken back on the data path.

use std::ops::RangeBounds;
use std::sync::Arc;

use super::{Mr, Object, Pd, QpHandle};
use crate::contract::Provider;
use crate::values::{Access, Binding, DeviceFlags, Error, ObjectKind, Remote, Result};

/// A memory window of type 2. It is bound by a request on a QP, and serves that QP's peer alone.
#[derive(Debug)]
pub struct Mw {
    _object: Arc<Object>,
    rkey: u32,
    /// The kernel destroys neither a region nor a QP while a window is bound to it.
    bound_to: Option<[Arc<Object>; 2]>,
}

impl<P: Provider> Pd<P> {
    /// Allocates a memory window.
    pub fn alloc_mw(&self) -> Result<Mw> {
        let type_2 = DeviceFlags::MEMORY_WINDOWS_2A | DeviceFlags::MEMORY_WINDOWS_2B;
        if !self.device().attr().flags.intersects(type_2) {
            return Err(Error::unsupported("allocate a memory window", "the device has none"));
        }
        let keys = self.object.control().alloc_mw(self.id)?;
        let object = self.object.child(ObjectKind::Mw, keys.handle, Vec::new());
        Ok(Mw { _object: object, rkey: keys.rkey, bound_to: None })
    }
}

impl Mw {
    /// Prepares to open `range` of `mr` to the peer of `qp`, under a new key. Post the result on
    /// that QP with [`Request::bind`](crate::Request::bind), once any earlier key is invalidated.
    ///
    /// The window keeps the region and the QP until it is bound anew or dropped.
    ///
    /// # Panics
    ///
    /// If the range is outside the region.
    #[track_caller]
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
