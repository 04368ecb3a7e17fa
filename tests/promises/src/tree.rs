//! A workspace: the working tree, or a release unpacked from its history.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// A workspace, and where its builds go.
#[derive(Debug)]
pub struct Tree {
    /// Its top folder.
    pub root: PathBuf,
    /// Cargo's folder. Trees share one, and so the builds of other people's crates.
    pub target: PathBuf,
    /// A folder of its own, for what the checks make.
    pub work: PathBuf,
}

/// The standard output of a command that must succeed.
pub(crate) fn output(command: &mut Command) -> Result<Vec<u8>> {
    let program = Path::new(command.get_program()).display().to_string();
    let arguments: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
    let line = format!("{program} {}", arguments.join(" "));
    let done =
        command.stderr(Stdio::inherit()).output().context(format!("cannot run {program}"))?;
    ensure!(done.status.success(), "`{line}` failed: {}", done.status);
    Ok(done.stdout)
}

impl Tree {
    /// Unpacks a commit of this tree's repository, unless an earlier run has.
    pub fn release(&self, commit: &str) -> Result<Self> {
        let work = self.work.with_file_name(commit);
        let release = Self { root: work.join("source"), target: self.target.clone(), work };
        let (archive, unpacked) = (release.work.join("source.tar"), release.work.join("unpacked"));
        if unpacked.exists() {
            return Ok(release);
        }
        fs::create_dir_all(&release.root)?;
        output(
            Command::new("git")
                .current_dir(&self.root)
                .args(["archive", commit, "-o"])
                .arg(&archive),
        )
        .context(format!("this clone lacks release {commit}; `git fetch --unshallow` gets it"))?;
        output(Command::new("tar").current_dir(&release.root).arg("-xf").arg(&archive))?;
        fs::remove_file(archive)?;

        // With equal versions, cargo would take one tree's builds for the other's.
        let path = release.root.join("Cargo.toml");
        let manifest = fs::read_to_string(&path)?;
        let version = manifest.lines().find(|line| line.starts_with("version = \""));
        let version = version.context("the workspace has no version")?;
        let marked = format!("\n{}+{commit}\"", version.trim_end_matches('"'));
        fs::write(path, manifest.replacen(&format!("\n{version}"), &marked, 1))?;
        output(release.cargo("update").arg("--workspace"))?;
        fs::write(unpacked, "")?;
        Ok(release)
    }

    pub(crate) fn cargo(&self, command: &str) -> Command {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.current_dir(&self.root).env("CARGO_TARGET_DIR", &self.target);
        cargo.args([command, "--quiet"]);
        cargo
    }

    /// Builds the commands of these packages, and gives a folder that holds them.
    pub fn build(&self, packages: &[&str]) -> Result<PathBuf> {
        let folder = self.work.join("bin");
        fs::create_dir_all(&folder)?;
        let mut cargo = self.cargo("build");
        cargo.args(["--locked", "--bins", "--message-format=json-render-diagnostics"]);
        cargo.args(packages.iter().map(|name| format!("--package={name}")));
        for message in
            serde_json::Deserializer::from_slice(&output(&mut cargo)?).into_iter::<Value>()
        {
            let message = message?;
            if let (Some(path), Some(name)) =
                (message["executable"].as_str(), message["target"]["name"].as_str())
            {
                fs::copy(path, folder.join(name))?;
            }
        }
        Ok(folder)
    }
}
