//! Exchanging addresses over TCP, in the form that the stock programs use.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, anyhow, ensure};
use rdma_verbs::{Address, Endpoint, Gid};

use super::Args;
use super::terms::Terms;
use crate::meeting::{PATIENCE, PeerLeft};

/// `LID:QPN:PSN:GID` in hexadecimal, and a NUL.
const LENGTH: usize = 4 + 1 + 6 + 1 + 6 + 1 + 32 + 1;
const DONE: &[u8] = b"done\0";
/// `ibv_srq_pingpong` always sends this many addresses, and zeroes for the QPs that it lacks.
const SRQ_ADDRESSES: usize = 256;
/// Terms are JSON, padded with spaces to this length.
const TERMS: usize = 256;
/// No port has this LID. It marks an address whose QP number is a port of the connection manager.
const IWARP: u16 = 0xffff;
const SAME_PROTOCOL: &str =
    "give -q at both ends or at neither; ibv_srq_pingpong's default is -q 16";

pub(super) fn iwarp_endpoint(port: u16) -> Endpoint {
    Endpoint::new(Address { lid: IWARP, gid: None }, port.into(), 0)
}

pub(super) fn iwarp_port(endpoint: &Endpoint) -> Option<u16> {
    (endpoint.address.lid == IWARP).then_some(endpoint.qp_num as u16)
}

pub(super) struct Rendezvous {
    stream: TcpStream,
    /// How many addresses each end sends.
    addresses: usize,
}

impl Rendezvous {
    pub(super) fn new(stream: TcpStream, args: &Args) -> Result<Self> {
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { stream, addresses: if args.num_qp.is_some() { SRQ_ADDRESSES } else { 1 } })
    }

    pub(super) fn stream(&self) -> &TcpStream {
        &self.stream
    }

    pub(super) fn into_stream(self) -> TcpStream {
        self.stream
    }

    pub(super) fn send(&self, ours: &[Endpoint]) -> Result<()> {
        let unused = Endpoint::new(Address { lid: 0, gid: None }, 0, 0);
        let text: String =
            (0..self.addresses).map(|at| encode(ours.get(at).unwrap_or(&unused))).collect();
        self.stream().write_all(text.as_bytes()).context(PeerLeft)
    }

    /// The peer's QPs, of which there is at least one.
    pub(super) fn receive(&self) -> Result<Vec<Endpoint>> {
        let mut lines = vec![0; self.addresses * LENGTH];
        self.stream().read_exact(&mut lines).map_err(no_address)?;
        let mut theirs = Vec::new();
        for line in lines.chunks(LENGTH) {
            let endpoint = decode(line).with_context(|| {
                format!("the other end's address makes no sense: {}", line.escape_ascii())
            })?;
            // efa has a QP of number 0.
            if theirs.is_empty() || endpoint.qp_num != 0 {
                theirs.push(endpoint);
            }
        }
        Ok(theirs)
    }

    /// Says that the client's QPs are ready.
    pub(super) fn confirm(&self) -> Result<()> {
        self.stream().write_all(DONE).context(PeerLeft)
    }

    pub(super) fn await_confirmation(&self) -> Result<()> {
        let mut word = [0; DONE.len()];
        self.stream().read_exact(&mut word).context(PeerLeft)?;
        ensure!(word == DONE, "the client has more than one address; {SAME_PROTOCOL}");
        Ok(())
    }

    /// Exchanges terms, unless the peer has hung up, as the stock programs do at this point. The
    /// server speaks first, since a stock one refuses any byte after the confirmation.
    pub(super) fn compare(&self, ours: &Terms, is_server: bool) -> Option<Terms> {
        let tell = || {
            let text = format!("{:TERMS$}", ours.to_json().to_string());
            self.stream().write_all(text.as_bytes()).ok()
        };
        let mut text = [0; TERMS];
        if is_server {
            tell()?;
        }
        self.stream().read_exact(&mut text).ok()?;
        if !is_server {
            tell()?;
        }
        Terms::from_json(&serde_json::from_slice(&text).ok()?)
    }
}

fn no_address(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::WouldBlock => {
            anyhow!("the other end gave no address in {PATIENCE:?}; {SAME_PROTOCOL}")
        }
        _ => anyhow!(
            "{PeerLeft}, and gave no address; its own message says why. On RoCE, a stock program \
             needs -g, with a GID of our IP version"
        ),
    }
}

fn encode(endpoint: &Endpoint) -> String {
    let Endpoint { address: Address { lid, gid }, qp_num, psn, .. } = endpoint;
    format!(
        "{lid:04x}:{qp_num:06x}:{psn:06x}:{:032x}\0",
        u128::from_be_bytes(gid.unwrap_or_default().0)
    )
}

fn decode(line: &[u8]) -> Option<Endpoint> {
    let text = str::from_utf8(line.strip_suffix(b"\0")?).ok()?;
    let numbers: Option<Vec<_>> =
        text.split(':').map(|field| u128::from_str_radix(field, 16).ok()).collect();
    let [lid, qp_num, psn, gid] = numbers?[..] else { return None };
    let address =
        Address { lid: lid.try_into().ok()?, gid: (gid != 0).then_some(Gid(gid.to_be_bytes())) };
    Some(Endpoint::new(address, qp_num.try_into().ok()?, psn.try_into().ok()?))
}
