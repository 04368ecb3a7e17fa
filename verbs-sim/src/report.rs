//! What the device tells a test about the provider that drives it.

use std::fmt;

/// Something that a provider did and that a real device does not tolerate.
///
/// A card may answer it with corrupt data or silence. The model fails the queue pair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub(crate) qp_num: u32,
    pub(crate) rule: String,
}

impl Violation {
    /// The queue pair on which it happened.
    pub fn qp_num(&self) -> u32 {
        self.qp_num
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QP {:#x}: {}", self.qp_num, self.rule)
    }
}

/// One thing that a device in [lockstep](crate::Config::lockstep) saw a provider do.
///
/// Bytes that the device ignores, such as padding, read as zero.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trace {
    /// The kernel carried out a command.
    Command {
        /// Its number, without the flag that marks an extended command.
        number: u32,
        /// The part of the request that is meant for the driver.
        driver_request: Vec<u8>,
    },
    /// A store to a doorbell or BlueFlame register.
    Doorbell {
        /// The register's offset in its page.
        offset: usize,
        /// What was stored. Of a BlueFlame copy, the first 16 bytes.
        bytes: Vec<u8>,
    },
    /// The device took up a send WQE.
    Send {
        /// The queue pair.
        qp_num: u32,
        /// The WQE's index, as its completion has it.
        index: u16,
        /// The WQE, as long as it says it is.
        wqe: Vec<u8>,
    },
    /// The device took up a receive WQE.
    Receive {
        /// The queue pair.
        qp_num: u32,
        /// The WQE's place in its ring.
        index: u16,
        /// Address, length and key of each scatter entry.
        scatter: Vec<(u64, u32, u32)>,
    },
    /// A counter that software writes for the device changed.
    Record {
        /// Whose record: `"sq"`, `"rq"`, `"srq"`, `"cq"` or `"arm"`.
        kind: &'static str,
        /// The queue's number.
        number: u32,
        /// The new value.
        value: u32,
    },
}
