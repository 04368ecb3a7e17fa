//! Paths, address handles, multicast groups and flow rules.

use std::net::Ipv6Addr;

use rustix::io::{Errno, Result};

use super::command::split;
use super::handles::Kind;
use super::{Command, Kernel, require};
use crate::driver::NewAh;
use crate::nic::{Flow, GlobalRoute, Membership, Path, Port, QpState, QpType, Selector};
use crate::uapi::*;
use crate::verbs::{ibv_flow_attr_type, ibv_flow_flags, ibv_flow_spec_type};

const MULTICAST_LIDS: std::ops::Range<u16> = 0xc000..0xffff;
const LOWEST_FLOW_PRIORITY: u16 = 0xfff;
const FIRST_RESERVED_FLOW_FLAG: u32 = 1 << 3;
const MAX_FLOW_SPECS: u8 = 10;
const LONGEST_FLOW_SPEC: usize = size_of::<ib_uverbs_flow_spec_ipv6>();

impl Kernel {
    pub(super) fn path(&self, to: &ib_uverbs_qp_dest) -> Result<Path> {
        let port = self.profile.port(to.port_num)?;
        let mut route = (to.is_global != 0).then_some(GlobalRoute {
            destination: to.dgid,
            source_index: to.sgid_index,
            hop_limit: to.hop_limit,
            traffic_class: to.traffic_class,
            flow_label: to.flow_label,
            source: None,
        });
        require(route.is_some() || port != Port::Ethernet)?;
        if let Some(route) = &mut route {
            require(to.sgid_index < port.gid_table_len())?;
            // A connection keeps its GID, whatever becomes of the table.
            route.source = Some(self.nic.own.gid(port, to.sgid_index).ok_or(Errno::NODATA)?);
        }
        Ok(Path {
            lid: to.dlid,
            service_level: to.sl & 0xf,
            source_path_bits: to.src_path_bits,
            route,
        })
    }

    pub(super) fn create_ah(&mut self, command: &Command) -> Result<()> {
        let ib_uverbs_create_ah { pd_handle, attr, .. } = command.request()?;
        let pd = self.handles(command)?.get(Kind::Pd, pd_handle)?;
        self.path(&ib_uverbs_qp_dest {
            port_num: attr.port_num,
            is_global: attr.is_global,
            sgid_index: attr.grh.sgid_index,
            ..Default::default()
        })?;
        let mac =
            (attr.port_num == Port::Ethernet.number()).then(|| Port::neighbour(attr.grh.dgid));
        let gid = if attr.is_global == 0 { [0; 16] } else { attr.grh.dgid };
        let number = self.nic.addresses.add(pd, gid)?;
        let made = self.context(command.file)?.driver.create_ah(command, &NewAh { number, mac });
        made.inspect_err(|_| self.nic.addresses.release(number))?;
        let ah_handle = self.handles(command)?.add(Kind::Ah, number, &[pd_handle])?;
        command.reply(ib_uverbs_create_ah_resp { ah_handle, ..Default::default() })
    }

    pub(super) fn destroy_ah(&mut self, command: &Command) -> Result<()> {
        self.destroy(command, Kind::Ah, command.request::<ib_uverbs_destroy_ah>()?.ah_handle)
    }

    pub(super) fn attach_multicast(&mut self, command: &Command) -> Result<()> {
        let ib_uverbs_attach_mcast { gid, qp_handle, mlid: lid, .. } = command.request()?;
        let qp_num = self.handles(command)?.get(Kind::Qp, qp_handle)?;
        let qp = &self.nic.qps[qp_num];
        let needs_lid = qp.state != QpState::Reset && qp.attributes.port == Port::InfiniBand;
        require(qp.kind == QpType::Ud && Ipv6Addr::from(gid).to_canonical().is_multicast())?;
        require(!needs_lid || MULTICAST_LIDS.contains(&lid))?;
        let (memberships, joined) =
            (&mut self.nic.steering.memberships, Membership { qp_num, gid, lid });
        if !memberships.contains(&joined) {
            memberships.push(joined);
        }
        Ok(())
    }

    pub(super) fn detach_multicast(&mut self, command: &Command) -> Result<()> {
        let ib_uverbs_detach_mcast { gid, qp_handle, mlid: lid, .. } = command.request()?;
        let left =
            Membership { qp_num: self.handles(command)?.get(Kind::Qp, qp_handle)?, gid, lid };
        let memberships = &mut self.nic.steering.memberships;
        memberships
            .remove(memberships.iter().position(|&member| member == left).ok_or(Errno::INVAL)?);
        Ok(())
    }

    pub(super) fn create_flow(&mut self, command: &Command) -> Result<()> {
        let (request, rest) = split::<ib_uverbs_create_flow>(&command.request)?;
        let rule = request.flow_attr;
        require(request.comp_mask == 0)?;
        if !self.config.net_raw {
            return Err(Errno::PERM);
        }
        let flags = ibv_flow_flags::from_bits_retain(rule.flags);
        require(rule.flags < FIRST_RESERVED_FLOW_FLAG && rule.num_of_specs <= MAX_FLOW_SPECS)?;
        require(usize::from(rule.size) <= usize::from(rule.num_of_specs) * LONGEST_FLOW_SPEC)?;
        let (specs, padding) = rest.split_at_checked(rule.size.into()).ok_or(Errno::NOSPC)?;
        let passes_on = ibv_flow_flags::IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
        if padding.iter().any(|&byte| byte != 0) || !passes_on.contains(flags) {
            return Err(Errno::OPNOTSUPP);
        }
        require(rule.reserved == [0; 2] && rule.priority <= LOWEST_FLOW_PRIORITY)?;
        let qp_num = self.handles(command)?.get(Kind::Qp, request.qp_handle)?;
        require(matches!(self.nic.qps[qp_num].kind, QpType::Ud | QpType::RawPacket))?;
        require(self.profile.port(rule.port)? == Port::Ethernet)?;

        let matching = ethernet_selector(rule.num_of_specs, specs)?;
        let selector = match ibv_flow_attr_type(rule.r#type) {
            ibv_flow_attr_type::IBV_FLOW_ATTR_NORMAL => matching,
            _ if !flags.is_empty() => return Err(Errno::INVAL),
            ibv_flow_attr_type::IBV_FLOW_ATTR_ALL_DEFAULT => Selector::Unclaimed,
            ibv_flow_attr_type::IBV_FLOW_ATTR_MC_DEFAULT => Selector::UnclaimedMulticast,
            ibv_flow_attr_type::IBV_FLOW_ATTR_SNIFFER => Selector::Everything,
            _ => return Err(Errno::INVAL),
        };
        let flow = Flow { qp_num, selector, priority: rule.priority, claims: flags.is_empty() };
        let number = self.nic.steering.flows.insert(flow)?;
        let flow_handle = self.handles(command)?.add(Kind::Flow, number, &[request.qp_handle])?;
        command.reply(ib_uverbs_create_flow_resp { comp_mask: 0, flow_handle })
    }

    pub(super) fn destroy_flow(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_destroy_flow = command.request()?;
        require(request.comp_mask == 0)?;
        self.destroy(command, Kind::Flow, request.flow_handle)
    }
}

/// The model steers by the Ethernet header alone.
fn ethernet_selector(count: u8, specs: &[u8]) -> Result<Selector> {
    if count == 0 {
        require(specs.is_empty())?;
        return Ok(Selector::Matching { value: [0; 16], mask: [0; 16] });
    }
    let (header, filters) = split::<ib_uverbs_flow_spec_hdr>(specs)?;
    require(count == 1 || usize::from(header.size) < specs.len())?;
    if count > 1 || header.r#type != ibv_flow_spec_type::IBV_FLOW_SPEC_ETH.0 {
        return Err(Errno::OPNOTSUPP);
    }
    let ([value, mask], rest) = split(filters)?;
    require(header.reserved == 0 && usize::from(header.size) == specs.len() && rest.is_empty())?;
    Ok(Selector::Matching { value, mask })
}
