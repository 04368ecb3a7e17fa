//! The ring kit's types keep the auto traits that they were released with. They are hidden, so
//! rustdoc does not list those, and `tests/promises` cannot see them. This file need only compile.
#![allow(dead_code)]

use std::panic::{RefUnwindSafe, UnwindSafe};

use verbs_core::provider::*;

fn has_all<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}

fn is_unpin_and_unwind_safe<T: Unpin + UnwindSafe + RefUnwindSafe>() {}

fn plain_types() {
    has_all::<(BlueFlame, ClockPage, Ledger, Record, RecordPool, Register64, WorkRing)>();
}

fn receive_queues<S: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {
    has_all::<(LinkedSrq<S>, RecvRing<S>, SrqSlots<S>)>();
}

fn completion_queues<F>()
where
    F: CqeFormat<Cqe: RefUnwindSafe, Link: RefUnwindSafe> + Unpin + UnwindSafe + RefUnwindSafe,
{
    is_unpin_and_unwind_safe::<(CompletionRing<F>, Written<'static, F>)>();
}
