//! mlx5's send queue: WQEs of any number of blocks, handed over by a doorbell record.

use super::remap;
use super::uars::Lease;
use crate::mellanox::{BLOCK, INLINE, SEGMENT, Segments, copy_wqe, opcode};
use crate::memory::{Fields, Memory};
use crate::nic::*;

/// Changes a memory key.
const UMR: u8 = 0x25;
const ETHERNET_HEADER: usize = 14;

/// What a QP's requests may do to memory keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    /// Bind and invalidate windows.
    User,
    /// Change the regions of its own protection domain.
    Kernel,
    /// Change any region. The driver registers its users' memory through such a QP.
    Driver,
}

pub(super) struct Sends {
    pub(super) ring: Memory,
    pub(super) record: Memory,
    pub(super) qp_num: u32,
    pub(super) kind: QpType,
    pub(super) inline_headers: bool,
    /// The only UAR page from which the QP can be rung.
    pub(super) page: u32,
    pub(super) _lease: Lease,
    /// In blocks.
    pub(super) consumed: u16,
    /// Whether the last WQE changed a key, which the next would otherwise race with.
    pub(super) needs_fence: bool,
    pub(super) privilege: Privilege,
    /// The flags of the next WQE, if its BlueFlame copy has other ones than the ring.
    pub(super) blueflame_flags: Option<u8>,
}

impl Sends {
    fn produced(&self) -> u16 {
        self.record.load_be32(0) as u16
    }

    /// Copies the WQE that starts at a block, round the ring's end if need be.
    fn copy(&self, block: u16, bytes: &mut Vec<u8>) {
        let start = usize::from(block) * BLOCK % self.ring.len();
        let declared = (self.ring.load_be32(start + 4) & 0x3f) as usize * SEGMENT;
        copy_wqe(&self.ring, start, declared.clamp(SEGMENT, self.ring.len()), bytes);
    }

    fn check_control(&self, wqe: &[u8]) -> Result<(), Broken> {
        let broken = if (wqe.be16(1), wqe.be32(4) >> 8) != (self.consumed, self.qp_num) {
            "it has the wrong index or QP number"
        } else if usize::from(wqe[7]) * SEGMENT != wqe.len() {
            "its size is zero, or too great"
        } else if blocks(wqe) > self.produced().wrapping_sub(self.consumed) {
            "the doorbell record ends inside it"
        } else if self.needs_fence && wqe[11] >> 5 == 0 {
            "it follows a change of a key without a fence"
        } else {
            return Ok(());
        };
        Err(broken.into())
    }

    /// Returns the checksums to fill in, the MSS and the length of the inline header.
    fn ethernet(&self, segments: &mut Segments) -> Result<(Checksums, usize, usize), Broken> {
        let segment = segments.take(14)?;
        let checksums = Checksums { ip: segment[4] & 0x40 != 0, transport: segment[4] & 0x80 != 0 };
        let (mss, header_len) = (segment.be16(6).into(), usize::from(segment.be16(12) & 0x3ff));
        if self.inline_headers && header_len < ETHERNET_HEADER {
            return Err("this device needs the Ethernet header in the WQE".into());
        }
        segments.take_inline(header_len)?;
        segments.skip_padding()?;
        Ok((checksums, mss, header_len))
    }

    fn change_key(&self, segments: &mut Segments) -> Result<Operation, Broken> {
        const INLINE_LIST: u8 = 0x80;
        const SETS_QP: u64 = 1 << 14;
        const SETS_FREE_AND_KEY: u64 = 1 << 29 | 1 << 13;
        const SETS_RANGE_AND_ACCESS: u64 = 1 | 1 << 6 | 7 << 19;

        let old_key = segments.wqe.bytes.be32(12);
        let control = segments.take(48)?;
        let (flags, list_len, sets) =
            (control[0], usize::from(control.be16(4)) * SEGMENT, control.be64(8));
        let type_2 = sets & SETS_QP != 0;
        let context = segments.take(64)?;
        let frees = context[0] & 0x40 != 0;
        // Of the key's context, the device reads only the fields that are being set.
        let read = if frees { &[0..1, 4..8][..] } else { &[0..1, 2..3, 4..8, 16..32] };
        for (at, byte) in context.iter_mut().enumerate() {
            *byte *= u8::from(read.iter().any(|field| field.contains(&at)));
        }
        let context: [u8; 64] = context.array(0);
        let needed = SETS_FREE_AND_KEY | if frees { 0 } else { SETS_RANGE_AND_ACCESS };
        let owner = if type_2 && !frees { self.qp_num } else { 0xff_ffff };
        if flags & INLINE_LIST == 0 || sets & needed != needed || context.be32(4) >> 8 != owner {
            return Err("it leaves part of the key's context unset or wrong".into());
        }
        if frees && type_2 {
            return Ok(Operation::Invalidate(old_key));
        }
        let list: [u8; SEGMENT] = match frees {
            true => Default::default(),
            false => segments.take(list_len.max(BLOCK))?.array(0),
        };
        if u64::from(list.be32(0)) != context.be64(24) {
            return Err("the window's length differs from that of its memory".into());
        }
        let mut access = Access::empty();
        access.set(Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC, context[2] & 0x40 != 0);
        access.set(Access::IB_UVERBS_ACCESS_REMOTE_WRITE, context[2] & 0x20 != 0);
        access.set(Access::IB_UVERBS_ACCESS_REMOTE_READ, context[2] & 0x10 != 0);
        Ok(Operation::Bind(Binding {
            key: old_key & !0xff | u32::from(context[7]),
            type_2,
            address: list.be64(8),
            len: context.be64(24),
            region_key: list.be32(4),
            zero_based: context.be64(16) == 0,
            access,
        }))
    }
}

impl SendRing for Sends {
    fn fetch(&mut self, wqe: &mut Wqe) -> bool {
        if self.produced() == self.consumed {
            return false;
        }
        self.copy(self.consumed, &mut wqe.bytes);
        (wqe.index, wqe.opcode) = (self.consumed, wqe.bytes[3]);
        true
    }

    fn decode(&self, wqe: &mut Wqe, port: Port) -> Result<Request, Broken> {
        self.check_control(&wqe.bytes)?;
        let (opcode, flags) = (wqe.opcode, self.blueflame_flags.unwrap_or(wqe.bytes[11]));
        let (signaled, solicited) = (flags & 0x08 != 0, flags & 0x02 != 0);
        let mut segments = Segments::new(wqe);
        if opcode == opcode::NOP {
            return Ok(Request { signaled, ..Request::new(Operation::Nop) });
        }
        let datagram = match self.kind {
            QpType::Ud | QpType::DynamicInitiator => Some(datagram(segments.take(48)?, port)?),
            _ => None,
        };
        let (checksums, mss, header_len) = match self.kind {
            QpType::RawPacket => self.ethernet(&mut segments)?,
            _ => Default::default(),
        };
        let operation = match opcode {
            UMR if self.privilege == Privilege::User => self.change_key(&mut segments)?,
            UMR => remap::decode(&mut segments, self.privilege == Privilege::Driver)?,
            opcode::TSO => Operation::Segment { header_len, mss },
            _ => segments.operation()?,
        };
        while !segments.is_done() {
            let word = segments.peek(4)?.be32(0);
            if word & INLINE == 0 {
                segments.take_pointer()?;
            } else {
                segments.take(4)?;
                segments.take_inline((word & 0x3ff) as usize)?;
                segments.skip_padding()?;
            }
        }
        Ok(Request { operation, signaled, solicited, checksums, datagram })
    }

    fn advance(&mut self, wqe: &Wqe) {
        let announced = self.produced().wrapping_sub(self.consumed);
        self.consumed = self.consumed.wrapping_add(blocks(&wqe.bytes).min(announced));
        self.needs_fence = wqe.opcode == UMR && self.privilege == Privilege::User;
        self.blueflame_flags = None;
    }

    fn check_doorbell(&self, Doorbell { page, stored, .. }: &Doorbell) -> Result<(), Broken> {
        let (index, mut in_ring) = (stored.be16(1), Vec::new());
        self.copy(index, &mut in_ring);
        let compared = if stored.len() < BLOCK { stored.len() } else { in_ring.len() };
        let broken = if *page != self.page {
            "is on a page that is not the QP's"
        } else if index.wrapping_add(blocks(&in_ring)) != self.produced() {
            "is not for the last WQE that the doorbell record covers"
        } else if stored.get(..compared) != Some(&in_ring[..compared]) {
            "is not what the ring holds"
        } else {
            return Ok(());
        };
        Err(format!("the doorbell for WQE {index} {broken}"))
    }

    fn take_doorbell(&mut self, Doorbell { page, stored, .. }: &Doorbell) -> Result<(), Broken> {
        let (index, mut in_ring) = (stored.be16(1), Vec::new());
        if *page != self.page {
            return Err(format!("it was rung on UAR {page:#x}, and its own is {:#x}", self.page));
        }
        if index.wrapping_sub(self.consumed) >= self.produced().wrapping_sub(self.consumed) {
            return Ok(());
        }
        self.copy(index, &mut in_ring);
        // To learn whether BlueFlame works, the driver asks for a completion in the copy alone.
        if stored.len() >= BLOCK && stored[3] == opcode::NOP {
            in_ring[11] = stored[11];
            self.blueflame_flags = (index == self.consumed).then_some(stored[11]);
        }
        match stored.iter().zip(&in_ring).all(|(stored, in_ring)| stored == in_ring) {
            true => Ok(()),
            false => Err(format!("the doorbell for WQE {index} is not what the ring holds")),
        }
    }

    fn reset(&mut self) {
        (self.consumed, self.needs_fence, self.blueflame_flags) = (0, false, None);
    }
}

fn blocks(wqe: &[u8]) -> u16 {
    wqe.len().div_ceil(BLOCK) as u16
}

fn datagram(segment: &[u8], port: Port) -> Result<Datagram, Broken> {
    if segment[8] & 0x80 == 0 {
        return Err("its address vector is not marked as the long form".into());
    }
    let ethernet = port == Port::Ethernet;
    let global = segment.be32(28);
    let route = (ethernet || global & 1 << 30 != 0).then(|| GlobalRoute {
        destination: segment.array(32),
        source_index: (global >> 20) as u8,
        hop_limit: segment[27],
        traffic_class: segment[26],
        flow_label: global & 0xf_ffff,
        source: None,
    });
    let path = Path {
        lid: segment.be16(14),
        service_level: (segment[12] & 0xf) >> u8::from(ethernet),
        source_path_bits: segment[13] & 0x7f,
        route,
    };
    Ok(Datagram {
        way: Way::Path(path, segment.array(20)),
        qp_num: segment.be32(8) & 0xff_ffff,
        qkey: segment.be32(0),
        access_key: segment.be64(0),
    })
}
