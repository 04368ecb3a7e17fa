//! Event queues, and the completion queues that report to them.

use verbs_sim::hardware::{Event, Source, ibv_event_type};

use super::capabilities::{LOG_MAX_EQ_SIZE, LOG_MAX_EQS};
use super::*;
use crate::ring::Ring;

const EQS: Range<u32> = 0x10..0x10 + (1 << LOG_MAX_EQS);
const EQE: usize = size_of::<mlx5_eqe>();

pub(super) struct Eq {
    ring: Ring,
    /// The types of event that it takes, beside the completions of its CQs.
    types: u64,
}

pub(super) struct Cq {
    eq: u32,
    uar: u32,
}

pub(super) const COMMANDS: Commands = commands![
    MLX5_CMD_OP_CREATE_EQ => Mlx5::create_eq,
    MLX5_CMD_OP_DESTROY_EQ => |card, input| {
        let number = card.board.objects.remove(Kind::Eq, parse::<destroy_eq_in>(input)?.eq_number())?;
        card.state.eqs.remove(&number);
        DONE
    },
    MLX5_CMD_OP_CREATE_CQ => Mlx5::create_cq,
    MLX5_CMD_OP_MODIFY_CQ => Mlx5::modify_cq,
    MLX5_CMD_OP_DESTROY_CQ => |card, input| {
        let number = card.board.objects.remove(Kind::Cq, parse::<destroy_cq_in>(input)?.cqn())?;
        card.state.cqs.remove(&number);
        card.board.engine.remove_cq(number);
        DONE
    },
];

impl Mlx5 {
    fn create_eq(&mut self, input: &[u8]) -> Answer {
        let head: create_eq_in = parse(input)?;
        let (context, pages) = (head.eq_context_entry(), &input[create_eq_in::BYTES..]);
        require!(context.log_eq_size() <= LOG_MAX_EQ_SIZE, "it has too many entries");
        require!(context.intr() < VECTORS, "there is no vector {}", context.intr());
        self.board.objects.check(Kind::Uar, context.uar_page())?;
        let len = (EQE as u64) << context.log_eq_size();
        let memory =
            self.ring_memory(pages, context.log_page_size(), context.page_offset(), len)?;
        let number = self.board.objects.create(Kind::Eq, EQS, &[])?;
        let (ring, types) =
            (Ring::new(memory, EQE, context.intr()), get_be(head.event_bitmask(), 0, 8));
        self.state.eqs.insert(number, Eq { ring, types });
        answer(create_eq_out::default().set_eq_number(number))
    }

    fn create_cq(&mut self, input: &[u8]) -> Answer {
        let head: create_cq_in = parse(input)?;
        let context = head.cq_context();
        require!(
            context.cqe_comp_en() == 0 && context.cc() == 0,
            "the card does not compress or collapse"
        );
        let (memory, size) = self.cq_memory(context, &input[create_cq_in::BYTES..])?;
        let records = self.records(context.dbr_addr())?;
        let uar = self.board.objects.check(Kind::Uar, context.uar_page())?;
        let eq = context.c_eqn_or_apu_element();
        let number = self.board.objects.create(Kind::Cq, NUMBERS, &[Handle(Kind::Eq, eq)])?;
        let ring = hardware::mlx5::completions(memory, size, records);
        self.board.engine.put_cq(number, ring, 1 << context.log_cq_size(), context.oi() == 1);
        self.state.cqs.insert(number, Cq { eq, uar });
        answer(create_cq_out::default().set_cqn(number))
    }

    /// A CQ's ring, and the size of its entries.
    fn cq_memory(&self, context: &cqc, pages: &[u8]) -> Result<(Memory, usize)> {
        let most = self.board.engine.profile().attributes.base.max_cqe + 1;
        require!(context.log_cq_size() <= most.ilog2(), "it has more than {most} entries");
        require!(context.cqe_sz() <= 1, "an entry has 64 or 128 bytes");
        let size = 64 << context.cqe_sz();
        let len = (size as u64) << context.log_cq_size();
        Ok((self.ring_memory(pages, context.log_page_size(), context.page_offset(), len)?, size))
    }

    fn modify_cq(&mut self, input: &[u8]) -> Answer {
        let head: modify_cq_in = parse(input)?;
        let number = self.board.objects.check(Kind::Cq, head.cqn())?;
        // Otherwise it sets how long an event may be put off, which the card never does.
        if head.op_mod() == MLX5_CQ_OPMOD_RESIZE {
            let (memory, size) =
                self.cq_memory(head.cq_context(), &input[modify_cq_in::BYTES..])?;
            require!(
                size == self.board.engine.cqe_size(number),
                "its entries cannot change their size"
            );
            let moved = self.board.engine.resize_cq(number, memory);
            moved.ok_or_else(|| Cause::CqTooSmall.because("its unread entries do not fit"))?;
        }
        DONE
    }

    /// `stored` is what the arm record holds, and the CQ's number.
    pub(super) fn arm_cq(&mut self, page: u32, stored: &[u8]) -> Result {
        let number = self.board.objects.check(Kind::Cq, get_be(stored, 4, 4) as u32)?;
        if self.board.rung_on(Handle(Kind::Cq, number), page, self.state.cqs[&number].uar) {
            self.board.engine.arm(number, hardware::mlx5::arming(get_be(stored, 0, 4) as u32));
        }
        Ok(())
    }

    pub(super) fn eq_for(&self, event_type: u32) -> Option<u32> {
        let found = self.state.eqs.iter().find(|(_, eq)| eq.types >> event_type & 1 == 1);
        found.map(|(&number, _)| number)
    }

    pub(super) fn announce_command(&mut self, slot: u32) {
        let mut data = ev_data::default();
        data.set_cmd(mlx5_eqe_cmd { vector: Be32::new(1 << slot), ..Default::default() });
        self.post_event(self.eq_for(MLX5_EVENT_TYPE_CMD), MLX5_EVENT_TYPE_CMD, data);
    }

    pub(super) fn announce_drained(&mut self, target: u32) {
        let mut data = ev_data::default();
        data.set_dct(mlx5_eqe_dct { dctn: Be32::new(target), ..Default::default() });
        self.post_event(
            self.eq_for(MLX5_EVENT_TYPE_DCT_DRAINED),
            MLX5_EVENT_TYPE_DCT_DRAINED,
            data,
        );
    }

    pub(super) fn announce_link(&mut self, is_up: bool) {
        // The number of the port is in the high half of its byte.
        const FIRST_PORT: u8 = 1 << 4;
        let mut data = ev_data::default();
        data.port_mut().port = FIRST_PORT;
        let change =
            if is_up { MLX5_PORT_CHANGE_SUBTYPE_ACTIVE } else { MLX5_PORT_CHANGE_SUBTYPE_DOWN };
        let eq = self.eq_for(MLX5_EVENT_TYPE_PORT_CHANGE);
        self.post_subtype(eq, MLX5_EVENT_TYPE_PORT_CHANGE, change, data);
    }

    pub(super) fn deliver_events(&mut self) {
        for event in self.board.engine.take_events() {
            let mut data = ev_data::default();
            let (eq, event_type) = match event {
                Event::Completion { cq } => {
                    data.set_comp(mlx5_eqe_comp { cqn: Be32::new(cq), ..Default::default() });
                    (self.state.cqs.get(&cq).map(|cq| cq.eq), MLX5_EVENT_TYPE_COMP)
                }
                Event::Async(source, event) => {
                    describe(source, &mut data);
                    (self.eq_for(event_type(event)), event_type(event))
                }
            };
            self.post_event(eq, event_type, data);
        }
    }

    fn post_event(&mut self, eq: Option<u32>, event_type: u32, data: ev_data) {
        self.post_subtype(eq, event_type, 0, data);
    }

    /// An event that no EQ takes is lost.
    pub(super) fn post_subtype(
        &mut self,
        eq: Option<u32>,
        event_type: u32,
        subtype: u32,
        data: ev_data,
    ) {
        let Some(Eq { ring, .. }) = eq.and_then(|eq| self.state.eqs.get_mut(&eq)) else { return };
        let owner = ring.is_odd_lap().into();
        let (r#type, sub_type) = (event_type as u8, subtype as u8);
        let entry = mlx5_eqe { r#type, sub_type, data, owner, ..Default::default() };
        ring.push(bytemuck::bytes_of(&entry), offset_of!(mlx5_eqe, owner));
        self.board.interrupts.push(ring.vector);
    }
}

fn describe(source: Source, data: &mut ev_data) {
    let (kind, number) = match source {
        Source::Cq(number) => {
            let syndrome = MLX5_CQ_ERROR_SYNDROME_CQ_OVERRUN as u8;
            return data.set_cq_err(mlx5_eqe_cq_err {
                cqn: Be32::new(number),
                syndrome,
                ..Default::default()
            });
        }
        Source::Qp(number) if work_queues::SQS.contains(&number) => (MLX5_RES_SQ, number),
        Source::Qp(number) if work_queues::RQS.contains(&number) => (MLX5_RES_RQ, number),
        Source::Qp(number) => (MLX5_RES_QP, number),
        Source::Srq(number) => (MLX5_RES_SRQ, number),
    };
    data.set_qp_srq(mlx5_eqe_qp_srq {
        r#type: kind as u8,
        qp_srq_n: Be32::new(number),
        ..Default::default()
    });
}

fn event_type(event: ibv_event_type) -> u32 {
    match event {
        ibv_event_type::IBV_EVENT_CQ_ERR => MLX5_EVENT_TYPE_CQ_ERROR,
        ibv_event_type::IBV_EVENT_COMM_EST => MLX5_EVENT_TYPE_COMM_EST,
        ibv_event_type::IBV_EVENT_SQ_DRAINED => MLX5_EVENT_TYPE_SQ_DRAINED,
        ibv_event_type::IBV_EVENT_QP_LAST_WQE_REACHED => MLX5_EVENT_TYPE_SRQ_LAST_WQE,
        ibv_event_type::IBV_EVENT_SRQ_LIMIT_REACHED => MLX5_EVENT_TYPE_SRQ_RQ_LIMIT,
        ibv_event_type::IBV_EVENT_QP_REQ_ERR => MLX5_EVENT_TYPE_WQ_INVAL_REQ_ERROR,
        ibv_event_type::IBV_EVENT_QP_ACCESS_ERR => MLX5_EVENT_TYPE_WQ_ACCESS_ERROR,
        _ => MLX5_EVENT_TYPE_WQ_CATAS_ERROR,
    }
}
