//! Connecting the two ends. Between processes they exchange lines of JSON over TCP, and keep that
//! connection so that each can tell when the other has left.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rdma_verbs::cm::Params;
use rdma_verbs::{Device, Endpoint, Remote, Tuning};
use serde_json::{Value, json};

use super::end::{Boxes, End, Kit};
use super::link::{Link, fit, uses_srd};
use super::plan::Plan;
use crate::meeting::{self, Listeners, PeerLeft};
use crate::place::{Site, Sites, Toward};

const PROTOCOL: &str = "verbs perf 1";
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_LINE: u64 = 64 << 10;
const NONSENSE: &str = "the other end does not speak this version's `verbs perf`";

/// As many reads at a time as both ends allow: their bandwidth depends on it.
fn tuning(site: &Site, peer_reads: u64) -> Tuning {
    site.traffic.tuning().max_reads(reads(site.device()).min(peer_reads) as u8)
}

fn reads(device: &Device) -> u64 {
    device.attr().max_qp_rd_atom.min(device.attr().max_qp_init_rd_atom).min(16).into()
}

pub(super) fn locally(site: &Site, plan: &Plan) -> Result<[End; 2]> {
    let ((a_kit, a), (b_kit, b)) = (Kit::new(site, plan)?, Kit::new(site, plan)?);
    let [a, b] = a.link_locally(b, site, &tuning(site, u64::MAX))?;
    let (a_boxes, b_boxes, both) = (a_kit.boxes(), b_kit.boxes(), Arc::new(()));
    let is_alone = |both: Arc<()>| move || Arc::strong_count(&both) == 1;
    Ok([
        End::new(a, a_kit, b_boxes, is_alone(both.clone())),
        End::new(b, b_kit, a_boxes, is_alone(both)),
    ])
}

pub(super) fn as_client(site: &Site, stream: TcpStream, plan: &Plan) -> Result<End> {
    let ((kit, qp), mut line) = (Kit::new(site, plan)?, Line::new(stream)?);
    let is_iwarp = site.device().is_iwarp();
    let mut ours = describe(site, &kit, (!is_iwarp).then(|| qp.endpoint()).transpose()?);
    ours["plan"] = plan.to_json();
    // Only the server knows whether its port takes packets without a GID.
    if !is_iwarp {
        ours["global_endpoint"] = json!(site.within_mtu(qp.global_endpoint()?).to_bytes());
    }
    line.send(&ours)?;
    let theirs = line.receive()?;
    let peer = Peer::read(&theirs)?;
    let params = peer.params(site)?;
    let link = match peer.endpoint {
        Some(endpoint) => qp.link(site, &endpoint, &params.tuning)?,
        None => {
            let port =
                theirs["port"].as_u64().and_then(|port| port.try_into().ok()).context(NONSENSE)?;
            qp.link_through(|qp| meeting::connect_beside(line.stream(), qp, &params, port))?
        }
    };
    // An siw server overlooks a message that arrives before its accept has returned.
    line.receive()?;
    line.into_end(link, kit, peer.boxes)
}

pub(super) fn as_server(sites: Sites, addresses: &[SocketAddr]) -> Result<(End, Plan)> {
    let mut line = Line::new(Listeners::<TcpListener>::bind(addresses)?.accept()?)?;
    let accepted = accept(sites, &mut line);
    let (link, kit, boxes, plan) =
        accepted.inspect_err(|error| _ = line.send(&json!({ "error": format!("{error:#}") })))?;
    line.send(&json!({ "ready": true }))?;
    Ok((line.into_end(link, kit, boxes)?, plan))
}

fn accept(sites: Sites, line: &mut Line) -> Result<(Link, Kit, Boxes, Plan)> {
    let theirs = line.receive()?;
    let (peer, mut plan) =
        (Peer::read(&theirs)?, Plan::from_json(&theirs["plan"]).context(NONSENSE)?);
    let gid = peer.endpoint.and_then(|endpoint| endpoint.address.gid);
    let site =
        &sites.toward(&Toward::new(line.stream())?.speaking(peer.endpoint.is_none(), gid))?;
    site.introduce()?;
    let params = peer.params(site)?;
    if let Some(why) = fit(&mut plan, site)? {
        bail!(why);
    }
    let (kit, qp) = Kit::new(site, &plan)?;
    let link = match peer.endpoint {
        Some(mut endpoint) => {
            let mut ours = qp.endpoint()?;
            if endpoint.address.gid.is_some() {
                ours = qp.global_endpoint()?;
            } else if ours.address.gid.is_some() {
                endpoint = peer.global_endpoint.unwrap_or(endpoint);
            }
            let link = qp.link(site, &endpoint, &params.tuning)?;
            line.send(&describe(site, &kit, Some(ours)))?;
            link
        }
        None => qp.link_through(|qp| {
            meeting::accept_beside(line.stream(), qp, &params, |port| {
                let mut ours = describe(site, &kit, None);
                ours["port"] = port.into();
                line.send(&ours)
            })
        })?,
    };
    Ok((link, kit, peer.boxes, plan))
}

/// An iWARP QP has no endpoint: it goes through the connection manager.
fn describe(site: &Site, kit: &Kit, endpoint: Option<Endpoint>) -> Value {
    json!({
        "protocol": PROTOCOL,
        "endpoint": endpoint.map(|endpoint| site.within_mtu(endpoint).to_bytes()),
        "boxes": kit.boxes().map(|Remote { addr, rkey }| (addr, rkey)),
        "reads": reads(site.device()),
        "srd": uses_srd(site.device()),
    })
}

struct Peer {
    endpoint: Option<Endpoint>,
    /// A client's endpoint with a GID. Older ones give none.
    global_endpoint: Option<Endpoint>,
    boxes: Boxes,
    reads: u64,
    uses_srd: bool,
}

impl Peer {
    fn read(description: &Value) -> Result<Self> {
        ensure!(description["protocol"] == PROTOCOL, NONSENSE);
        let field = |name| description[name].clone();
        let read_endpoint = |name| -> Result<_> {
            let bytes: Option<[u8; 32]> = serde_json::from_value(field(name)).context(NONSENSE)?;
            Ok(bytes.as_ref().map(Endpoint::from_bytes))
        };
        let (endpoint, global_endpoint) =
            (read_endpoint("endpoint")?, read_endpoint("global_endpoint")?);
        let boxes: [(u64, u32); 2] = serde_json::from_value(field("boxes")).context(NONSENSE)?;
        let boxes = boxes.map(|(addr, rkey)| Remote { addr, rkey });
        let reads = field("reads").as_u64().context(NONSENSE)?;
        Ok(Self { endpoint, global_endpoint, boxes, reads, uses_srd: field("srd") == true })
    }

    /// How `site` connects to it, if it can.
    fn params(&self, site: &Site) -> Result<Params> {
        let device = site.device();
        ensure!(
            self.endpoint.is_none() == device.is_iwarp(),
            "only one of the two devices speaks iWARP"
        );
        ensure!(self.uses_srd == uses_srd(device), "only one of the two devices is an efa");
        let mut params = Params::default();
        params.tuning = tuning(site, self.reads);
        Ok(params)
    }
}

struct Line(BufReader<TcpStream>);

impl Line {
    fn new(stream: TcpStream) -> Result<Self> {
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    fn send(&self, message: &Value) -> Result<()> {
        self.stream().write_all(format!("{message}\n").as_bytes()).context(PeerLeft)
    }

    fn receive(&mut self) -> Result<Value> {
        let mut text = Vec::new();
        let read = self.0.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut text);
        ensure!(read.context("the other end did not answer")? != 0, PeerLeft);
        let message: Value = serde_json::from_slice(&text).ok().context(NONSENSE)?;
        if let Some(error) = message["error"].as_str() {
            bail!("the other end says: {}", error.replace(char::is_control, " "));
        }
        Ok(message)
    }

    fn into_end(self, link: Link, kit: Kit, peer: Boxes) -> Result<End> {
        let stream = self.0.into_inner();
        stream.set_nonblocking(true)?;
        let has_left =
            move || !stream.peek(&mut [0]).is_err_and(|e| e.kind() == ErrorKind::WouldBlock);
        Ok(End::new(link, kit, peer, has_left))
    }
}
