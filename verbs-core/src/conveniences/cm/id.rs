//! One identifier of the kernel's connection manager, on a descriptor of its own.
#![allow(unsafe_code)] // Commands hand the kernel addresses.

use std::fs::File;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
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

use super::event::Event;
use crate::kernel::transport::node_error;
use crate::kernel::{DeviceInfo, try_devices};
use crate::values::{Error, ErrorKind, QpState, QpType, Result};

const NODE: &str = "/dev/infiniband/rdma_cm";

/// Any number but 0, which would tell the kernel to keep this identifier's events to itself.
const UID: u64 = 1;

/// Closing the descriptor destroys the identifier, and ends or rejects its connection.
#[derive(Debug)]
pub(super) struct Id {
    file: File,
    number: u32,
}

/// The two ends of an identifier, and the local port that they go through.
#[derive(Debug)]
pub(super) struct Ends {
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    pub(super) device: DeviceInfo,
    pub(super) port: u8,
}

impl Id {
    pub(super) fn create() -> Result<Self> {
        let mut id = Self { file: open()?, number: 0 };
        let reply: rdma_ucm_create_id_resp =
            id.ask(OPEN, RDMA_USER_CM_CMD_CREATE_ID, |response| rdma_ucm_create_id {
                uid: UID,
                response,
                ps: rdma_ucm_port_space::RDMA_PS_TCP.0 as u16,
                qp_type: QpType::Rc.code(),
                ..Default::default()
            })?;
        id.number = reply.id;
        Ok(id)
    }

    /// Moves the identifier of a request from this listener's descriptor to one of its own.
    pub(super) fn adopt(&self, number: u32) -> Result<Self> {
        let moved = open().and_then(|file| {
            let id = Self { file, number };
            let fd = self.file.as_raw_fd() as u32;
            let request = |response| rdma_ucm_migrate_id { response, id: number, fd };
            id.ask::<_, rdma_ucm_migrate_resp>(
                "take a request",
                RDMA_USER_CM_CMD_MIGRATE_ID,
                request,
            )?;
            Ok(id)
        });
        moved.inspect_err(|_| {
            let request =
                |response| rdma_ucm_destroy_id { response, id: number, ..Default::default() };
            let _ = self.ask::<_, rdma_ucm_destroy_id_resp>(
                "drop a request",
                RDMA_USER_CM_CMD_DESTROY_ID,
                request,
            );
        })
    }

    pub(super) fn listen(&self, address: SocketAddr, backlog: u32) -> Result<()> {
        let (id, verb, on) = (self.number, "listen", 1_i32);
        let reuse = rdma_ucm_set_option {
            optval: &raw const on as u64,
            id,
            level: RDMA_OPTION_ID as u32,
            optname: RDMA_OPTION_ID_REUSEADDR as u32,
            optlen: size_of_val(&on) as u32,
        };
        // As for TCP, which iWARP listens on: a restarted server must not wait for its own port.
        self.tell(verb, RDMA_USER_CM_CMD_SET_OPTION, reuse)?;
        let bind = rdma_ucm_bind_ip { addr: encode(address), id, ..Default::default() };
        self.tell(verb, RDMA_USER_CM_CMD_BIND_IP, bind)?;
        self.tell(verb, RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen { id, backlog })
    }

    pub(super) fn resolve_address(
        &self,
        from: Option<SocketAddr>,
        to: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        let request = rdma_ucm_resolve_ip {
            src_addr: from.map(encode).unwrap_or_default(),
            dst_addr: encode(to),
            id: self.number,
            timeout_ms: milliseconds(timeout),
        };
        self.tell("resolve the address", RDMA_USER_CM_CMD_RESOLVE_IP, request)
    }

    pub(super) fn resolve_route(&self, timeout: Duration) -> Result<()> {
        let request = rdma_ucm_resolve_route { id: self.number, timeout_ms: milliseconds(timeout) };
        self.tell("resolve the route", RDMA_USER_CM_CMD_RESOLVE_ROUTE, request)
    }

    pub(super) fn connect(&self, conn_param: rdma_ucm_conn_param) -> Result<()> {
        let request = rdma_ucm_connect { conn_param, id: self.number, ..Default::default() };
        self.tell("connect", RDMA_USER_CM_CMD_CONNECT, request)
    }

    /// Accepts a request or, with empty parameters, confirms the peer's acceptance.
    pub(super) fn accept(&self, conn_param: rdma_ucm_conn_param) -> Result<()> {
        let request =
            rdma_ucm_accept { uid: UID, conn_param, id: self.number, ..Default::default() };
        self.tell("accept", RDMA_USER_CM_CMD_ACCEPT, request)
    }

    /// `data` must be shorter than 256 bytes.
    pub(super) fn reject(&self, data: &[u8]) -> Result<()> {
        let mut request = rdma_ucm_reject {
            id: self.number,
            private_data_len: data.len() as u8,
            ..Default::default()
        };
        request.private_data[..data.len()].copy_from_slice(data);
        self.tell("reject", RDMA_USER_CM_CMD_REJECT, request)
    }

    pub(super) fn disconnect(&self) -> Result<()> {
        self.tell(
            "disconnect",
            RDMA_USER_CM_CMD_DISCONNECT,
            rdma_ucm_disconnect { id: self.number },
        )
    }

    /// What the kernel wants of the QP on its way to `state`.
    pub(super) fn qp_attributes(&self, state: QpState) -> Result<ib_uverbs_qp_attr> {
        let id = self.number;
        let qp_state = state.code().into();
        self.ask("prepare the QP", RDMA_USER_CM_CMD_INIT_QP_ATTR, |response| {
            rdma_ucm_init_qp_attr { response, id, qp_state }
        })
    }

    /// The next event, if one is waiting.
    pub(super) fn next_event(&self) -> Result<Option<Event>> {
        match self.ask("read an event", RDMA_USER_CM_CMD_GET_EVENT, |response| rdma_ucm_get_event {
            response,
        }) {
            Ok(reply) => Ok(Some(Event::decode(&reply))),
            Err(error) if error.is(Errno::AGAIN) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn local_address(&self) -> Result<SocketAddr> {
        decode(&self.route()?.src_addr)
    }

    pub(super) fn ends(&self) -> Result<Ends> {
        let route = self.route()?;
        let found = try_devices()?;
        let by_guid = |info: &&DeviceInfo| info.node_guid() == Some(u64::from_be(route.node_guid));
        // Devices may share a GUID, and an old kernel gives no index.
        let by_both = |info: &&DeviceInfo| by_guid(info) && info.index == Some(route.ibdev_index);
        let device = found.iter().find(by_both).or_else(|| found.iter().find(by_guid));
        Ok(Ends {
            local: decode(&route.src_addr)?,
            peer: decode(&route.dst_addr)?,
            device: device
                .cloned()
                .ok_or_else(|| Error::device_removed("find the connection's device"))?,
            port: route.port_num,
        })
    }

    fn route(&self) -> Result<rdma_ucm_query_route_resp> {
        let request = |response| rdma_ucm_query { response, id: self.number, option: 0 };
        self.ask("query the route", RDMA_USER_CM_CMD_QUERY_ROUTE, request)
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
        retry_on_intr(|| write(&self.file, &packet)).map_err(|errno| Error::os(verb, errno))?;
        // SAFETY: `reply` is valid. The read is volatile since the compiler did not see it written.
        Ok(unsafe { (&raw const reply).read_volatile() })
    }
}

impl AsFd for Id {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

const OPEN: &str = "open the connection manager";

fn open() -> Result<File> {
    let file = File::options()
        .read(true)
        .write(true)
        .custom_flags(OFlags::NONBLOCK.bits() as i32)
        .open(NODE);
    file.map_err(|error| {
        if Path::new("/sys/class/misc/rdma_cm").exists() {
            return node_error(OPEN, Path::new(NODE), error);
        }
        Error::new(ErrorKind::ModuleNotLoaded, OPEN, "the kernel offers none")
            .with_cure("load it with `modprobe rdma_ucm`")
    })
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
