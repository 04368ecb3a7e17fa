//! The states of a QP, as types.

use std::fmt;

use verbs_abi::rdma_core::v65::ibv_qp_state as Code;

/// The state INIT, in which receives can be posted but nothing arrives yet.
#[derive(Debug)]
pub enum Init {}

/// The state RTR, in which the QP receives but cannot send yet.
#[derive(Debug)]
pub enum Receiving {}

/// The state RTS, in which the QP receives and sends, unless it has failed since.
#[derive(Debug)]
pub enum Ready {}

/// The state of a QP, as its device has it.
///
/// It corresponds to `ibv_qp_state` in C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u8)]
#[doc(alias = "ibv_qp_state")]
pub enum QpState {
    /// Empty and inert.
    #[default]
    Reset = Code::IBV_QPS_RESET.0 as u8,
    /// Taking receives.
    Init = Code::IBV_QPS_INIT.0 as u8,
    /// Ready to receive.
    Receiving = Code::IBV_QPS_RTR.0 as u8,
    /// Ready to send.
    Ready = Code::IBV_QPS_RTS.0 as u8,
    /// Finishing the sends that it has begun.
    Draining = Code::IBV_QPS_SQD.0 as u8,
    /// Its send queue has failed, and it still receives.
    SendError = Code::IBV_QPS_SQE.0 as u8,
    /// Failed: every request is flushed.
    Error = Code::IBV_QPS_ERR.0 as u8,
}

impl QpState {
    /// As an `ibv_qp_state`.
    pub fn code(self) -> u8 {
        self as u8
    }

    /// From an `ibv_qp_state`.
    pub fn from_code(code: u8) -> Option<Self> {
        use QpState::*;
        [Reset, Init, Receiving, Ready, Draining, SendError, Error]
            .into_iter()
            .find(|state| state.code() == code)
    }
}

impl fmt::Display for QpState {
    /// The names that the specification and the kernel's log use.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reset => "RESET",
            Self::Init => "INIT",
            Self::Receiving => "RTR",
            Self::Ready => "RTS",
            Self::Draining => "SQD",
            Self::SendError => "SQE",
            Self::Error => "ERR",
        })
    }
}
