//! Events, and the descriptor that is readable while one waits.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytemuck::{bytes_of, bytes_of_mut};
use rustix::io::{Errno, read, write};

use super::identifier::Offer;
use crate::uapi::{rdma_ucm_conn_param, rdma_ucm_event_resp};

/// The kernel's numbers for events, which no header of the uAPI declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    AddressResolved = 0,
    AddressError = 1,
    RouteResolved = 2,
    Request = 4,
    Response = 5,
    Unreachable = 7,
    Rejected = 8,
    Established = 9,
    Disconnected = 10,
    DeviceRemoved = 11,
    LingeringOver = 15,
}

pub(super) struct Event {
    pub(super) kind: Kind,
    /// The identifier that it is for.
    pub(super) addressee: u32,
    pub(super) owner: u64,
    /// The one that it is about, which for a request is new.
    pub(super) id: u32,
    pub(super) status: i32,
    pub(super) offer: Offer,
    pub(super) private_data: Vec<u8>,
}

impl Event {
    pub(super) fn new(kind: Kind) -> Self {
        let (offer, private_data) = Default::default();
        Self { kind, addressee: 0, owner: 0, id: 0, status: 0, offer, private_data }
    }

    pub(super) fn failed(kind: Kind, errno: Errno) -> Self {
        Self { status: -errno.raw_os_error(), ..Self::new(kind) }
    }

    pub(super) fn encode(&self) -> rdma_ucm_event_resp {
        let Self { owner: uid, id, offer, ref private_data, .. } = *self;
        let mut peer = rdma_ucm_conn_param {
            qp_num: offer.qp_num,
            // These two are from the reader's point of view.
            responder_resources: offer.reads_issued,
            initiator_depth: offer.reads_served,
            retry_count: offer.retries,
            rnr_retry_count: offer.rnr_retries,
            srq: offer.has_srq.into(),
            flow_control: offer.flow_control.into(),
            private_data_len: private_data.len() as u8,
            ..Default::default()
        };
        peer.private_data[..private_data.len()].copy_from_slice(private_data);
        let (event, status) = (self.kind as u32, self.status.cast_unsigned());
        let mut reply = rdma_ucm_event_resp { uid, id, event, status, ..Default::default() };
        bytes_of_mut(&mut reply.param)[..size_of_val(&peer)].copy_from_slice(bytes_of(&peer));
        reply
    }
}

/// The unread events of one file.
pub(super) struct Inbox {
    /// An eventfd that does not block.
    bell: Arc<OwnedFd>,
    events: VecDeque<Event>,
}

impl Inbox {
    pub(super) fn new(bell: Arc<OwnedFd>) -> Self {
        Self { bell, events: VecDeque::new() }
    }

    /// Each event rings anew, for those who wait for an edge.
    pub(super) fn push(&mut self, event: Event) {
        self.events.push_back(event);
        write(&self.bell, &1_u64.to_ne_bytes()).expect("an eventfd counts further than that");
    }

    pub(super) fn pop(&mut self) -> Option<Event> {
        self.events.pop_front().inspect(|_| self.hush_if_empty())
    }

    pub(super) fn take_all(&mut self, wanted: impl Fn(&Event) -> bool) -> VecDeque<Event> {
        let taken;
        (taken, self.events) = self.events.drain(..).partition(wanted);
        self.hush_if_empty();
        taken
    }

    pub(super) fn count_for(&self, addressee: u32) -> usize {
        self.events.iter().filter(|event| event.addressee == addressee).count()
    }

    fn hush_if_empty(&self) {
        if self.events.is_empty() {
            // It fails only if it is silent already.
            let _ = read(&self.bell, &mut [0; 8]);
        }
    }
}
