//! One active port, and making QPs there as the options say.

use std::rc;

use anyhow::{Result, bail, ensure};
use rdma_verbs::kind::{Connected, Kind, Rc};
use rdma_verbs::state::Init;
use rdma_verbs::*;
use verbs_conformance::{ConnectedQp, connect_locally};

use super::routing::{self, Toward};
use super::traffic::Traffic;
use crate::opened::Opened;
use crate::{Usage, complain};

pub(crate) struct Site {
    pub(crate) opened: rc::Rc<Opened>,
    pub(crate) port: u8,
    pub(crate) attr: PortAttr,
    pub(crate) gid: GidChoice,
    /// The GIDs that can be sent from.
    pub(crate) gids: Vec<GidEntry>,
    pub(crate) traffic: Traffic,
    pkey_index: u16,
}

impl Site {
    pub(crate) fn new(
        opened: rc::Rc<Opened>,
        port: u8,
        gid_index: Option<u32>,
        traffic: &Traffic,
    ) -> Result<Self> {
        let device = &opened.device;
        let attr = device.port(port)?;
        if attr.state != PortState::Active {
            let cure = match attr.state {
                PortState::Down => "check the cable, or bring its interface up with `ip link set`",
                _ => "start a subnet manager, such as opensm",
            };
            bail!("port {port} of {} is {}; {cure}", device.name(), attr.state);
        }
        traffic.check(device, &attr)?;
        let pkey_index = traffic.pkey_index(device, port, &attr)?;
        let gid = gid_index.map_or(GidChoice::Best, GidChoice::Index);
        let gids = match gid_index {
            Some(_) => vec![device.select_gid(port, &gid)?],
            None => device.gids(port)?,
        };
        let mut site = Self { opened, port, attr, gid, gids, traffic: *traffic, pkey_index };
        if site.is_roce() && site.opened.simulator.is_none() && gid_index.is_none() {
            site.gids.retain(routing::is_usable);
        }
        Ok(site)
    }

    /// The same port as it is now.
    pub(super) fn afresh(&self) -> Result<Self> {
        let gid_index = if let GidChoice::Index(index) = self.gid { Some(index) } else { None };
        Self::new(self.opened.clone(), self.port, gid_index, &self.traffic)
    }

    pub(crate) fn device(&self) -> &Device {
        &self.opened.device
    }

    pub(crate) fn is_roce(&self) -> bool {
        self.attr.link_layer == LinkLayer::Ethernet && !self.device().is_iwarp()
    }

    /// Fails on a RoCE port that has no address to send from.
    pub(crate) fn require_gid(&self) -> Result<()> {
        ensure!(
            !self.is_roce() || !self.gids.is_empty(),
            "port {} of {} has no usable GID; give its interface an address with `ip addr add`",
            self.port,
            self.device().name()
        );
        Ok(())
    }

    /// Settles which GID it sends from, unless the user has.
    pub(super) fn sending(mut self, peer: Option<&Toward>) -> Self {
        // On InfiniBand, only a packet with GIDs has a traffic class.
        let is_global = self.is_roce() || self.traffic.traffic_class != 0;
        let is_open = self.gid == GidChoice::Best && !self.device().is_iwarp();
        if !is_global || !is_open || self.gids.is_empty() {
            return self;
        }
        let best = self.device().select_gid(self.port, &GidChoice::Best).ok();
        if let Some(best) = best.as_ref().filter(|best| !self.gids.contains(best)) {
            complain!("passing over GID {}: this machine lacks the address", describe(best));
        }
        let chosen = self.gids.iter().min_by_key(|&entry| {
            let (ip, misfit) = (entry.gid.ip(), peer.map(|peer| peer.misfit(entry)));
            let kind =
                (entry.gid_type != GidType::RoceV2, routing::is_link_local(ip), ip.is_ipv6());
            (misfit, Some(entry) != best.as_ref(), kind, entry.index)
        });
        self.gid = chosen.map_or(GidChoice::Best, |entry| GidChoice::Index(entry.index));
        self
    }

    /// Says which device, port and GID these are.
    pub(crate) fn introduce(&self) -> Result<()> {
        let entry = self.gids.iter().find(|entry| self.gid == GidChoice::Index(entry.index));
        let gid = entry.map(|entry| format!(", GID {}", describe(entry))).unwrap_or_default();
        self.opened.introduce(&format!(", port {}{gid}", self.port))
    }

    pub(crate) fn place<K: Kind>(&self, qp: QpBuilder<K>) -> QpBuilder<K> {
        qp.port(self.port).gid(self.gid.clone()).pkey_index(self.pkey_index)
    }

    /// Connects to `peer`, with no larger an MTU than `-m` allows.
    pub(crate) fn connect<K: Connected>(
        &self,
        qp: Qp<K, Init>,
        peer: &Endpoint,
        tuning: &Tuning,
    ) -> Result<Qp<K>> {
        self.check_peer(&peer.address)?;
        Ok(qp.connect_with(&self.within_mtu(*peer), tuning)?)
    }

    pub(crate) fn within_mtu(&self, mut endpoint: Endpoint) -> Endpoint {
        endpoint.mtu = endpoint.mtu.into_iter().chain(self.traffic.mtu).min();
        endpoint
    }

    /// Connects two RC QPs of this process.
    pub(crate) fn connect_pair(
        &self,
        [a, b]: [Qp<Rc, Init>; 2],
        tuning: &Tuning,
    ) -> Result<[ConnectedQp<Any>; 2]> {
        if self.device().is_iwarp() {
            return Ok(connect_locally(a, b, tuning)?);
        }
        let (to_a, to_b) = (a.endpoint()?, b.endpoint()?);
        Ok([(self.connect(a, &to_b, tuning)?, None), (self.connect(b, &to_a, tuning)?, None)])
    }

    /// The handle with which datagrams from `qp` reach `peer`.
    pub(crate) fn address<K: Kind>(&self, pd: &Pd, qp: &Qp<K, Init>, peer: &Address) -> Result<Ah> {
        self.check_peer(peer)?;
        let mut route = qp.route_to(peer)?;
        route.sl = self.traffic.sl;
        route.global.iter_mut().for_each(|it| it.traffic_class = self.traffic.traffic_class);
        Ok(pd.create_ah(&route)?)
    }

    fn check_peer(&self, peer: &Address) -> Result<()> {
        if peer.gid.is_none() {
            let cure = "the other end gave no GID; start it with -g";
            ensure!(!self.is_roce(), "RoCE routes by GID, and {cure}");
            ensure!(
                self.traffic.traffic_class == 0,
                Usage(format!("only a packet with GIDs has a traffic class, and {cure}"))
            );
        }
        Ok(())
    }
}

fn describe(entry: &GidEntry) -> String {
    format!("{} at index {}", entry.gid.ip(), entry.index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_found_by_its_key_with_or_without_the_membership_bit() -> Result<()> {
        let opened = rc::Rc::new(Opened::named("sim:mlx4")?);
        let at = |pkey| Site::new(opened.clone(), 1, None, &Traffic { pkey, ..Traffic::default() });
        assert_eq!([at(Some(0xffff))?.pkey_index, at(Some(0x7fff))?.pkey_index], [0, 0]);
        // The table's unused entries hold these.
        assert!(at(Some(0)).is_err() && at(Some(0x8000)).is_err());
        Ok(())
    }
}
