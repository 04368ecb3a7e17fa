//! What the firmware of every card has: a table of commands, and the ways in which one fails.

use std::fmt::Display;

use bytemuck::Pod;

use crate::Fault;

/// Why a command fails. Each card has a status code of its own for these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    UnknownCommand,
    TooShort,
    BadParameter,
    BadHandle,
    NotStarted,
    WrongState,
    WrongQpState,
    InUse,
    /// The card has no more objects of a kind.
    Exhausted,
    /// A CQ's unread entries do not fit its new size.
    CqTooSmall,
    /// A window is bound to the region.
    RegionBound,
}

impl Cause {
    /// The kind of violation, unless only the firmware could have known that the command fails.
    pub(crate) fn fault(self) -> Option<Fault> {
        match self {
            Self::UnknownCommand | Self::TooShort | Self::BadParameter => Some(Fault::Command),
            Self::BadHandle => Some(Fault::Handle),
            Self::NotStarted | Self::WrongState | Self::WrongQpState | Self::InUse => {
                Some(Fault::State)
            }
            Self::Exhausted | Self::CqTooSmall | Self::RegionBound => None,
        }
    }

    pub(crate) fn because(self, why: impl Display) -> Refusal {
        Refusal { cause: self, why: why.to_string() }
    }
}

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) cause: Cause,
    pub(crate) why: String,
}

pub(crate) type Result<T = (), E = Refusal> = std::result::Result<T, E>;

pub(crate) fn bad_parameter(why: impl Display) -> Refusal {
    Cause::BadParameter.because(why)
}

/// Refuses a command, with a message, unless a parameter is valid.
macro_rules! require {
    ($valid:expr, $($why:tt)+) => {
        if !$valid {
            return Err($crate::command::bad_parameter(format_args!($($why)+)));
        }
    };
}
pub(crate) use require;

/// A row of a card's table.
pub(crate) struct Command<Handler> {
    pub(crate) opcode: u32,
    pub(crate) name: &'static str,
    pub(crate) handler: Handler,
}

/// Rows of the form `OPCODE => handler`. An opcode of an enum's type is given as `Type::OPCODE.0`.
macro_rules! commands {
    ($($opcode:expr => $handler:expr),+ $(,)?) => {
        &[$($crate::command::Command {
            opcode: $opcode as u32,
            name: stringify!($opcode),
            handler: $handler,
        }),+]
    };
}
pub(crate) use commands;

/// The name of an opcode, and its handler.
pub(crate) fn find<Handler: Copy>(
    tables: &[&[Command<Handler>]],
    opcode: u32,
) -> (String, Result<Handler>) {
    const PREFIXES: [&str; 4] = ["MLX5_CMD_OP_", "MLX4_CMD_", "MLX4_", "Opcode::EFA_ADMIN_"];
    let short = |name: &str| {
        let name = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        name.trim_end_matches(".0").to_owned()
    };
    match tables.iter().copied().flatten().find(|command| command.opcode == opcode) {
        Some(command) => (short(command.name), Ok(command.handler)),
        None => {
            let refusal = Cause::UnknownCommand.because("the card has no such command");
            (format!("command {opcode:#x}"), Err(refusal))
        }
    }
}

/// The structure with which `bytes` start.
pub(crate) fn parse<T: Pod>(bytes: &[u8]) -> Result<T> {
    let (given, needed) = (bytes.len(), size_of::<T>());
    let short = || Cause::TooShort.because(format!("it has {given} bytes, and needs {needed}"));
    bytes.get(..needed).map(bytemuck::pod_read_unaligned).ok_or_else(short)
}

/// The bits of `word` under `mask`, shifted down.
pub(crate) fn field(word: impl Into<u32>, mask: u32) -> u32 {
    (word.into() & mask) >> mask.trailing_zeros()
}

/// The big-endian number at `offset` of a structure that no header declares.
pub(crate) fn get_be(bytes: &[u8], offset: usize, len: usize) -> u64 {
    bytes[offset..offset + len].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Stores big-endian numbers in such a structure. Each comes after its offset and its length.
pub(crate) fn put_be(bytes: &mut [u8], fields: &[(usize, usize, u64)]) {
    for &(offset, len, value) in fields {
        bytes[offset..offset + len].copy_from_slice(&value.to_be_bytes()[8 - len..]);
    }
}

/// The MAC in the low six bytes of a number.
pub(crate) fn mac_of(number: u64) -> [u8; 6] {
    let [_, _, mac @ ..] = number.to_be_bytes();
    mac
}
