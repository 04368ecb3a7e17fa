//! What can be checked and traced only when no doorbell goes unseen.

use super::{Doorbell, Nic};
use crate::Trace;
use crate::verbs::ibv_event_type;

/// As much of a BlueFlame copy as is traced. The rest was compared with the ring.
const TRACED_BYTES: usize = 16;

impl Nic {
    pub(crate) fn ring(&mut self, doorbell: Doorbell) {
        if let Some(qp_num) = doorbell.qp_num {
            let Some(qp) = self.qps.get_mut(qp_num) else {
                return self.report(qp_num, "a doorbell names a QP that does not exist".into());
            };
            qp.rung = true;
            if let Some(Err(rule)) =
                qp.rings.send.as_ref().map(|ring| ring.check_doorbell(&doorbell))
            {
                self.report(qp_num, rule);
                self.fail(qp_num, ibv_event_type::IBV_EVENT_QP_FATAL);
            }
        }
        let Doorbell { offset, stored: mut bytes, .. } = doorbell;
        bytes.truncate(TRACED_BYTES);
        self.note(|| Trace::Doorbell { offset, bytes });
    }

    /// Traces the doorbell records that have changed.
    pub(crate) fn note_records(&mut self) {
        let Some(trace) = &mut self.trace else { return };
        let mut note = |kind, number, value| {
            if self.records.insert((kind, number), value).unwrap_or(0) != value {
                trace.push(Trace::Record { kind, number, value });
            }
        };
        for (number, qp) in self.qps.iter() {
            if let Some(value) = qp.rings.send.as_ref().and_then(|ring| ring.record()) {
                note("sq", number, value);
            }
            if let Some(ring) = &qp.rings.receive {
                note("rq", number, ring.record());
            }
        }
        for (number, srq) in self.srqs.iter() {
            note("srq", number, srq.ring.record());
        }
        for (number, cq) in self.cqs.iter() {
            note("cq", number, cq.ring.record());
        }
    }

    pub(crate) fn note(&mut self, entry: impl FnOnce() -> Trace) {
        if let Some(trace) = &mut self.trace {
            trace.push(entry());
        }
    }
}
