//! Bare commands to a connection manager, with each result in words.
#![allow(unsafe_code)] // Commands carry the address of their reply.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bytemuck::{Pod, bytes_of, bytes_of_mut};
use rdma_verbs::transport::ManagerFile;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use verbs_abi::Be16;
use verbs_abi::linux::v7_2::*;

const OWNER: u64 = 0x77;
#[rustfmt::skip]
const EVENTS: [&str; 16] = [
    "ADDR_RESOLVED", "ADDR_ERROR", "ROUTE_RESOLVED", "ROUTE_ERROR", "CONNECT_REQUEST",
    "CONNECT_RESPONSE", "CONNECT_ERROR", "UNREACHABLE", "REJECTED", "ESTABLISHED", "DISCONNECTED",
    "DEVICE_REMOVAL", "MULTICAST_JOIN", "MULTICAST_ERROR", "ADDR_CHANGE", "TIMEWAIT_EXIT",
];

/// A file with one identifier.
pub(super) struct Party {
    file: Box<dyn ManagerFile>,
    id: u32,
}

pub(super) fn in_words(result: io::Result<String>) -> String {
    result.unwrap_or_else(|error| match Errno::from_io_error(&error) {
        Some(Errno::INVAL) => "EINVAL".into(),
        Some(Errno::NOENT) => "ENOENT".into(),
        Some(Errno::ADDRINUSE) => "EADDRINUSE".into(),
        Some(Errno::ADDRNOTAVAIL) => "EADDRNOTAVAIL".into(),
        _ => error.to_string(),
    })
}

impl Party {
    pub(super) fn new(file: Box<dyn ManagerFile>) -> Self {
        let (mut party, ps) = (Self { file, id: 0 }, rdma_ucm_port_space::RDMA_PS_TCP.0 as u16);
        let request =
            |response| rdma_ucm_create_id { uid: OWNER, response, ps, ..Default::default() };
        party.id = party.ask::<_, u32>(RDMA_USER_CM_CMD_CREATE_ID, request).unwrap();
        party
    }

    /// Takes over the identifier of a listener's request.
    pub(super) fn adopt(file: Box<dyn ManagerFile>, listener: &Self, id: u32) -> Self {
        let fd = std::os::fd::AsRawFd::as_raw_fd(&listener.file.as_fd()) as u32;
        let party = Self { file, id };
        let request = |response| rdma_ucm_migrate_id { response, id, fd };
        party.ask::<_, u32>(RDMA_USER_CM_CMD_MIGRATE_ID, request).unwrap();
        party
    }

    pub(super) fn listen(&self, address: SocketAddr) -> io::Result<String> {
        let bind = rdma_ucm_bind_ip { addr: encode(address), id: self.id, ..Default::default() };
        self.tell(RDMA_USER_CM_CMD_BIND_IP, bind)?;
        self.tell(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen { id: self.id, backlog: 0 })
    }

    pub(super) fn port(&self) -> u16 {
        let request = |response| rdma_ucm_query { response, id: self.id, option: 0 };
        let route: rdma_ucm_query_route_resp =
            self.ask(RDMA_USER_CM_CMD_QUERY_ROUTE, request).unwrap();
        route.src_addr.sin6_port.get()
    }

    pub(super) fn resolve_address(&self, to: SocketAddr) -> io::Result<String> {
        let request = rdma_ucm_resolve_ip {
            dst_addr: encode(to),
            id: self.id,
            timeout_ms: 20_000,
            ..Default::default()
        };
        self.tell(RDMA_USER_CM_CMD_RESOLVE_IP, request)
    }

    pub(super) fn resolve_route(&self) -> io::Result<String> {
        self.tell(
            RDMA_USER_CM_CMD_RESOLVE_ROUTE,
            rdma_ucm_resolve_route { id: self.id, timeout_ms: 20_000 },
        )
    }

    pub(super) fn connect(&self, len: u8) -> io::Result<String> {
        let request = rdma_ucm_connect {
            conn_param: offer(len, [4, 3, 6, 5]),
            id: self.id,
            ..Default::default()
        };
        self.tell(RDMA_USER_CM_CMD_CONNECT, request)
    }

    /// Without a length, it confirms the peer's acceptance.
    pub(super) fn accept(&self, len: Option<u8>) -> io::Result<String> {
        let conn_param = len.map(|len| offer(len, [2, 1, 3, 4])).unwrap_or_default();
        self.tell(
            RDMA_USER_CM_CMD_ACCEPT,
            rdma_ucm_accept { uid: OWNER, conn_param, id: self.id, ..Default::default() },
        )
    }

    pub(super) fn reject(&self, len: u8) -> io::Result<String> {
        let request = rdma_ucm_reject {
            id: self.id,
            private_data_len: len,
            private_data: [1; 256],
            ..Default::default()
        };
        self.tell(RDMA_USER_CM_CMD_REJECT, request)
    }

    pub(super) fn disconnect(&self) -> io::Result<String> {
        self.tell(RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect { id: self.id })
    }

    pub(super) fn destroy(&self) -> io::Result<String> {
        let request = |response| rdma_ucm_destroy_id { response, id: self.id, reserved: 0 };
        let read: u32 = self.ask(RDMA_USER_CM_CMD_DESTROY_ID, request)?;
        Ok(format!("{read} read"))
    }

    /// What does not depend on the device, of the attributes for the state with this number.
    pub(super) fn qp_attributes(&self, qp_state: u32) -> io::Result<String> {
        let request = |response| rdma_ucm_init_qp_attr { response, id: self.id, qp_state };
        let it: ib_uverbs_qp_attr = self.ask(RDMA_USER_CM_CMD_INIT_QP_ATTR, request)?;
        let rest = match qp_state {
            1 => format!("access {:#x}", it.qp_access_flags.bits() & 0xf),
            2 => format!("serves {}, global {}", it.max_dest_rd_atomic, it.ah_attr.is_global),
            _ => format!("issues {}, retries {}/{}", it.max_rd_atomic, it.retry_cnt, it.rnr_retry),
        };
        Ok(format!("mask {:#x}, {rest}", it.qp_attr_mask))
    }

    pub(super) fn is_readable(&self, patience: Duration) -> bool {
        let fd = self.file.as_fd();
        poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&patience.try_into().unwrap())).unwrap()
            == 1
    }

    /// Also gives the identifier that it is about.
    pub(super) fn event(&self) -> io::Result<(String, u32)> {
        let event: rdma_ucm_event_resp =
            self.ask(RDMA_USER_CM_CMD_GET_EVENT, |response| rdma_ucm_get_event { response })?;
        assert_eq!(event.uid, OWNER);
        let (mut words, peer) = (EVENTS[event.event as usize].to_owned(), event.param.conn());
        if event.status != 0 {
            words += &format!(" {}", event.status.cast_signed());
        }
        if peer.private_data_len != 0 {
            let given = peer.private_data.iter().filter(|&&byte| byte != 0).count();
            words += &format!(", {given} of {} bytes", peer.private_data_len);
        }
        if peer.qp_num != 0 {
            words += &format!(", reads {}/{}", peer.responder_resources, peer.initiator_depth);
            words += &format!(", retries {}/{}", peer.retry_count, peer.rnr_retry_count);
        }
        Ok((words, event.id))
    }

    fn tell(&self, command: i32, request: impl Pod) -> io::Result<String> {
        self.ask(command, |_| request).map(|()| "ok".into())
    }

    fn ask<T: Pod, R: Pod>(&self, command: i32, request: impl FnOnce(u64) -> T) -> io::Result<R> {
        let mut reply = R::zeroed();
        let request = request((&raw mut reply).expose_provenance() as u64);
        let header = rdma_ucm_cmd_hdr {
            cmd: command as u32,
            r#in: size_of::<T>() as u16,
            out: size_of::<R>() as u16,
        };
        // SAFETY: the only address is that of `reply`, which has the size that the header gives.
        unsafe { self.file.write(&[bytes_of(&header), bytes_of(&request)].concat()) }?;
        Ok(reply)
    }
}

/// The QP is made up. Its number is new, since Linux refuses one that it knows to be connected.
fn offer(len: u8, [served, issued, retries, rnr_retries]: [u8; 4]) -> rdma_ucm_conn_param {
    static NEXT_QP: AtomicU32 = AtomicU32::new(0x70_0000);
    rdma_ucm_conn_param {
        qp_num: NEXT_QP.fetch_add(1, Ordering::Relaxed),
        private_data: [1; 256],
        private_data_len: len,
        responder_resources: served,
        initiator_depth: issued,
        retry_count: retries,
        rnr_retry_count: rnr_retries,
        valid: 1,
        ..Default::default()
    }
}

fn encode(address: SocketAddr) -> sockaddr_in6 {
    const AF_INET: u16 = 2;
    let SocketAddr::V4(address) = address else { panic!("the scenarios use IPv4") };
    let mut room = sockaddr_in6 {
        sin6_family: AF_INET,
        sin6_port: Be16::new(address.port()),
        ..Default::default()
    };
    bytes_of_mut(&mut room)[4..8].copy_from_slice(&address.ip().octets());
    room
}
