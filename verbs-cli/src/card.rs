//! `verbs card`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use verbs_cards::{Card, Fault, Model, Note};

use crate::{Usage, complain};

#[derive(clap::Args)]
#[command(after_help = "\
The card serves one QEMU, and ends with it. Its exit status is 1 if the guest broke a rule.

Example:
  verbs card mlx5 --socket /tmp/card &
  qemu-system-x86_64 -m 1G -object memory-backend-memfd,id=ram,size=1G,share=on \\
    -machine memory-backend=ram \\
    -device '{\"driver\":\"vfio-user-pci\",\"socket\":{\"type\":\"unix\",\"path\":\"/tmp/card\"}}' ...")]
pub(crate) struct Args {
    /// Which card
    kind: Kind,
    /// Where to make the socket for QEMU's vfio-user-pci
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The link layer of mlx5's port [default: roce]
    #[arg(long)]
    link: Option<Link>,
    /// Sets the node GUID, which must differ between the cards of one guest
    #[arg(long, value_name = "N", default_value_t = 0)]
    serial: u8,
    /// Show every command that the firmware is given, and every BlueFlame copy and page fault
    #[arg(long)]
    trace: bool,
    /// Show violations of these kinds, but do not fail for them
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = fault())]
    allow: Vec<Fault>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// ConnectX-5, with one port
    Mlx5,
    /// ConnectX-3 Pro, with port 1 on InfiniBand and port 2 on Ethernet
    Mlx4,
    /// Elastic Fabric Adapter
    Efa,
}

#[derive(Clone, Copy, ValueEnum)]
enum Link {
    Roce,
    Infiniband,
}

fn fault() -> impl TypedValueParser<Value = Fault> {
    let named = |name: String| {
        Fault::ALL.iter().copied().find(|fault| fault.name() == name).ok_or("no such kind")
    };
    PossibleValuesParser::new(Fault::ALL.iter().map(|fault| fault.name())).try_map(named)
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let model = match (args.kind, args.link) {
        (Kind::Mlx5, None | Some(Link::Roce)) => Model::Mlx5Roce,
        (Kind::Mlx5, Some(Link::Infiniband)) => Model::Mlx5InfiniBand,
        (Kind::Mlx4, None) => Model::Mlx4,
        (Kind::Efa, None) => Model::Efa,
        (_, Some(_)) => {
            bail!(Usage("--link is for mlx5: mlx4 has a port of each kind, and efa neither".into()))
        }
    };
    let mut violations = 0_u64;
    Card::listen(model, &args.socket)?.serial(args.serial).serve(|note| match &note {
        Note::Violation(violation) => {
            violations += u64::from(!args.allow.contains(&violation.fault()));
            complain!("{note}");
        }
        _ if args.trace => complain!("{note}"),
        _ => {}
    })?;
    match violations {
        0 => Ok(ExitCode::SUCCESS),
        1 => bail!("the guest broke a rule of the card"),
        _ => bail!("the guest broke the card's rules {violations} times"),
    }
}
