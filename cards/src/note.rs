//! What a card tells whoever runs it.

use std::fmt;

/// One thing that a card saw.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Note {
    /// The firmware was given a command.
    #[non_exhaustive]
    Command {
        /// The command's name, or its number if the card does not know it.
        name: String,
        /// Why it failed, if it did.
        refusal: Option<String>,
    },
    /// A whole WQE was copied to a BlueFlame register.
    #[non_exhaustive]
    BlueFlame {
        /// Its QP.
        qp_num: u32,
    },
    /// A request waits for a page that the driver must provide.
    #[non_exhaustive]
    PageFault {
        /// What kind of request.
        what: &'static str,
    },
    /// A memory key was made whose writes may be reordered.
    #[non_exhaustive]
    RelaxedOrdering {
        /// The key.
        key: u32,
    },
    /// The guest broke a rule.
    Violation(Violation),
}

/// Something that the guest did and that the card refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub(crate) fault: Fault,
    pub(crate) what: String,
}

/// A kind of [`Violation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// A command that the card does not have, or one with a bad parameter.
    Command,
    /// A command or a doorbell that names an object that does not exist.
    Handle,
    /// A command for an object that is in the wrong state, or still in use.
    State,
    /// An access that its memory key does not allow. A program that tests its errors does this.
    Key,
    /// A malformed WQE, or a doorbell that does not match its queue.
    Ring,
    /// An access to a register that does not exist.
    Register,
}

impl Fault {
    /// Every kind.
    pub const ALL: &[Self] =
        &[Self::Command, Self::Handle, Self::State, Self::Key, Self::Ring, Self::Register];

    /// The word by which messages know it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Handle => "handle",
            Self::State => "state",
            Self::Key => "key",
            Self::Ring => "ring",
            Self::Register => "register",
        }
    }
}

impl Violation {
    /// Its kind.
    pub fn fault(&self) -> Fault {
        self.fault
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "violation ({}): {}", self.fault.name(), self.what)
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command { name, refusal: None } => f.write_str(name),
            Self::Command { name, refusal: Some(why) } => write!(f, "{name} failed: {why}"),
            Self::BlueFlame { qp_num } => write!(f, "BlueFlame copy for QP {qp_num:#x}"),
            Self::PageFault { what } => write!(f, "page fault of {what}"),
            Self::RelaxedOrdering { key } => write!(f, "relaxed ordering for key {key:#x}"),
            Self::Violation(violation) => violation.fmt(f),
        }
    }
}
