//! Makes up work requests.

use std::ops::Range;

use etherparse::PacketBuilder;
use fastrand::Rng;
use verbs_core::{Access, QpType, Remote, Sge};

use crate::referee::MEMORY;
use crate::script::*;

/// The region starts with packets, which nothing overwrites, this far apart.
const PACKET_SPACING: usize = 512;
const SCRATCH: Range<usize> = 4 * PACKET_SPACING..MEMORY;
/// The longest message that every receive of the steady pair holds.
const MESSAGE: usize = 400;

/// Frames of TCP and UDP over IPv4 and of TCP over IPv6, then a packet of IP over InfiniBand.
/// Each comes with the length of its headers.
fn packets() -> [(Vec<u8>, usize); 4] {
    let ethernet = || PacketBuilder::ethernet2([2; 6], MAC);
    let (ipv4, ipv6) =
        (|| ethernet().ipv4([1; 4], [2; 4], 9), ethernet().ipv6([1; 16], [2; 16], 9));
    let [mut tcp, mut udp, mut tcp6] = [const { Vec::new() }; 3];
    ipv4().tcp(1, 2, 3, 4).psh().write(&mut tcp, &[5; 150]).unwrap();
    ipv4().udp(1, 2).write(&mut udp, &[6; 21]).unwrap();
    ipv6.tcp(1, 2, 3, 4).write(&mut tcp6, &[7; 33]).unwrap();
    // The device is to fill in this IP checksum.
    udp[24..26].fill(0);
    let over_ib = [&[8, 0, 0, 0], &udp[14..]].concat();
    [(tcp, 54), (udp, 42), (tcp6, 74), (over_ib, 32)]
}

/// What the region holds at first.
pub(crate) fn contents() -> [u8; MEMORY] {
    let mut memory = [0; MEMORY];
    Rng::with_seed(0).fill(&mut memory);
    for (place, (packet, _)) in memory.chunks_mut(PACKET_SPACING).zip(packets()) {
        place[..packet.len()].copy_from_slice(&packet);
    }
    memory
}

/// What must be remembered of a QP to post sensible requests to it.
#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub(crate) plan: QpPlan,
    pub(crate) qp: NewQp,
    pub(crate) failed: bool,
    pub(crate) used_window: bool,
    unsignaled: u32,
    /// The key and the range of its window, if that is bound.
    window: Option<(u32, Range<usize>)>,
}

impl Queue {
    pub(crate) fn new(plan: QpPlan, qp: NewQp) -> Self {
        Self { plan, qp, failed: false, used_window: false, unsignaled: 0, window: None }
    }

    /// Takes note of a request that was posted.
    pub(crate) fn note(&mut self, send: &Send) {
        self.unsignaled = if send.signaled { 0 } else { self.unsignaled + 1 };
        match &send.verb {
            Verb::Bind { rkey, range, .. } => self.window = Some((*rkey, range.clone())),
            Verb::Invalidate(_) => self.window = None,
            _ => return,
        }
        self.used_window = true;
    }
}

pub(crate) struct Traffic {
    random: Rng,
    /// Its address, local key and remote key.
    region: (u64, u32, u32),
    tso: bool,
    routes: usize,
    packets: [(Vec<u8>, usize); 4],
    /// Whether the request being made may be wrong.
    reckless: bool,
}

impl Traffic {
    pub(crate) fn new(random: Rng, region: (u64, u32, u32), tso: bool, routes: usize) -> Self {
        Self { random, region, tso, routes, packets: packets(), reckless: false }
    }

    pub(crate) fn slot_of(wr_id: u64) -> usize {
        (wr_id % QPS as u64) as usize
    }

    pub(crate) fn receives(&mut self, slot: usize, max_sges: u32) -> Vec<(u64, Vec<Sge>)> {
        self.reckless = slot > 1;
        let receives = (0..self.batch_len(slot)).map(|_| {
            // Stock mlx5 runs past the end of a list that is too short for data from a CQE.
            let len = if self.slips() { 64 } else { 2 * MESSAGE };
            (self.wr_id(slot), self.scratch_list(len, max_sges))
        });
        receives.collect()
    }

    /// `next_block` is where in the ring the batch starts, if nothing is waiting there.
    pub(crate) fn sends(
        &mut self,
        slot: usize,
        queue: &Queue,
        peer: &mut Queue,
        next_block: usize,
    ) -> Vec<Send> {
        self.reckless = slot > 1;
        let mut queue = queue.clone();
        let sends = (0..self.batch_len(slot)).map(|nth| {
            let mut send = Send {
                wr_id: self.wr_id(slot),
                verb: if self.random.bool() {
                    Verb::Send
                } else {
                    Verb::SendWithImm(self.random.u32(..))
                },
                sges: Vec::new(),
                inline: None,
                signaled: queue.unsignaled > 3 || self.random.bool(),
                solicited: self.random.u8(..8) == 0,
                fenced: self.random.u8(..8) == 0,
                checksum: false,
                to: None,
            };
            match queue.plan.kind {
                // Stock mlx5 misplaces the payload if the header wraps round the ring.
                QpType::RawPacket => {
                    self.frame(&mut send, &queue.plan, nth == 0 && next_block % 8 < 6)
                }
                QpType::Ud => self.datagram(&mut send, &queue.plan, peer),
                _ => self.connected(&mut send, &queue, peer),
            }
            queue.note(&send);
            send
        });
        sends.collect()
    }

    /// Requests for efa, to the last of the routes now and then, which leads nowhere.
    pub(crate) fn efa_sends(
        &mut self,
        slot: usize,
        plan: &QpPlan,
        peer: &Queue,
        access: Access,
    ) -> Vec<Send> {
        self.reckless = slot > 1;
        let may = |right| plan.kind != QpType::Ud && access.contains(right);
        let sends = (0..self.batch_len(slot)).map(|_| {
            let (imm, len) = (self.random.u32(..), self.message_len());
            let route =
                if self.slips() { self.routes - 1 } else { self.random.usize(..self.routes - 1) };
            let qp_num = peer.qp.number ^ u32::from(self.slips()) << 12;
            let mut send = Send {
                wr_id: self.wr_id(slot),
                verb: match self.random.u8(..8) {
                    0 | 1 if may(Access::REMOTE_READ) => Verb::Read(self.remote(len, peer)),
                    2 if may(Access::REMOTE_WRITE) => Verb::Write(self.remote(len, peer)),
                    3 if may(Access::REMOTE_WRITE) => {
                        Verb::WriteWithImm(self.remote(len, peer), imm)
                    }
                    _ if self.random.bool() => Verb::SendWithImm(imm),
                    _ => Verb::Send,
                },
                sges: Vec::new(),
                inline: None,
                signaled: true,
                solicited: false,
                fenced: false,
                checksum: false,
                to: Some((route, qp_num, QKEY ^ u32::from(self.slips()))),
            };
            match send.verb {
                Verb::Send | Verb::SendWithImm(_) => {
                    let len = if self.slips() { 5000 } else { len };
                    self.payload(&mut send, plan, len)
                }
                _ if len == 0 && self.random.bool() => {}
                _ => send.sges = self.scratch_list(len, 1),
            }
            send
        });
        sends.collect()
    }

    fn connected(&mut self, send: &mut Send, queue: &Queue, peer: &mut Queue) {
        let (plan, len) = (&queue.plan, self.message_len());
        let reliable = plan.kind == QpType::Rc;
        match self.random.u8(..16) {
            0..5 => send.verb = Verb::Write(self.remote(len, peer)),
            5 => send.verb = Verb::WriteWithImm(self.remote(len, peer), self.random.u32(..)),
            6..8 if reliable => {
                (send.verb, send.sges) =
                    (Verb::Read(self.remote(len, peer)), self.scratch_list(len, plan.send_sges));
                return;
            }
            8..10 if reliable => {
                let mut word = self.remote(8, peer);
                word.addr &= !7;
                let (a, b) = (self.random.u64(..), self.random.u64(..));
                send.verb = if self.random.bool() {
                    Verb::FetchAdd(word, a)
                } else {
                    Verb::CompareSwap(word, a, b)
                };
                send.sges = self.scratch_list(8, 1);
                return;
            }
            // Some QPs never bind a window, and can be reset.
            10 if self.reckless && !plan.psn.is_multiple_of(3) => {
                send.verb = match &queue.window {
                    Some((rkey, _)) => Verb::Invalidate(*rkey),
                    None => {
                        let start = self.scratch_offset(2 * MESSAGE) & !7;
                        let access =
                            if self.slips() { Access::REMOTE_READ } else { Access::REMOTE };
                        let rkey = queue.qp.window_key & !0xff | self.random.u32(..0x100);
                        Verb::Bind { rkey, range: start..start + 2 * MESSAGE, access }
                    }
                };
                return;
            }
            11 => {
                if let Some((rkey, _)) = peer.window.take() {
                    send.verb = Verb::SendWithInvalidate(rkey);
                }
            }
            _ => {}
        }
        self.payload(send, plan, len);
    }

    fn datagram(&mut self, send: &mut Send, plan: &QpPlan, peer: &Queue) {
        let route = self.random.usize(..self.routes / 2) * 2 + usize::from(plan.port) - 1;
        send.to = Some((route, peer.qp.number, QKEY ^ u32::from(self.slips())));
        if plan.port == 1 && !self.tso && self.random.u8(..4) == 0 {
            send.checksum = self.random.bool();
            return self.packet(send, plan, 3);
        }
        let len = if self.slips() { 5000 } else { self.message_len() };
        self.payload(send, plan, len);
    }

    fn frame(&mut self, send: &mut Send, plan: &QpPlan, may_segment: bool) {
        send.verb = Verb::Send;
        if self.tso && may_segment && self.random.u8(..3) == 0 {
            let (packet, header_len) = &self.packets[2 * self.random.usize(..2)];
            send.verb = Verb::Tso {
                header: packet[..*header_len].to_vec(),
                mss: self.random.u16(100..700),
            };
            let len = self.random.usize(1..2000);
            (send.sges, send.checksum) = (self.scratch_list(len, plan.send_sges), true);
        } else {
            send.checksum = self.random.bool();
            let nth = self.random.usize(..3);
            self.packet(send, plan, nth);
        }
    }

    fn packet(&mut self, send: &mut Send, plan: &QpPlan, nth: usize) {
        let packet = &self.packets[nth].0;
        if packet.len() <= plan.inline as usize && self.random.bool() {
            send.inline = Some(packet.clone());
            return;
        }
        // Stock mlx4 takes the destination MAC from the first SGE, however short that is.
        let mut at = nth * PACKET_SPACING;
        for len in self.cut(packet.len(), 6, plan.send_sges) {
            send.sges.push(self.sge(at, len));
            at += len;
        }
    }

    fn payload(&mut self, send: &mut Send, plan: &QpPlan, len: usize) {
        if self.random.u8(..3) == 0 {
            let len = len.min(self.random.usize(..=plan.inline as usize));
            send.inline = Some((0..len).map(|_| self.random.u8(..)).collect());
        } else if len > 0 || self.random.bool() {
            send.sges = self.scratch_list(len, plan.send_sges);
        }
    }

    fn remote(&mut self, len: usize, peer: &Queue) -> Remote {
        let (offset, rkey) = match &peer.window {
            Some((rkey, range)) if self.random.u8(..4) == 0 => {
                (range.start + self.random.usize(..MESSAGE), *rkey)
            }
            _ => (self.scratch_offset(len), self.region.2),
        };
        Remote { addr: self.region.0 + offset as u64, rkey: rkey ^ u32::from(self.slips()) }
    }

    fn scratch_list(&mut self, len: usize, max_sges: u32) -> Vec<Sge> {
        let lens = self.cut(len, 0, max_sges).into_iter();
        lens.map(|len| {
            let offset = self.scratch_offset(len);
            self.sge(offset, len)
        })
        .collect()
    }

    /// Cuts `len` into pieces, some of them empty, of which the first has at least `first` bytes.
    fn cut(&mut self, len: usize, first: usize, max_pieces: u32) -> Vec<usize> {
        let pieces = if self.random.bool() { 1 } else { self.random.u32(1..=max_pieces) };
        let mut ends = Vec::from_iter((1..pieces).map(|_| self.random.usize(first..=len)));
        ends.extend([0, len]);
        ends.sort_unstable();
        ends.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    fn sge(&mut self, offset: usize, len: usize) -> Sge {
        let lkey = self.region.1 ^ u32::from(self.slips());
        Sge { addr: self.region.0 + offset as u64, len: len as u32, lkey }
    }

    fn scratch_offset(&mut self, len: usize) -> usize {
        self.random.usize(SCRATCH.start..=SCRATCH.end - len)
    }

    fn message_len(&mut self) -> usize {
        let limit = if self.random.bool() { 70 } else { MESSAGE };
        self.random.usize(..=limit)
    }

    fn batch_len(&mut self, slot: usize) -> usize {
        let most = if slot > 1 { 8 } else { 40 };
        if self.random.u8(..3) == 0 { 1 } else { self.random.usize(1..most) }
    }

    fn wr_id(&mut self, slot: usize) -> u64 {
        self.random.u64(..u64::MAX / QPS as u64) * QPS as u64 + slot as u64
    }

    fn slips(&mut self) -> bool {
        self.reckless && self.random.u16(..700) == 0
    }
}
