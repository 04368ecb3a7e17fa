//! Enhanced connection establishment.

/// A vendor's options for a connection, such as its way of resending, on which both ends must agree.
/// Each end sends its peer what [`QpHandle::ece`](crate::QpHandle::ece) returns, and gives what it
/// receives to [`Qp::set_ece`](crate::Qp::set_ece).
///
/// It corresponds to `ibv_ece` in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[doc(alias = "ibv_ece")]
pub struct Ece {
    /// Whose options they are.
    pub vendor_id: u32,
    /// The options, whose meaning only that vendor's devices know.
    pub options: u32,
}
