//! `verbs pingpong`. Between processes it speaks the protocol of `ibv_rc_pingpong` and
//! `ibv_ud_pingpong`, and has their defaults.

mod latency;
mod player;
mod rendezvous;
mod script;
mod watchdog;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, anyhow, bail, ensure};
use clap::value_parser;
use rdma_verbs::kind::{Kind, Rc, Ud};
use rdma_verbs::state::Init;
use rdma_verbs::{Endpoint, Failure, Mtu, Qp, Tuning};
use verbs_conformance::connect_locally;
use verbs_sim::Simulator;

use self::player::{Kit, Player};
use self::rendezvous::Rendezvous;
use self::watchdog::Watchdog;
use crate::opened::{Opened, Place};
use crate::{Usage, hosts, say, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    place: Place,
    /// The TCP port on which the two ends exchange their addresses
    #[arg(short, long, default_value_t = 18515)]
    port: u16,
    /// The bytes in a message, such as 100 or 4K, up to 1G [default: 4096, or 1024 with --ud]
    #[arg(short, long, value_name = "BYTES", value_parser = size::within(0, 1 << 30))]
    size: Option<u32>,
    /// How many messages go there and back
    #[arg(short = 'n', long, alias = "iters", default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// The connection's MTU, which both ends must agree on [default: 1024, or the port's if that is less]
    #[arg(short, long, value_name = "BYTES", value_parser = mtu, conflicts_with = "ud")]
    mtu: Option<Mtu>,
    /// The service level
    #[arg(short = 'l', long, default_value_t = 0, value_parser = value_parser!(u8).range(..=15))]
    sl: u8,
    /// Use datagrams, not a reliable connection
    #[arg(long)]
    ud: bool,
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

    /// The protocol carries no MTU, so both ends assume this one.
    fn assumed_mtu(&self) -> Option<Mtu> {
        self.mtu.or(Mtu::from_bytes(1024))
    }

    fn tuning(&self) -> Tuning {
        let mut tuning = Tuning::default();
        tuning.sl = self.sl;
        tuning
    }
}

fn mtu(text: &str) -> Result<Mtu, String> {
    let mtu = size::within(1, u32::MAX)(text).ok().and_then(Mtu::from_bytes);
    mtu.ok_or_else(|| "an MTU is 256, 512, 1K, 2K or 4K".into())
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let opened = Opened::choose(args.place.device.as_deref())?;
    let _running = opened.simulator.as_ref().map(Simulator::spawn);
    if opened.simulator.is_some() && args.is_remote() {
        bail!(Usage(
            "a simulated device reaches no other process; name a real one, or run both ends here"
                .into()
        ));
    }
    let port = opened.device.port(args.place.ib_port)?;
    if !args.ud && !opened.device.has_qp_type(Rc::TYPE) {
        bail!("{} has no RC QPs; try --ud", opened.device.name());
    }
    let (limit, what) = if args.ud {
        (port.active_mtu.bytes(), "MTU")
    } else {
        (port.max_msg_size, "longest message")
    };
    if args.size() > limit as usize {
        bail!(Usage(format!("{} bytes exceed the port's {what} of {limit}", args.size())));
    }
    let most = port.active_mtu.bytes();
    if let Some(mtu) = args.mtu.map(Mtu::bytes) {
        ensure!(mtu <= most, Usage(format!("an MTU of {mtu} exceeds the port's, of {most}")));
        ensure!(!opened.device.is_iwarp(), Usage("on iWARP, TCP chooses the MTU".into()));
    }
    opened.introduce()?;
    let played = if args.ud { play::<Ud>(&opened, args) } else { play::<Rc>(&opened, args) };
    played.map_err(|error| {
        // A packet of the wrong length fails a request at one end or the other.
        let mtu = args.assumed_mtu().map_or(most, Mtu::bytes).min(most);
        match error.is::<Failure>() && args.is_remote() && !args.ud {
            true => anyhow!("{error}; both ends need the same -s, and the same MTU, which is {mtu} here and is set with -m"),
            false => error,
        }
    })?;
    say!("{} messages verified", args.count);
    Ok(ExitCode::SUCCESS)
}

/// What differs between the two transports.
trait Transport: Kind + Sized {
    fn create(kit: &Kit, args: &Args) -> Result<Qp<Self, Init>>;
    fn meet(qp: Qp<Self, Init>, kit: Kit, peer: &Endpoint, args: &Args) -> Result<Player<Self>>;

    fn meet_locally(
        [(a, a_kit), (b, b_kit)]: [(Qp<Self, Init>, Kit); 2],
        args: &Args,
    ) -> Result<[Player<Self>; 2]> {
        let (to_a, to_b) = (a.endpoint()?, b.endpoint()?);
        Ok([Self::meet(a, a_kit, &to_b, args)?, Self::meet(b, b_kit, &to_a, args)?])
    }
}

impl Transport for Rc {
    fn create(kit: &Kit, args: &Args) -> Result<Qp<Rc, Init>> {
        Ok(kit.pd.rc_qp(kit.cq.handle()).port(args.place.ib_port).gid(args.place.gid()).create()?)
    }

    fn meet(qp: Qp<Rc, Init>, kit: Kit, peer: &Endpoint, args: &Args) -> Result<Player<Rc>> {
        let mut peer = *peer;
        peer.mtu = args.assumed_mtu();
        Ok(Player::new(qp.connect_with(&peer, &args.tuning())?, kit))
    }

    fn meet_locally(
        [(a, a_kit), (b, b_kit)]: [(Qp<Rc, Init>, Kit); 2],
        args: &Args,
    ) -> Result<[Player<Rc>; 2]> {
        if args.mtu.is_some() {
            let (to_a, to_b) = (a.endpoint()?, b.endpoint()?);
            return Ok([Self::meet(a, a_kit, &to_b, args)?, Self::meet(b, b_kit, &to_a, args)?]);
        }
        let [a, b] = connect_locally(a, b, &args.tuning())?;
        Ok([Player::new(a.0, a_kit).keeping(a.1), Player::new(b.0, b_kit).keeping(b.1)])
    }
}

impl Transport for Ud {
    fn create(kit: &Kit, args: &Args) -> Result<Qp<Ud, Init>> {
        Ok(kit
            .pd
            .ud_qp(kit.cq.handle(), player::QKEY)
            .port(args.place.ib_port)
            .gid(args.place.gid())
            .create()?)
    }

    fn meet(qp: Qp<Ud, Init>, kit: Kit, peer: &Endpoint, args: &Args) -> Result<Player<Ud>> {
        let mut route = qp.route_to(&peer.address)?;
        route.sl = args.sl;
        let ah = kit.pd.create_ah(&route)?;
        Ok(Player::new(qp.activate()?, kit).addressing(ah, peer.qp_num))
    }
}

fn prepare<K: Transport>(opened: &Opened, args: &Args) -> Result<(Qp<K, Init>, Kit)> {
    let kit = Kit::new(&opened.device, args)?;
    let mut qp = K::create(&kit, args)?;
    kit.post_receive(qp.recv_queue())?;
    Ok((qp, kit))
}

fn play<K: Transport>(opened: &Opened, args: &Args) -> Result<()> {
    let (qp, kit) = prepare::<K>(opened, args)?;
    say!("poll variant: {}", kit.cq.variant());
    let (mut client, mut server) = if args.is_remote() {
        let (rendezvous, theirs) = Rendezvous::meet(args, &qp.endpoint()?)?;
        let ours =
            if theirs.address.gid.is_some() { qp.global_endpoint()? } else { qp.endpoint()? };
        let player = K::meet(qp, kit, &theirs, args)?;
        rendezvous.finish(&ours)?;
        if args.listen.is_some() { (None, Some(player)) } else { (Some(player), None) }
    } else {
        let [client, server] = K::meet_locally([(qp, kit), prepare(opened, args)?], args)?;
        (Some(client), Some(server))
    };

    client.iter_mut().for_each(Player::lead);
    let clock = args.timestamps.then(|| opened.device.clock()).transpose()?;
    let watchdog = Watchdog::start(args.size());
    let (start, mut round_trips) = (Instant::now(), Vec::new());
    for message in 0..args.count {
        watchdog.feed();
        let sent =
            client.as_mut().map(|client| client.send(message, clock.as_ref())).transpose()?;
        if let Some(server) = &mut server {
            server.receive(message)?;
            server.send(message, None)?;
        }
        let returned = client.as_mut().map(|client| client.receive(message)).transpose()?;
        if let (Some(clock), Some(Some(sent)), Some(Some(returned))) = (&clock, sent, returned) {
            round_trips.push(clock.between(sent, returned));
        }
    }
    client.iter_mut().chain(&mut server).try_for_each(Player::settle)?;

    let each = start.elapsed().div_f64(args.count as f64);
    say!(
        "{} round trips of {} bytes over {}, {each:.2?} each with verification",
        args.count,
        args.size(),
        K::TYPE
    );
    latency::report(&mut round_trips)
}
