//! The error of the control path. Posting and polling have small errors of their own, which `?`
//! converts into this one.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use rustix::io::Errno;

use super::{Failure, PollError, PostError, Rejection, Stopped, lock, locked_memory};

/// The result of a set-up call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No device has that name, or serves that address.
    NoDevice,
    /// The kernel module behind the interface is not loaded.
    ModuleNotLoaded,
    /// The kernel knows the device, but its node is missing from `/dev`.
    NodeMissing,
    /// The node's mode, or a missing capability, forbids it.
    PermissionDenied,
    /// No provider in this program drives the device.
    NoProvider,
    /// The driver's ABI version is outside the provider's range.
    AbiVersion,
    /// The device, its kernel or its provider lacks the feature.
    Unsupported,
    /// An argument is out of range, or does not fit another.
    InvalidInput,
    /// The limit on locked memory is too low.
    LockedMemory,
    /// The port is not active.
    PortDown,
    /// No GID of the port fits.
    NoGid,
    /// The kernel refused a queue pair's change of state.
    StateChange,
    /// There is no route to the peer.
    Unreachable,
    /// The address is taken.
    AddressInUse,
    /// The peer rejected the connection, or nobody listens there.
    ConnectionRefused,
    /// The time allowed ran out.
    TimedOut,
    /// The device went away while in use.
    DeviceRemoved,
    /// The kernel's reply, or a device's completion, makes no sense.
    BadReply,
    /// A request completed with a [`Failure`].
    RequestFailed,
    /// A queue or a pool has no room until more completions are polled.
    Busy,
    /// Any other error of the operating system.
    Os,
    /// A client gave up, or died, before it was accepted. A server goes on with the next one.
    ConnectionAborted,
}

/// The error of a set-up call. Its message says what failed, why, and what to do about it where
/// that is known.
///
/// The errors of posting and polling convert into it, and it converts into an [`io::Error`].
///
/// # Examples
///
/// ```
/// use verbs_core::ErrorKind;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// let error = device.port(9).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidInput);
/// assert!(error.to_string().starts_with("cannot query the port: "));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    verb: &'static str,
    cause: String,
    cure: Option<String>,
    errno: Option<i32>,
    private_data: Vec<u8>,
    failure: Option<Failure>,
    rejection: Option<Rejection>,
    /// What the call took by value, and left as it was.
    spared: Vec<Spared>,
}

/// A value that one of an error's clones can take out.
type Spared = Arc<Mutex<Option<Box<dyn Any + Send>>>>;

impl Error {
    /// Builds an error. `verb` says what failed, and should read well after "cannot", as `"create a
    /// CQ"` does.
    pub fn new(kind: ErrorKind, verb: &'static str, cause: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            verb,
            cause: cause.into(),
            cure: None,
            errno: None,
            private_data: Vec::new(),
            failure: None,
            rejection: None,
            spared: Vec::new(),
        }))
    }

    /// Builds the error for anything that a device, its kernel or its provider lacks.
    pub fn unsupported(verb: &'static str, cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, verb, cause)
    }

    /// Builds the error for an argument that is out of range.
    pub fn invalid(verb: &'static str, cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, verb, cause)
    }

    /// Builds the error for a reply that makes no sense.
    pub fn bad_reply(verb: &'static str, cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadReply, verb, cause)
    }

    /// Builds the error for a failed system call. Its kind is what the errno means on an RDMA
    /// device: for instance `EIO` is [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved),
    /// `EOPNOTSUPP` is [`Unsupported`](crate::ErrorKind::Unsupported) and `EINVAL` is
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput). An errno with no such meaning is
    /// [`Os`](crate::ErrorKind::Os).
    pub fn os(verb: &'static str, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let plain = |kind| Self::new(kind, verb, error.to_string());
        let mut classified = match Errno::from_io_error(&error) {
            Some(Errno::OPNOTSUPP | Errno::PROTONOSUPPORT | Errno::NOSYS | Errno::NOTTY) => {
                Self::unsupported(verb, "the device or its kernel does not support it")
            }
            // mlx5 gives the second once its firmware has failed.
            Some(Errno::IO | Errno::NOLINK) => Self::device_removed(verb),
            Some(Errno::NFILE) => {
                plain(ErrorKind::Os).with_cure("close some, or raise the sysctl `fs.file-max`")
            }
            Some(Errno::NOMEM) => plain(ErrorKind::Os).with_cure(
                "the machine is out of memory or the device of such objects, so drop some",
            ),
            Some(Errno::MFILE) => plain(ErrorKind::Os).with_cure(
                "close some, or raise the limit with `ulimit -n` or systemd's `LimitNOFILE=`",
            ),
            Some(Errno::PERM | Errno::ACCESS) => plain(ErrorKind::PermissionDenied),
            Some(Errno::INVAL) => plain(ErrorKind::InvalidInput),
            Some(Errno::TIMEDOUT) => plain(ErrorKind::TimedOut),
            Some(Errno::NETUNREACH | Errno::HOSTUNREACH) => plain(ErrorKind::Unreachable),
            Some(Errno::ADDRINUSE) => plain(ErrorKind::AddressInUse),
            _ => plain(ErrorKind::Os),
        };
        classified.0.errno = error.raw_os_error();
        classified
    }

    pub(crate) fn device_removed(verb: &'static str) -> Self {
        Self::new(ErrorKind::DeviceRemoved, verb, "the device was removed or has failed")
            .with_cure("drop everything made from it, and open it again once it is back")
    }

    /// Adds what the user can do about it.
    #[must_use]
    pub fn with_cure(mut self, cure: impl Into<String>) -> Self {
        self.0.cure = Some(cure.into());
        self
    }

    /// Gives a better kind and cause than the errno alone could. The errno stays.
    pub(crate) fn explained(mut self, kind: ErrorKind, cause: impl Into<String>) -> Self {
        self.0.kind = kind;
        self.0.cause = cause.into();
        self.0.cure = None;
        self
    }

    /// Corrects the error of a command that failed with `EIO` on a device that `is_alive`. Drivers
    /// give that errno both for a device that has gone and for one command that firmware refused.
    pub(crate) fn unless_alive(self, is_alive: impl FnOnce() -> bool) -> Self {
        if self.kind() != ErrorKind::DeviceRemoved || self.0.errno.is_none() || !is_alive() {
            return self;
        }
        self.explained(ErrorKind::Os, "the device failed this command, and is still there")
            .with_cure("see `dmesg` for what its driver says")
    }

    /// For a look-up whose failure means that there is nothing to find, unless it is a shortage.
    pub(crate) fn if_shortage<T>(
        verb: &'static str,
        found: Result<T, impl Into<io::Error>>,
    ) -> Result<Option<T>> {
        match found.map_err(|error| Self::os(verb, error)) {
            Err(error) if error.is_shortage() => Err(error),
            found => Ok(found.ok()),
        }
    }

    /// Whether the process or the machine has run out of descriptors or memory.
    #[doc(hidden)]
    pub fn is_shortage(&self) -> bool {
        self.0.errno.is_some_and(|errno| is_shortage(&io::Error::from_raw_os_error(errno)))
    }

    /// Rewrites the error of a call that pinned `bytes`, if its cause is the memory's protection or
    /// the limit on locked memory.
    #[must_use]
    pub fn while_pinning(self, bytes: usize) -> Self {
        if self.is(Errno::FAULT) {
            let cause = format!("some of its {bytes} bytes are not mapped, or are read-only");
            return self
                .explained(ErrorKind::Os, cause)
                .with_cure("register read-only memory with no access that writes");
        }
        // The kernel says EPERM for a limit of zero, and ENOMEM for any other.
        let limit = (self.is(Errno::NOMEM) || self.is(Errno::PERM))
            .then(|| locked_memory::exceeded_limit(bytes))
            .flatten();
        let Some(limit) = limit.filter(|&limit| limit == 0 || self.is(Errno::NOMEM)) else {
            return self;
        };
        let cause =
            format!("pinning {bytes} more bytes exceeds the locked-memory limit of {limit} bytes");
        self.explained(ErrorKind::LockedMemory, cause).with_cure(
            "raise it with `ulimit -l`, `memlock` in limits.conf or systemd's `LimitMEMLOCK=`",
        )
    }

    /// Returns the kind of error, for a program to act on.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the errno, if a system call failed.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.errno
    }

    /// Returns the bytes that the peer sent, if this is its rejection of a connection.
    pub fn private_data(&self) -> &[u8] {
        &self.0.private_data
    }

    /// Returns the completion, if a request failed.
    pub fn failure(&self) -> Option<Failure> {
        self.0.failure
    }

    /// Returns the reason, if this is the rejection of a connection.
    pub fn rejection(&self) -> Option<Rejection> {
        self.0.rejection
    }

    /// Takes back a value of type `T` that the call consumed.
    ///
    /// A call that refuses an argument changes nothing. If it took a QP, a
    /// [`Target`](crate::cm::Target) or an [`Incoming`](crate::cm::Incoming) by value, those wait
    /// in its error, in the order of the arguments, and are dropped with the error's last clone.
    ///
    /// # Examples
    ///
    /// ```
    /// use verbs_core::{Qp, Tuning, kind, state};
    /// use verbs_mlx5::Mlx5;
    ///
    /// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
    /// # let device = verbs_core::Device::<Mlx5>::open(&simulator.device_info())?;
    /// # let (pd, cq) = (device.alloc_pd()?, device.cq(256).create()?);
    /// # let qp = pd.rc_qp(cq.handle()).create()?;
    /// # let peer = qp.endpoint()?;
    /// let error = qp.connect_with(&peer, &Tuning::default().retries(99)).unwrap_err();
    /// let qp: Qp<Mlx5, kind::Rc, state::Init> = error.recover().unwrap();
    /// let qp = qp.connect(&peer)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn recover<T: 'static>(&self) -> Option<T> {
        let take = |place: &Arc<Mutex<Option<Box<dyn Any + Send>>>>| {
            lock(place).take_if(|value| value.is::<T>())?.downcast().ok()
        };
        self.0.spared.iter().find_map(take).map(|value| *value)
    }

    /// Keeps `value` for [`recover`](Self::recover).
    pub(crate) fn sparing(mut self, value: Box<dyn Any + Send>) -> Self {
        self.0.spared.push(Arc::new(Mutex::new(Some(value))));
        self
    }

    pub(crate) fn with_rejection(mut self, reason: Rejection, data: Vec<u8>) -> Self {
        self.0.rejection = Some(reason);
        self.0.private_data = data;
        self
    }

    pub(crate) fn cause(&self) -> &str {
        &self.0.cause
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        self.0.errno == Some(errno.raw_os_error())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.0.verb, self.0.cause)?;
        self.0.cure.iter().try_for_each(|cure| write!(f, "; {cure}"))
    }
}

impl std::error::Error for Error {}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let mut error =
            Self::new(ErrorKind::RequestFailed, "complete a request", failure.to_string());
        error.0.failure = Some(failure);
        error.0.cure = failure.status().cure().map(Into::into);
        error
    }
}

impl From<PollError> for Error {
    fn from(error: PollError) -> Self {
        Self::bad_reply("poll a CQ", error.to_string())
    }
}

impl From<PostError> for Error {
    fn from(error: PostError) -> Self {
        const POST: &str = "post a request";
        let os = |verb, errno| Self::os(verb, io::Error::from_raw_os_error(errno));
        match error {
            PostError::Provider { errno } => os(POST, errno),
            PostError::Doorbell { errno } => os("ring the doorbell", errno),
            PostError::QueueFull => Self::new(ErrorKind::Busy, POST, error.to_string()),
            PostError::Unsupported | PostError::NoChecksumOffload => {
                Self::unsupported(POST, error.to_string())
            }
            _ => Self::invalid(POST, error.to_string()),
        }
    }
}

impl From<Stopped> for Error {
    fn from(stopped: Stopped) -> Self {
        stopped.error.into()
    }
}

/// It has the nearest kind, and holds the whole error.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        use io::ErrorKind as Io;
        let kind = match error.kind() {
            ErrorKind::NoDevice | ErrorKind::NodeMissing => Io::NotFound,
            ErrorKind::PermissionDenied => Io::PermissionDenied,
            ErrorKind::Unsupported => Io::Unsupported,
            ErrorKind::InvalidInput => Io::InvalidInput,
            ErrorKind::LockedMemory => Io::OutOfMemory,
            ErrorKind::PortDown => Io::NetworkDown,
            ErrorKind::Unreachable => Io::HostUnreachable,
            ErrorKind::AddressInUse => Io::AddrInUse,
            ErrorKind::ConnectionRefused => Io::ConnectionRefused,
            ErrorKind::ConnectionAborted => Io::ConnectionAborted,
            ErrorKind::TimedOut => Io::TimedOut,
            ErrorKind::BadReply => Io::InvalidData,
            ErrorKind::Busy => Io::ResourceBusy,
            _ => Io::Other,
        };
        Self::new(kind, error)
    }
}

pub(crate) fn is_shortage(error: &io::Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS))
}

/// Refuses a request for more of `what` than the device has.
pub(crate) fn at_most(verb: &'static str, what: &str, asked: u32, limit: u32) -> Result<()> {
    if asked <= limit {
        return Ok(());
    }
    Err(Error::invalid(verb, format!("{asked} {what} asked for, but the device allows {limit}")))
}
