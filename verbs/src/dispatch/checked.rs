//! Holding each request to what its own provider declares, once the dispatch has found that.
#![allow(unsafe_code)] // Passes the engine's contracts on.

use verbs_core::provider::{Posted, SendEngine, SendProfile};
use verbs_core::{PostError, QpType, Request, Stopped};

/// A provider's send queue, behind a check of its [`SendProfile`].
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
    unsafe fn post_all_and_ring<'r>(
        &mut self,
        qp_type: QpType,
        mut next: impl FnMut() -> Option<Result<Request<'r>, PostError>>,
    ) -> Result<(), Stopped> {
        let profile = self.0.profile(qp_type);
        // SAFETY: each request is checked against the profile here, and against its caps by `next`.
        unsafe {
            self.0.post_all_and_ring(
                qp_type,
                #[inline(always)]
                || match next()? {
                    Ok(request) => Some(profile.check(&request).and(Ok(request))),
                    refused => Some(refused),
                },
            )
        }
    }

    fn restart(&mut self) {
        self.0.restart();
    }
}
