//! Headers that do not compile together, or alone.

use crate::common::{Scratch, assert_contains, list, named};

/// The findings on x86_64 between trees in which `$` is 1 and 2.
fn findings(headers: &[(&str, &str)]) -> Vec<String> {
    let scratch = Scratch::new();
    for (name, code) in headers {
        scratch.write(&format!("old/{name}"), code.replace('$', "1"));
        scratch.write(&format!("new/{name}"), code.replace('$', "2"));
    }
    // A snapshot has every header compiled, and two trees only those that a change can reach.
    scratch.abi_gen(&["snapshot", "old", "--headers", "**", "-o", "old.abi"]).succeeds();
    let [found, of_all] = ["old", "old.abi"].map(|old| {
        let report = scratch.json(&["diff", old, "new", "--headers", "**", "--target", "x86_64"]);
        assert_eq!(list(&report["headers"]["not_compiled"]), &[] as &[serde_json::Value]);
        let describe = |it: &serde_json::Value| {
            format!("{} {} {}", it["header"], it["rule"], it["item"]).replace('"', "")
        };
        Vec::from_iter(list(&report["findings"]).iter().map(describe))
    });
    assert_eq!(found, of_all);
    found
}

#[test]
fn headers_that_clash_are_each_judged() {
    let clashing = "#define LIMIT 7\nenum { ON };\nstruct lock { char a; };";
    let changed = "#define LIMIT $\nenum { ON };\nstruct lock { int a[$]; int b; };";
    assert_eq!(
        findings(&[("linux/a.h", clashing), ("linux/b.h", changed), ("linux/c.h", clashing)]),
        [
            "linux/b.h constant-changed LIMIT",
            "linux/b.h field-moved lock.b",
            "linux/b.h field-resized lock.a"
        ]
    );
}

#[test]
fn one_headers_macros_and_packing_do_not_reach_another() {
    let victim = "#ifndef WIDE\n#define ID $\n#endif\nstruct s { char a; int b; };\n#define SIZE (sizeof(struct s) * $ / 16)";
    assert_eq!(
        findings(&[
            ("linux/a.h", "#define WIDE $"),
            ("linux/b.h", "#pragma pack($)"),
            ("linux/c.h", victim)
        ]),
        [
            "linux/a.h constant-changed WIDE",
            "linux/c.h constant-changed ID",
            "linux/c.h constant-changed SIZE"
        ]
    );
}

#[test]
fn a_header_is_read_after_those_that_it_forgot() {
    let forgetful =
        "struct s { name_t name; struct timeval when; };\n#define GET _IOR(1, 2, struct arg)";
    assert_eq!(
        findings(&[
            ("linux/a.h", forgetful),
            ("linux/name.h", "typedef char name_t[8 * $];"),
            ("linux/z.h", "struct arg { int a; };"),
        ])[..2],
        ["linux/a.h field-moved s.when", "linux/a.h field-resized s.name"]
    );
}

#[test]
fn a_header_gets_the_macros_of_the_one_that_includes_it() {
    let found = findings(&[
        ("linux/bus.h", "#define BUS_ID(n) ((n) << 8)\n#include <linux/bus_ids.h>"),
        ("linux/bus_ids.h", "#define BUS_CARD BUS_ID($)"),
    ]);
    assert_eq!(found, ["linux/bus_ids.h constant-changed BUS_CARD"]);
}

#[test]
fn a_header_that_refuses_to_be_included_is_read_through_its_includer() {
    let inner = "#ifndef OUTER\n#error not directly\n#endif\n#define KEY $";
    assert_eq!(
        findings(&[
            ("linux/inner.h", inner),
            ("linux/outer.h", "#define OUTER\n#include <linux/inner.h>")
        ]),
        ["linux/inner.h constant-changed KEY"]
    );
}

#[test]
fn a_copied_guard_is_a_fault() {
    let scratch = Scratch::new();
    scratch
        .write("linux/a.h", "#ifndef A\n#define A\nint a(void);\n#endif")
        .write("linux/ok.h", "");
    scratch.write("linux/b.h", "#ifndef A\n#define A\n#include <linux/a.h>\n#endif");
    let report = scratch.abi_gen(&["lint", ".", "--headers", "**"]).succeeds();
    assert_contains(&report, &["linux/b.h: it has the same include guard as linux/a.h"]);
}

#[test]
fn each_target_of_an_unbuilt_kernel_has_its_own_asm() {
    let scratch = Scratch::new();
    for (side, value) in [("old", 1), ("new", 2)] {
        let write = |path: &str, text: &str| _ = scratch.write(&format!("{side}/{path}"), text);
        write("include/uapi/linux/mman.h", "#include <asm/mman.h>\n#define OURS MAP_OWN");
        write("include/uapi/asm-generic/Kbuild", "mandatory-y += mman.h\nmandatory-y += poll.h\n");
        write("include/uapi/asm-generic/mman.h", "#ifndef MAP_OWN\n#define MAP_OWN 9\n#endif");
        write("include/uapi/asm-generic/poll.h", &format!("#define POLL_ID {value}"));
        write("arch/x86/include/uapi/asm/ldt.h", "");
        write(
            "arch/s390/include/uapi/asm/mman.h",
            &format!("#define MAP_OWN {value}\n#include <asm-generic/mman.h>"),
        );
    }
    let report =
        scratch.json(&["diff", "old", "new", "--headers", "**", "--target", "x86_64,s390x"]);
    let describe =
        |it: &serde_json::Value| format!("{} {}", it["file"], it["targets"]).replace('"', "");
    assert_eq!(
        Vec::from_iter(list(&report["findings"]).iter().map(describe)),
        [
            "new/include/uapi/asm-generic/poll.h [x86_64,s390x]",
            "new/arch/s390/include/uapi/asm/mman.h [s390x]",
            "new/include/uapi/linux/mman.h [s390x]"
        ]
    );
}

#[test]
fn only_what_a_change_can_reach_is_compiled() {
    let scratch = Scratch::new();
    for (side, value) in [("old", 1), ("new", 2)] {
        scratch.write(&format!("{side}/linux/a.h"), format!("#define A {value}"));
        scratch
            .write(&format!("{side}/linux/b.h"), "#include <linux/a.h>")
            .write(&format!("{side}/linux/c.h"), "");
    }
    let headers = scratch.json(&["diff", "old", "new", "--headers", "**"])["headers"].take();
    assert_eq!([&headers["compared"], &headers["unaffected"]], [3, 1]);
}

#[test]
fn a_single_header_of_the_system_finds_its_tree() {
    let listing = Scratch::new().json(&["show", "/usr/include/linux/io_uring.h"]);
    assert_eq!(named(&listing["structs"], "io_uring_sqe")["size"], 64);
    let report = Scratch::new().json(&[
        "diff",
        "/usr/include",
        "/usr/include/linux/io_uring.h",
        "--target",
        "x86_64",
    ]);
    assert_eq!((&report["headers"]["compared"], list(&report["findings"]).len()), (&1.into(), 0));
}

/// One reading has its types from bindgen, and the other from libclang.
#[test]
fn a_survey_agrees_with_the_strict_reading() {
    let scratch = Scratch::new();
    for (header, name) in
        [("rdma/ib_user_verbs.h", "ib_uverbs_wc"), ("infiniband/verbs.h", "ibv_context_ops")]
    {
        let strict = scratch.json(&["show", &format!("/usr/include/{header}")]);
        named(&strict["structs"], name);
        assert_eq!(strict, scratch.json(&["show", "/usr/include", "--headers", header]));
    }
}
