//! Runs the command in a child process, so that input which crashes libclang or exhausts its memory
//! still ends in exit 2 and a message.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};
use std::{env, io};

use rustix::process::{
    Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit,
};

const IS_CHILD: &str = "ABI_GEN_GUARDED";
const MEMORY_GIB: u64 = 4;

/// The child's exit status, or `None` in the child, which is to do the work.
pub(crate) fn run() -> io::Result<Option<ExitCode>> {
    if env::var_os(IS_CHILD).is_some() {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        lower(Resource::Data, MEMORY_GIB << 30)?;
        lower(Resource::Core, 0)?;
        return Ok(None);
    }
    let status = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(IS_CHILD, "1")
        .status()?;
    match (status.code(), status.signal()) {
        (Some(code @ 0..=2), _) => Ok(Some(ExitCode::from(code as u8))),
        (_, Some(signal))
            if [Signal::SEGV, Signal::ABORT].map(Signal::as_raw).contains(&signal) =>
        {
            Err(io::Error::other(format!(
                "the parser crashed: a header nests too deeply for its stack, or expands beyond \
                 the limit of {MEMORY_GIB} GiB of memory"
            )))
        }
        _ => Err(io::Error::other(format!("stopped with {status}"))),
    }
}

fn lower(resource: Resource, to: u64) -> io::Result<()> {
    let limit = getrlimit(resource);
    Ok(setrlimit(
        resource,
        Rlimit { current: Some(limit.current.map_or(to, |it| it.min(to))), ..limit },
    )?)
}
