//! The control path on the simulator: bad arguments, large regions and dma-bufs.
#![allow(unsafe_code)] // Posts at the raw level.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use rdma_verbs::fields::{Slid, Timestamp};
use rdma_verbs::*;
use verbs_sim::{Call, Config, Simulator};

fn simulated(name: &str) -> (Simulator, Device) {
    let simulator = Simulator::new(name).unwrap();
    let device = Device::open(&simulator.device_info()).unwrap();
    (simulator, device)
}

#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind, says: &str) {
    let error = result.err().expect("it was not refused");
    assert!(
        error.kind() == kind && error.to_string().contains(says),
        "{:?}: {error}",
        error.kind()
    );
}

#[test]
fn the_library_never_falls_back_to_a_simulator() {
    refused(open("mlx4"), ErrorKind::NoDevice, "none is called \"mlx4\"");
    #[cfg(not(feature = "sim"))]
    refused(open("sim:mlx4"), ErrorKind::NoDevice, "none is called \"sim:mlx4\"");
}

#[test]
fn bad_arguments_are_named() {
    use ErrorKind::{InvalidInput, NoGid, Unsupported};
    for name in ["sim:mlx4", "sim:mlx5"] {
        let ((simulator, device), (_other, stranger)) = (simulated(name), simulated(name));
        let (pd, mut cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
        let handle = cq.handle();
        let qp = || pd.rc_qp(handle.clone());

        refused(device.port(3), InvalidInput, "has ports 1 to 2, not 3");
        refused(device.pkey(1, 999), InvalidInput, "index 999");
        refused(device.cq(u32::MAX).create(), InvalidInput, "4294967295 entries");
        refused(device.cq(8).vector(9999).create(), InvalidInput, "no vector 9999");
        refused(
            device.cq(8).wc_flags(WcFlags::from_bits_retain(1 << 20)).create(),
            Unsupported,
            "0x100000",
        );
        refused(
            device.cq(8).channel(&stranger.completion_channel().unwrap()).create(),
            InvalidInput,
            "another",
        );
        refused(cq.resize(u32::MAX), InvalidInput, "entries");
        refused(pd.alloc_mr(0), InvalidInput, "not 0");
        refused(pd.srq(u32::MAX).create_shared(), InvalidInput, "requests");
        refused(pd.create_ah(&Route::new(2, 0, None)), InvalidInput, "only routes with a GID");
        refused(qp().send_depth(u32::MAX).create(), InvalidInput, "outstanding sends");
        refused(qp().recv_sges(1000).create(), InvalidInput, "1000 SGEs");
        refused(qp().max_inline(u32::MAX).create(), InvalidInput, "inline");
        refused(qp().max_tso_header(54).create(), Unsupported, "no TSO for RC");
        refused(qp().port(0).create(), InvalidInput, "not 0");
        refused(
            qp().gid(GidChoice::Index(7)).create().unwrap().endpoint(),
            NoGid,
            "no GID at index 7",
        );
        refused(pd.raw_packet_qp(handle.clone()).port(1).create(), Unsupported, "Ethernet");
        refused(
            pd.rc_qp(stranger.cq(8).create().unwrap().handle()).create(),
            InvalidInput,
            "same `Device`",
        );

        let (mut peer, mut tuning) =
            (qp().create().unwrap().endpoint().unwrap(), Tuning::default());
        tuning.retries = 8;
        refused(qp().create().unwrap().connect_with(&peer, &tuning), InvalidInput, "retries is 8");
        refused(qp().port(2).create().unwrap().connect(&peer), NoGid, "the peer gave none");
        refused(
            qp().create().unwrap().reset(&mut device.cq(8).create().unwrap()),
            InvalidInput,
            "not the QP's own",
        );
        peer.qp_num = 1 << 24;
        refused(qp().create().unwrap().connect(&peer), InvalidInput, "24 bits");
        assert!(simulator.violations().is_empty());
    }
    let (_simulator, mlx4) = simulated("sim:mlx4");
    refused(
        mlx4.cq(8).fields::<(Slid, Timestamp)>().create(),
        Unsupported,
        "in the place of the SLID",
    );
}

#[test]
#[cfg(feature = "mlx4")]
fn inline_receive_is_refused_above_its_maximum_and_with_an_srq() {
    let (_simulator, device) = simulated("sim:mlx4");
    let Any::Mlx4(provider) = device.provider() else { panic!("another provider has it") };
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
    // SAFETY: nothing is posted.
    let options = |bytes| unsafe { mlx4::QpOptions::default().inline_receive(bytes) };
    let qp = |bytes| pd.rc_qp(cq.handle()).options(options(bytes));
    let (most, srq) = (provider.max_inline_receive(), pd.srq(4).create_shared().unwrap());

    drop(qp(most).create().unwrap());
    for bytes in [most + 1, u32::MAX] {
        refused(qp(bytes).create(), ErrorKind::InvalidInput, &format!("the device allows {most}"));
    }
    refused(qp(64).srq(srq.handle()).create(), ErrorKind::InvalidInput, "not an SRQ");
}

#[test]
fn a_device_without_atomics_refuses_them_at_the_post() {
    for name in ["sim:mlx4", "sim:mlx5"] {
        let simulator = Simulator::with_config(Config::new(name).unwrap().atomics(false)).unwrap();
        let device = Device::open(&simulator.device_info()).unwrap();
        let (pd, mut cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
        let region = pd.alloc_mr_with(16, Access::REMOTE_READ | Access::LOCAL_WRITE).unwrap();
        let qp = || pd.rc_qp(cq.handle()).create().unwrap();
        let (mut qp, _peer) = qp().connect_pair(qp()).unwrap();
        let (old, word) = (region.sge(8..), region.remote());
        // SAFETY: nothing but the device touches the region.
        let mut post = |request| unsafe { qp.send_queue().post(request) };

        assert_eq!(post(Request::fetch_add(1, &old, word, 1)), Err(PostError::Unsupported));
        assert_eq!(post(Request::compare_swap(2, &old, word, 0, 1)), Err(PostError::Unsupported));
        assert_eq!(post(Request::read(3, std::slice::from_ref(&old), word)), Ok(()));
        simulator.step();
        assert_eq!(cq.poll(8, |entry| assert_eq!(entry.unwrap().wr_id(), 3)), Ok(1), "{name}");
    }
}

/// The CQ holds only what it admits to, and the device refills it from within the poll.
#[test]
fn reposting_within_a_poll_cannot_overrun_the_cq() {
    for name in ["sim:mlx4", "sim:mlx5"] {
        let (simulator, device) = simulated(name);
        let (pd, mut cq) = (device.alloc_pd().unwrap(), device.cq(20).create().unwrap());
        let (region, outstanding) =
            (pd.alloc_mr_with(64, Access::REMOTE_WRITE).unwrap(), u64::from(cq.capacity()));
        let qp = || pd.rc_qp(cq.handle()).send_depth(256).create().unwrap();
        let (mut qp, _peer) = qp().connect_pair(qp()).unwrap();
        let mut write = |id| {
            // SAFETY: nothing but the device touches the region.
            unsafe {
                qp.send_queue().post(Request::write(
                    id,
                    &region.sge(..8),
                    region.remote().offset(8),
                ))
            }
            .unwrap();
            simulator.step();
        };
        (0..outstanding).for_each(&mut write);
        let mut expected = 0;
        let polled = cq.poll(1000, |entry| {
            assert_eq!(entry.unwrap().wr_id(), expected);
            write(expected + outstanding);
            expected += 1;
        });
        assert_eq!(polled, Ok(1000), "{name}");
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_region_reaches_beyond_4_gib() {
    let (simulator, device) = simulated("sim:mlx4");
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
    let qp = || pd.rc_qp(cq.handle()).max_inline(8).create().unwrap();
    let (mut qp, _peer) = qp().connect_pair(qp()).unwrap();
    let (at, mut found) = ((4 << 30) + 9, [0; 8]);
    let huge = pd.alloc_mr_with(at + 8, Access::REMOTE_WRITE).unwrap();
    // SAFETY: the payload is inline.
    unsafe {
        qp.send_queue().post(Request::write(
            1,
            Payload::Inline(b"far away"),
            huge.remote().offset(at as u64),
        ))
    }
    .unwrap();
    simulator.step();
    huge.read(at, &mut found);
    assert_eq!(&found, b"far away");
}

#[test]
fn a_file_stands_for_a_dmabuf() {
    use ErrorKind::{InvalidInput, Unsupported};
    let (simulator, device) = simulated("sim:mlx5");
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
    let qp = || pd.rc_qp(cq.handle()).max_inline(8).create().unwrap();
    let (mut qp, _peer) = qp().connect_pair(qp()).unwrap();
    let (file, iova) = (tempfile::tempfile().unwrap(), 0x7f00_0000_0010);
    file.set_len(0x2_0000).unwrap();

    let builder = || pd.mr(0x500, Access::REMOTE_WRITE).iova(iova);
    refused(builder().register_dmabuf(&file, 0), InvalidInput, "16 bytes into a page");
    refused(builder().register_dmabuf(&file, 0x2_0010), InvalidInput, "dma-buf");
    let unmappable = File::open("/dev/null").unwrap();
    refused(builder().register_dmabuf(unmappable, 0x10), InvalidInput, "dma-buf");
    let objects = simulator.objects();
    let mut region = builder().register_dmabuf(&file, 0x1_0010).unwrap();
    let write = Request::write(1, Payload::Inline(b"exported"), region.remote().offset(8));
    // SAFETY: the payload is inline.
    unsafe { qp.send_queue().post(write) }.unwrap();
    simulator.step();
    let mut found = [0; 8];
    file.read_exact_at(&mut found, 0x1_0018).unwrap();
    assert_eq!(&found, b"exported");
    refused(pd.reregister(&mut region, Access::empty()), Unsupported, "dma-buf");
    drop(region);
    assert_eq!(simulator.objects(), objects);

    let on_mlx4 = simulated("sim:mlx4").1.alloc_pd().unwrap();
    refused(on_mlx4.register_dmabuf(&file, 0, 0x500, Access::empty()), Unsupported, "dma-buf");
}

#[test]
fn what_the_kernel_would_refuse_obscurely_is_explained() {
    let (_simulator, device) = simulated("sim:mlx5");
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
    let qp = pd.raw_packet_qp(cq.handle()).create().unwrap();
    let mut rule = FlowRule::to_mac([2; 6]);
    rule.priority = 15;
    drop(qp.add_flow(&rule).unwrap());
    rule.priority = 16;
    refused(qp.add_flow(&rule), ErrorKind::InvalidInput, "priorities below 16");
    let file = File::open("/dev/null").unwrap();
    let region = pd.register_dmabuf(&file, 0, 4096, Access::BIND_WINDOWS);
    refused(region, ErrorKind::Unsupported, "no windows on a dma-buf");
    let long_sends = pd.rc_qp(cq.handle()).send_depth(8192).max_inline(400).create();
    refused(long_sends, ErrorKind::InvalidInput, "4681 of this size fit");

    let config = Config::new("sim:mlx4").unwrap().net_raw(false);
    let device = Device::open(&Simulator::with_config(config).unwrap().device_info()).unwrap();
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
    refused(pd.ud_qp(cq.handle(), 1 << 31).create(), ErrorKind::PermissionDenied, "top bit");
}

/// Room for inline bytes makes room for more SGEs than these devices take in a read.
#[test]
fn a_read_has_its_own_limit_of_sges() {
    for name in ["sim:mlx4", "sim:mlx5"] {
        let (_simulator, device) = simulated(name);
        let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
        let region = pd.alloc_mr(8).unwrap();
        let qp = || pd.rc_qp(cq.handle()).max_inline(490).create().unwrap();
        let (mut qp, _peer) = qp().connect_pair(qp()).unwrap();
        let sges = vec![region.sge(..); device.attr().max_sge_rd as usize + 1];
        assert!(sges.len() <= qp.caps().max_send_sge as usize);
        // SAFETY: the region outlives the QP, and nothing else touches it.
        let mut read =
            |sges| unsafe { qp.send_queue().post(Request::read(1, sges, region.remote())) };
        assert_eq!([read(&sges), read(&sges[1..])], [Err(PostError::TooManySges), Ok(())]);
    }
}

#[test]
fn an_mlx5_receive_queue_may_be_deeper_than_a_send_queue() {
    let (_simulator, device) = simulated("sim:mlx5");
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
    let qp = |depth| pd.rc_qp(cq.handle()).recv_depth(depth).create();
    assert_eq!((device.attr().max_qp_wr, qp(32768).unwrap().caps().max_recv_wr), (8192, 32768));
    refused(qp(32769), ErrorKind::InvalidInput, "outstanding receives");
}

#[test]
fn an_address_handle_costs_no_port_query_and_no_whole_gid_table() {
    let (simulator, device) = simulated("sim:mlx5");
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
    let routes = [1, 2].map(|port| {
        let qp = pd.ud_qp(cq.handle(), 1).port(port).create().unwrap();
        let route = qp.route_to(&qp.endpoint().unwrap().address).unwrap();
        drop(pd.create_ah(&route).unwrap());
        route
    });
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    simulator.fail_calls(move |call| {
        seen.lock().unwrap().push(call);
        Ok(())
    });
    let _handles = routes.map(|route| pd.create_ah(&route).unwrap());
    // Only Ethernet needs any: the method that this kernel lacks, the entry's files, and the handle.
    use Call::{Attribute, Command};
    assert_eq!(*calls.lock().unwrap(), [Command, Attribute, Attribute, Attribute, Command]);

    let mut nowhere = routes[1];
    nowhere.global.as_mut().unwrap().source_index = 9;
    refused(pd.create_ah(&nowhere), ErrorKind::NoGid, "no GID at index 9");
}

#[test]
fn on_infiniband_an_end_that_has_a_gid_gets_its_peers() {
    let (simulator, device) = simulated("sim:mlx5");
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
    let [plain, global] = [GidChoice::Best, GidChoice::Index(0)]
        .map(|choice| pd.rc_qp(cq.handle()).gid(choice).create().unwrap());
    assert_eq!(plain.endpoint().unwrap().address.gid, None);
    assert_eq!(plain.global_endpoint().unwrap().address, global.endpoint().unwrap().address);
    assert!(global.route_to(&plain.global_endpoint().unwrap().address).unwrap().global.is_some());
    let _connected = plain.connect_pair(global).unwrap();
    assert_eq!(simulator.violations(), []);
}

#[test]
fn mlx4_names_the_parameter_that_flow_rules_need() {
    const EOPNOTSUPP: i32 = 95;
    let (simulator, device) = simulated("sim:mlx4");
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
    let qp = pd.raw_packet_qp(cq.handle()).create().unwrap();
    simulator.fail_calls(|_| Err(io::Error::from_raw_os_error(EOPNOTSUPP)));
    let added = qp.add_flow(&FlowRule::to_mac([2; 6]));
    simulator.fail_calls(|_| Ok(()));
    refused(added, ErrorKind::Unsupported, "log_num_mgm_entry_size=-1");
}
