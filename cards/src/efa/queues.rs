//! Queue pairs, completion queues and event queues, and their doorbells.

use std::ops::Range;
use std::sync::atomic::Ordering;

use verbs_sim::hardware::efa::*;
use verbs_sim::hardware::{Event, QpLinks, QpState};
use verbs_sim::model::{Memory, Port, QpRings, QpType};

use super::*;

type Opcode = efa_admin_aq_opcode;

/// Each QP has so much of the BAR of send rings.
pub(super) const SEND_RING_ROOM: u64 = (MAX_SENDS * WQE) as u64;
const FIRST_QP: u32 = 0x300;
const EQE: usize = size_of::<efa_admin_eqe>();

// The doorbells in a UAR's page: a word for each QP or CQ that the card can have.
const SEND_DOORBELLS: Range<u32> = 0..0x400;
const RECEIVE_DOORBELLS: Range<u32> = 0x400..0x800;
const CQ_DOORBELLS: Range<u32> = 0x800..0x1000;

pub(super) struct Cq {
    uar: u32,
    eq: Option<u32>,
}

pub(super) const COMMANDS: Commands = commands![
    Opcode::EFA_ADMIN_CREATE_EQ.0 => Efa::create_eq,
    Opcode::EFA_ADMIN_DESTROY_EQ.0 => |card, command| {
        let number = parse::<efa_admin_destroy_eq_cmd>(command)?.eqn.into();
        card.state.eqs.remove(&card.board.objects.remove(Kind::Eq, number)?);
        DONE
    },
    Opcode::EFA_ADMIN_CREATE_CQ.0 => Efa::create_cq,
    Opcode::EFA_ADMIN_DESTROY_CQ.0 => |card, command| {
        let number = parse::<efa_admin_destroy_cq_cmd>(command)?.cq_idx.into();
        card.state.cqs.remove(&card.board.objects.remove(Kind::Cq, number)?);
        card.board.engine.remove_cq(number);
        DONE
    },
    Opcode::EFA_ADMIN_CREATE_QP.0 => Efa::create_qp,
    Opcode::EFA_ADMIN_MODIFY_QP.0 => Efa::modify_qp,
    Opcode::EFA_ADMIN_QUERY_QP.0 => |card, command| {
        let number = card.board.objects.check(Kind::Qp, parse::<efa_admin_query_qp_cmd>(command)?.qp_handle)?;
        let (qp_state, now) = (card.board.engine.state(number) as u32, card.board.engine.attributes(number));
        let (qkey, sq_psn, rnr_retry) = (now.qkey, now.send_psn, now.rnr_retry);
        answer(&efa_admin_query_qp_resp { qp_state, qkey, sq_psn, rnr_retry, ..Default::default() })
    },
    Opcode::EFA_ADMIN_DESTROY_QP.0 => |card, command| {
        let number = parse::<efa_admin_destroy_qp_cmd>(command)?.qp_handle;
        card.state.qps.remove(&card.board.objects.remove(Kind::Qp, number)?);
        card.board.engine.remove_qp(number);
        DONE
    },
];

impl Efa {
    fn create_eq(&mut self, command: &[u8]) -> Answer {
        let command: efa_admin_create_eq_cmd = parse(command)?;
        let (depth, vector) = (u32::from(command.depth), u32::from(command.msix_vec));
        let words = field(command.caps, EFA_ADMIN_CREATE_EQ_CMD_ENTRY_SIZE_WORDS_MASK);
        require!(words as usize * 4 == EQE, "an event has {EQE} bytes");
        require!(
            depth.is_power_of_two() && depth <= features::MAX_EQ_DEPTH,
            "it cannot have {depth} entries"
        );
        require!(vector < VECTORS, "there is no vector {vector}");
        let memory = self.board.memory("its ring", address(command.ba), depth as usize * EQE)?;
        let number = self.board.objects.create(Kind::Eq, 0..VECTORS - 1, &[])?;
        self.state.eqs.insert(number, Ring::new(memory, EQE, vector));
        answer(&efa_admin_create_eq_resp { eqn: number as u16, ..Default::default() })
    }

    fn create_cq(&mut self, command: &[u8]) -> Answer {
        let command: efa_admin_create_cq_cmd = parse(command)?;
        let (limits, depth) =
            (self.board.engine.profile().attributes.base, u32::from(command.cq_depth));
        let size =
            4 * field(command.cq_caps_2, EFA_ADMIN_CREATE_CQ_CMD_CQ_ENTRY_SIZE_WORDS_MASK) as usize;
        require!(matches!(size, 16 | 32), "an entry has 16 or 32 bytes");
        require!(
            depth.is_power_of_two() && depth <= limits.max_cqe,
            "it cannot have {depth} entries"
        );
        require!(command.num_sub_cqs == sub_cqs(), "a CQ has {} rings", sub_cqs());
        let wants_sender = field(command.cq_caps_2, EFA_ADMIN_CREATE_CQ_CMD_SET_SRC_ADDR_MASK) == 1;
        require!(!wants_sender, "the card puts no sender's GID in a completion");
        let len = size * depth as usize * usize::from(sub_cqs());
        let rings = self.board.aligned("its ring", address(command.cq_ba), len, PAGE)?;

        let interrupts =
            field(command.cq_caps_1, EFA_ADMIN_CREATE_CQ_CMD_INTERRUPT_MODE_ENABLED_MASK) == 1;
        let uar = self.board.objects.check(Kind::Uar, command.uar.into())?;
        let eq = interrupts.then_some(command.eqn.into());
        let uses = Vec::from_iter(eq.map(|eq| Handle(Kind::Eq, eq)));
        let number = self.board.objects.create(Kind::Cq, 0..limits.max_cq, &uses)?;
        let (doorbell, db_offset) = self.new_doorbell(uar, CQ_DOORBELLS, number);
        // The card cannot know that one of the rings is full.
        self.board.engine.put_cq(
            number,
            completions(&rings, size, doorbell, interrupts),
            depth,
            true,
        );
        self.state.cqs.insert(number, Cq { uar, eq });
        answer(&efa_admin_create_cq_resp {
            cq_idx: number as u16,
            cq_actual_depth: command.cq_depth,
            db_offset,
            flags: EFA_ADMIN_CREATE_CQ_RESP_DB_VALID_MASK,
            ..Default::default()
        })
    }

    fn create_qp(&mut self, command: &[u8]) -> Answer {
        let command: efa_admin_create_qp_cmd = parse(command)?;
        let kind = match efa_admin_qp_type(command.qp_type.into()) {
            efa_admin_qp_type::EFA_ADMIN_QP_TYPE_UD => QpType::Ud,
            efa_admin_qp_type::EFA_ADMIN_QP_TYPE_SRD => QpType::ReliableDatagram,
            other => return Err(bad_parameter(format!("the card has no transport {}", other.0))),
        };
        require!(command.flags == 0, "the card has none of the features {:#x}", command.flags);
        let sizes = command.qp_alloc_size;
        let (depth, receive_len) = (sizes.send_queue_depth, sizes.recv_queue_ring_size);
        let fits = depth.is_power_of_two() && (MIN_SENDS..=MAX_SENDS).contains(&depth);
        require!(
            fits && sizes.send_queue_ring_size == depth * WQE,
            "its send queue has a bad size"
        );
        let fits = receive_len.is_power_of_two()
            && (DESCRIPTOR..=MAX_RECEIVES * DESCRIPTOR).contains(&receive_len);
        require!(fits || receive_len == 0, "its receive queue has a bad size");
        let receive_ring =
            self.board.memory("its receive queue", command.rq_base_addr, receive_len as usize)?;

        let uar = self.board.objects.check(Kind::Uar, command.uar.into())?;
        let (pd, send_cq, receive_cq) =
            (command.pd.into(), command.send_cq_idx, command.recv_cq_idx);
        let uses = [Handle(Kind::Pd, pd), Handle(Kind::Cq, send_cq), Handle(Kind::Cq, receive_cq)];
        let numbers = FIRST_QP..FIRST_QP + self.board.engine.profile().attributes.base.max_qp;
        let number = self.board.objects.create(Kind::Qp, numbers, &uses)?;

        let ring_offset = u64::from(number - FIRST_QP) * SEND_RING_ROOM;
        let send_ring = self.send_rings.memory().part(ring_offset as usize, (depth * WQE) as usize);
        send_ring.fill(0);
        let (send_doorbell, sq_db_offset) =
            self.new_doorbell(uar, SEND_DOORBELLS, number - FIRST_QP);
        let (receive_doorbell, rq_db_offset) =
            self.new_doorbell(uar, RECEIVE_DOORBELLS, number - FIRST_QP);
        let mut rings = QpRings::default();
        rings.send = Some(sends(send_ring, send_doorbell, kind));
        rings.receive = (receive_len > 0).then(|| receives(receive_ring, receive_doorbell));
        let [send_sub_cq_idx, recv_sub_cq_idx] =
            [number, number / 2].map(|nth| nth as u16 % sub_cqs());
        (rings.send_tag, rings.receive_tag) = (send_sub_cq_idx.into(), recv_sub_cq_idx.into());
        self.board.engine.put_qp(
            number,
            kind,
            None,
            QpLinks { pd, send_cq, receive_cq, srq: None },
            rings,
        );
        self.state.qps.insert(number, uar);
        answer(&efa_admin_create_qp_resp {
            qp_handle: number,
            qp_num: number as u16,
            send_sub_cq_idx,
            recv_sub_cq_idx,
            sq_db_offset,
            rq_db_offset,
            llq_descriptors_offset: ring_offset as u32,
            ..Default::default()
        })
    }

    /// Clears the nth of some doorbells. Gives the NIC's view of it, and its offset in the BAR.
    fn new_doorbell(&self, uar: u32, doorbells: Range<u32>, nth: u32) -> (Memory, u32) {
        let offset = doorbells.start + 4 * nth;
        let word = self.doorbells.memory().part(offset as usize, 4);
        word.fill(0);
        (word, uar * PAGE as u32 + offset)
    }

    fn modify_qp(&mut self, command: &[u8]) -> Answer {
        let command: efa_admin_modify_qp_cmd = parse(command)?;
        let number = self.board.objects.check(Kind::Qp, command.qp_handle)?;
        let sets = |mask| field(command.modify_mask, mask) == 1;
        // The states are numbered as in the verbs.
        let state = |number: u32| {
            let state = u8::try_from(number).ok().and_then(QpState::new);
            state.ok_or_else(|| bad_parameter(format!("there is no state {number}")))
        };
        let from = self.board.engine.state(number);
        let to = if sets(EFA_ADMIN_MODIFY_QP_CMD_QP_STATE_MASK) {
            state(command.qp_state)?
        } else {
            from
        };
        // The driver does not learn that a QP has failed, and must be able to stop it.
        if !matches!(to, QpState::Reset | QpState::Error) {
            if sets(EFA_ADMIN_MODIFY_QP_CMD_CUR_QP_STATE_MASK) {
                self.board.expect_state(number, state(command.cur_qp_state)?)?;
            }
            if !may_follow(from, to) {
                return Err(Cause::WrongQpState.because(format!("{to:?} cannot follow {from:?}")));
            }
        }
        self.board.engine.set_state(number, to);
        let attributes = self.board.engine.attributes(number);
        attributes.port = Port::Fabric;
        if sets(EFA_ADMIN_MODIFY_QP_CMD_QKEY_MASK) {
            attributes.qkey = command.qkey;
        }
        if sets(EFA_ADMIN_MODIFY_QP_CMD_SQ_PSN_MASK) {
            attributes.send_psn = command.sq_psn & 0xff_ffff;
        }
        if sets(EFA_ADMIN_MODIFY_QP_CMD_RNR_RETRY_MASK) {
            attributes.rnr_retry = command.rnr_retry & 7;
        }
        DONE
    }

    /// Takes a store to the BAR of doorbells.
    pub(super) fn ring(&mut self, offset: u64, word: u32) -> Result {
        let (page, at) = ((offset / PAGE) as u32, (offset % PAGE) as u32);
        let (queue, own) = if CQ_DOORBELLS.contains(&at) {
            let cq = self.board.objects.check(Kind::Cq, (at - CQ_DOORBELLS.start) / 4)?;
            (Handle(Kind::Cq, cq), self.state.cqs[&cq].uar)
        } else {
            let qp = self.board.objects.check(Kind::Qp, FIRST_QP + at % SEND_DOORBELLS.end / 4)?;
            (Handle(Kind::Qp, qp), self.state.qps[&qp])
        };
        if !self.board.rung_on(queue, page, own) {
            return Ok(());
        }
        self.doorbells.memory().word(at as usize).store(word.to_le(), Ordering::Release);
        if SEND_DOORBELLS.contains(&at) {
            self.board.engine.ring(queue.1, page, Vec::new());
        }
        Ok(())
    }

    /// The card has no event for a QP or a CQ that fails.
    pub(super) fn deliver_events(&mut self) {
        for event in self.board.engine.take_events() {
            let Event::Completion { cq } = event else { continue };
            let eq = self.state.cqs.get(&cq).and_then(|cq| self.state.eqs.get_mut(&cq.eq?));
            let Some(ring) = eq else { continue };
            let common = placed((!ring.is_odd_lap()).into(), EFA_ADMIN_EQE_PHASE_MASK);
            let mut entry = efa_admin_eqe { common, ..Default::default() };
            entry.u.comp_event_mut().cqn = cq as u16;
            ring.push(bytemuck::bytes_of(&entry), 0);
            self.board.interrupts.push(ring.vector);
        }
    }
}

fn may_follow(from: QpState, to: QpState) -> bool {
    use QpState::*;
    matches!(
        (from, to),
        (Reset | Init, Init)
            | (Init, ReadyToReceive)
            | (ReadyToReceive | ReadyToSend | SendDrained | SendError, ReadyToSend)
            | (ReadyToSend | SendDrained, SendDrained)
    )
}
