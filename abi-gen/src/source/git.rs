//! `git:REV`: the headers of a revision, checked out apart from the user's index and files.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use crate::error::{Error, Result, bail};
use crate::model::Model;

/// Parses the current folder as it is in `REV`, or the path in `REV:PATH`.
pub(super) fn load(spec: &str, parse: impl Fn(&Path) -> Result<Model>) -> Result<Model> {
    let (revision, path) = spec.split_once(':').map_or((spec, None), |(it, path)| (it, Some(path)));
    let scratch = tempfile::TempDir::with_prefix("abi-gen-");
    let scratch = scratch.map_err(|cause| Error::at(&std::env::temp_dir(), cause))?;
    let files = scratch.path().join("files");
    let prefix = check_out(revision, scratch.path())
        .map_err(|it| Error::new(format!("git:{spec}: {it}")))?;

    // Messages and findings name files by their path in the repository.
    let root = format!("{}/", files.display());
    let mut model = parse(&files.join(path.unwrap_or(&prefix))).map_err(|cause| {
        Error::new(cause.to_string().replace(&root, &format!("git:{revision}:")))
    })?;
    for path in model.paths.values_mut() {
        *path = path.replace(&root, "");
    }
    Ok(model)
}

/// Writes the revision's headers to `scratch/files`, and returns the current folder's place there.
fn check_out(revision: &str, scratch: &Path) -> Result<String> {
    let places = run(git().args(["rev-parse", "--show-toplevel", "--show-prefix"]))?;
    let places = String::from_utf8_lossy(&places);
    let (top, prefix) =
        places.trim_end_matches('\n').split_once('\n').unwrap_or((places.trim_end(), ""));

    let listing = run(git().args(["ls-tree", "-rz", "--full-tree", "--end-of-options", revision]))?;
    let entries = || listing.split_inclusive(|&byte| byte == 0);
    let has = |entry: &[u8], text: &str| String::from_utf8_lossy(entry).contains(text);
    // Of a kernel's 25,000 headers, only the uAPI can matter.
    let is_kernel = entries().any(|entry| has(entry, "\tinclude/uapi/rdma/"));
    let wanted = entries().filter(|entry| {
        let is_symlink = entry.starts_with(b"120000");
        is_symlink
            || entry.to_ascii_lowercase().ends_with(b".h\0")
                && (!is_kernel || has(entry, "include/uapi/"))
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

fn git() -> Command {
    Command::new("git")
}

fn run(command: &mut Command) -> Result<Vec<u8>> {
    match command.output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => bail!("{}", String::from_utf8_lossy(&output.stderr).trim()),
        Err(cause) => bail!("cannot run git: {cause}"),
    }
}
