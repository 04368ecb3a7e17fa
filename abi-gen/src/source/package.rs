//! A `.deb` or `.rpm` of headers, unpacked by its distribution's own tool.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use super::files::{Files, Scratch, run};
use crate::error::{Error, Result};
use crate::parse::scratch_folder;

pub(super) const DEB: &[u8] = b"!<arch>\ndebian-binary";
pub(super) const RPM: &[u8] = b"\xed\xab\xee\xdb";

pub(super) fn unpack(package: &Path, is_deb: bool) -> Result<Files> {
    let folder = scratch_folder()?;
    let (top, archive) = (folder.path().join("files"), folder.path().join("archive"));
    let fault = |cause| Error::at(package, cause);
    let (input, output) =
        (File::open(package).map_err(fault)?, File::create(&archive).map_err(fault)?);
    let (tool, arguments): (_, &[_]) =
        if is_deb { ("dpkg-deb", &["--fsys-tarfile", "-"]) } else { ("rpm2archive", &["-"]) };
    fs::create_dir(&top).map_err(fault)?;
    run(Command::new(tool).args(arguments).stdin(input).stdout(output))
        .and_then(|_| {
            run(Command::new("tar")
                .args(["--no-same-owner", "-xf"])
                .arg(&archive)
                .current_dir(&top))
        })
        .map_err(|cause| {
            let home = if is_deb { "dpkg" } else { "rpm" };
            Error::at(
                package,
                format!("cannot be unpacked with {tool}, of the package {home}: {cause}"),
            )
        })?;
    let (path, in_messages) = (top.clone(), format!("{}:", package.display()));
    let scratch =
        Scratch { _folder: folder, top, in_messages, in_findings: String::new(), _base: None };
    Ok(Files { path, scratch: Some(Rc::new(scratch)) })
}
