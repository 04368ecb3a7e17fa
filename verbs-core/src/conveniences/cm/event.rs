//! The connection manager's events, and the errors that they stand for.

use std::net::SocketAddr;

use rustix::io::Errno;
use verbs_abi::linux::v7_2::rdma_ucm_event_resp;

use crate::values::{Error, ErrorKind, Reads, Rejection};

/// The kernel's `rdma_cm_event_type`, in its order. The uAPI passes it on without declaring it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    AddressResolved,
    AddressError,
    RouteResolved,
    RouteError,
    Request,
    Response,
    ConnectError,
    Unreachable,
    Rejected,
    Established,
    Disconnected,
    DeviceRemoved,
    /// Multicast, and notices that need no action.
    Other,
}

impl Kind {
    /// Whether it ends a driver's wait for the peer.
    pub(super) fn settles(self) -> bool {
        use Kind::*;
        matches!(self, ConnectError | Unreachable | Rejected | Established | Disconnected)
    }
}

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) kind: Kind,
    /// For a request, its new identifier.
    pub(crate) id: u32,
    /// A negative errno, or InfiniBand's reason for a rejection.
    status: i32,
    pub(crate) private_data: Vec<u8>,
    /// How many reads and atomics the peer allows.
    pub(crate) reads: Reads,
}

impl Event {
    pub(crate) fn decode(reply: &rdma_ucm_event_resp) -> Self {
        use Kind::*;
        let known = [
            AddressResolved,
            AddressError,
            RouteResolved,
            RouteError,
            Request,
            Response,
            ConnectError,
            Unreachable,
            Rejected,
            Established,
            Disconnected,
            DeviceRemoved,
        ];
        let peer = reply.param.conn();
        Self {
            kind: known.get(reply.event as usize).copied().unwrap_or(Other),
            id: reply.id,
            status: reply.status as i32,
            private_data: peer.private_data[..peer.private_data_len.into()].into(),
            reads: Reads { served: peer.responder_resources, issued: peer.initiator_depth },
        }
    }

    /// The failure that this event is, for one who is trying to reach `peer`.
    pub(crate) fn failure(self, verb: &'static str, peer: SocketAddr) -> Option<Error> {
        let errno =
            (-4095..0).contains(&self.status).then(|| Errno::from_raw_os_error(-self.status));
        let error = |kind, cause: String| Error::new(kind, verb, cause);
        let why = errno.map(|errno| format!(": {errno}")).unwrap_or_default();
        Some(match (self.kind, errno) {
            (Kind::DeviceRemoved, _) => Error::device_removed(verb),
            (Kind::AddressError, Some(Errno::NODEV)) => no_device(verb, peer),
            (Kind::Rejected, Some(Errno::CONNREFUSED)) => nobody_listens(verb, peer),
            (Kind::Rejected | Kind::Disconnected, _) => {
                // iWARP has an errno, and no reason.
                let code = u16::try_from(self.status).ok().filter(|&code| code != 0);
                let reason = code.map_or(Rejection::Declined, Rejection::from_code);
                rejected(verb, peer, reason).with_rejection(reason, self.private_data)
            }
            (
                Kind::AddressError | Kind::RouteError | Kind::Unreachable | Kind::ConnectError,
                Some(Errno::TIMEDOUT),
            ) => timed_out(verb, peer),
            (Kind::AddressError | Kind::RouteError | Kind::Unreachable | Kind::ConnectError, _) => {
                error(ErrorKind::Unreachable, format!("{peer} cannot be reached{why}"))
                    .with_cure("check that `ping` reaches it")
            }
            _ => return None,
        })
    }
}

fn rejected(verb: &'static str, peer: SocketAddr, reason: Rejection) -> Error {
    let (why, cure) = reason.explain();
    let cause = match reason {
        Rejection::NobodyListens => format!("{why} at {peer}"),
        _ => format!("{peer} rejected the connection: {why}"),
    };
    Error::new(ErrorKind::ConnectionRefused, verb, cause).with_cure(cure)
}

fn nobody_listens(verb: &'static str, peer: SocketAddr) -> Error {
    let reason = Rejection::NobodyListens;
    rejected(verb, peer, reason).with_rejection(reason, Vec::new())
}

/// The cure for a server whose client has gone.
pub(super) const NEXT_CLIENT: &str = "go on with the next client";

pub(super) fn gave_up(verb: &'static str, peer: SocketAddr) -> Error {
    Error::new(ErrorKind::ConnectionAborted, verb, format!("{peer} has given up, or has gone"))
        .with_cure(NEXT_CLIENT)
}

/// Explains the errno of a command by which a client tries to reach `peer`.
pub(super) fn explain(verb: &'static str, peer: SocketAddr, error: Error) -> Error {
    let errno = error.raw_os_error().map(Errno::from_raw_os_error);
    match errno {
        Some(Errno::CONNREFUSED) => nobody_listens(verb, peer),
        Some(Errno::TIMEDOUT) => timed_out(verb, peer),
        Some(Errno::NODEV) => no_device(verb, peer),
        Some(Errno::CONNRESET | Errno::PIPE) => {
            let reason = Rejection::Declined;
            rejected(verb, peer, reason).with_rejection(reason, Vec::new())
        }
        Some(Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::NETDOWN) => {
            let cause = format!("{peer} cannot be reached: {}", error.cause());
            error.explained(ErrorKind::Unreachable, cause).with_cure("check that `ping` reaches it")
        }
        Some(Errno::ADDRNOTAVAIL) => error
            .explained(
                ErrorKind::NoDevice,
                "the local address is not, or no longer, this machine's",
            )
            .with_cure("check `ip addr`, and that ports are left in `ip_local_port_range`"),
        _ => error,
    }
}

pub(crate) fn timed_out(verb: &'static str, peer: SocketAddr) -> Error {
    Error::new(ErrorKind::TimedOut, verb, format!("{peer} did not answer in time"))
        .with_cure("check that `ping` reaches it and that its program is accepting, or wait longer")
}

pub(crate) fn no_device(verb: &'static str, address: SocketAddr) -> Error {
    Error::new(ErrorKind::NoDevice, verb, format!("no RDMA device serves {}", address.ip()))
        .with_cure("use an address on an interface that `rdma link` lists, and that is up")
}
