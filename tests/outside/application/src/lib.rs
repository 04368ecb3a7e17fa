#![deny(unsafe_code)]

pub mod vendor;

use rdma_verbs::Device;
use rdma_verbs::safe::Request;

/// Sends `greeting` from one QP to another, and gives what arrived.
pub fn greet(device: &Device, greeting: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let (pd, mut cq) = (device.alloc_pd()?, device.cq(256).safe().create()?);
    let qp = || pd.rc_qp(cq.handle()).create();
    let (mut alice, mut bob) = qp()?.connect_pair(qp()?)?;
    let mut pool = pd.pool(2, 4096)?;
    bob.recv_queue().post(pool.take()?)?;
    alice.send_queue().post(Request::send(pool.copy(greeting)?).unsignaled())?;
    loop {
        let mut arrived = None;
        cq.poll(1, |outcome, buffer| arrived = Some(outcome.map(|_| buffer.to_vec())))?;
        if let Some(arrived) = arrived {
            return Ok(arrived?);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_greeting_arrives() -> Result<(), Box<dyn std::error::Error>> {
        let sim = verbs_sim::Simulator::new("sim:mlx5")?;
        let _running = sim.spawn();
        let device = rdma_verbs::Device::open(&sim.device_info())?;
        assert_eq!(crate::greet(&device, b"hello")?, b"hello");
        assert_eq!(sim.violations(), []);
        Ok(())
    }

    #[test]
    fn it_has_the_one_provider() {
        assert_eq!(rdma_verbs::providers(), ["mlx5"]);
    }
}
