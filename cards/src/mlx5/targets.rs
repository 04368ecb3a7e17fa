//! The targets of dynamic connections. One receives from its creation until it is drained.

use verbs_sim::hardware::mlx5::offered_ece;
use verbs_sim::hardware::{QpLinks, QpState};
use verbs_sim::model::{QpRings, QpType};

use super::qp::{NO_USER_INDEX, access};
use super::*;
use crate::subnet::PKEYS;

const TARGETS: Range<u32> = work_queues::RQS.end..work_queues::RQS.end + 0x4000;

pub(super) const COMMANDS: Commands = commands![
    MLX5_CMD_OP_CREATE_DCT => Mlx5::create_target,
    MLX5_CMD_OP_QUERY_DCT => |card, input| {
        let mut output = query_dct_out::default();
        *output.dct_context_entry_mut() = *card.target(parse::<query_dct_in>(input)?.dctn())?;
        answer(&output)
    },
    // No request is ever half served, so it is drained at once.
    MLX5_CMD_OP_DRAIN_DCT => |card, input| {
        let number = parse::<drain_dct_in>(input)?.dctn();
        card.target(number)?.set_state(MLX5_DCTC_STATE_DRAINED);
        card.board.engine.set_state(number, QpState::Reset);
        card.announce_drained(number);
        DONE
    },
    MLX5_CMD_OP_DESTROY_DCT => |card, input| {
        let number = parse::<destroy_dct_in>(input)?.dctn();
        if card.target(number)?.state() != MLX5_DCTC_STATE_DRAINED {
            return Err(Cause::InUse.because("it has not been drained"));
        }
        card.board.objects.remove(Kind::Dct, number)?;
        card.board.engine.remove_qp(number);
        card.state.targets.remove(&number);
        DONE
    },
];

impl Mlx5 {
    fn target(&mut self, number: u32) -> Result<&mut dctc> {
        self.board.objects.check(Kind::Dct, number)?;
        Ok(self.state.targets.get_mut(&number).expect("every target has its context"))
    }

    fn create_target(&mut self, input: &[u8]) -> Answer {
        let context = *parse::<create_dct_in>(input)?.dct_context_entry();
        let mtus = MLX5_DCTC_MTU_256_BYTES..=MLX5_DCTC_MTU_4K_BYTES;
        require!(mtus.contains(&context.mtu()), "there is no MTU {}", context.mtu());
        require!(context.pkey_index() < PKEYS.into(), "there is no P_Key {}", context.pkey_index());
        let (pd, cq, srq) = (context.pd(), context.cqn(), context.srqn_xrqn());
        let uses = [Handle(Kind::Pd, pd), Handle(Kind::Cq, cq), Handle(Kind::Srq, srq)];
        let number = self.board.objects.create(Kind::Dct, TARGETS, &uses)?;

        let mut rings = QpRings::default();
        rings.access_key = context.dc_access_key();
        rings.receive_tag =
            if context.user_index() == NO_USER_INDEX { srq } else { context.user_index() };
        let links = QpLinks { pd, send_cq: cq, receive_cq: cq, srq: Some(srq) };
        self.board.engine.put_qp(number, QpType::DynamicTarget, None, links, rings);
        let attributes = self.board.engine.attributes(number);
        attributes.port = self.link.port();
        attributes.access = access([context.rre(), context.rwe(), context.rae()]);
        attributes.min_rnr_timer = context.min_rnr_nak() as u8;
        self.board.engine.set_state(number, QpState::ReadyToReceive);
        self.state.targets.insert(number, context);
        answer(create_dct_out::default().set_dctn(number).set_ece(offered_ece(context.ece())))
    }
}
