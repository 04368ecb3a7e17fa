//! Connecting the two ends. Between processes they exchange lines of JSON over TCP, and keep that
//! connection so that each can tell when the other has left.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rdma_verbs::cm::{self, Params};
use rdma_verbs::{Device, Endpoint, Remote, Tuning};
use serde_json::{Value, json};

use super::end::{Boxes, End, Kit};
use super::link::{Link, fit, uses_srd};
use super::plan::Plan;
use crate::opened::Place;
use crate::{hosts, say};

const PROTOCOL: &str = "verbs perf 1";
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_LINE: u64 = 64 << 10;
const NONSENSE: &str = "the other end does not speak this version's `verbs perf`";

/// As many reads at a time as both ends allow: their bandwidth depends on it.
fn tuning(device: &Device, peer_reads: u64) -> Tuning {
    let mut tuning = Tuning::default();
    tuning.max_reads = Some(reads(device).min(peer_reads) as u8);
    tuning
}

fn reads(device: &Device) -> u64 {
    device.attr().max_qp_rd_atom.min(device.attr().max_qp_init_rd_atom).min(16).into()
}

pub(super) fn locally(device: &Device, place: &Place, plan: &Plan) -> Result<[End; 2]> {
    let ((a_kit, a), (b_kit, b)) = (Kit::new(device, place, plan)?, Kit::new(device, place, plan)?);
    let [a, b] = a.link_locally(b, &tuning(device, u64::MAX))?;
    let (a_boxes, b_boxes, both) = (a_kit.boxes(), b_kit.boxes(), Arc::new(()));
    let is_alone = |both: Arc<()>| move || Arc::strong_count(&both) == 1;
    Ok([
        End::new(a, a_kit, b_boxes, is_alone(both.clone())),
        End::new(b, b_kit, a_boxes, is_alone(both)),
    ])
}

pub(super) fn as_client(
    device: &Device,
    place: &Place,
    host: &str,
    port: u16,
    plan: &Plan,
) -> Result<End> {
    let (kit, qp) = Kit::new(device, place, plan)?;
    let mut line = Line::new(hosts::connect(host, port)?)?;
    let mut ours = describe(device, &kit, (!device.is_iwarp()).then(|| qp.endpoint()).transpose()?);
    ours["plan"] = plan.to_json();
    // Only the server knows whether its port takes packets without a GID.
    if !device.is_iwarp() {
        ours["global_endpoint"] = json!(qp.global_endpoint()?.to_bytes());
    }
    line.send(&ours)?;
    let theirs = line.receive()?;
    let peer = Peer::read(&theirs, device)?;
    let link = match peer.endpoint {
        Some(endpoint) => qp.link(&endpoint, &peer.params.tuning)?,
        None => {
            let port =
                theirs["port"].as_u64().and_then(|port| port.try_into().ok()).context(NONSENSE)?;
            let server = SocketAddr::new(line.stream().peer_addr()?.ip(), port);
            qp.link_through(|qp| Ok(cm::resolve(server, PATIENCE)?.connect(qp, &peer.params)?))?
        }
    };
    // An siw server overlooks a message that arrives before its accept has returned.
    line.receive()?;
    line.into_end(link, kit, peer.boxes)
}

pub(super) fn as_server(
    device: &Device,
    place: &Place,
    host: &str,
    port: u16,
) -> Result<(End, Plan)> {
    let listener = hosts::listen(host, port)?;
    say!("listening at {}", listener.local_addr()?);
    let mut line = Line::new(listener.accept()?.0)?;
    let accepted = accept(device, place, &mut line);
    let (link, kit, boxes, plan) =
        accepted.inspect_err(|error| _ = line.send(&json!({ "error": format!("{error:#}") })))?;
    line.send(&json!({ "ready": true }))?;
    Ok((line.into_end(link, kit, boxes)?, plan))
}

fn accept(device: &Device, place: &Place, line: &mut Line) -> Result<(Link, Kit, Boxes, Plan)> {
    let theirs = line.receive()?;
    let (peer, mut plan) =
        (Peer::read(&theirs, device)?, Plan::from_json(&theirs["plan"]).context(NONSENSE)?);
    if let Some(why) = fit(&mut plan, device, place)? {
        bail!(why);
    }
    let (kit, qp) = Kit::new(device, place, &plan)?;
    let link = match peer.endpoint {
        Some(mut endpoint) => {
            let mut ours = qp.endpoint()?;
            if endpoint.address.gid.is_some() {
                ours = qp.global_endpoint()?;
            } else if ours.address.gid.is_some() {
                endpoint = peer.global_endpoint.unwrap_or(endpoint);
            }
            line.send(&describe(device, &kit, Some(ours)))?;
            qp.link(&endpoint, &peer.params.tuning)?
        }
        None => {
            let here = line.stream().local_addr()?.ip().to_canonical();
            let listener = cm::Listener::bind(SocketAddr::new(here, 0))?;
            let mut ours = describe(device, &kit, None);
            ours["port"] = listener.local_addr()?.port().into();
            line.send(&ours)?;
            let incoming = listener.wait(Some(PATIENCE))?.context("the client did not connect")?;
            qp.link_through(|qp| Ok(incoming.accept(qp, &peer.params)?))?
        }
    };
    Ok((link, kit, peer.boxes, plan))
}

/// An iWARP QP has no endpoint: it goes through the connection manager.
fn describe(device: &Device, kit: &Kit, endpoint: Option<Endpoint>) -> Value {
    json!({
        "protocol": PROTOCOL,
        "endpoint": endpoint.map(|endpoint| endpoint.to_bytes()),
        "boxes": kit.boxes().map(|Remote { addr, rkey }| (addr, rkey)),
        "reads": reads(device),
        "srd": uses_srd(device),
    })
}

struct Peer {
    endpoint: Option<Endpoint>,
    /// A client's endpoint with a GID. Older ones give none.
    global_endpoint: Option<Endpoint>,
    boxes: Boxes,
    params: Params,
}

impl Peer {
    fn read(description: &Value, device: &Device) -> Result<Self> {
        ensure!(description["protocol"] == PROTOCOL, NONSENSE);
        let field = |name| description[name].clone();
        let read_endpoint = |name| -> Result<_> {
            let bytes: Option<[u8; 32]> = serde_json::from_value(field(name)).context(NONSENSE)?;
            Ok(bytes.as_ref().map(Endpoint::from_bytes))
        };
        let (endpoint, global_endpoint) =
            (read_endpoint("endpoint")?, read_endpoint("global_endpoint")?);
        let boxes: [(u64, u32); 2] = serde_json::from_value(field("boxes")).context(NONSENSE)?;
        ensure!(
            endpoint.is_none() == device.is_iwarp(),
            "only one of the two devices speaks iWARP"
        );
        ensure!(
            field("srd").as_bool().unwrap_or(false) == uses_srd(device),
            "only one of the two devices is an efa"
        );
        let mut params = Params::default();
        params.tuning = tuning(device, field("reads").as_u64().context(NONSENSE)?);
        let boxes = boxes.map(|(addr, rkey)| Remote { addr, rkey });
        Ok(Self { endpoint, global_endpoint, boxes, params })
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

    fn send(&mut self, message: &Value) -> Result<()> {
        self.stream().write_all(format!("{message}\n").as_bytes()).context("the other end hung up")
    }

    fn receive(&mut self) -> Result<Value> {
        let mut text = Vec::new();
        let read = self.0.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut text);
        ensure!(read.context("the other end did not answer")? != 0, "the other end hung up");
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
