//! Sends a UDP packet whose checksums the device fills in, and receives it with them verified.
#![allow(unsafe_code)]

use anyhow::{Result, ensure};
use etherparse::PacketBuilder;
use rdma_verbs::{FlowRule, Payload, Request};

const LISTENER: [u8; 6] = [2, 0, 0, 0, 0, 0x42];
const IP_CHECKSUM: usize = 14 + 10;

fn main() -> Result<()> {
    let (device, _simulator) = verbs_examples::open()?;
    let (pd, mut cq) = (device.alloc_pd()?, device.cq(4).create()?);
    let inbox = pd.alloc_mr(2048)?;
    let qp = pd.raw_packet_qp(cq.handle()).self_loopback().max_inline(64);
    let mut qp = qp.create()?.activate()?;
    // The answer depends on the device, the QP's type and its port's link layer.
    ensure!(qp.caps().checksum, "this QP has no checksum offload");
    let _flow = qp.add_flow(&FlowRule::to_mac(LISTENER))?;

    let mut frame = Vec::new();
    PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], LISTENER)
        .ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64)
        .udp(49152, 9)
        .write(&mut frame, b"eighteen bytes now")?;
    frame[IP_CHECKSUM..IP_CHECKSUM + 2].fill(0);

    let plain = Request::send(1, Payload::Inline(&frame)).unsignaled();
    for (how, request) in [("as it is", plain), ("with offload", plain.with_checksum())] {
        // SAFETY: the inbox outlives the QP and is not read, and the frame is copied.
        unsafe {
            qp.recv_queue().post(2, &[inbox.sge(..)])?;
            qp.send_queue().post(request)?;
        }
        println!("sent {how}: checksum_ok is {}", verbs_examples::next(&mut cq)?.checksum_ok());
    }
    Ok(())
}
