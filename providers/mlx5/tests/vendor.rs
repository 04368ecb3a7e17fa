//! What only mlx5 has, and what neither the conformance suite nor rdma-core can judge.
#![allow(unsafe_code)] // Posting. Each test's region outlives its QPs, and is read between steps.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};
use std::{mem, thread};

use verbs_core::fields::{ByteLen, Timestamp};
use verbs_core::kind::Rc;
use verbs_core::*;
use verbs_mlx5::{CqOptions, Mlx5, QpOptions};
use verbs_sim::{Call, Config, Simulator, Trace};

struct Rig {
    cq: Cq<Mlx5, (ByteLen, Timestamp)>,
    pd: Pd<Mlx5>,
    mr: Mr,
    sim: Simulator,
}

impl Rig {
    fn new(change: impl FnOnce(Config) -> Config, options: CqOptions) -> Self {
        let sim = Simulator::with_config(change(Config::new("sim:mlx5").unwrap())).unwrap();
        let device = Device::open(&sim.device_info()).unwrap();
        let pd = device.alloc_pd().unwrap();
        let mr = pd.alloc_mr_with(256, Access::LOCAL_WRITE | Access::REMOTE).unwrap();
        Self { cq: device.cq(512).fields().options(options).create().unwrap(), pd, mr, sim }
    }

    fn in_lockstep() -> Self {
        Self::new(|config| config.lockstep(true), CqOptions::default())
    }

    /// A QP that is connected to itself.
    fn qp(&self, change: impl FnOnce(QpBuilder<Mlx5, Rc>) -> QpBuilder<Mlx5, Rc>) -> Qp<Mlx5> {
        let qp =
            change(self.pd.rc_qp(self.cq.handle()).max_inline(100).recv_sges(2)).create().unwrap();
        let itself = qp.endpoint().unwrap();
        qp.connect(&itself).unwrap()
    }

    fn write<'a>(&self, wr_id: u64, bytes: &'a [u8]) -> Request<'a> {
        Request::write(wr_id, Payload::Inline(bytes), self.mr.remote())
    }

    fn poll(&mut self, max: usize) -> Vec<Result<Option<u32>, Status>> {
        self.sim.step();
        assert_eq!(self.sim.violations(), []);
        let mut polled = Vec::new();
        let each = |entry: Result<&Completion<_>, Failure>| {
            polled.push(
                entry.map(|wc| wc.to_dynamic().byte_len()).map_err(|failure| failure.status()),
            );
        };
        self.cq.poll(max, each).unwrap();
        polled
    }

    fn bytes(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.mr.read(offset, &mut bytes);
        bytes
    }

    /// The offset and the length of each store to a doorbell register.
    fn doorbells(&self) -> Vec<(usize, usize)> {
        self.sim.step();
        let doorbells = self.sim.take_trace().into_iter().filter_map(|entry| match entry {
            Trace::Doorbell { offset, bytes } => Some((offset, bytes.len())),
            _ => None,
        });
        doorbells.collect()
    }
}

#[test]
fn the_depth_counts_requests_whatever_their_sizes() {
    let mut rig = Rig::in_lockstep();
    let mut qp = rig.qp(|qp| qp.send_depth(5));
    let (mut sizes, mut free) =
        ([8, 100, 100, 40, 8, 8, 100].into_iter().cycle(), qp.caps().max_send_wr as usize);
    for round in 0..200 {
        let mut batch = qp.send_queue().batch();
        for (_, size) in (0..free).zip(&mut sizes) {
            // SAFETY: the region outlives the QPs, and is read only between steps.
            unsafe { batch.post(rig.write(0, &[1; 100][..size])) }.unwrap();
        }
        assert_eq!(batch.send_inline(0, &[]), Err(PostError::QueueFull));
        drop(batch);
        free = rig.poll(1 + round % 4).len();
    }
}

#[test]
fn a_lone_request_goes_by_blueflame_and_a_batch_by_the_plain_register() {
    let rig = Rig::in_lockstep();
    let mut qp = rig.qp(|qp| qp);
    let mut post = |count| {
        let mut batch = qp.send_queue().batch();
        // SAFETY: the region outlives the QPs, and is read only between steps.
        (0..count).for_each(|_| unsafe { batch.post(rig.write(0, &[1; 100])) }.unwrap());
        drop(batch);
        rig.doorbells()
    };
    let rung = [1, 1, 2, 1, 0].map(&mut post).concat();
    assert_eq!(rung, [(0xa00, 16), (0xb00, 16), (0x800, 8), (0xa00, 16)]);
}

#[test]
fn a_cq_is_armed_through_a_uar_whose_number_exceeds_16_bits() {
    let mut rig = Rig::new(|config| config.high_uars(true), CqOptions::default());
    let mut channel = rig.pd.device().completion_channel().unwrap();
    rig.cq = rig.pd.device().cq(8).fields().channel(&channel).create().unwrap();
    let mut qp = rig.qp(|qp| qp);
    rig.cq.arm().unwrap();
    rig.sim.step();
    // SAFETY: the payload is inline.
    unsafe { qp.send_queue().post(rig.write(1, b"wake")) }.unwrap();
    assert_eq!(rig.poll(8), [Ok(None)]);
    assert_eq!(channel.try_next().unwrap(), Some(rig.cq.id()));
}

#[test]
fn a_forgotten_batch_is_rung_by_the_next() {
    let mut rig = Rig::in_lockstep();
    let mut qp = rig.qp(|qp| qp);
    let mut batch = qp.send_queue().batch();
    for size in [100, 8, 100] {
        // SAFETY: the region outlives the QPs, and is read only between steps.
        unsafe { batch.post(rig.write(0, &[1; 100][..size])) }.unwrap();
    }
    mem::forget(batch);
    assert_eq!(rig.poll(9), []);
    qp.send_queue().batch().ring().unwrap();
    assert_eq!(rig.poll(9), [Ok(None); 3]);
}

/// The model reports a WQE that follows a change of a key without a fence.
#[test]
fn a_refused_request_leaves_the_fence_for_the_next() {
    let mut rig = Rig::in_lockstep();
    let (mut qp, mut window) = (rig.qp(|qp| qp), rig.pd.alloc_mw().unwrap());
    let region = rig.pd.alloc_mr_with(64, Access::LOCAL_WRITE | Access::BIND_WINDOWS).unwrap();
    let binding = window.binding(&qp, &region, .., Access::REMOTE_WRITE);
    let too_long = Sge { len: 1 << 31, ..rig.mr.sge(..8) };
    let mut batch = qp.send_queue().batch();
    // SAFETY: the region outlives the QPs, and is read only between steps.
    unsafe {
        batch.post(Request::bind(1, &binding)).unwrap();
        assert_eq!(batch.send(2, too_long), Err(PostError::MessageTooLong));
        batch.post(Request::write(3, Payload::Inline(&[7; 60]), binding.window)).unwrap();
    }
    drop(batch);
    assert_eq!(rig.poll(9), [Ok(None); 2]);
}

#[test]
fn more_qps_than_registers_post_from_their_own_threads() {
    for static_uars in [false, true] {
        let mut rig = Rig::new(|config| config.static_uars(static_uars), CqOptions::default());
        let mut qps = Vec::from_iter((0..20).map(|_| rig.qp(|qp| qp)));
        let request = Request::write(0, Payload::Inline(&[]), rig.mr.remote());
        thread::scope(|scope| {
            for qp in &mut qps {
                scope.spawn(move || {
                    // SAFETY: the region outlives the QPs, and is read only between steps.
                    (0..20).for_each(|_| unsafe { qp.send_queue().post(request) }.unwrap())
                });
            }
        });
        assert_eq!(rig.poll(500), [Ok(None); 400]);
    }
}

/// This says most where pages have 64 KiB, as in one of the runs of `tests/processors/run`.
#[test]
fn every_uar_of_a_page_is_used_before_another_page() {
    let mut rig = Rig::in_lockstep();
    let maps = Arc::new(AtomicUsize::new(0));
    let counter = maps.clone();
    rig.sim.fail_calls(move |call| {
        counter.fetch_add((call == Call::Map).into(), Ordering::Relaxed);
        Ok(())
    });
    // The second eight QPs get the UARs that the first eight have given back.
    for _ in 0..2 {
        for mut qp in Vec::from_iter((0..8).map(|_| rig.qp(|qp| qp))) {
            // SAFETY: the region outlives the QPs, and is read only between steps.
            unsafe { qp.send_queue().post(rig.write(1, b"through its own UAR")) }.unwrap();
            assert_eq!(rig.poll(1), [Ok(None)]);
        }
    }
    let pages = (8 * 4096_usize).div_ceil(rustix::param::page_size());
    assert_eq!(maps.load(Ordering::Relaxed), pages);
}

#[test]
fn an_srq_hands_out_its_wqes_in_runs_in_whatever_order_they_came_back() {
    const DEPTH: usize = 128;
    let rig = Rig::in_lockstep();
    let srq = rig.pd.srq(DEPTH as u32).create_shared().unwrap();
    let mut ends = Vec::from_iter((0..4).map(|_| {
        let cq = rig.pd.device().cq(256).create().unwrap();
        let qp = rig.pd.rc_qp(cq.handle()).srq(srq.handle()).max_inline(8).create().unwrap();
        let itself = qp.endpoint().unwrap();
        (qp.connect(&itself).unwrap(), cq)
    }));
    // SAFETY: the region outlives the QPs, and is read only between steps.
    let refill =
        |count| (0..count).for_each(|_| unsafe { srq.post(0, &[rig.mr.sge(..)]) }.unwrap());
    refill(DEPTH);
    let mut used = Vec::new();
    for _ in 0..64 {
        // The QPs take WQEs in turn, and each CQ then returns all of its own.
        for turn in 0..32 {
            ends[turn % 4].0.send_queue().batch().send_inline(0, b"message").unwrap();
            rig.sim.step();
        }
        for (_, cq) in ends.iter_mut().rev() {
            assert_eq!(cq.poll(99, |entry| assert!(entry.is_ok(), "{entry:?}")), Ok(16));
        }
        refill(32);
        used.extend(rig.sim.take_trace().into_iter().filter_map(|seen| match seen {
            Trace::Receive { index, .. } => Some(index),
            _ => None,
        }));
    }
    assert_eq!((used.len(), rig.sim.violations()), (64 * 32, vec![]));
    let jumps = used.windows(2).filter(|pair| pair[1] != pair[0] + 1).count();
    println!("{jumps} jumps among {} WQEs", used.len());
    assert!(jumps < used.len() / 8, "{jumps} jumps");
}

#[test]
fn a_message_in_a_cqe_arrives_with_the_poll_and_a_longer_one_before() {
    for (options, most) in [(CqOptions::default(), 32), (CqOptions::default().wide_entries(), 64)] {
        for len in [1, most, most + 1] {
            let mut rig = Rig::new(|config| config, options);
            // SAFETY: the region outlives the QPs, and is read only between steps.
            let mut qp = rig.qp(|qp| qp.options(unsafe { QpOptions::default().scatter_to_cqe() }));
            // SAFETY: the region outlives the QPs, and is read only between steps.
            unsafe { qp.recv_queue().post(1, &[rig.mr.sge(200..201), rig.mr.sge(..99)]) }.unwrap();
            qp.send_queue().batch().send_inline(2, &[7; 65][..len]).unwrap();
            rig.sim.step();
            assert_eq!(rig.bytes(200, 1), [if len > most { 7 } else { 0 }]);
            assert_eq!(rig.poll(2), [Ok(Some(len as u32)), Ok(None)]);
            assert_eq!(
                [rig.bytes(200, 1), rig.bytes(0, len)].concat(),
                [vec![7; len], vec![0]].concat()
            );
        }
    }
}

#[test]
fn a_message_in_a_cqe_stays_within_the_buffers_of_its_receive() {
    let mut rig = Rig::in_lockstep();
    let mut srq = rig.pd.srq(1).sges(3).create(rig.cq.handle()).unwrap();
    // SAFETY: the region outlives the QPs, and is read only between steps.
    let options = unsafe { QpOptions::default().scatter_to_cqe() };
    let mut qp = rig.qp(|qp| qp.srq(srq.handle()).options(options));
    // The short list replaces a longer one, whose end is still in the WQE.
    let long = [rig.mr.sge(..4), rig.mr.sge(8..12), rig.mr.sge(16..24)];
    for (byte, sges, expected) in [
        (1, &long[..], Ok(Some(16))),
        (2, &long, Ok(Some(16))),
        (3, &long[..1], Err(Status::LocalLength)),
    ] {
        // SAFETY: the region outlives the QPs, and is read only between steps.
        unsafe { srq.post(1, sges) }.unwrap();
        qp.send_queue().batch().send_inline(2, &[byte; 16]).unwrap();
        assert_eq!(rig.poll(2), [expected, Ok(None)]);
    }
    assert_eq!(rig.bytes(4, 20), [&[0; 4][..], &[2; 4], &[0; 4], &[2; 8]].concat());
}

#[test]
fn responses_in_wide_cqes_reach_lists_that_wrap_round_the_ring() {
    let mut rig = Rig::new(|config| config, CqOptions::default().wide_entries());
    // SAFETY: the region outlives the QPs, and is read only between steps.
    let options = unsafe { QpOptions::default().scatter_responses_to_cqe() };
    let mut qp = rig.qp(|qp| qp.send_depth(2).send_sges(8).options(options));
    for round in 1..=16 {
        rig.mr.write(0, &[round; 64]);
        // Three blocks, so that the WQE starts everywhere in the ring of eight.
        let sges = Vec::from_iter((0..8).map(|nth| rig.mr.sge(64 + 8 * nth..72 + 8 * nth)));
        // SAFETY: the region outlives the QPs, and is read only between steps.
        unsafe { qp.send_queue().post(Request::read(1, &sges, rig.mr.remote())) }.unwrap();
        rig.sim.step();
        assert_eq!(rig.bytes(64, 64), [round - 1; 64]);
        assert_eq!(rig.poll(2), [Ok(Some(64))]);
        assert_eq!(rig.bytes(64, 64), [round; 64]);
    }
}

#[test]
fn a_timestamp_converts_to_the_time_of_day_even_when_it_is_old() {
    let rig = Rig::new(|config| config, CqOptions::default());
    let clock = rig.pd.device().clock().unwrap();
    let stamp = clock.now().unwrap();
    let then = clock.wall_time(stamp).unwrap();
    assert!(
        SystemTime::now().duration_since(then).is_ok_and(|age| age < Duration::from_secs(3600))
    );

    rig.sim.set_clock(stamp + 60_000 * clock.khz());
    let drift = |a: SystemTime, b| a.duration_since(b).unwrap_or_else(|error| error.duration());
    assert!(drift(clock.wall_time(stamp).unwrap(), then) < Duration::from_nanos(2));
    let now = clock.wall_time(clock.now().unwrap()).unwrap();
    assert!(drift(now, then + Duration::from_secs(60)) < Duration::from_micros(1));
}

#[test]
fn raw_packets_are_refused_by_name_where_the_device_cannot_have_them() {
    let rig = Rig::new(|config| config.cqe_version(0), CqOptions::default());
    let error = rig.pd.raw_packet_qp(rig.cq.handle()).create().unwrap_err();
    assert!(error.to_string().contains("CQE version 1"), "{error}");
}
