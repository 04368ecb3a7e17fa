//! The verbs objects: devices, PDs, memory, CQs, QPs and SRQs, with their builders and the order
//! in which they are destroyed. They know the level above them only as the trait [`Level`].

mod ah;
mod clock;
pub(crate) mod cq;
mod device;
mod events;
mod kernel_object;
pub(crate) mod level;
mod mr;
mod mw;
mod object;
mod pd;
mod qp;
mod srq;

pub use clock::Clock;
pub use cq::{CompletionChannel, Cq, CqBuilder, CqHandle, CqsOfQp, PollVariant};
pub use device::Device;
pub use events::AsyncEvents;
pub use kernel_object::{AsKernelObject, KernelObject};
pub use level::{Level, Raw};
pub(crate) use mr::Source;
pub use mr::{Mr, MrBuilder};
pub use mw::Mw;
pub(crate) use object::Object;
pub use pd::Pd;
pub use qp::*;
pub use srq::{SharedSrq, Srq, SrqBuilder, SrqHandle};
