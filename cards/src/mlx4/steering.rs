//! Which QPs get a frame or a multicast datagram. By default the driver keeps a hash table of
//! groups in the card. With `log_num_mgm_entry_size=-1` it gives flow rules, as raw packet QPs need.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::net::IpAddr;

use super::*;
use crate::frame::{Headers, TCP, UDP, matches};

// The kinds of rule. The driver's source lists these and the next, and no header.
const REGULAR: u8 = 0;
const UNCLAIMED: u8 = 1;
const UNCLAIMED_MULTICAST: u8 = 3;
const MIRROR_RECEIVED: u8 = 4;
const MIRROR_SENT: u8 = 5;
// The kinds of its specifications.
const ETHERNET: u16 = 0xe001;
const IPV4: u16 = 0xe002;
const TCP_PORTS: u16 = 0xe004;
const INFINIBAND: u16 = 0xe005;
const UDP_PORTS: u16 = 0xe006;

#[derive(Default)]
pub(super) struct Steering {
    groups: BTreeMap<u32, Vec<u8>>,
    rules: BTreeMap<u32, Rule>,
}

struct Rule {
    head: mlx4_net_trans_rule_hw_ctrl,
    specifications: Vec<Specification>,
}

enum Specification {
    Ethernet(mlx4_net_trans_rule_hw_eth),
    Ipv4(mlx4_net_trans_rule_hw_ipv4),
    Ports(u8, mlx4_net_trans_rule_hw_tcp_udp),
    InfiniBand(mlx4_net_trans_rule_hw_ib),
}

pub(super) const COMMANDS: Commands = commands![
    MLX4_CMD_MGID_HASH => |card, request| {
        let gid: [u8; 16] = card.input(request)?;
        let hash = gid.iter().fold(0_u16, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        Ok(u64::from(u32::from(hash) % card.layout()?.group_hashes))
    },
    MLX4_CMD_READ_MCG => |card, request| {
        let blank = vec![0; card.group_size(request.number)?];
        card.output(request, card.state.steering.groups.get(&request.number).unwrap_or(&blank))
    },
    MLX4_CMD_WRITE_MCG => |card, request| {
        // Otherwise it lists the promiscuous QPs, which are the interface's.
        if request.kind == 0 {
            let entry = card.inbox(request, card.group_size(request.number)?)?;
            card.state.steering.groups.insert(request.number, entry);
        }
        card.update_groups()
    },
    MLX4_QP_FLOW_STEERING_ATTACH => Mlx4::attach_rule,
    MLX4_QP_FLOW_STEERING_DETACH => |card, request| {
        let number = u32::try_from(request.input).unwrap_or(0);
        card.state.steering.rules.remove(&card.board.objects.remove(Kind::FlowRule, number)?);
        card.update_groups()
    },
    // Datagrams for IPoIB's QPs go by their numbers, with or without rules.
    MLX4_FLOW_STEERING_IB_UC_QP_RANGE => |_, _| DONE,
];

impl Mlx4 {
    fn group_size(&self, index: u32) -> Result<usize> {
        let layout = self.layout()?;
        let exists = !layout.steers_flows && index < layout.group_count;
        require!(
            exists && layout.group_size > offset_of!(mlx4_mgm, qp),
            "there is no group {index:#x}"
        );
        Ok(layout.group_size)
    }

    fn attach_rule(&mut self, request: Request) -> Answer {
        require!(self.layout()?.steers_flows, "INIT_HCA has not asked for flow rules");
        // Sizes count words.
        let mailbox = self.inbox(request, (request.number as usize).saturating_mul(4))?;
        let head: mlx4_net_trans_rule_hw_ctrl = parse(&mailbox)?;
        let kinds = [REGULAR, UNCLAIMED, UNCLAIMED_MULTICAST, MIRROR_RECEIVED, MIRROR_SENT];
        require!(kinds.contains(&head.r#type), "the card has no rules of kind {}", head.r#type);
        ports::port(head.port.into())?;
        let (mut rest, mut specifications) = (&mailbox[size_of_val(&head)..], Vec::new());
        while let Some(&words) = rest.first() {
            let bytes = rest.split_off(..usize::from(words) * 4).filter(|bytes| !bytes.is_empty());
            specifications
                .push(specification(bytes.ok_or_else(|| bad_parameter("a part has a bad size"))?)?);
        }
        let number = self.board.objects.create(Kind::FlowRule, 1..1 << 16, &[])?;
        self.state.steering.rules.insert(number, Rule { head, specifications });
        self.update_groups().and(Ok(number.into()))
    }

    fn update_groups(&mut self) -> Answer {
        let Steering { groups, rules } = &self.state.steering;
        let listed = groups.values().flat_map(|entry| {
            let count = get_be(entry, offset_of!(mlx4_mgm, members_count), 4) as u32 & LOW_24;
            let gid = parse(&entry[offset_of!(mlx4_mgm, gid)..]).unwrap_or([0; 16]);
            let members = entry[offset_of!(mlx4_mgm, qp)..].chunks(4).take(count as usize);
            members.map(move |member| (gid, get_be(member, 1, 3) as u32))
        });
        let ruled = rules.values().filter_map(|rule| match rule.specifications[..] {
            [Specification::InfiniBand(group)] => Some((group.dst_gid, rule.qp_num())),
            _ => None,
        });
        self.board.engine.set_groups(listed.chain(ruled));
        DONE
    }

    /// Passes a frame to the QPs of the first rules that match it, and to every mirror.
    pub(super) fn steer(&mut self, frame: &[u8]) {
        let Some(headers) = Headers::of(frame) else { return };
        let rules = self
            .state
            .steering
            .rules
            .values()
            .filter(|rule| rule.head.port == Port::Ethernet.number());
        let claims = |rule: &Rule| rule.head.r#type == REGULAR && rule.matches(&headers);
        let first =
            rules.clone().filter(|rule| claims(rule)).map(|rule| rule.head.prio.get()).min();
        let chosen = rules.filter(|rule| match rule.head.r#type {
            REGULAR => claims(rule) && first == Some(rule.head.prio.get()),
            UNCLAIMED => first.is_none(),
            UNCLAIMED_MULTICAST => first.is_none() && headers.is_multicast(),
            _ => true,
        });
        for qp_num in BTreeSet::from_iter(chosen.map(Rule::qp_num)) {
            self.board.engine.receive_frame(qp_num, frame);
        }
    }
}

fn specification(bytes: &[u8]) -> Result<Specification> {
    Ok(match get_be(bytes, offset_of!(mlx4_net_trans_rule_hw_eth, id), 2) as u16 {
        ETHERNET => Specification::Ethernet(parse(bytes)?),
        IPV4 => Specification::Ipv4(parse(bytes)?),
        TCP_PORTS => Specification::Ports(TCP, parse(bytes)?),
        UDP_PORTS => Specification::Ports(UDP, parse(bytes)?),
        INFINIBAND => Specification::InfiniBand(parse(bytes)?),
        other => {
            return Err(bad_parameter(format!("the card cannot match headers of kind {other:#x}")));
        }
    })
}

impl Rule {
    fn qp_num(&self) -> u32 {
        self.head.qpn.get() & LOW_24
    }

    fn matches(&self, headers: &Headers) -> bool {
        let short = |found: u16, value: Be16, mask: Be16| (found ^ value.get()) & mask.get() == 0;
        let address = |found: IpAddr, value: Be32, mask: Be32| matches!(found, IpAddr::V4(found) if (found.to_bits() ^ value.get()) & mask.get() == 0);
        self.specifications.iter().all(|specification| match (specification, &headers.ip) {
            (Specification::Ethernet(it), _) => {
                matches(&headers.destination, &it.dst_mac, &it.dst_mac_msk)
                    && matches(&headers.source, &it.src_mac, &it.src_mac_msk)
                    && (it.ether_type_enable == 0 || it.ether_type().get() == headers.ether_type)
                    && short(headers.vlan.unwrap_or(0), it.vlan_tag(), it.vlan_tag_msk())
            }
            (Specification::Ipv4(it), Some(ip)) => {
                address(ip.destination, it.dst_ip(), it.dst_ip_msk())
                    && address(ip.source, it.src_ip(), it.src_ip_msk())
            }
            (Specification::Ports(protocol, it), Some(ip)) => {
                ip.protocol == *protocol
                    && short(ip.destination_port, it.dst_port(), it.dst_port_msk())
                    && short(ip.source_port, it.src_port(), it.src_port_msk())
            }
            _ => false,
        })
    }
}
