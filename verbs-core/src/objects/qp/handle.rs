//! What the two halves of a QP have in common.

use std::fmt::{self, Debug};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rustix::io::Errno;

use super::steering::Groups;
use crate::contract::QpProfile;
use crate::objects::cq::notice::{CqShared, Reservations, Retired};
use crate::objects::{Device, Object};
use crate::values::{
    Access, Ece, Error, ErrorKind, GidChoice, GidEntry, ObjectId, QpCaps, QpChange, QpState,
    QpType, Result, lock,
};

/// The part of a QP that both its queues share: its identity, its limits, and the calls that need
/// neither queue. A [`Qp`](crate::Qp) dereferences to it.
pub struct QpHandle {
    pub(crate) object: Arc<Object>,
    pub(super) generation: Mutex<Arc<Generation>>,
    pub(super) id: ObjectId,
    pub(crate) pd: ObjectId,
    pub(super) number: u32,
    pub(super) qp_type: QpType,
    pub(super) caps: QpCaps,
    pub(super) profile: QpProfile,
    pub(super) port: u8,
    /// For sends, and for receives.
    pub(super) cqs: [Arc<CqShared>; 2],
    pub(super) groups: OnceLock<Arc<Groups>>,
    pub(super) reservations: Arc<Reservations>,
    pub(super) has_srq: bool,
    /// It comes after `object`, so that it finds that unshared if nobody else has it.
    pub(super) retired: Option<Arc<Retired>>,
}

/// A QP from its creation or last reset until its next reset or its drop.
#[derive(Debug)]
pub(crate) struct Generation(Mutex<Life>);

#[derive(Debug)]
struct Life {
    qp: Option<Arc<Object>>,
    was_flushed: bool,
    watcher: Option<Weak<dyn FlushWatcher>>,
}

/// Whoever must hear that a [`Flusher`] has flushed a QP.
pub(crate) trait FlushWatcher: Send + Sync {
    fn was_flushed(&self);
}

impl Generation {
    pub(super) fn new(qp: &Arc<Object>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Life { qp: Some(qp.clone()), was_flushed: false, watcher: None })))
    }

    /// Waits for a flush that is under way, so that none can hit a later generation.
    fn end(&self) {
        lock(&self.0).qp.take();
    }

    fn flush(&self) -> Result<bool> {
        let mut life = lock(&self.0);
        let Some(qp) = &life.qp else { return Ok(false) };
        let flushed = qp.control().modify_qp(qp.handle(), &QpChange::to(QpState::Error));
        flushed.map_err(|error| qp.confirm(error))?;
        life.was_flushed = true;
        let watcher = life.watcher.take();
        drop(life);
        watcher.and_then(|watcher| watcher.upgrade()).inspect(|watcher| watcher.was_flushed());
        Ok(true)
    }
}

/// The right to flush a QP, which [`QpHandle::flusher`] returns. It does not keep the QP alive.
#[derive(Clone, Debug)]
pub struct Flusher(Weak<Generation>);

impl Flusher {
    /// Does the same as [`QpHandle::flush`], unless the QP has been reset or dropped since this was
    /// made. Returns whether it did.
    ///
    /// # Errors
    ///
    /// The same as [`QpHandle::flush`].
    pub fn flush(&self) -> Result<bool> {
        self.0.upgrade().map_or(Ok(false), |qp| qp.flush())
    }
}

/// What the builder was told that matters after creation.
#[derive(Debug)]
pub(super) struct Settings {
    pub(super) pkey_index: u16,
    pub(super) qkey: Option<u32>,
    pub(super) access: Access,
    pub(super) gid: GidChoice,
    pub(super) psn: Option<u32>,
}

pub(super) const PSN_MASK: u32 = 0xff_ffff;

/// What the peer is told of a QP, and so must hold until the QP is reset.
#[derive(Debug)]
pub(super) struct Identity {
    pub(super) psn: u32,
    /// Its index may change, so it is looked up again at each use.
    pub(super) source: Option<GidEntry>,
}

impl Identity {
    /// A random start keeps a late packet of an earlier connection from being taken as new.
    pub(super) fn new(settings: &Settings) -> Self {
        let random = || RandomState::new().hash_one(()) as u32 & PSN_MASK;
        Self { psn: settings.psn.unwrap_or_else(random), source: None }
    }
}

#[derive(Debug)]
pub(super) struct Shared<P> {
    pub(super) handle: QpHandle,
    pub(super) settings: Settings,
    pub(super) device: Device<P>,
    pub(super) identity: Mutex<Identity>,
}

impl QpHandle {
    /// Returns the QP number, by which peers and completions name it.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Returns the id by which asynchronous events name the QP.
    pub fn id(&self) -> ObjectId {
        self.id
    }

    /// Returns the QP's type.
    pub fn qp_type(&self) -> QpType {
        self.qp_type
    }

    /// Returns the port that it uses.
    pub fn port(&self) -> u8 {
        self.port
    }

    /// Returns the sizes and the offloads that this QP really has.
    pub fn caps(&self) -> &QpCaps {
        &self.caps
    }

    /// Queries the QP's current state, which shows whether it has failed.
    ///
    /// It corresponds to `ibv_query_qp` in C.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    #[doc(alias = "ibv_query_qp")]
    pub fn state(&self) -> Result<QpState> {
        self.object.control().qp_state(self.object.handle())
    }

    /// Returns the options for enhanced connection establishment that the device offers. Once the
    /// QP has been connected after [`set_ece`](crate::Qp::set_ece), they are those that it has accepted.
    ///
    /// It corresponds to `ibv_query_ece` in C.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device has no ECE.
    #[doc(alias = "ibv_query_ece")]
    pub fn ece(&self) -> Result<Ece> {
        self.object.control().ece(self.object.handle())
    }

    /// Puts the QP in the error state, so that all its requests complete as
    /// [`Flushed`](crate::Status::Flushed).
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn flush(&self) -> Result<()> {
        self.change(&QpChange::to(QpState::Error))?;
        lock(&lock(&self.generation).0).was_flushed = true;
        Ok(())
    }

    /// Has its flushers tell `watcher`, and says whether it has been flushed already.
    #[cfg(feature = "tokio")]
    pub(crate) fn watch_flushers(&self, watcher: Weak<dyn FlushWatcher>) -> bool {
        let generation = lock(&self.generation);
        let life = &mut *lock(&generation.0);
        life.watcher = Some(watcher);
        life.was_flushed
    }

    /// Returns something with which any thread can [`flush`](Self::flush) the QP, as a watchdog does.
    pub fn flusher(&self) -> Flusher {
        Flusher(self.generation())
    }

    /// The ids of its CQs for sends and for receives.
    pub(crate) fn cq_ids(&self) -> [ObjectId; 2] {
        self.cqs.each_ref().map(|cq| cq.id)
    }

    fn generation(&self) -> Weak<Generation> {
        Arc::downgrade(&lock(&self.generation))
    }

    pub(super) fn begin_new_generation(&self) {
        mem::replace(&mut *lock(&self.generation), Generation::new(&self.object)).end();
    }

    pub(crate) fn change(&self, change: &QpChange) -> Result<()> {
        if let Some((name, _)) = (change.attributes() - self.profile.attributes).iter_names().next()
        {
            let cause = format!("this provider's {} QPs have no {name} attribute", self.qp_type);
            return Err(Error::unsupported("change a QP's state", cause));
        }
        let changed = self.object.control().modify_qp(self.object.handle(), change);
        changed.map_err(|error| self.explain(change, self.object.confirm(error)))
    }

    /// The kernel gives a bare errno. Say what was tried, and what is most likely wrong with it.
    fn explain(&self, change: &QpChange, error: Error) -> Error {
        let peer =
            change.route.and_then(|route| route.global).map(|global| global.destination.ip());
        // A GID that is still in use is refused otherwise than one that has been freed.
        let lacks_source = || {
            let source =
                change.route.and_then(|route| route.global).map(|it| it.source_index.into());
            let gids = || self.object.control().gids(self.port);
            error.is(Errno::INVAL)
                && gids().is_ok_and(|gids| gids.iter().all(|gid| Some(gid.index) != source))
        };
        match (error.kind(), peer) {
            (ErrorKind::Unreachable | ErrorKind::TimedOut, Some(peer)) => {
                let cause =
                    format!("{peer} cannot be reached from the chosen GID: {}", error.cause());
                error.explained(ErrorKind::Unreachable, cause).with_cure(
                    "choose a GID in the peer's network and address family, and check that `ping` reaches it",
                )
            }
            (ErrorKind::PermissionDenied, _) if change.qkey.is_some_and(|qkey| qkey >> 31 != 0) => {
                let cause = "a Q_Key with its top bit set needs CAP_NET_RAW";
                error.explained(ErrorKind::PermissionDenied, cause).with_cure("choose another")
            }
            _ if error.is_shortage() => error,
            (_, Some(_)) if error.is(Errno::NODATA) || error.is(Errno::NODEV) || lacks_source() => {
                error
                    .explained(
                        ErrorKind::NoGid,
                        "the source GID has gone, or is another namespace's",
                    )
                    .with_cure("choose another, and exchange endpoints again")
            }
            (ErrorKind::InvalidInput | ErrorKind::PermissionDenied | ErrorKind::Os, _) => {
                let from = self.state().ok();
                let cause = format!(
                    "the kernel refused to move {} QP {:#x} from {} to {}{}: {}",
                    self.qp_type,
                    self.number,
                    from.map_or("its state".into(), |state| state.to_string()),
                    change.state,
                    attributes(change),
                    error.cause(),
                );
                error.explained(ErrorKind::StateChange, cause).with_cure(match from {
                    Some(QpState::Error | QpState::SendError) => {
                        "it has failed: reset it, or make another"
                    }
                    _ => "check those attributes against the port's and the peer's",
                })
            }
            _ => error,
        }
    }
}

/// Those attributes of a change that the user chose and that a kernel may dislike.
fn attributes(change: &QpChange) -> String {
    let global = change.route.and_then(|route| route.global);
    let listed: Vec<String> = [
        change.port.map(|port| format!("port {port}")),
        change.pkey_index.map(|index| format!("P_Key index {index}")),
        change.qkey.map(|qkey| format!("Q_Key {qkey:#x}")),
        change.peer_qp_num.map(|number| format!("peer QP {number:#x}")),
        change.route.filter(|route| route.lid != 0).map(|route| format!("peer LID {}", route.lid)),
        global.map(|global| format!("peer GID {}", global.destination)),
        global.map(|global| format!("source GID index {}", global.source_index)),
        change.mtu.map(|mtu| format!("MTU {}", mtu.bytes())),
    ]
    .into_iter()
    .flatten()
    .collect();
    if listed.is_empty() { String::new() } else { format!(" with {}", listed.join(", ")) }
}

impl QpHandle {
    /// A receive that a message has only partly filled completes when its QP fails, and would be
    /// lost to its SRQ if the QP were reset at once.
    pub(super) fn give_up_srq_receive(&self) {
        if self.has_srq {
            let _ = self.flush();
        }
    }

    /// Says whether the device has finished with it. Both its queues must be gone.
    #[allow(unsafe_code)]
    fn stop(&mut self) -> bool {
        // SAFETY: the QP is ours, and is only destroyed after this.
        let stopped = unsafe { self.object.control().stop_qp(self.object.handle()) };
        stopped.err().is_none_or(|error| self.object.is_removed(&error))
    }
}

impl Drop for QpHandle {
    fn drop(&mut self) {
        lock(&self.generation).end();
        self.give_up_srq_receive();
        // Some iWARP drivers refuse to fail a QP that has failed.
        if !(self.stop() || self.stop() || self.state().is_ok_and(|state| state == QpState::Error))
        {
            // What it completed after its purge would be taken for its successor's. So it stays.
            return mem::forget(self.object.clone());
        }
        let distinct = if Arc::ptr_eq(&self.cqs[0], &self.cqs[1]) { 1 } else { 2 };
        let retired = Arc::new(Retired {
            qp_num: self.number,
            has_srq: self.has_srq,
            object: self.object.clone(),
            reservations: self.reservations.clone(),
        });
        self.cqs[..distinct].iter().for_each(|cq| cq.retire(retired.clone()));
        self.retired = Some(retired);
    }
}

impl Debug for QpHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QpHandle")
            .field("port", &self.port)
            .field("qp_type", &self.qp_type)
            .field("number", &self.number)
            .finish_non_exhaustive()
    }
}
