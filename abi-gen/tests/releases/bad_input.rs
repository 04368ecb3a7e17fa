//! Input that is refused with exit 2, its cause, and no file left behind.

use crate::common::{Scratch, run};

fn snapshot() -> &'static str {
    abi_gen::find_release("rhel6.9").unwrap().snapshot
}

#[test]
fn an_unknown_name_lists_the_known_ones() {
    let scratch = Scratch::new();
    scratch.abi_gen(&["show", "6.14"]).is_refused(&["`6.14`", "6.13, 6.19", "rdma-core-65"]);
    scratch.abi_gen(&["show", "7.2", "--target", "mips"]).is_refused(&["mips", "ppc64le"]);
    scratch.abi_gen(&["show", "7.2", "mlx4_ib_create"]).is_refused(&["mlx4_ib_create_qp"]);
    scratch.abi_gen(&["history", "no_such_thing"]).is_refused(&["no_such_thing"]);
}

#[test]
fn a_damaged_or_newer_snapshot_is_refused_by_name() {
    let cases = [
        (snapshot().replace("abi-snapshot 1", "abi-snapshot 3"), "format 3 is newer"),
        (snapshot()[..snapshot().len() / 2].to_owned(), "damaged"),
        (snapshot().replacen("u32 4+4", "u32 8+4", 1), "checksum"),
        (snapshot().replacen("u32 4+4", "u32 four", 1), "is not understood"),
        ("abi-snapshot 1\n".to_owned(), "damaged"),
        (String::new(), "not a snapshot"),
    ];
    for (text, cause) in cases {
        let scratch = Scratch::new();
        scratch.write("my.abi", text).write("abi.rs", "before");
        scratch.abi_gen(&["generate", "my.abi", "-o", "abi.rs"]).is_refused(&["my.abi: ", cause]);
        assert_eq!(scratch.read("abi.rs"), "before");
        assert_eq!(scratch.path("").read_dir().unwrap().count(), 2);
    }
}

#[test]
fn a_snapshot_survives_windows() {
    let scratch = Scratch::new();
    scratch.write("my.abi", format!("\u{feff}{}\r\n", snapshot().replace('\n', "\r\n")));
    assert_eq!(scratch.abi_gen(&["snapshot", "my.abi"]).succeeds(), snapshot());
}

#[test]
fn a_missing_libclang_says_what_to_install() {
    let scratch = Scratch::new();
    scratch.write("rdma/a.h", "struct a { int x; };");
    let without_libclang = |arguments| {
        run(scratch.abi_gen_command(arguments).env("LIBCLANG_PATH", scratch.path("rdma")))
    };
    without_libclang(&["lint", "."]).is_refused(&["libclang-dev", "LIBCLANG_PATH"]);
    without_libclang(&["diff", "6.12", "6.13"]).succeeds();
}

#[test]
fn nothing_to_check_is_never_a_clean_result() {
    let scratch = Scratch::new();
    scratch.write("tree/linux/types.h", "").write("empty/rdma/README", "");
    scratch.abi_gen(&["lint", "tree"]).is_refused(&["tree: no RDMA headers"]);
    scratch.abi_gen(&["diff", "7.2", "empty"]).is_refused(&["empty: no RDMA headers"]);
    scratch.abi_gen(&["diff", "7.2", "rdma-core-65"]).is_refused(&["nothing to compare"]);
}

#[test]
fn an_unwritable_output_is_named() {
    Scratch::new().abi_gen(&["snapshot", "6.1", "-o", "no/such.abi"]).is_refused(&["no/such.abi"]);
}
