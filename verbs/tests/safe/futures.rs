//! A future for each request.
#![forbid(unsafe_code)]

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::time::Duration;

use futures_core::Stream;
use rdma_verbs::prelude::*;
use rdma_verbs::{AsKernelObject, ErrorKind, QpState, Result};
use tokio::task::{JoinSet, yield_now};
use tokio::time::timeout;

use crate::{BUFFERS, DEPTH, Rig};

/// Only a lost wake-up takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn shared(rig: &Rig) -> (SharedCq, SharedQp, SharedQp) {
    let cq = rig.pd.device().cq(BUFFERS as u32).safe().create_shared().unwrap();
    let (a, b) = rig.pair([cq.handle(), cq.handle()]);
    (cq.clone(), cq.share(a).unwrap(), cq.share(b).unwrap())
}

fn start(future: Pin<&mut impl Future>) {
    assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

fn is_flushed<T>(result: Result<T>) -> bool {
    result.is_err_and(|error| error.failure().is_some_and(|it| it.status() == Status::Flushed))
}

/// There are more tasks than buffers, and more buffers than the queue holds.
#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn many_tasks_each_get_their_own_result_under_back_pressure() {
    const TASKS: u64 = 3 * BUFFERS as u64;
    for rig in Rig::on_each_model() {
        let ((_cq, qp, _peer), _running) = (shared(&rig), rig.sim.spawn());
        let words = rig.pd.alloc_mr_with(8 * TASKS as usize, Access::REMOTE).unwrap();
        let pool = SharedPool::from(rig.pool);
        let mut tasks = JoinSet::new();
        for task in 0..TASKS {
            let (qp, pool, word) = (qp.clone(), pool.clone(), words.remote().offset(8 * task));
            tasks.spawn(async move {
                for round in 0..20 {
                    let value = (task << 32 | round).to_le_bytes();
                    drop(qp.write(pool.copy(&value).await, word).await.unwrap());
                    assert_eq!(*qp.read(pool.take().await, 8, word).await.unwrap(), value);
                }
            });
        }
        timeout(PATIENCE, tasks.join_all()).await.unwrap();
        assert_eq!(pool.available(), BUFFERS);
    }
}

/// The device stands still, so some are dropped in the queue and some while they wait for room.
#[tokio::test]
async fn dropped_futures_lose_no_buffer_no_room_and_no_message() {
    for rig in Rig::on_each_model() {
        let (_cq, qp, peer) = shared(&rig);
        let pool = SharedPool::from(rig.pool);
        for _ in 0..2 * DEPTH {
            start(pin!(qp.write(pool.take().await, rig.target.remote())));
        }
        start(pin!(peer.recv(pool.take().await)));
        start(pin!(peer.recv(pool.take().await)));
        assert_eq!(pool.available(), BUFFERS - DEPTH - 1);

        let _running = rig.sim.spawn();
        timeout(PATIENCE, qp.send(pool.copy(b"kept").await)).await.unwrap().unwrap();
        let (_, message) = timeout(PATIENCE, peer.recv(pool.take().await)).await.unwrap().unwrap();
        assert_eq!((&message[..], pool.available()), (&b"kept"[..], BUFFERS - 1));

        let mut forgotten = Box::pin(peer.recv(message));
        start(forgotten.as_mut());
        std::mem::forget(forgotten);
        drop(peer);
        assert_eq!(pool.available(), BUFFERS);
    }
}

#[tokio::test]
async fn another_task_flushes_resets_or_closes_a_qp_on_which_futures_wait() {
    for rig in Rig::on_each_model() {
        let pool = SharedPool::from(rig.pd.pool(BUFFERS, 8).unwrap());
        let _running = rig.sim.spawn();
        for ending in 0..3 {
            let (cq, qp, _peer) = shared(&rig);
            let mut waiting = JoinSet::new();
            for _ in 0..DEPTH + 3 {
                let (qp, buffer) = (qp.clone(), pool.take().await);
                waiting.spawn(async move { is_flushed(qp.recv(buffer).await) });
            }
            yield_now().await;
            match ending {
                0 => qp.flush().unwrap(),
                1 => qp.close(),
                _ => {
                    let anew = qp.reset().unwrap();
                    let itself = anew.endpoint().unwrap();
                    let anew = cq.share(anew.connect(&itself).unwrap()).unwrap();
                    anew.write(pool.take().await, rig.target.remote()).await.unwrap();
                }
            }
            assert_eq!(timeout(PATIENCE, waiting.join_all()).await.unwrap(), [true; DEPTH + 3]);
            assert!(is_flushed(qp.send(pool.take().await).await));
            assert_eq!(pool.available(), BUFFERS);
        }
    }
}

#[tokio::test]
async fn completions_without_a_future_are_a_stream() {
    for mut rig in Rig::on_each_model() {
        let _running = rig.sim.spawn();
        let mut cq = rig.pd.device().cq(BUFFERS as u32).safe().create_shared().unwrap();
        let mut own = rig.pd.device().cq(BUFFERS as u32).safe().create_async().unwrap();
        let (mut server, mut client) = rig.pair([cq.handle(), own.handle()]);
        server.recv_queue().post(rig.pool.take().unwrap()).unwrap();
        client = cq.share(client).unwrap_err().recover().unwrap();
        let server = cq.share(server).unwrap();
        client.send_queue().post(Request::send(rig.pool.copy(b"early").unwrap())).unwrap();

        let (outcome, message) =
            poll_fn(|task| Pin::new(&mut cq).poll_next(task)).await.unwrap().unwrap();
        assert_eq!((outcome.unwrap().qp_num(), &message[..]), (server.number(), &b"early"[..]));
        let (sent, _) = poll_fn(|task| Pin::new(&mut own).poll_next(task)).await.unwrap().unwrap();
        assert_eq!(sent.opcode(), Opcode::Send);
        let refused = server.post(Request::send(message).unsignaled()).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_future_fails_when_the_runtime_that_polls_its_cq_has_gone() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    for mut rig in Rig::on_each_model() {
        let first = runtime();
        let (_cq, qp, _peer) = first.block_on(async { shared(&rig) });
        let mut receive = pin!(qp.recv(rig.pool.take().unwrap()));
        start(receive.as_mut());
        drop(first);
        assert!(runtime().block_on(receive).unwrap_err().to_string().contains("has shut down"));
    }
}

/// A server that finds its clients by their QP numbers would otherwise answer the wrong one.
#[tokio::test]
async fn a_dropped_qp_keeps_its_number_while_a_completion_waits_that_has_it() {
    for mut rig in Rig::on_each_model() {
        let cq = rig.pd.device().cq(BUFFERS as u32).safe().create_shared().unwrap();
        let (client, mut server) = rig.pair([cq.handle(), cq.handle()]);
        server.recv_queue().post(rig.pool.take().unwrap()).unwrap();
        let (client, server) = (cq.share(client).unwrap(), cq.share(server).unwrap());
        let (number, running) = (server.number(), rig.sim.spawn());
        client.send(rig.pool.take().unwrap()).await.unwrap();
        drop(running);

        let objects = rig.sim.objects();
        drop(server);
        let (outcome, _) = cq.next().await.unwrap();
        assert_eq!((outcome.unwrap().qp_num(), rig.sim.objects()), (number, objects));
        start(pin!(cq.next()));
        assert_eq!(rig.sim.objects(), objects - 1);
    }
}

async fn heard(receive: impl Future<Output = Result<(Completion, Buffer)>>) -> Vec<u8> {
    timeout(PATIENCE, receive).await.unwrap().unwrap().1.to_vec()
}

#[tokio::test]
async fn messages_keep_their_order_however_many_receives_were_given_up() {
    for rig in Rig::on_each_model() {
        let ((_cq, qp, peer), _running) = (shared(&rig), rig.sim.spawn());
        let pool = SharedPool::from(rig.pool);
        let mut first = Box::pin(peer.recv(pool.take().await));
        start(first.as_mut());
        start(pin!(peer.recv(pool.take().await)));
        drop(first);
        for message in 0..3 {
            start(pin!(peer.recv(pool.take().await)));
            qp.send(pool.copy(&[message]).await).await.unwrap();
            assert_eq!(heard(peer.recv(pool.take().await)).await, [message]);
        }
    }
}

/// With a whole queue of receives given up, the others were still waiting for room.
#[tokio::test]
async fn tasks_that_wait_get_the_messages_of_receives_that_are_given_up() {
    for given_up in [1, DEPTH] {
        for rig in Rig::on_each_model() {
            let ((_cq, qp, peer), _running) = (shared(&rig), rig.sim.spawn());
            let pool = SharedPool::from(rig.pool);
            let (mut impatient, mut patient) = (Vec::new(), Vec::new());
            for _ in 0..given_up {
                impatient.push(Box::pin(peer.recv(pool.take().await)));
                start(impatient.last_mut().unwrap().as_mut());
            }
            for _ in 0..3 {
                let (peer, buffer) = (peer.clone(), pool.take().await);
                patient.push(tokio::spawn(async move { peer.recv(buffer).await }));
                yield_now().await;
            }
            drop(impatient);
            for (message, task) in (0..).zip(patient) {
                qp.send(pool.copy(&[message]).await).await.unwrap();
                assert_eq!(heard(async { task.await.unwrap() }).await, [message]);
            }
            drop(peer);
            assert_eq!(pool.available(), BUFFERS);
        }
    }
}

#[tokio::test]
async fn closing_a_qp_leaves_the_futures_of_others_alone() {
    for rig in Rig::on_each_model() {
        let ((_cq, qp, peer), _running) = (shared(&rig), rig.sim.spawn());
        let pool = SharedPool::from(rig.pool);
        let mut receives = Vec::new();
        for end in [&qp, &peer, &qp, &peer] {
            receives.push(Box::pin(end.recv(pool.take().await)));
            start(receives.last_mut().unwrap().as_mut());
        }
        qp.close();
        for (index, mut receive) in receives.into_iter().enumerate() {
            match index % 2 {
                0 => assert!(is_flushed(receive.await)),
                _ => start(receive.as_mut()),
            }
        }
    }
}

#[tokio::test]
async fn a_receive_with_parts_keeps_its_place_when_an_earlier_one_is_given_up() {
    for rig in Rig::on_each_model() {
        let ((_cq, qp, peer), _running) = (shared(&rig), rig.sim.spawn());
        let (inbox, pool) =
            (rig.pd.alloc_region(1, Access::empty()).unwrap(), SharedPool::from(rig.pool));
        let (mut earlier, parts) = (Box::pin(peer.recv(pool.take().await)), [inbox.part(..)]);
        start(earlier.as_mut());
        let mut with_parts = pin!(peer.recv_with_parts(pool.take().await, &parts));
        start(with_parts.as_mut());
        drop(earlier);
        for message in [1, 2] {
            qp.send(pool.copy(&[message]).await).await.unwrap();
        }
        let mut second = heard(with_parts).await;
        second.push(0);
        inbox.read(0, &mut second);
        assert_eq!([heard(peer.recv(pool.take().await)).await, second], [[1], [2]]);

        start(pin!(peer.recv(pool.take().await)));
        peer.flush().unwrap();
        assert!(is_flushed(peer.recv_with_parts(pool.take().await, &parts).await));
    }
}

/// Its bytes are a region's, and it has the last clone of a QP.
struct Owner([u8; 8], #[expect(dead_code)] SharedQp);

impl AsMut<[u8]> for Owner {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// Dropping a shared QP locks its CQ, which is locked already when QPs and buffers are let go.
#[tokio::test]
async fn what_an_object_keeps_may_use_the_cq_when_it_is_dropped() {
    for mut rig in Rig::on_each_model() {
        let ((_cq, first, second), objects) = (shared(&rig), rig.sim.objects());
        first.kernel_object().keep(second);
        first.close();
        assert_eq!((rig.sim.objects(), first.kernel_object().handle()), (objects - 2, None));

        let (_cq, qp, peer) = shared(&rig);
        let region = rig.pd.region(Owner([0; 8], peer), Access::empty()).unwrap();
        start(pin!(qp.recv_with_parts(rig.pool.take().unwrap(), &[region.part(..)])));
        drop(region);
        let objects = rig.sim.objects();
        qp.close();
        assert_eq!(rig.sim.objects(), objects - 3);
    }
}

#[tokio::test]
async fn each_wrapper_gives_the_kernel_object_of_what_it_wraps() {
    let handle = |object: &dyn AsKernelObject| object.kernel_object().handle().unwrap();
    for rig in Rig::on_each_model() {
        let builder = || rig.pd.device().cq(BUFFERS as u32).safe();
        let (cq, own) = (builder().create_shared().unwrap(), builder().create_async().unwrap());
        let srq = rig.pd.srq(1).create_safe(own.handle()).unwrap();
        let (qp, _peer) = rig.pair([cq.handle(), cq.handle()]);
        let wrapped =
            [&cq.handle() as _, &own.handle() as _, &srq.handle() as _, &*qp as _].map(handle);
        let qp = cq.share(qp).unwrap();
        assert_eq!([&cq as _, &own as _, &srq as _, &qp as _].map(handle), wrapped);
    }
}

/// efa may ignore what is posted to a QP that has failed, as the device here does by standing still.
#[cfg(feature = "efa")]
#[tokio::test]
async fn a_datagram_qp_that_has_failed_fails_later_futures_without_the_device() -> Result<()> {
    let sim = verbs_sim::Simulator::new("sim:efa").unwrap();
    let pd = Device::open(&sim.device_info())?.alloc_pd()?;
    let (cq, pool) =
        (pd.device().cq(256).safe().create_shared()?, SharedPool::from(pd.pool(2, 50)?));
    let qp = pd.ud_qp(cq.handle(), 7).create()?.activate()?;
    let ah = pd.create_ah(&qp.route_to(&qp.endpoint()?.address)?)?;
    let (qp, running) = (cq.share(qp)?, sim.spawn());
    let mut receive = pin!(qp.recv(pool.take().await));
    start(receive.as_mut());
    let to = Destination { ah: &ah, qp_num: qp.number(), qkey: 7 };
    start(pin!(qp.post(Request::send(pool.copy(&[0; 50]).await).to(to))));
    let failure = timeout(PATIENCE, receive).await.unwrap().unwrap_err().failure();
    assert_eq!(
        (failure.map(|it| it.status()), qp.state()?),
        (Some(Status::LocalLength), QpState::Error)
    );
    drop(running);
    assert!(is_flushed(timeout(PATIENCE, qp.recv(pool.take().await)).await.unwrap()));
    Ok(())
}

#[tokio::test]
async fn a_shared_qp_answers_a_datagram() -> Result<()> {
    for rig in Rig::on_each_model() {
        let (cq, _running) = (rig.pd.device().cq(256).safe().create_shared()?, rig.sim.spawn());
        let new = || rig.pd.ud_qp(cq.handle(), 7).create()?.activate();
        let (client, server) = (cq.share(new()?)?, new()?);
        let route = client.route_to(&server.endpoint()?.address)?;
        let (server, pool) = (cq.share(server)?, SharedPool::from(rig.pool));
        let mut question = pin!(server.recv(pool.take().await));
        start(question.as_mut());
        let to = Destination { ah: &rig.pd.create_ah(&route)?, qp_num: server.number(), qkey: 7 };
        client.post(Request::send(pool.take().await).to(to)).await?;
        let (wc, received) = question.await?;
        let sender = server.sender_of(&wc, &received)?;
        assert_eq!((sender.qp_num, sender.route), (client.number(), route));
    }
    Ok(())
}
