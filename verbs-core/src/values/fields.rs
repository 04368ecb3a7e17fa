//! Which fields of a completion to decode, as types.
//!
//! Give [`CqBuilder::fields`](crate::CqBuilder::fields) one of these, a tuple of them, or `()`.
//! The id, the opcode and the outcome are always there.

use std::fmt::{self, Debug};

use bitflags::bitflags;
use verbs_abi::rdma_core::v65::ibv_create_cq_wc_flags as Flag;

use self::sealed::{Answer, Contains, No, Sealed, Yes};

/// A set of fields, known at compile time or at run time.
pub trait Selection: Sealed + Copy + Debug + Send + Sync + 'static {
    /// Whether the set is known at compile time.
    const FIXED: bool;

    /// The set.
    fn flags(self) -> WcFlags;

    /// Whether the set has all of `flags`. For a fixed set this is a constant.
    #[inline(always)]
    fn has(self, flags: WcFlags) -> bool {
        self.flags().contains(flags)
    }
}

/// A set of fields that is known at compile time.
pub trait Fields: Sealed + Copy + Debug + Default + Send + Sync + 'static {
    /// The set.
    const FLAGS: WcFlags;
}

impl<F: Fields> Selection for F {
    const FIXED: bool = true;

    #[inline(always)]
    fn flags(self) -> WcFlags {
        F::FLAGS
    }
}

impl Sealed for WcFlags {}

impl Selection for WcFlags {
    const FIXED: bool = false;

    #[inline(always)]
    fn flags(self) -> WcFlags {
        self
    }
}

/// A set of fields that includes `T`.
#[diagnostic::on_unimplemented(
    message = "this CQ does not decode `{T}`",
    note = "add it to the CQ's `.fields::<(..)>()`"
)]
pub trait Has<T>: Fields {}

#[diagnostic::do_not_recommend]
impl<T, F: Fields + Contains<T>> Has<T> for F where F::Answer: sealed::IsYes {}

/// The default set: every field but the timestamp. These are the fields of `ibv_wc`, except
/// `pkey_index`.
pub type Standard = (ByteLen, Imm, QpNum, SrcQp, Slid, Sl, PathBits);

macro_rules! fields {
    ($(#[doc = $doc:literal] $field:ident, $name:literal: $flag:ident = $c_name:ident;)*) => {
        bitflags! {
            /// A set of fields of a completion that is chosen at run time.
            ///
            /// It corresponds to `ibv_create_cq_wc_flags` in C.
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            #[doc(alias = "ibv_create_cq_wc_flags")]
            pub struct WcFlags: u32 {
                $(#[doc = $doc] const $flag = Flag::$c_name.bits() as u32;)*
            }
        }

        const NAMES: &[(WcFlags, &str)] = &[$((WcFlags::$flag, $name)),*];

        $(
            #[doc = $doc]
            #[derive(Clone, Copy, Debug, Default)]
            pub struct $field;

            impl Sealed for $field {}

            impl Fields for $field {
                const FLAGS: WcFlags = WcFlags::$flag;
            }
        )*

        each_is_only_itself!($($field)*);
    };
}

macro_rules! each_is_only_itself {
    () => {};
    ($field:ident $($other:ident)*) => {
        impl Contains<$field> for $field { type Answer = Yes; }
        $(
            impl Contains<$other> for $field { type Answer = No; }
            impl Contains<$field> for $other { type Answer = No; }
        )*
        each_is_only_itself!($($other)*);
    };
}

fields! {
    /// The number of bytes received or read.
    ByteLen, "byte_len": BYTE_LEN = IBV_WC_EX_WITH_BYTE_LEN;
    /// The immediate value, or the key that the sender invalidated.
    Imm, "imm": IMM = IBV_WC_EX_WITH_IMM;
    /// The number of the local QP.
    QpNum, "qp_num": QP_NUM = IBV_WC_EX_WITH_QP_NUM;
    /// The number of the QP that sent a datagram.
    SrcQp, "src_qp": SRC_QP = IBV_WC_EX_WITH_SRC_QP;
    /// The sender's LID.
    Slid, "slid": SLID = IBV_WC_EX_WITH_SLID;
    /// The service level.
    Sl, "sl": SL = IBV_WC_EX_WITH_SL;
    /// The path bits of the LID that was addressed.
    PathBits, "path_bits": PATH_BITS = IBV_WC_EX_WITH_DLID_PATH_BITS;
    /// The device's clock at the completion.
    Timestamp, "timestamp": TIMESTAMP = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
}

impl WcFlags {
    /// The [`Standard`] set.
    pub const STANDARD: Self = Standard::FLAGS;

    /// The fields whose getters give `None` on a device that lacks them.
    pub(crate) const MAY_BE_ABSENT: Self = <(Imm, SrcQp, Slid, Sl, PathBits)>::FLAGS;
}

impl fmt::Display for WcFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = NAMES.iter().filter(|(flag, _)| self.contains(*flag));
        match *self {
            Self::STANDARD => f.pad("standard"),
            _ if self.is_empty() => f.pad("none"),
            _ => f.pad(&named.map(|(_, name)| *name).collect::<Vec<_>>().join("+")),
        }
    }
}

impl Sealed for () {}

impl Fields for () {
    const FLAGS: WcFlags = WcFlags::empty();
}

impl<T> Contains<T> for () {
    type Answer = No;
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Sealed for ($first, $($rest,)*) {}

        impl<$first: Fields, $($rest: Fields),*> Fields for ($first, $($rest,)*) {
            const FLAGS: WcFlags = $first::FLAGS$(.union($rest::FLAGS))*;
        }

        impl<T, $first: Contains<T>, $($rest: Contains<T>),*> Contains<T> for ($first, $($rest,)*) {
            type Answer = <$first::Answer as Answer>::Or<<($($rest,)*) as Contains<T>>::Answer>;
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

/// Membership is worked out in types, so that `cargo check` refuses a field that was not asked for.
mod sealed {
    pub trait Sealed {}

    #[derive(Debug)]
    pub struct Yes;
    #[derive(Debug)]
    pub struct No;

    pub trait IsYes {}
    impl IsYes for Yes {}

    pub trait Answer {
        type Or<Other: Answer>: Answer;
    }

    impl Answer for Yes {
        type Or<Other: Answer> = Yes;
    }

    impl Answer for No {
        type Or<Other: Answer> = Other;
    }

    pub trait Contains<T> {
        type Answer: Answer;
    }
}
