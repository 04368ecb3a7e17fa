//! Holding each request to what its own provider declares, once the dispatch has found that.
#![allow(unsafe_code)] // Passes the engine's contracts on.

use verbs_core::internal::{Taken, Transfer};
use verbs_core::kind::Kind;
use verbs_core::provider::{Posted, SendEngine, SendProfile};
use verbs_core::{PostError, QpCaps, QpType, Request, Stopped};

/// A provider's send queue, behind a check of its [`SendProfile`]. Transfers and lists need
/// none here: the engine declines the former, and checks the latter itself.
#[derive(Debug)]
pub struct Checked<E>(pub(super) E);

impl<E: SendEngine> SendEngine for Checked<E> {
    #[inline(always)]
    fn profile(&self, _: QpType) -> SendProfile {
        SendProfile::FORWARDED
    }

    #[inline(always)]
    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        self.0.profile(qp_type).check(request)?;
        // SAFETY: the request suits the engine's profile, and the caller has checked its caps.
        unsafe { self.0.post(qp_type, request) }
    }

    #[inline(always)]
    unsafe fn ring(&mut self, last: Option<Posted>) -> Result<(), PostError> {
        // SAFETY: `last` came from our latest post, which returned what the engine's did.
        unsafe { self.0.ring(last) }
    }

    #[inline(always)]
    unsafe fn post_and_ring(
        &mut self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<(), PostError> {
        self.0.profile(qp_type).check(request)?;
        // SAFETY: the request suits the engine's profile, and the caller has checked its caps.
        unsafe { self.0.post_and_ring(qp_type, request) }
    }

    #[inline(always)]
    fn takes_transfers(&self) -> bool {
        self.0.takes_transfers()
    }

    #[inline(always)]
    fn catch_up(&mut self) -> bool {
        self.0.catch_up()
    }

    #[inline(always)]
    unsafe fn post_transfer(&mut self, transfer: &Transfer<'_>) -> Taken {
        // SAFETY: this is the queue for which the caller keeps the same method's contract.
        unsafe { self.0.post_transfer(transfer) }
    }

    #[inline(always)]
    unsafe fn post_transfer_and_ring(&mut self, transfer: &Transfer<'_>) -> Taken {
        // SAFETY: this is the queue for which the caller keeps the same method's contract.
        unsafe { self.0.post_transfer_and_ring(transfer) }
    }

    #[inline(always)]
    unsafe fn post_list<'r, K: Kind>(
        &mut self,
        caps: &QpCaps,
        requests: impl Iterator<Item = Request<'r>>,
    ) -> Result<(), Stopped> {
        // SAFETY: this is the queue for which the caller keeps the same method's contract.
        unsafe { self.0.post_list::<K>(caps, requests) }
    }

    fn restart(&mut self) {
        self.0.restart();
    }
}
