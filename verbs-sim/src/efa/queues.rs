//! efa's send and receive queues. A doorbell holds the count of descriptors, and a completion
//! repeats the id that software gave its request.

use std::collections::VecDeque;

use fastrand::Rng;

use super::context::Offer;
use super::*;

pub(crate) const WQE: usize = 64;
pub(crate) const DESCRIPTOR: usize = 16;
/// How many of the oldest requests may be the next to be carried out, when they are shuffled.
const WINDOW: usize = 6;

// A WQE's third byte, above its operation.
const WITH_IMMEDIATE: u8 = 0x10;
const INLINE: u8 = 0x20;
const IS_HEADER: u8 = 0x80;
/// Its fourth, above the phase: the first and last descriptor of a request that has a completion.
const WHOLE_AND_SIGNALED: u8 = 0x1c;

// Above a receive descriptor's key.
const FIRST: u32 = 1 << 30;
const LAST: u32 = 1 << 31;
const KEY: u32 = 0xff_ffff;

/// The `len` bytes at `at`, as a number.
fn field(bytes: &[u8], at: usize, len: usize) -> u64 {
    bytes[at..at + len].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn ensure(holds: bool, rule: &str) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(rule.into()) }
}

/// A WQE that the device has taken out of the ring.
struct Taken {
    bytes: [u8; WQE],
    phase: u8,
    set_aside: bool,
}

pub(crate) struct Sends {
    ring: Memory,
    doorbell: Register,
    device: Efa,
    consumed: u16,
    taken: VecDeque<Taken>,
    /// Which of those was fetched.
    current: usize,
    random: Rng,
    /// Whether a doorbell may still be on its way when software goes on writing.
    pub(crate) doorbells_lag: bool,
    _offers: Vec<Offer>,
}

impl Sends {
    pub(crate) fn new(ring: Memory, doorbell: Register, device: Efa, offers: Vec<Offer>) -> Self {
        let (taken, random) = (VecDeque::new(), Rng::with_seed(1));
        Self {
            ring,
            doorbell,
            device,
            consumed: 0,
            taken,
            current: 0,
            random,
            doorbells_lag: false,
            _offers: offers,
        }
    }

    fn depth(&self) -> usize {
        self.ring.len() / WQE
    }

    fn slot(&self, position: u16) -> usize {
        usize::from(position) % self.depth() * WQE
    }

    fn announced(&self) -> u16 {
        self.doorbell.get() as u16
    }

    fn operation(&self, bytes: &[u8]) -> Result<Operation, Broken> {
        let immediate = (bytes[2] & WITH_IMMEDIATE != 0).then(|| field(bytes, 8, 4) as u32);
        let remote = Remote { key: field(bytes, 36, 4) as u32, address: field(bytes, 40, 8) };
        Ok(match bytes[2] & 0xf {
            0 => Operation::Send(immediate.map_or(Message::Send, Message::SendImmediate)),
            1 if self.device.reads && immediate.is_none() => Operation::Read(remote),
            2 if self.device.writes => Operation::Write { to: remote, immediate },
            other => return Err(format!("the device has no operation {other}")),
        })
    }
}

impl SendRing for Sends {
    fn fetch(&mut self, wqe: &mut Wqe) -> bool {
        let announced = self.announced();
        // More than a ring's worth is refused by `check_ahead`, and must not pile up until then.
        while self.consumed != announced && self.taken.len() <= self.depth() {
            let (slot, lap) = (self.slot(self.consumed), usize::from(self.consumed) / self.depth());
            let bytes = self.ring.read(slot);
            self.taken.push_back(Taken { bytes, phase: lap as u8 & 1, set_aside: false });
            // Software cannot read this memory, so wiping it shows which slots it writes next.
            self.ring.write(slot, &[0; WQE]);
            self.consumed = self.consumed.wrapping_add(1);
        }
        let window = if self.device.reorders { WINDOW } else { 1 };
        let ready = (0..self.taken.len()).filter(|&at| !self.taken[at].set_aside).take(window);
        // The dice roll only for a choice, so that idle steps do not change the order.
        let nth = Some(ready.clone().count()).filter(|&count| count > 1);
        let Some(chosen) = { ready }.nth(nth.map_or(0, |count| self.random.usize(..count))) else {
            self.taken.iter_mut().for_each(|taken| taken.set_aside = false);
            return false;
        };
        let bytes = &self.taken[chosen].bytes;
        (self.current, wqe.index, wqe.opcode) = (chosen, field(bytes, 0, 2) as u16, bytes[2] & 0xf);
        wqe.bytes.clear();
        wqe.bytes.extend(bytes);
        true
    }

    fn decode(&self, wqe: &mut Wqe, _: Port) -> Result<Request, Broken> {
        let (bytes, phase) = (&wqe.bytes[..], self.taken[self.current].phase);
        ensure(bytes[2] & 0xc0 == IS_HEADER, "the doorbell announced a slot that holds no WQE")?;
        ensure(bytes[3] & 1 == phase, "its phase is not that of the lap")?;
        ensure(bytes[3] & !1 == WHOLE_AND_SIGNALED, "it must be first, last and signaled")?;
        let reserved = bytes[14..16].iter().chain(&bytes[20..32]);
        ensure(reserved.into_iter().all(|&byte| byte == 0), "a reserved byte is set")?;

        let (operation, len) = (self.operation(bytes)?, field(bytes, 6, 2) as usize);
        let buffer = |at| {
            let (len, key) = (field(bytes, at, 4) as u32, field(bytes, at + 4, 4) as u32);
            ensure(key <= KEY, "a local key has more than 24 bits")?;
            Ok::<_, Broken>(Piece::Pointer(Sge { len, key, address: field(bytes, at + 8, 8) }))
        };
        wqe.data.clear();
        match (operation, bytes[2] & INLINE != 0) {
            (Operation::Send(_), true) => {
                ensure(len <= MAX_INLINE as usize, "its inline data is too long")?;
                wqe.data.push(Piece::Inline(32..32 + len));
            }
            (Operation::Send(_), false) => {
                ensure(len <= MAX_SEND_BUFFERS as usize, "it lists too many buffers")?;
                for nth in 0..len {
                    wqe.data.push(buffer(32 + nth * DESCRIPTOR)?);
                }
            }
            (_, inline) => {
                ensure(!inline && len <= 1, "a read or a write has one buffer at most")?;
                ensure(bytes[32..36] == bytes[48..52], "its remote and local lengths differ")?;
                wqe.data.extend((len == 1).then(|| buffer(48)).transpose()?);
            }
        }
        let mut request = Request::new(operation);
        request.datagram = Some(Datagram::new(
            Way::Handle(field(bytes, 12, 2) as u32),
            field(bytes, 4, 2) as u32,
            field(bytes, 16, 4) as u32,
        ));
        Ok(request)
    }

    fn advance(&mut self, _: &Wqe) {
        self.taken.remove(self.current);
    }

    fn set_aside(&mut self) -> bool {
        self.taken[self.current].set_aside = self.device.reorders;
        self.device.reorders
    }

    fn check_ahead(&mut self) -> Result<(), Broken> {
        // A doorbell for the whole ring would look like none.
        let most = MAX_BATCH.min(self.depth() as u16 - 1);
        let beyond = self.ring.word(self.slot(self.consumed.wrapping_add(most)));
        let written = beyond.load(std::sync::atomic::Ordering::Acquire) != 0;
        // The doorbell is read last, since another thread may be posting.
        if written && !self.doorbells_lag && self.announced() == self.consumed {
            return Err(format!("more than {most} WQEs were written without a doorbell"));
        }
        ensure(self.taken.len() <= self.depth(), "more requests are outstanding than it holds")
    }

    fn record(&self) -> Option<u32> {
        Some(self.doorbell.get())
    }

    fn reset(&mut self) {
        self.doorbell.clear(!0);
        self.ring.fill(0);
        self.taken.clear();
        self.consumed = 0;
    }
}

pub(crate) struct Receives {
    pub(crate) ring: Memory,
    pub(crate) doorbell: Register,
    pub(crate) max_buffers: usize,
    pub(crate) consumed: u16,
    pub(crate) _offers: Vec<Offer>,
}

impl ReceiveRing for Receives {
    fn record(&self) -> u32 {
        self.doorbell.get()
    }

    fn available(&self) -> u32 {
        (self.record() as u16).wrapping_sub(self.consumed).into()
    }

    fn take(&mut self, scatter: &mut Vec<Sge>) -> Result<Option<u16>, Broken> {
        let (mut id, announced) = (None, self.available() as usize);
        scatter.clear();
        for nth in 0..announced {
            let bytes: [u8; DESCRIPTOR] =
                self.ring.read(usize::from(self.consumed) * DESCRIPTOR % self.ring.len());
            self.consumed = self.consumed.wrapping_add(1);
            ensure(announced * DESCRIPTOR <= self.ring.len(), "the receive ring has overflowed")?;
            let control = field(&bytes, 12, 4) as u32;
            ensure(control & !(FIRST | LAST | KEY) == 0, "a receive sets a reserved bit")?;
            ensure((control & FIRST != 0) == (nth == 0), "a receive's start is not marked")?;
            ensure(nth < self.max_buffers, "a receive has more buffers than its QP allows")?;
            let (address, len) = (field(&bytes, 0, 8), field(&bytes, 10, 2) as u32);
            scatter.push(Sge { address, len, key: control & KEY });
            id = id.or(Some(field(&bytes, 8, 2) as u16));
            if control & LAST != 0 {
                return Ok(id);
            }
        }
        ensure(announced == 0, "the doorbell announced part of a receive").map(|()| None)
    }

    fn reset(&mut self) {
        self.doorbell.clear(!0);
        self.consumed = 0;
    }
}
