//! The flow tables for received frames. A group gives a range of a table's rules one mask.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use super::super::capabilities::LOG_MAX_FLOWS;
use super::*;
use crate::frame::{TCP, UDP, matches};

#[derive(Default)]
pub(super) struct Tables {
    root: Option<u32>,
    tables: BTreeMap<u32, Table>,
    groups: BTreeMap<u32, Group>,
}

struct Table {
    size: u32,
    /// The table that gets a frame which matches no rule.
    next: Option<u32>,
    rules: BTreeMap<u32, Rule>,
}

struct Group {
    table: u32,
    indexes: RangeInclusive<u32>,
    mask: fte_match_param,
}

struct Rule {
    group: u32,
    value: fte_match_param,
    /// TIRs and tables.
    destinations: Vec<Handle>,
}

impl Tables {
    /// The TIRs that get a frame.
    pub(super) fn destinations(&self, headers: &Headers) -> BTreeSet<u32> {
        let (fields, mut tirs) = (fields(headers), BTreeSet::new());
        let (mut pending, mut seen) = (Vec::from_iter(self.root), BTreeSet::new());
        while let Some(number) = pending.pop() {
            let Some(table) = self.tables.get(&number).filter(|_| seen.insert(number)) else {
                continue;
            };
            let fits =
                |rule: &&Rule| matches(&fields.0, &rule.value.0, &self.groups[&rule.group].mask.0);
            let Some(rule) = table.rules.values().find(fits) else {
                pending.extend(table.next);
                continue;
            };
            for &Handle(kind, number) in &rule.destinations {
                if kind == Kind::Tir { _ = tirs.insert(number) } else { pending.push(number) }
            }
        }
        tirs
    }
}

impl Mlx5 {
    fn flow_table(&mut self, number: u32) -> Result<&mut Table> {
        self.board.objects.check(Kind::FlowTable, number)?;
        Ok(self.state.steering.tables.tables.get_mut(&number).expect("every table has its rules"))
    }

    fn next_table(&self, context: &flow_table_context) -> Result<Option<u32>> {
        let forwards = context.table_miss_action() == MLX5_FLOW_TABLE_MISS_ACTION_FWD;
        forwards
            .then(|| self.board.objects.check(Kind::FlowTable, context.table_miss_id()))
            .transpose()
    }

    pub(super) fn create_flow_table(&mut self, input: &[u8]) -> Answer {
        self.needs(Link::Ethernet)?;
        let input: create_flow_table_in = parse(input)?;
        let context = input.flow_table_context();
        require!(
            input.table_type() == MLX5_FLOW_TABLE_TYPE_NIC_RX,
            "the card steers only what it receives"
        );
        require!(context.log_size() <= LOG_MAX_FLOWS, "it has too many rules");
        let table = Table {
            size: 1 << context.log_size(),
            next: self.next_table(context)?,
            rules: BTreeMap::new(),
        };
        let number = self.allocate(Kind::FlowTable)?;
        self.state.steering.tables.tables.insert(number, table);
        answer(create_flow_table_out::default().set_table_id(number))
    }

    pub(super) fn modify_flow_table(&mut self, input: &[u8]) -> Answer {
        let input: modify_flow_table_in = parse(input)?;
        self.flow_table(input.table_id())?.next = self.next_table(input.flow_table_context())?;
        DONE
    }

    pub(super) fn set_root_table(&mut self, input: &[u8]) -> Answer {
        let input: set_flow_table_root_in = parse(input)?;
        let root = (input.op_mod() == 0)
            .then(|| self.board.objects.check(Kind::FlowTable, input.table_id()));
        self.state.steering.tables.root = root.transpose()?;
        DONE
    }

    pub(super) fn destroy_flow_table(&mut self, input: &[u8]) -> Answer {
        let number = parse::<destroy_flow_table_in>(input)?.table_id();
        let tables = &mut self.state.steering.tables;
        tables.tables.remove(&self.board.objects.remove(Kind::FlowTable, number)?);
        tables.root.take_if(|root| *root == number);
        DONE
    }

    pub(super) fn create_flow_group(&mut self, input: &[u8]) -> Answer {
        let input: create_flow_group_in = parse(input)?;
        let (table, indexes) =
            (input.table_id(), input.start_flow_index()..=input.end_flow_index());
        require!(*indexes.end() < self.flow_table(table)?.size, "it reaches beyond its table");
        let number = self.board.objects.create(
            Kind::FlowGroup,
            NUMBERS,
            &[Handle(Kind::FlowTable, table)],
        )?;
        self.state
            .steering
            .tables
            .groups
            .insert(number, Group { table, indexes, mask: *input.match_criteria() });
        answer(create_flow_group_out::default().set_group_id(number))
    }

    pub(super) fn destroy_flow_group(&mut self, input: &[u8]) -> Answer {
        let number = parse::<destroy_flow_group_in>(input)?.group_id();
        let tables = &mut self.state.steering.tables;
        if tables
            .tables
            .values()
            .flat_map(|table| table.rules.values())
            .any(|rule| rule.group == number)
        {
            return Err(Cause::InUse.because("it still has rules"));
        }
        tables.groups.remove(&self.board.objects.remove(Kind::FlowGroup, number)?);
        DONE
    }

    pub(super) fn set_flow_rule(&mut self, input: &[u8]) -> Answer {
        const ACTIONS: u32 = MLX5_FLOW_CONTEXT_ACTION_ALLOW
            | MLX5_FLOW_CONTEXT_ACTION_DROP
            | MLX5_FLOW_CONTEXT_ACTION_FWD_DEST;
        let head: set_fte_in = parse(input)?;
        let (context, index) = (head.flow_context(), head.flow_index());
        let group = self.board.objects.check(Kind::FlowGroup, context.group_id())?;
        let Group { table, indexes, .. } = &self.state.steering.tables.groups[&group];
        require!(
            *table == head.table_id() && indexes.contains(&index),
            "it lies outside its group"
        );
        require!(
            context.action() & !ACTIONS == 0,
            "the card lacks the action {:#x}",
            context.action()
        );

        let (count, list) =
            (context.destination_list_size() as usize, input[set_fte_in::BYTES..].as_chunks().0);
        require!(count <= list.len(), "it does not list {count} destinations");
        let destinations =
            list[..count].iter().map(|&entry| self.destination(&dest_format_struct(entry)));
        let rule = Rule {
            group,
            value: *context.match_value(),
            destinations: destinations.collect::<Result<_>>()?,
        };
        let rules = &mut self.flow_table(head.table_id())?.rules;
        // Any other operation changes a rule that exists.
        if rules.contains_key(&index) == (head.op_mod() == 0) {
            return Err(Cause::WrongState
                .because(format!("rule {index} is set twice, or changed while unset")));
        }
        rules.insert(index, rule);
        DONE
    }

    fn destination(&self, entry: &dest_format_struct) -> Result<Handle> {
        let kind = match entry.destination_type() {
            MLX5_IFC_FLOW_DESTINATION_TYPE_TIR => Kind::Tir,
            MLX5_IFC_FLOW_DESTINATION_TYPE_FLOW_TABLE => Kind::FlowTable,
            other => {
                return Err(bad_parameter(format!("the card has no destination of type {other}")));
            }
        };
        Ok(Handle(kind, self.board.objects.check(kind, entry.destination_id())?))
    }

    pub(super) fn delete_flow_rule(&mut self, input: &[u8]) -> Answer {
        let input: delete_fte_in = parse(input)?;
        let removed = self.flow_table(input.table_id())?.rules.remove(&input.flow_index());
        removed.map_or_else(|| Err(Cause::BadHandle.because("there is no such rule")), |_| DONE)
    }
}

/// A frame's headers, laid out as a rule's value and mask are.
fn fields(headers: &Headers) -> fte_match_param {
    let mut all = fte_match_param::default();
    let (outer, tag) = (all.outer_headers_mut(), u32::from(headers.vlan.unwrap_or(0)));
    outer
        .set_smac_47_16(get_be(&headers.source, 0, 4) as u32)
        .set_smac_15_0(get_be(&headers.source, 4, 2) as u32)
        .set_dmac_47_16(get_be(&headers.destination, 0, 4) as u32)
        .set_dmac_15_0(get_be(&headers.destination, 4, 2) as u32)
        .set_ethertype(headers.ether_type.into())
        .set_cvlan_tag(headers.vlan.is_some().into())
        .set_first_prio(tag >> 13)
        .set_first_cfi(tag >> 12)
        .set_first_vid(tag);
    let Some(ip) = &headers.ip else { return all };
    // An IPv4 address takes the last four bytes.
    let bytes = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_compatible().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    outer.src_ipv4_src_ipv6_mut().0 = bytes(ip.source);
    outer.dst_ipv4_dst_ipv6_mut().0 = bytes(ip.destination);
    outer
        .set_ip_version(if ip.source.is_ipv4() { 4 } else { 6 })
        .set_ip_protocol(ip.protocol.into())
        .set_ip_dscp(u32::from(ip.traffic_class) >> 2)
        .set_ip_ecn(ip.traffic_class.into())
        .set_ttl_hoplimit(ip.hop_limit.into());
    let (source, destination) = (ip.source_port.into(), ip.destination_port.into());
    match ip.protocol {
        TCP => _ = outer.set_tcp_sport(source).set_tcp_dport(destination),
        UDP => _ = outer.set_udp_sport(source).set_udp_dport(destination),
        _ => {}
    }
    all
}
