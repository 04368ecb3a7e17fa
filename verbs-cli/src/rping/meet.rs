//! Connecting the two ends, on a device that the user's words allow.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, anyhow, bail};
use rdma_verbs::cm::{self, Resolving, Target};
use rdma_verbs::{DeviceInfo, ErrorKind, Mtu};

use super::Args;
use super::end::{End, Kit, mtu_advice};
use crate::meeting::{Listeners, REACH};
use crate::place::Sites;
use crate::{Usage, complain, hosts};

/// Starts the private data of our ends, which the stock program does not read. Then comes an MTU's
/// code: that which the client's pings need, or that of a server which rejects them.
const MTU_NOTE: &[u8] = b"mtu ";

fn note(mtu: Mtu) -> Vec<u8> {
    [MTU_NOTE, &[mtu.code()]].concat()
}

fn noted(private_data: &[u8]) -> Option<Mtu> {
    Mtu::from_code(*private_data.strip_prefix(MTU_NOTE)?.first()?)
}

fn mismatch(client: Mtu, server: Mtu) -> anyhow::Error {
    anyhow!(
        "the client's packets need an MTU of {}, and the server's port has {}; give both \
         interfaces the same MTU, or lower -s",
        client.bytes(),
        server.bytes()
    )
}

pub(super) fn as_client(args: &Args, sites: &Sites, server: &[SocketAddr]) -> Result<End> {
    let sources = args.source.as_deref().map(|host| hosts::addresses(host, 0)).transpose()?;
    hosts::at_any(server, |server| {
        let is_alike = |ip: &IpAddr| ip.is_ipv4() == server.is_ipv4();
        let target = match &sources {
            None => resolve_through(args, sites, server)?,
            Some(sources) => match sources.iter().map(SocketAddr::ip).find(is_alike) {
                Some(source) => resolve(args, Some(source), server)?,
                None => bail!(Usage(format!("-I and {server} differ in IP version"))),
            },
        };
        let (kit, qp) = Kit::new(target.device(), target.port())?;
        let port = qp.device().port(target.port())?.active_mtu;
        let fitting = Mtu::from_bytes(args.size.next_power_of_two().max(256));
        let (mut params, needed) = (args.params(), fitting.map_or(port, |mtu| mtu.min(port)));
        if !qp.device().is_iwarp() {
            params.private_data = note(needed);
        }
        let connected = target.connect(qp, &params).map_err(|error| {
            noted(error.private_data()).map_or(error.into(), |server| mismatch(needed, server))
        });
        End::new(kit, connected?)
    })
}

/// Of two devices in the server's subnet, routing prefers one, unless we send from the other's address.
fn resolve_through(args: &Args, sites: &Sites, server: SocketAddr) -> Result<Target> {
    resolve(args, None, server).or_else(|error| {
        let named = sites.all().iter().filter(|site| site.is_roce() && error.is::<Usage>());
        let sources = named.flat_map(|site| &site.gids).map(|entry| entry.gid.ip());
        let mut sources = sources.filter(|&ip| hosts::is_neighbour(ip, server.ip()));
        sources.find_map(|source| resolve(args, Some(source), server).ok()).ok_or(error)
    })
}

fn resolve(args: &Args, source: Option<IpAddr>, server: SocketAddr) -> Result<Target> {
    let target = Resolving::start(source, server, REACH)?.wait()?;
    admit(args, server, target.device(), target.port())?;
    Ok(target)
}

fn admit(args: &Args, address: SocketAddr, device: &DeviceInfo, port: u8) -> Result<()> {
    let (ip, name) = (address.ip(), device.name());
    if !args.place.admits(name, port) {
        bail!(Usage(format!("{ip} is reached by port {port} of {name}, which -d or -i rules out")));
    }
    Ok(())
}

pub(super) fn as_server(args: &Args, sites: Sites, mut addresses: Vec<SocketAddr>) -> Result<End> {
    // No client could ever be served at the address of another device.
    if args.place.device.is_some() {
        hosts::at_any(&addresses, |here| {
            match here.ip().is_unspecified() || here.ip().is_loopback() {
                true => Ok(()),
                false => resolve(args, Some(here.ip()), here).map(drop),
            }
        })?;
    }
    // siw's listener at [::] rejects IPv4 clients, and yet leaves no room for one at 0.0.0.0.
    let has_iwarp = sites.all().iter().any(|site| site.device().is_iwarp());
    if has_iwarp && args.listen.as_deref() == Some(hosts::ANYWHERE) {
        addresses = hosts::own_addresses(args.port)?;
    }
    drop(sites);
    let listeners = Listeners::<cm::Listener>::bind(&addresses)?;
    let incoming = loop {
        let incoming = listeners.accept()?;
        match admit(args, incoming.peer_addr(), incoming.device(), incoming.port()) {
            Ok(()) => break incoming,
            Err(error) => complain!("passing over a client: {error}"),
        }
    };
    let (kit, qp) = Kit::new(incoming.device(), incoming.port())?;
    let mtu = qp.device().port(incoming.port())?.active_mtu;
    if let Some(needed) = noted(incoming.private_data()).filter(|&needed| needed > mtu) {
        incoming.reject(&note(mtu))?;
        return Err(mismatch(needed, mtu));
    }
    let accepted = incoming.accept(qp, &args.params()).map_err(|error| match error.kind() {
        ErrorKind::StateChange => anyhow!("{error}; {}", mtu_advice(mtu)),
        _ => error.into(),
    });
    End::new(kit, accepted?)
}
