//! The connection manager's events, and the errors that they stand for.

use std::net::SocketAddr;

use rustix::io::Errno;
use verbs_abi::linux::v7_2::rdma_ucm_event_resp;

use crate::values::{Error, ErrorKind};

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

/// InfiniBand's reason for a rejection when nobody listens on the port.
const NO_SUCH_SERVICE: i32 = 8;

/// How many reads and atomics the peer lets us have under way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadLimits {
    pub(crate) served: u8,
    pub(crate) issued: u8,
}

impl ReadLimits {
    pub(crate) const NONE: Self = Self { served: u8::MAX, issued: u8::MAX };
}

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) kind: Kind,
    /// For a request, its new identifier.
    pub(crate) id: u32,
    /// A negative errno, or InfiniBand's reason for a rejection.
    status: i32,
    pub(crate) private_data: Vec<u8>,
    pub(crate) reads: ReadLimits,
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
            reads: ReadLimits { served: peer.responder_resources, issued: peer.initiator_depth },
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
            (Kind::Rejected, _)
                if self.status == NO_SUCH_SERVICE || errno == Some(Errno::CONNREFUSED) =>
            {
                nobody_listens(verb, peer)
            }
            (Kind::Rejected | Kind::Disconnected, _) => {
                error(ErrorKind::ConnectionRefused, format!("{peer} rejected the connection"))
                    .with_cure("see the peer's log, or the rejection's private data")
                    .with_private_data(self.private_data)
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

pub(crate) fn nobody_listens(verb: &'static str, peer: SocketAddr) -> Error {
    Error::new(ErrorKind::ConnectionRefused, verb, format!("nobody listens at {peer}"))
        .with_cure("start the server first, and check its address and port")
}

pub(crate) fn timed_out(verb: &'static str, peer: SocketAddr) -> Error {
    Error::new(ErrorKind::TimedOut, verb, format!("{peer} did not answer in time"))
        .with_cure("check that `ping` reaches it and that its program is accepting, or wait longer")
}

pub(crate) fn no_device(verb: &'static str, address: SocketAddr) -> Error {
    Error::new(ErrorKind::NoDevice, verb, format!("no RDMA device serves {}", address.ip()))
        .with_cure("use an address on an interface that `rdma link` lists")
}
