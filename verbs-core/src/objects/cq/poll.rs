//! Polling. Each provider has one poll routine, which is specialised here for a set of fields.

use std::{fmt, slice};

use super::{BURST, Cq, CqHandle};
use crate::contract::{CqEngine, Provider};
use crate::objects::Level;
use crate::values::fields::{ByteLen, Fields, Imm, QpNum, Selection, Standard, Timestamp};
use crate::values::{Completion, Entry, Failure, PollError, Slot, WcFlags};

/// The routine with which a CQ is polled, which [`Cq::variant`](crate::Cq::variant) returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PollVariant {
    /// Compiled into the caller, for exactly these fields.
    Typed(WcFlags),
    /// Compiled for these fields, which cover the ones that were asked for at run time.
    Precompiled(WcFlags),
    /// Tests each field's flag at each entry.
    General,
}

impl fmt::Display for PollVariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Typed(fields) => write!(f, "typed ({fields})"),
            Self::Precompiled(fields) => write!(f, "precompiled ({fields})"),
            Self::General => write!(f, "general"),
        }
    }
}

macro_rules! precompiled {
    ($($fields:ty;)*) => {
        impl PollVariant {
            pub(super) fn narrowest(wanted: WcFlags) -> Self {
                let covering = [$(<$fields>::FLAGS),*].into_iter().filter(|set| set.contains(wanted));
                covering.min_by_key(|set| set.bits().count_ones()).map_or(Self::General, Self::Precompiled)
            }
        }

        impl<P: Provider, F: Selection> Cq<P, F> {
            /// One jump for the whole batch, to the routine that creation chose.
            #[inline(always)]
            fn dispatch(&mut self, max: usize, sink: impl Sink<F>) -> Result<usize, PollError> {
                match self.variant {
                    $(PollVariant::Precompiled(<$fields>::FLAGS) => {
                        self.routine(<$fields>::default(), max, sink)
                    })*
                    _ => self.routine(self.fields.flags(), max, sink),
                }
            }
        }
    };
}

precompiled! {
    ();
    ByteLen;
    Timestamp;
    (ByteLen, Imm);
    (ByteLen, QpNum);
    (ByteLen, QpNum, Timestamp);
    Standard;
}

/// Where completions go.
trait Sink<F> {
    fn accept(&mut self, fields: F, decoded: impl Selection, entry: Result<Entry, Failure>);
}

struct Call<C>(C);

impl<F: Selection, C: FnMut(Result<&Completion<F>, Failure>)> Sink<F> for Call<C> {
    #[inline(always)]
    fn accept(&mut self, fields: F, _: impl Selection, entry: Result<Entry, Failure>) {
        match entry {
            Ok(entry) => (self.0)(Ok(&Completion::new(entry, fields))),
            Err(failure) => (self.0)(Err(failure)),
        }
    }
}

impl<F: Selection> Sink<F> for slice::IterMut<'_, Slot<F>> {
    #[inline(always)]
    #[allow(unsafe_code)] // A check here costs each entry two instructions and a register.
    fn accept(&mut self, fields: F, decoded: impl Selection, entry: Result<Entry, Failure>) {
        // SAFETY: `poll_into` asks for no more entries than there are slots, and a `Provider`
        // promises that its engine delivers no more than it is asked for.
        unsafe { self.next().unwrap_unchecked() }.fill(fields, decoded, entry);
    }
}

impl<P: Provider, F: Selection> Cq<P, F> {
    /// Calls `each` on up to `max` completions, oldest first, and returns how many there were. It
    /// does not wait. A request that failed reaches `each` as a [`Failure`].
    ///
    /// `each` may post. If it panics, the completion that it was given counts as delivered.
    ///
    /// It corresponds to `ibv_start_poll`, `ibv_next_poll` and `ibv_end_poll` in C.
    ///
    /// # Errors
    ///
    /// A [`PollError`] if the device wrote an entry that makes no sense. That entry is skipped, and
    /// no completion is delivered by the same call.
    #[inline(always)]
    #[doc(alias = "ibv_start_poll")]
    #[doc(alias = "ibv_next_poll")]
    #[doc(alias = "ibv_end_poll")]
    pub fn poll(
        &mut self,
        max: usize,
        each: impl FnMut(Result<&Completion<F>, Failure>),
    ) -> Result<usize, PollError> {
        self.poll_to(max, Call(each))
    }

    /// Fills the start of `slots` with completions, oldest first, and returns how many there were.
    /// It does not wait.
    ///
    /// It corresponds to `ibv_poll_cq` in C.
    ///
    /// # Errors
    ///
    /// The same as [`poll`](Self::poll).
    #[inline(always)]
    #[doc(alias = "ibv_poll_cq")]
    pub fn poll_into(&mut self, slots: &mut [Slot<F>]) -> Result<usize, PollError> {
        self.poll_to(slots.len(), slots.iter_mut())
    }

    #[inline(always)]
    fn poll_to(&mut self, max: usize, mut sink: impl Sink<F>) -> Result<usize, PollError> {
        if self.handle.shared.needs_attention() && self.attend()? {
            let fields = self.fields;
            return Ok(self.deliver_flushed(
                max,
                #[inline(always)]
                move |_, failure| sink.accept(fields, fields, failure),
            ));
        }
        if const { F::FIXED } {
            self.fill(self.fields, max, sink)
        } else {
            self.dispatch(max, sink)
        }
    }

    #[inline(never)]
    fn routine(
        &mut self,
        decoded: impl Selection,
        max: usize,
        sink: impl Sink<F>,
    ) -> Result<usize, PollError> {
        self.fill(decoded, max, sink)
    }

    #[inline(always)]
    fn fill(
        &mut self,
        decoded: impl Selection,
        max: usize,
        mut sink: impl Sink<F>,
    ) -> Result<usize, PollError> {
        let fields = self.fields;
        self.drain(
            decoded,
            max,
            #[inline(always)]
            |_, entry| sink.accept(fields, decoded, entry),
        )
    }
}

impl<P: Provider, F, L: Level> Cq<P, F, L> {
    /// A whole poll for a level that looks at the entries itself.
    #[inline(always)]
    pub(crate) fn poll_entries(
        &mut self,
        decoded: impl Selection,
        max: usize,
        each: impl FnMut(&CqHandle<P, L>, Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        if self.handle.shared.needs_attention() && self.attend()? {
            return Ok(self.deliver_flushed(max, each));
        }
        self.drain(decoded, max, each)
    }

    /// Delivers the SRQ receives that dropped or reset QPs had taken. It calls nothing but `each`, so that
    /// it costs a poll no saved register.
    #[inline(always)]
    fn deliver_flushed(
        &mut self,
        max: usize,
        mut each: impl FnMut(&CqHandle<P, L>, Result<Entry, Failure>),
    ) -> usize {
        let mut count = 0;
        while count < max
            && let Some(failure) = self.flushed.waiting.pop_front()
        {
            each(&self.handle, Err(failure));
            count += 1;
        }
        count
    }

    #[inline(always)]
    fn drain(
        &mut self,
        decoded: impl Selection,
        max: usize,
        mut each: impl FnMut(&CqHandle<P, L>, Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        let mut total = 0;
        loop {
            let burst = (max - total).min(BURST as usize);
            let polled = self.engine.poll_declared(
                decoded,
                burst,
                #[inline(always)]
                |entry| each(&self.handle, entry),
            );
            match polled {
                Ok(count) if max > BURST as usize && count == BURST as usize => total += count,
                Ok(count) => return Ok(total + count),
                Err(error) if total == 0 => return Err(error),
                Err(error) => {
                    self.handle.shared.defer(error);
                    return Ok(total);
                }
            }
        }
    }

    /// Says whether flushed receives are waiting.
    #[cold]
    #[inline(never)]
    fn attend(&mut self) -> Result<bool, PollError> {
        let has_flushed = self.purge_retired();
        self.handle.shared.take_deferred().map_or(Ok(has_flushed), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_narrowest_covering_variant_is_chosen() {
        let chosen = |flags| PollVariant::narrowest(flags).to_string();
        assert_eq!(chosen(WcFlags::empty()), "precompiled (none)");
        assert_eq!(chosen(WcFlags::IMM), "precompiled (byte_len+imm)");
        assert_eq!(chosen(WcFlags::QP_NUM), "precompiled (byte_len+qp_num)");
        assert_eq!(chosen(WcFlags::TIMESTAMP), "precompiled (timestamp)");
        assert_eq!(
            chosen(WcFlags::BYTE_LEN | WcFlags::TIMESTAMP),
            "precompiled (byte_len+qp_num+timestamp)"
        );
        assert_eq!(chosen(WcFlags::SLID), "precompiled (standard)");
        assert_eq!(chosen(WcFlags::IMM | WcFlags::TIMESTAMP), "general");
    }
}
