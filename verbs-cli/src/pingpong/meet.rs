//! Connecting the players.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result, ensure};
use rdma_verbs::cm::Params;
use rdma_verbs::{Endpoint, Mtu};

use super::Args;
use super::player::Player;
use super::rendezvous::{Rendezvous, iwarp_endpoint, iwarp_port};
use super::script::Script;
use super::terms::Terms;
use super::transport::{Seat, Transport};
use super::watchdog::Peer;
use crate::meeting::{self, Listeners};
use crate::place::{Site, Sites, Toward};

const CLIENT: Script = Script::Client { is_mirrored: false };

/// The players in this process, of whom each QP has one.
pub(super) struct Game<K> {
    pub(super) clients: Vec<Player<K>>,
    pub(super) servers: Vec<Player<K>>,
    /// The other process, if it is one of ours.
    pub(super) peer: Option<Peer>,
    /// What to add to a failure: the settings that the ends could not compare.
    pub(super) advice: String,
}

pub(super) fn locally<K: Transport>(args: &Args, site: &Site) -> Result<Game<K>> {
    let (mut clients, mut servers) = (Vec::new(), Vec::new());
    for _ in 0..args.qps() {
        let seats = [Seat::new(site, args)?, Seat::new(site, args)?];
        let [client, server] = K::meet_locally(seats, site)?;
        clients.push(client.following(CLIENT));
        servers.push(server);
    }
    Ok(Game { clients, servers, peer: None, advice: String::new() })
}

pub(super) fn as_client<K: Transport>(
    args: &Args,
    sites: Sites,
    server: &[SocketAddr],
) -> Result<(Site, Game<K>)> {
    let line = Rendezvous::new(meeting::connect(server)?, args)?;
    let site = sites.toward(&Toward::new(line.stream())?)?;
    site.introduce()?;
    let game = settle(args, &site, line, |line, mtu| call(args, &site, line, mtu))?;
    Ok((site, game))
}

pub(super) fn as_server<K: Transport>(
    args: &Args,
    sites: Sites,
    addresses: &[SocketAddr],
) -> Result<(Site, Game<K>)> {
    let line = Rendezvous::new(Listeners::<TcpListener>::bind(addresses)?.accept()?, args)?;
    let theirs = line.receive()?;
    let (is_iwarp, gid) = (iwarp_port(&theirs[0]).is_some(), theirs[0].address.gid);
    let site = sites.toward(&Toward::new(line.stream())?.speaking(is_iwarp, gid))?;
    site.introduce()?;
    let mut first = Some(theirs);
    let game = settle(args, &site, line, |line, mtu| {
        answer(args, &site, line, first.take().map_or_else(|| line.receive(), Ok)?, mtu)
    })?;
    Ok((site, game))
}

/// Connects as the stock programs do. If the peer is one of ours and another MTU suits both ends,
/// it connects again with that.
fn settle<K: Transport>(
    args: &Args,
    site: &Site,
    line: Rendezvous,
    mut connect: impl FnMut(&Rendezvous, Mtu) -> Result<Vec<Player<K>>>,
) -> Result<Game<K>> {
    let (ours, is_server) = (Terms::new(args, site), args.listen.is_some());
    let mut players = connect(&line, ours.mtu)?;
    let theirs = line.compare(&ours, is_server);
    let has_mtu = !args.ud && !site.device().is_iwarp();
    let mut advice = String::new();
    if let Some(theirs) = &theirs {
        let mtu = ours.agree(theirs)?;
        if has_mtu && ours.mtu != theirs.mtu {
            players.clear();
            players = connect(&line, mtu)?;
        }
    } else {
        advice += "; both ends need the same transport, -s and -n";
        if has_mtu {
            let mtu = ours.mtu.bytes();
            advice += &format!(", and the same MTU, which is {mtu} here and is set with -m");
        }
    }
    if site.is_roce() {
        advice += "; both GIDs must be of one RoCE version, which -g chooses";
    }
    let script = match is_server {
        false => CLIENT,
        true if theirs.is_none() && args.num_qp.is_some() => Script::Zeroes,
        true => Script::Server { lags: false },
    };
    let players = players.into_iter().map(|player| player.following(script)).collect();
    let (clients, servers) = if is_server { (vec![], players) } else { (players, vec![]) };
    let peer = theirs.map(|theirs| Peer { stream: line.into_stream(), count: theirs.count });
    Ok(Game { clients, servers, peer, advice })
}

/// The client's part of the exchange. It speaks first.
fn call<K: Transport>(
    args: &Args,
    site: &Site,
    line: &Rendezvous,
    mtu: Mtu,
) -> Result<Vec<Player<K>>> {
    let players = if site.device().is_iwarp() {
        let seat = Seat::new(site, args)?;
        line.send(&[iwarp_endpoint(0)])?;
        let theirs = line.receive().context("on iWARP the server must be `verbs pingpong`")?;
        let port = iwarp_port(&theirs[0]).context("only one of the two devices speaks iWARP")?;
        let connect = |qp| meeting::connect_beside(line.stream(), qp, &params(site), port);
        vec![K::meet_through(seat, connect)?]
    } else {
        let seats = seats(args, site)?;
        line.send(&seats.iter().map(|seat| seat.qp.endpoint()).collect::<Result<Vec<_>, _>>()?)?;
        meet_all(seats, site, line.receive()?, mtu)?
    };
    line.confirm()?;
    Ok(players)
}

/// The server's part of the exchange. It answers only when its QPs are ready.
fn answer<K: Transport>(
    args: &Args,
    site: &Site,
    line: &Rendezvous,
    theirs: Vec<Endpoint>,
    mtu: Mtu,
) -> Result<Vec<Player<K>>> {
    let players = if site.device().is_iwarp() {
        let announce = |port| line.send(&[iwarp_endpoint(port)]);
        let connect = |qp| meeting::accept_beside(line.stream(), qp, &params(site), announce);
        vec![K::meet_through(Seat::new(site, args)?, connect)?]
    } else {
        let (seats, is_global) = (seats(args, site)?, theirs[0].address.gid.is_some());
        let ours = seats.iter().map(|Seat { qp, .. }| match is_global {
            true => qp.global_endpoint(),
            false => qp.endpoint(),
        });
        let ours = ours.collect::<Result<Vec<_>, _>>()?;
        let players = meet_all(seats, site, theirs, mtu)?;
        line.send(&ours)?;
        players
    };
    line.await_confirmation()?;
    Ok(players)
}

fn seats<K: Transport>(args: &Args, site: &Site) -> Result<Vec<Seat<K>>> {
    (0..args.qps()).map(|_| Seat::new(site, args)).collect()
}

fn meet_all<K: Transport>(
    seats: Vec<Seat<K>>,
    site: &Site,
    theirs: Vec<Endpoint>,
    mtu: Mtu,
) -> Result<Vec<Player<K>>> {
    let (here, there) = (seats.len(), theirs.len());
    ensure!(
        here == there,
        "there are {here} QPs here and {there} there; give both ends the same -q"
    );
    let meet = |(seat, mut peer): (_, Endpoint)| {
        peer.mtu = Some(mtu);
        K::meet(seat, site, &peer)
    };
    seats.into_iter().zip(theirs).map(meet).collect()
}

fn params(site: &Site) -> Params {
    let mut params = Params::default();
    params.tuning = site.traffic.tuning();
    params
}
