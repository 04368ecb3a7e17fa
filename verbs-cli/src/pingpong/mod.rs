//! `verbs pingpong`. Between processes it speaks the protocol of `ibv_rc_pingpong` and its kin, and
//! has their defaults.

mod latency;
mod meet;
mod player;
mod rendezvous;
mod script;
mod terms;
mod transport;
mod watchdog;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, anyhow, bail, ensure};
use clap::value_parser;
use rdma_verbs::kind::{Rc, Uc, Ud};
use rdma_verbs::{Failure, QpType};
use verbs_sim::Simulator;

use self::meet::Game;
use self::player::Player;
use self::transport::Transport;
use self::watchdog::Watchdog;
use crate::hosts::{self, Role};
use crate::place::{Place, Site, Sites, Traffic};
use crate::{Usage, say, size};

const PORT: u16 = 18515;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    traffic: Traffic,
    /// The TCP port on which the two ends exchange their addresses
    #[arg(short, long, default_value_t = PORT)]
    port: u16,
    /// The bytes in a message, such as 100 or 4K, up to 1G [default: 4096, or 1024 with --ud]
    #[arg(short, long, value_name = "BYTES", value_parser = size::within(0, 1 << 30))]
    size: Option<u32>,
    /// How many messages go there and back
    #[arg(short = 'n', long, alias = "iters", default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// Use datagrams, not a reliable connection
    #[arg(long, conflicts_with = "mtu")]
    ud: bool,
    /// Use an unreliable connection
    #[arg(long, conflicts_with = "ud")]
    uc: bool,
    /// Take turns over this many RC QPs, in the protocol of ibv_srq_pingpong, whose default is 16
    #[arg(short = 'q', long, value_name = "COUNT", conflicts_with_all = ["ud", "uc"], value_parser = value_parser!(u8).range(1..))]
    num_qp: Option<u8>,
    /// How many receives each QP keeps posted
    #[arg(short, long, value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1 << 20))]
    rx_depth: u32,
    /// Check every message, as is done anyway
    #[arg(short = 'c', long = "chk", hide = true)]
    _check: bool,
    /// Sleep until completions arrive, rather than spin
    #[arg(short, long)]
    events: bool,
    /// Show the spread of round-trip times, by the device's clock
    #[arg(short, long, alias = "ts", conflicts_with = "listen")]
    timestamps: bool,
    /// Serve one client, at this local address or at any
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = hosts::ANYWHERE, conflicts_with = "host")]
    listen: Option<String>,
    /// Be the client of this server [default: run both ends here]
    host: Option<String>,
}

impl Args {
    fn size(&self) -> usize {
        self.size.unwrap_or(if self.ud { 1024 } else { 4096 }) as usize
    }

    fn is_remote(&self) -> bool {
        self.listen.is_some() || self.host.is_some()
    }

    fn qp_type(&self) -> QpType {
        match (self.ud, self.uc) {
            (true, _) => QpType::Ud,
            (_, true) => QpType::Uc,
            _ => QpType::Rc,
        }
    }

    fn qps(&self) -> usize {
        self.num_qp.map_or(1, usize::from)
    }

    fn suits(&self, site: &Site) -> Result<()> {
        let (device, qp_type) = (site.device(), self.qp_type());
        // iWARP has connections alone, whatever its provider could post.
        if !device.has_qp_type(qp_type) || device.is_iwarp() && qp_type != QpType::Rc {
            let cure = if !self.ud && device.has_qp_type(QpType::Ud) { "; try --ud" } else { "" };
            bail!("{} has no {qp_type} QPs{cure}", device.name());
        }
        let (limit, what) = if self.ud {
            (site.attr.active_mtu.bytes(), "MTU")
        } else {
            (site.attr.max_msg_size, "longest message")
        };
        ensure!(
            self.size() <= limit as usize,
            Usage(format!("{} bytes exceed the port's {what} of {limit}", self.size()))
        );
        ensure!(
            self.num_qp.is_none() || !device.is_iwarp(),
            Usage("-q does not apply: ibv_srq_pingpong's protocol cannot connect iWARP".into())
        );
        if self.timestamps {
            device.clock()?;
        }
        site.require_gid()
    }
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let role = Role::new(args.listen.as_deref(), args.host.as_deref(), args.port, PORT)?;
    let sites = args.place.survey(&role, &args.traffic, |site| args.suits(site))?;
    match args.qp_type() {
        QpType::Ud => meet_and_play::<Ud>(args, &role, sites),
        QpType::Uc => meet_and_play::<Uc>(args, &role, sites),
        _ => meet_and_play::<Rc>(args, &role, sites),
    }?;
    say!("{} messages verified", args.count);
    Ok(ExitCode::SUCCESS)
}

fn meet_and_play<K: Transport>(args: &Args, role: &Role, sites: Sites) -> Result<()> {
    let (site, game) = match role {
        Role::Client(server) => meet::as_client::<K>(args, sites, server)?,
        Role::Server(addresses) => meet::as_server(args, sites, addresses)?,
        Role::BothEnds => {
            let site = sites.first();
            let _running = site.opened.simulator.as_ref().map(Simulator::spawn);
            site.introduce()?;
            return play(args, &site, meet::locally::<K>(args, &site)?);
        }
    };
    let advice = game.advice.clone();
    // A packet of the wrong length fails a request at one end or the other.
    play(args, &site, game).map_err(|error| match error.is::<Failure>() {
        true => anyhow!("{error}{advice}"),
        false => error,
    })
}

fn play<K: Transport>(args: &Args, site: &Site, game: Game<K>) -> Result<()> {
    let Game { mut clients, mut servers, peer, advice } = game;
    if let Some(player) = clients.first().or(servers.first()) {
        say!("poll variant: {}", player.poll_variant());
    }
    let clock = args.timestamps.then(|| site.device().clock()).transpose()?;
    let watchdog = Watchdog::start(args, peer, advice);
    let (start, mut round_trips, qps) = (Instant::now(), Vec::new(), args.qps() as u64);
    for turn in 0..args.count {
        watchdog.feed();
        let (qp, message) = ((turn % qps) as usize, turn / qps);
        let mut client = clients.get_mut(qp);
        let sent =
            client.as_mut().map(|client| client.send(message, clock.as_ref())).transpose()?;
        if let Some(server) = servers.get_mut(qp) {
            server.receive(message)?;
            server.send(message, None)?;
            // The stock client counts on its answers in the order of its messages.
            if qps > 1 {
                server.settle()?;
            }
        }
        let returned = client.as_mut().map(|client| client.receive(message)).transpose()?;
        if let (Some(clock), Some(Some(sent)), Some(Some(returned))) = (&clock, sent, returned) {
            round_trips.push(clock.between(sent, returned));
        }
    }
    clients.iter_mut().chain(&mut servers).try_for_each(Player::settle)?;
    let each = start.elapsed().div_f64(args.count as f64);
    watchdog.finish();

    say!(
        "{} round trips of {} bytes over {}, {each:.2?} each with verification",
        args.count,
        args.size(),
        K::TYPE
    );
    latency::report(&mut round_trips)
}
