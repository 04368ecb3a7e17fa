//! Which attributes each change of a queue pair's state needs and allows.

use crate::nic::{QpState, QpType};
use crate::verbs::ibv_qp_attr_mask as Mask;

/// The attributes that apply to a QP of this type at all.
fn applicable(kind: QpType) -> Mask {
    let always = Mask::IBV_QP_PORT | Mask::IBV_QP_STATE;
    let infiniband = always
        | Mask::IBV_QP_CUR_STATE
        | Mask::IBV_QP_EN_SQD_ASYNC_NOTIFY
        | Mask::IBV_QP_PKEY_INDEX
        | Mask::IBV_QP_SQ_PSN;
    let connected = infiniband
        | Mask::IBV_QP_ACCESS_FLAGS
        | Mask::IBV_QP_AV
        | Mask::IBV_QP_ALT_PATH
        | Mask::IBV_QP_PATH_MIG_STATE
        | Mask::IBV_QP_PATH_MTU
        | Mask::IBV_QP_DEST_QPN
        | Mask::IBV_QP_RQ_PSN;
    match kind {
        QpType::RawPacket => always,
        QpType::Ud => infiniband | Mask::IBV_QP_QKEY,
        QpType::ReliableDatagram => infiniband | Mask::IBV_QP_QKEY | Mask::IBV_QP_RNR_RETRY,
        QpType::Uc => connected,
        QpType::Rc => connected | RESPONDING | REQUESTING,
        QpType::DynamicInitiator | QpType::DynamicTarget => Mask::all(),
    }
}

const RESPONDING: Mask = Mask::IBV_QP_MAX_DEST_RD_ATOMIC.union(Mask::IBV_QP_MIN_RNR_TIMER);
const REQUESTING: Mask = Mask::IBV_QP_TIMEOUT
    .union(Mask::IBV_QP_RETRY_CNT)
    .union(Mask::IBV_QP_RNR_RETRY)
    .union(Mask::IBV_QP_MAX_QP_RD_ATOMIC);

/// The required and the optional attributes, of which a QP takes those that apply to it.
fn attributes(kind: QpType, from: QpState, to: QpState) -> Option<(Mask, Mask)> {
    use QpState::*;

    let none = Mask::empty();
    if matches!(kind, QpType::DynamicInitiator | QpType::DynamicTarget) {
        return dynamic_attributes(kind == QpType::DynamicTarget, from, to);
    }
    let rights = Mask::IBV_QP_QKEY | Mask::IBV_QP_ACCESS_FLAGS;
    let keys = rights | Mask::IBV_QP_PKEY_INDEX;
    let migration = Mask::IBV_QP_ALT_PATH | Mask::IBV_QP_PATH_MIG_STATE;
    let while_sending = Mask::IBV_QP_CUR_STATE | rights | migration | Mask::IBV_QP_MIN_RNR_TIMER;
    let peer =
        Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
    Some(match (from, to) {
        (Reset, Error) => return None,
        (_, Reset | Error) => (none, none),
        (Reset, Init) => (keys | Mask::IBV_QP_PORT, none),
        (Init, Init) if kind == QpType::RawPacket => (none, none),
        (Init, Init) => (none, keys | Mask::IBV_QP_PORT),
        (Init, ReadyToReceive) => (peer | RESPONDING, keys | Mask::IBV_QP_ALT_PATH),
        (ReadyToReceive, ReadyToSend) if kind == QpType::ReliableDatagram => {
            (Mask::IBV_QP_SQ_PSN, while_sending | Mask::IBV_QP_RNR_RETRY)
        }
        (SendDrained, SendDrained) if kind == QpType::ReliableDatagram => (none, keys),
        (ReadyToReceive, ReadyToSend) => (Mask::IBV_QP_SQ_PSN | REQUESTING, while_sending),
        (ReadyToSend | SendDrained, ReadyToSend) => (none, while_sending),
        (ReadyToSend, SendDrained) => (none, Mask::IBV_QP_EN_SQD_ASYNC_NOTIFY),
        (SendDrained, SendDrained) => {
            let port = if kind == QpType::Rc { Mask::IBV_QP_PORT } else { none };
            (none, keys | migration | Mask::IBV_QP_AV | port | RESPONDING | REQUESTING)
        }
        (SendError, ReadyToSend) => (none, Mask::IBV_QP_CUR_STATE | rights),
        _ => return None,
    })
}

/// The same for the halves of a dynamic connection. A target stays at RTR until it is destroyed.
fn dynamic_attributes(is_target: bool, from: QpState, to: QpState) -> Option<(Mask, Mask)> {
    use QpState::*;

    let (none, place) = (Mask::empty(), Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX);
    let (mtu, pause) = (Mask::IBV_QP_PATH_MTU, Mask::IBV_QP_MIN_RNR_TIMER);
    Some(match (from, to) {
        (Reset, Init) if is_target => (place | Mask::IBV_QP_ACCESS_FLAGS, none),
        (Init, ReadyToReceive) if is_target => (mtu | pause | Mask::IBV_QP_AV, none),
        _ if is_target => return None,
        (Reset, Error) => return None,
        (_, Reset | Error) => (none, none),
        (Reset, Init) => (place, none),
        (Init, Init) => (none, place),
        (Init, ReadyToReceive) => (mtu, Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_AV),
        (ReadyToReceive, ReadyToSend) => (Mask::IBV_QP_SQ_PSN | REQUESTING, pause),
        (ReadyToSend, ReadyToSend) => (none, pause),
        _ => return None,
    })
}

pub(super) fn allows(kind: QpType, from: QpState, to: QpState, given: Mask) -> bool {
    attributes(kind, from, to).is_some_and(|(required, optional)| {
        let allowed = (required | optional | Mask::IBV_QP_STATE) & applicable(kind);
        given.contains(required & allowed) && allowed.contains(given)
    })
}
