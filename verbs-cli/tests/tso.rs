//! tshark judges the frames that `verbs tso` saves.
#![cfg(feature = "system-tests")]

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

const BYTES: usize = 20_000;
const MSS: usize = 1460;

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn tshark(pcap: &Path, arguments: &str) -> String {
    output_of(Command::new("tshark").arg("-r").arg(pcap).args(arguments.split(' ')))
}

/// Checks the checksums, the lengths and the reassembled stream, and gives the IP ids.
fn judged_ids(model: &str) -> Vec<u16> {
    let folder = tempfile::tempdir().unwrap();
    let pcap = folder.path().join("frames.pcap");
    let options = format!("tso -d {model} --bytes {BYTES} --mss {MSS} --pcap");
    output_of(Command::new(env!("CARGO_BIN_EXE_verbs")).args(options.split(' ')).arg(&pcap));

    let followed = tshark(&pcap, "-q -z follow,tcp,raw,0");
    let is_data = |line: &&str| line.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut sent = String::new();
    (0..BYTES).for_each(|at| write!(sent, "{:02x}", at % 251).unwrap());
    assert!(String::from_iter(followed.lines().filter(is_data)) == sent, "{followed}");

    let frames = tshark(
        &pcap,
        "-o ip.check_checksum:TRUE -o tcp.check_checksum:TRUE -T fields \
         -e ip.id -e ip.checksum.status -e tcp.checksum.status -e tcp.len -e tcp.analysis.flags",
    );
    assert_eq!(frames.lines().count(), BYTES.div_ceil(MSS));
    let ids = frames.lines().enumerate().map(|(nth, line)| {
        let (id, rest) = line.split_once('\t').unwrap();
        // Both checksums are good, and tshark sees no gap or retransmission.
        assert_eq!(rest, format!("1\t1\t{}\t", MSS.min(BYTES - nth * MSS)), "frame {nth}");
        u16::from_str_radix(id.trim_start_matches("0x"), 16).unwrap()
    });
    ids.collect()
}

#[test]
fn the_ip_id_rises_by_one_for_each_segment() {
    for model in ["sim:mlx4", "sim:mlx5"] {
        let ids = judged_ids(model);
        assert!(ids.windows(2).all(|pair| pair[1] == pair[0].wrapping_add(1)), "{model}: {ids:?}");
    }
}

#[test]
fn the_first_generation_repeats_the_ip_id() {
    let ids = judged_ids("sim:mlx4-a0");
    assert!(ids.iter().all(|&id| id == ids[0]), "{ids:?}");
}
