//! Buffers in flight.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, mem, thread};

use rdma_verbs::safe::Request;
use rdma_verbs::{ErrorKind, PostError, Remote, Status};

use crate::{BUFFERS, DEPTH, Rig};

/// Random posts, steps and polls, against a list of what must be in flight.
#[test]
fn each_buffer_is_held_until_its_request_or_a_later_one_is_polled() {
    for mut rig in Rig::on_each_model() {
        let (mut cq, mut random) = (rig.cq(), fastrand::Rng::with_seed(6));
        let (mut qp, _peer) = rig.pair([cq.handle(), cq.handle()]);
        let mut in_flight = VecDeque::new();
        for id in 0..20_000 {
            match random.u8(..4) {
                0 => rig.sim.step(),
                1 => {
                    let polled = cq.poll(random.usize(..4), |outcome, buffer| {
                        let (oldest, _) = in_flight
                            .iter()
                            .enumerate()
                            .find(|(_, (_, signaled))| *signaled)
                            .unwrap();
                        let (expected, _) = in_flight.drain(..=oldest).next_back().unwrap();
                        assert_eq!(
                            (outcome.unwrap().wr_id(), buffer.wr_id()),
                            (expected, expected)
                        );
                    });
                    polled.unwrap();
                }
                _ => {
                    let buffer = rig.pool.copy(b"bytes").unwrap().with_wr_id(id);
                    let write = Request::write(buffer, rig.target.remote());
                    let signaled = random.bool() || in_flight.len() == DEPTH - 1;
                    let posted =
                        qp.send_queue().post(if signaled { write } else { write.unsignaled() });
                    match posted.map_err(|refused| refused.error()) {
                        Ok(()) => in_flight.push_back((id, signaled)),
                        Err(error) => {
                            assert_eq!((error, in_flight.len()), (PostError::QueueFull, DEPTH))
                        }
                    }
                }
            }
            assert_eq!(rig.pool.available(), BUFFERS - in_flight.len());
        }
    }
}

#[test]
fn a_failure_among_unsignaled_requests_accounts_for_them_all() {
    for mut rig in Rig::on_each_model() {
        let mut cq = rig.cq();
        let (mut qp, _peer) = rig.pair([cq.handle(), cq.handle()]);
        for id in 0..5 {
            let good = rig.target.remote();
            let to = if id == 2 { Remote { rkey: !good.rkey, ..good } } else { good };
            let buffer = rig.pool.copy(b"bytes").unwrap().with_wr_id(id);
            qp.send_queue().post(Request::write(buffer, to).unsignaled()).unwrap();
        }
        rig.sim.step();
        let mut seen = Vec::new();
        cq.poll(16, |outcome, buffer| seen.push((buffer.wr_id(), outcome.unwrap_err().status())))
            .unwrap();
        assert_eq!(seen, [(2, Status::RemoteAccess), (3, Status::Flushed), (4, Status::Flushed)]);
        assert_eq!(rig.pool.available(), BUFFERS);
    }
}

#[test]
fn the_pool_the_cq_and_the_qp_may_go_in_any_order_or_be_forgotten() {
    for order in 0..6 {
        for mut rig in Rig::on_each_model() {
            let (cq, mut peer_cq) = (rig.cq(), rig.cq());
            let (mut qp, mut peer) = rig.pair([cq.handle(), peer_cq.handle()]);
            let mut pool = rig.pd.pool(1, 64).unwrap();
            qp.send_queue().post(Request::send(pool.copy(b"outlives").unwrap())).unwrap();
            peer.recv_queue().post(rig.pool.take().unwrap()).unwrap();
            match order {
                0 => drop((pool, cq)),
                1 => drop((cq, pool)),
                2 => mem::forget((pool, cq)),
                3 => {
                    drop(pool);
                    mem::forget(qp);
                }
                4 => drop((pool, qp)),
                _ => drop((cq, qp, pool)),
            }
            rig.sim.step();
            let mut received = Vec::new();
            peer_cq.poll(1, |_, buffer| received = buffer.to_vec()).unwrap();
            assert_eq!(received, if order < 4 { &b"outlives"[..] } else { b"" }, "order {order}");
            assert_eq!(rig.sim.violations(), []);
        }
    }
}

#[test]
fn a_qp_on_two_cqs_keeps_its_buffers_until_both_have_let_it_go() {
    for mut rig in Rig::on_each_model() {
        let (mut sends, receives) = (rig.cq(), rig.cq());
        let qp = rig.pd.rc_qp(sends.handle()).recv_cq(receives.handle());
        let mut qp = qp.send_depth(1).recv_depth(1).create().unwrap();
        qp.recv_queue().post(rig.pool.take().unwrap()).unwrap();
        drop(qp);
        assert_eq!((sends.poll(1, |_, _| ()), rig.pool.available()), (Ok(0), BUFFERS - 1));
        drop(receives);
        assert_eq!(rig.pool.available(), BUFFERS);
    }
}

#[test]
fn a_panic_in_the_closure_returns_its_buffer_and_delivers_it_once() {
    for mut rig in Rig::on_each_model() {
        let mut cq = rig.cq();
        let (mut qp, _peer) = rig.pair([cq.handle(), cq.handle()]);
        for id in 0..2 {
            let buffer = rig.pool.take().unwrap().with_wr_id(id);
            qp.send_queue().post(Request::write(buffer, rig.target.remote())).unwrap();
        }
        rig.sim.step();
        catch_unwind(AssertUnwindSafe(|| cq.poll(2, |_, _| panic!()))).unwrap_err();
        assert_eq!(rig.pool.available(), BUFFERS - 1);
        assert_eq!(cq.poll(2, |_, buffer| assert_eq!(buffer.wr_id(), 1)), Ok(1));
    }
}

#[test]
fn queues_that_could_overrun_their_cq_are_refused() {
    for rig in Rig::on_each_model() {
        let cq = rig.cq();
        let qp = |sends| rig.pd.rc_qp(cq.handle()).send_depth(sends).recv_depth(1).create();
        let error = qp(cq.capacity()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("could overrun its CQ"), "{error}");
        drop(qp(cq.capacity() - 1).expect("the refusal has given its room back"));
    }
}

#[test]
fn a_poster_and_a_poller_on_two_threads_lose_nothing() {
    const MESSAGES: u64 = 30_000;
    for mut rig in Rig::on_each_model() {
        let (mut cq, _running) = (rig.cq(), rig.sim.spawn());
        let (mut qp, _peer) = rig.pair([cq.handle(), cq.handle()]);
        let poller = thread::spawn(move || {
            let mut expected = 2;
            while expected < MESSAGES {
                let each = |_: Result<&_, _>, buffer: rdma_verbs::safe::Buffer| {
                    assert_eq!(*buffer, expected.to_ne_bytes());
                    expected += 3;
                };
                if cq.poll(16, each) == Ok(0) {
                    thread::yield_now();
                }
            }
        });
        for nth in 0..MESSAGES {
            loop {
                let buffer = rig.pool.copy(&nth.to_ne_bytes()).unwrap();
                let write = Request::write(buffer, rig.target.remote());
                match qp.send_queue().post(if nth % 3 == 2 { write } else { write.unsignaled() }) {
                    Ok(()) => break,
                    Err(_) => assert!(!poller.is_finished()),
                }
                thread::yield_now();
            }
        }
        poller.join().unwrap();
        assert_eq!(rig.pool.available(), BUFFERS);
    }
}

/// The reset would stop one QP, and take back the buffers that the other still has posted.
#[test]
fn a_qp_that_holds_the_queue_of_another_is_not_reset() {
    for mut rig in Rig::on_each_model() {
        let mut cq = rig.cq();
        let (mut ours, mut theirs) = rig.pair([cq.handle(), cq.handle()]);
        theirs.recv_queue().post(rig.pool.take().unwrap()).unwrap();
        mem::swap(ours.recv_queue(), theirs.recv_queue());
        assert_eq!(ours.reset(&mut cq).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(rig.pool.available(), BUFFERS - 1);
    }
}

#[test]
fn a_qp_that_cannot_be_stopped_keeps_its_buffers_until_they_complete() {
    for mut rig in Rig::on_each_model() {
        let mut cq = rig.cq();
        let (mut sender, mut receiver) = rig.pair([cq.handle(), cq.handle()]);
        receiver.recv_queue().post(rig.pool.take().unwrap()).unwrap();
        rig.sim.fail_calls(|_| Err(io::Error::from_raw_os_error(12)));
        drop(receiver);
        rig.sim.fail_calls(|_| Ok(()));
        assert_eq!((cq.poll(8, |_, _| ()), rig.pool.available()), (Ok(0), BUFFERS - 1));
        sender.send_queue().post(Request::send(rig.pool.copy(b"late").unwrap())).unwrap();
        rig.sim.step();
        assert_eq!(cq.poll(8, |_, buffer| assert_eq!(&*buffer, b"late")), Ok(2));
    }
}
