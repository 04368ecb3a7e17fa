//! Headers that are refused, with exit 2 and the cause.

use crate::common::{Scratch, run};

fn assert_refused(code: &str, causes: &[&str]) {
    let scratch = Scratch::new();
    scratch.tree("tree", code).write("tree/rdma/good.h", "struct good { int a; };");
    scratch.abi_gen(&["snapshot", "tree", "-o", "out.abi"]).is_refused(causes);
    assert!(!scratch.path("out.abi").exists());
}

#[test]
fn one_header_that_does_not_parse_fails_the_tree() {
    assert_refused(
        "struct s { __u33 a; };",
        &["tree/rdma/case-abi.h:4:12: error: unknown type name '__u33'"],
    );
    assert_refused("#ifdef __s390x__\n#error no\n#endif", &["case-abi.h:5", "(on s390x)"]);
    assert_refused("struct s { int a;", &["tree/rdma/case-abi.h:4:"]);
    assert_refused(
        "<<<<<<< HEAD\nint a;\n=======\nint b;\n>>>>>>> theirs",
        &["case-abi.h:4", "conflict"],
    );
    assert_refused("s\0t\0r\0", &["case-abi.h", "UTF-16"]);
}

#[test]
fn what_is_not_understood_is_an_error() {
    assert_refused("struct s { _Complex float a; };", &["case-abi.h:4", "`s`"]);
    assert_refused("struct s { int a$b; };", &["case-abi.h:4", "`s`"]);
}

#[test]
fn a_copied_include_guard_does_not_hide_a_header() {
    let (scratch, guarded) = (Scratch::new(), "#ifndef A_H\n#define A_H\n#endif\n");
    scratch.write("rdma/a.h", guarded).write("rdma/b.h", guarded);
    scratch.abi_gen(&["lint", "."]).is_refused(&["b.h: has the same include guard as ./rdma/a.h"]);
}

#[test]
fn the_hosts_headers_never_leak_in() {
    assert_refused("#include <linux/netlink.h>", &["'linux/netlink.h' file not found"]);
    let scratch = Scratch::new();
    scratch.tree("tree", "#include <extra.h>").write("host/extra.h", "");
    let outcome =
        run(scratch.abi_gen_command(&["lint", "tree"]).env("CPATH", scratch.path("host")));
    outcome.is_refused(&["host/extra.h, which is outside the tree"]);
}

#[test]
fn limits_are_named() {
    let nested = format!("{}int a;{}", "struct { ".repeat(100), " } x;".repeat(100));
    assert_refused(&format!("struct s {{ {nested} }};"), &["limit of 64 levels"]);
    assert_refused(&format!("struct s {{ int {}p; }};", "*".repeat(100)), &["limit of 64 levels"]);

    let chain = |links: usize, members| {
        let link = |n| format!("struct s{} {{ struct s{n} {members}; }};\n", n + 1);
        format!("struct s0 {{ char a; }};\n{}", (0..links).map(link).collect::<String>())
    };
    assert_refused(&chain(20_000, "a"), &["limit of 64 levels"]);
    assert_refused(&chain(28, "a, b"), &["limit of 32768"]);
    assert_refused("struct s { char a[1ULL << 33]; };", &["limit of 4294967296 bytes"]);
    assert_refused(&" ".repeat(9 << 20), &["limit of 8 MiB"]);
}

#[test]
fn input_that_would_overwhelm_clang_is_stopped() {
    let doubling: String = (0..60).map(|n| format!("#define M{} (M{n} + M{n})\n", n + 1)).collect();
    assert_refused(
        &format!("#define M0 1\n{doubling}enum {{ A = M60 }};"),
        &["expands to more than the limit"],
    );
    assert_refused(&format!("enum {{ A = {}1 }};", "~".repeat(1 << 20)), &["nests too deeply"]);
}
