//! The frames that TSO makes, judged by a packet parser that is not ours.

use etherparse::{NetHeaders, PacketBuilder, PacketHeaders, TransportHeader};
use verbs_core::{Device, Opcode, Provider, Request};
use verbs_mlx4::Mlx4;
use verbs_mlx5::Mlx5;
use verbs_sim::Simulator;

const MSS: usize = 1000;
const PAYLOAD: usize = 3 * MSS + 123;
/// Both wrap within one send.
const FIRST_ID: u16 = u16::MAX - 1;
const FIRST_SEQUENCE: u32 = u32::MAX - 1500;

fn header(ipv4: bool) -> Vec<u8> {
    let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let ip =
        if ipv4 { ethernet.ipv4([1; 4], [2; 4], 9) } else { ethernet.ipv6([1; 16], [2; 16], 9) };
    let mut header = Vec::new();
    ip.tcp(1, 2, FIRST_SEQUENCE, 4).psh().fin().cwr().write(&mut header, &[]).unwrap();
    if ipv4 {
        header[18..20].copy_from_slice(&FIRST_ID.to_be_bytes());
    }
    header
}

/// Checks all but the IP ids, and gives those.
fn judge(frames: &[Vec<u8>], payload: &[u8]) -> Vec<u16> {
    assert_eq!(frames.len(), payload.len().div_ceil(MSS));
    let mut ids = Vec::new();
    for (nth, (frame, part)) in frames.iter().zip(payload.chunks(MSS)).enumerate() {
        let packet = PacketHeaders::from_ethernet_slice(frame).unwrap();
        let Some(TransportHeader::Tcp(tcp)) = packet.transport else { panic!("not TCP") };
        let checksum = match packet.net.unwrap() {
            NetHeaders::Ipv4(ip, _) => {
                assert_eq!(ip.header_checksum, ip.calc_header_checksum());
                ids.push(ip.identification);
                tcp.calc_checksum_ipv4(&ip, part)
            }
            NetHeaders::Ipv6(ip, _) => tcp.calc_checksum_ipv6(&ip, part),
            other => panic!("{other:?}"),
        };
        let last = nth + 1 == frames.len();
        assert_eq!((packet.payload.slice(), Ok(tcp.checksum)), (part, checksum));
        assert_eq!(tcp.sequence_number, FIRST_SEQUENCE.wrapping_add((nth * MSS) as u32));
        assert_eq!((tcp.cwr, tcp.psh, tcp.fin), (nth == 0, last, last));
    }
    ids
}

/// Starts a TSO send in every slot of the ring, so that its header also wraps round the end.
#[allow(unsafe_code)]
fn segments<P: Provider>(model: &str, ipv4_ids: [u16; 4]) {
    let sim = Simulator::new(model).unwrap();
    sim.start_capture();
    let device = Device::<P>::open(&sim.device_info()).unwrap();
    let (pd, mut cq) = (device.alloc_pd().unwrap(), device.cq(4).create().unwrap());
    let payload = Vec::from_iter((0..PAYLOAD).map(|at| (at % 251) as u8));
    let mut mr = pd.alloc_mr(PAYLOAD).unwrap();
    mr.write(0, &payload);
    let qp = pd.raw_packet_qp(cq.handle()).send_depth(4).send_sges(2).max_tso_header(74).create();
    let mut qp = qp.unwrap().activate().unwrap();

    for round in 0..128 {
        let ipv4 = round % 3 != 0;
        let (header, sges) = (header(ipv4), [mr.sge(..7), mr.sge(7..)]);

        // SAFETY: the region outlives the QP, and is only read.
        unsafe { qp.send_queue().post(Request::tso(round, &header, MSS as u16, &sges)) }.unwrap();
        sim.step();
        let polled = cq.poll(2, |entry| assert_eq!(entry.unwrap().opcode(), Opcode::Tso));
        assert_eq!(polled, Ok(1));
        assert_eq!(judge(&sim.take_frames(), &payload), if ipv4 { &ipv4_ids[..] } else { &[] });

        // A plain frame shifts where the next one starts.
        // SAFETY: the region outlives the QP, and is only read.
        unsafe { qp.send_queue().post(Request::send(0, &mr.sge(..60)).unsignaled()) }.unwrap();
        sim.step();
        assert_eq!(sim.take_frames(), [&payload[..60]]);
    }
}

#[test]
fn the_ip_id_rises_by_one_for_each_segment() {
    let ids = [FIRST_ID, u16::MAX, 0, 1];
    segments::<Mlx4>("sim:mlx4", ids);
    segments::<Mlx5>("sim:mlx5", ids);
}

#[test]
fn the_first_generation_repeats_the_ip_id() {
    segments::<Mlx4>("sim:mlx4-a0", [FIRST_ID; 4]);
}
