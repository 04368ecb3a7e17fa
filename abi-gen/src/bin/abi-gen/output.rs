//! Writes a command's result.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use abi_gen::{Error, Result};

/// To `file`, or else to standard output.
pub(crate) fn write(file: Option<&Path>, text: &str) -> Result<()> {
    crate::progress::clear();
    match file.filter(|&file| file.as_os_str() != "-") {
        Some(file) => replace(file, text).map_err(|cause| Error::at(file, cause)),
        None => match io::stdout().write_all(text.as_bytes()) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::at("standard output".as_ref(), cause))
            }
            _ => Ok(()),
        },
    }
}

/// Renames a complete file into place, so that a failure leaves the old one.
fn replace(file: &Path, text: &str) -> io::Result<()> {
    let existing = fs::metadata(file).ok();
    if existing.as_ref().is_some_and(|it| !it.is_file()) {
        return fs::write(file, text);
    }
    let file = fs::canonicalize(file).or_else(|_| std::path::absolute(file))?;
    let folder = file.parent().unwrap_or(&file);
    fs::metadata(folder)?;
    let permissions = existing.map_or(Permissions::from_mode(0o666), |it| it.permissions());
    let mut draft = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.persist(&file)?;
    Ok(())
}

/// A file's path from the top of the repository that it lies in, which is how code scanning names it.
pub(crate) fn in_repository(file: &str) -> String {
    let relative = || {
        let path = Path::new(".").join(file);
        let real = fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?);
        let top = real.ancestors().find(|it| real.exists() && it.join(".git").exists())?;
        Some(real.strip_prefix(top).ok()?.to_str()?.to_owned())
    };
    relative().unwrap_or_else(|| file.to_owned())
}
