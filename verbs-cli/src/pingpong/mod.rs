//! `verbs pingpong`. Between processes it speaks the protocol of `ibv_rc_pingpong` and
//! `ibv_ud_pingpong`, and has their defaults.

mod latency;
mod player;
mod rendezvous;
mod watchdog;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::value_parser;
use rdma_verbs::kind::{Kind, Rc, Ud};
use rdma_verbs::state::Init;
use rdma_verbs::{Endpoint, Mtu, Qp, Tuning};
use verbs_conformance::connect_locally;
use verbs_sim::Simulator;

use self::player::{Kit, Player};
use self::rendezvous::Rendezvous;
use self::watchdog::Watchdog;
use crate::opened::{Opened, Place};
use crate::{Usage, say};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    place: Place,
    /// The TCP port on which the two ends exchange their addresses
    #[arg(short, long, default_value_t = 18515)]
    port: u16,
    /// The bytes in a message, up to 1 GiB [default: 4096, or 1024 with --ud]
    #[arg(short, long, value_name = "BYTES", value_parser = value_parser!(u32).range(..=1 << 30))]
    size: Option<u32>,
    /// How many messages go there and back
    #[arg(short = 'n', long, default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// Use datagrams, not a reliable connection
    #[arg(long)]
    ud: bool,
    /// Sleep until completions arrive, rather than spin
    #[arg(short, long)]
    events: bool,
    /// Show the spread of round-trip times, by the device's clock
    #[arg(long, conflicts_with = "listen")]
    timestamps: bool,
    /// Be the server
    #[arg(long, conflicts_with = "host")]
    listen: bool,
    /// Be the client of this server [default: run both ends here]
    host: Option<String>,
}

impl Args {
    fn size(&self) -> usize {
        self.size.unwrap_or(if self.ud { 1024 } else { 4096 }) as usize
    }

    fn is_remote(&self) -> bool {
        self.listen || self.host.is_some()
    }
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
    opened.introduce()?;
    if args.ud { play::<Ud>(&opened, args) } else { play::<Rc>(&opened, args) }?;
    say!("{} messages verified", args.count);
    Ok(ExitCode::SUCCESS)
}

/// What differs between the two transports.
trait Transport: Kind + Sized {
    fn create(kit: &Kit, args: &Args) -> Result<Qp<Self, Init>>;
    fn meet(qp: Qp<Self, Init>, kit: Kit, peer: &Endpoint) -> Result<Player<Self>>;

    fn meet_locally(
        [(a, a_kit), (b, b_kit)]: [(Qp<Self, Init>, Kit); 2],
    ) -> Result<[Player<Self>; 2]> {
        let (to_a, to_b) = (a.endpoint()?, b.endpoint()?);
        Ok([Self::meet(a, a_kit, &to_b)?, Self::meet(b, b_kit, &to_a)?])
    }
}

impl Transport for Rc {
    fn create(kit: &Kit, args: &Args) -> Result<Qp<Rc, Init>> {
        Ok(kit.pd.rc_qp(kit.cq.handle()).port(args.place.ib_port).gid(args.place.gid()).create()?)
    }

    fn meet(qp: Qp<Rc, Init>, kit: Kit, peer: &Endpoint) -> Result<Player<Rc>> {
        // The protocol carries no MTU, so both ends assume this one.
        let mut peer = *peer;
        peer.mtu = Mtu::from_bytes(1024);
        Ok(Player::new(qp.connect(&peer)?, kit))
    }

    fn meet_locally([(a, a_kit), (b, b_kit)]: [(Qp<Rc, Init>, Kit); 2]) -> Result<[Player<Rc>; 2]> {
        let [a, b] = connect_locally(a, b, &Tuning::default())?;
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

    fn meet(qp: Qp<Ud, Init>, kit: Kit, peer: &Endpoint) -> Result<Player<Ud>> {
        let ah = kit.pd.create_ah(&qp.route_to(&peer.address)?)?;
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
        let player = K::meet(qp, kit, &theirs)?;
        rendezvous.finish(&ours)?;
        if args.listen { (None, Some(player)) } else { (Some(player), None) }
    } else {
        let [client, server] = K::meet_locally([(qp, kit), prepare(opened, args)?])?;
        (Some(client), Some(server))
    };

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
