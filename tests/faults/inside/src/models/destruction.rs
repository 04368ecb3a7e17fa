//! A QP is dropped while its CQ is polled or dropped, through verbs-core's public types.

use super::card::{self, Card};
use super::pool::assert_whole;
use super::{check, spawn};
use crate::objects::{Cq, CqHandle, Pd, Qp};
use crate::safe;
use crate::values::kind::Ud;
use crate::values::shared::lock;
use crate::values::{Destination, Request, Route};

fn open() -> (Pd<Card>, Cq<Card>) {
    let pd = card::pd();
    let cq = pd.device().cq(2).create().unwrap();
    (pd, cq)
}

/// A new QP that has sent one request.
fn sender(pd: &Pd<Card>, cq: CqHandle<Card>, wr_id: u64) -> Qp<Card, Ud> {
    let builder = pd.ud_qp(cq, 0).send_depth(1).recv_depth(1);
    let mut qp = builder.create().unwrap().activate().unwrap();
    let ah = pd.create_ah(&Route::new(1, 1, None)).unwrap();
    let request = Request::send(wr_id, &[]).to(Destination { ah: &ah, qp_num: 0, qkey: 0 });
    // SAFETY: it names no memory.
    unsafe { qp.send_queue().post(request) }.unwrap();
    qp
}

#[test]
fn a_new_qp_gets_its_own_completion_and_none_of_a_dropped_one() {
    fn model() {
        let (pd, mut cq) = open();
        let (card, handle) = (pd.device().provider().clone(), cq.handle());
        let old = sender(&pd, cq.handle(), 10);
        let poster = spawn(move || {
            drop(old);
            sender(&pd, handle, 20)
        });
        let mut poll = || {
            let mut polled = None;
            cq.poll(1, |entry| polled = Some(entry.unwrap().wr_id())).unwrap();
            polled
        };
        let meanwhile = [poll(), poll()];
        let new = poster.join().unwrap();
        let afterwards = [poll(), poll()];

        assert!(!afterwards.contains(&Some(10)), "a completion outlived its QP");
        let all = Vec::from_iter(meanwhile.into_iter().chain(afterwards).flatten());
        assert!(all == [20] || all == [10, 20], "{all:?}");
        let left = lock(&card.0).qps.clone();
        assert_eq!(left, [new.number()].into(), "the old QP is destroyed");
    }
    check(model, &[]);
}

#[test]
fn a_qp_that_is_dropped_while_another_is_purged_is_not_overlooked() {
    fn model() {
        let (pd, mut cq) = open();
        let [first, second] = [10, 20].map(|wr_id| sender(&pd, cq.handle(), wr_id));
        drop(first);
        let dropper = spawn(move || drop(second));
        cq.poll(1, |entry| assert_eq!(entry.unwrap().wr_id(), 20)).unwrap();
        dropper.join().unwrap();
        assert_eq!(cq.poll(1, |_| ()), Ok(0), "a completion outlived its QP");
        let left = lock(&pd.device().provider().0).qps.len();
        assert_eq!(left, 0);
    }
    check(model, &[]);
}

#[test]
fn two_qps_and_their_cq_are_destroyed_in_whichever_order_they_are_dropped() {
    /// A handle that is left keeps the CQ, and none of its QPs.
    fn model(keeps_handle: bool) {
        let (pd, mut cq) = open();
        let _handle = keeps_handle.then(|| cq.handle());
        let qps = [10, 20].map(|wr_id| sender(&pd, cq.handle(), wr_id));
        let threads = qps.map(|qp| spawn(move || drop(qp)));
        cq.poll(1, |_| ()).unwrap();
        drop(cq);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let state = lock(&pd.device().provider().0);
        let left = (state.qps.len(), state.cqs);
        drop(state);
        assert_eq!(left, (0, keeps_handle.into()));
    }
    check(|| model(false), &[]);
    check(|| model(true), &[]);
}

#[test]
fn a_dropped_qps_buffer_is_either_polled_or_released() {
    fn model() {
        let pd = card::pd();
        let mut cq = pd.device().cq(2).safe().create().unwrap();
        let mut pool = pd.pool(1, 1).unwrap();
        let builder = pd.ud_qp(cq.handle(), 0).send_depth(1).recv_depth(1);
        let mut qp = builder.create().unwrap().activate().unwrap();
        let ah = pd.create_ah(&Route::new(1, 1, None)).unwrap();
        let request = safe::Request::send(pool.copy(&[1]).unwrap());
        qp.send_queue().post(request.to(Destination { ah: &ah, qp_num: 0, qkey: 0 })).unwrap();

        let dropper = spawn(move || drop(qp));
        let polled = cq.poll(1, |_, mut buffer| buffer.set_len(0)).unwrap();
        if polled == 0 && pool.available() == 1 {
            let left = lock(&pd.device().provider().0).qps.len();
            assert_eq!(left, 0, "the buffer is back while its QP exists");
        }
        dropper.join().unwrap();
        assert_eq!(cq.poll(1, |_, _| ()), Ok(0), "a completion outlived its QP");
        assert_whole(&mut pool, 1);
    }
    check(model, &[]);
}
