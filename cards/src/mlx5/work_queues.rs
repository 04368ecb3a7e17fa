//! Queues that stand alone: the SQ and the RQ of which raw packet QPs and the network interface are
//! made, and the RMP, which is an SRQ. To the NIC an SQ or an RQ is a QP with one ring.

use verbs_sim::hardware::mlx5::{MAX_RECEIVE_WQE, MAX_WQES, Privilege};
use verbs_sim::hardware::{QpLinks, QpState};
use verbs_sim::model::{QpRings, QpType};

use super::*;

// They follow the QPs' numbers. The driver keeps both kinds of SRQ in one table.
pub(super) const SQS: Range<u32> = 0x1_1000..0x1_5000;
pub(super) const RQS: Range<u32> = 0x1_5000..0x1_9000;
const XRC_SRQS: Range<u32> = NUMBERS.end..NUMBERS.end + 0x100;
const BLOCK: u32 = 64;

#[derive(Default)]
pub(super) struct WorkQueues {
    /// The state in which the driver has put each SQ and RQ. Both kinds number them alike.
    states: BTreeMap<u32, u32>,
    /// The TIS through which each SQ sends.
    pub(super) senders: BTreeMap<u32, u32>,
    shared: BTreeMap<u32, rmpc>,
}

pub(super) const COMMANDS: Commands = commands![
    MLX5_CMD_OP_CREATE_SQ => Mlx5::create_sq,
    MLX5_CMD_OP_MODIFY_SQ => |card, input| {
        let input: modify_sq_in = parse(input)?;
        card.move_queue(Handle(Kind::Sq, input.sqn()), input.sq_state(), input.ctx().state())
    },
    MLX5_CMD_OP_QUERY_SQ => |card, input| {
        let mut output = query_sq_out::default();
        output.sq_context_mut().set_state(card.queue_state(Kind::Sq, parse::<query_sq_in>(input)?.sqn())?);
        answer(&output)
    },
    MLX5_CMD_OP_DESTROY_SQ => |card, input| card.destroy_queue(Kind::Sq, parse::<destroy_sq_in>(input)?.sqn()),
    MLX5_CMD_OP_CREATE_RQ => Mlx5::create_rq,
    MLX5_CMD_OP_MODIFY_RQ => |card, input| {
        let input: modify_rq_in = parse(input)?;
        card.move_queue(Handle(Kind::Rq, input.rqn()), input.rq_state(), input.ctx().state())
    },
    MLX5_CMD_OP_QUERY_RQ => |card, input| {
        let mut output = query_rq_out::default();
        output.rq_context_mut().set_state(card.queue_state(Kind::Rq, parse::<query_rq_in>(input)?.rqn())?);
        answer(&output)
    },
    MLX5_CMD_OP_DESTROY_RQ => |card, input| card.destroy_queue(Kind::Rq, parse::<destroy_rq_in>(input)?.rqn()),
    MLX5_CMD_OP_CREATE_RMP => Mlx5::create_rmp,
    MLX5_CMD_OP_MODIFY_RMP => |card, input| {
        let input: modify_rmp_in = parse(input)?;
        let number = card.board.objects.check(Kind::Srq, input.rmpn())?;
        if input.bitmask().lwm() == 1 {
            *card.board.engine.srq_limit(number) = input.ctx().wq().lwm();
        }
        DONE
    },
    MLX5_CMD_OP_QUERY_RMP => |card, input| {
        let number = card.board.objects.check(Kind::Srq, parse::<query_rmp_in>(input)?.rmpn())?;
        let mut output = query_rmp_out::default();
        *output.rmp_context_mut() = card.state.work_queues.shared[&number];
        output.rmp_context_mut().wq_mut().set_lwm(*card.board.engine.srq_limit(number));
        answer(&output)
    },
    MLX5_CMD_OP_DESTROY_RMP => |card, input| {
        let number = card.board.objects.remove(Kind::Srq, parse::<destroy_rmp_in>(input)?.rmpn())?;
        card.board.engine.remove_srq(number);
        card.state.work_queues.shared.remove(&number);
        DONE
    },
    // The driver makes one for itself, which nothing uses.
    MLX5_CMD_OP_CREATE_XRC_SRQ => |card, input| {
        let context = *parse::<create_xrc_srq_in>(input)?.xrc_srq_context_entry();
        let uses = [Handle(Kind::Xrcd, context.xrcd()), Handle(Kind::Cq, context.cqn())];
        let number = card.board.objects.create(Kind::XrcSrq, XRC_SRQS, &uses)?;
        answer(create_xrc_srq_out::default().set_xrc_srqn(number))
    },
    MLX5_CMD_OP_DESTROY_XRC_SRQ => |card, input| {
        card.free(Kind::XrcSrq, parse::<destroy_xrc_srq_in>(input)?.xrc_srqn())
    },
];

impl Mlx5 {
    /// A queue's ring and its doorbell records.
    fn queue_memory(
        &self,
        queue: &wq,
        kind: u32,
        strides: Range<u32>,
        pages: &[u8],
    ) -> Result<[Memory; 2]> {
        let (count, stride) = (1_u32 << queue.log_wq_sz(), 1 << queue.log_wq_stride());
        require!(
            queue.wq_type() == kind && queue.wq_signature() == 0,
            "the card has no such kind of queue"
        );
        require!(count <= MAX_WQES, "a queue has at most {MAX_WQES} entries");
        require!(strides.contains(&stride), "its entries cannot have {stride} bytes");
        let len = u64::from(count * stride);
        let ring = self.ring_memory(pages, queue.log_wq_pg_sz(), queue.page_offset(), len)?;
        Ok([ring, self.records(queue.dbr_addr())?])
    }

    fn create_sq(&mut self, input: &[u8]) -> Answer {
        let context = *parse::<create_sq_in>(input)?.ctx();
        let (queue, pages) = (context.wq(), &input[create_sq_in::BYTES..]);
        require!(context.state() == MLX5_SQC_STATE_RST, "it must start in the state RESET");
        let [ring, records] =
            self.queue_memory(queue, MLX5_WQ_TYPE_CYCLIC, BLOCK..BLOCK + 1, pages)?;
        let uar = self.board.objects.check(Kind::Uar, queue.uar_page())?;
        // One without a TIS sends nothing, and needs no domain.
        let tis = (context.tis_lst_sz() > 0).then(|| context.tis_num_0());
        let mut uses = vec![Handle(Kind::Cq, context.cqn())];
        uses.extend(
            tis.iter().flat_map(|&tis| [Handle(Kind::Tis, tis), Handle(Kind::Pd, queue.pd())]),
        );
        let number = self.board.objects.create(Kind::Sq, SQS, &uses)?;

        let (mut rings, record, kind) = (QpRings::default(), records.part(4, 4), QpType::RawPacket);
        rings.send = Some(hardware::mlx5::sends(ring, record, number, kind, uar, Privilege::User));
        rings.send_tag = context.user_index();
        self.put_queue(number, queue.pd(), context.cqn(), rings);
        self.state.work_queues.senders.extend(tis.map(|tis| (number, tis)));
        answer(create_sq_out::default().set_sqn(number))
    }

    fn create_rq(&mut self, input: &[u8]) -> Answer {
        self.needs(Link::Ethernet)?;
        let context = *parse::<create_rq_in>(input)?.ctx();
        let (queue, pages) = (context.wq(), &input[create_rq_in::BYTES..]);
        require!(context.state() == MLX5_RQC_STATE_RST, "it must start in the state RESET");
        require!(
            context.mem_rq_type() == MLX5_RQC_MEM_RQ_TYPE_MEMORY_RQ_INLINE,
            "it must have its own ring"
        );
        let [ring, records] =
            self.queue_memory(queue, MLX5_WQ_TYPE_CYCLIC, 16..MAX_RECEIVE_WQE + 1, pages)?;
        let number =
            self.board.objects.create(Kind::Rq, RQS, &[Handle(Kind::Cq, context.cqn())])?;

        let mut rings = QpRings::default();
        rings.receive =
            Some(hardware::receives(ring, 1 << queue.log_wq_stride(), records.part(0, 4), false));
        rings.receive_tag = context.user_index();
        self.put_queue(number, queue.pd(), context.cqn(), rings);
        answer(create_rq_out::default().set_rqn(number))
    }

    fn put_queue(&mut self, number: u32, pd: u32, cq: u32, rings: QpRings) {
        let links = QpLinks { pd, send_cq: cq, receive_cq: cq, srq: None };
        self.board.engine.put_qp(number, QpType::RawPacket, None, links, rings);
        self.state.work_queues.states.insert(number, MLX5_SQC_STATE_RST);
    }

    fn move_queue(&mut self, queue @ Handle(kind, number): Handle, from: u32, to: u32) -> Answer {
        self.board.objects.check(kind, number)?;
        let (set, actual) =
            (self.state.work_queues.states[&number], self.queue_state(kind, number)?);
        // The driver may not know yet that the queue has failed.
        let stays_failed = actual == MLX5_SQC_STATE_ERR && to == MLX5_SQC_STATE_RDY;
        if from != set && from != actual || stays_failed {
            return Err(Cause::WrongState.because(format!("{queue} is in the state {actual}")));
        }
        let state = match to {
            MLX5_SQC_STATE_RST => QpState::Reset,
            MLX5_SQC_STATE_RDY => QpState::ReadyToSend,
            MLX5_SQC_STATE_ERR => QpState::Error,
            other => return Err(bad_parameter(format!("there is no state {other}"))),
        };
        self.board.engine.set_state(number, state);
        self.board.engine.attributes(number).port = Port::Ethernet;
        self.state.work_queues.states.insert(number, to);
        DONE
    }

    fn queue_state(&self, kind: Kind, number: u32) -> Result<u32> {
        Ok(match self.board.engine.state(self.board.objects.check(kind, number)?) {
            QpState::Reset => MLX5_SQC_STATE_RST,
            QpState::SendError | QpState::Error => MLX5_SQC_STATE_ERR,
            _ => MLX5_SQC_STATE_RDY,
        })
    }

    fn destroy_queue(&mut self, kind: Kind, number: u32) -> Answer {
        self.board.engine.remove_qp(self.board.objects.remove(kind, number)?);
        self.state.work_queues.states.remove(&number);
        self.state.work_queues.senders.remove(&number);
        DONE
    }

    fn create_rmp(&mut self, input: &[u8]) -> Answer {
        let context = *parse::<create_rmp_in>(input)?.ctx();
        let (queue, pages) = (context.wq(), &input[create_rmp_in::BYTES..]);
        let [ring, records] =
            self.queue_memory(queue, MLX5_WQ_TYPE_LINKED_LIST, 32..MAX_RECEIVE_WQE + 1, pages)?;
        let number =
            self.board.objects.create(Kind::Srq, NUMBERS, &[Handle(Kind::Pd, queue.pd())])?;
        let ring = hardware::shared_receives(ring, 1 << queue.log_wq_stride(), records.part(0, 4));
        self.board.engine.put_srq(number, queue.pd(), ring);
        self.state.work_queues.shared.insert(number, context);
        answer(create_rmp_out::default().set_rmpn(number))
    }
}
