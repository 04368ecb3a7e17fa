//! Changing a region that exists: registering it again, and bringing its pages in.

use std::mem;
use std::ops::RangeBounds;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Mr, Source};
use crate::contract::Provider;
use crate::objects::Pd;
use crate::values::{Access, Error, ErrorKind, Hold, MrChange, MrSpec, Prefetch, Result};

const REREGISTER: &str = "register memory again";

impl<P: Provider> Pd<P> {
    /// Gives a region another access, and moves it to this PD if it is in another. It keeps its
    /// memory and its iova. Its keys may change, so no request may be using it, and peers need its
    /// new [`remote`](Mr::remote).
    ///
    /// It corresponds to `ibv_rereg_mr` in C.
    ///
    /// # Errors
    ///
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the driver cannot do it, for a dma-buf,
    ///   and for turning on-demand paging on or off.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the region is another `Device`'s, or is
    ///   read-only and `access` allows writes.
    /// - [`Busy`](crate::ErrorKind::Busy) while a window depends on it.
    /// - [`PermissionDenied`](crate::ErrorKind::PermissionDenied) if `access` allows writes, and
    ///   the kernel has pinned the pages only for reading.
    ///
    /// These leave the region as it was. After any other refusal by the kernel its keys may no
    /// longer work, but its bytes can still be read.
    #[doc(alias = "ibv_rereg_mr")]
    pub fn reregister(&self, mr: &mut Mr, access: Access) -> Result<()> {
        let source = self.changeable(mr)?;
        if access.contains(Access::ON_DEMAND) != mr.access.contains(Access::ON_DEMAND) {
            let cause = "on-demand paging can be turned on or off only with new memory";
            return Err(Error::unsupported(REREGISTER, cause));
        }
        let spec = self.mr(mr.size, access).iova(mr.iova).spec(source)?;
        self.change(mr, &spec, false).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => {
                error.with_cure("register it with LOCAL_WRITE from the start")
            }
            _ => error,
        })
    }

    /// Does the same as [`reregister`](Self::reregister), and makes the region cover the `size`
    /// bytes at `start`, which requests then name by their addresses. If the region had memory of
    /// its own, that is freed.
    ///
    /// # Errors
    ///
    /// Those of [`reregister`](Self::reregister) and of [`register_mr`](Self::register_mr).
    ///
    /// # Safety
    ///
    /// The contract of [`register_mr`](Self::register_mr) must hold for the new memory, even if this
    /// fails. That for the old memory ends only if this succeeds.
    pub unsafe fn reregister_memory(
        &self,
        mr: &mut Mr,
        start: NonNull<u8>,
        size: usize,
        access: Access,
    ) -> Result<()> {
        self.changeable(mr)?;
        let spec = self.mr(size, access).spec(Source::Writable(start))?;
        self.change(mr, &spec, true).map_err(|error| error.while_pinning(size))?;
        (mr.start, mr.source) = (Some(start), Some(Source::Writable(start)));
        (mr.iova, mr.size) = (spec.iova, size);
        mr.memory.take().iter().for_each(|old| mr.object.release(old));
        Ok(())
    }

    fn changeable(&self, mr: &Mr) -> Result<Source<'static>> {
        if !mr.object.shares_context_with(&self.object) {
            return Err(Error::invalid(REREGISTER, "the region comes from another `Device`"));
        }
        if Arc::strong_count(&mr.object) > 1 {
            let busy = Error::new(ErrorKind::Busy, REREGISTER, "another object depends on it");
            return Err(busy.with_cure("drop the windows that were bound to it"));
        }
        mr.source.ok_or_else(|| Error::unsupported(REREGISTER, "the region is a dma-buf"))
    }

    fn change(&self, mr: &mut Mr, spec: &MrSpec<'_>, new_memory: bool) -> Result<()> {
        let new_pd = !Arc::ptr_eq(&mr.pd, &self.object);
        let change = MrChange { handle: mr.object.handle(), new_pd, new_memory };
        let keys = self.object.control().reregister(change, spec);
        let keys = keys.map_err(|error| self.object.confirm(error))?;
        (mr.lkey, mr.rkey, mr.access) = (keys.lkey, keys.rkey, spec.access);
        if new_pd {
            let old = mem::replace(&mut mr.pd, self.object.clone());
            mr.object.keep(self.object.clone());
            mr.object.release(&(old as Hold));
        }
        Ok(())
    }
}

impl Mr {
    /// Brings in the pages of a range of an [on-demand](Access::ON_DEMAND) region and waits for
    /// them, so that the device need not stop for each. The kernel may take them away again.
    ///
    /// It corresponds to `ibv_advise_mr` in C.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the region is pinned, or is to be written
    /// and does not allow that. [`Unsupported`](crate::ErrorKind::Unsupported) if the driver does
    /// not prefetch, and [`Os`](crate::ErrorKind::Os) if some of the range is not mapped.
    ///
    /// # Panics
    ///
    /// If the range is outside the region.
    #[track_caller]
    #[doc(alias = "ibv_advise_mr")]
    pub fn prefetch(&self, range: impl RangeBounds<usize>, purpose: Prefetch) -> Result<()> {
        const PREFETCH: &str = "prefetch memory";
        /// An SGE is shorter than 2 GiB.
        const STEP: usize = 1 << 30;
        let range = self.within(range);
        if !self.access.contains(Access::ON_DEMAND) {
            return Err(Error::invalid(PREFETCH, "the region is pinned, and not paged on demand"));
        }
        if purpose == Prefetch::ForWriting && !self.access.contains(Access::LOCAL_WRITE) {
            return Err(Error::invalid(PREFETCH, "the device may not write to the region"));
        }
        range.clone().step_by(STEP).try_for_each(|start| {
            let part = self.sge(start..range.end.min(start + STEP));
            let fetched = self.object.control().prefetch(self.pd.handle(), part, purpose);
            fetched.map_err(|error| self.object.confirm(error))
        })
    }
}
