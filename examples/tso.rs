//! Hands the device 16,000 bytes of TCP payload, and lets it cut them into segments.
#![forbid(unsafe_code)]

use anyhow::{Context, Result};
use etherparse::PacketBuilder;
use rdma_verbs::QpType;
use rdma_verbs::safe::Request;

const MSS: u16 = 1460;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (device, _simulator) = verbs_examples::open()?;
    let tso = device.attr().tso.filter(|tso| tso.supports(QpType::RawPacket));
    println!("max_tso is {}", tso.context("the device has no TSO")?.max_tso);

    // The device adjusts these headers for each segment.
    let mut header = Vec::new();
    PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2])
        .ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64)
        .tcp(49152, 9, 1, u16::MAX)
        .write(&mut header, &[])?;

    let (pd, mut cq) = (device.alloc_pd()?, device.cq(128).safe().create_async()?);
    let payload = pd.pool(1, 16_000)?.copy(&[0x55; 16_000])?;
    let qp = pd.raw_packet_qp(cq.handle()).max_tso_header(header.len() as u16);
    let mut qp = qp.create()?.activate()?;

    qp.send_queue().post(Request::tso(&header, MSS, payload))?;
    let (completion, payload) = cq.next().await?;
    let (opcode, len) = (completion.opcode(), payload.len());
    println!("{len} bytes were sent by one request, which completed as {opcode:?}");
    Ok(())
}
