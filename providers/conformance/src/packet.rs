//! TCP frames for trying a device's offloads, and judging what it makes of them.

use etherparse::{NetHeaders, PacketBuilder, PacketHeaders, TransportHeader};

/// The locally administered address that the frames go to.
pub const DESTINATION: [u8; 6] = [0x02, 0, 0, 0, 0xbe, 0xef];
const SOURCE: [u8; 6] = [0x02, 0, 0, 0, 0xca, 0xfe];
const ETHERNET_HEADER: usize = 14;
/// Close to where they wrap round, so that the segments of one send cross it.
const FIRST_ID: u16 = 0xfffe;
const FIRST_SEQUENCE: u32 = 0xffff_f000;

/// A version of IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ip {
    /// IPv4, between addresses that are set aside for documentation.
    V4,
    /// IPv6, likewise.
    V6,
}

/// One segment of a stream, with correct checksums. The last has the PSH flag.
fn segment(ip: Ip, index: usize, offset: usize, last: bool, payload: &[u8]) -> Vec<u8> {
    let link = PacketBuilder::ethernet2(SOURCE, DESTINATION);
    let v6 = |host| std::net::Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host).octets();
    let net = match ip {
        Ip::V4 => link.ip(etherparse::IpHeaders::Ipv4(
            etherparse::Ipv4Header {
                identification: FIRST_ID.wrapping_add(index as u16),
                time_to_live: 64,
                source: [192, 0, 2, 1],
                destination: [192, 0, 2, 2],
                ..Default::default()
            },
            Default::default(),
        )),
        Ip::V6 => link.ipv6(v6(1), v6(2), 64),
    };
    let tcp = net.tcp(49152, 5001, FIRST_SEQUENCE.wrapping_add(offset as u32), 65535).ack(1);
    let mut frame = Vec::new();
    if last { tcp.psh() } else { tcp }
        .write(&mut frame, payload)
        .expect("a segment fits an IP packet");
    frame
}

/// The Ethernet, IP and TCP headers to give a TSO send. Its lengths and checksums are the device's
/// to fill in.
pub fn tso_header(ip: Ip) -> Vec<u8> {
    without_checksums(ip, segment(ip, 0, 0, true, &[]))
}

/// A whole frame with correct checksums.
pub(crate) fn frame(ip: Ip, payload: &[u8]) -> Vec<u8> {
    segment(ip, 0, 0, true, payload)
}

pub(crate) fn without_checksums(ip: Ip, mut frame: Vec<u8>) -> Vec<u8> {
    let fields: &[usize] = if ip == Ip::V4 { &[10, 20 + 16] } else { &[40 + 16] };
    fields.iter().for_each(|at| frame[ETHERNET_HEADER + at..][..2].fill(0));
    frame
}

/// Says what is wrong with `frames` as the segments of a TSO send of [`tso_header`] and `payload`.
pub fn judge_segments(ip: Ip, payload: &[u8], mss: u16, frames: &[Vec<u8>]) -> Result<(), String> {
    let pieces: Vec<_> = payload.chunks(mss.into()).collect();
    if frames.len() != pieces.len() {
        return Err(format!("{} segments came, not {}", frames.len(), pieces.len()));
    }
    for (index, (found, piece)) in frames.iter().zip(&pieces).enumerate() {
        let expected =
            segment(ip, index, index * usize::from(mss), index + 1 == pieces.len(), piece);
        // A short frame is padded to Ethernet's minimum.
        if !found.starts_with(&expected) || found.len() > expected.len().max(60) {
            return Err(format!("segment {index} {}", difference(found, &expected)));
        }
    }
    Ok(())
}

fn difference(found: &[u8], expected: &[u8]) -> String {
    let (Ok(found), Ok(expected)) =
        (PacketHeaders::from_ethernet_slice(found), PacketHeaders::from_ethernet_slice(expected))
    else {
        return "has lengths that do not fit its frame".into();
    };
    match (&found.net, &expected.net, &found.transport, &expected.transport) {
        (Some(NetHeaders::Ipv4(found, _)), Some(NetHeaders::Ipv4(expected, _)), ..)
            if found.identification != expected.identification =>
        {
            format!(
                "has the IP id {:#x}, not {:#x}: the id must rise by one per segment, or the receiver's GRO \
                 cannot merge them and throughput nearly halves; turn TSO off on this device",
                found.identification, expected.identification
            )
        }
        (found, expected, ..) if found != expected => {
            format!("has the IP header {found:?}, not {expected:?}")
        }
        _ if found.payload != expected.payload => "has the wrong payload".into(),
        (.., Some(TransportHeader::Tcp(found)), Some(TransportHeader::Tcp(expected)))
            if found != expected =>
        {
            format!("has the TCP header {found:?}, not {expected:?}")
        }
        _ => "has the wrong Ethernet header or length".into(),
    }
}
