//! Queue pairs and shared receive queues. The card knows a QP only from INIT until the next RESET.

use verbs_sim::hardware::mlx4::{MAX_SGE, MAX_WQES, Poster};
use verbs_sim::hardware::{QpLinks, QpState};
use verbs_sim::model::{Access, GlobalRoute, Path, QpRings, QpType};

use super::*;

type Optional = mlx4_qp_optpar;

/// The mailbox of a transition or a query has the mask of optional parameters, and then the context.
const CONTEXT: usize = 8;
const RIGHTS: u32 = (MLX4_QP_BIT_RRE | MLX4_QP_BIT_RWE | MLX4_QP_BIT_RAE) as u32;

// Fields within the context's words, which no header names.
const TRANSPORT: u32 = 0xff << 16; // flags
const SPREADS: u32 = 1 << MLX4_RSS_QPC_FLAG_OFFSET; // flags
const ACK_FREQUENCY: u32 = 0xf << 28; // params1
const MAY_REGISTER: u32 = 1 << 11; // params1
const RNR_RETRY: u32 = 7 << 13; // params1
const RETRY_COUNT: u32 = 7 << 16; // params1
const LOG_READS: u32 = 7 << 21; // params1 and params2
const INLINE_RECEIVE: u32 = 1 << 25; // param3
const RNR_TIMER: u32 = 0x1f << 24; // rnr_nextrecvpsn
const HAS_SRQ: u32 = 1 << 24; // srqn

pub(super) const COMMANDS: Commands = commands![
    MLX4_CMD_CONF_SPECIAL_QP => |card, request| {
        card.state.special_qps = (request.number != 0).then_some(request.number);
        DONE
    },
    MLX4_CMD_RST2INIT_QP => Mlx4::create_qp,
    MLX4_CMD_INIT2INIT_QP => |card, request| card.modify_qp(request, QpState::Init, QpState::Init),
    MLX4_CMD_INIT2RTR_QP => |card, request| card.modify_qp(request, QpState::Init, QpState::ReadyToReceive),
    MLX4_CMD_RTR2RTS_QP => |card, request| card.modify_qp(request, QpState::ReadyToReceive, QpState::ReadyToSend),
    MLX4_CMD_RTS2RTS_QP => |card, request| card.modify_qp(request, QpState::ReadyToSend, QpState::ReadyToSend),
    MLX4_CMD_SQERR2RTS_QP => |card, request| card.modify_qp(request, QpState::SendError, QpState::ReadyToSend),
    MLX4_CMD_SQD2SQD_QP => |card, request| card.modify_qp(request, QpState::SendDrained, QpState::SendDrained),
    MLX4_CMD_SQD2RTS_QP => |card, request| card.modify_qp(request, QpState::SendDrained, QpState::ReadyToSend),
    MLX4_CMD_RTS2SQD_QP => |card, request| {
        card.modify_qp(request, QpState::ReadyToSend, QpState::SendDrained)?;
        if request.number >> 31 == 1 {
            card.board.engine.report_drained(request.number & LOW_24);
        }
        DONE
    },
    MLX4_CMD_2ERR_QP => |card, request| {
        card.board.engine.set_state(card.board.objects.check(Kind::Qp, request.number)?, QpState::Error);
        DONE
    },
    // A QP that the card does not know is in that state already.
    MLX4_CMD_2RST_QP => |card, request| {
        if card.state.qps.remove(&request.number).is_some() {
            card.board.engine.remove_qp(card.board.objects.remove(Kind::Qp, request.number)?);
        }
        DONE
    },
    MLX4_CMD_QUERY_QP => Mlx4::query_qp,
    MLX4_CMD_SW2HW_SRQ => Mlx4::create_srq,
    MLX4_CMD_ARM_SRQ => |card, request| {
        *card.board.engine.srq_limit(card.board.objects.check(Kind::Srq, request.number)?) = request.input as u32;
        DONE
    },
    MLX4_CMD_QUERY_SRQ => |card, request| {
        let limit = *card.board.engine.srq_limit(card.board.objects.check(Kind::Srq, request.number)?);
        let context = mlx4_srq_context { limit_watermark: Be16::new(limit as u16), ..Default::default() };
        card.output(request, bytemuck::bytes_of(&context))
    },
    MLX4_CMD_HW2SW_SRQ => |card, request| {
        card.board.engine.remove_srq(card.board.objects.remove(Kind::Srq, request.number)?);
        DONE
    },
];

impl Mlx4 {
    /// The mask of optional parameters, and the context.
    fn transition(&self, request: Request) -> Result<(u32, mlx4_qp_context)> {
        let mailbox = self.inbox(request, CONTEXT + size_of::<mlx4_qp_context>())?;
        Ok((get_be(&mailbox, 0, 4) as u32, parse(&mailbox[CONTEXT..])?))
    }

    fn create_qp(&mut self, request: Request) -> Answer {
        let (number, (_, context)) = (request.number, self.transition(request)?);
        require!(number <= LOW_24, "there is no QP {number:#x}");
        let (kind, poster) = purpose(&context)?;
        let is_subnet_qp =
            self.state.special_qps.is_some_and(|first| number.wrapping_sub(first) < 2);
        let alias = (poster == Poster::Management).then_some((!is_subnet_qp).into());
        let links = QpLinks {
            pd: context.pd.get() & LOW_24,
            send_cq: context.cqn_send.get() & LOW_24,
            receive_cq: context.cqn_recv.get() & LOW_24,
            srq: (context.srqn.get() & HAS_SRQ != 0).then(|| context.srqn.get() & LOW_24),
        };
        let rings = match (field(context.flags.get(), SPREADS), poster) {
            (0, _) => self.qp_rings(&context, kind, poster, links.srq.is_some())?,
            (_, Poster::Interface) => QpRings::default(),
            _ => return Err(bad_parameter("the card has no RSS")),
        };
        let mut uses = vec![Handle(Kind::Cq, links.send_cq), Handle(Kind::Cq, links.receive_cq)];
        uses.extend(links.srq.map(|srq| Handle(Kind::Srq, srq)));
        self.board.objects.insert(Kind::Qp, number, &uses)?;
        self.board.engine.put_qp(number, kind, alias, links, rings);
        self.apply(number, context, QpState::Init)
    }

    /// The buffer starts with the queue that has the longer WQEs.
    fn qp_rings(
        &self,
        context: &mlx4_qp_context,
        kind: QpType,
        poster: Poster,
        has_srq: bool,
    ) -> Result<QpRings> {
        const NO_PREFETCH: u8 = 0x80;
        let shape = |field: u8| (1_u32 << (field >> 3 & 0xf), 16_usize << (field & 7));
        let ((sends, send_stride), (receives, receive_stride)) =
            (shape(context.sq_size_stride), shape(context.rq_size_stride));

        require!(send_stride >= 64, "a send has 64 bytes at least");
        // The interface is given nothing to receive.
        let has_receives = !has_srq && poster != Poster::Interface;
        let longest = if has_receives { sends.max(receives) } else { sends };
        require!(longest <= MAX_WQES, "a queue has at most {MAX_WQES} WQEs");
        let send_len = sends as usize * send_stride;
        let receive_len = if has_receives { receives as usize * receive_stride } else { 0 };
        let len = (send_len + receive_len) as u64;
        let buffer = self.ring_memory(
            context.log_page_size,
            context.mtt_base_addr_h,
            context.mtt_base_addr_l,
            len,
        )?;
        let (send_at, receive_at) =
            if receive_stride > send_stride { (receive_len, 0) } else { (0, send_len) };

        let (mut rings, prefetches) =
            (QpRings::default(), context.sq_size_stride & NO_PREFETCH == 0);
        let ring = buffer.part(send_at, send_len);
        rings.send = Some(hardware::mlx4::sends(ring, send_stride, kind, prefetches, poster));
        if has_receives {
            let record =
                self.board.aligned("its doorbell record", context.db_rec_addr.get(), 4, 4)?;
            let ring = buffer.part(receive_at, receive_len);
            rings.receive = Some(hardware::receives(ring, receive_stride, record, true));
            rings.inline_receive =
                receive_stride * field(context.param3.get(), INLINE_RECEIVE) as usize;
        }
        Ok(rings)
    }

    fn modify_qp(&mut self, request: Request, from: QpState, to: QpState) -> Answer {
        let number = self.board.objects.check(Kind::Qp, request.number & LOW_24)?;
        self.board.expect_state(number, from)?;
        let ((optional, given), mut context) = (self.transition(request)?, self.state.qps[&number]);
        let attributes = self.board.engine.attributes(number);
        let required = match (from, to) {
            (_, QpState::ReadyToReceive) => {
                (context.mtu_msgmax, context.remote_qpn) = (given.mtu_msgmax, given.remote_qpn);
                attributes.receive_psn = given.rnr_nextrecvpsn.get() & LOW_24;
                &[Optional::MLX4_QP_OPTPAR_PRIMARY_ADDR_PATH, Optional::MLX4_QP_OPTPAR_RRA_MAX][..]
            }
            (QpState::ReadyToReceive, _) => {
                attributes.send_psn = given.next_send_psn.get() & LOW_24;
                &[Optional::MLX4_QP_OPTPAR_SRA_MAX]
            }
            _ => &[],
        };
        take_fields(
            &mut context,
            &given,
            required.iter().fold(optional, |mask, field| mask | field.0),
        );
        self.apply(number, context, to)
    }

    /// Gives the NIC a QP's new context and state.
    fn apply(&mut self, number: u32, context: mlx4_qp_context, state: QpState) -> Answer {
        let (given, sending, responding) =
            (&context.pri_path, context.params1.get(), context.params2.get());
        let attributes = self.board.engine.attributes(number);
        attributes.port =
            if given.sched_queue & 0x40 == 0 { Port::InfiniBand } else { Port::Ethernet };
        attributes.path = path(given, attributes.port);
        attributes.access = access(responding);
        (attributes.qkey, attributes.peer) =
            (context.qkey.get(), context.remote_qpn.get() & LOW_24);
        attributes.path_mtu = context.mtu_msgmax >> 5;
        attributes.max_rd_atomic = 1 << field(sending, LOG_READS);
        attributes.max_dest_rd_atomic = 1 << field(responding, LOG_READS);
        attributes.min_rnr_timer = field(context.rnr_nextrecvpsn.get(), RNR_TIMER) as u8;
        attributes.timeout = given.ackto >> 3;
        attributes.retry_count = field(sending, RETRY_COUNT) as u8;
        attributes.rnr_retry = field(sending, RNR_RETRY) as u8;
        self.board.engine.set_state(number, state);
        self.state.qps.insert(number, context);
        DONE
    }

    fn query_qp(&mut self, request: Request) -> Answer {
        let number = self.board.objects.check(Kind::Qp, request.number)?;
        let state = match self.board.engine.state(number) {
            QpState::Reset => mlx4_qp_state::MLX4_QP_STATE_RST,
            QpState::Init => mlx4_qp_state::MLX4_QP_STATE_INIT,
            QpState::ReadyToReceive => mlx4_qp_state::MLX4_QP_STATE_RTR,
            QpState::ReadyToSend => mlx4_qp_state::MLX4_QP_STATE_RTS,
            QpState::SendDrained => mlx4_qp_state::MLX4_QP_STATE_SQD,
            QpState::SendError => mlx4_qp_state::MLX4_QP_STATE_SQER,
            QpState::Error => mlx4_qp_state::MLX4_QP_STATE_ERR,
        };
        let (mut context, now) = (self.state.qps[&number], *self.board.engine.attributes(number));
        take_bits(&mut context.flags, Be32::new(state.0 << 28), 0xf << 28);
        take_bits(&mut context.rnr_nextrecvpsn, Be32::new(now.receive_psn), LOW_24);
        context.next_send_psn = Be32::new(now.send_psn);
        self.output(request, &[&[0; CONTEXT], bytemuck::bytes_of(&context)].concat())
    }

    fn create_srq(&mut self, request: Request) -> Answer {
        let (context, number): (mlx4_srq_context, _) = (self.input(request)?, request.number);
        let count = 1_u32 << (context.state_logsize_srqn.get() >> 24 & 0xf);
        let stride = 16_u32 << (context.logstride & 7);
        require!(number <= LOW_24, "there is no SRQ {number:#x}");
        require!(
            count <= MAX_WQES && stride <= MAX_SGE * 16,
            "it has too many WQEs, or too long ones"
        );
        let len = u64::from(count * stride);
        let ring = self.ring_memory(
            context.log_page_size,
            context.mtt_base_addr_h,
            context.mtt_base_addr_l,
            len,
        )?;
        let record = self.board.aligned("its doorbell record", context.db_rec_addr.get(), 4, 4)?;
        self.board.objects.insert(Kind::Srq, number, &[])?;
        let ring = hardware::shared_receives(ring, stride as usize, record);
        self.board.engine.put_srq(number, context.pd.get() & LOW_24, ring);
        DONE
    }
}

/// What a QP is for. One transport serves for all whose headers software builds.
fn purpose(context: &mlx4_qp_context) -> Result<(QpType, Poster)> {
    const ETHERNET: u8 = 1;
    let sending = context.params1.get();
    let verbs_user = if sending & MAY_REGISTER == 0 { Poster::User } else { Poster::Kernel };
    Ok(match field(context.flags.get(), TRANSPORT) as i32 {
        MLX4_QP_ST_RC => (QpType::Rc, verbs_user),
        MLX4_QP_ST_UC => (QpType::Uc, verbs_user),
        MLX4_QP_ST_UD => (QpType::Ud, verbs_user),
        MLX4_QP_ST_MLX if context.pri_path.ackto & 7 != ETHERNET => {
            (QpType::Ud, Poster::Management)
        }
        // mlx4_ib sets this for all of its QPs, and mlx4_en for none.
        MLX4_QP_ST_MLX if sending & ACK_FREQUENCY == 0 => (QpType::RawPacket, Poster::Interface),
        MLX4_QP_ST_MLX => (QpType::RawPacket, verbs_user),
        other => return Err(bad_parameter(format!("the card has no transport {other}"))),
    })
}

fn take_bits(word: &mut Be32, given: Be32, mask: u32) {
    *word = Be32::new(word.get() & !mask | given.get() & mask);
}

/// Copies the fields that a mask of parameters names.
fn take_fields(context: &mut mlx4_qp_context, given: &mlx4_qp_context, mask: u32) {
    let sets = |field: Optional| mask & field.0 != 0;
    let bits = |field: Optional, bits: u32| if sets(field) { bits } else { 0 };
    let sending = bits(Optional::MLX4_QP_OPTPAR_SRA_MAX, LOG_READS)
        | bits(Optional::MLX4_QP_OPTPAR_RETRY_COUNT, RETRY_COUNT)
        | bits(Optional::MLX4_QP_OPTPAR_RNR_RETRY, RNR_RETRY);
    take_bits(&mut context.params1, given.params1, sending);
    // The driver always gives the three rights together.
    let responding = bits(Optional::MLX4_QP_OPTPAR_RRA_MAX, LOG_READS)
        | bits(Optional::MLX4_QP_OPTPAR_RWE, RIGHTS);
    take_bits(&mut context.params2, given.params2, responding);
    let timer = bits(Optional::MLX4_QP_OPTPAR_RNR_TIMEOUT, RNR_TIMER);
    take_bits(&mut context.rnr_nextrecvpsn, given.rnr_nextrecvpsn, timer);
    take_bits(&mut context.qkey, given.qkey, bits(Optional::MLX4_QP_OPTPAR_Q_KEY, u32::MAX));
    if sets(Optional::MLX4_QP_OPTPAR_ALT_ADDR_PATH) {
        context.alt_path = given.alt_path;
    }
    let (path, new) = (&mut context.pri_path, &given.pri_path);
    if sets(Optional::MLX4_QP_OPTPAR_PRIMARY_ADDR_PATH) {
        *path = mlx4_qp_path { pkey_index: path.pkey_index, ackto: path.ackto, ..*new };
    }
    if sets(Optional::MLX4_QP_OPTPAR_PKEY_INDEX) {
        path.pkey_index = new.pkey_index;
    }
    if sets(Optional::MLX4_QP_OPTPAR_ACK_TIMEOUT) {
        path.ackto = new.ackto;
    }
}

fn access(rights: u32) -> Access {
    let mut access = Access::empty();
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_READ, rights & MLX4_QP_BIT_RRE as u32 != 0);
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_WRITE, rights & MLX4_QP_BIT_RWE as u32 != 0);
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC, rights & MLX4_QP_BIT_RAE as u32 != 0);
    access
}

fn path(given: &mlx4_qp_path, port: Port) -> Path {
    const HAS_GRH: u8 = 0x80;
    let (mut path, mut route) = (Path::default(), GlobalRoute::default());
    (route.destination, route.source_index, route.hop_limit) =
        (given.rgid, given.mgid_index, given.hop_limit);
    route.traffic_class = (given.tclass_flowlabel.get() >> 20) as u8;
    route.flow_label = given.tclass_flowlabel.get() & 0xf_ffff;
    path.route = (given.grh_mylmc & HAS_GRH != 0).then_some(route);
    (path.lid, path.source_path_bits) = (given.rlid.get(), given.grh_mylmc & !HAS_GRH);
    path.service_level = if port == Port::Ethernet {
        given.sched_queue >> 3 & 7
    } else {
        given.sched_queue >> 2 & 0xf
    };
    path
}
