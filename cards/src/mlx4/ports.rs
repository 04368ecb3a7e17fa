//! The ports' settings and addresses. Their links are always up.

use verbs_sim::hardware::{GidEntry, MAC};

use super::*;
use crate::subnet::agent;

pub(super) const COMMANDS: Commands = commands![
    MLX4_CMD_INIT_PORT => |_, request| port(request.number).and(DONE),
    MLX4_CMD_CLOSE_PORT => |_, request| port(request.number).and(DONE),
    MLX4_CMD_SET_PORT => Mlx4::set_port,
    MLX4_CMD_MAD_IFC => |card, request| {
        port(request.number & 0xff)?;
        let profile = card.board.engine.profile();
        card.output(request, &agent::answer(profile, profile.attributes.base.phys_port_cnt, card.input(request)?))
    },
    // The port takes every frame and every RoCE port, so its filters mean nothing.
    MLX4_CMD_SET_MCAST_FLTR => |_, request| port(request.number).and(DONE),
    MLX4_CMD_SET_VLAN_FLTR => |_, request| port(request.number).and(DONE),
    MLX4_CMD_CONFIG_DEV => |_, _| DONE,
    // It counts nothing, and the driver's mailboxes start as zeros.
    MLX4_CMD_DUMP_ETH_STATS => |_, request| port(request.number & 0xff).and(DONE),
    MLX4_CMD_DIAG_RPRT => |_, _| DONE,
    // It only matters to a subnet manager.
    MLX4_CMD_SET_NODE => |_, _| DONE,
];

pub(super) fn port(number: u32) -> Result<Port> {
    let found = [Port::InfiniBand, Port::Ethernet]
        .into_iter()
        .find(|port| u32::from(port.number()) == number);
    found.ok_or_else(|| bad_parameter(format!("there is no port {number}")))
}

impl Mlx4 {
    fn set_port(&mut self, request: Request) -> Answer {
        let (port, table) = (port(request.number & 0xff)?, (request.number >> 8) as i32);
        match (request.kind as i32, port, table) {
            (MLX4_SET_PORT_IB_OPCODE, Port::InfiniBand, _) => DONE,
            (MLX4_SET_PORT_ETH_OPCODE, Port::Ethernet, MLX4_SET_PORT_MAC_TABLE) => {
                self.set_macs(request)
            }
            (MLX4_SET_PORT_ETH_OPCODE, Port::Ethernet, MLX4_SET_PORT_ROCE_ADDR) => {
                self.set_gids(request)
            }
            (
                MLX4_SET_PORT_ETH_OPCODE,
                Port::Ethernet,
                MLX4_SET_PORT_GENERAL | MLX4_SET_PORT_RQP_CALC | MLX4_SET_PORT_VLAN_TABLE,
            ) => DONE,
            (kind, ..) => {
                Err(bad_parameter(format!("port {} has no setting {kind}/{table}", port.number())))
            }
        }
    }

    fn set_macs(&mut self, request: Request) -> Answer {
        const VALID: u64 = 1 << 63;
        let table = self.inbox(request, MLX4_MAX_MAC_NUM as usize * 8)?;
        let entries =
            table.chunks(8).map(|entry| get_be(entry, 0, 8)).filter(|entry| entry & VALID != 0);
        self.board.engine.set_macs(entries.map(mac_of).chain([MAC]).collect());
        DONE
    }

    /// An entry has a GID, and its version of RoCE in byte 27. Only the driver's source says so.
    fn set_gids(&mut self, request: Request) -> Answer {
        const ENTRY: usize = 32;
        let table =
            self.inbox(request, usize::from(hardware::gid_table_len(Port::Ethernet)) * ENTRY)?;
        for (index, entry) in (0..).zip(table.chunks(ENTRY)) {
            let gid = parse(entry)?;
            self.board.engine.set_gid(
                index,
                (gid != [0; 16]).then_some(GidEntry { gid, roce_v2: entry[27] == 2 }),
            );
        }
        DONE
    }
}
