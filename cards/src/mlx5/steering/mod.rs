//! The way of an Ethernet frame: out through a TIS, back by the flow tables, and in through a TIR.
//!
//! A TIR that spreads frames over a table of RQs gets none. So there is no RSS, and the network
//! interface, which has only such TIRs, hears nothing.

mod tables;

use super::capabilities::LOG_MAX_RQT_SIZE;
use super::*;
use crate::frame::Headers;

#[derive(Default)]
pub(super) struct Steering {
    /// The transport domain of each TIS.
    domains: BTreeMap<u32, u32>,
    tirs: BTreeMap<u32, tirc>,
    tables: tables::Tables,
}

pub(super) const COMMANDS: Commands = commands![
    MLX5_CMD_OP_CREATE_TIS => |card, input| {
        card.needs(Link::Ethernet)?;
        let domain = parse::<create_tis_in>(input)?.ctx().transport_domain();
        let number = card.board.objects.create(Kind::Tis, NUMBERS, &[Handle(Kind::TransportDomain, domain)])?;
        card.state.steering.domains.insert(number, domain);
        answer(create_tis_out::default().set_tisn(number))
    },
    // Only the priority can change, and the port has one queue.
    MLX5_CMD_OP_MODIFY_TIS => |card, input| {
        card.board.objects.check(Kind::Tis, parse::<modify_tis_in>(input)?.tisn()).and(DONE)
    },
    MLX5_CMD_OP_DESTROY_TIS => |card, input| {
        let number = card.board.objects.remove(Kind::Tis, parse::<destroy_tis_in>(input)?.tisn())?;
        card.state.steering.domains.remove(&number);
        DONE
    },
    MLX5_CMD_OP_CREATE_TIR => Mlx5::create_tir,
    MLX5_CMD_OP_MODIFY_TIR => |card, input| {
        let input: modify_tir_in = parse(input)?;
        let number = card.board.objects.check(Kind::Tir, input.tirn())?;
        if input.bitmask().self_lb_en() == 1 {
            let allowed = input.ctx().self_lb_block();
            card.state.steering.tirs.entry(number).and_modify(|tir| _ = tir.set_self_lb_block(allowed));
        }
        DONE
    },
    MLX5_CMD_OP_DESTROY_TIR => |card, input| {
        let number = card.board.objects.remove(Kind::Tir, parse::<destroy_tir_in>(input)?.tirn())?;
        card.state.steering.tirs.remove(&number);
        DONE
    },
    MLX5_CMD_OP_CREATE_RQT => |card, input| {
        card.check_rqs(parse::<create_rqt_in>(input)?.rqt_context(), &input[create_rqt_in::BYTES..])?;
        answer(create_rqt_out::default().set_rqtn(card.allocate(Kind::Rqt)?))
    },
    MLX5_CMD_OP_MODIFY_RQT => |card, input| {
        let head: modify_rqt_in = parse(input)?;
        card.board.objects.check(Kind::Rqt, head.rqtn())?;
        card.check_rqs(head.ctx(), &input[modify_rqt_in::BYTES..]).and(DONE)
    },
    MLX5_CMD_OP_DESTROY_RQT => |card, input| card.free(Kind::Rqt, parse::<destroy_rqt_in>(input)?.rqtn()),
    MLX5_CMD_OP_CREATE_FLOW_TABLE => Mlx5::create_flow_table,
    MLX5_CMD_OP_MODIFY_FLOW_TABLE => Mlx5::modify_flow_table,
    MLX5_CMD_OP_SET_FLOW_TABLE_ROOT => Mlx5::set_root_table,
    MLX5_CMD_OP_DESTROY_FLOW_TABLE => Mlx5::destroy_flow_table,
    MLX5_CMD_OP_CREATE_FLOW_GROUP => Mlx5::create_flow_group,
    MLX5_CMD_OP_DESTROY_FLOW_GROUP => Mlx5::destroy_flow_group,
    MLX5_CMD_OP_SET_FLOW_TABLE_ENTRY => Mlx5::set_flow_rule,
    MLX5_CMD_OP_DELETE_FLOW_TABLE_ENTRY => Mlx5::delete_flow_rule,
];

impl Mlx5 {
    fn create_tir(&mut self, input: &[u8]) -> Answer {
        let context = *parse::<create_tir_in>(input)?.ctx();
        let target = match context.disp_type() {
            MLX5_TIRC_DISP_TYPE_DIRECT => Handle(Kind::Rq, context.inline_rqn()),
            MLX5_TIRC_DISP_TYPE_INDIRECT => Handle(Kind::Rqt, context.indirect_table()),
            other => return Err(bad_parameter(format!("there is no way {other} to dispatch"))),
        };
        let uses = [target, Handle(Kind::TransportDomain, context.transport_domain())];
        let number = self.board.objects.create(Kind::Tir, NUMBERS, &uses)?;
        self.state.steering.tirs.insert(number, context);
        answer(create_tir_out::default().set_tirn(number))
    }

    fn check_rqs(&self, table: &rqtc, list: &[u8]) -> Result {
        let (count, list) = (table.rqt_actual_size() as usize, list.as_chunks().0);
        require!(count <= list.len().min(1 << LOG_MAX_RQT_SIZE), "it cannot list {count} RQs");
        let check = |entry| self.board.objects.check(Kind::Rq, rq_num(entry).rq_num()).map(drop);
        list[..count].iter().copied().try_for_each(check)
    }

    /// Passes a frame that an SQ has sent to the RQs that the flow tables choose.
    pub(super) fn steer(&mut self, sq: u32, frame: &[u8]) {
        let steering = &self.state.steering;
        let sender =
            self.state.work_queues.senders.get(&sq).and_then(|tis| steering.domains.get(tis));
        let (Some(&sender), Some(headers)) = (sender, Headers::of(frame)) else { return };
        // Whatever the header calls these bits, the drivers set them to allow a frame.
        let allowance = match headers.is_multicast() {
            true => MLX5_TIRC_SELF_LB_BLOCK_BLOCK_MULTICAST,
            false => MLX5_TIRC_SELF_LB_BLOCK_BLOCK_UNICAST,
        };
        for tir in
            steering.tables.destinations(&headers).iter().filter_map(|tir| steering.tirs.get(tir))
        {
            let hears = tir.transport_domain() != sender || tir.self_lb_block() & allowance != 0;
            if hears && tir.disp_type() == MLX5_TIRC_DISP_TYPE_DIRECT {
                self.board.engine.receive_frame(tir.inline_rqn(), frame);
            }
        }
    }
}
