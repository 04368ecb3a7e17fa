//! Headers as users have them.

use std::os::unix::fs::symlink;

use crate::INCLUDES;
use crate::common::{Scratch, run};

const OLD: &str = "#define CAP \\\n (1 << 4)\nstruct s { __u32 a;\n__u32 b; };";
const NEW: &str = "#define CAP \\\n (1 << 4)\nstruct s { __u32 a;\n__u32 c; __u32 b; };";
const MOVED: [&str; 1] = ["field-moved s.b"];

#[test]
fn every_layout_of_a_tree_gives_the_same_findings() {
    let scratch = Scratch::new();
    scratch.tree("old", OLD).abi_gen(&["snapshot", "old", "-o", "old.abi"]).succeeds();
    scratch
        .tree("my trees/new", NEW)
        .tree("installed/usr/include", NEW)
        .tree("prefix/include", NEW);
    scratch.write("patched.h", format!("{INCLUDES}{NEW}"));
    scratch
        .write("my trees/new/rdma/._case-abi.h", [0, 5])
        .write("my trees/new/rdma/case-abi.h.orig", "junk");
    symlink("my trees/new", scratch.path("link")).unwrap();
    symlink(".", scratch.path("my trees/new/rdma/loop")).unwrap();
    scratch.write("linked/rdma/README", "");
    symlink("../../patched.h", scratch.path("linked/rdma/case-abi.h")).unwrap();

    let trees = ["my trees/new", "my trees/new/rdma/", "link", "linked", "installed", "prefix"];
    for new in trees.into_iter().chain(["link/rdma/case-abi.h", "patched.h"]) {
        assert_eq!(
            scratch.findings(&["diff", "old.abi", new, "--target", "x86_64"]),
            MOVED,
            "{new}"
        );
    }
}

#[test]
fn line_endings_and_encodings_change_nothing() {
    let scratch = Scratch::new();
    scratch.tree("plain", OLD);
    let text = format!("{INCLUDES}{OLD}").replace('\n', "\r\n");
    scratch.write(
        "saved/rdma/case-abi.h",
        [b"\xef\xbb\xbf/* \xa9 M\xfcller */", text.as_bytes()].concat(),
    );
    let snapshot = |tree| scratch.abi_gen(&["snapshot", tree]).succeeds();
    assert_eq!(snapshot("saved"), snapshot("plain"));
}

#[test]
fn a_single_header_is_compared_with_its_namesake_alone() {
    let findings = Scratch::new().findings(&["diff", "6.1", "/usr/include/rdma/mlx4-abi.h"]);
    assert!(findings.iter().all(|it| it.to_lowercase().contains("mlx4")), "{findings:?}");
}

#[test]
fn a_tree_with_both_families_is_read_as_the_one_that_it_is_compared_with() {
    let scratch = Scratch::new();
    scratch
        .abi_gen(&["snapshot", "/usr/include", "--only", "rdma-core", "-o", "verbs.abi"])
        .succeeds();
    for [old, new] in [["verbs.abi", "/usr/include"], ["/usr/include", "verbs.abi"]] {
        assert_eq!(scratch.findings(&["diff", old, new, "--target", "x86_64"]), [""; 0]);
    }
}

#[test]
fn a_flat_asm_folder_serves_only_its_own_target() {
    let scratch = Scratch::new();
    scratch
        .tree("tree", "#define CALL _IO(1, 2)")
        .write("tree/asm/ldt.h", "")
        .write("tree/asm-generic/ioctl.h", "");
    scratch.write("tree/asm/ioctl.h", "#define _IO(a, b) 7");
    let value = |target| {
        scratch.json(&["show", "tree", "CALL", "--target", target])["constants"][0]["value"].take()
    };
    assert_eq!([value("i686"), value("ppc64le")], [7, 0x2000_0102]);
}

#[test]
fn an_unbuilt_kernel_gets_the_asm_headers_that_its_build_would_generate() {
    let scratch = Scratch::new();
    scratch.tree("include/uapi", "#include <asm/byteorder.h>\n#define ARCH OWN");
    scratch.write("include/uapi/asm-generic/swab.h", "");
    let own = "#include <asm/swab.h>\n#include <asm/bitsperlong.h>\n#define OWN __BITS_PER_LONG";
    scratch.write("arch/arm64/include/uapi/asm/byteorder.h", own);
    let listing = scratch.json(&["show", ".", "ARCH", "--target", "aarch64"]);
    assert_eq!(listing["constants"][0]["value"], 64);
}

fn kernel_tree(scratch: &Scratch, code: &str) {
    let annotated = "#include <linux/compiler.h>\nstruct user { __u8 __user *p; } __packed;";
    scratch.tree("include/uapi", &format!("{code}\n{annotated}"));
    scratch.write("include/rdma/ib_verbs.h", "#error not the ABI");
}

#[test]
fn a_patch_is_checked_against_git() {
    let scratch = Scratch::new();
    let git = |arguments: &[&str]| scratch.git(arguments);
    scratch.abi_gen(&["lint", "git:HEAD"]).is_refused(&["git:HEAD", "not a git repository"]);
    kernel_tree(&scratch, OLD);
    git(&["init"]);
    git(&["add", "."]);
    git(&["commit", "-m", "Start"]);
    kernel_tree(&scratch, NEW);
    let status = git(&["status", "--short"]);

    assert_eq!(scratch.findings(&["diff", "git:HEAD", "."]), MOVED);
    assert_eq!(git(&["status", "--short"]), status);
    let mut from_below = scratch.abi_gen_command(&["diff", "git:HEAD", ".", "--target", "x86_64"]);
    assert_eq!(run(from_below.current_dir(scratch.path("include/uapi/rdma"))).code, 1);

    git(&["commit", "-am", "Move"]);
    for new in [".", "git:HEAD", "git:HEAD:include/uapi/rdma/case-abi.h"] {
        let finding =
            &scratch.json(&["diff", "git:HEAD~", new, "--target", "x86_64"])["findings"][0];
        assert_eq!(
            (&finding["file"], &finding["line"]),
            (&"include/uapi/rdma/case-abi.h".into(), &7.into())
        );
    }
    scratch.abi_gen(&["diff", "git:nowhere", "."]).is_refused(&["git:nowhere"]);
}
