//! Asynchronous events: what happens to a device, a port or a queue outside any request.

use verbs_abi::rdma_core::v65::ibv_event_type;

use super::ObjectId;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Object,
    Port,
    Device,
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $code:ident of $subject:ident,)*) => {
        /// The kind of an asynchronous event.
        ///
        /// It corresponds to `ibv_event_type` in C.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[doc(alias = "ibv_event_type")]
        pub enum AsyncEventKind {
            $($(#[$doc])* $kind,)*
            /// Something newer than this library; [`AsyncEvent::code`] tells what.
            Other,
        }

        fn classify(code: ibv_event_type) -> (AsyncEventKind, Subject) {
            match code {
                $(ibv_event_type::$code => (AsyncEventKind::$kind, Subject::$subject),)*
                _ => (AsyncEventKind::Other, Subject::Device),
            }
        }
    };
}

kinds! {
    /// A CQ overran, and is of no more use.
    CqError = IBV_EVENT_CQ_ERR of Object,
    /// A QP failed in a way that no completion can report.
    QpFatal = IBV_EVENT_QP_FATAL of Object,
    /// A QP's peer sent an invalid request.
    QpRequestError = IBV_EVENT_QP_REQ_ERR of Object,
    /// A QP's peer broke the access rights.
    QpAccessError = IBV_EVENT_QP_ACCESS_ERR of Object,
    /// The first packet reached a QP that is only ready to receive.
    Established = IBV_EVENT_COMM_EST of Object,
    /// A QP's send queue has drained.
    SendQueueDrained = IBV_EVENT_SQ_DRAINED of Object,
    /// A QP moved to its alternate path.
    PathMigrated = IBV_EVENT_PATH_MIG of Object,
    /// A QP failed to move to its alternate path.
    PathMigrationFailed = IBV_EVENT_PATH_MIG_ERR of Object,
    /// A failed QP will take no more requests from its SRQ.
    LastWqeReached = IBV_EVENT_QP_LAST_WQE_REACHED of Object,
    /// An SRQ failed.
    SrqError = IBV_EVENT_SRQ_ERR of Object,
    /// An SRQ fell below the limit that it was armed with.
    SrqLimitReached = IBV_EVENT_SRQ_LIMIT_REACHED of Object,
    /// A port became active.
    PortActive = IBV_EVENT_PORT_ACTIVE of Port,
    /// A port went down.
    PortError = IBV_EVENT_PORT_ERR of Port,
    /// A port's LID changed.
    LidChanged = IBV_EVENT_LID_CHANGE of Port,
    /// A port's P_Key table changed.
    PkeyChanged = IBV_EVENT_PKEY_CHANGE of Port,
    /// A port's GID table changed.
    GidChanged = IBV_EVENT_GID_CHANGE of Port,
    /// A port has another subnet manager.
    SubnetManagerChanged = IBV_EVENT_SM_CHANGE of Port,
    /// The subnet manager has forgotten a port's registrations.
    Reregister = IBV_EVENT_CLIENT_REREGISTER of Port,
    /// The device failed or was removed.
    DeviceFatal = IBV_EVENT_DEVICE_FATAL of Device,
}

/// Something that happened to a device, a port or a queue outside any request. Unlike in C, it
/// needs no acknowledgement.
///
/// It corresponds to `ibv_async_event` in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_async_event")]
pub struct AsyncEvent {
    code: ibv_event_type,
    element: u64,
}

impl AsyncEvent {
    /// For providers: `code` is an `ibv_event_type`, and `element` is a port's number, or the raw
    /// id of a CQ, QP or SRQ.
    pub fn new(code: u32, element: u64) -> Self {
        Self { code: ibv_event_type(code), element }
    }

    /// What happened.
    pub fn kind(&self) -> AsyncEventKind {
        classify(self.code).0
    }

    /// What happened, as the kernel's number.
    pub fn code(&self) -> u32 {
        self.code.0
    }

    /// The CQ, QP or SRQ that it happened to, which may be gone by now.
    pub fn object(&self) -> Option<ObjectId> {
        (classify(self.code).1 == Subject::Object).then(|| ObjectId::from_raw(self.element))
    }

    /// The port that it happened to.
    pub fn port(&self) -> Option<u8> {
        (classify(self.code).1 == Subject::Port).then_some(self.element as u8)
    }
}
