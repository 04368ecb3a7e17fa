//! A QP is dropped while its CQ is polled or dropped, through verbs-core's public types.
//!
//! The provider is the least that will do: a [`Ledger`] for each QP, a [`QpTable`] for each CQ, and
//! a device that completes a send as it is rung and reuses a QP's number at once.

use std::collections::{BTreeSet, VecDeque};
use std::ptr::NonNull;
use std::sync::Arc;

use super::rings::Null;
use super::{check, spawn};
use crate::fields::Selection;
use crate::kind::Ud;
use crate::loomed::{Mutex, lock};
use crate::provider::*;
use crate::*;

#[derive(Debug, Default)]
struct State {
    qps: BTreeSet<u32>,
    cqs: u32,
    /// The QP and the index of each entry in the one CQ.
    entries: VecDeque<(u32, u32)>,
}

#[derive(Clone, Debug, Default)]
struct Card(Arc<Mutex<State>>);

impl Control for Card {
    fn name(&self) -> &'static str {
        "card"
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        Ok(DeviceAttr { ports: 1, max_cqe: 64, max_qp_wr: 2, max_sge: 1, ..Default::default() })
    }

    fn query_port(&self, _: u8) -> Result<PortAttr> {
        Ok(PortAttr { state: PortState::Active, ..PortAttr::decode(&Default::default()) })
    }

    fn alloc_pd(&self) -> Result<PdId> {
        Ok(PdId::new(0, 0))
    }

    fn create_ah(&self, _: PdId, _: &Route) -> Result<NewAh> {
        Ok(NewAh { handle: None, vector: AddressVector::new(&()) })
    }

    fn modify_qp(&self, _: u32, _: &QpChange) -> Result<()> {
        Ok(())
    }

    unsafe fn destroy(&self, kind: ObjectKind, handle: u32) -> Result<()> {
        match kind {
            ObjectKind::Qp => assert!(lock(&self.0).qps.remove(&handle)),
            ObjectKind::Cq => {
                let mut state = lock(&self.0);
                assert!(state.qps.is_empty(), "the CQ goes before its QP");
                state.cqs -= 1;
            }
            _ => {}
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Poller(Card, QpTable<Ledger>);

impl CqEngine for Poller {
    fn poll(
        &mut self,
        _: impl Selection,
        _: usize,
        mut deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        let Some((qp_num, index)) = lock(&self.0.0).entries.pop_front() else { return Ok(0) };
        let ledger = self.1.get(qp_num).ok_or(PollError::UnknownQp(qp_num))?;
        deliver(Ok(Entry::new(ledger.retire(index), Opcode::Send)));
        Ok(1)
    }

    fn purge(&mut self, qp_num: u32, _: bool) {
        lock(&self.0.0).entries.retain(|entry| entry.0 != qp_num);
        self.1.remove(qp_num);
    }

    fn arm(&mut self, _: bool, _: u32) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
struct Poster {
    card: Card,
    qp_num: u32,
    ring: WorkRing,
}

/// Each QP sends once.
impl SendEngine for Poster {
    unsafe fn post(&mut self, _: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        self.ring.claim(0, request.wr_id);
        Ok(Posted(0))
    }

    unsafe fn ring(&mut self, _: Option<Posted>) -> Result<(), PostError> {
        lock(&self.card.0).entries.push_back((self.qp_num, 0));
        Ok(())
    }
}

impl RecvEngine for Card {
    unsafe fn post(&mut self, _: u64, _: &[Sge]) -> Result<(), PostError> {
        Err(PostError::Unsupported)
    }
}

// SAFETY: it touches no memory of its users.
unsafe impl Provider for Card {
    type Cq = Poller;
    type CqLink = QpTableHandle<Ledger>;
    type SendQueue = Poster;
    type RecvQueue = Self;
    type Srq = Self;
    type SrqLink = ();
    type CqOptions = ();
    type QpOptions = ();

    fn claims(_: &DeviceInfo) -> bool {
        true
    }

    fn open(_: &DeviceInfo) -> Result<Self> {
        Ok(Self::default())
    }

    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.clone()
    }

    fn create_cq(&self, spec: &CqSpec<'_>, (): &()) -> Result<NewCq<Poller, Self::CqLink>> {
        lock(&self.0).cqs += 1;
        let (table, link) = QpTable::new();
        let engine = Poller(self.clone(), table);
        Ok(NewCq { handle: 0, entries: spec.entries, engine, link, memory: None })
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Self::CqLink, ()>,
        (): &(),
    ) -> Result<NewQp<Poster, Self>> {
        let number = {
            let mut state = lock(&self.0);
            (1..).find(|&number| state.qps.insert(number)).unwrap()
        };
        let ledger = Arc::new(Ledger::new(1));
        links.send_cq.attach(number, &ledger);
        // SAFETY: slots of no bytes need no memory.
        let ring = unsafe { WorkRing::new(NonNull::dangling(), 0, &ledger) };
        let send = Poster { card: self.clone(), qp_num: number, ring };
        Ok(NewQp { handle: number, number, caps: spec.caps, send, recv: None, memory: None })
    }
}

fn open() -> (Pd<Card>, Cq<Card>) {
    // SAFETY: the card goes by none of it.
    let info = unsafe { DeviceInfo::new("card", None, 0, Arc::new(Null)) };
    let device = Device::<Card>::open(&info).unwrap();
    (device.alloc_pd().unwrap(), device.cq(2).create().unwrap())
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
