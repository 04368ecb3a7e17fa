//! The provider of the echo card, whose RC QPs reach only each other. The card is make-believe:
//! `card.rs` plays it.

mod card;
mod control;
mod queues;

pub mod abi {
    include!(concat!(env!("OUT_DIR"), "/abi.rs"));
}

use std::io;
use std::sync::Arc;

use verbs_core::provider::*;
use verbs_core::transport::{Node, Transport};
use verbs_core::{DeviceInfo, Error, QpType, Result};

use crate::card::Card;
use crate::queues::{Cq, WorkQueue};

/// A kernel's driver would have its number in `rdma_driver_id`.
const DRIVER_ID: u32 = 0xec40;

/// An open echo card.
#[derive(Debug)]
pub struct Echo {
    card: Card,
}

/// What only this vendor's QPs have.
#[derive(Debug, Default)]
pub struct QpOptions {
    /// Every request has a completion, even if it is posted as unsignaled.
    pub signal_all: bool,
}

impl Echo {
    /// How often a send queue's doorbell was rung.
    pub fn doorbells(&self) -> u64 {
        self.card.lock().doorbells
    }
}

// SAFETY: a descriptor has room for the limits that are reported, and the card owns its queues.
unsafe impl Provider for Echo {
    type Cq = Cq;
    type CqLink = ();
    type SendQueue = WorkQueue;
    type RecvQueue = WorkQueue;
    type Srq = WorkQueue;
    type SrqLink = ();
    type CqOptions = ();
    type QpOptions = QpOptions;

    fn claims(info: &DeviceInfo) -> bool {
        info.driver_id() == Some(DRIVER_ID)
    }

    fn open(_: &DeviceInfo) -> Result<Self> {
        Ok(Self { card: Card::default() })
    }

    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.clone()
    }

    fn create_cq(&self, spec: &CqSpec<'_>, (): &()) -> Result<NewCq<Cq, ()>> {
        let handle = self.card.lock().create_cq();
        let engine = Cq { card: self.card.clone(), handle };
        Ok(NewCq::new(handle, spec.entries, engine, ()))
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        _: QpLinks<'_, (), ()>,
        options: &QpOptions,
    ) -> Result<NewQp<WorkQueue, WorkQueue>> {
        if spec.qp_type != QpType::Rc {
            return Err(Error::unsupported("create a QP", "the card has only RC"));
        }
        let mut caps = spec.caps;
        (caps.max_send_sge, caps.max_recv_sge) = (abi::ECHO_MAX_SGE as _, abi::ECHO_MAX_SGE as _);
        caps.max_inline_data = abi::ECHO_MAX_INLINE as _;
        if spec.caps.max_inline_data > caps.max_inline_data {
            return Err(spec.caps.beyond(&caps));
        }
        let number = self.card.lock().create_qp(spec.pd.handle, [spec.send_cq, spec.recv_cq]);
        let signal_all = options.signal_all;
        let queue = |depth| WorkQueue { card: self.card.clone(), number, depth, signal_all };
        let (send, recv) = (queue(caps.max_send_wr), Some(queue(caps.max_recv_wr)));
        Ok(NewQp::new(number, number, caps, send, recv))
    }
}

/// What discovery would say of the card, if the kernel knew of it.
pub fn device_info() -> DeviceInfo {
    #[derive(Debug)]
    struct NoKernel;

    impl Node for NoKernel {
        fn open(&self) -> io::Result<Box<dyn Transport>> {
            Err(io::ErrorKind::Unsupported.into())
        }

        fn attribute(&self, _: &str) -> io::Result<String> {
            Err(io::ErrorKind::NotFound.into())
        }
    }

    // SAFETY: that is the card's driver and version.
    unsafe { DeviceInfo::new("echo0", Some(DRIVER_ID), 1, Arc::new(NoKernel)) }
}
