//! `git:REV`: the headers of a revision, checked out apart from the user's index and files.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use super::files::{Files, Scratch, matters, run};
use crate::error::{Error, Result, bail};
use crate::parse::scratch_folder;

/// The current folder as it is in `REV`, or the path in `REV:PATH`.
pub(super) fn files(spec: &str) -> Result<Files> {
    let (revision, path) = spec.split_once(':').map_or((spec, None), |(it, path)| (it, Some(path)));
    let folder = scratch_folder()?;
    let prefix =
        check_out(revision, folder.path()).map_err(|it| Error::new(format!("git:{spec}: {it}")))?;
    let top = folder.path().join("files");
    let path = top.join(path.unwrap_or(&prefix));
    // Messages and findings name files by their path in the repository.
    let (in_messages, in_findings) = (format!("git:{revision}:"), String::new());
    let scratch = Scratch { _folder: folder, top, in_messages, in_findings, _base: None };
    Ok(Files { path, scratch: Some(Rc::new(scratch)) })
}

/// The output of a command as one string, without its last line break.
pub(super) fn ask(arguments: &[&str]) -> Result<String> {
    let output = run(Command::new("git").args(arguments))?;
    Ok(String::from_utf8_lossy(&output).trim_end_matches('\n').to_owned())
}

/// What to do when a commit is missing because the clone is shallow.
pub(super) fn shallow_cure() -> Option<&'static str> {
    let is_shallow = ask(&["rev-parse", "--is-shallow-repository"]).is_ok_and(|it| it == "true");
    is_shallow.then_some(
        "this clone is shallow; fetch more with `git fetch --deepen=N` or `git fetch --unshallow`, \
         or give actions/checkout a larger `fetch-depth`",
    )
}

pub(super) fn require(revision: &str) -> Result<()> {
    let exists =
        |it: &str| ask(&["rev-parse", "--verify", "--quiet", "--end-of-options", it]).is_ok();
    if exists(revision) {
        return Ok(());
    }
    ask(&["rev-parse", "--git-dir"])?;
    let start = revision.split(['^', '~']).next().filter(|it| exists(it));
    match (shallow_cure(), start) {
        (Some(cure), _) => bail!("`{revision}` is not here: {cure}"),
        (None, Some(start)) => bail!(
            "`{start}` has no such ancestor; for a first commit, `abi-gen lint git:{start}` checks what it adds"
        ),
        (None, None) => {
            bail!("`{revision}` is no revision of this repository; `git fetch` may bring it")
        }
    }
}

/// Writes the revision's headers to `scratch/files`, and returns the current folder's place there.
fn check_out(revision: &str, scratch: &Path) -> Result<String> {
    let places = ask(&["rev-parse", "--show-toplevel", "--show-prefix"])?;
    let (top, prefix) = places.split_once('\n').unwrap_or((&places, ""));
    require(revision)?;

    let git = || Command::new("git");
    let listing = run(git().args(["ls-tree", "-rz", "--full-tree", "--end-of-options", revision]))?;
    let entries = || listing.split_inclusive(|&byte| byte == 0);
    let is_kernel =
        entries().any(|entry| String::from_utf8_lossy(entry).contains("\tinclude/uapi/"));
    let wanted = entries().filter(|entry| {
        let is_symlink = entry.starts_with(b"120000");
        is_symlink || matters(String::from_utf8_lossy(entry).trim_end_matches('\0'), is_kernel)
    });

    let mut list = tempfile::tempfile_in(scratch).map_err(|cause| Error::at(scratch, cause))?;
    list.write_all(&wanted.collect::<Vec<_>>().concat())
        .and_then(|()| list.rewind())
        .and_then(|()| std::fs::create_dir_all(scratch.join("files").join(prefix)))
        .map_err(|cause| Error::at(scratch, cause))?;
    let with_own_index = || {
        let mut command = git();
        command.current_dir(top).env("GIT_INDEX_FILE", scratch.join("index"));
        command.args(["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]);
        command
    };
    run(with_own_index().args(["update-index", "-z", "--index-info"]).stdin(list))?;
    let destination = format!("--prefix={}/files/", scratch.display());
    run(with_own_index().args(["checkout-index", "--all", &destination]))?;
    Ok(prefix.to_owned())
}
