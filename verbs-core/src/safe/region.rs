//! Large registered memory, of which requests name parts.

use std::any::{Any, TypeId};
use std::mem::ManuallyDrop;
use std::ops::{Deref, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, slice};

use crate::contract::Provider;
use crate::objects::{AsKernelObject, KernelObject, Mr, Object, Pd, Source};
use crate::values::{
    Access, Error, ErrorKind, Hold, ObjectId, OdpOperations, QpType, Result, Sge,
    drop_outside_locks,
};

const REGISTER: &str = "register memory";

/// Registered memory of any size, whose [parts](Self::part) safe requests send from and receive into
/// without a copy. Any number of requests, on any QPs of its PD, may name the same bytes.
///
/// It dereferences to its [`Mr`], which has its size, its [`Remote`](crate::Remote), and `read`. It
/// is lent as a slice only while nothing else can write to it. To share it among tasks, put it in an
/// `Arc`. Dropping it frees nothing that a request still uses.
///
/// # Examples
///
/// ```
/// use verbs_core::Access;
/// use verbs_core::safe::Request;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut cq = device.cq(256).safe().create()?;
/// # let new = || pd.rc_qp(cq.handle()).create();
/// # let (mut qp, _peer) = new()?.connect_pair(new()?)?;
/// let source = pd.read_only_region(vec![7; 1 << 20], Access::empty())?;
/// let target = pd.region(vec![0; 1 << 20], Access::REMOTE_WRITE)?;
///
/// // An empty buffer stands for each request, and comes back with its completion.
/// let mut tickets = pd.pool(16, 1)?;
/// for start in (0..1 << 20).step_by(1 << 16) {
///     let request = Request::write(tickets.take()?, target.remote().offset(start as u64));
///     qp.send_queue().post(request.with_parts(&[source.part(start..start + (1 << 16))]))?;
/// }
/// # simulator.step();
/// assert_eq!(cq.poll(16, |outcome, _ticket| assert!(outcome.is_ok()))?, 16);
/// assert_eq!(target.into_memory::<Vec<u8>>().unwrap(), source.as_slice().unwrap());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Region {
    mr: Mr,
    /// No other region has had it. It is 0 if the process has used them all up.
    pub(super) tag: u32,
    /// The length and the tag in an empty buffer that keeps it. Without a tag, no buffer has these.
    pub(super) ticket: [u32; 2],
    pub(super) lease: Arc<Lease>,
    /// What the caller handed over. The registration holds it too.
    owner: Option<Arc<Owner>>,
    /// Whether the CPU and the local device may write to it.
    pub(super) is_mutable: bool,
    is_written_by_peers: bool,
}

/// What a request's buffer keeps of a region.
#[derive(Debug)]
pub(super) struct Lease {
    pub(super) pd: ObjectId,
    _registration: Arc<Object>,
}

/// A box that is not touched until it is dropped or given back, since its bytes are borrowed.
struct Owner(NonNull<dyn Any + Send>, TypeId);

// SAFETY: it owns a value that is `Send`.
unsafe impl Send for Owner {}
// SAFETY: a shared reference gives no access to the value.
unsafe impl Sync for Owner {}

impl Owner {
    fn new<T: Send + 'static>(memory: T) -> (Arc<Self>, NonNull<T>) {
        let memory = NonNull::from(Box::leak(Box::new(memory)));
        (Arc::new(Self(memory, TypeId::of::<T>())), memory)
    }

    fn into_box(self) -> Box<dyn Any + Send> {
        // SAFETY: the pointer is that of a box, and `self` is not dropped.
        unsafe { Box::from_raw(ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the pointer is that of a box, and the memory has been deregistered.
        drop_outside_locks(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A range of a [`Region`], as [`Request::with_parts`](super::Request::with_parts) takes it.
#[derive(Clone, Copy, Debug)]
pub struct Part<'r> {
    pub(super) sge: Sge,
    pub(super) region: &'r Region,
}

impl Part<'_> {
    /// The most parts that one request can have.
    pub const MOST: usize = 6;
}

impl<P: Provider> Pd<P> {
    /// Allocates a region of `size` zeroes, which requests may send from and receive into, and peers
    /// may reach as far as `access` says.
    ///
    /// # Errors
    ///
    /// The same as [`alloc_mr_with`](Self::alloc_mr_with), and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `access` has a flag that is not named.
    pub fn alloc_region(&self, size: usize, access: Access) -> Result<Region> {
        let access = known(self, access | Access::LOCAL_WRITE)?;
        Ok(Region::new(self, self.alloc_mr_with(size, access)?, None, access, true))
    }

    /// Does the same as [`alloc_region`](Self::alloc_region) with memory that the caller hands over,
    /// such as a `Vec<u8>` or a mapped file. [`Region::into_memory`] gives it back.
    ///
    /// Before Linux 5.13, the process must not fork while the region exists.
    ///
    /// # Errors
    ///
    /// The same as [`alloc_region`](Self::alloc_region). The memory can then be
    /// [recovered](Error::recover).
    pub fn region<T: AsMut<[u8]> + Send + 'static>(
        &self,
        memory: T,
        access: Access,
    ) -> Result<Region> {
        let (owner, mut memory) = Owner::new(memory);
        // SAFETY: the box is ours, and nothing else of it is used for as long as these bytes are.
        let bytes = NonNull::from(unsafe { memory.as_mut() }.as_mut());
        self.adopt(owner, bytes, known(self, access | Access::LOCAL_WRITE), true)
    }

    /// Does the same as [`region`](Self::region) for memory that nobody may write, such as an
    /// `Arc<[u8]>` or a file that is mapped read-only. It can always be read as a slice.
    ///
    /// # Errors
    ///
    /// The same as [`region`](Self::region), and [`InvalidInput`](crate::ErrorKind::InvalidInput) if
    /// `access` allows writes or windows.
    pub fn read_only_region<T: AsRef<[u8]> + Send + 'static>(
        &self,
        memory: T,
        access: Access,
    ) -> Result<Region> {
        let (owner, memory) = Owner::new(memory);
        // SAFETY: the box is ours, and nothing else of it is used for as long as these bytes are.
        let bytes = NonNull::from(unsafe { memory.as_ref() }.as_ref());
        self.adopt(owner, bytes, without_writes(self, access), false)
    }

    fn adopt(
        &self,
        owner: Arc<Owner>,
        bytes: NonNull<[u8]>,
        access: Result<Access>,
        is_mutable: bool,
    ) -> Result<Region> {
        let source = source(bytes.cast(), is_mutable);
        let register = |access| {
            let owner: Hold = owner.clone();
            Ok((self.mr(bytes.len(), access).create(source, Some(owner))?, access))
        };
        match access.and_then(register) {
            Ok((mr, access)) => Ok(Region::new(self, mr, Some(owner), access, is_mutable)),
            Err(error) => Err(Arc::into_inner(owner)
                .into_iter()
                .map(Owner::into_box)
                .fold(error, Error::sparing)),
        }
    }
}

fn source(start: NonNull<u8>, is_mutable: bool) -> Source<'static> {
    if is_mutable { Source::Writable(start) } else { Source::ReadOnly(start) }
}

fn without_writes<P: Provider>(pd: &Pd<P>, access: Access) -> Result<Access> {
    match access.allows_writes() {
        true => Err(Error::invalid(REGISTER, format!("a read-only region cannot have {access:?}"))),
        false => known(pd, access),
    }
}

/// A flag that we do not know might let somebody write.
fn known<P: Provider>(pd: &Pd<P>, access: Access) -> Result<Access> {
    check_paging(pd, access)?;
    let unknown = access.difference(Access::KNOWN).bits();
    let cause = || format!("the safe level does not know the access flags {unknown:#x}");
    if unknown == 0 { Ok(access) } else { Err(Error::invalid(REGISTER, cause())) }
}

/// rxe puts the bytes of a transfer at the start of such a page, where they may be somebody else's.
pub(super) fn check_paging<P: Provider>(pd: &Pd<P>, access: Access) -> Result<()> {
    let transfers = OdpOperations::READ | OdpOperations::WRITE;
    let odp = pd.device().attr().odp.map(|odp| odp.operations(QpType::Rc));
    if access.contains(Access::ON_DEMAND) && !odp.is_some_and(|odp| odp.contains(transfers)) {
        let cause = "the device has no on-demand paging for reads and writes";
        return Err(Error::unsupported(REGISTER, cause));
    }
    Ok(())
}

impl Region {
    fn new<P>(
        pd: &Pd<P>,
        mr: Mr,
        owner: Option<Arc<Owner>>,
        access: Access,
        is_mutable: bool,
    ) -> Self {
        let lease = Lease { pd: pd.name, _registration: mr.object.clone() };
        let peers_write = Access::REMOTE_WRITE | Access::REMOTE_ATOMIC | Access::BIND_WINDOWS;
        let is_written_by_peers = access.intersects(peers_write);
        let tag = u32::try_from(ObjectId::unique().raw()).unwrap_or(0);
        let ticket = if tag == 0 { [u32::MAX; 2] } else { [0, tag] };
        Self { mr, tag, ticket, lease: Arc::new(lease), owner, is_mutable, is_written_by_peers }
    }

    /// Returns the bytes in `range` as a part of a request.
    ///
    /// # Panics
    ///
    /// If the range is outside the region, or 2 GiB or more long: no message is.
    #[inline]
    #[track_caller]
    pub fn part(&self, range: impl RangeBounds<usize>) -> Part<'_> {
        Part { sge: self.mr.sge(range), region: self }
    }

    /// Returns its bytes, if it is a [read-only region](Pd::read_only_region).
    pub fn as_slice(&self) -> Option<&[u8]> {
        let start = self.mr.as_ptr().filter(|_| !self.is_mutable)?;
        // SAFETY: its owner lent the bytes as shared, and no device may write to them.
        Some(unsafe { slice::from_raw_parts(start.as_ptr(), self.mr.size()) })
    }

    /// Returns its bytes for changing, unless it is read-only, peers may write to it, or it is in
    /// use. It is in use until the buffer of each request that named it has returned to its pool.
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        let is_ours = self.is_mutable && !self.is_written_by_peers && self.is_unused();
        let start = self.mr.as_ptr().filter(|_| is_ours)?;
        // SAFETY: no request names the bytes, no peer may write them, and they are initialised.
        Some(unsafe { slice::from_raw_parts_mut(start.as_ptr(), self.mr.size()) })
    }

    /// Copies `bytes` into it at `offset`, even while it is in use. A request that names those bytes
    /// meanwhile may find them partly old and partly new.
    ///
    /// # Panics
    ///
    /// If they do not fit, or it is read-only.
    #[inline]
    #[track_caller]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(self.is_mutable, "the region is read-only");
        self.mr.write(offset, bytes);
    }

    /// Deregisters it, after which no peer can reach it, and returns the memory that was handed over.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) if it is [in use](Self::as_mut_slice), and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it was not made from a `T`. The region can
    /// then be [recovered](Error::recover). [`Os`](crate::ErrorKind::Os) if the kernel does not let
    /// go of the memory, which is then leaked.
    pub fn into_memory<T: 'static>(mut self) -> Result<T> {
        use ErrorKind::{Busy, InvalidInput, Os};
        let error = |kind, cause: &str| Error::new(kind, "take a region's memory back", cause);
        // A window or a `KernelObject` holds the registration, as we and our lease do.
        if !self.is_unused() || Arc::strong_count(&self.mr.object) > 2 {
            let busy =
                error(Busy, "a request, a window, an alias or a kernel object still uses it");
            return Err(busy
                .with_cure("drop those, and the buffers of its requests")
                .sparing(Box::new(self)));
        }
        if self.owner.as_ref().is_none_or(|owner| owner.1 != TypeId::of::<T>()) {
            return Err(
                error(InvalidInput, "it was not made from that type").sparing(Box::new(self))
            );
        }
        drop((self.mr, self.lease));
        let memory =
            self.owner.and_then(Arc::into_inner).and_then(|it| it.into_box().downcast().ok());
        memory.map(|memory| *memory).ok_or_else(|| error(Os, "the kernel has not deregistered it"))
    }

    /// The result keeps `hold`, and must not let the CPU reach the memory.
    pub(super) fn register_again<P: Provider>(
        &self,
        pd: &Pd<P>,
        access: Access,
        hold: Hold,
    ) -> Result<Self> {
        let access = match self.is_mutable {
            true => known(pd, access | Access::LOCAL_WRITE)?,
            false => without_writes(pd, access)?,
        };
        let source = source(self.as_ptr().expect("it is in our memory"), self.is_mutable);
        let mr = pd.mr(self.size(), access).create(source, Some(hold))?;
        Ok(Self::new(pd, mr, None, access, self.is_mutable))
    }

    fn is_unused(&mut self) -> bool {
        Arc::get_mut(&mut self.lease).is_some()
    }
}

impl Deref for Region {
    type Target = Mr;

    #[inline]
    fn deref(&self) -> &Mr {
        &self.mr
    }
}

impl AsKernelObject for Region {
    fn kernel_object(&self) -> KernelObject {
        self.mr.kernel_object()
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("size", &self.size()).finish_non_exhaustive()
    }
}
