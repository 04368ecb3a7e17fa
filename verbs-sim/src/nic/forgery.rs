//! Completions that no request has caused. Most are close to a true one, since a provider turns
//! pure noise away at its first test.

use fastrand::Rng;

use super::Nic;
use super::work::*;

impl Nic {
    pub(crate) fn forge(&mut self, random: &mut Rng, count: usize) {
        let qps = Vec::from_iter(self.qps.iter().map(|(_, qp)| qp));
        let numbers = Vec::from_iter(self.qps.iter().map(|(number, _)| number));
        let mut noise = [0; 64];
        random.fill(&mut noise);
        for _ in 0..count {
            let Some(nth) = random.choice(0..qps.len()) else { return };
            let (qp, is_send) = (qps[nth], random.bool());
            let (cq, tag) = match is_send {
                true => (&mut self.cqs[qp.send_cq], qp.rings.send_tag),
                false => (&mut self.cqs[qp.receive_cq], qp.rings.receive_tag),
            };
            let (latest_index, latest_opcode) = qp.latest[usize::from(is_send)];
            let index = match random.u8(..8) {
                0 => random.u16(..),
                1 => random.u16(..64),
                _ => latest_index.wrapping_add_signed(random.i16(-8..=8)),
            };
            let len = random.u32(..) >> if random.u8(..4) == 0 { random.u8(..32) } else { 26 };
            let opcode = if random.bool() { latest_opcode } else { random.u8(..0x28) };
            let room = noise.len().min(cq.entry_size() / 2);
            cq.overwrite(&Completion {
                qp_num: if random.u8(..16) == 0 { random.u32(..) } else { numbers[nth] },
                tag,
                index,
                outcome: outcome(random, is_send, opcode),
                len,
                inline: (random.u8(..3) == 0).then(|| &noise[..room.min(len as usize)]),
                timestamp: random.u64(..),
                damage: (random.u8(..3) == 0).then(|| random.u64(..)),
            });
        }
    }
}

fn outcome(random: &mut Rng, is_send: bool, opcode: u8) -> Outcome {
    let failures = [Failure::Flushed, Failure::LocalLength, Failure::RemoteAccess];
    let value = random.u32(..);
    let messages = [
        Message::Send,
        Message::SendImmediate(value),
        Message::SendInvalidate(value),
        Message::WriteImmediate(value),
    ];
    match (is_send, failures.get(random.usize(..16)).copied()) {
        (true, None) => Outcome::Sent { opcode },
        (true, Some(failure)) => Outcome::SendFailed { opcode, failure },
        (false, Some(failure)) => Outcome::ReceiveFailed(failure),
        (false, None) => Outcome::Received(Arrival {
            message: messages[random.usize(..messages.len())],
            solicited: random.bool(),
            source_qp: random.u32(..),
            source_lid: random.u16(..),
            source_handle: Some(random.u32(..)),
            service_level: random.u8(..8),
            path_bits: random.u8(..),
            has_grh: random.bool(),
            ethernet: random.bool(),
            inspection: Inspection::default(),
            management: false,
            source: None,
        }),
    }
}
