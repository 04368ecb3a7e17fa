//! Registered memory, cut into buffers.

use std::cell::UnsafeCell;
use std::future::poll_fn;
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::{fmt, iter};

use super::buffer::{Buffer, Header, new_header};
use super::region::check_paging;
use crate::contract::Provider;
use crate::objects::{AsKernelObject, KernelObject, Mr, Pd};
use crate::values::shared::{AtomicPtr, Counted};
use crate::values::{Access, Apart, Error, ErrorKind, Result, lock};

const CREATE: &str = "create a pool";

/// A buffer starts on a cache line, so that the device and the CPU never share one.
const ALIGNMENT: usize = 64;

/// In place of the list of returned buffers, once nobody can take them.
const CLOSED: *mut Header = ptr::without_provenance_mut(1);
/// In place of that list while it is empty, and a task waits for it not to be.
const AWAITED: *mut Header = ptr::without_provenance_mut(3);

/// Both are odd, and no header's address is.
#[inline(always)]
fn is_marker(top: *mut Header) -> bool {
    top.addr() % 2 == 1
}

#[inline(always)]
fn unless_awaited(top: *mut Header) -> *mut Header {
    if top == AWAITED { ptr::null_mut() } else { top }
}

/// A set of buffers of one size, which are registered for local use only.
///
/// The pool has one owner, who takes buffers without a lock. A buffer comes back when it is
/// dropped, on any thread. The memory is freed when the pool and all its buffers have been dropped.
///
/// # Examples
///
/// ```
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// let mut pool = pd.pool(2, 4096)?;
/// let mut buffer = pool.copy(b"hello")?;
/// buffer.extend_from_slice(b", world");
/// assert_eq!((&buffer[..], pool.available()), (&b"hello, world"[..], 1));
/// drop(buffer);
/// assert_eq!(pool.available(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pool {
    /// The buffers that only we can reach.
    free: *mut Header,
    store: Counted<Store>,
}

/// Each header holds one strong count of this, until it comes back to a closed pool.
pub(super) struct Store {
    /// A stack that any thread pushes on, and that the pool takes whole.
    returned: Apart<AtomicPtr<Header>>,
    headers: Box<[UnsafeCell<Header>]>,
    waiter: Mutex<Option<Waker>>,
    region: Mr,
}

// SAFETY: a header is used only by whoever holds its buffer, or the list that it is on.
unsafe impl Send for Store {}
// SAFETY: the list of returned headers is atomic, and a header has one user at a time.
unsafe impl Sync for Store {}
// SAFETY: `free` is followed only through `&mut self`.
unsafe impl Send for Pool {}
// SAFETY: a shared reference only reads lists that change through `&mut self` or by a push.
unsafe impl Sync for Pool {}

/// The error that all of a pool's buffers are in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exhausted;

impl fmt::Display for Exhausted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("all of the pool's buffers are in use; poll for some, or make it larger")
    }
}

impl std::error::Error for Exhausted {}

impl From<Exhausted> for Error {
    fn from(error: Exhausted) -> Self {
        Self::new(ErrorKind::Busy, "take a buffer", error.to_string())
    }
}

impl<P: Provider> Pd<P> {
    /// Allocates and registers a pool of `buffers` buffers of `capacity` bytes each.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if either number is 0, a buffer would have
    /// 2 GiB or more, or the whole is more than the device allows.
    /// [`LockedMemory`](crate::ErrorKind::LockedMemory) if it exceeds the limit on locked memory.
    pub fn pool(&self, buffers: usize, capacity: usize) -> Result<Pool> {
        self.pool_with(buffers, capacity, Access::LOCAL_WRITE)
    }

    /// Does the same as [`pool`](Self::pool), and registers it with `access`, which may have
    /// [`Access::RELAXED_ORDERING`] and [`Access::ON_DEMAND`].
    ///
    /// # Errors
    ///
    /// The same as [`pool`](Self::pool), and [`InvalidInput`](crate::ErrorKind::InvalidInput) if
    /// `access` would open it to peers or to windows.
    pub fn pool_with(&self, buffers: usize, capacity: usize, access: Access) -> Result<Pool> {
        if access.intersects(Access::REMOTE | Access::BIND_WINDOWS)
            || !Access::KNOWN.contains(access)
        {
            return Err(Error::invalid(
                CREATE,
                format!("a pool is closed to peers, so not {access:?}"),
            )
            .with_cure("give peers a region"));
        }
        check_paging(self, access)?;
        if buffers == 0 || !(1..1 << 31).contains(&capacity) {
            let cause = format!(
                "it needs buffers of at least 1 byte and less than 2 GiB, not {buffers} of {capacity}"
            );
            return Err(Error::invalid(CREATE, cause));
        }
        let stride = capacity.next_multiple_of(ALIGNMENT);
        let region =
            self.alloc_mr_with(buffers.saturating_mul(stride), access | Access::LOCAL_WRITE)?;
        let start = region.as_ptr().expect("the region is our own memory");
        let header = |nth| {
            // SAFETY: the region has room for them all.
            let bytes = unsafe { start.add(nth * stride) };
            UnsafeCell::new(new_header(bytes, capacity as u32, region.lkey(), self.name))
        };
        let headers = (0..buffers).map(header).collect();
        let returned = Apart(AtomicPtr::default());
        let store = Counted::new(Store { returned, headers, waiter: Mutex::default(), region });
        let mut free = ptr::null_mut();
        for header in store.headers.iter().rev().map(UnsafeCell::get) {
            // SAFETY: nobody else has the headers yet.
            unsafe { ((*header).store, (*header).next) = (Counted::into_raw(store.clone()), free) };
            free = header;
        }
        Ok(Pool { free, store })
    }
}

impl Pool {
    /// Takes a buffer, whose length and id are 0.
    ///
    /// # Errors
    ///
    /// [`Exhausted`] if all the buffers are in use.
    #[inline]
    pub fn take(&mut self) -> Result<Buffer, Exhausted> {
        if self.free.is_null() {
            self.free =
                unless_awaited(self.store.returned.0.swap(ptr::null_mut(), Ordering::Acquire));
        }
        let header = NonNull::new(self.free).ok_or(Exhausted)?;
        // SAFETY: a header on our list is ours, and leaves the list here.
        unsafe {
            self.free = header.as_ref().next;
            Ok(Buffer::issue(header))
        }
    }

    /// Takes a buffer, and waits for one to be dropped if all are in use. It works on any runtime,
    /// and dropping the future loses nothing.
    pub async fn take_async(&mut self) -> Buffer {
        poll_fn(|task| self.poll_take(task)).await
    }

    pub(crate) fn poll_take(&mut self, task: &Context<'_>) -> Poll<Buffer> {
        loop {
            if let Ok(buffer) = self.take() {
                return Poll::Ready(buffer);
            }
            *lock(&self.store.waiter) = Some(task.waker().clone());
            let returned = &self.store.returned.0;
            // Release, so that whoever finds the marker also finds the task.
            let marked = returned.compare_exchange(
                ptr::null_mut(),
                AWAITED,
                Ordering::Release,
                Ordering::Relaxed,
            );
            if marked.is_ok() {
                return Poll::Pending;
            }
        }
    }

    /// Takes a buffer, and copies `bytes` into it.
    ///
    /// # Errors
    ///
    /// [`Exhausted`] if all the buffers are in use.
    ///
    /// # Panics
    ///
    /// If they do not fit.
    #[inline]
    #[track_caller]
    pub fn copy(&mut self, bytes: &[u8]) -> Result<Buffer, Exhausted> {
        let mut buffer = self.take()?;
        buffer.extend_from_slice(bytes);
        Ok(buffer)
    }

    /// Returns how many buffers could be taken now. This counts them one by one.
    pub fn available(&self) -> usize {
        let returned = unless_awaited(self.store.returned.0.load(Ordering::Acquire));
        // SAFETY: headers leave these lists only through `&mut self`.
        unsafe { list(self.free).chain(list(returned)) }.count()
    }
}

/// The headers from `first` on. Each one's link is read before it is yielded.
///
/// # Safety
///
/// Nobody may change a header that has not been yielded yet.
unsafe fn list(mut first: *mut Header) -> impl Iterator<Item = NonNull<Header>> {
    iter::from_fn(move || {
        let header = NonNull::new(first)?;
        // SAFETY: the caller lets nobody change a header before it is yielded, and this one has not
        // been.
        first = unsafe { header.as_ref() }.next;
        Some(header)
    })
}

/// Returns a header to its pool or, if that is gone, lets go of the pool's memory.
///
/// # Safety
///
/// The header must be the caller's, who does not use it again.
#[inline]
pub(super) unsafe fn give_back(header: NonNull<Header>) {
    // SAFETY: the header's count keeps the store until the push succeeds, and nothing of either is
    // touched after that.
    unsafe {
        let store = header.as_ref().store;
        let returned = &(*store).returned.0;
        let pushed = returned.fetch_update(Ordering::Release, Ordering::Relaxed, |top| {
            (*header.as_ptr()).next = top;
            (!is_marker(top)).then_some(header.as_ptr())
        });
        if pushed.is_err() {
            give_back_past_marker(header);
        }
    }
}

/// # Safety
///
/// As for [`give_back`].
#[cold]
#[inline(never)]
unsafe fn give_back_past_marker(header: NonNull<Header>) {
    // SAFETY: the header's count keeps the store until the push, and our own count after it.
    unsafe {
        let store = header.as_ref().store;
        Counted::increment_strong_count(store);
        let store = Counted::from_raw(store);
        let pushed = store.returned.0.fetch_update(Ordering::AcqRel, Ordering::Relaxed, |top| {
            (*header.as_ptr()).next = unless_awaited(top);
            (top != CLOSED).then_some(header.as_ptr())
        });
        match pushed {
            Err(_) => Counted::decrement_strong_count(Counted::as_ptr(&store)),
            Ok(_) => { lock(&store.waiter).take() }.into_iter().for_each(Waker::wake),
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let returned = unless_awaited(self.store.returned.0.swap(CLOSED, Ordering::Acquire));
        // SAFETY: both lists are ours alone now.
        for header in unsafe { list(self.free).chain(list(returned)) } {
            // SAFETY: the header is ours, and is never used again.
            unsafe { give_back(header) };
        }
    }
}

impl AsKernelObject for Pool {
    fn kernel_object(&self) -> KernelObject {
        self.store.region.kernel_object()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("buffers", &self.store.headers.len()).finish_non_exhaustive()
    }
}
