//! What a provider implements, and the tools that providers share.
//!
//! A [`Provider`] is an open device. Its [`Control`] half serves the control path through dynamic
//! calls, and a provider with a kernel driver gets nearly all of it from [`Uverbs`]. Its queues
//! implement [`SendEngine`], [`RecvEngine`] and [`CqEngine`], and are inlined into their callers.
//! verbs-core checks arguments, orders destruction and picks poll variants, so that a provider only
//! has to encode and decode.

pub use crate::contract::{
    Backlog, Control, CqEngine, Decoded, NewAh, NewCq, NewQp, NewSrq, Operations, Posted, Provider,
    QpLinks, QpProfile, QpTable, QpTableHandle, RecvEngine, SendEngine, SendProfile, barrier,
    purge, write_block,
};
pub use crate::kernel::{Method, Neighbour, Uverbs, Vendor};
// The first release had the ring kit at these paths.
#[doc(hidden)]
pub use crate::ring_kit::{
    BlueFlame, ClockPage, CompletionRing, CqeFormat, Ledger, LinkedSrq, Record, RecordPool,
    RecvRing, Register64, ScatterFormat, SrqSlots, WorkRing, Written, check_lengths, usual_lengths,
};
pub use crate::values::{
    AddressVector, Addressing, Apart, CqSpec, Entry, EntryFlags, Hold, Keys, MrChange, MrSource,
    MrSpec, ObjectKind, Operation, PdId, QpAttributes, QpChange, QpSpec, SendFlags, SrqSpec,
    TargetSpec,
};
