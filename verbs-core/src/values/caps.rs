//! The limits of a QP, and checking a request against them before the device sees any of it.

use super::{
    Error, Operation, Payload, PostError, QpType, Request, Result, SendFlags, at_most, cold_path,
    keep_rolled,
};

/// The sizes and the offloads of one QP.
///
/// It corresponds to `ibv_qp_cap` in C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_qp_cap")]
pub struct QpCaps {
    /// How many sends may be outstanding.
    pub max_send_wr: u32,
    /// How many receives may be outstanding; 0 with an SRQ.
    pub max_recv_wr: u32,
    /// The most SGEs in a send: at least 1.
    pub max_send_sge: u32,
    /// The most SGEs in a receive; 0 with an SRQ.
    pub max_recv_sge: u32,
    /// The most bytes in an inline send.
    pub max_inline_data: u32,
    /// Whether it fills in checksums on request, and verifies those that it receives.
    pub checksum: bool,
    /// Its TCP segmentation offload, if it was created with that.
    pub tso: Option<TsoLimits>,
    /// Whether sends complete in the order of their posting. A completion then shows that the
    /// device has also finished with the unsignaled requests before it. On iWARP, that holds for an
    /// unsignaled read only if the completion is a later read's.
    pub in_order: bool,
    /// The most SGEs in a read, which may be fewer than in a send.
    pub(crate) max_read_sge: u32,
    /// Whether its device has atomic operations.
    pub(crate) atomics: bool,
}

/// The limits of one QP's TCP segmentation offload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TsoLimits {
    /// The longest header, in bytes.
    pub max_header: u16,
    /// The longest payload, in bytes.
    pub max_payload: u32,
}

#[inline(always)]
pub(crate) fn ensure(holds: bool, otherwise: PostError) -> Result<(), PostError> {
    if holds {
        Ok(())
    } else {
        cold_path();
        Err(otherwise)
    }
}

/// One SGE always fits, so the usual request needs no look at the limit.
#[inline(always)]
pub(crate) fn ensure_sges(count: usize, limit: &u32) -> Result<(), PostError> {
    if count <= 1 {
        return Ok(());
    }
    // The compiler would otherwise make both tests, and combine their results.
    keep_rolled();
    ensure(count <= *limit as usize, PostError::TooManySges)
}

impl QpCaps {
    /// Builds the error with which a provider refuses these caps, when a send can hold only `most`.
    pub fn beyond(&self, most: &Self) -> Error {
        let cause = format!(
            "{} inline bytes and {} SGEs asked for, but a send of this QP holds {} or {}",
            self.max_inline_data, self.max_send_sge, most.max_inline_data, most.max_send_sge
        );
        Error::invalid("create a QP", cause)
    }

    /// Checks these caps against a provider's `limit` on inline bytes.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if they ask for more.
    pub fn check_inline(&self, limit: u32) -> Result<()> {
        at_most("create a QP", "inline bytes", self.max_inline_data, limit)
    }

    /// Checks a request against the specification's rules for the QP's type, and against these
    /// limits. The checks on whatever is a constant at the caller are made at compile time.
    #[inline(always)]
    pub(crate) fn admit(&self, qp_type: QpType, request: &Request<'_>) -> Result<(), PostError> {
        use Operation::*;
        let Request { operation, payload, flags, destination, .. } = request;
        let gathers = matches!(payload, Payload::Gather(_));
        // What a driver's own type can do is for its provider to declare.
        let drivers_own = matches!(qp_type, QpType::Driver(_));
        let connected = drivers_own || matches!(qp_type, QpType::Rc | QpType::Uc);
        let reliable = drivers_own || matches!(qp_type, QpType::Rc);
        let possible = match operation {
            Send => true,
            SendWithImm(_) => !matches!(qp_type, QpType::RawPacket),
            Write(_) | WriteWithImm(..) | SendWithInvalidate(_) => connected,
            Bind(_) | Invalidate(_) => connected && matches!(payload, Payload::Gather([])),
            Read(_) | CompareSwap { .. } | FetchAdd(..) => reliable && gathers,
            Tso { .. } => gathers,
        };
        ensure(possible, PostError::Unsupported)?;
        let is_addressed_rightly = destination.is_some() == matches!(qp_type, QpType::Ud);
        ensure(drivers_own || is_addressed_rightly, PostError::WrongDestination)?;
        match payload {
            Payload::Gather(sges) if matches!(operation, Read(_)) => {
                ensure_sges(sges.len(), &self.max_read_sge)?;
            }
            Payload::Gather(sges) => ensure_sges(sges.len(), &self.max_send_sge)?,
            Payload::Inline(bytes) => {
                ensure(bytes.len() <= self.max_inline_data as usize, PostError::InlineTooLong)?;
            }
        }
        match *operation {
            CompareSwap { remote, .. } | FetchAdd(remote, _) => {
                ensure(self.atomics, PostError::Unsupported)?;
                let one_word = matches!(payload, Payload::Gather([sge]) if sge.len == 8);
                ensure(one_word && remote.addr % 8 == 0, PostError::BadAtomic)?;
            }
            Tso { header, mss } => {
                let tso = self.tso.ok_or(PostError::NoTso)?;
                ensure(header.len() <= tso.max_header.into(), PostError::TsoHeaderTooLong)?;
                ensure(mss != 0, PostError::ZeroMss)?;
                ensure(payload.size() <= tso.max_payload.into(), PostError::TsoPayloadTooLong)?;
            }
            Send
            | SendWithImm(_)
            | SendWithInvalidate(_)
            | Write(_)
            | WriteWithImm(..)
            | Read(_)
            | Bind(_)
            | Invalidate(_) => {}
        }
        ensure(!flags.contains(SendFlags::CHECKSUM) || self.checksum, PostError::NoChecksumOffload)
    }
}
