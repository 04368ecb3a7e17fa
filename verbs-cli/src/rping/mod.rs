//! `verbs rping`, in the protocol of librdmacm's `rping`.
//!
//! For each ping the client offers a buffer of text, which the server reads, and then an empty
//! one, to which the server writes the text back. The server answers each offer when it is done.

mod end;
mod meet;

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use rdma_verbs::cm::Params;
use rdma_verbs::{Access, QpType, Remote, Request};

use self::end::{End, MESSAGE};
use crate::hosts::{self, Role};
use crate::meeting::PeerLeft;
use crate::place::{Place, Traffic};
use crate::{Usage, complain, say, size};

const MAX_SIZE: u32 = 64 << 10;
const PORT: u16 = 7174;
/// What the stock program sends, and has room for, without `-S`.
const USUAL_SIZE: u32 = 64;

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("role").required(true),
    mut_arg("device", |arg| arg.help("The device [default: the one that leads to the peer]")),
    mut_arg("ib_port", |arg| arg.help("The device's port [default: the one that leads to the peer]")),
    // These are known only so that they can be refused with the reason.
    mut_arg("gid_index", |arg| arg.hide(true)),
    mut_arg("mtu", |arg| arg.hide(true)),
    mut_arg("pkey", |arg| arg.hide(true))
)]
pub(crate) struct Args {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    traffic: Traffic,
    /// Serve one client, at this local address or at any
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = hosts::ANYWHERE, group = "role")]
    listen: Option<String>,
    /// Be the client of the server at this address
    #[arg(group = "role")]
    address: Option<String>,
    /// The client's own address [default: the one that routing chooses]
    #[arg(short = 'I', long, value_name = "ADDRESS", conflicts_with = "listen")]
    source: Option<String>,
    /// The server's port
    #[arg(short, long, default_value_t = PORT)]
    port: u16,
    /// How many pings the client sends [default: 10], or the fewest that the server expects
    #[arg(short = 'n', short_alias = 'C', long, alias = "iters", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The bytes in the client's buffers, up to 64K
    #[arg(short, short_alias = 'S', long, value_name = "BYTES", default_value_t = USUAL_SIZE, value_parser = size::within(1, MAX_SIZE))]
    size: u32,
}

impl Args {
    fn params(&self) -> Params {
        let mut params = Params::default();
        params.tuning = self.traffic.tuning();
        params
    }

    fn refuse_what_the_kernel_chooses(&self) -> Result<()> {
        for (given, flag, what) in [
            (
                self.place.gid_index.is_some(),
                "-g",
                "GID from the address, which -I or --listen sets",
            ),
            (self.traffic.mtu.is_some(), "-m", "MTU from the route"),
            (self.traffic.pkey.is_some(), "--pkey", "partition from the address's interface"),
        ] {
            let why = format!("{flag} does not apply: the connection manager takes the {what}");
            ensure!(!given, Usage(why));
        }
        Ok(())
    }
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    args.refuse_what_the_kernel_chooses()?;
    let role = Role::new(args.listen.as_deref(), args.address.as_deref(), args.port, PORT)?;
    let sites = args.place.survey(&role, &args.traffic, |site| {
        let device = site.device();
        ensure!(
            device.has_qp_type(QpType::Rc),
            "rping needs RC QPs, and {} has none",
            device.name()
        );
        site.require_gid()
    })?;
    match role {
        Role::Server(addresses) => {
            if args.size != USUAL_SIZE {
                complain!("-s has no effect on a server, which takes pings of every size");
            }
            let served = serve(meet::as_server(args, sites, addresses)?)?;
            let expected = args.count.unwrap_or(1);
            ensure!(served >= expected, "the other end left after {served} of {expected} pings");
            say!("{served} pings served");
        }
        Role::Client(server) => {
            let (count, size) = (args.count.unwrap_or(10), args.size as usize);
            ping(meet::as_client(args, &sites, &server)?, count, size)?;
            say!("{count} pings verified");
        }
        Role::BothEnds => bail!(Usage("rping needs an address, or --listen".into())),
    }
    Ok(ExitCode::SUCCESS)
}

fn ping(end: End, count: u64, size: usize) -> Result<()> {
    let mut source = end.kit.pd.alloc_mr_with(size, Access::REMOTE_READ)?;
    let mut sink = end.kit.pd.alloc_mr_with(size, Access::REMOTE_WRITE)?;
    // The regions outlive the QP.
    let mut end = end;
    if end.device().is_iwarp() {
        // An siw server overlooks a message that arrives before its accept has returned.
        thread::sleep(Duration::from_millis(50));
    }
    let mut found = vec![0; size];
    for ping in 0..count {
        // The stock server writes back a C string.
        let letters = (b'A'..=b'z').cycle().skip(ping as usize % 58);
        let text = format!("rdma-ping-{ping}: ").into_bytes().into_iter().chain(letters);
        let text: Vec<u8> = text.take(size - 1).chain([0]).collect();
        source.write(0, &text);
        sink.write(0, &vec![0xff; size]);
        for Remote { addr, rkey } in [source.remote(), sink.remote()] {
            end.send(
                &[&addr.to_be_bytes()[..], &rkey.to_be_bytes(), &(size as u32).to_be_bytes()]
                    .concat(),
            )?;
            match end.receive()? {
                None if ping == 0 && size > USUAL_SIZE as usize => {
                    bail!("{PeerLeft}; a stock server needs -S {size} or more{}", end.advice)
                }
                answer => answer.context(PeerLeft)?,
            };
        }
        sink.read(0, &mut found);
        ensure!(found == text, "ping {ping} came back as {}", found.escape_ascii());
    }
    Ok(end.connection.disconnect()?)
}

fn serve(end: End) -> Result<u64> {
    let buffer = end.kit.pd.alloc_mr(MAX_SIZE as usize)?;
    // The region outlives the QP.
    let mut end = end;
    let mut served = 0;
    while let Some(offer) = end.receive()? {
        let (source, len) = decode(offer)?;
        end.finish(Request::read(0, &[buffer.sge(..len)], source))?;
        end.send(&[0; MESSAGE])?;
        let (sink, room) = decode(end.receive()?.context(PeerLeft)?)?;
        end.finish(Request::write(0, &buffer.sge(..len.min(room)), sink))?;
        end.send(&[0; MESSAGE])?;
        served += 1;
    }
    Ok(served)
}

fn decode(offer: [u8; MESSAGE]) -> Result<(Remote, usize)> {
    let offer = u128::from_be_bytes(offer);
    let (addr, rkey, len) = ((offer >> 64) as u64, (offer >> 32) as u32, offer as u32);
    ensure!(len <= MAX_SIZE, "the client offers {len} bytes, and this server takes {MAX_SIZE}");
    Ok((Remote { addr, rkey }, len as usize))
}
