//! The `verbs` command.

#[cfg(target_pointer_width = "64")]
mod card;
mod devices;
mod hosts;
mod info;
mod meeting;
mod opened;
mod perf;
mod pingpong;
mod place;
mod rping;
mod selftest;
mod size;
mod tso;

use std::process::ExitCode;
use std::{fmt, io};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use rdma_verbs::ErrorKind;

/// Like `println!`, but a closed pipe is an error to return, not a panic.
macro_rules! say {
    ($($line:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($line)*).map_err(crate::Output)?
    }};
}
pub(crate) use say;

/// Like `eprintln!`, after the command's name. If that cannot be written, there is nobody to tell.
macro_rules! complain {
    ($($line:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), "verbs: {}", format_args!($($line)*));
    }};
}
pub(crate) use complain;

/// List, inspect, test and exercise RDMA devices, real or simulated.
///
/// Exit status: 0 on success, 1 if something failed, 2 for a request that makes no sense.
#[derive(Parser)]
#[command(
    name = "verbs",
    version,
    after_help = "\
Examples:
  verbs pingpong                          both ends here, on the first device or a simulated one
  verbs pingpong -d rxe0 --listen         the server for `verbs pingpong HOST` or ibv_rc_pingpong
  verbs info -d sim:mlx4 --json
  verbs selftest -d rxe0
  verbs perf -d mlx5_0 -s 64..64K         latency and bandwidth through a card
  VERBS_PROVIDER=libibverbs verbs devices with this provider, not the native ones
  verbs completions bash > ~/.local/share/bash-completion/completions/verbs"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve an emulated PCI card to QEMU, for a guest's real driver to bind to
    #[cfg(target_pointer_width = "64")]
    Card(card::Args),
    /// List the devices, with each one's provider or the reason why it cannot be used
    Devices,
    /// Show the limits, capabilities and ports of devices
    Info(info::Args),
    /// Measure the latency and bandwidth of send, write and read
    Perf(perf::Args),
    /// Send messages there and back, and verify each
    Pingpong(pingpong::Args),
    /// Have a server read and write back buffers, connected by IP address
    Rping(rping::Args),
    /// Run the conformance suite on a device
    Selftest(selftest::Args),
    /// Have a simulated device segment a TCP payload, and save the frames
    Tso(tso::Args),
    /// Print the script that completes this command in a shell
    Completions { shell: Shell },
}

/// A request that makes no sense.
#[derive(Debug)]
struct Usage(String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// A failure to write the standard output.
#[derive(Debug)]
struct Output(io::Error);

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot write the output: {}", self.0)
    }
}

impl std::error::Error for Output {}

/// The first of several failures, once the others have been told.
fn foremost(errors: Vec<anyhow::Error>) -> anyhow::Error {
    let mut errors = errors.into_iter();
    let first = errors.next().unwrap_or_else(|| anyhow::anyhow!("there is nothing to try"));
    errors.for_each(|error| complain!("{error:#}"));
    first
}

/// Such a failure is the process's own, and no reason to try another device or address.
fn is_out_of_descriptors(error: &anyhow::Error) -> bool {
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    let errno = error.downcast_ref().and_then(rdma_verbs::Error::raw_os_error);
    matches!(
        errno.or(error.downcast_ref().and_then(io::Error::raw_os_error)),
        Some(ENFILE | EMFILE)
    )
}

fn completions(shell: Shell) -> anyhow::Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "verbs", &mut script);
    say!("{}", String::from_utf8(script)?.trim_end());
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        #[cfg(target_pointer_width = "64")]
        Command::Card(args) => card::run(&args),
        Command::Devices => devices::run(),
        Command::Info(args) => info::run(&args),
        Command::Perf(args) => perf::run(&args),
        Command::Pingpong(args) => pingpong::run(&args),
        Command::Rping(args) => rping::run(&args).map_err(|error| {
            error.downcast().map_or_else(|other| other, |hosts::UnknownHost(why)| Usage(why).into())
        }),
        Command::Selftest(args) => selftest::run(&args),
        Command::Tso(args) => tso::run(&args),
        Command::Completions { shell } => completions(shell),
    };
    result.unwrap_or_else(|error| {
        if error
            .downcast_ref()
            .is_some_and(|Output(error)| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        // The library's errors come with their cure.
        let lacks_cure = error.is::<io::Error>() && is_out_of_descriptors(&error);
        complain!(
            "{error:#}{}",
            if lacks_cure { "; raise the limit with `ulimit -n`" } else { "" }
        );
        let kind = error.downcast_ref().map(rdma_verbs::Error::kind);
        let usage = error.is::<Usage>()
            || matches!(kind, Some(ErrorKind::InvalidInput | ErrorKind::NoDevice));
        ExitCode::from(if usage { 2 } else { 1 })
    })
}
