//! The least provider that will do: a [`Ledger`] for each QP, a [`QpTable`] for each CQ, and a
//! device that completes a send as it is rung and reuses a QP's number at once.

use std::collections::{BTreeSet, VecDeque};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::rings::Null;
use crate::contract::*;
use crate::kernel::DeviceInfo;
use crate::kernel::transport::Mapping;
use crate::objects::{Device, Pd};
use crate::ring_kit::{Ledger, WorkRing};
use crate::values::fields::Selection;
use crate::values::shared::{Mutex, lock};
use crate::values::*;

pub(super) fn pd() -> Pd<Card> {
    // SAFETY: the card goes by none of it.
    let info = unsafe { DeviceInfo::new("card", None, 0, Arc::new(Null)) };
    Device::open(&info).unwrap().alloc_pd().unwrap()
}

/// How many regions are registered. loom does not see the count, so asking orders nothing.
pub(super) fn regions(pd: &Pd<Card>) -> u32 {
    pd.device().provider().1.load(Ordering::Relaxed)
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) qps: BTreeSet<u32>,
    pub(super) cqs: u32,
    /// The QP and the index of each entry in the one CQ.
    entries: VecDeque<(u32, u32)>,
}

/// Its queues, and its count of [`regions`].
#[derive(Clone, Debug, Default)]
pub(super) struct Card(pub(super) Arc<Mutex<State>>, Arc<AtomicU32>);

impl Control for Card {
    fn name(&self) -> &'static str {
        "card"
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        let rest = DeviceAttr { max_mr_size: 4096, ..Default::default() };
        Ok(DeviceAttr { ports: 1, max_cqe: 64, max_qp_wr: 2, max_sge: 1, ..rest })
    }

    fn query_port(&self, _: u8) -> Result<PortAttr> {
        Ok(PortAttr { state: PortState::Active, ..PortAttr::decode(&Default::default()) })
    }

    fn dma_memory(&self, size: usize) -> Result<Mapping> {
        Ok(Mapping::private(size, true).unwrap())
    }

    fn alloc_pd(&self) -> Result<PdId> {
        Ok(PdId::new(0, 0))
    }

    fn register(&self, _: &MrSpec<'_>) -> Result<Keys> {
        self.1.fetch_add(1, Ordering::Relaxed);
        Ok(Keys { handle: 0, lkey: 0, rkey: 0 })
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
            ObjectKind::Mr => assert_ne!(self.1.fetch_sub(1, Ordering::Relaxed), 0),
            _ => {}
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct Poller(Card, QpTable<Ledger>);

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
pub(super) struct Poster {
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
        let recv = Some(self.clone());
        Ok(NewQp { handle: number, number, caps: spec.caps, send, recv, memory: None })
    }
}
