//! `verbs tso`.
#![allow(unsafe_code)] // Posts at the raw level.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::TypedValueParser;
use pcap_file::pcap::{PcapPacket, PcapWriter};
use rdma_verbs::Request;
use verbs_conformance::packet::{self, Ip};

use crate::opened::Opened;
use crate::{Usage, say, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A simulated device
    #[arg(short, long, alias = "ib-dev", default_value = "sim:mlx4")]
    device: String,
    /// The length of the TCP payload. Byte n of it is n modulo 251
    #[arg(short = 's', long, alias = "size", value_parser = size::within(1, u32::MAX))]
    bytes: u32,
    /// The most payload in a segment
    #[arg(long, value_parser = size::within(1, 65_481).map(|bytes| bytes as u16))]
    mss: u16,
    /// Where to save the frames
    #[arg(long)]
    pcap: PathBuf,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let opened = Opened::named(&args.device)?;
    let Opened { device, simulator: Some(simulator) } = &opened else {
        bail!(Usage("only a simulated device shows what leaves its port; try -d sim:mlx4".into()));
    };
    let (pd, header) = (device.alloc_pd()?, packet::tso_header(Ip::V4));
    let mut cq = device.cq(1).create()?;
    let mut qp =
        pd.raw_packet_qp(cq.handle()).max_tso_header(header.len() as u16).create()?.activate()?;
    let max_tso = qp.caps().tso.map_or(0, |tso| tso.max_payload);
    if args.bytes > max_tso {
        bail!(Usage(format!("{} bytes exceed the device's max_tso of {max_tso}", args.bytes)));
    }
    opened.introduce("")?;

    let payload: Vec<u8> = (0..args.bytes).map(|at| (at % 251) as u8).collect();
    let mut region = pd.alloc_mr(payload.len())?;
    region.write(0, &payload);
    simulator.start_capture();
    // SAFETY: the region is not touched again.
    unsafe { qp.send_queue().post(Request::tso(0, &header, args.mss, &[region.sge(..)])) }?;
    simulator.step();
    let mut outcome = None;
    cq.poll(1, |entry| outcome = Some(entry.map(drop)))?;
    outcome.context("the send did not complete")??;

    let frames = simulator.take_frames();
    let mut capture = PcapWriter::new(Vec::new())?;
    for (at, frame) in frames.iter().enumerate() {
        capture.write_packet(&PcapPacket::new(
            Duration::from_micros(at as u64),
            frame.len() as u32,
            frame,
        ))?;
    }
    let path = args.pcap.display();
    fs::write(&args.pcap, capture.into_writer())
        .map_err(|error| Usage(format!("cannot write {path}: {error}")))?;
    say!("{} bytes left as {} frames, saved in {path}", args.bytes, frames.len());
    if let Err(fault) = packet::judge_segments(Ip::V4, &payload, args.mss, &frames) {
        say!("note: {fault}");
    }
    Ok(ExitCode::SUCCESS)
}
