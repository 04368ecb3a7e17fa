//! The commands of the kernel's connection manager. Each names its identifier by number.
#![allow(unsafe_code)] // Commands hand the kernel addresses.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast, pod_read_unaligned};
use rustix::fs::OFlags;
use rustix::io::{Errno, retry_on_intr, write};
use rustix::net::AddressFamily;
use verbs_abi::Be16;
use verbs_abi::linux::v7_2::*;

use super::transport::{Manager, ManagerFile, node_error, simulated_manager};
use crate::values::{Error, ErrorKind, ObjectId, QpState, QpType, Result};

const NODE: &str = "/dev/infiniband/rdma_cm";
const OPEN: &str = "open the connection manager";

/// A descriptor of the connection manager, on which its identifiers' events arrive. Closing it
/// destroys them, and ends or rejects their connections.
#[derive(Debug)]
pub(crate) enum Ucma {
    Kernel(File),
    Simulated(&'static dyn Manager, Box<dyn ManagerFile>),
}

impl Ucma {
    /// Opens the manager that serves `ip`. One for any address is the simulator's, if the program
    /// has asked for that.
    pub(crate) fn open(ip: Option<IpAddr>) -> Result<Self> {
        Self::open_of(simulated_manager().filter(|manager| ip.is_none_or(|ip| manager.serves(ip))))
    }

    /// Another descriptor of the same manager.
    pub(crate) fn open_another(&self) -> Result<Self> {
        Self::open_of(self.simulator())
    }

    pub(crate) fn simulator(&self) -> Option<&'static dyn Manager> {
        if let Self::Simulated(manager, _) = self { Some(*manager) } else { None }
    }

    fn open_of(simulator: Option<&'static dyn Manager>) -> Result<Self> {
        if let Some(manager) = simulator {
            let file = manager.open().map_err(|error| Error::os(OPEN, error))?;
            return Ok(Self::Simulated(manager, file));
        }
        let mut options = File::options();
        options.read(true).write(true).custom_flags(OFlags::NONBLOCK.bits() as i32);
        options.open(NODE).map(Self::Kernel).map_err(|error| {
            let is_absent =
                matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NODEV));
            // A container may have no sysfs to tell a missing node from a missing module.
            let misc = Path::new("/sys/class/misc");
            if !is_absent || !misc.exists() || misc.join("rdma_cm").exists() {
                return node_error(OPEN, Path::new(NODE), error);
            }
            Error::new(ErrorKind::ModuleNotLoaded, OPEN, "the kernel offers none")
                .with_cure("load it with `modprobe rdma_ucm`")
        })
    }

    /// Creates an identifier whose events carry `owner`, and gives its number.
    pub(crate) fn create(&self, owner: ObjectId) -> Result<u32> {
        let reply: rdma_ucm_create_id_resp =
            self.ask(OPEN, RDMA_USER_CM_CMD_CREATE_ID, |response| rdma_ucm_create_id {
                uid: owner.raw(),
                response,
                ps: rdma_ucm_port_space::RDMA_PS_TCP.0 as u16,
                qp_type: QpType::Rc.code(),
                ..Default::default()
            })?;
        Ok(reply.id)
    }

    /// Destroys an identifier. On iWARP this waits for a connect or an accept that is under way.
    pub(crate) fn destroy(&self, id: u32) {
        let request = |response| rdma_ucm_destroy_id { response, id, ..Default::default() };
        let destroy = || {
            self.ask::<_, rdma_ucm_destroy_id_resp>(
                "disconnect",
                RDMA_USER_CM_CMD_DESTROY_ID,
                request,
            )
        };
        // What is left after that goes with the descriptor.
        let _ = destroy().or_else(|_| destroy());
    }

    /// Moves an identifier here from another descriptor.
    pub(crate) fn adopt(&self, from: &Self, id: u32) -> Result<()> {
        let fd = from.as_fd().as_raw_fd() as u32;
        let request = |response| rdma_ucm_migrate_id { response, id, fd };
        self.ask::<_, rdma_ucm_migrate_resp>("take a request", RDMA_USER_CM_CMD_MIGRATE_ID, request)
            .map(drop)
    }

    pub(crate) fn listen(&self, id: u32, address: SocketAddr, backlog: u32) -> Result<()> {
        const VERB: &str = "listen";
        self.check_serves(VERB, address.ip())?;
        // As for TCP, which iWARP listens on: a restarted server must not wait for its own port.
        self.set_option(VERB, id, RDMA_OPTION_ID_REUSEADDR, 1_i32)?;
        let bind = rdma_ucm_bind_ip { addr: encode(address), id, ..Default::default() };
        self.tell(VERB, RDMA_USER_CM_CMD_BIND_IP, bind)?;
        self.tell(VERB, RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen { id, backlog })
    }

    /// InfiniBand and RoCE heed this only before the route is resolved.
    pub(crate) fn set_traffic_class(&self, id: u32, class: u8) -> Result<()> {
        self.set_option("set the traffic class", id, RDMA_OPTION_ID_TOS, class)
    }

    fn set_option(&self, verb: &'static str, id: u32, name: i32, value: impl Pod) -> Result<()> {
        let request = rdma_ucm_set_option {
            optval: (&raw const value).expose_provenance() as u64,
            id,
            level: RDMA_OPTION_ID as u32,
            optname: name as u32,
            optlen: size_of_val(&value) as u32,
        };
        self.tell(verb, RDMA_USER_CM_CMD_SET_OPTION, request)
    }

    pub(crate) fn resolve_address(
        &self,
        id: u32,
        from: Option<SocketAddr>,
        to: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        const VERB: &str = "resolve the address";
        self.check_serves(VERB, to.ip())?;
        let request = rdma_ucm_resolve_ip {
            src_addr: from.map(encode).unwrap_or_default(),
            dst_addr: encode(to),
            id,
            timeout_ms: milliseconds(timeout),
        };
        self.tell(VERB, RDMA_USER_CM_CMD_RESOLVE_IP, request)
    }

    pub(crate) fn resolve_route(&self, id: u32, timeout: Duration) -> Result<()> {
        let request = rdma_ucm_resolve_route { id, timeout_ms: milliseconds(timeout) };
        self.tell("resolve the route", RDMA_USER_CM_CMD_RESOLVE_ROUTE, request)
    }

    pub(crate) fn connect(&self, id: u32, conn_param: rdma_ucm_conn_param) -> Result<()> {
        let request = rdma_ucm_connect { conn_param, id, ..Default::default() };
        self.tell("connect", RDMA_USER_CM_CMD_CONNECT, request)
    }

    /// Accepts a request, whose events then carry `owner`. With empty parameters, it confirms the
    /// peer's acceptance.
    pub(crate) fn accept(
        &self,
        id: u32,
        owner: ObjectId,
        conn_param: rdma_ucm_conn_param,
    ) -> Result<()> {
        let request = rdma_ucm_accept { uid: owner.raw(), conn_param, id, ..Default::default() };
        self.tell("accept", RDMA_USER_CM_CMD_ACCEPT, request)
    }

    /// `data` must be shorter than 256 bytes.
    pub(crate) fn reject(&self, id: u32, data: &[u8]) -> Result<()> {
        let mut request =
            rdma_ucm_reject { id, private_data_len: data.len() as u8, ..Default::default() };
        request.private_data[..data.len()].copy_from_slice(data);
        self.tell("reject", RDMA_USER_CM_CMD_REJECT, request)
    }

    pub(crate) fn disconnect(&self, id: u32) -> Result<()> {
        self.tell("disconnect", RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect { id })
    }

    /// What the kernel wants of the QP on its way to `state`.
    pub(crate) fn qp_attributes(&self, id: u32, state: QpState) -> Result<ib_uverbs_qp_attr> {
        let qp_state = state.code().into();
        self.ask("prepare the QP", RDMA_USER_CM_CMD_INIT_QP_ATTR, |response| {
            rdma_ucm_init_qp_attr { response, id, qp_state }
        })
    }

    /// The next event of any identifier, if one is waiting.
    pub(crate) fn next_event(&self) -> Result<Option<rdma_ucm_event_resp>> {
        let request = |response| rdma_ucm_get_event { response };
        match self.ask("read an event", RDMA_USER_CM_CMD_GET_EVENT, request) {
            Err(error) if error.is(Errno::AGAIN) => Ok(None),
            read => read.map(Some),
        }
    }

    pub(crate) fn route(&self, id: u32) -> Result<rdma_ucm_query_route_resp> {
        let request = |response| rdma_ucm_query { response, id, option: 0 };
        self.ask("query the route", RDMA_USER_CM_CMD_QUERY_ROUTE, request)
    }

    /// A channel is opened before its addresses are known, so it may be the wrong manager's.
    fn check_serves(&self, verb: &'static str, ip: IpAddr) -> Result<()> {
        let is_simulated = simulated_manager().is_some_and(|manager| manager.serves(ip));
        let cause = match self {
            Self::Simulated(..) if !is_simulated => {
                format!("this channel is the simulator's, and {ip} is not simulated")
            }
            Self::Kernel(_) if is_simulated && !ip.is_unspecified() => {
                format!("this channel is the kernel's, and {ip} is simulated")
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::NoDevice, verb, cause).with_cure(
            "open a channel for real devices before the first simulated device, and one for \
             simulated devices after it",
        ))
    }

    fn tell(&self, verb: &'static str, command: i32, request: impl Pod) -> Result<()> {
        self.ask(verb, command, |_| request)
    }

    /// `request` is given the address at which the kernel writes the reply.
    fn ask<T: Pod, R: Pod>(
        &self,
        verb: &'static str,
        command: i32,
        request: impl FnOnce(u64) -> T,
    ) -> Result<R> {
        let mut reply = R::zeroed();
        let request = request((&raw mut reply).expose_provenance() as u64);
        let header = rdma_ucm_cmd_hdr {
            cmd: command as u32,
            r#in: size_of::<T>() as u16,
            out: size_of::<R>() as u16,
        };
        let packet = [bytes_of(&header), bytes_of(&request)].concat();
        let written = match self {
            Self::Kernel(file) => {
                retry_on_intr(|| write(file, &packet)).map(drop).map_err(Into::into)
            }
            // SAFETY: a request names only `reply`, or an option's value that its caller holds.
            Self::Simulated(_, file) => unsafe { file.write(&packet) },
        };
        written.map_err(|error| Error::os(verb, error))?;
        // SAFETY: `reply` is valid. The read is volatile since the compiler did not see it written.
        Ok(unsafe { (&raw const reply).read_volatile() })
    }
}

impl AsFd for Ucma {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Kernel(file) => file.as_fd(),
            Self::Simulated(_, file) => file.as_fd(),
        }
    }
}

fn milliseconds(timeout: Duration) -> u32 {
    timeout.as_millis().clamp(1, i32::MAX as u128) as u32
}

/// The kernel keeps an address of either family in the room of the larger.
fn encode(address: SocketAddr) -> sockaddr_in6 {
    let port = Be16::new(address.port());
    let mut room = sockaddr_in6::default();
    match address {
        SocketAddr::V4(address) => {
            let sin_family = AddressFamily::INET.as_raw();
            let sin_addr = cast(address.ip().octets());
            let v4 = sockaddr_in { sin_family, sin_port: port, sin_addr, ..Default::default() };
            bytes_of_mut(&mut room)[..size_of_val(&v4)].copy_from_slice(bytes_of(&v4));
        }
        SocketAddr::V6(address) => {
            room.sin6_family = AddressFamily::INET6.as_raw();
            room.sin6_port = port;
            room.sin6_addr = cast(address.ip().octets());
            room.sin6_scope_id = address.scope_id();
        }
    }
    room
}

pub(crate) fn decode(room: &sockaddr_in6) -> Result<SocketAddr> {
    let port = room.sin6_port.get();
    match AddressFamily::from_raw(room.sin6_family) {
        AddressFamily::INET => {
            let v4: sockaddr_in = pod_read_unaligned(&bytes_of(room)[..size_of::<sockaddr_in>()]);
            Ok((Ipv4Addr::from(cast::<_, [u8; 4]>(v4.sin_addr)), port).into())
        }
        AddressFamily::INET6 => {
            let ip = Ipv6Addr::from(cast::<_, [u8; 16]>(room.sin6_addr));
            Ok(SocketAddrV6::new(ip, port, 0, room.sin6_scope_id).into())
        }
        _ => {
            Err(Error::bad_reply("query the route", format!("address family {}", room.sin6_family)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_of_both_families_survive_the_kernels_form() {
        for text in ["192.0.2.1:7174", "[2001:db8::1]:1", "[fe80::1%3]:65535"] {
            let address = text.parse().unwrap();
            assert_eq!(decode(&encode(address)).unwrap(), address);
        }
        let v4 = encode("192.0.2.1:258".parse().unwrap());
        assert_eq!(bytes_of(&v4)[2..8], [1, 2, 192, 0, 2, 1]);
    }
}
