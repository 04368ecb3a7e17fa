//! A patch or a mailbox, applied by git to a mirror of the tree.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use super::files::{Files, Scratch, matters, run};
use crate::error::{Error, Result, bail};
use crate::parse::{scratch_folder, write};

pub(super) struct Patch {
    /// Of its mail.
    pub(super) subject: Option<String>,
    text: Vec<u8>,
    /// It, or another in its mailbox, changes `include/uapi`. No other header of a kernel counts.
    is_for_kernel: bool,
}

/// The patch itself, or those of a mailbox in order.
pub(super) fn split(bytes: &[u8]) -> Result<Vec<Patch>> {
    let text = with_lf(bytes);
    if !bytes.trim_ascii_end().contains(&b'\n') && bytes.contains(&b'\r') {
        bail!("its lines end in CR alone; save it with LF or CRLF");
    }
    let head = text.split(|&byte| byte == b'\n').take_while(|line| !line.is_empty());
    if !head.into_iter().any(|line| line.starts_with(b"Subject: ")) {
        return Ok(vec![Patch::new(None, text)]);
    }
    let folder = scratch_folder()?;
    let at = |name: &str| folder.path().join(name);
    write(&at("mailbox"), &text)?;
    let count = run(git(folder.path()).args(["mailsplit", "-b", "-d9", "-o.", "mailbox"]))?;
    let mut patches = Vec::new();
    for number in 1..=String::from_utf8_lossy(&count).trim().parse().unwrap_or(0_usize) {
        let fault = |cause| Error::new(format!("mail {number}: {cause}"));
        let mail = File::open(at(&format!("{number:09}"))).map_err(fault)?;
        let head =
            run(git(folder.path()).args(["mailinfo", "-k", "message", "patch"]).stdin(mail))?;
        let head = String::from_utf8_lossy(&head);
        let subject = head.lines().find_map(|it| it.strip_prefix("Subject: ")).map(str::to_owned);
        let text = with_lf(&fs::read(at("patch")).map_err(fault)?);
        // A cover letter or a reply has none.
        patches.extend((!paths(&text).is_empty()).then(|| Patch::new(subject, text)));
    }
    if patches.is_empty() {
        bail!("no mail in it holds a patch");
    }
    let is_for_kernel = patches.iter().any(|it| it.is_for_kernel);
    Ok(patches.into_iter().map(|it| Patch { is_for_kernel, ..it }).collect())
}

impl Patch {
    fn new(subject: Option<String>, text: Vec<u8>) -> Self {
        let is_for_kernel = paths(&text).iter().any(|it| it.contains("include/uapi/"));
        Self { subject, text, is_for_kernel }
    }

    /// The tree with the patch's changes to its headers. The user's files stay as they are.
    pub(super) fn apply(&self, tree: &Files) -> Result<Files> {
        let is_kernel = tree.path.join("include/uapi").is_dir();
        let mut named = paths(&self.text);
        if named.is_empty() {
            bail!(
                "it names no file; a patch must be in the unified format, with its --- and +++ lines"
            );
        }
        named.retain(|path| matters(path, is_kernel || self.is_for_kernel));
        if named.is_empty() {
            return Ok(tree.clone());
        }
        let (base, strip, files) = locate(&named, &tree.path).ok_or_else(|| {
            Error::new(format!("{} is not in the tree, or in any of its folders", named[0]))
        })?;

        let folder = scratch_folder()?;
        let from = fs::canonicalize(&tree.path).map_err(|cause| Error::at(&tree.path, cause))?;
        // A target's asm/ is found by going up from the folder that holds linux/, by two at most.
        let levels = if from.join("linux").is_dir() { 3 } else { 1 };
        let above = from
            .ancestors()
            .take(levels)
            .take_while(|it| fs::read_dir(it).is_ok())
            .last()
            .unwrap_or(&from);
        let inner = from.strip_prefix(above).unwrap_or(Path::new(""));
        let mut real: Vec<_> = files.iter().map(|it| inner.join(base).join(it)).collect();
        real.extend(is_kernel.then(|| inner.join("include/uapi")));
        let outer = folder.path().join("files");
        mirror(above, &outer, &Vec::from_iter(real.iter().map(|it| &**it)))
            .map_err(|cause| Error::at(&tree.path, cause))?;
        let top: PathBuf = outer.join(inner).components().collect();

        write(&folder.path().join("patch"), &self.text)?;
        let mut apply = git(&top.join(base));
        apply.args(["apply", "--numstat", "--apply", "--whitespace=nowarn", &format!("-p{strip}")]);
        apply.args(files.iter().map(|it| format!("--include={}", glob::Pattern::escape(it))));
        let changed = run(apply.arg(folder.path().join("patch")))
            .map_err(|cause| self.failed_hunk(&cause).unwrap_or(cause))?;
        // git passes over a file whose name it reads otherwise, without a word.
        if changed.is_empty() {
            bail!(
                "git finds no change to {} in it; has a mailer added spaces to its lines?",
                files[0]
            );
        }

        let shown = |name: fn(&Scratch) -> &String| match &tree.scratch {
            Some(it) => (tree.path.join("").to_string_lossy())
                .replace(&format!("{}/", it.top.display()), name(it)),
            None => tree.path.join("").to_string_lossy().trim_start_matches("./").to_owned(),
        };
        let (in_messages, in_findings) = (shown(|it| &it.in_messages), shown(|it| &it.in_findings));
        let (path, _base) = (top.clone(), tree.scratch.clone());
        let scratch = Scratch { _folder: folder, top, in_messages, in_findings, _base };
        Ok(Files { path, scratch: Some(Rc::new(scratch)) })
    }

    /// git names only the line at which the hunk should have started.
    fn failed_hunk(&self, cause: &Error) -> Option<Error> {
        let cause = cause.to_string();
        let (file, line) =
            cause.split_once("patch failed: ")?.1.lines().next()?.rsplit_once(':')?;
        let text = String::from_utf8_lossy(&self.text);
        let lines = text.lines().skip_while(|it| !it.starts_with("--- ") || !it.contains(file));
        let mut hunks = (1..).zip(lines.filter(|it| it.starts_with("@@ -")));
        let (number, hunk) =
            hunks.find(|(_, it)| it[4..].split([',', ' ']).next() == Some(line))?;
        let hunk = hunk.replace(char::is_control, " ");
        Some(Error::new(format!("hunk {number} of {file} does not apply: {hunk}")))
    }
}

/// git in a folder that it must not take for part of a repository.
fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command
        .current_dir(folder)
        .env("GIT_DIR", "/dev/null")
        .env_remove("GIT_WORK_TREE")
        .env("LC_ALL", "C");
    command
}

fn with_lf(bytes: &[u8]) -> Vec<u8> {
    let lines = bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(bytes)
        .split_inclusive(|&it| it == b'\n');
    lines
        .flat_map(|line| {
            [
                line.strip_suffix(b"\n").map_or(line, |it| it.strip_suffix(b"\r").unwrap_or(it)),
                b"\n",
            ]
        })
        .flatten()
        .copied()
        .collect()
}

/// The files that a patch names, each with the prefix that its author's diff gave it.
fn paths(text: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.lines().collect();
    let mut paths = Vec::new();
    for pair in lines.windows(2) {
        let after = |old, new| pair[0].strip_prefix(old).zip(pair[1].strip_prefix(new));
        if let Some((old, new)) = after("--- ", "+++ ") {
            paths.extend([old, new].map(|it| {
                it.split('\t').next().unwrap_or(it).trim_end().trim_matches('"').to_owned()
            }));
        } else if let Some((old, new)) =
            after("rename from ", "rename to ").or(after("copy from ", "copy to "))
        {
            paths.extend([format!("a/{old}"), format!("b/{new}")]);
        }
    }
    paths.retain(|path| path != "/dev/null");
    paths
}

/// The folder of the tree that the patch is for, how many parts of its paths to drop, and the rests.
fn locate<'a>(paths: &'a [String], tree: &Path) -> Option<(&'static str, usize, Vec<&'a str>)> {
    let ways =
        ["", "usr/include"].into_iter().flat_map(|base| [1, 0, 2, 3].map(|strip| (base, strip)));
    let placed = ways.filter_map(|(base, strip)| {
        let rest = |path: &'a String| {
            let rest = path.splitn(strip + 1, '/').nth(strip)?;
            let dropped = &path[..path.len() - rest.len()];
            // A patch to the kernel also fits its installed headers.
            let is_prefix =
                strip < 2 || dropped.ends_with("uapi/") || dropped.ends_with("usr/include/");
            let is_inside =
                Path::new(rest).components().all(|it| matches!(it, Component::Normal(_)));
            (is_prefix && is_inside).then_some(rest)
        };
        Some((base, strip, paths.iter().map(rest).collect::<Option<Vec<_>>>()?))
    });
    let placed: Vec<_> = placed.collect();
    let has = |base: &str, path: &str| tree.join(base).join(path).exists();
    let has_folder =
        |base, path: &&str| path.split_once('/').is_some_and(|(folder, _)| has(base, folder));
    (placed.iter().find(|(base, _, files)| files.iter().any(|it| has(base, it))))
        .or_else(|| {
            placed.iter().find(|(base, _, files)| files.iter().all(|it| has_folder(base, it)))
        })
        .cloned()
}

/// Fills `to` with links to what is in `from`, but with copies of the files of `real`, in real folders.
fn mirror(from: &Path, to: &Path, real: &[&Path]) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let (name, original) = entry.map(|it| (it.file_name(), it.path()))?;
        let below: Vec<_> = real.iter().filter_map(|it| it.strip_prefix(&name).ok()).collect();
        if below.is_empty() {
            // Not a link to a link: a long series would make too long a chain.
            let earlier = fs::read_link(&original).ok().filter(|it| it.is_absolute());
            symlink(earlier.unwrap_or(original), to.join(name))?;
        } else if original.is_dir() {
            mirror(&original, &to.join(name), &below)?;
        } else {
            fs::write(to.join(name), with_lf(&fs::read(original)?))?;
        }
    }
    Ok(())
}
