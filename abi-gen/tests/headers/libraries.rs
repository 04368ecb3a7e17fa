//! rdma-core's source tree, and the libraries beside libibverbs.

use abi_gen::Rule;

use crate::common::{Scratch, assert_contains, list, named};

/// A checkout that was never built, so no header is where `#include` says.
fn checkout(scratch: &Scratch, top: &str, member: &str, script: &str) {
    let write = |path: &str, text: &str| _ = scratch.write(&format!("{top}/{path}"), text);
    write(
        "kernel-headers/rdma/ib_user_ioctl_verbs.h",
        "#pragma once\nenum ib_uverbs_flags { IB_A };",
    );
    write("libibverbs/verbs_api.h", "#include <infiniband/ib_user_ioctl_verbs.h>");
    write(
        "libibverbs/verbs.h",
        "#pragma once\n#include <infiniband/verbs_api.h>\nstruct ibv_pd { int handle; };",
    );
    write("libibverbs/libibverbs.map.in", "IBVERBS_PRIVATE_@ABI@ { global: x; };\nV_1 { ibv_a; };");
    write("libibumad/umad.h", &format!("struct umad_ca {{ {member} int ports; }};"));
    write("librdmacm/librdmacm.map", script);
    write(
        "librdmacm/rdma_cma.h",
        &format!(
            "#include <netinet/in.h>\n#include <infiniband/verbs.h>\n\
             struct rdma_conn_param {{ {member} struct sockaddr_in6 to; struct ibv_pd *pd; }};"
        ),
    );
    for (folder, name) in [("mlx5", "mlx5dv"), ("hns", "hnsdv")] {
        let code = format!(
            "#include <infiniband/verbs.h>\nstruct {name} {{ {member} struct ibv_pd pd; }};"
        );
        write(&format!("providers/{folder}/{name}.h"), &code);
    }
    write(
        "providers/efa/efa_io_defs.h",
        "struct desc { uint16_t id; };\n#define KEY_MASK GENMASK(23, 0)",
    );
}

#[test]
fn every_library_is_read_with_no_flag() {
    let scratch = Scratch::new();
    checkout(&scratch, "old", "", "");
    checkout(&scratch, "new", "int planted;", "");
    assert_eq!(
        scratch.findings(&["diff", "old", "new", "--target", "x86_64"]),
        [
            "field-moved hnsdv.pd",
            "field-moved mlx5dv.pd",
            "field-moved umad_ca.ports",
            "field-moved rdma_conn_param.to"
        ]
    );
}

#[test]
fn a_single_header_finds_its_checkout() {
    let scratch = Scratch::new();
    checkout(&scratch, "top", "", "");
    for (path, name, size) in [
        ("top/libibverbs/verbs.h", "ibv_pd", 4),
        ("top/librdmacm/rdma_cma.h", "rdma_conn_param", 40),
        ("top/providers/mlx5/mlx5dv.h", "mlx5dv", 4),
    ] {
        let listing = scratch.json(&["show", path]);
        assert_eq!(list(&listing["structs"]).len(), 1);
        assert_eq!(named(&listing["structs"], name)["size"], size);
    }
    scratch.write("masks.h", "#define GENMASK(h, l) ((2 << (h)) - (1 << (l)))");
    let listing =
        scratch.json(&["show", "top/providers/efa/efa_io_defs.h", "--include", "masks.h"]);
    assert_eq!(named(&listing["constants"], "KEY_MASK")["value"], 0xff_ffff);
}

#[test]
fn a_symbol_that_leaves_its_version_is_a_break() {
    let (scratch, example) = (Scratch::new(), Rule::SymbolRemoved.explain());
    checkout(&scratch, "old", "", example.old);
    checkout(&scratch, "gone", "", example.new);
    checkout(
        &scratch,
        "moved",
        "",
        "/* a; */ LIB_1.0 { open;\r\nlocal: *; };\r\nLIB_1.1 { query; } LIB_1.0;",
    );
    scratch.write("moved/libibverbs/libibverbs.map.in", "V_1 { ibv_a; };");
    scratch.abi_gen(&["snapshot", "old", "-o", "old.abi"]).succeeds();
    for [old, new] in [["old", "gone"], ["old.abi", "moved"]] {
        assert_eq!(
            scratch.findings(&["diff", old, new, "--target", "x86_64"]),
            ["symbol-removed query@LIB_1.0"]
        );
    }
    let text = scratch.abi_gen(&["diff", "old", "gone", "--target", "x86_64"]).stdout;
    assert_contains(&text, &["old/librdmacm/librdmacm.map:1: break"]);
    checkout(&scratch, "open", "", "LIB_1.0 { open;");
    scratch.abi_gen(&["diff", "old", "open"]).is_refused(&["librdmacm.map", "not closed"]);
}
