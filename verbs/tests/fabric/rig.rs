//! QPs on a fabric's hosts.

use rdma_verbs::kind::Datagram;
use rdma_verbs::prelude::*;
use verbs_sim::{Config, Fabric, Host};

use crate::scenarios::end::Gear;

pub(crate) const QKEY: u32 = 7;

/// A host of the shared fabric that no other test knows.
pub(crate) fn shared_host(model: &str) -> Host {
    Fabric::shared().add(Config::new(model).unwrap()).unwrap()
}

/// An open host.
pub(crate) struct Machine {
    pub(crate) host: Host,
    pub(crate) gear: Gear,
}

/// A fabric that stands still between steps.
pub(crate) fn fabric<const N: usize>(models: [&str; N]) -> (Fabric, [Machine; N]) {
    let fabric = Fabric::new();
    let machines = models.map(|model| {
        let host = fabric.add(Config::new(model).unwrap()).unwrap();
        Machine { gear: Gear::new(&host.device_info()), host }
    });
    (fabric, machines)
}

impl Machine {
    /// Each has one receive posted.
    pub(crate) fn pair(&mut self, other: &mut Self, port: u8) -> (Qp, Qp) {
        self.gear.qp(port).connect_pair(other.gear.qp(port)).unwrap()
    }

    pub(crate) fn send(&mut self, qp: &mut Qp, bytes: &[u8]) {
        qp.send_queue().post(Request::send(self.gear.pool.copy(bytes).unwrap())).unwrap();
    }

    /// It has one receive posted.
    pub(crate) fn datagram_qp<K: Datagram>(&mut self, port: u8) -> Qp<K> {
        let builder = self.gear.pd.datagram_qp::<K, _>(self.gear.cq.handle(), QKEY);
        let mut qp = builder.port(port).create().unwrap().activate().unwrap();
        qp.recv_queue().post(self.gear.pool.take().unwrap()).unwrap();
        qp
    }

    pub(crate) fn send_to<K: Datagram>(&mut self, qp: &mut Qp<K>, peer: &Endpoint, bytes: &[u8]) {
        let ah = self.gear.pd.create_ah(&qp.route_to(&peer.address).unwrap()).unwrap();
        let to = Destination { ah: &ah, qp_num: peer.qp_num, qkey: QKEY };
        qp.send_queue().post(Request::send(self.gear.pool.copy(bytes).unwrap()).to(to)).unwrap();
    }

    /// What has completed.
    pub(crate) fn outcomes(&mut self) -> Vec<Result<Vec<u8>, Status>> {
        assert_eq!(self.host.simulator().violations(), []);
        Vec::from_iter(std::iter::from_fn(|| self.gear.poll()))
    }

    pub(crate) fn failures(&mut self) -> Vec<Option<Status>> {
        Vec::from_iter(self.outcomes().into_iter().map(Result::err))
    }

    /// Whether one message has arrived, with these bytes after any header.
    pub(crate) fn has_received(&mut self, bytes: &[u8]) -> bool {
        matches!(&self.outcomes()[..], [Ok(message)] if message.ends_with(bytes))
    }
}
