//! The life of a DC target, which has a number only once it receives, and which only its
//! destruction stops.
//!
//! verbs-core stops a QP, purges its completions, and only then destroys it. So that a target's
//! handle and number stay its own until then, it gets a handle of ours, and its number is kept from
//! new QPs.
#![allow(unsafe_code)] // A command with a driver's part.

use std::collections::{HashMap, HashSet};
use std::mem::offset_of;
use std::sync::Mutex;

use verbs_abi::linux::v7_2::{mlx5_ib_modify_qp, mlx5_ib_modify_qp_resp};
use verbs_core::internal::lock;
use verbs_core::provider::{ObjectKind, TargetSpec, Uverbs, Vendor};
use verbs_core::{Error, Result};

/// The kernel's handles count up from 0, and ours from here.
const FIRST_HANDLE: u32 = 1 << 31;

#[derive(Clone, Copy, Debug)]
struct Entry {
    /// `None` once it is stopped.
    kernel_handle: Option<u32>,
    number: u32,
}

#[derive(Debug, Default)]
struct Table {
    by_handle: HashMap<u32, Entry>,
    numbers: HashSet<u32>,
    latest: u32,
}

/// The targets of a context.
#[derive(Debug, Default)]
pub(crate) struct Targets(Mutex<Table>);

/// A QP that the kernel has made.
pub(crate) struct Made {
    pub(crate) handle: u32,
    pub(crate) number: u32,
    pub(crate) ece_options: u32,
    pub(crate) register: u32,
}

impl Made {
    /// Takes a new target to the state in which it receives.
    pub(crate) fn started(mut self, kernel: &Uverbs, target: &TargetSpec) -> Result<Self> {
        let (request, mut reply) = <(mlx5_ib_modify_qp, mlx5_ib_modify_qp_resp)>::default();
        for change in &target.changes {
            // SAFETY: the request holds no address.
            unsafe {
                kernel.modify_qp_with(self.handle, change, Vendor::new(&request, &mut reply))
            }?;
        }
        if (reply.response_length as usize) < offset_of!(mlx5_ib_modify_qp_resp, ece_options) {
            return Err(Error::bad_reply("create a QP", "no number for the target"));
        }
        (self.number, self.ece_options) = (reply.dctn, reply.ece_options);
        Ok(self)
    }
}

pub(crate) fn is_target(handle: u32) -> bool {
    handle >= FIRST_HANDLE
}

impl Targets {
    /// Calls `create` until its QP has a number that no stopped target has.
    pub(crate) fn with_free_number(
        &self,
        kernel: &Uverbs,
        mut create: impl FnMut() -> Result<Made>,
    ) -> Result<Made> {
        // These hold their numbers meanwhile, so that the device cannot offer them again.
        let mut clashing = Vec::<Made>::new();
        let made = loop {
            match create() {
                Ok(made) if lock(&self.0).numbers.contains(&made.number) => {
                    let is_repeated = clashing.iter().any(|other| other.number == made.number);
                    clashing.push(made);
                    if is_repeated {
                        break Err(Error::bad_reply("create a QP", "a number that is in use"));
                    }
                }
                made => break made,
            }
        };
        clashing.iter().for_each(|made| drop(kernel.destroy(ObjectKind::Qp, made.handle)));
        made
    }

    /// Returns the handle by which verbs-core is to know a target.
    pub(crate) fn adopt(&self, made: &Made) -> u32 {
        let mut table = lock(&self.0);
        let mut handle = table.latest.wrapping_add(1) | FIRST_HANDLE;
        while table.by_handle.contains_key(&handle) {
            handle = handle.wrapping_add(1) | FIRST_HANDLE;
        }
        table.latest = handle;
        table.numbers.insert(made.number);
        table
            .by_handle
            .insert(handle, Entry { kernel_handle: Some(made.handle), number: made.number });
        handle
    }

    /// The kernel's handle of any object. A stopped target has none.
    pub(crate) fn kernel_handle(&self, handle: u32) -> Option<u32> {
        if is_target(handle) {
            lock(&self.0).by_handle.get(&handle)?.kernel_handle
        } else {
            Some(handle)
        }
    }

    pub(crate) fn stop(&self, kernel: &Uverbs, handle: u32) -> Result<()> {
        if let Some(kernel_handle) = self.kernel_handle(handle) {
            kernel.destroy(ObjectKind::Qp, kernel_handle)?;
            lock(&self.0).by_handle.entry(handle).and_modify(|entry| entry.kernel_handle = None);
        }
        Ok(())
    }

    pub(crate) fn destroy(&self, kernel: &Uverbs, handle: u32) -> Result<()> {
        self.stop(kernel, handle)?;
        let mut table = lock(&self.0);
        if let Some(Entry { number, .. }) = table.by_handle.remove(&handle) {
            table.numbers.remove(&number);
        }
        Ok(())
    }
}
