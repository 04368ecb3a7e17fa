//! What a CQ's owner knows of a QP.

use verbs_core::provider::Apart;

use crate::requests::Requests;

/// What a CQ knows of a QP. Its two queues may complete on different threads.
#[derive(Debug)]
#[repr(C)]
pub struct Link {
    pub(crate) sends: Requests,
    pub(crate) _apart: Apart<()>,
    pub(crate) receives: Requests,
}
