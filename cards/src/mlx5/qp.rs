//! Queue pairs and their multicast groups. A raw packet QP is not one: see `work_queues`.

use std::collections::BTreeSet;

use verbs_sim::hardware::mlx5::{MAX_RECEIVE_WQE, MAX_WQES, Privilege, accepted_ece, offered_ece};
use verbs_sim::hardware::{QpLinks, QpState};
use verbs_sim::model::{Access, GlobalRoute, Path, QpRings, QpType};

use super::*;
use crate::subnet::PKEYS;

const QPS: Range<u32> = 0x200..0x1_0200;
const BLOCK: u64 = 64;
/// In place of a user index: completions carry the number of the SRQ.
pub(super) const NO_USER_INDEX: u32 = 0xff_ffff;

pub(super) struct Contexts {
    /// What a reset goes back to.
    created: qpc,
    current: qpc,
    groups: BTreeSet<[u8; 16]>,
}

pub(super) const COMMANDS: Commands = commands![
    MLX5_CMD_OP_CREATE_QP => Mlx5::create_qp,
    MLX5_CMD_OP_DESTROY_QP => Mlx5::destroy_qp,
    MLX5_CMD_OP_QUERY_QP => Mlx5::query_qp,
    MLX5_CMD_OP_RST2INIT_QP => |card, input| card.modify_qp(input, QpState::Reset, QpState::Init),
    MLX5_CMD_OP_INIT2INIT_QP => |card, input| card.modify_qp(input, QpState::Init, QpState::Init),
    MLX5_CMD_OP_INIT2RTR_QP => |card, input| card.modify_qp(input, QpState::Init, QpState::ReadyToReceive),
    MLX5_CMD_OP_RTR2RTS_QP => |card, input| {
        card.modify_qp(input, QpState::ReadyToReceive, QpState::ReadyToSend)
    },
    MLX5_CMD_OP_RTS2RTS_QP => |card, input| card.modify_qp(input, QpState::ReadyToSend, QpState::ReadyToSend),
    MLX5_CMD_OP_SQERR2RTS_QP => |card, input| card.modify_qp(input, QpState::SendError, QpState::ReadyToSend),
    MLX5_CMD_OP_2ERR_QP => |card, input| {
        let number = card.board.objects.check(Kind::Qp, parse::<qp_2err_in>(input)?.qpn())?;
        card.board.engine.set_state(number, QpState::Error);
        DONE
    },
    MLX5_CMD_OP_2RST_QP => |card, input| {
        let number = parse::<qp_2rst_in>(input)?.qpn();
        let contexts = card.contexts(number)?;
        contexts.current = contexts.created;
        card.board.engine.set_state(number, QpState::Reset);
        DONE
    },
    MLX5_CMD_OP_ATTACH_TO_MCG => |card, input| {
        let input: attach_to_mcg_in = parse(input)?;
        card.contexts(input.qpn())?.groups.insert(*input.multicast_gid());
        card.update_groups()
    },
    MLX5_CMD_OP_DETACH_FROM_MCG => |card, input| {
        let input: detach_from_mcg_in = parse(input)?;
        require!(card.contexts(input.qpn())?.groups.remove(input.multicast_gid()), "it is not in that group");
        card.update_groups()
    },
];

impl Mlx5 {
    fn contexts(&mut self, number: u32) -> Result<&mut Contexts> {
        self.board.objects.check(Kind::Qp, number)?;
        Ok(self.state.qps.get_mut(&number).expect("every QP has its contexts"))
    }

    fn create_qp(&mut self, input: &[u8]) -> Answer {
        let head: create_qp_in = parse(input)?;
        let context = *head.qpc();
        let (kind, alias) = match context.st() {
            MLX5_QPC_ST_RC | MLX5_QPC_ST_REG_UMR => (QpType::Rc, None),
            MLX5_QPC_ST_UC => (QpType::Uc, None),
            MLX5_QPC_ST_UD => (QpType::Ud, None),
            MLX5_QPC_ST_DCI => (QpType::DynamicInitiator, None),
            MLX5_QPC_ST_QP0 => (QpType::Ud, Some(0)),
            MLX5_QPC_ST_QP1 => (QpType::Ud, Some(1)),
            other => return Err(bad_parameter(format!("the card has no transport {other}"))),
        };
        require!(context.wq_signature() == 0, "the card checks no signatures");
        let srq = (context.rq_type() == MLX5_SRQ_RQ).then(|| context.srqn_rmpn_xrqn());
        let links = QpLinks {
            pd: context.pd(),
            send_cq: context.cqn_snd(),
            receive_cq: context.cqn_rcv(),
            srq,
        };
        // The driver's own QP learns its domain when it leaves RESET.
        let owns_domain = context.st() != MLX5_QPC_ST_REG_UMR;
        let mut uses = vec![Handle(Kind::Cq, links.send_cq), Handle(Kind::Cq, links.receive_cq)];
        uses.extend(owns_domain.then_some(Handle(Kind::Pd, links.pd)));
        uses.extend(srq.map(|srq| Handle(Kind::Srq, srq)));

        let number = self.board.objects.create(Kind::Qp, QPS, &uses)?;
        let rings = self.qp_rings(number, kind, &context, &input[create_qp_in::BYTES..]);
        let rings = rings.inspect_err(|_| drop(self.board.objects.remove(Kind::Qp, number)))?;
        self.board.engine.put_qp(number, kind, alias, links, rings);
        self.state.qps.insert(
            number,
            Contexts { created: context, current: context, groups: BTreeSet::new() },
        );
        answer(create_qp_out::default().set_qpn(number).set_ece(offered_ece(head.ece())))
    }

    /// The buffer holds the receive queue, and then the send queue.
    fn qp_rings(&self, number: u32, kind: QpType, context: &qpc, pages: &[u8]) -> Result<QpRings> {
        let stride = 16 << context.log_rq_stride();
        let receives = u64::from(context.rq_type() == MLX5_NON_ZERO_RQ) << context.log_rq_size();
        let blocks = u64::from(context.no_sq() == 0) << context.log_sq_size();
        require!(receives.max(blocks) <= MAX_WQES.into(), "a queue has at most {MAX_WQES} entries");
        require!(stride <= MAX_RECEIVE_WQE, "a receive has at most {MAX_RECEIVE_WQE} bytes");
        let (receive_len, send_len) = (receives * u64::from(stride), blocks * BLOCK);
        require!(receive_len.is_multiple_of(BLOCK), "its receive queue is shorter than a block");
        let buffer = self.ring_memory(
            pages,
            context.log_page_size(),
            context.page_offset(),
            receive_len + send_len,
        )?;
        let records = self.records(context.dbr_addr())?;

        let mut rings = QpRings::default();
        if receives > 0 {
            let ring = buffer.part(0, receive_len as usize);
            rings.receive =
                Some(hardware::receives(ring, stride as usize, records.part(0, 4), false));
        }
        if blocks > 0 {
            let ring = buffer.part(receive_len as usize, send_len as usize);
            let uar = self.board.objects.check(Kind::Uar, context.uar_page())?;
            let privilege = match (context.st(), context.fre()) {
                (MLX5_QPC_ST_REG_UMR, _) => Privilege::Driver,
                (_, 1) => Privilege::Kernel,
                _ => Privilege::User,
            };
            rings.send =
                Some(hardware::mlx5::sends(ring, records.part(4, 4), number, kind, uar, privilege));
        }
        (rings.send_tag, rings.receive_tag) = match context.user_index() {
            NO_USER_INDEX => (0, context.srqn_rmpn_xrqn()),
            index => (index, index),
        };
        rings.inline_receive = self.scatter_limit(context.cs_res(), context.cqn_rcv())?;
        rings.inline_response = self.scatter_limit(context.cs_req(), context.cqn_snd())?;
        Ok(rings)
    }

    /// How many bytes a setting of scatter to CQE delivers in an entry of a CQ.
    fn scatter_limit(&self, setting: u32, cq: u32) -> Result<usize> {
        let limit = match setting {
            MLX5_QPC_CS_RES_DISABLE => 0,
            MLX5_QPC_CS_RES_UP_TO_32B | MLX5_QPC_CS_REQ_UP_TO_32B => 32,
            MLX5_QPC_CS_RES_UP_TO_64B | MLX5_QPC_CS_REQ_UP_TO_64B => 64,
            other => {
                return Err(bad_parameter(format!(
                    "there is no scatter to CQE of kind {other:#x}"
                )));
            }
        };
        require!(
            2 * limit <= self.board.engine.cqe_size(cq),
            "{limit} bytes do not fit in its CQ's entries"
        );
        Ok(limit)
    }

    fn destroy_qp(&mut self, input: &[u8]) -> Answer {
        let number = parse::<destroy_qp_in>(input)?.qpn();
        if !self.contexts(number)?.groups.is_empty() {
            return Err(Cause::InUse.because("it is still in a multicast group"));
        }
        self.board.objects.remove(Kind::Qp, number)?;
        self.board.engine.remove_qp(number);
        self.state.qps.remove(&number);
        DONE
    }

    /// Every transition has the input and the output of the first.
    fn modify_qp(&mut self, input: &[u8], from: QpState, to: QpState) -> Answer {
        let input: rst2init_qp_in = parse(input)?;
        let (number, given) = (input.qpn(), input.qpc());
        let mut context = self.contexts(number)?.current;
        self.board.expect_state(number, from)?;
        take_required(&mut context, given, from, to);
        take_optional(&mut context, given, input.opt_param_mask());

        let (path, is_connected) = (context.primary_address_path(), context.st() <= MLX5_QPC_ST_UC);
        require!(path.pkey_index() < PKEYS.into(), "there is no P_Key {}", path.pkey_index());
        if to == QpState::ReadyToReceive && is_connected {
            let mtus = MLX5_QPC_MTU_256_BYTES..=MLX5_QPC_MTU_4K_BYTES;
            require!(mtus.contains(&context.mtu()), "there is no MTU {}", context.mtu());
        }
        if from == QpState::Reset {
            self.board.engine.set_domain(number, self.board.objects.check(Kind::Pd, context.pd())?);
        }
        let attributes = self.board.engine.attributes(number);
        attributes.port = self.link.port();
        attributes.path = self::path(path, self.link);
        attributes.access = access([context.rre(), context.rwe(), context.rae()]);
        (attributes.qkey, attributes.peer) = (context.q_key(), context.remote_qpn());
        attributes.path_mtu = context.mtu() as u8;
        attributes.max_rd_atomic = 1 << context.log_sra_max();
        attributes.max_dest_rd_atomic = 1 << context.log_rra_max();
        attributes.min_rnr_timer = context.min_rnr_nak() as u8;
        attributes.timeout = path.ack_timeout() as u8;
        (attributes.retry_count, attributes.rnr_retry) =
            (context.retry_count() as u8, context.rnr_retry() as u8);
        match (from, to) {
            (_, QpState::ReadyToReceive) => attributes.receive_psn = given.next_rcv_psn(),
            (QpState::ReadyToReceive, _) => attributes.send_psn = given.next_send_psn(),
            _ => {}
        }
        self.board.engine.set_state(number, to);
        self.contexts(number)?.current = context;
        answer(rst2init_qp_out::default().set_ece(accepted_ece(input.ece())))
    }

    fn query_qp(&mut self, input: &[u8]) -> Answer {
        let (number, mut output) = (parse::<query_qp_in>(input)?.qpn(), query_qp_out::default());
        *output.qpc_mut() = self.contexts(number)?.current;
        let state = match self.board.engine.state(number) {
            QpState::Reset => MLX5_QP_STATE_RST,
            QpState::Init => MLX5_QP_STATE_INIT,
            QpState::ReadyToReceive => MLX5_QP_STATE_RTR,
            QpState::ReadyToSend => MLX5_QP_STATE_RTS,
            QpState::SendDrained => MLX5_QP_STATE_SQD,
            QpState::SendError => MLX5_QP_STATE_SQER,
            QpState::Error => MLX5_QP_STATE_ERR,
        };
        let now = self.board.engine.attributes(number);
        output
            .qpc_mut()
            .set_state(state)
            .set_next_send_psn(now.send_psn)
            .set_next_rcv_psn(now.receive_psn);
        answer(&output)
    }

    fn update_groups(&mut self) -> Answer {
        let qps = self.state.qps.iter();
        self.board
            .engine
            .set_groups(qps.flat_map(|(&qp, it)| it.groups.iter().map(move |&gid| (gid, qp))));
        DONE
    }
}

/// Copies the fields that a transition always sets.
fn take_required(context: &mut qpc, given: &qpc, from: QpState, to: QpState) {
    let (path, new_path) = (*context.primary_address_path(), given.primary_address_path());
    match (from, to) {
        (QpState::Reset, _) => {
            *context.primary_address_path_mut() = *new_path;
            context.set_pd(given.pd()).set_q_key(given.q_key()).set_pm_state(given.pm_state());
            context.set_rre(given.rre()).set_rwe(given.rwe()).set_rae(given.rae());
        }
        (_, QpState::ReadyToReceive) => {
            *context.primary_address_path_mut() = *new_path;
            let kept = context.primary_address_path_mut();
            kept.set_pkey_index(path.pkey_index()).set_vhca_port_num(path.vhca_port_num());
            context.set_mtu(given.mtu()).set_remote_qpn(given.remote_qpn());
            context.set_min_rnr_nak(given.min_rnr_nak()).set_log_rra_max(given.log_rra_max());
        }
        (QpState::ReadyToReceive, _) => {
            context.primary_address_path_mut().set_ack_timeout(new_path.ack_timeout());
            context.set_retry_count(given.retry_count()).set_rnr_retry(given.rnr_retry());
            context.set_log_sra_max(given.log_sra_max());
        }
        _ => {}
    }
}

/// Copies the fields that the mask of optional parameters names.
fn take_optional(context: &mut qpc, given: &qpc, mask: u32) {
    type Copy = fn(&mut qpc, &qpc);
    let fields: [(u32, Copy); 9] = [
        (MLX5_QP_OPTPAR_RRE, |to, from| _ = to.set_rre(from.rre())),
        (MLX5_QP_OPTPAR_RWE, |to, from| _ = to.set_rwe(from.rwe())),
        (MLX5_QP_OPTPAR_RAE, |to, from| _ = to.set_rae(from.rae())),
        (MLX5_QP_OPTPAR_Q_KEY, |to, from| _ = to.set_q_key(from.q_key())),
        (MLX5_QP_OPTPAR_RNR_TIMEOUT, |to, from| _ = to.set_min_rnr_nak(from.min_rnr_nak())),
        (MLX5_QP_OPTPAR_PM_STATE, |to, from| _ = to.set_pm_state(from.pm_state())),
        (MLX5_QP_OPTPAR_PKEY_INDEX, |to, from| {
            to.primary_address_path_mut().set_pkey_index(from.primary_address_path().pkey_index());
        }),
        (MLX5_QP_OPTPAR_PRI_PORT, |to, from| {
            to.primary_address_path_mut()
                .set_vhca_port_num(from.primary_address_path().vhca_port_num());
        }),
        (MLX5_QP_OPTPAR_ALT_ADDR_PATH, |to, from| {
            *to.secondary_address_path_mut() = *from.secondary_address_path();
        }),
    ];
    fields.iter().filter(|(bit, _)| mask & bit != 0).for_each(|(_, copy)| copy(context, given));
}

/// From the bits of a context that let peers read, write and do atomics.
pub(super) fn access([read, write, atomic]: [u32; 3]) -> Access {
    let mut access = Access::empty();
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_READ, read == 1);
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_WRITE, write == 1);
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC, atomic == 1);
    access
}

fn path(given: &ads, link: Link) -> Path {
    let (mut path, mut route) = (Path::default(), GlobalRoute::default());
    route.destination = *given.rgid_rip();
    route.source_index = given.src_addr_index() as u8;
    (route.hop_limit, route.traffic_class) = (given.hop_limit() as u8, given.tclass() as u8);
    route.flow_label = given.flow_label();
    path.route = (link == Link::Ethernet || given.grh() == 1).then_some(route);
    (path.lid, path.source_path_bits) = (given.rlid() as u16, given.mlid() as u8);
    path.service_level = if link == Link::Ethernet { given.eth_prio() } else { given.sl() } as u8;
    path
}
