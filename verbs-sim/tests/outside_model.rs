//! The efa model, compiled once more as another crate's: it needs nothing that is private.

#[allow(dead_code, unreachable_pub)] // Its settings are not used here.
#[path = "../src/efa/mod.rs"]
mod efa;

use verbs_core::{Destination, Device, safe};
use verbs_sim::{Config, Simulator, model};

#[test]
fn a_model_from_another_crate_carries_a_message() -> Result<(), Box<dyn std::error::Error>> {
    let sim = Simulator::with_config(Config::with_driver("sim:ours", efa::Efa::default()))?;
    let device = Device::<verbs_efa::Efa>::open(&sim.device_info())?;
    let (pd, mut cq) = (device.alloc_pd()?, device.cq(128).safe().create()?);
    let (mut qp, mut pool) = (pd.ud_qp(cq.handle(), 1).create()?.activate()?, pd.pool(2, 64)?);
    let ah = pd.create_ah(&qp.route_to(&qp.endpoint()?.address)?)?;
    let to = Destination { ah: &ah, qp_num: qp.number(), qkey: 1 };
    qp.recv_queue().post(pool.take()?)?;
    qp.send_queue().post(safe::Request::send(pool.copy(b"hello")?).to(to))?;
    sim.step();

    let mut lens = Vec::new();
    cq.poll(8, |outcome, buffer| lens.push(outcome.map(|_| buffer.len())))?;
    lens.sort_by_key(|len| len.ok());
    assert_eq!((device.name(), lens), ("sim:ours", vec![Ok(5), Ok(45)]));
    Ok(())
}
