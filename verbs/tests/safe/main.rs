//! The safe level, where the conformance suite cannot reach: a device that stands still, threads,
//! leaks and panics.
#![cfg(all(feature = "mlx4", feature = "mlx5"))]

#[cfg(feature = "tokio")]
mod awaiting;
mod buffers;
#[cfg(feature = "tokio")]
mod futures;
mod parts;
mod queues;
mod refusals;

use rdma_verbs::safe::{Cq, Pool, Qp};
use rdma_verbs::{Access, Device, Mr, Pd};
use verbs_sim::Simulator;

const DEPTH: usize = 8;
const BUFFERS: usize = 4 * DEPTH;

struct Rig {
    sim: Simulator,
    pd: Pd,
    pool: Pool,
    /// For writes.
    target: Mr,
}

impl Rig {
    fn on_each_model() -> impl Iterator<Item = Self> {
        ["sim:mlx4", "sim:mlx5"].into_iter().map(|model| {
            let sim = Simulator::new(model).unwrap();
            let pd = Device::open(&sim.device_info()).unwrap().alloc_pd().unwrap();
            let target = pd.alloc_mr_with(64, Access::REMOTE_WRITE).unwrap();
            Self { sim, pool: pd.pool(BUFFERS, 64).unwrap(), target, pd }
        })
    }

    fn cq(&self) -> Cq {
        self.pd.device().cq(BUFFERS as u32).safe().create().unwrap()
    }

    fn pair(&self, cqs: [rdma_verbs::safe::CqHandle; 2]) -> (Qp, Qp) {
        let qp = |cq| self.pd.rc_qp(cq).send_depth(DEPTH as u32).recv_depth(DEPTH as u32).create();
        let [a, b] = cqs.map(|cq| qp(cq).unwrap());
        a.connect_pair(b).unwrap()
    }
}
