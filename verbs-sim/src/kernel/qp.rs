//! Queue pairs.

use rustix::io::{Errno, Result};

use super::handles::Kind;
use super::{Command, Kernel, qp_states, require};
use crate::driver::{NewQp, QpCaps};
use crate::nic::{Port, Qp, QpAttributes, QpLinks, QpState, QpType, Source};
use crate::uapi::*;
use crate::verbs::{ibv_event_type, ibv_qp_attr_mask as Mask};

/// The attributes that the legacy command can set.
const LEGACY_ATTRIBUTES: Mask = Mask::from_bits_retain((Mask::IBV_QP_DEST_QPN.bits() << 1) - 1);
const CONTROLLED_QKEY: u32 = 1 << 31;
const LOW_24: u32 = 0xff_ffff;

impl Kernel {
    pub(super) fn create_qp(&mut self, command: &Command) -> Result<()> {
        // After the reply's address, the legacy request is the start of the extended one.
        let fields = &command.request[size_of::<u64>()..size_of::<ib_uverbs_create_qp>()];
        self.make_qp(command, super::extensible(fields, fields.len())?)
    }

    pub(super) fn create_qp_ex(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_ex_create_qp = command.request()?;
        require(request.comp_mask.is_empty() && request.reserved == 0)?;
        self.make_qp(command, request)
    }

    fn make_qp(&mut self, command: &Command, request: ib_uverbs_ex_create_qp) -> Result<()> {
        let kind = match ib_uverbs_qp_type(request.qp_type.into()) {
            ib_uverbs_qp_type::IB_UVERBS_QPT_RC => QpType::Rc,
            ib_uverbs_qp_type::IB_UVERBS_QPT_UC => QpType::Uc,
            ib_uverbs_qp_type::IB_UVERBS_QPT_UD => QpType::Ud,
            ib_uverbs_qp_type::IB_UVERBS_QPT_RAW_PACKET if self.config.net_raw => QpType::RawPacket,
            ib_uverbs_qp_type::IB_UVERBS_QPT_RAW_PACKET => return Err(Errno::PERM),
            ib_uverbs_qp_type::IB_UVERBS_QPT_DRIVER => self.driver.own_qp_type(command)?,
            ib_uverbs_qp_type::IB_UVERBS_QPT_XRC_INI => return Err(Errno::OPNOTSUPP),
            // An XRC target names its domain in place of the PD, and there is none.
            _ => return Err(Errno::INVAL),
        };
        if !self.profile.qp_types.contains(&kind) {
            return Err(Errno::OPNOTSUPP);
        }
        let handles = self.handles(command)?;
        let srq_handle = (request.is_srq != 0).then_some(request.srq_handle);
        let links = QpLinks {
            srq: srq_handle.map(|handle| handles.get(Kind::Srq, handle)).transpose()?,
            receive_cq: handles.get(Kind::Cq, request.recv_cq_handle)?,
            send_cq: handles.get(Kind::Cq, request.send_cq_handle)?,
            pd: handles.get(Kind::Pd, request.pd_handle)?,
        };
        let mut qp = NewQp {
            number: self.nic.qps.vacancy(|number| self.driver.suits_qp(kind, number))?,
            kind,
            caps: QpCaps {
                send_wr: request.max_send_wr,
                recv_wr: request.max_recv_wr,
                send_sge: request.max_send_sge,
                recv_sge: request.max_recv_sge,
                inline_data: request.max_inline_data,
            },
            create_flags: request.create_flags.bits(),
            signal_all: request.sq_sig_all != 0,
            srq: links.srq,
            send_cqe_size: self.nic.cqs[links.send_cq].entry_size(),
            receive_cqe_size: self.nic.cqs[links.receive_cq].entry_size(),
        };
        let rings = self.context(command.file)?.driver.create_qp(command, &mut qp)?;
        let NewQp { number: qpn, caps, .. } = qp;
        self.nic.qps.put(qpn, Qp::new(qpn, kind, links, rings));
        let if_known = |size| if self.profile.knows_send_caps { size } else { 0 };
        self.qp_settings.insert(
            qpn,
            ib_uverbs_query_qp_resp {
                max_recv_wr: caps.recv_wr,
                max_recv_sge: caps.recv_sge,
                max_send_wr: if_known(caps.send_wr),
                max_send_sge: if_known(caps.send_sge),
                max_inline_data: if_known(caps.inline_data),
                sq_sig_all: request.sq_sig_all,
                ..Default::default()
            },
        );
        self.listen(command, Source::Qp(qpn), request.user_handle, None)?;
        let mut parents = vec![request.pd_handle, request.send_cq_handle, request.recv_cq_handle];
        parents.extend(srq_handle);
        let base = ib_uverbs_create_qp_resp {
            qp_handle: self.handles(command)?.add(Kind::Qp, qpn, &parents)?,
            // A target is told its number when it starts to receive.
            qpn: if kind == QpType::DynamicTarget { 0 } else { qpn },
            max_send_wr: caps.send_wr,
            max_recv_wr: caps.recv_wr,
            max_send_sge: caps.send_sge,
            max_recv_sge: caps.recv_sge,
            max_inline_data: caps.inline_data,
            ..Default::default()
        };
        let response_length = command.reply_len();
        command.reply(ib_uverbs_ex_create_qp_resp { base, comp_mask: 0, response_length })
    }

    pub(super) fn modify_qp(&mut self, command: &Command) -> Result<()> {
        self.change_qp(command, command.request()?)
    }

    pub(super) fn modify_qp_ex(&mut self, command: &Command) -> Result<()> {
        self.change_qp(command, command.request::<ib_uverbs_ex_modify_qp>()?.base)?;
        command.reply(ib_uverbs_ex_modify_qp_resp {
            comp_mask: 0,
            response_length: command.reply_len(),
        })
    }

    fn change_qp(&mut self, command: &Command, request: ib_uverbs_modify_qp) -> Result<()> {
        let mask = Mask::from_bits_retain(request.attr_mask);
        if !LEGACY_ATTRIBUTES.contains(mask) {
            return Err(Errno::OPNOTSUPP);
        }
        let number = self.handles(command)?.get(Kind::Qp, request.qp_handle)?;
        let qp = &self.nic.qps[number];
        let state = |flag, given, otherwise| match mask.contains(flag) {
            true => QpState::new(given).ok_or(Errno::INVAL),
            false => Ok(otherwise),
        };
        let from = state(Mask::IBV_QP_CUR_STATE, request.cur_qp_state, qp.state)?;
        let to = state(Mask::IBV_QP_STATE, request.qp_state, from)?;
        // The firmware refuses to start from a state that the QP is not in.
        require(from == qp.state && qp_states::allows(qp.kind, from, to, mask))?;
        let (kind, attributes) = (qp.kind, self.changed_attributes(qp, mask, &request)?);
        self.context(command.file)?.driver.modify_qp(command, (number, kind), to)?;
        self.nic.qps[number].attributes = attributes;

        if let Some(settings) = self.qp_settings.get_mut(&number) {
            if mask.contains(Mask::IBV_QP_AV) {
                settings.dest = request.dest;
            }
            if mask.contains(Mask::IBV_QP_ALT_PATH) {
                settings.alt_dest = request.alt_dest;
                settings.alt_port_num = request.alt_port_num;
                settings.alt_timeout = request.alt_timeout;
            }
        }
        self.nic.set_state(number, to);
        if mask.contains(Mask::IBV_QP_EN_SQD_ASYNC_NOTIFY) && request.en_sqd_async_notify != 0 {
            self.nic.raise(Source::Qp(number), ibv_event_type::IBV_EVENT_SQ_DRAINED);
        }
        Ok(())
    }

    fn changed_attributes(
        &self,
        qp: &Qp,
        mask: Mask,
        request: &ib_uverbs_modify_qp,
    ) -> Result<QpAttributes> {
        let mut new = qp.attributes;
        let limits = &self.profile.attributes.base;
        for attribute in mask {
            match attribute {
                Mask::IBV_QP_PORT => {
                    new.port = self.profile.port(request.port_num)?;
                    require(qp.kind != QpType::RawPacket || new.port == Port::Ethernet)?;
                }
                Mask::IBV_QP_AV => {
                    require(request.dest.port_num == new.port.number())?;
                    new.path = self.path(&request.dest)?;
                }
                Mask::IBV_QP_ALT_PATH => {
                    require(request.alt_dest.port_num == request.alt_port_num)?;
                    self.path(&request.alt_dest)?;
                }
                Mask::IBV_QP_PKEY_INDEX => require(request.pkey_index < limits.max_pkeys)?,
                Mask::IBV_QP_QKEY
                    if request.qkey & CONTROLLED_QKEY != 0 && !self.config.net_raw =>
                {
                    return Err(Errno::PERM);
                }
                Mask::IBV_QP_QKEY => new.qkey = request.qkey,
                Mask::IBV_QP_ACCESS_FLAGS => new.access = request.qp_access_flags,
                Mask::IBV_QP_PATH_MTU => {
                    require((1..=5).contains(&request.path_mtu))?;
                    new.path_mtu = request.path_mtu;
                }
                Mask::IBV_QP_MAX_QP_RD_ATOMIC => {
                    require(u32::from(request.max_rd_atomic) <= limits.max_qp_init_rd_atom)?;
                    new.max_rd_atomic = request.max_rd_atomic;
                }
                Mask::IBV_QP_MAX_DEST_RD_ATOMIC => {
                    require(u32::from(request.max_dest_rd_atomic) <= limits.max_qp_rd_atom)?;
                    new.max_dest_rd_atomic = request.max_dest_rd_atomic;
                }
                // Linux passes these on unchecked, and the device keeps the bits that it has.
                Mask::IBV_QP_DEST_QPN => new.peer = request.dest_qp_num & LOW_24,
                Mask::IBV_QP_SQ_PSN => new.send_psn = request.sq_psn & LOW_24,
                Mask::IBV_QP_RQ_PSN => new.receive_psn = request.rq_psn & LOW_24,
                Mask::IBV_QP_MIN_RNR_TIMER => new.min_rnr_timer = request.min_rnr_timer & 0x1f,
                Mask::IBV_QP_TIMEOUT => new.timeout = request.timeout & 0x1f,
                Mask::IBV_QP_RETRY_CNT => new.retry_count = request.retry_cnt & 7,
                Mask::IBV_QP_RNR_RETRY => new.rnr_retry = request.rnr_retry & 7,
                _ => {}
            }
        }
        Ok(new)
    }

    pub(super) fn query_qp(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_query_qp = command.request()?;
        let number = self.handles(command)?.get(Kind::Qp, request.qp_handle)?;
        let Qp { state, attributes: now, .. } = self.nic.qps[number];
        command.reply(ib_uverbs_query_qp_resp {
            qp_state: state as u8,
            cur_qp_state: state as u8,
            port_num: if state == QpState::Reset { 0 } else { now.port.number() },
            qkey: now.qkey,
            qp_access_flags: now.access,
            path_mtu: now.path_mtu,
            dest_qp_num: now.peer,
            sq_psn: now.send_psn,
            rq_psn: now.receive_psn,
            max_rd_atomic: now.max_rd_atomic,
            max_dest_rd_atomic: now.max_dest_rd_atomic,
            min_rnr_timer: now.min_rnr_timer,
            timeout: now.timeout,
            retry_cnt: now.retry_count,
            rnr_retry: now.rnr_retry,
            ..self.qp_settings[&number]
        })
    }

    pub(super) fn destroy_qp(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_destroy_qp = command.request()?;
        let number = self.handles(command)?.get(Kind::Qp, request.qp_handle)?;
        if self.nic.steering.memberships.iter().any(|member| member.qp_num == number) {
            return Err(Errno::BUSY);
        }
        let read = self.destroy_source(command, Kind::Qp, Source::Qp, request.qp_handle)?;
        command.reply(ib_uverbs_destroy_qp_resp { events_reported: read.async_events })
    }
}
