//! Completions that failed.

use std::fmt;

use verbs_abi::rdma_core::v65::ibv_wc_status;

macro_rules! statuses {
    ($($status:ident = $code:ident, $text:literal;)*) => {
        /// Why a request failed. Its `Display` explains it.
        ///
        /// It corresponds to `ibv_wc_status` and `ibv_wc_status_str` in C.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        #[doc(alias = "ibv_wc_status")]
        #[doc(alias = "ibv_wc_status_str")]
        pub enum Status {
            $(#[doc = concat!("`", stringify!($code), "`: ", $text, ".")]
            $status = ibv_wc_status::$code.0 as u8,)*
        }

        impl Status {
            /// From an `ibv_wc_status`. Success is `None`, and an unknown code is `General`.
            #[inline]
            pub fn from_code(code: u32) -> Option<Self> {
                match ibv_wc_status(code) {
                    ibv_wc_status::IBV_WC_SUCCESS => None,
                    $(ibv_wc_status::$code => Some(Self::$status),)*
                    _ => Some(Self::General),
                }
            }
        }

        impl fmt::Display for Status {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$status => $text,)* })
            }
        }
    };
}

statuses! {
    LocalLength = IBV_WC_LOC_LEN_ERR, "the message is longer than its buffers or the link allow";
    LocalQpOperation = IBV_WC_LOC_QP_OP_ERR, "the device found the request malformed";
    LocalProtection = IBV_WC_LOC_PROT_ERR, "an SGE is outside its region, or its key is wrong";
    Flushed = IBV_WC_WR_FLUSH_ERR, "the QP had failed or been stopped before its turn";
    WindowBind = IBV_WC_MW_BIND_ERR, "the memory window could not be bound";
    BadResponse = IBV_WC_BAD_RESP_ERR, "the peer's response made no sense";
    LocalAccess = IBV_WC_LOC_ACCESS_ERR, "the peer's write broke the region's access rights";
    RemoteInvalidRequest = IBV_WC_REM_INV_REQ_ERR, "the peer found the request invalid or too long";
    RemoteAccess = IBV_WC_REM_ACCESS_ERR, "the remote key, range or access rights are wrong";
    RemoteOperation = IBV_WC_REM_OP_ERR, "the peer could not carry out the request";
    RetriesExceeded = IBV_WC_RETRY_EXC_ERR, "the peer did not answer";
    RnrRetriesExceeded = IBV_WC_RNR_RETRY_EXC_ERR, "the peer had no receive posted";
    NoRemoteQp = IBV_WC_REM_INV_RD_REQ_ERR, "the peer has no working QP with that number and key";
    RemoteAborted = IBV_WC_REM_ABORT_ERR, "the peer aborted the operation";
    Fatal = IBV_WC_FATAL_ERR, "the device failed";
    ResponseTimeout = IBV_WC_RESP_TIMEOUT_ERR, "the response did not come";
    General = IBV_WC_GENERAL_ERR, "the device gave no known reason";
}

impl Status {
    /// What is most often behind it, where its text does not say.
    pub(super) fn cure(self) -> Option<&'static str> {
        Some(match self {
            Self::Flushed => {
                "unless it was flushed, disconnected or dropped, an earlier completion has the cause"
            }
            Self::RetriesExceeded => {
                "check that its QP is still connected, and that both ends use the same MTU, \
                 partition and version of RoCE"
            }
            Self::RnrRetriesExceeded => "have it post receives sooner, or raise `rnr_retries`",
            Self::RemoteInvalidRequest => {
                "check the size of its receives, its `peer_access`, and that both ends have the \
                 same MTU and `max_reads`"
            }
            _ => return None,
        })
    }
}

/// The completion of a request that failed. It has the only fields that are valid then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    wr_id: u64,
    qp_num: u32,
    vendor_error: u32,
    status: Status,
}

impl Failure {
    /// Describes a failed request. Only providers need this.
    #[inline]
    pub fn new(wr_id: u64, qp_num: u32, status: Status, vendor_error: u32) -> Self {
        Self { wr_id, qp_num, vendor_error, status }
    }

    /// Returns the id that the request was posted with.
    #[inline]
    pub fn wr_id(&self) -> u64 {
        self.wr_id
    }

    /// Returns the number of the QP that it was posted on.
    #[inline]
    pub fn qp_num(&self) -> u32 {
        self.qp_num
    }

    /// Returns the reason why it failed.
    #[inline]
    pub fn status(&self) -> Status {
        self.status
    }

    /// Returns the device's own error code, which the vendor's support may ask for.
    ///
    /// It corresponds to `ibv_wc_read_vendor_err` in C.
    #[inline]
    #[doc(alias = "ibv_wc_read_vendor_err")]
    pub fn vendor_error(&self) -> u32 {
        self.vendor_error
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { wr_id, qp_num, vendor_error, status } = self;
        write!(
            f,
            "request {wr_id} on QP {qp_num:#x} failed: {status} (vendor code {vendor_error:#x})"
        )
    }
}

impl std::error::Error for Failure {}

/// The error that the device wrote a completion that makes no sense. That entry was skipped, and
/// the CQ can still be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PollError {
    /// It names a QP that does not complete on this CQ.
    UnknownQp(u32),
    /// It has an opcode that no request of ours leads to.
    UnknownOpcode(u32),
    /// It has an id that no request in flight has.
    UnknownRequest(u64),
    /// The library behind the provider could not read it, and gave this code.
    Provider(i32),
}

impl fmt::Display for PollError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownQp(number) => write!(f, "a completion names the unknown QP {number:#x}"),
            Self::UnknownOpcode(code) => write!(f, "a completion has the unknown opcode {code:#x}"),
            Self::UnknownRequest(id) => write!(f, "a completion has the unknown id {id:#x}"),
            Self::Provider(code) => write!(f, "the provider failed to poll, with the code {code}"),
        }
    }
}

impl std::error::Error for PollError {}
