//! Event queues, and the completion queues that report to them.

use std::mem::offset_of;

use verbs_sim::hardware::{Event, Source, ibv_event_type};

use super::capabilities::LOG_MAX_EQS;
use super::*;
use crate::ring::Ring;

const EQE: usize = size_of::<mlx4_eqe>();
const ODD_LAP: u8 = 0x80;
/// The most entries in an EQ or a CQ, as a logarithm.
const LOG_MAX_SIZE: u32 = 22;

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
    MLX4_CMD_SW2HW_EQ => Mlx4::create_eq,
    MLX4_CMD_MAP_EQ => |card, request| {
        let (unmaps, number) = (request.number >> 31 == 1, request.number & LOW_24);
        card.board.objects.check(Kind::Eq, number)?;
        card.state.eqs.entry(number).and_modify(|eq| {
            eq.types = if unmaps { eq.types & !request.input } else { eq.types | request.input };
        });
        DONE
    },
    MLX4_CMD_HW2SW_EQ => |card, request| {
        card.state.eqs.remove(&card.board.objects.remove(Kind::Eq, request.number)?);
        DONE
    },
    MLX4_CMD_SW2HW_CQ => Mlx4::create_cq,
    MLX4_CMD_MODIFY_CQ => |card, request| {
        let number = card.board.objects.check(Kind::Cq, request.number)?;
        // Otherwise it sets how long an event may be put off, which the card never does.
        if request.kind == 0 {
            let memory = card.cq_memory(&card.input(request)?)?;
            let moved = card.board.engine.resize_cq(number, memory);
            moved.ok_or_else(|| Cause::CqTooSmall.because("its unread entries do not fit"))?;
        }
        DONE
    },
    MLX4_CMD_HW2SW_CQ => |card, request| {
        card.state.cqs.remove(&card.board.objects.remove(Kind::Cq, request.number)?);
        card.board.engine.remove_cq(request.number);
        DONE
    },
];

impl Mlx4 {
    fn create_eq(&mut self, request: Request) -> Answer {
        let context: mlx4_eq_context = self.input(request)?;
        require!(request.number < 1 << LOG_MAX_EQS, "there is no EQ {:#x}", request.number);
        require!(u32::from(context.log_eq_size) <= LOG_MAX_SIZE, "it has too many entries");
        require!(u32::from(context.intr) < VECTORS, "there is no vector {}", context.intr);
        let len = (EQE as u64) << context.log_eq_size;
        let memory = self.ring_memory(
            context.log_page_size,
            context.mtt_base_addr_h,
            context.mtt_base_addr_l,
            len,
        )?;
        self.board.objects.insert(Kind::Eq, request.number, &[])?;
        // It is the firmware that marks the entries as empty.
        memory.fill(ODD_LAP);
        self.state.eqs.insert(
            request.number,
            Eq { ring: Ring::new(memory, EQE, context.intr.into()), types: 0 },
        );
        DONE
    }

    fn cq_memory(&self, context: &mlx4_cq_context) -> Result<Memory> {
        let log_size = context.logsize_usrpage.get() >> 24;
        require!(log_size <= LOG_MAX_SIZE, "it has too many entries");
        let len = (self.layout()?.cqe_size as u64) << log_size;
        self.ring_memory(
            context.log_page_size,
            context.mtt_base_addr_h,
            context.mtt_base_addr_l,
            len,
        )
    }

    fn create_cq(&mut self, request: Request) -> Answer {
        const COLLAPSED: u32 = 1 << 18;
        const TIMESTAMPS: u32 = 1 << 19;
        let (context, number): (mlx4_cq_context, _) = (self.input(request)?, request.number);
        require!(number <= LOW_24, "there is no CQ {number:#x}");
        require!(context.flags.get() & COLLAPSED == 0, "the card does not collapse a CQ");
        let (memory, size) = (self.cq_memory(&context)?, self.layout()?.cqe_size);
        let records = self.board.aligned("its doorbell record", context.db_rec_addr.get(), 8, 4)?;
        let eq = context.comp_eqn.into();
        self.board.objects.insert(Kind::Cq, number, &[Handle(Kind::Eq, eq)])?;
        memory.fill(hardware::mlx4::UNWRITTEN_CQ);
        let entries = (memory.len() / size) as u32;
        let ring = hardware::mlx4::completions(
            memory,
            size,
            records,
            context.flags.get() & TIMESTAMPS != 0,
        );
        self.board.engine.put_cq(number, ring, entries, false);
        self.state.cqs.insert(number, Cq { eq, uar: context.logsize_usrpage.get() & LOW_24 });
        DONE
    }

    /// `stored` is a sequence number and a command above the CQ's number, and the consumer's count.
    pub(super) fn arm_cq(&mut self, page: u32, stored: &[u8]) -> Result {
        let number = self.board.objects.check(Kind::Cq, get_be(stored, 1, 3) as u32)?;
        if self.board.rung_on(Handle(Kind::Cq, number), page, self.state.cqs[&number].uar) {
            let record = u32::from(stored[0]) << 24 | get_be(stored, 5, 3) as u32;
            self.board.engine.arm(number, hardware::mlx4::arming(record));
        }
        Ok(())
    }

    pub(super) fn deliver_events(&mut self) {
        const CQ_OVERRUN: u8 = 1;
        for event in self.board.engine.take_events() {
            let (Event::Completion { cq: number }
            | Event::Async(Source::Cq(number) | Source::Qp(number) | Source::Srq(number), _)) =
                event;
            // Every kind of event starts with the number of its object.
            let mut body = mlx4_eqe__event::default();
            body.cq_err_mut().set_cqn(Be32::new(number));
            match event {
                Event::Completion { cq } => {
                    self.post_event(
                        self.state.cqs.get(&cq).map(|cq| cq.eq),
                        mlx4_event::MLX4_EVENT_TYPE_COMP,
                        body,
                    );
                }
                Event::Async(source, event) => {
                    if let Source::Cq(_) = source {
                        body.cq_err_mut().syndrome = CQ_OVERRUN;
                    }
                    self.post_async_event(event_type(event), body);
                }
            }
        }
    }

    pub(super) fn post_async_event(&mut self, event_type: mlx4_event, body: mlx4_eqe__event) {
        let found = self.state.eqs.iter().find(|(_, eq)| eq.types >> event_type.0 & 1 == 1);
        self.post_event(found.map(|(&number, _)| number), event_type, body);
    }

    /// An event that no EQ takes is lost.
    fn post_event(&mut self, eq: Option<u32>, event_type: mlx4_event, body: mlx4_eqe__event) {
        let Some(Eq { ring, .. }) = eq.and_then(|eq| self.state.eqs.get_mut(&eq)) else { return };
        let owner = if ring.is_odd_lap() { ODD_LAP } else { 0 };
        let mut entry = mlx4_eqe { r#type: event_type.0 as u8, owner, ..Default::default() };
        entry.set_event(body);
        ring.push(bytemuck::bytes_of(&entry), offset_of!(mlx4_eqe, owner));
        self.board.interrupts.push(ring.vector);
    }
}

fn event_type(event: ibv_event_type) -> mlx4_event {
    match event {
        ibv_event_type::IBV_EVENT_CQ_ERR => mlx4_event::MLX4_EVENT_TYPE_CQ_ERROR,
        ibv_event_type::IBV_EVENT_COMM_EST => mlx4_event::MLX4_EVENT_TYPE_COMM_EST,
        ibv_event_type::IBV_EVENT_SQ_DRAINED => mlx4_event::MLX4_EVENT_TYPE_SQ_DRAINED,
        ibv_event_type::IBV_EVENT_QP_LAST_WQE_REACHED => {
            mlx4_event::MLX4_EVENT_TYPE_SRQ_QP_LAST_WQE
        }
        ibv_event_type::IBV_EVENT_SRQ_LIMIT_REACHED => mlx4_event::MLX4_EVENT_TYPE_SRQ_LIMIT,
        ibv_event_type::IBV_EVENT_QP_REQ_ERR => mlx4_event::MLX4_EVENT_TYPE_WQ_INVAL_REQ_ERROR,
        ibv_event_type::IBV_EVENT_QP_ACCESS_ERR => mlx4_event::MLX4_EVENT_TYPE_WQ_ACCESS_ERROR,
        _ => mlx4_event::MLX4_EVENT_TYPE_WQ_CATAS_ERROR,
    }
}
