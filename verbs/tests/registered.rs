//! The arm for providers that are known only at run time, with mlx5 standing in for one.
#![cfg(all(feature = "mlx4", feature = "mlx5"))]
#![allow(unsafe_code)] // Turns scatter to CQE on.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdma_verbs::mlx5::Mlx5;
use rdma_verbs::*;
use verbs_conformance::{Options, Outcome};
use verbs_sim::Simulator;

fn registered() -> (Simulator, Device) {
    register::<Mlx5>("outsider");
    let simulator = Simulator::new("sim:mlx5").unwrap();
    let device = Device::open(&simulator.device_info()).unwrap();
    assert!(!matches!(device.provider(), Any::Mlx5(_)), "the built-in arm has it");
    (simulator, device)
}

#[test]
fn it_passes_the_suite_with_its_own_options() {
    let (simulator, device) = registered();
    let _running = simulator.spawn();
    let mut options = Options::<Any>::default();
    options.inline_receive =
        // SAFETY: the suite posts only regions that it has allocated, and keeps them to the end.
        Some(|_| QpOptions::new(unsafe { mlx5::QpOptions::default().scatter_to_cqe() }));
    verbs_conformance::run(&device, &options, |name, outcome| match outcome {
        Outcome::Skipped(_)
            if name.starts_with("srd/")
                || ["offloads/datagram_checksums", "memory/on_demand"].contains(&name) => {}
        _ => assert_eq!(*outcome, Outcome::Passed, "{name}"),
    });
    assert_eq!(simulator.violations(), []);
}

#[test]
fn it_is_asked_first_unless_another_is_named() {
    let (simulator, device) = registered();
    assert_eq!(providers().iter().position(|&name| name == "outsider"), Some(0));
    assert_eq!(Any::provider_for(&simulator.device_info()), Some("outsider"));
    assert!(device.provider().downcast_ref::<Mlx5>().is_some());
    assert!(device.provider().downcast_ref::<mlx4::Mlx4>().is_none());

    let open = |name| Device::open(&simulator.device_info().with_provider(name));
    let built_in = open("mlx5").unwrap();
    assert!(matches!(built_in.provider(), Any::Mlx5(_)));
    assert!(built_in.provider().downcast_ref::<Mlx5>().is_some());
    assert_eq!(open("mlx4").unwrap_err().kind(), ErrorKind::NoProvider);
    let unknown = open("mlx9").unwrap_err().to_string();
    assert!(unknown.contains("\"mlx9\"") && unknown.contains("outsider, mlx4"), "{unknown}");
}

#[test]
fn its_poll_is_said_to_be_the_general_one() {
    let (simulator, device) = registered();
    let variant = |device: &Device| device.cq(8).fields::<()>().create().unwrap().variant();
    assert_eq!(variant(&device), PollVariant::General);
    let built_in = Device::open(&simulator.device_info().with_provider("mlx5")).unwrap();
    assert_eq!(variant(&built_in), PollVariant::Typed(WcFlags::empty()));
}

#[test]
fn it_refuses_another_vendors_options() {
    let (_simulator, device) = registered();
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
    let refused = pd.rc_qp(cq.handle()).options(mlx4::QpOptions::default()).create().unwrap_err();
    assert!(refused.to_string().contains("another vendor's"), "{refused}");
}

/// The CQ decodes no QP numbers for its owner, and must know them all the same.
#[test]
fn what_a_panic_leaves_fetched_is_delivered_once_or_purged() {
    let (simulator, device) = registered();
    let (pd, mut cq) = (device.alloc_pd().unwrap(), device.cq(64).fields::<()>().create().unwrap());
    let target = pd.alloc_mr_with(64, Access::REMOTE_WRITE).unwrap();
    let qp = || pd.rc_qp(cq.handle()).create().unwrap();
    let (mut kept, mut dropped) = qp().connect_pair(qp()).unwrap();
    let write = |qp: &mut Qp, wr_id| {
        // SAFETY: there is no SGE.
        unsafe { qp.send_queue().post(Request::write(wr_id, &[], target.remote())) }.unwrap();
        simulator.step();
    };
    (0..6).for_each(|id| write(if id % 2 == 0 { &mut kept } else { &mut dropped }, id));
    catch_unwind(AssertUnwindSafe(|| cq.poll(16, |_| panic!("at the first")))).unwrap_err();
    write(&mut kept, 6);
    drop(dropped);

    let mut ids = Vec::new();
    let mut poll = |max| cq.poll(max, |entry| ids.push(entry.unwrap().wr_id())).unwrap();
    assert_eq!([poll(1), poll(16), poll(16)], [1, 2, 0]);
    assert_eq!(ids, [2, 4, 6]);
}
