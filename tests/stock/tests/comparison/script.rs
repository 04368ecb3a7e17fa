//! What both stacks are asked to do, and what they answer, in the terms of neither.

use std::ops::Range;

use verbs_core::{Access, Opcode, QpType, Remote, Route, Sge, Status, WcFlags};

pub(crate) const QPS: usize = 10;
pub(crate) const CQS: usize = 3;
pub(crate) const QKEY: u32 = 0x1122_3344;
pub(crate) const SRQ_DEPTH: u32 = 50;
pub(crate) const SRQ_SGES: u32 = 3;
/// What raw packet QPs listen to.
pub(crate) const MAC: [u8; 6] = [2, 0x11, 0x22, 0x33, 0x44, 0x55];

#[derive(Clone, Copy, Debug)]
pub(crate) struct CqPlan {
    pub(crate) entries: u32,
    pub(crate) fields: WcFlags,
    /// Whether stock polls with `ibv_poll_cq`, and we with the general routine.
    pub(crate) general: bool,
    /// Whether entries have 128 bytes.
    pub(crate) wide: bool,
    /// Whether it has the completion channel.
    pub(crate) events: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct QpPlan {
    pub(crate) kind: QpType,
    pub(crate) port: u8,
    pub(crate) send_cq: usize,
    pub(crate) recv_cq: usize,
    pub(crate) srq: bool,
    pub(crate) send_depth: u32,
    pub(crate) recv_depth: u32,
    pub(crate) send_sges: u32,
    pub(crate) recv_sges: u32,
    pub(crate) inline: u32,
    pub(crate) tso_header: u16,
    pub(crate) inline_receive: u32,
    pub(crate) inline_responses: bool,
    pub(crate) psn: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    pub(crate) qp_num: u32,
    pub(crate) psn: u32,
    pub(crate) route: Route,
    pub(crate) rnr_retries: u8,
}

#[derive(Clone, Debug)]
pub(crate) enum Verb {
    Send,
    SendWithImm(u32),
    SendWithInvalidate(u32),
    Write(Remote),
    WriteWithImm(Remote, u32),
    Read(Remote),
    CompareSwap(Remote, u64, u64),
    FetchAdd(Remote, u64),
    Bind { rkey: u32, range: Range<usize>, access: Access },
    Invalidate(u32),
    Tso { header: Vec<u8>, mss: u16 },
}

#[derive(Clone, Debug)]
pub(crate) struct Send {
    pub(crate) wr_id: u64,
    pub(crate) verb: Verb,
    pub(crate) sges: Vec<Sge>,
    /// Sent in place of the SGEs.
    pub(crate) inline: Option<Vec<u8>>,
    pub(crate) signaled: bool,
    pub(crate) solicited: bool,
    pub(crate) fenced: bool,
    pub(crate) checksum: bool,
    /// The address handle, the QP and its key.
    pub(crate) to: Option<(usize, u32, u32)>,
}

/// QPs and CQs go by their slot.
#[derive(Clone, Debug)]
pub(crate) enum Op {
    CreateAh(Route),
    /// Replaces the CQ in that slot.
    CreateCq(usize, CqPlan),
    ResizeCq(usize, u32),
    Arm {
        cq: usize,
        solicited_only: bool,
    },
    Poll {
        cq: usize,
        max: usize,
    },
    /// Also makes its memory window if the device has those, and takes it to INIT.
    CreateQp(usize, QpPlan),
    Connect(usize, Peer),
    Flush(usize),
    /// Takes it to INIT again.
    Reset(usize),
    DestroyQp(usize),
    Send(usize, Vec<Send>),
    /// To a QP, or to the SRQ.
    Receive(Option<usize>, Vec<(u64, Vec<Sge>)>),
    ArmSrq(u32),
    ReadEvents,
    /// Also converts a time so many ticks ago.
    ReadClock(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Source {
    pub(crate) has_grh: bool,
    pub(crate) checksum_ok: bool,
    pub(crate) qp_num: Option<u32>,
    pub(crate) lid: Option<u16>,
    pub(crate) sl: Option<u8>,
    pub(crate) path_bits: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Success {
    pub(crate) opcode: Opcode,
    pub(crate) byte_len: Option<u32>,
    pub(crate) imm: Option<u32>,
    pub(crate) invalidated: Option<u32>,
    pub(crate) timestamp: Option<u64>,
    pub(crate) source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Completion {
    pub(crate) wr_id: u64,
    pub(crate) qp_num: Option<u32>,
    pub(crate) result: Result<Success, (Status, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NewQp {
    pub(crate) number: u32,
    pub(crate) window_key: u32,
    pub(crate) inline: u32,
    pub(crate) send_depth: u32,
    pub(crate) recv_depth: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Done,
    Created(NewQp),
    /// How many requests were posted before the queue was full.
    Posted(usize),
    Polled(Vec<Completion>),
    /// The CQs that fired, and the kinds of the asynchronous events.
    Events(Vec<usize>, Vec<u32>),
    Clock {
        ticks: u64,
        wall_nanoseconds: u64,
    },
}

/// A verbs library with an open device, a PD, one region, a completion channel and, if the
/// device has those, an SRQ.
pub(crate) trait Stack {
    /// The region's local and remote key.
    fn keys(&self) -> (u32, u32);

    fn run(&mut self, op: &Op) -> Answer;
}
