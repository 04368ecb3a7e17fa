//! Checksum and segmentation offload for TCP and UDP over IPv4 and IPv6.

use std::ops::Range;

use super::work::{Checksums, Inspection};
use crate::memory::Fields;

const TCP: u8 = 6;
const UDP: u8 = 17;
const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// What precedes the IP header.
#[derive(Clone, Copy, Debug)]
pub(super) enum Framing {
    Ethernet,
    IpOverIb,
}

/// The Internet checksum of `bytes` and of words that add up to `sum`.
pub(super) fn checksum(sum: u64, bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    let mut sum = sum + bytes.chunks(2).map(word).sum::<u64>();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}

/// Where a packet's headers are.
#[derive(Clone, Copy, Debug)]
struct Layout {
    ipv4: bool,
    ip: usize,
    transport: usize,
    protocol: u8,
}

impl Layout {
    fn of(packet: &[u8], framing: Framing) -> Option<Self> {
        let word = |at: usize| packet.get(at..at + 2).map(|bytes| bytes.be16(0));
        let (ether_type, ip) = match framing {
            Framing::IpOverIb => (word(0)?, 4),
            Framing::Ethernet if word(12)? == 0x8100 => (word(16)?, 18),
            Framing::Ethernet => (word(12)?, 14),
        };
        let first = *packet.get(ip)?;
        let (ipv4, header_len, protocol_at) = match (ether_type, first >> 4) {
            (0x0800, 4) if first & 0xf >= 5 => (true, usize::from(first & 0xf) * 4, 9),
            (0x86dd, 6) => (false, 40, 6),
            _ => return None,
        };
        let header = packet.get(ip..ip + header_len)?;
        Some(Self { ipv4, ip, transport: ip + header_len, protocol: header[protocol_at] })
    }

    /// The whole TCP segment or UDP datagram, and the place of its checksum.
    fn transport(&self, packet: &[u8]) -> Option<(Range<usize>, usize)> {
        let is_fragment = self.ipv4 && packet.be16(self.ip + 6) & 0x3fff != 0;
        let end = match self.ipv4 {
            true => self.ip + usize::from(packet.be16(self.ip + 2)),
            false => self.transport + usize::from(packet.be16(self.ip + 4)),
        };
        let (header_len, field) = match self.protocol {
            TCP => (20, 16),
            UDP => (8, 6),
            _ => return None,
        };
        let whole = !is_fragment && (self.transport + header_len..=packet.len()).contains(&end);
        whole.then_some((self.transport..end, self.transport + field))
    }

    fn transport_checksum(&self, packet: &[u8], segment: Range<usize>) -> u16 {
        let addresses = if self.ipv4 { 12..20 } else { 8..40 };
        let addresses = !checksum(0, &packet[self.ip..][addresses]);
        let pseudo_header = u64::from(addresses) + u64::from(self.protocol) + segment.len() as u64;
        checksum(pseudo_header, &packet[segment])
    }
}

/// Fills in the checksums that are `wanted`, where the packet has them.
pub(super) fn fill_checksums(packet: &mut [u8], framing: Framing, wanted: Checksums) {
    let Some(layout) = Layout::of(packet, framing) else { return };
    if wanted.ip && layout.ipv4 {
        packet.put16(layout.ip + 10, 0);
        packet.put16(layout.ip + 10, checksum(0, &packet[layout.ip..layout.transport]));
    }
    if let Some((segment, field)) = layout.transport(packet).filter(|_| wanted.transport) {
        packet.put16(field, 0);
        let sum = layout.transport_checksum(packet, segment);
        // To UDP, zero means that there is no checksum.
        packet.put16(field, if sum == 0 && layout.protocol == UDP { 0xffff } else { sum });
    }
}

pub(super) fn inspect(packet: &[u8], framing: Framing) -> Inspection {
    let Some(layout) = Layout::of(packet, framing) else { return Inspection::default() };
    let ip = !layout.ipv4 || checksum(0, &packet[layout.ip..layout.transport]) == 0;
    let transport = layout.transport(packet).is_some_and(|(segment, field)| {
        let omitted = layout.ipv4 && layout.protocol == UDP && packet.be16(field) == 0;
        omitted || layout.transport_checksum(packet, segment) == 0
    });
    Inspection { ipv4: layout.ipv4, ipv6: !layout.ipv4, correct: Checksums { ip, transport } }
}

/// Cuts `payload` into frames that each start with `header`, adjusted but for its checksums.
///
/// Gives `None` unless the header is exactly Ethernet, IP and TCP.
pub(super) fn segment(
    header: &[u8],
    payload: &[u8],
    mss: usize,
    repeat_ip_id: bool,
) -> Option<Vec<Vec<u8>>> {
    let Layout { ipv4, ip, transport: tcp, protocol } = Layout::of(header, Framing::Ethernet)?;
    let tcp_len = usize::from(header.get(tcp + 12)? >> 4) * 4;
    if protocol != TCP || tcp_len < 20 || tcp + tcp_len != header.len() || mss == 0 {
        return None;
    }
    let count = payload.len().div_ceil(mss).max(1);
    let frames = (0..count).map(|nth| {
        let offset = nth * mss;
        let mut frame = [header, &payload[offset..payload.len().min(offset + mss)]].concat();
        let len = frame.len();
        if ipv4 {
            let rise = if repeat_ip_id { 0 } else { nth as u16 };
            frame.put16(ip + 2, (len - ip) as u16);
            frame.put16(ip + 4, header.be16(ip + 4).wrapping_add(rise));
        } else {
            frame.put16(ip + 4, (len - tcp) as u16);
        }
        frame.put32(tcp + 4, header.be32(tcp + 4).wrapping_add(offset as u32));
        if nth > 0 {
            frame[tcp + 13] &= !TCP_CWR;
        }
        if nth + 1 < count {
            frame[tcp + 13] &= !TCP_FIN_PSH;
        }
        frame
    });
    Some(frames.collect())
}
