//! A kernel's BTF, as pahole writes it.

use crate::common::{Scratch, assert_contains, run};

const TYPES: &str = "enum mode { MODE_A = -1, MODE_B };\nenum { WIDE = 1ULL << 40 };\ntypedef struct { long a; } word_t;
    struct s { /*$*/ __be32 key; union { __u8 bytes[2][4]; __u64 all; }; __u32 low:3, high:29; enum mode mode;
    word_t word; const char *name; struct hidden *hidden; int (*call)(void *, ...); __u32 tail[]; };";

fn kernel() -> Scratch {
    let scratch = Scratch::new();
    scratch.tree("same", &format!("{}\nstruct unused {{ int a; }};\n#define M 1", TYPES));
    scratch.tree("changed", &TYPES.replace("/*$*/", "__u64 planted;").replace("-1", "-2"));
    scratch.write(
        "k.c",
        format!(
            "#include <linux/types.h>\n{TYPES}\nstruct s s; struct inside {{ int a; }} inside;"
        ),
    );
    run(&mut scratch.command(
        "gcc",
        &["-c", "-g", "-fno-eliminate-unused-debug-types", "k.c", "-o", "vmlinux"],
    ))
    .succeeds();
    run(&mut scratch.command("pahole", &["--btf_encode_detached=raw", "vmlinux"])).succeeds();
    scratch
}

#[test]
fn the_types_that_both_sides_have_are_compared() {
    let scratch = kernel();
    scratch.abi_gen(&["diff", "vmlinux", "same"]).is_refused(&["vmlinux: has no section .BTF"]);
    run(&mut scratch.command("objcopy", &["--add-section", ".BTF=raw", "vmlinux"])).succeeds();
    scratch.abi_gen(&["snapshot", "raw", "-o", "raw.abi"]).succeeds();
    for btf in ["raw", "vmlinux", "raw.abi"] {
        assert_eq!(scratch.findings(&["diff", btf, "same"]), [""; 0]);
        assert_eq!(scratch.findings(&["diff", "same", btf]), [""; 0]);
        let found = scratch.findings(&["diff", btf, "changed"]);
        assert_eq!(
            found,
            ["constant-changed MODE_A", "constant-changed MODE_B", "field-moved s.key"]
        );
    }
    assert_contains(
        &scratch.abi_gen(&["diff", "raw", "same"]).succeeds(),
        &["raw is BTF for x86_64", "no macros", "3 types"],
    );
    scratch.abi_gen(&["diff", "raw", "same", "--target", "s390x"]).is_refused(&["not for s390x"]);
    scratch.tree("other", "struct other { int a; };");
    scratch.abi_gen(&["diff", "raw", "other"]).is_refused(&["no type in common"]);
}

#[test]
fn damaged_btf_is_refused_or_read_but_never_crashes() {
    let scratch = kernel();
    let (whole, mut random) =
        (std::fs::read(scratch.path("raw")).unwrap(), fastrand::Rng::with_seed(1));
    scratch
        .write("cut", &whole[..whole.len() / 2])
        .abi_gen(&["show", "cut"])
        .is_refused(&["damaged BTF"]);
    for _ in 0..300 {
        let mut bytes = whole.clone();
        bytes[random.usize(2..whole.len())] = random.u8(..);
        let loaded = abi_gen::Source::new(scratch.write("bad", bytes).path("bad")).load();
        assert!(loaded.err().is_none_or(|cause| cause.to_string().contains("bad: ")));
    }
}
