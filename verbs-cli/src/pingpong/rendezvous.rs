//! Exchanging addresses over TCP, in the form that the stock programs use.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};
use rdma_verbs::{Address, Endpoint, Gid};

use super::Args;
use crate::{hosts, say};

/// `LID:QPN:PSN:GID` in hexadecimal, and a NUL.
const LENGTH: usize = 4 + 1 + 6 + 1 + 6 + 1 + 32 + 1;
const DONE: &[u8] = b"done\0";

/// The client speaks first. The server answers only when its QP is ready.
pub(super) struct Rendezvous {
    stream: TcpStream,
    is_server: bool,
}

impl Rendezvous {
    /// Goes as far as knowing the peer.
    pub(super) fn meet(args: &Args, ours: &Endpoint) -> Result<(Self, Endpoint)> {
        let is_server = args.host.is_none();
        let mut stream = match &args.host {
            Some(host) => hosts::connect(host, args.port)?,
            None => {
                let listener =
                    hosts::listen(args.listen.as_deref().unwrap_or(hosts::ANYWHERE), args.port)?;
                say!("listening on port {}", listener.local_addr()?.port());
                listener.accept()?.0
            }
        };
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        if !is_server {
            stream.write_all(encode(ours).as_bytes())?;
        }
        let mut line = [0; LENGTH];
        stream.read_exact(&mut line).context("the peer gave no address")?;
        let theirs = decode(&line).with_context(|| {
            format!("the peer's address makes no sense: {}", line.escape_ascii())
        })?;
        Ok((Self { stream, is_server }, theirs))
    }

    /// Says that our QP is ready.
    pub(super) fn finish(mut self, ours: &Endpoint) -> Result<()> {
        if !self.is_server {
            return Ok(self.stream.write_all(DONE)?);
        }
        self.stream.write_all(encode(ours).as_bytes())?;
        self.stream.read_exact(&mut [0; DONE.len()]).context("the client gave up")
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
