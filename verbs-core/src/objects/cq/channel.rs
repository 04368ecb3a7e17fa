//! Sleeping until a completion arrives.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_setfl};

use super::notice::CqShared;
use crate::contract::Control;
use crate::kernel::wait_for;
use crate::values::{Error, ObjectId, Result, lock};

/// A channel on which armed CQs announce completions, so that a thread can sleep in place of
/// polling. Its descriptor is readable while an event is waiting.
///
/// Unlike in C, events need no acknowledgement.
///
/// It corresponds to `ibv_comp_channel` in C.
///
/// # Examples
///
/// ```
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let target = pd.alloc_mr_with(4096, verbs_core::Access::REMOTE_WRITE)?;
/// # let _running = simulator.spawn();
/// let mut channel = device.completion_channel()?;
/// let mut cq = device.cq(256).channel(&channel).create()?;
/// # let new = || pd.rc_qp(cq.handle()).create();
/// # let (mut qp, _peer) = new()?.connect_pair(new()?)?;
/// # unsafe { qp.send_queue().post(verbs_core::Request::write(7, &[], target.remote())) }?;
/// loop {
///     // Arm first, so that a completion between the poll and the wait raises an event.
///     cq.arm()?;
///     if cq.poll(16, |outcome| println!("{outcome:?}"))? != 0 {
///         break;
///     }
///     channel.wait(None)?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "ibv_comp_channel")]
pub struct CompletionChannel {
    pub(crate) shared: Arc<Channel>,
    /// Whether reads block now, which makes an unlimited wait a single system call.
    blocking: bool,
}

pub(crate) struct Channel {
    pub(super) fd: OwnedFd,
    cqs: Mutex<HashMap<ObjectId, Weak<CqShared>>>,
    pub(super) control: Arc<dyn Control>,
}

impl CompletionChannel {
    pub(crate) fn new(control: Arc<dyn Control>) -> Result<Self> {
        let fd = control.create_channel()?;
        Ok(Self {
            shared: Arc::new(Channel { fd, cqs: Mutex::default(), control }),
            blocking: false,
        })
    }

    /// Returns the [`Cq::id`](crate::Cq::id) of the next event, or `None` if none is waiting. That
    /// CQ is no longer armed.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the device has gone.
    pub fn try_next(&mut self) -> Result<Option<ObjectId>> {
        self.set_blocking(false)?;
        self.shared.next()
    }

    /// Waits for the next event and returns its CQ's id, or `None` once `timeout` has passed.
    ///
    /// It corresponds to `ibv_get_cq_event` in C.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the device has gone.
    #[doc(alias = "ibv_get_cq_event")]
    pub fn wait(&mut self, timeout: Option<Duration>) -> Result<Option<ObjectId>> {
        self.set_blocking(timeout.is_none())?;
        wait_for(self.as_fd(), timeout, || self.shared.next())
    }

    fn set_blocking(&mut self, blocking: bool) -> Result<()> {
        if self.blocking != blocking {
            let flags = if blocking { OFlags::empty() } else { OFlags::NONBLOCK };
            fcntl_setfl(self.as_fd(), flags).map_err(|errno| Error::os("read an event", errno))?;
            self.blocking = blocking;
        }
        Ok(())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fd.fmt(f)
    }
}

impl Channel {
    pub(super) fn add(&self, cq: &Arc<CqShared>) {
        let mut cqs = lock(&self.cqs);
        // Sweeping only when the map would grow keeps adding cheap.
        if cqs.len() == cqs.capacity() {
            cqs.retain(|_, cq| cq.strong_count() != 0);
        }
        cqs.insert(cq.id, Arc::downgrade(cq));
    }

    /// Passes over the events of CQs that are gone.
    #[allow(unsafe_code)]
    fn next(&self) -> Result<Option<ObjectId>> {
        // SAFETY: this device made the descriptor.
        while let Some(id) = unsafe { self.control.next_cq_event(self.fd.as_fd()) }? {
            let cq = lock(&self.cqs).get(&id).and_then(Weak::upgrade);
            if let Some(cq) = cq {
                cq.events_read.fetch_add(1, Ordering::Relaxed);
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.fd.as_fd()
    }
}

impl Debug for CompletionChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionChannel").field("fd", &self.shared.fd).finish_non_exhaustive()
    }
}
