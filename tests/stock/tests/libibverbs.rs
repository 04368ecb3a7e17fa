//! The libibverbs provider, over rdma-core's own providers on the models.
#![allow(unsafe_code)] // Names a device, and posts at the raw level.

use std::fs::File;

use rustix::fs::{MemfdFlags, memfd_create};
use verbs_conformance::{Options, Outcome};
use verbs_core::fields::Timestamp;
use verbs_core::kind::Ud;
use verbs_core::*;
use verbs_libibverbs::Libibverbs;
use verbs_sim::{Config, Simulator};

const QKEY: u32 = 7;

fn open(model: &str) -> (Simulator, Device<Libibverbs>) {
    open_with(Config::new(model).unwrap())
}

fn open_with(config: Config) -> (Simulator, Device<Libibverbs>) {
    let sim = Simulator::with_config(config).unwrap();
    let (info, name) = (sim.device_info(), verbs_preload::install(sim.clone()));
    // SAFETY: only the name differs.
    let info =
        unsafe { DeviceInfo::new(name, info.driver_id(), info.abi_version(), info.node().clone()) };
    (sim, Device::open(&info).unwrap())
}

/// One test, because the library's list of devices must not change while it is being read.
#[test]
fn it_passes_the_suite_and_keeps_each_drivers_rules() -> Result<()> {
    the_suite_passes();
    takes_the_same_dmabufs_as::<verbs_mlx4::Mlx4>("sim:mlx4", 0)?;
    takes_the_same_dmabufs_as::<verbs_mlx5::Mlx5>("sim:mlx5", 12)?;
    takes_the_same_dmabufs_as::<verbs_efa::Efa>("sim:efa", 9)?;
    mlx4_keeps_its_rules()?;
    mlx5_keeps_its_rules()?;
    efa_keeps_its_rules()
}

/// What comes of each mixture of a file, a range and an access: the region's address, or the error.
fn dmabuf_outcomes<P: Provider>(device: &Device<P>) -> Result<Vec<Result<u64, ErrorKind>>> {
    const SIZE: usize = 1 << 17;
    let (pd, mut outcomes) = (device.alloc_pd()?, Vec::new());
    let memfd = File::from(memfd_create("dma-buf", MemfdFlags::CLOEXEC).unwrap());
    memfd.set_len(SIZE as u64).unwrap();
    let ranges = [(0, SIZE, 0), (0x1_0064, 99, 0x1_0064), (0x64, 99, 1 << 40 | 0x64), (1, SIZE, 1)];
    let accesses = [
        Access::empty(),
        Access::REMOTE_READ | Access::REMOTE_WRITE,
        Access::LOCAL_WRITE | Access::RELAXED_ORDERING,
        Access::REMOTE_ATOMIC,
        Access::BIND_WINDOWS,
        Access::ON_DEMAND,
    ];
    for file in [memfd, File::open("/dev/null").unwrap()] {
        for ((offset, size, iova), access) in
            ranges.iter().flat_map(|&it| accesses.map(|a| (it, a)))
        {
            let made = pd.mr(size, access).iova(iova).register_dmabuf(&file, offset);
            outcomes.push(made.map(|mr| mr.remote().addr).map_err(|error| error.kind()));
        }
    }
    Ok(outcomes)
}

/// The suite's `memory/dmabuf` moves the data.
fn takes_the_same_dmabufs_as<P: Provider>(model: &str, taken: usize) -> Result<()> {
    let (sim, device) = open_with(Config::new(model).unwrap().on_demand_paging(true));
    let native = dmabuf_outcomes(&Device::<P>::open(&sim.device_info())?)?;
    assert_eq!(dmabuf_outcomes(&device)?, native, "{model}");
    assert_eq!(native.iter().flatten().count(), taken, "{model}");
    Ok(())
}

/// The `wr_id` and the outcome of all that has completed.
fn drain<F: fields::Selection>(
    sim: &Simulator,
    cq: &mut Cq<Libibverbs, F>,
) -> Vec<(u64, Option<Status>)> {
    sim.step();
    let mut found = Vec::new();
    cq.poll(64, |entry| {
        found
            .push(entry.map_or_else(|f| (f.wr_id(), Some(f.status())), |done| (done.wr_id(), None)))
    })
    .unwrap();
    found.sort_by_key(|(wr_id, _)| *wr_id);
    found
}

fn mlx4_keeps_its_rules() -> Result<()> {
    let (sim, device) = open_with(Config::new("sim:mlx4").unwrap().lockstep(true));
    let (pd, mut cq) = (device.alloc_pd()?, device.cq(16).fields::<Timestamp>().create()?);
    let mut qp = pd.raw_packet_qp(cq.handle()).max_inline(64).create()?.activate()?;
    assert_eq!(qp.send_queue().batch().send_inline(1, &[0; 16]), Err(PostError::FrameTooShort));

    // In lockstep a step takes a fixed time, so the second stamp has zeroes for its low 16 bits.
    let mut stamp_from = |ticks: u64| {
        sim.set_clock(ticks);
        qp.send_queue().batch().send_inline(1, &[0; 60]).unwrap();
        sim.step();
        let mut stamp = 0;
        assert_eq!(cq.poll(1, |entry| stamp = entry.unwrap().timestamp()), Ok(1));
        stamp
    };
    let step = stamp_from(1) - 1;
    assert_eq!(stamp_from((5 << 32) - step), 5 << 32);
    Ok(())
}

fn mlx5_keeps_its_rules() -> Result<()> {
    let (sim, device) = open("sim:mlx5");
    let (pd, mut cq) = (device.alloc_pd()?, device.cq(16).create()?);
    let mut raw = pd.raw_packet_qp(cq.handle()).max_inline(64).create()?.activate()?;
    assert_eq!(raw.send_queue().batch().send_inline(1, &[0; 17]), Err(PostError::FrameTooShort));
    let mut rule = FlowRule::to_mac([2; 6]);
    rule.priority = 16;
    assert_eq!(raw.add_flow(&rule).unwrap_err().kind(), ErrorKind::InvalidInput);

    // If the library's poll delivered this message, it would write through the wrong key.
    let qp = pd.rc_qp(cq.handle()).max_inline(16).create()?;
    let itself = qp.endpoint()?;
    let mut qp = qp.connect(&itself)?;
    let mr = pd.alloc_mr_with(64, Access::LOCAL_WRITE | Access::BIND_WINDOWS)?;
    let mut window = pd.alloc_mw()?;
    let nothing = window.binding(&qp, &mr, 0..0, Access::REMOTE_WRITE);
    // SAFETY: the region outlives the QP, and is read only after the completions.
    unsafe {
        assert_eq!(qp.send_queue().post(Request::bind(1, &nothing)), Err(PostError::Unsupported));
        qp.recv_queue().post(2, &[Sge { lkey: mr.sge(..).lkey ^ 1, ..mr.sge(..) }])?;
    }
    qp.send_queue().batch().send_inline(3, b"short")?;
    assert_eq!(drain(&sim, &mut cq)[0], (2, Some(Status::LocalProtection)));
    let mut found = [1; 5];
    mr.read(0, &mut found);
    assert_eq!(found, [0; 5]);
    Ok(())
}

fn efa_keeps_its_rules() -> Result<()> {
    let (sim, device) = open("sim:efa");
    let (pd, mut cq) = (device.alloc_pd()?, device.cq(64).create()?);
    let mr = pd.alloc_mr(1 << 16)?;
    let create = || pd.ud_qp(cq.handle(), QKEY).max_inline(8).create()?.activate();
    let [mut qp, mut dropped, mut unflushed]: [Qp<Libibverbs, Ud>; 3] =
        [create()?, create()?, create()?];
    assert!(!qp.caps().in_order);
    let ah = pd.create_ah(&qp.route_to(&qp.endpoint()?.address)?)?;
    let send = |qp: &mut Qp<_, Ud>, wr_id, qp_num| {
        let to = Destination { ah: &ah, qp_num, qkey: QKEY };
        // SAFETY: the payload is inline, and the address handle outlives its use.
        unsafe { qp.send_queue().post(Request::send(wr_id, Payload::Inline(b"short")).to(to)) }
    };
    let number = qp.number();
    assert_eq!(send(&mut qp, 1, 1 << 16 | number), Err(PostError::WrongDestination));

    // SAFETY: nothing reads the region, which outlives both QPs' use of it.
    unsafe {
        qp.recv_queue().post(2, &[mr.sge(..)])?;
        dropped.recv_queue().post(3, &[mr.sge(..64)])?;
    }
    send(&mut dropped, 4, number)?;
    sim.step();
    drop(dropped);
    assert_eq!(drain(&sim, &mut cq), [(2, None)], "a buffer of 64 KiB takes a message");

    let objects = sim.objects();
    // SAFETY: it names no memory.
    unsafe { unflushed.recv_queue().post(6, &[]) }?;
    drop(unflushed);
    assert_eq!(cq.poll(1, |_| ()), Ok(0));
    assert_eq!(sim.objects(), objects, "a QP whose flush is late keeps its number");
    assert_eq!(drain(&sim, &mut cq), [], "and that flush reaches nobody");

    // SAFETY: it names no memory.
    unsafe { qp.recv_queue().post(5, &[]) }?;
    qp.flush()?;
    assert_eq!(drain(&sim, &mut cq), [(5, Some(Status::Flushed))]);
    assert_eq!(qp.reset(&mut cq).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(sim.violations(), []);
    Ok(())
}

/// Every other case must be skipped. Port 1 is InfiniBand, and port 2 is Ethernet, which the cases
/// of raw packets find by themselves.
fn must_pass(model: &str, port: u8, case: &str) -> bool {
    match case {
        "datagrams/unicast" | "datagrams/wrong_qkey" | "owned/datagrams" | "setup/topology" => true,
        "disorder/held_buffers_never_change" | "futures/datagrams" | "way_out/handles" => true,
        "memory/dmabuf" => model != "sim:mlx4",
        // Without its own kind of QP, efa has only datagrams.
        _ if model == "sim:efa" => false,
        "offloads/raw_frames" | "offloads/raw_checksums" => true,
        "offloads/datagram_checksums" => (model, port) == ("sim:mlx4", 1),
        "offloads/inline_receive" => false,
        "setup/ece" | "memory/on_demand" => model == "sim:mlx5",
        _ => !case.starts_with("srd/") && !case.starts_with("dc/") && !case.contains("/tso"),
    }
}

fn the_suite_passes() {
    let mut surprises = Vec::new();
    for model in ["sim:mlx4", "sim:mlx5", "sim:efa"] {
        let (sim, device) = open_with(Config::new(model).unwrap().on_demand_paging(true));
        assert_eq!(device.attr().tso, None, "the library's TSO is faulty on {model}");
        let _running = sim.spawn();
        for port in 1..=device.attr().ports {
            let mut options = Options::default();
            options.port = port;
            verbs_conformance::run(&device, &options, |case, outcome| {
                let as_expected = match must_pass(model, port, case) {
                    true => matches!(outcome, Outcome::Passed),
                    false => matches!(outcome, Outcome::Skipped(_)),
                };
                if !as_expected {
                    surprises.push(format!("{model}, port {port}, {case}: {outcome:?}"));
                }
            });
        }
        assert_eq!(sim.violations(), []);
    }
    assert!(surprises.is_empty(), "{surprises:#?}");
    let unknown = Simulator::new("sim:mlx4").unwrap().device_info();
    let refusal = Device::<Libibverbs>::open(&unknown).unwrap_err().to_string();
    assert!(refusal.contains("libibverbs has no provider for sim:mlx4"), "{refusal}");
}
