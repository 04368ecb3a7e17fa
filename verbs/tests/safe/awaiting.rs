//! Completions on tokio.
#![forbid(unsafe_code)]

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use rdma_verbs::safe::{AsyncCq, Request};
use rdma_verbs::{ErrorKind, Opcode, Status};
use tokio::time::timeout;

use crate::{BUFFERS, Rig};

/// Only a lost wake-up takes this long.
const PATIENCE: Duration = Duration::from_secs(30);

fn async_cq(rig: &Rig) -> AsyncCq {
    rig.pd.device().cq(BUFFERS as u32).safe().create_async().unwrap()
}

/// The device works on its own thread, so completions land anywhere between poll, arm and sleep.
#[tokio::test]
async fn no_wake_up_is_lost_in_a_ping_pong_between_tasks() {
    const ROUNDS: usize = 3000;
    for mut rig in Rig::on_each_model() {
        let (cqs, _running) = ([async_cq(&rig), async_cq(&rig)], rig.sim.spawn());
        let (a, b) = rig.pair(cqs.each_ref().map(|cq| cq.handle()));
        let mut ends = [a, b];
        ends.iter_mut().for_each(|qp| qp.recv_queue().post(rig.pool.take().unwrap()).unwrap());
        ends[0].send_queue().post(Request::send(rig.pool.copy(b"ball").unwrap())).unwrap();
        let players = ends.into_iter().zip(cqs).map(|(mut qp, mut cq)| {
            let mut pool = rig.pd.pool(BUFFERS, 4).unwrap();
            tokio::spawn(async move {
                let mut received = 0;
                while received < ROUNDS {
                    let (wc, buffer) = timeout(PATIENCE, cq.next()).await.unwrap().unwrap();
                    if wc.opcode() == Opcode::Recv {
                        assert_eq!(*buffer, *b"ball");
                        received += 1;
                        qp.recv_queue().post(pool.take().unwrap()).unwrap();
                        qp.send_queue().post(Request::send(buffer)).unwrap();
                    }
                }
                (qp, cq)
            })
        });
        let mut finished = Vec::new();
        for player in players.collect::<Vec<_>>() {
            finished.push(player.await.unwrap());
        }
    }
}

/// The device stands still, so each moment at which a future can be dropped is tried in turn.
#[tokio::test]
async fn a_dropped_future_loses_no_completion_and_no_wake_up() {
    for mut rig in Rig::on_each_model() {
        let mut cq = async_cq(&rig);
        let (mut qp, _peer) = rig.pair([cq.handle(), cq.handle()]);
        for id in 0..6 {
            let buffer = rig.pool.take().unwrap().with_wr_id(id);
            qp.send_queue().post(Request::write(buffer, rig.target.remote())).unwrap();
            if id % 3 > 0 {
                let mut abandoned = pin!(cq.next());
                assert!(
                    abandoned.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
                );
                if id % 3 == 2 {
                    rig.sim.step();
                    tokio::task::yield_now().await;
                }
            }
            let device = async { rig.sim.step() };
            let (done, ()) = tokio::join!(biased; timeout(PATIENCE, cq.next()), device);
            assert_eq!(done.unwrap().unwrap().1.wr_id(), id);
        }
        assert_eq!(rig.pool.available(), BUFFERS);
    }
}

#[tokio::test]
async fn an_aborted_task_gives_back_what_it_had_in_flight() {
    for mut rig in Rig::on_each_model() {
        let (mut cq, peer_cq) = (async_cq(&rig), rig.cq());
        let (mut qp, _peer) = rig.pair([cq.handle(), peer_cq.handle()]);
        qp.recv_queue().post(rig.pool.take().unwrap()).unwrap();
        let task = tokio::spawn(async move { (cq.next().await.is_ok(), qp) });
        tokio::task::yield_now().await;
        assert_eq!(rig.pool.available(), BUFFERS - 1);
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
        assert_eq!(rig.pool.available(), BUFFERS);
    }
}

#[tokio::test]
async fn a_qp_that_is_dropped_while_its_cq_is_awaited_frees_its_room_and_its_buffers_at_once() {
    for mut rig in Rig::on_each_model() {
        let mut cq = async_cq(&rig);
        let handle = cq.handle();
        let sleeper = tokio::spawn(async move { cq.next().await.map(drop) });
        let create = || rig.pd.rc_qp(handle.clone()).send_depth(4).recv_depth(4).create();
        for _ in 0..3 {
            tokio::task::yield_now().await;
            let mut qps = Vec::from_iter(std::iter::from_fn(|| create().ok()));
            assert!(qps.len() >= BUFFERS / 8);
            qps.iter_mut().for_each(|qp| qp.recv_queue().post(rig.pool.take().unwrap()).unwrap());
            assert_eq!(create().unwrap_err().kind(), ErrorKind::InvalidInput);
            drop(qps);
            assert_eq!(rig.pool.available(), BUFFERS);
        }
        assert!(!sleeper.is_finished());
    }
}

#[tokio::test]
async fn a_failure_is_an_error_for_next_and_an_entry_for_wait() {
    for mut rig in Rig::on_each_model() {
        let (mut cq, _running) = (async_cq(&rig), rig.sim.spawn());
        let (mut qp, _peer) = rig.pair([cq.handle(), cq.handle()]);
        assert_eq!(cq.wait(0, |_, _| ()).await.unwrap(), 0);
        (0..2).for_each(|_| qp.recv_queue().post(rig.pool.take().unwrap()).unwrap());
        qp.flush().unwrap();
        let error = cq.next().await.unwrap_err();
        let status = error.failure().map(|failure| failure.status());
        assert_eq!((error.kind(), status), (ErrorKind::RequestFailed, Some(Status::Flushed)));
        assert_eq!(cq.wait(8, |outcome, _| assert!(outcome.is_err())).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn the_raw_level_is_awaited_too() {
    for rig in Rig::on_each_model() {
        let (mut cq, _running) = (rig.pd.device().cq(8).create_async().unwrap(), rig.sim.spawn());
        let qp = || rig.pd.uc_qp(cq.handle()).max_inline(8).create().unwrap();
        let (mut qp, _peer) = qp().connect_pair(qp()).unwrap();
        (1..=2).for_each(|id| qp.send_queue().batch().send_inline(id, b"lost").unwrap());
        assert_eq!(cq.next().await.unwrap().wr_id(), 1);
        assert_eq!(cq.wait(8, |wc| assert_eq!(wc.unwrap().wr_id(), 2)).await.unwrap(), 1);
    }
}
