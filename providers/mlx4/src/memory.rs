//! The memory of a QP that the device uses.

use verbs_core::ring_kit::Record;
use verbs_core::transport::Mapping;

/// What the device reads and writes for a QP.
#[derive(Debug)]
pub(crate) struct Memory {
    pub(crate) rings: Mapping,
    /// The receive counter. A QP with an SRQ has none.
    pub(crate) record: Option<Record>,
}
