//! Decoding the commands, and writing their replies.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytemuck::{Pod, bytes_of, bytes_of_mut, pod_read_unaligned};
use rustix::io::{Errno, Result};
use rustix::net::AddressFamily;

use super::Connections;
use super::handshake::DECLINED;
use super::identifier::{Identifier, Offer, Phase};
use crate::kernel::{Kernel, require};
use crate::memory::{Caller, Fields};
use crate::uapi::*;

/// What was written to a file.
pub(super) struct Command<'a> {
    pub(super) number: i32,
    file: i32,
    caller: Caller,
    request: &'a [u8],
    reply_room: usize,
}

impl<'a> Command<'a> {
    pub(super) fn parse(file: i32, caller: Caller, bytes: &'a [u8]) -> Result<Self> {
        let (header, rest) =
            bytes.split_at_checked(size_of::<rdma_ucm_cmd_hdr>()).ok_or(Errno::INVAL)?;
        let header: rdma_ucm_cmd_hdr = pod_read_unaligned(header);
        let request = rest.get(..header.r#in.into()).ok_or(Errno::INVAL)?;
        Ok(Self {
            number: header.cmd.cast_signed(),
            file,
            caller,
            request,
            reply_room: header.out.into(),
        })
    }

    fn request<T: Pod>(&self) -> Result<T> {
        self.request.get(..size_of::<T>()).map(pod_read_unaligned).ok_or(Errno::INVAL)
    }

    /// Carries the command out only if there is room for its reply.
    fn answer<T: Pod>(&self, address: u64, carry_out: impl FnOnce() -> Result<T>) -> Result<()> {
        if self.reply_room < size_of::<T>() {
            return Err(Errno::NOSPC);
        }
        let room = self.caller.buffer(address, size_of::<T>())?;
        carry_out().map(|reply| room.write(0, bytes_of(&reply)))
    }
}

impl Connections {
    pub(super) fn execute(&mut self, hosts: &[Kernel], command: &Command) -> Result<()> {
        let file = command.file;
        match command.number {
            RDMA_USER_CM_CMD_CREATE_ID => {
                let rdma_ucm_create_id { uid, response, ps, .. } = command.request()?;
                if u32::from(ps) != rdma_ucm_port_space::RDMA_PS_TCP.0 {
                    return Err(Errno::OPNOTSUPP);
                }
                command.answer(response, || {
                    Ok(rdma_ucm_create_id_resp { id: self.create(Identifier::new(file, uid)) })
                })
            }
            RDMA_USER_CM_CMD_DESTROY_ID => {
                let rdma_ucm_destroy_id { response, id, .. } = command.request()?;
                require(self.ids.get(&id).ok_or(Errno::NOENT)?.file == file)?;
                command.answer(response, || {
                    Ok(rdma_ucm_destroy_id_resp { events_reported: self.destroy(hosts, id) })
                })
            }
            RDMA_USER_CM_CMD_MIGRATE_ID => {
                let rdma_ucm_migrate_id { response, id, fd } = command.request()?;
                command.answer(response, || self.migrate(id, fd.cast_signed(), file))
            }
            RDMA_USER_CM_CMD_GET_EVENT => {
                let rdma_ucm_get_event { response } = command.request()?;
                command.answer(response, || {
                    let event = self.inbox(file).pop().ok_or(Errno::AGAIN)?;
                    self.id(event.addressee).events_read += 1;
                    Ok(event.encode())
                })
            }
            RDMA_USER_CM_CMD_SET_OPTION => self.set_option(command),
            RDMA_USER_CM_CMD_BIND_IP => {
                let rdma_ucm_bind_ip { addr, id, .. } = command.request()?;
                self.named(file, id)?;
                self.bind(hosts, id, read_address(&addr).ok_or(Errno::INVAL)?)
            }
            RDMA_USER_CM_CMD_LISTEN => {
                let rdma_ucm_listen { id, backlog } = command.request()?;
                if self.named(file, id)?.phase == Phase::Idle {
                    self.bind(hosts, id, ([0; 4], 0).into())?;
                }
                self.listen(id, backlog)
            }
            RDMA_USER_CM_CMD_RESOLVE_IP => {
                let rdma_ucm_resolve_ip { src_addr, dst_addr, id, timeout_ms } =
                    command.request()?;
                self.named(file, id)?;
                let (from, to) =
                    (read_address(&src_addr), read_address(&dst_addr).ok_or(Errno::INVAL)?);
                self.resolve(hosts, id, from, to, Duration::from_millis(timeout_ms.into()))
            }
            RDMA_USER_CM_CMD_RESOLVE_ROUTE => {
                let rdma_ucm_resolve_route { id, timeout_ms } = command.request()?;
                self.named(file, id)?;
                require(timeout_ms != 0)?;
                self.resolve_route(id)
            }
            RDMA_USER_CM_CMD_QUERY_ROUTE => {
                let rdma_ucm_query { response, id, .. } = command.request()?;
                command.answer(response, || Ok(route(hosts, self.named(file, id)?)))
            }
            RDMA_USER_CM_CMD_INIT_QP_ATTR => {
                let rdma_ucm_init_qp_attr { response, id, qp_state } = command.request()?;
                command.answer(response, || self.named(file, id)?.qp_attributes(hosts, qp_state))
            }
            RDMA_USER_CM_CMD_CONNECT => {
                let rdma_ucm_connect { conn_param, id, .. } = command.request()?;
                require(conn_param.valid != 0)?;
                self.named(file, id)?;
                let (offer, data) = read_offer(&conn_param);
                self.connect(hosts, id, offer, data)
            }
            RDMA_USER_CM_CMD_ACCEPT => {
                let rdma_ucm_accept { uid, conn_param, id, .. } = command.request()?;
                self.named(file, id)?;
                if conn_param.valid == 0 {
                    return self.confirm(hosts, id);
                }
                let (offer, data) = read_offer(&conn_param);
                self.accept(hosts, id, offer, data).map(|()| self.id(id).owner = uid)
            }
            RDMA_USER_CM_CMD_REJECT => {
                const UNSUPPORTED_OPTION: u8 = 35;
                let request: rdma_ucm_reject = command.request()?;
                let reason = if request.reason == 0 { DECLINED } else { request.reason };
                require([DECLINED, UNSUPPORTED_OPTION].contains(&reason))?;
                self.named(file, request.id)?;
                self.reject(
                    hosts,
                    request.id,
                    reason,
                    &request.private_data[..request.private_data_len.into()],
                )
            }
            RDMA_USER_CM_CMD_DISCONNECT => {
                let rdma_ucm_disconnect { id } = command.request()?;
                self.named(file, id)?;
                self.disconnect(hosts, id)
            }
            _ => Err(Errno::NOSYS),
        }
    }

    fn migrate(&mut self, number: u32, from: i32, to: i32) -> Result<rdma_ucm_migrate_resp> {
        require(self.files.contains_key(&from))?;
        let id = self.named(from, number)?;
        id.file = to;
        let events_reported = id.events_read;
        for event in self.inbox(from).take_all(|event| event.addressee == number) {
            // A listener's unread requests go with it.
            self.ids.entry(event.id).and_modify(|id| id.file = to);
            self.inbox(to).push(event);
        }
        Ok(rdma_ucm_migrate_resp { events_reported })
    }

    fn set_option(&mut self, command: &Command) -> Result<()> {
        let rdma_ucm_set_option { optval, id, level, optname, optlen } = command.request()?;
        let id = self.named(command.file, id)?;
        let value = |len| {
            require(optlen as usize == len)?;
            Ok::<_, Errno>(command.caller.buffer(optval, len)?.to_vec())
        };
        match (level.cast_signed(), optname.cast_signed()) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS) => id.traffic_class = value(1)?[0],
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR) => {
                let shares = value(4)? != [0; 4];
                require(id.phase == Phase::Idle || shares && id.phase != Phase::Listening)?;
                id.shares_port = shares;
            }
            _ => return Err(Errno::NOSYS),
        }
        Ok(())
    }
}

fn read_offer(given: &rdma_ucm_conn_param) -> (Offer, &[u8]) {
    let offer = Offer {
        qp_num: given.qp_num & 0xff_ffff,
        first_psn: 0,
        reads_served: given.responder_resources,
        reads_issued: given.initiator_depth,
        retries: given.retry_count.min(7),
        rnr_retries: given.rnr_retry_count.min(7),
        has_srq: given.srq != 0,
        flow_control: given.flow_control != 0,
    };
    (offer, &given.private_data[..given.private_data_len.into()])
}

/// It has no path records: a QP's attributes say the same.
fn route(hosts: &[Kernel], id: &Identifier) -> rdma_ucm_query_route_resp {
    let (src_addr, dst_addr) = (write_address(id.local), write_address(id.peer));
    let mut route = rdma_ucm_query_route_resp { src_addr, dst_addr, ..Default::default() };
    if let Some(place) = id.place {
        let kernel = &hosts[place.host];
        route.node_guid = kernel.profile.attributes.base.node_guid.get().to_be();
        (route.ibdev_index, route.port_num) = (kernel.index, place.port.number());
    }
    route
}

/// Both families start with the family and the port. IPv6 has its flow label before the address.
fn read_address(room: &sockaddr_in6) -> Option<SocketAddr> {
    let bytes = bytes_of(room);
    let ip = match AddressFamily::from_raw(room.sin6_family) {
        AddressFamily::INET => IpAddr::from(bytes.array::<4>(4)),
        AddressFamily::INET6 => IpAddr::from(bytes.array::<16>(8)),
        _ => return None,
    };
    Some((ip, bytes.be16(2)).into())
}

fn write_address(address: SocketAddr) -> sockaddr_in6 {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let mut room = sockaddr_in6 { sin6_family: family.as_raw(), ..Default::default() };
    let bytes = bytes_of_mut(&mut room);
    bytes.put16(2, address.port());
    match address.ip() {
        IpAddr::V4(ip) => bytes.put(4, &ip.octets()),
        IpAddr::V6(ip) => bytes.put(8, &ip.octets()),
    }
    room
}
