//! The port: its addresses, its state and its registers. The link runs at 40 Gb/s, and is up unless
//! the driver has disabled the port.

use verbs_sim::hardware::{
    GidEntry, MAC, MANAGER_LID, fixed_gid, gid_table_len, lid_and_mask_count,
};

use super::*;
use crate::subnet::{DEFAULT_PKEY, PKEYS, SPEAKS_CM, SUBNET_TIMEOUT, agent};

const UP: u32 = 1;
const ACTIVE: u32 = 4;
const LINK_UP: u32 = 5;
const INFINIBAND_MTU: u32 = 4096;
const LONGEST_FRAME: u32 = 9022;
/// The operation of ACCESS_REG that writes.
const WRITE: u32 = 0;

/// What the driver has set.
pub(super) struct Settings {
    mtu: u32,
    description: set_node_in,
    /// The MAC of each entry in the table of RoCE addresses.
    macs: BTreeMap<u8, [u8; 6]>,
}

impl Default for Settings {
    fn default() -> Self {
        let mut description = set_node_in::default();
        description.0[..agent::DESCRIPTION.len()].copy_from_slice(agent::DESCRIPTION.as_bytes());
        Self { mtu: 1522, description, macs: BTreeMap::new() }
    }
}

pub(super) const COMMANDS: Commands = commands![
    MLX5_CMD_OP_ACCESS_REG => Mlx5::access_register,
    MLX5_CMD_OP_QUERY_NIC_VPORT_CONTEXT => Mlx5::query_nic_vport,
    // The port takes every frame, so its lists of addresses and VLANs mean nothing.
    MLX5_CMD_OP_MODIFY_NIC_VPORT_CONTEXT => |_, input| parse::<modify_nic_vport_context_in>(input).and(DONE),
    MLX5_CMD_OP_QUERY_VPORT_STATE => |card, _| {
        answer(query_vport_state_out::default().set_admin_state(UP).set_state(card.has_link().into()))
    },
    MLX5_CMD_OP_MODIFY_VPORT_STATE => |_, input| parse::<modify_vport_state_in>(input).and(DONE),
    MLX5_CMD_OP_QUERY_VPORT_COUNTER => |_, _| answer(&query_vport_counter_out::default()),
    MLX5_CMD_OP_SET_ROCE_ADDRESS => Mlx5::set_roce_address,
    MLX5_CMD_OP_QUERY_HCA_VPORT_CONTEXT => Mlx5::query_hca_vport,
    // The driver only adds to the port's capability mask, which nobody else can ask for.
    MLX5_CMD_OP_MODIFY_HCA_VPORT_CONTEXT => |card, input| {
        card.needs(Link::InfiniBand)?;
        parse::<modify_hca_vport_context_in>(input).and(DONE)
    },
    MLX5_CMD_OP_QUERY_HCA_VPORT_GID => |card, input| {
        card.needs(Link::InfiniBand)?;
        let index = parse::<query_hca_vport_gid_in>(input)?.gid_index();
        require!(index < gid_table_len(Port::InfiniBand).into(), "there is no GID {index}");
        let mut gid = fixed_gid();
        if index > 0 {
            gid[8..].fill(0);
        }
        Ok([&query_hca_vport_gid_out::default().set_gids_num(1).0[..], &gid].concat())
    },
    MLX5_CMD_OP_QUERY_HCA_VPORT_PKEY => |_, input| {
        let index = parse::<query_hca_vport_pkey_in>(input)?.pkey_index();
        require!(index < PKEYS.into(), "there is no P_Key {index}");
        let key = if index == 0 { DEFAULT_PKEY.into() } else { 0 };
        Ok([&query_hca_vport_pkey_out::default().0[..], &pkey::default().set_pkey(key).0].concat())
    },
    MLX5_CMD_OP_MAD_IFC => |card, input| {
        let (query, mut output) = (*parse::<mad_ifc_in>(input)?.mad(), mad_ifc_out::default());
        *output.response_mad_packet_mut() = agent::answer(card.board.engine.profile(), 1, query);
        answer(&output)
    },
];

impl Mlx5 {
    pub(super) fn needs(&self, link: Link) -> Result {
        require!(self.link == link, "the port is not on {link:?}");
        Ok(())
    }

    fn query_nic_vport(&mut self, _: &[u8]) -> Answer {
        let device = &self.board.engine.profile().attributes.base;
        let mut output = query_nic_vport_context_out::default();
        output
            .nic_vport_context_mut()
            .set_mtu(self.state.port.mtu)
            .set_roce_en(1)
            .set_min_wqe_inline_mode(MLX5_INLINE_MODE_L2)
            .set_system_image_guid(device.sys_image_guid.get())
            .set_node_guid(device.node_guid.get())
            .set_port_guid(agent::port_guid())
            .permanent_address_mut()
            .set_mac_addr_47_32(get_be(&MAC, 0, 2) as u32)
            .set_mac_addr_31_0(get_be(&MAC, 2, 4) as u32);
        answer(&output)
    }

    fn query_hca_vport(&mut self, _: &[u8]) -> Answer {
        self.needs(Link::InfiniBand)?;
        let (device, (lid, lmc)) =
            (&self.board.engine.profile().attributes.base, lid_and_mask_count());
        let mut output = query_hca_vport_context_out::default();
        output
            .hca_vport_context_mut()
            .set_port_physical_state(LINK_UP)
            .set_port_state(ACTIVE)
            .set_vport_state(ACTIVE)
            .set_system_image_guid(device.sys_image_guid.get())
            .set_node_guid(device.node_guid.get())
            .set_port_guid(agent::port_guid())
            .set_lid(lid.into())
            .set_lmc(lmc.into())
            .set_sm_lid(MANAGER_LID.into())
            .set_subnet_timeout(SUBNET_TIMEOUT.into())
            .set_cap_mask1(SPEAKS_CM)
            .set_cap_mask1_field_select(SPEAKS_CM);
        answer(&output)
    }

    fn set_roce_address(&mut self, input: &[u8]) -> Answer {
        self.needs(Link::Ethernet)?;
        let input: set_roce_address_in = parse(input)?;
        let (index, address) = (input.roce_address_index(), input.roce_address());
        require!(index < gid_table_len(Port::Ethernet).into(), "there is no address {index}");
        let (index, gid, macs) =
            (index as u8, *address.source_l3_address(), &mut self.state.port.macs);
        let mac =
            u64::from(address.source_mac_47_32()) << 32 | u64::from(address.source_mac_31_0());
        let roce_v2 = address.roce_version() == MLX5_ROCE_VERSION_2;
        let entry = (gid != [0; 16]).then_some(GidEntry { gid, roce_v2 });
        match entry {
            Some(_) => macs.insert(index, mac_of(mac)),
            None => macs.remove(&index),
        };
        self.board.engine.set_gid(index, entry);
        self.board.engine.set_macs(macs.values().copied().collect());
        DONE
    }

    fn access_register(&mut self, input: &[u8]) -> Answer {
        let head: access_register_in = parse(input)?;
        let (given, writes) = (&input[access_register_in::BYTES..], head.op_mod() == WRITE);
        let value = match head.register_id() {
            MLX5_REG_PMTU => self.mtu_register(parse(given)?, writes),
            MLX5_REG_PTYS => answer(&speeds(parse(given)?)),
            MLX5_REG_PAOS => self.status_register(parse(given)?, writes),
            MLX5_REG_PVLC => {
                answer(parse::<pvlc_reg>(given)?.set_vl_hw_cap(1).set_vl_operational(1))
            }
            MLX5_REG_NODE_DESC => {
                if writes {
                    self.state.port.description = parse(given)?;
                }
                answer(&self.state.port.description)
            }
            MLX5_REG_HOST_ENDIANNESS => answer(&parse::<register_host_endianness>(given)?),
            // It counts nothing, and never pauses.
            MLX5_REG_PPCNT | MLX5_REG_PFCC => Ok(given.to_vec()),
            other => Err(bad_parameter(format!("the card has no register {other:#x}"))),
        };
        Ok([&access_register_out::default().0[..], &value?].concat())
    }

    fn has_link(&self) -> bool {
        self.board.engine.is_plugged(self.link.port())
    }

    /// The Ethernet driver disables the port while its interface is down.
    fn status_register(&mut self, mut register: paos_reg, writes: bool) -> Answer {
        if writes && register.ase() == 1 {
            self.needs(Link::Ethernet)?;
            let asked = register.admin_status();
            require!([MLX5_PORT_UP, MLX5_PORT_DOWN].contains(&asked), "a port is up or down");
            if self.board.engine.set_plugged(self.link.port(), asked == MLX5_PORT_UP) {
                self.announce_link(asked == MLX5_PORT_UP);
            }
        }
        let status = if self.has_link() { MLX5_PORT_UP } else { MLX5_PORT_DOWN };
        answer(register.set_admin_status(status).set_oper_status(status))
    }

    fn mtu_register(&mut self, mut register: pmtu_reg, writes: bool) -> Answer {
        if self.link == Link::InfiniBand {
            let mtu = INFINIBAND_MTU;
            return answer(register.set_max_mtu(mtu).set_admin_mtu(mtu).set_oper_mtu(mtu));
        }
        if writes {
            require!(
                register.admin_mtu() <= LONGEST_FRAME,
                "a frame has at most {LONGEST_FRAME} bytes"
            );
            self.state.port.mtu = register.admin_mtu();
        }
        let mtu = self.state.port.mtu;
        answer(register.set_max_mtu(LONGEST_FRAME).set_admin_mtu(mtu).set_oper_mtu(mtu))
    }
}

/// Four lanes of 10 Gb/s, on either link layer.
fn speeds(mut register: ptys_reg) -> ptys_reg {
    const FOUR_LANES: u32 = 1 << 2;
    const QDR: u32 = 1 << 2;
    const CR4_40G: u32 = 1 << 6;
    *register
        .set_ib_link_width_oper(FOUR_LANES)
        .set_ib_proto_oper(QDR)
        .set_eth_proto_capability(CR4_40G)
        .set_eth_proto_admin(CR4_40G)
        .set_eth_proto_oper(CR4_40G)
}
