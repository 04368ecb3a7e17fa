//! `-I`, `-D`, `--include` and `--keep`.

use crate::common::{Scratch, list, named};

#[test]
fn a_header_is_compiled_with_the_users_flags() {
    let scratch = Scratch::new();
    let code = "#include <extra.h>\n#define SUM (EXTRA + GIVEN + ONE + BIT(4) + TWICE(50))";
    scratch.tree("tree", code).write("my folder/extra.h", "#define EXTRA 1000");
    scratch.write("bits.h", "#define BIT(n) (1 << (n))");
    let flags =
        ["-I", "my folder", "-DGIVEN=200", "-D", "ONE", "-DTWICE(x)=2*x", "--include", "bits.h"];
    for choice in [&[][..], &["--headers", "**"]] {
        let listing = scratch.json(&[&["show", "tree"], &flags[..], choice].concat());
        assert_eq!(list(&listing["constants"]).len(), 1);
        assert_eq!(named(&listing["constants"], "SUM")["value"], 1317);
    }
}

#[test]
fn a_flag_that_cannot_act_is_refused() {
    let scratch = Scratch::new();
    scratch.tree("tree", "struct s { int a; };");
    let refused = |arguments: &[&str], cause| scratch.abi_gen(arguments).is_refused(&[cause]);
    refused(&["show", "tree", "-I", "nowhere"], "-I nowhere: No such file");
    refused(&["show", "tree", "--include", "tree"], "--include tree: is a folder");
    refused(&["show", "tree", "-D", "1=2"], "NAME=VALUE");
    refused(&["show", "tree", "--keep", "s,t"], "--keep t matches nothing");
    refused(&["show", "tree", "--headers", "linux/*.h"], "--headers linux/*.h matches nothing");
    refused(&["show", "tree", "--exclude", "rdma/x.h"], "--exclude rdma/x.h matches nothing");
    refused(&["diff", "6.1", "6.12", "-DA"], "no source here has any");
    refused(&["report", "-DA"], "need sources");
}

#[test]
fn an_excerpt_tolerates_errors_only_outside_what_is_kept() {
    let scratch = Scratch::new();
    scratch.write("all.h", "#include <driver.h>").write(
        "kernel/driver.h",
        "#include <linux/mutex.h>\nstruct inner { __be16 id; };\nstruct hw_entry { struct inner in; };\n\
         struct state { struct mutex lock; };\nenum { HW_ON = 3 };\nenum { OTHER };",
    );
    let listing = scratch.json(&["show", "all.h", "-I", "kernel", "--keep", "hw_*,HW_*"]);
    let names =
        |kind: &str| Vec::from_iter(list(&listing[kind]).iter().map(|it| it["name"].clone()));
    assert_eq!(names("structs"), ["inner", "hw_entry"]);
    assert_eq!(names("constants"), ["HW_ON"]);
    scratch
        .abi_gen(&["show", "all.h", "-I", "kernel", "--keep", "state"])
        .is_refused(&["driver.h:4", "mutex"]);
}
