//! What simulated devices say of their place, their links and their traffic.
#![cfg(all(feature = "efa", feature = "mlx4", feature = "mlx5"))]

use std::io;

use rdma_verbs::safe::Request;
use rdma_verbs::*;
use verbs_sim::{Call, Simulator};

#[test]
fn each_model_has_a_place_and_a_rate() -> Result<()> {
    for (name, rate) in [("sim:mlx4", "40 Gb/s"), ("sim:mlx5", "40 Gb/s"), ("sim:efa", "100 Gb/s")]
    {
        let sim = Simulator::new(name).unwrap();
        let device = Device::open(&sim.device_info())?;
        assert_eq!(device.info().numa_node()?, Some(0));
        assert_eq!(device.info().pci_address()?.unwrap().to_string(), "0000:00:01.0");
        assert_eq!(device.rate(1)?.unwrap().to_string(), rate);
        for port in 1..=device.attr().ports {
            let interface = device.select_gid(port, &GidChoice::Best)?.interface;
            assert_eq!(interface.as_deref(), (port == 2).then_some("sim:eth0"));
        }
    }
    Ok(())
}

#[test]
fn hidden_files_are_absent_and_a_lack_of_descriptors_is_an_error() -> Result<()> {
    use rustix::io::Errno;
    let sim = Simulator::new("sim:mlx5").unwrap();
    let device = Device::open(&sim.device_info())?;
    let fail = |errno: Errno| {
        sim.fail_calls(
            move |call| if call == Call::Attribute { Err(io::Error::from(errno)) } else { Ok(()) },
        );
    };
    fail(Errno::NOENT);
    assert_eq!((device.info().numa_node()?, device.info().pci_address()?), (None, None));
    assert_eq!(device.rate(1)?.map(Rate::bits_per_second), Some(40_000_000_000));
    assert_eq!(device.counters(1)?, PortCounters::default());
    fail(Errno::MFILE);
    assert!(device.info().numa_node().is_err() && device.info().pci_address().is_err());
    assert!(device.rate(1).is_err() && device.counters(1).is_err());
    Ok(())
}

#[test]
fn a_port_counts_its_own_traffic() -> Result<()> {
    let sim = Simulator::new("sim:mlx5").unwrap();
    let device = Device::open(&sim.device_info())?;
    let (pd, cq) = (device.alloc_pd()?, device.cq(256).safe().create()?);
    let (mut pool, new) = (pd.pool(3, 10_000)?, || pd.rc_qp(cq.handle()).create());
    let (mut a, mut b) = new()?.connect_pair(new()?)?;
    b.recv_queue().post(pool.take()?)?;
    a.send_queue().post(Request::send(pool.copy(&[0; 10_000])?))?;
    sim.step();
    let counts = |port| device.counters(port).map(|it| Vec::from_iter(it.standard.into_values()));
    assert_eq!((counts(1)?, counts(2)?), (vec![2500, 3, 2500, 3], vec![0; 4]));
    assert_eq!(device.counters(1)?.driver["out_of_buffer"], 0);
    a.send_queue().post(Request::send(pool.take()?))?;
    sim.step();
    assert_ne!(device.counters(1)?.driver["out_of_buffer"], 0);
    Ok(())
}
