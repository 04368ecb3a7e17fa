//! The lowest layer: errors, attributes, requests, completions and flags. Nothing here makes a
//! system call on a device, or knows of a provider.

mod ah;
mod attr;
mod caps;
mod completion;
mod ece;
mod error;
mod event;
pub mod fields;
mod flow_rule;
mod id;
pub mod kind;
mod locked_memory;
mod memory;
mod post_error;
mod postponed;
mod qp_change;
mod rejection;
mod request;
pub(crate) mod shared;
mod spec;
pub mod state;
mod status;
mod sync;
mod transfer;
mod tuning;

pub use ah::{AddressVector, Ah};
pub use attr::*;
pub use caps::{QpCaps, TsoLimits};
pub(crate) use caps::{ensure, ensure_sges};
pub use completion::{Completion, Entry, EntryFlags, Opcode, Slot};
pub use ece::Ece;
pub use error::{Error, ErrorKind, Result};
pub(crate) use error::{at_most, is_shortage};
pub use event::{AsyncEvent, AsyncEventKind};
pub use fields::WcFlags;
pub use flow_rule::FlowRule;
pub use id::{Hold, ObjectId};
pub use kind::QpType;
pub use memory::{Access, Binding, Remote, Sge};
pub use post_error::{PostError, Stopped};
#[cfg(feature = "tokio")]
pub(crate) use postponed::Postponement;
pub(crate) use postponed::drop_outside_locks;
pub use qp_change::{QpAttributes, QpChange};
pub use rejection::Rejection;
pub use request::{Destination, Operation, Payload, Request, SendFlags};
pub use spec::{
    CqSpec, Keys, MrChange, MrSource, MrSpec, ObjectKind, PdId, QpSpec, SrqSpec, TargetSpec,
};
pub use state::QpState;
pub use status::{Failure, PollError, Status};
pub(crate) use sync::keep_apart;
pub use sync::{Apart, cold_path, keep_rolled, lock};
pub use transfer::{Data, Transfer, TransferOpcodes, has_usual_length};
pub(crate) use tuning::Reads;
pub use tuning::Tuning;
