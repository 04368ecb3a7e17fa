//! A future for each request.
#![forbid(unsafe_code)]

use std::future::poll_fn;
use std::pin::Pin;
use std::thread;

use futures_core::Stream;
use tokio::task::{JoinSet, yield_now};
use verbs_core::kind::{Datagram, Kind, Ud};
use verbs_core::level::Safe;
use verbs_core::safe::Request;
use verbs_core::*;

use super::datagrams::{GRH, QKEY};
use crate::awaiting::*;
use crate::connect_locally;
use crate::rig::{Rig, holds, pattern};
use crate::verdict::*;

const DEPTH: usize = 4;
const BUFFERS: usize = 4 * DEPTH;

fn pool<P: Provider>(rig: &Rig<'_, P>) -> Result<SharedPool> {
    rig.pd.pool(BUFFERS, 256).map(SharedPool::from)
}

fn sized<P: Provider, K: Kind>(qp: QpBuilder<P, K, Safe>) -> QpBuilder<P, K, Safe> {
    qp.send_depth(DEPTH as u32).recv_depth(DEPTH as u32).send_sges(2).recv_sges(2)
}

/// Two connected QPs, of which the first must be the first to send.
type Pair<P> = (SharedQp<P>, SharedQp<P>, [Option<cm::Connection>; 2]);

fn pair<P: Provider>(rig: &Rig<'_, P>, cq: &SharedCq<P>) -> Check<Pair<P>> {
    let new = || sized(rig.placed(rig.pd.rc_qp(cq.handle()))).create();
    let [a, b] = connect_locally(new().or_skip()?, new()?, &Tuning::default())?;
    Ok((cq.share(a.0)?, cq.share(b.0)?, [a.1, b.1]))
}

/// There are more tasks than buffers, and more buffers than the queue holds.
pub(super) fn own_results<P: Provider>(rig: &Rig<'_, P>) -> Check {
    on_a_runtime(rig, async |cq| {
        let ((qp, _peer, _connections), words) = (pair(rig, &cq)?, rig.region()?);
        let (pool, mut tasks) = (pool(rig)?, JoinSet::<Check>::new());
        for task in 0..2 * BUFFERS as u64 {
            let (qp, pool, word) = (qp.clone(), pool.clone(), words.remote().offset(8 * task));
            tasks.spawn(async move {
                for round in 0..4 {
                    let value = (task << 32 | round).to_le_bytes();
                    drop(qp.write(pool.copy(&value).await, word).await?);
                    let read = qp.read(pool.take().await, 8, word).await?;
                    check_eq!(&read[..], value);
                }
                Ok(())
            });
        }
        tasks.join_all().await.into_iter().collect::<Check>()?;
        check_eq!(pool.available(), BUFFERS);
        Ok(())
    })
}

/// Futures are dropped in the queue and while they wait for room. No buffer and no message is lost.
pub(super) fn dropped<P: Provider>(rig: &Rig<'_, P>) -> Check {
    on_a_runtime(rig, async |cq| {
        let ((a, b, _connections), target, pool) = (pair(rig, &cq)?, rig.region()?, pool(rig)?);
        for _ in 0..2 * DEPTH {
            drop(started(a.write(pool.copy(b"given up").await, target.remote()))?);
        }
        for message in 0..3 {
            let both = [started(b.recv(pool.take().await))?, started(b.recv(pool.take().await))?];
            drop(both);
            a.send(pool.copy(&[message]).await).await?;
            check_eq!(b.recv(pool.take().await).await?.1.to_vec(), [message]);
        }
        holds(&target, 0, b"given up")?;
        drop(b);
        check_eq!(pool.available(), BUFFERS);
        Ok(())
    })
}

/// A message goes from a buffer and a part to a buffer and a part.
pub(super) fn parts<P: Provider>(rig: &Rig<'_, P>) -> Check {
    const BODY: usize = 20_000;
    on_a_runtime(rig, async |cq| {
        let ((a, b, _connections), pool) = (pair(rig, &cq)?, pool(rig)?);
        let source = rig.pd.read_only_region(pattern(1, BODY), Access::empty())?;
        let inbox = rig.pd.region(vec![0_u8; 2 * BODY], Access::empty())?;
        let (from, into) = ([source.part(..)], [inbox.part(..BODY), inbox.part(BODY..)]);
        let send = async || a.post(Request::send(pool.copy(b"head").await).with_parts(&from)).await;
        let receive = async |parts| b.recv_with_parts(pool.copy(b"room").await, parts).await;

        drop(started(b.recv(pool.take().await))?);
        check_eq!(receive(&into[..1]).await.err().map(|it| it.kind()), Some(ErrorKind::Busy));
        a.send(pool.copy(b"short").await).await?;
        check_eq!(b.recv(pool.take().await).await?.1.to_vec(), b"short");

        // The receive of a dropped future gets its message all the same, and no other's.
        drop(started(receive(&into[..1]))?);
        let second = started(receive(&into[1..]))?;
        send().await?;
        send().await?;
        let (wc, head) = second.await?;
        check_eq!((wc.byte_len(), head.to_vec()), (Some(4 + BODY as u32), b"head".to_vec()));
        drop(head);
        check!(inbox.into_memory::<Vec<u8>>()? == pattern(1, BODY).repeat(2), "other bytes came");
        Ok(())
    })
}

/// Has `end` stop a QP on which tasks wait for messages and for room, and checks that they all fail.
async fn end_under_tasks<P: Provider, K: Kind, T>(
    qp: &SharedQp<P, K>,
    pool: &SharedPool,
    end: impl FnOnce() -> Check<T>,
) -> Check<T> {
    let mut waiting = JoinSet::new();
    for _ in 0..DEPTH + 2 {
        let (qp, buffer) = (qp.clone(), pool.take().await);
        waiting.spawn(started(async move { status(qp.recv(buffer).await) })?);
    }
    // The tasks must be asleep, so that each needs waking.
    yield_now().await;
    let ended = end()?;
    check_eq!(waiting.join_all().await, [Some(Status::Flushed); DEPTH + 2]);
    check_eq!(status(qp.recv(pool.take().await).await), Some(Status::Flushed));
    Ok(ended)
}

fn close<P: Provider, K: Kind>(qp: &SharedQp<P, K>) -> Check {
    qp.close();
    Ok(())
}

pub(super) fn flushed<P: Provider>(rig: &Rig<'_, P>) -> Check {
    on_a_runtime(rig, async |cq| {
        let (pool, (a, _b, _connections)) = (pool(rig)?, pair(rig, &cq)?);
        end_under_tasks(&a, &pool, || Ok(a.flush()?)).await?;
        check_eq!(status(a.send(pool.take().await).await), Some(Status::Flushed));
        // siw tells no state under older kernels.
        check!(rig.device.is_iwarp() || a.state()? == QpState::Error, "it is {}", a.state()?);

        drop(a);

        let (c, _d, _connections) = pair(rig, &cq)?;
        end_under_tasks(&c, &pool, || close(&c)).await?;
        check_eq!(status(c.state()), Some(Status::Flushed));
        check_eq!(pool.available(), BUFFERS);
        Ok(())
    })
}

/// Another thread flushes a QP that it does not own.
pub(super) fn watchdog<P: Provider>(rig: &Rig<'_, P>) -> Check {
    on_a_runtime(rig, async |cq| {
        let new = || sized(rig.placed(rig.pd.rc_qp(cq.handle()))).create();
        let [a, _b] = connect_locally(new().or_skip()?, new()?, &Tuning::default())?;
        let (flusher, qp) = (a.0.flusher(), cq.share(a.0)?);
        let flush = || {
            let flushed = thread::scope(|scope| scope.spawn(|| flusher.flush()).join());
            Ok(flushed.map_err(|_| failure("the watchdog has panicked"))??)
        };
        check!(end_under_tasks(&qp, &pool(rig)?, flush).await?, "it has not flushed");
        qp.close();
        check!(!flush()?, "it has flushed a QP that was closed");
        Ok(())
    })
}

/// A task that does not own the CQ resets a QP, and connects it again.
pub(super) fn reset<P: Provider>(rig: &Rig<'_, P>) -> Check {
    on_a_runtime(rig, async |cq| {
        let (pool, (a, b, _connections)) = (pool(rig)?, pair(rig, &cq)?);
        let before = (a.number(), a.id(), *a.caps(), a.kernel_object().handle());
        let anew = end_under_tasks(&a, &pool, || a.reset().or_skip()).await?;
        let (a, b) = anew.connect_pair(b.reset()?)?;
        check_eq!((a.number(), a.id(), *a.caps(), a.kernel_object().handle()), before);

        let (a, b) = (cq.share(a)?, cq.share(b)?);
        let heard = started(b.recv(pool.take().await))?;
        a.send(pool.copy(b"again").await).await?;
        check_eq!(heard.await?.1.to_vec(), b"again");
        Ok(())
    })
}

/// An SRQ's receives belong to no future, and come from the CQ as a stream.
pub(super) fn shared_receives<P: Provider>(rig: &Rig<'_, P>) -> Check {
    on_a_runtime(rig, async |mut cq| {
        let (pool, mut srq) = (pool(rig)?, rig.pd.srq(4).create_safe(cq.handle()).or_skip()?);
        let builder = || rig.placed(rig.pd.rc_qp(cq.handle())).send_depth(1);
        let (client, server) = (builder().create()?, builder().safe_srq(srq.handle()).create()?);
        let [client, server] = connect_locally(client, server, &Tuning::default())?;
        let (sender, receiver) = (cq.share(client.0)?, cq.share(server.0)?);
        for id in 0..10 {
            srq.post(pool.take().await)?;
            sender.send(pool.copy(&pattern(id, 100)).await).await?;
            let next = poll_fn(|task| Pin::new(&mut cq).poll_next(task)).await;
            let (outcome, message) = next.ok_or_else(|| failure("the stream has ended"))??;
            check_eq!(outcome?.qp_num(), receiver.number());
            check!(*message == pattern(id, 100), "message {id} came as {message:?}");
        }
        Ok(())
    })
}

pub(super) fn datagrams<P: Provider>(rig: &Rig<'_, P>) -> Check {
    among_datagrams::<P, Ud>(rig, GRH, |cq| rig.pd.ud_qp(cq, QKEY))
}

/// Many tasks send at once, and each message reaches one future, in any order. A received buffer
/// starts with `header` bytes.
pub(super) fn among_datagrams<P: Provider, K: Datagram>(
    rig: &Rig<'_, P>,
    header: usize,
    builder: impl Fn(CqHandle<P, Safe>) -> QpBuilder<P, K, Safe> + Sync,
) -> Check {
    on_a_runtime(rig, async |cq| {
        let new = || sized(rig.placed(builder(cq.handle()))).create();
        let (a, b, pool) = (new().or_skip()?.activate()?, new()?.activate()?, pool(rig)?);
        let peer = b.endpoint()?;
        let (a, b) = (cq.share(a)?, cq.share(b)?);
        let ah = rig.pd.create_ah(&a.route_to(&peer.address)?)?;
        let to = Destination { ah: &ah, qp_num: peer.qp_num, qkey: QKEY };
        for ids in (0..8).map(|round| round * DEPTH as u8..(round + 1) * DEPTH as u8) {
            let (mut receives, mut sends, mut heard) = (Vec::new(), Vec::new(), Vec::new());
            for id in ids.clone() {
                receives.push(started(b.recv(pool.take().await))?);
                let message = pool.copy(&[id]).await.with_wr_id(id.into());
                sends.push((id, started(a.post(Request::send(message).to(to)))?));
            }
            for ((id, send), receive) in sends.into_iter().zip(receives) {
                check_eq!(send.await?.0.wr_id(), id.into());
                heard.extend_from_slice(&receive.await?.1[header..]);
            }
            heard.sort_unstable();
            check_eq!(heard, Vec::from_iter(ids));
        }
        end_under_tasks(&b, &pool, || close(&b)).await?;
        end_under_tasks(&a, &pool, || Ok(a.flush()?)).await?;
        drop(a);
        check_eq!(pool.available(), BUFFERS);
        Ok(())
    })
}
