//! Enhanced connection establishment. The kernel only passes the options on, so they are kept here.
#![allow(unsafe_code)] // A command with a driver's part.

use std::collections::HashMap;
use std::sync::Mutex;

use verbs_abi::linux::v7_2::*;
use verbs_core::internal::lock;
use verbs_core::provider::{QpChange, Uverbs, Vendor};
use verbs_core::{Ece, Error, QpState, Result};

use crate::hardware::{ECE_VERSION_1, PCI_VENDOR};

#[derive(Clone, Copy, Debug, Default)]
struct Options {
    /// What the device last answered.
    granted: u32,
    /// What the next change of state asks for, unless it is 0.
    wanted: u32,
}

/// The options of each QP, by its handle, if the device has ECE.
#[derive(Debug)]
pub(crate) struct Negotiations(Option<Mutex<HashMap<u32, Options>>>);

impl Negotiations {
    pub(crate) fn new(limits: &mlx5_ib_alloc_ucontext_resp) -> Self {
        let has_ece = mlx5_ib_alloc_ucontext_resp_mask::MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_ECE;
        Self(limits.comp_mask.contains(has_ece).then(Mutex::default))
    }

    /// What a new QP is created with, so that the device answers with its own options.
    pub(crate) fn opening(&self) -> u32 {
        if self.0.is_some() { ECE_VERSION_1 } else { 0 }
    }

    pub(crate) fn note(&self, qp: u32, granted: u32) {
        self.0.iter().for_each(|qps| _ = lock(qps).insert(qp, Options { granted, wanted: 0 }));
    }

    pub(crate) fn forget(&self, qp: u32) {
        self.0.iter().for_each(|qps| _ = lock(qps).remove(&qp));
    }

    fn options(&self, verb: &'static str, qp: u32) -> Result<Options> {
        let qps =
            self.0.as_ref().ok_or_else(|| Error::unsupported(verb, "the device has no ECE"))?;
        lock(qps).get(&qp).copied().ok_or_else(|| Error::invalid(verb, "there is no such QP"))
    }

    pub(crate) fn query(&self, qp: u32) -> Result<Ece> {
        let options = self.options("query a QP's ECE options", qp)?.granted;
        Ok(Ece { vendor_id: PCI_VENDOR, options })
    }

    pub(crate) fn set(&self, qp: u32, wanted: u32) -> Result<()> {
        self.options("set a QP's ECE options", qp)?;
        self.0.iter().for_each(|qps| _ = lock(qps).insert(qp, Options { granted: 0, wanted }));
        Ok(())
    }

    /// Changes a QP's state, and asks for the options that have been set.
    pub(crate) fn modify_qp(&self, kernel: &Uverbs, qp: u32, change: &QpChange) -> Result<()> {
        let wanted = self.0.as_ref().and_then(|qps| Some(lock(qps).get(&qp)?.wanted)).unwrap_or(0);
        if wanted == 0 || change.state == QpState::Error {
            return kernel.modify_qp(qp, change);
        }
        let request = mlx5_ib_modify_qp { ece_options: wanted, ..Default::default() };
        let mut reply = mlx5_ib_modify_qp_resp::default();
        // SAFETY: the request holds no address.
        unsafe { kernel.modify_qp_with(qp, change, Vendor::new(&request, &mut reply)) }?;
        self.note(qp, reply.ece_options);
        Ok(())
    }
}
