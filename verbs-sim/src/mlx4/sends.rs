//! mlx4's send queue: WQEs of one stride, handed over by an ownership bit.

use super::management;
use crate::mellanox::{BLOCK, INLINE, SEGMENT, Segments, copy_wqe, opcode};
use crate::memory::{Fields, Memory};
use crate::nic::*;

const BIND: u8 = 0x18;
const FAST_REGISTER: u8 = 0x19;
const INVALIDATE: u8 = 0x1b;
/// Marks a block as not yet written.
const STAMP: u32 = u32::MAX;
/// How far the device reads ahead.
const PREFETCH: usize = 2048;
/// In a WQE's first word: a TSO header reaches beyond a block, so read the WQE again.
const READ_AGAIN: u32 = 1 << 6;
const MIN_FRAME: u64 = 17;

/// Who posts to a send queue. Each has WQEs of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poster {
    /// A program.
    User,
    /// A user of the verbs in the kernel, which may also register memory by a request.
    Kernel,
    /// The driver, which builds the headers of management datagrams itself.
    Management,
    /// The network interface, whose WQEs span slots. Its frames are lost.
    Interface,
}

pub(super) struct Sends {
    ring: Memory,
    stride: usize,
    kind: QpType,
    prefetches: bool,
    pub(super) poster: Poster,
    consumed: u32,
    /// The slots before this position have had their stamps checked.
    checked: u32,
}

impl Sends {
    pub(super) fn new(ring: Memory, stride: usize, kind: QpType, prefetches: bool) -> Self {
        Self { ring, stride, kind, prefetches, poster: Poster::User, consumed: 0, checked: 0 }
    }

    fn count(&self) -> u32 {
        (self.ring.len() / self.stride) as u32
    }

    fn offset(&self, position: u32) -> usize {
        (position % self.count()) as usize * self.stride
    }

    fn is_handed_over(&self, position: u32) -> bool {
        let word = self.ring.load_be32(self.offset(position));
        // The interface starts with a ring of zeros, and posts no NOP.
        let is_blank = word == 0 && self.poster == Poster::Interface;
        word >> 31 == u32::from(position & self.count() != 0) && !is_blank
    }

    fn declared_size(&self, position: u32) -> usize {
        (self.ring.load_be32(self.offset(position) + 4) & 0x3f) as usize * SEGMENT
    }

    fn is_stamped(&self, position: u32) -> bool {
        let mut blocks = (BLOCK..self.stride).step_by(BLOCK);
        blocks.all(|block| self.ring.load_be32(self.offset(position) + block) == STAMP)
    }
}

impl SendRing for Sends {
    fn fetch(&mut self, wqe: &mut Wqe) -> bool {
        if !self.is_handed_over(self.consumed) {
            return false;
        }
        let longest = if self.poster == Poster::Interface { self.ring.len() } else { self.stride };
        let len = self.declared_size(self.consumed).clamp(SEGMENT, longest);
        copy_wqe(&self.ring, self.offset(self.consumed), len, &mut wqe.bytes);
        (wqe.index, wqe.opcode) = (self.consumed as u16, wqe.bytes[3] & 0x1f);
        true
    }

    fn decode(&self, wqe: &mut Wqe, port: Port) -> Result<Request, Broken> {
        let size = usize::from(wqe.bytes[7] & 0x3f) * SEGMENT;
        if size != wqe.bytes.len() {
            return Err(format!("its size is {size} bytes, in a slot of {}", self.stride));
        }
        // These name the WQE in a BlueFlame copy. In the ring they are left from any lap.
        wqe.bytes[1..3].fill(0);
        wqe.bytes[4..7].fill(0);
        let flags = wqe.bytes[11];
        let (signaled, solicited) = (flags & 0x0c != 0, flags & 0x02 != 0);
        if self.poster == Poster::Interface {
            return Ok(Request { signaled, ..Request::new(Operation::Nop) });
        }
        if self.kind == QpType::RawPacket && !solicited {
            return Err("without the solicit bit, a raw frame gets an InfiniBand CRC".into());
        }
        let mut segments = Segments::new(wqe);
        let mut datagram = match self.kind {
            QpType::Ud if self.poster != Poster::Management => Some(datagram(segments.take(48)?)),
            _ => None,
        };
        let operation = match segments.wqe.opcode {
            BIND => Operation::Bind(binding(segments.take(32)?)),
            FAST_REGISTER if self.poster == Poster::Kernel => fast_registration(segments.take(48)?),
            INVALIDATE => Operation::Invalidate(segments.take(32)?.be32(8)),
            opcode::TSO => tso_header(&mut segments)?,
            _ => segments.operation()?,
        };
        while !segments.is_done() {
            data(&mut segments)?;
        }
        if self.poster == Poster::Management {
            datagram = Some(management::take_headers(wqe, port)?);
        }
        let lengths = wqe.data.iter().map(|piece| match piece {
            Piece::Inline(range) => range.len() as u64,
            Piece::Pointer(sge) => sge.len.into(),
        });
        if self.kind == QpType::RawPacket && lengths.sum::<u64>() < MIN_FRAME {
            return Err(format!("its frame is shorter than {MIN_FRAME} bytes"));
        }
        Ok(Request {
            operation,
            signaled,
            solicited,
            checksums: Checksums { ip: flags & 0x10 != 0, transport: flags & 0x20 != 0 },
            datagram,
        })
    }

    fn advance(&mut self, wqe: &Wqe) {
        self.consumed = self.consumed.wrapping_add(wqe.bytes.len().div_ceil(self.stride) as u32);
    }

    /// The slot at the head may be half written, and the farthest one may get its stamp only
    /// after the doorbell. Those in between must be unmistakably empty.
    fn check_ahead(&mut self) -> Result<(), Broken> {
        let reach = if self.prefetches { (PREFETCH / self.stride) as u32 } else { 0 };
        let checked = self.checked.wrapping_sub(self.consumed).cast_signed().max(1).cast_unsigned();
        let mut ahead =
            (checked..reach.min(self.count())).map(|nth| self.consumed.wrapping_add(nth));
        let stale =
            ahead.find(|&position| self.is_handed_over(position) || !self.is_stamped(position));
        match stale {
            None => self.checked = self.consumed.wrapping_add(reach),
            // Another thread has posted meanwhile.
            Some(_) if self.is_handed_over(self.consumed) => {}
            Some(position) => {
                let slot = position % self.count();
                return Err(format!(
                    "the device may prefetch send slot {slot}, which is not stamped as free"
                ));
            }
        }
        Ok(())
    }

    fn check_doorbell(&self, Doorbell { stored, .. }: &Doorbell) -> Result<(), Broken> {
        if stored.len() < BLOCK {
            return Ok(());
        }
        let index = stored.be16(1);
        let position = self.consumed.wrapping_add(index.wrapping_sub(self.consumed as u16).into());
        let len = self.declared_size(position).min(self.stride);
        let in_ring = self.ring.part(self.offset(position), len).to_vec();
        // The ring's copy need not carry the index and the QP's number.
        let agrees =
            |at: usize| matches!(at, 1 | 2 | 4..=6) || stored.get(at) == Some(&in_ring[at]);
        let is_pending = position.wrapping_sub(self.consumed) < self.count();
        if !is_pending || !self.is_handed_over(position) || !(0..len).all(agrees) {
            return Err(format!("the BlueFlame copy of WQE {index} is not what the ring holds"));
        }
        Ok(())
    }

    fn take_doorbell(&mut self, doorbell: &Doorbell) -> Result<(), Broken> {
        let ahead = doorbell.stored.be16(1).wrapping_sub(self.consumed as u16);
        if u32::from(ahead) < self.count() { self.check_doorbell(doorbell) } else { Ok(()) }
    }

    fn reset(&mut self) {
        (self.consumed, self.checked) = (0, 0);
    }
}

fn datagram(segment: &mut [u8]) -> Datagram {
    let ethernet = segment[0] & 3 == Port::Ethernet.number();
    let class = segment.be32(12);
    let route = (segment[5] & 0x80 != 0).then(|| GlobalRoute {
        destination: segment.array(16),
        source_index: segment[9],
        hop_limit: segment[11],
        traffic_class: (class >> 20) as u8,
        flow_label: class & 0xf_ffff,
        source: None,
    });
    let has_vlan = segment[0] & 0x20 != 0;
    if !has_vlan {
        segment[40..42].fill(0);
    }
    if !ethernet {
        segment[42..].fill(0);
    }
    let path = Path {
        lid: segment.be16(6),
        service_level: (class >> if ethernet { 29 } else { 28 }) as u8,
        source_path_bits: segment[5] & 0x7f,
        route,
    };
    Datagram {
        way: Way::Path(path, segment.array(42)),
        qp_num: segment.be32(32) & 0xff_ffff,
        qkey: segment.be32(36),
        access_key: 0,
    }
}

fn remote_access(flags: u8) -> Access {
    let mut access = Access::empty();
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC, flags & 0x80 != 0);
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_WRITE, flags & 0x40 != 0);
    access.set(Access::IB_UVERBS_ACCESS_REMOTE_READ, flags & 0x20 != 0);
    access
}

fn fast_registration(segment: &[u8]) -> Operation {
    let mut access = remote_access(segment[0]);
    access.set(Access::IB_UVERBS_ACCESS_LOCAL_WRITE, segment[0] & 0x10 != 0);
    Operation::Remap(Remap {
        key: segment.be32(4),
        new_key: Some(segment.be32(4)),
        must_be_free: Some(true),
        free: Some(false),
        pages_at: Some(segment.be64(8)),
        address: Some(segment.be64(16)),
        len: Some(segment.be64(24)),
        page_shift: Some(segment.be32(36)),
        granted: access,
        withdrawn: Access::all(),
        ..Remap::default()
    })
}

fn binding(segment: &[u8]) -> Binding {
    Binding {
        access: remote_access(segment[0]),
        type_2: segment[4] & 0x80 != 0,
        zero_based: segment[4] & 0x40 != 0,
        key: segment.be32(8),
        region_key: segment.be32(12),
        address: segment.be64(16),
        len: segment.be64(24),
    }
}

fn tso_header(segments: &mut Segments) -> Result<Operation, Broken> {
    let sizes = segments.take(4)?;
    let (mss, header_len) = (sizes.be16(0).into(), sizes.be16(2).into());
    if 4 + header_len > BLOCK && segments.wqe.bytes.be32(0) & READ_AGAIN == 0 {
        return Err("its TSO segment is longer than a block, but does not say so".into());
    }
    segments.take_inline(header_len)?;
    segments.skip_padding()?;
    Ok(Operation::Segment { header_len, mss })
}

fn data(segments: &mut Segments) -> Result<(), Broken> {
    let word = segments.peek(4)?.be32(0);
    if word == STAMP {
        return Err(format!("the segment at byte {} is still stamped", segments.at));
    }
    if word & INLINE == 0 {
        return segments.take_pointer();
    }
    let len = (word & !INLINE) as usize;
    if segments.at % BLOCK + 4 + len > BLOCK {
        return Err(format!("{len} inline bytes at byte {} cross a 64-byte boundary", segments.at));
    }
    segments.take(4)?;
    segments.take_inline(len)?;
    segments.skip_padding()
}
