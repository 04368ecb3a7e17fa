//! Patches, mailboxes, ranges of commits and packages.

use std::os::unix::fs::symlink;

use crate::common::{Scratch, assert_contains, list, run, text};

const HEADER: &str = "include/uapi/linux/ring.h";
const SUBJECT: &str = "ring: <b>add</b> [x](y) @z caf\u{e9}";

fn header(member: &str, id: u32) -> String {
    format!(
        "struct ring {{\n{member}\tint size;\n}};\n{}#define RING_ID {id}\n",
        "/* = */\n".repeat(9)
    )
}

/// A kernel with the tag `base` and three commits: a break, no header, and another break.
fn repository() -> Scratch {
    let scratch = Scratch::new();
    scratch.git(&["init"]);
    let commit = |path, text: &str, subject| {
        scratch.write(path, text).git(&["add", "."]);
        scratch.git(&["commit", "-m", subject]);
    };
    scratch.write("include/uapi/linux/other.h", "#define OTHER 1\n");
    commit(HEADER, &header("", 1), "Start");
    scratch.git(&["tag", "base"]);
    commit(HEADER, &header("\tint planted;\n", 1), SUBJECT);
    commit("include/linux/ring.h", "private\n", "Change the inside");
    commit(HEADER, &header("\tint planted;\n", 2), "Renumber");
    scratch
}

/// `ITEM COMMIT` for each finding.
fn blame(scratch: &Scratch, sources: &[&str]) -> Vec<String> {
    let report =
        scratch.json(&[&["diff", "--headers", "**", "--target", "x86_64"], sources].concat());
    let describe = |it: &serde_json::Value| {
        format!("{} {}", text(&it["item"]), it["commit"].as_str().unwrap_or("-"))
    };
    list(&report["findings"]).iter().map(describe).collect()
}

#[test]
fn each_finding_of_a_range_is_laid_at_its_commit() {
    let scratch = repository();
    let commit =
        |revision| scratch.git(&["log", "-1", "--format=%h %s", revision]).trim().to_owned();
    assert_eq!(
        blame(&scratch, &["git:base.."]),
        [format!("ring.size {}", commit("HEAD~2")), format!("RING_ID {}", commit("HEAD"))]
    );

    let markdown = scratch
        .abi_gen(&["diff", "git:base..HEAD", "--headers", "**", "--format", "markdown"])
        .stdout;
    let outside_code: String = markdown.split('`').step_by(2).collect();
    assert!(
        markdown.contains("[x](y)") && !markdown.contains("<b>") && !outside_code.contains('@'),
        "{markdown}"
    );
    scratch.abi_gen(&["diff", "git:HEAD"]).is_refused(&["no range"]);
}

#[test]
fn a_patch_applies_however_it_was_saved() {
    let scratch = repository();
    let (patch, mailbox) = (
        scratch.git(&["diff", "base"]),
        scratch.git(&["format-patch", "--stdout", "--cover-letter", "base"]),
    );
    scratch.git(&["checkout", "base"]);
    let mail = |encoding: &str, body: &str| {
        format!(
            "From: a@example.org\nSubject: All\nContent-Transfer-Encoding: {encoding}\n\n{body}"
        )
    };
    let base64 =
        run(&mut scratch.write("body", patch.replace('\n', "\r\n")).command("base64", &["body"]))
            .succeeds();
    for (saved, commit) in [
        (patch.clone(), "-"),
        (format!("\u{feff}{}", patch.replace('\n', "\r\n")), "-"),
        (patch.trim_end().to_owned(), "-"),
        (mail("base64", &base64), "All"),
        (
            mail("quoted-printable", &patch.replace('=', "=3D").replace("planted", "plan=\nted")),
            "All",
        ),
    ] {
        scratch.write("my patch", &saved);
        assert_eq!(
            blame(&scratch, &[".", "my patch"]),
            [format!("ring.size {commit}"), format!("RING_ID {commit}")],
            "{saved}"
        );
    }
    scratch.write("mbox", mailbox.replace('\n', "\r\n"));
    for tree in ["git:base", "include/uapi"] {
        assert_eq!(
            blame(&scratch, &[tree, "mbox"]),
            [format!("ring.size [PATCH 1/3] {SUBJECT}"), "RING_ID [PATCH 3/3] Renumber".to_owned()]
        );
    }
    assert_eq!(scratch.read(HEADER), header("", 1));
    assert_eq!(
        scratch.json(&["diff", ".", "mbox", "--headers", "**"])["findings"][0]["file"],
        HEADER
    );
}

#[test]
fn a_patch_that_does_not_apply_names_its_hunk() {
    let scratch = repository();
    scratch.write("p", scratch.git(&["diff", "base"])).write(HEADER, header("", 5));
    scratch
        .abi_gen(&["diff", ".", "p", "--headers", "**"])
        .is_refused(&["p: hunk 2 of include/uapi/linux/ring.h does not apply: @@ -10"]);
    scratch.abi_gen(&["diff", "6.1", "p"]).is_refused(&["applies to a folder"]);
    scratch.abi_gen(&["lint", "p"]).is_refused(&["needs a tree"]);
    scratch.write("p", "--- a/../include/uapi/x.h\n+++ b/../include/uapi/x.h\n@@ -0,0 +1 @@\n+x\n");
    scratch.abi_gen(&["diff", ".", "p", "--headers", "**"]).is_refused(&["is not in the tree"]);
}

#[test]
fn a_mangled_patch_is_never_taken_for_one_that_changes_nothing() {
    let scratch = repository();
    let patch = scratch.git(&["diff", "base"]);
    scratch.git(&["checkout", "base"]);
    for (saved, cause) in [
        (patch.replace('\n', "  \n"), "p: "),
        (patch.replace('\n', "\r"), "end in CR alone"),
        (String::new(), "is empty"),
    ] {
        scratch.write("p", saved);
        scratch.abi_gen(&["diff", ".", "p", "--headers", "**"]).is_refused(&[cause]);
    }
}

#[test]
fn a_patch_may_add_a_header_and_never_writes_through_a_link() {
    let scratch = repository();
    scratch.write("real.h", "#define L 1\n");
    symlink(scratch.path("real.h"), scratch.path("include/uapi/linux/link.h")).unwrap();
    let patch = "--- /dev/null\n+++ b/include/uapi/new/a.h\n@@ -0,0 +1 @@\n+#define A 1\n\
        --- a/include/uapi/linux/link.h\n+++ b/include/uapi/linux/link.h\n@@ -1 +1 @@\n-#define L 1\n+#define L 2\n";
    assert_eq!(blame(scratch.write("p", patch), &[".", "p"]), ["L -", "A -"]);
    assert!(scratch.read("real.h").contains('1') && !scratch.path("include/uapi/new").exists());
}

#[test]
fn a_patched_tree_keeps_the_asm_that_lies_beside_it() {
    let scratch = repository();
    scratch
        .write("include/uapi/asm-generic/a.h", "")
        .write("arch/x86/include/uapi/asm/own.h", "#define OWN 1");
    scratch.write("p", scratch.git(&["diff", "HEAD", "HEAD~"]));
    assert_eq!(blame(&scratch, &["include/uapi", "p"]), ["RING_ID -"]);
}

#[test]
fn a_missing_parent_comes_with_its_cure() {
    let scratch = repository();
    scratch
        .abi_gen(&["diff", "git:base^", "."])
        .is_refused(&["no such ancestor", "abi-gen lint git:base"]);
    scratch.git(&[
        "clone",
        "--depth=1",
        &format!("file://{}", scratch.path("").display()),
        "shallow",
    ]);
    for sources in [&["diff", "git:HEAD^", "."][..], &["diff", "git:HEAD^..HEAD"]] {
        run(scratch.abi_gen_command(sources).current_dir(scratch.path("shallow")))
            .is_refused(&["shallow", "fetch-depth"]);
    }
}

#[test]
fn sarif_has_the_repositorys_paths_from_any_folder() {
    let scratch = repository();
    let mut diff =
        scratch.abi_gen_command(&["diff", "git:base", ".", "--headers", "**", "--format", "sarif"]);
    assert_contains(
        &run(diff.current_dir(scratch.path("include/uapi"))).stdout,
        &[&format!(r#""uri": "{HEADER}""#)],
    );
}

#[test]
fn a_package_of_headers_is_a_source() {
    let scratch = Scratch::new();
    scratch.write("deb/usr/include/linux/ring.h", header("", 1)).write("ring.h", header("", 2));
    scratch.write(
        "deb/DEBIAN/control",
        "Package: headers\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n",
    );
    run(&mut scratch.command("dpkg-deb", &["--build", "deb", "old.deb"])).succeeds();
    let top = scratch.path("").display().to_string();
    scratch.write(
        "spec",
        format!(
            "Name: headers\nVersion: 2\nRelease: 1\nSummary: none\nLicense: MIT\nBuildArch: noarch\n%description\n\
             %install\ninstall -D {top}/ring.h %{{buildroot}}/usr/include/linux/ring.h\n%files\n/usr/include\n"
        ),
    );
    run(&mut scratch.command("rpmbuild", &["-bb", "--define", &format!("_topdir {top}"), "spec"]))
        .succeeds();
    assert_eq!(blame(&scratch, &["old.deb", "RPMS/noarch/headers-2-1.noarch.rpm"]), ["RING_ID -"]);

    scratch.write("cut.deb", &std::fs::read(scratch.path("old.deb")).unwrap()[..200]);
    scratch
        .abi_gen(&["lint", "cut.deb"])
        .is_refused(&["cut.deb: cannot be unpacked with dpkg-deb"]);
}
