//! A change of a QP's state and attributes.

use bitflags::bitflags;
use verbs_abi::rdma_core::v65::ibv_qp_attr_mask as Mask;

use super::{Access, Mtu, QpState, Route};

/// Gives each attribute both a field and a flag, so that neither can be added without the other.
macro_rules! attributes {
    ($(#[doc = $doc:literal] $field:ident: $type:ty, $flag:ident = $c_name:ident;)*) => {
        /// A QP's next state and the attributes that change with it, like `ibv_qp_attr`.
        ///
        /// Only verbs-core can make one, because a QP that was restarted without the knowledge of
        /// its queues would replay old requests.
        #[derive(Debug)]
        #[non_exhaustive]
        #[doc(alias = "ibv_qp_attr")]
        pub struct QpChange {
            /// The next state.
            pub state: QpState,
            $(#[doc = $doc] pub $field: Option<$type>,)*
        }

        bitflags! {
            /// A set of the attributes of a [`QpChange`], with the values of `ibv_qp_attr_mask`.
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            #[doc(alias = "ibv_qp_attr_mask")]
            pub struct QpAttributes: u32 {
                $(#[doc = $doc] const $flag = Mask::$c_name.bits();)*
            }
        }

        impl QpChange {
            /// A change of state alone.
            pub(crate) fn to(state: QpState) -> Self {
                Self { state, $($field: None),* }
            }

            /// Returns the attributes that it sets.
            pub fn attributes(&self) -> QpAttributes {
                let mut set = QpAttributes::empty();
                $(set.set(QpAttributes::$flag, self.$field.is_some());)*
                set
            }
        }
    };
}

attributes! {
    /// The port.
    port: u8, PORT = IBV_QP_PORT;
    /// The index of the partition in the P_Key table.
    pkey_index: u16, PKEY_INDEX = IBV_QP_PKEY_INDEX;
    /// The Q_Key that datagrams must carry.
    qkey: u32, QKEY = IBV_QP_QKEY;
    /// What the peer may do.
    access: Access, ACCESS = IBV_QP_ACCESS_FLAGS;
    /// The route to the peer.
    route: Route, ROUTE = IBV_QP_AV;
    /// The path's MTU.
    mtu: Mtu, MTU = IBV_QP_PATH_MTU;
    /// The peer's QP number.
    peer_qp_num: u32, PEER_QP_NUM = IBV_QP_DEST_QPN;
    /// The first PSN that is expected.
    recv_psn: u32, RECV_PSN = IBV_QP_RQ_PSN;
    /// The first PSN that is sent.
    send_psn: u32, SEND_PSN = IBV_QP_SQ_PSN;
    /// How many reads and atomics the peer may have outstanding.
    max_reads_served: u8, MAX_READS_SERVED = IBV_QP_MAX_DEST_RD_ATOMIC;
    /// How many reads and atomics this QP may have outstanding.
    max_reads_issued: u8, MAX_READS_ISSUED = IBV_QP_MAX_QP_RD_ATOMIC;
    /// How long the peer should wait after an RNR NAK.
    rnr_timer: u8, RNR_TIMER = IBV_QP_MIN_RNR_TIMER;
    /// How long to wait for an acknowledgement.
    ack_timeout: u8, ACK_TIMEOUT = IBV_QP_TIMEOUT;
    /// How often to resend after a timeout.
    retries: u8, RETRIES = IBV_QP_RETRY_CNT;
    /// How often to resend after an RNR NAK.
    rnr_retries: u8, RNR_RETRIES = IBV_QP_RNR_RETRY;
}
