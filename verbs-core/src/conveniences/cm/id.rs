//! One identifier of the connection manager: a listener, or one end of a connection.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, mem};

use verbs_abi::linux::v7_2::rdma_ucm_conn_param;

use super::event::Event;
use super::hub::{Hub, Interest};
use crate::kernel::ucma::{Ucma, decode};
use crate::kernel::{DeviceInfo, try_devices};
use crate::values::{Error, Hold, ObjectId, Result, lock};

/// Dropping it ends or rejects its connection.
pub(super) struct Id {
    pub(super) hub: Arc<Hub>,
    pub(super) name: ObjectId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    number: u32,
    /// The QP, while an iWARP driver waits for the peer. Until then, destroying either would block.
    unsettled: Option<AssertUnwindSafe<Hold>>,
    /// Why a connect on another thread failed.
    failure: Option<Error>,
    /// The identifier whose event announces that.
    messenger: Option<u32>,
}

/// The two ends of an identifier, and the local port that they go through.
#[derive(Clone, Debug)]
pub(super) struct Ends {
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    pub(super) device: DeviceInfo,
    pub(super) port: u8,
}

impl Id {
    pub(super) fn create(hub: Arc<Hub>) -> Result<Self> {
        let name = hub.add_owner();
        let number = hub.ucma.create(name).inspect_err(|_| hub.remove_owner(name))?;
        Ok(Self::new(hub, name, number))
    }

    fn new(hub: Arc<Hub>, name: ObjectId, number: u32) -> Self {
        Self { hub, name, state: Mutex::new(State { number, ..State::default() }) }
    }

    /// Takes over the identifier that came to this listener with a request.
    pub(super) fn adopt(&self, number: u32) -> Result<Self> {
        let hub = match self.hub.is_shared {
            true => Ok(self.hub.clone()),
            false => self.ucma().open_another().and_then(|own| {
                own.adopt(self.ucma(), number)?;
                Ok(Hub::new(own, false))
            }),
        };
        let hub = hub.inspect_err(|_| self.ucma().destroy(number))?;
        Ok(Self::new(hub.clone(), hub.add_owner(), number))
    }

    /// Starts again with another of the kernel's identifiers, which resolves only once.
    pub(super) fn renew(&self) -> Result<()> {
        let new = self.ucma().create(self.name)?;
        let old = mem::replace(&mut lock(&self.state).number, new);
        self.ucma().destroy(old);
        Ok(())
    }

    pub(super) fn ucma(&self) -> &Ucma {
        &self.hub.ucma
    }

    pub(super) fn number(&self) -> u32 {
        lock(&self.state).number
    }

    /// The next event, if one is waiting.
    pub(super) fn next_event(&self) -> Result<Option<Event>> {
        let event = self.hub.next_event(self.name)?;
        let mut state = lock(&self.state);
        if event.as_ref().is_some_and(|event| event.kind.settles()) {
            state.unsettled = None;
        }
        state.failure.take().map_or(Ok(event), Err)
    }

    pub(super) fn wait<T>(
        &self,
        timeout: Option<Duration>,
        attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.hub.wait(Interest::Owner(self.name), timeout, attempt)
    }

    /// Keeps `qp` in existence until an iWARP driver has the peer's answer.
    pub(super) fn unsettle(&self, qp: Hold) {
        lock(&self.state).unsettled = Some(AssertUnwindSafe(qp));
    }

    pub(super) fn is_settled(&self) -> bool {
        lock(&self.state).unsettled.is_none()
    }

    /// Connects on another thread. A failure is the error of a later `next_event`.
    pub(super) fn connect_elsewhere(
        self: &Arc<Self>,
        offer: rdma_ucm_conn_param,
        local: SocketAddr,
    ) -> Result<()> {
        let id = Arc::downgrade(self);
        let job = move || {
            let Some(id) = id.upgrade() else { return };
            if let Err(error) = id.ucma().connect(id.number(), offer) {
                id.announce(error, local);
            }
        };
        self.hub.workers.run(job).map_err(|error| {
            Error::os("connect", error).with_cure("raise the limit on threads with `ulimit -u`")
        })
    }

    /// The descriptor must become readable, and only the kernel can make it so. It has no event for
    /// a command that failed, but it has one for resolving our own address, whatever the outcome.
    fn announce(&self, error: Error, local: SocketAddr) {
        let mut state = lock(&self.state);
        state.failure = Some(error);
        state.unsettled = None;
        state.messenger = self.ucma().create(self.name).ok();
        if let Some(messenger) = state.messenger {
            let _ = self.ucma().resolve_address(messenger, None, local, Duration::ZERO);
        }
    }

    pub(super) fn local_address(&self) -> Result<SocketAddr> {
        decode(&self.ucma().route(self.number())?.src_addr)
    }

    pub(super) fn bound_device(&self) -> Result<Option<DeviceInfo>> {
        let route = self.ucma().route(self.number())?;
        // Ports count from 1, and the kernel gives none for an identifier that has no device.
        let find = || device(self.ucma(), route.ibdev_index, u64::from_be(route.node_guid));
        (route.port_num != 0).then(find).transpose()
    }

    pub(super) fn ends(&self) -> Result<Ends> {
        let route = self.ucma().route(self.number())?;
        Ok(Ends {
            local: decode(&route.src_addr)?,
            peer: decode(&route.dst_addr)?,
            device: device(self.ucma(), route.ibdev_index, u64::from_be(route.node_guid))?,
            port: route.port_num,
        })
    }
}

/// The kernel gives no index to a second device, so the devices are listed only for a new one.
fn device(ucma: &Ucma, index: u32, guid: u64) -> Result<DeviceInfo> {
    static LISTED: Mutex<Vec<DeviceInfo>> = Mutex::new(Vec::new());
    let gone = || Error::device_removed("find the connection's device");
    if let Some(simulator) = ucma.simulator() {
        return simulator.device(index).ok_or_else(gone);
    }
    let by_guid = |info: &&DeviceInfo| info.node_guid() == Some(guid);
    let by_both = |info: &&DeviceInfo| by_guid(info) && info.index.is_none_or(|it| it == index);
    let mut listed = lock(&LISTED);
    if let Some(known) = listed.iter().find(by_both).filter(|known| known.index.is_some()) {
        return Ok(known.clone());
    }
    *listed = try_devices()?;
    // Devices may share a GUID, and an old kernel gives no index.
    let found = listed.iter().find(by_both).or_else(|| listed.iter().find(by_guid));
    found.cloned().ok_or_else(gone)
}

impl Drop for Id {
    fn drop(&mut self) {
        self.hub.remove_owner(self.name);
        let State { number, unsettled, messenger, .. } = mem::take(&mut *lock(&self.state));
        if unsettled.is_none() && !self.hub.is_shared {
            return;
        }
        let must_wait = unsettled.is_some();
        let leftovers =
            Leftovers { ucma: self.hub.ucma.clone(), number, messenger, _qp: unsettled };
        if must_wait {
            // With no thread to be had, the job is dropped here, which does the same.
            let _ = self.hub.workers.run(move || drop(leftovers));
        }
    }
}

/// Destroys identifiers when it is dropped, and only then lets go of their QP.
struct Leftovers {
    ucma: Arc<Ucma>,
    number: u32,
    messenger: Option<u32>,
    _qp: Option<AssertUnwindSafe<Hold>>,
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        self.messenger.into_iter().chain([self.number]).for_each(|id| self.ucma.destroy(id));
    }
}

impl AsFd for Id {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.hub.ucma.as_fd()
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
