//! What is read from headers, held against gcc and against known values.

use serde_json::json;

use crate::common::{Scratch, list, named, run, text};

/// With the system's real libc, so that the stand-in headers are checked too.
#[test]
fn the_system_headers_have_the_layouts_and_values_that_gcc_gives_them() {
    let scratch = Scratch::new();
    for (family, sample) in [("rdma", "mlx4_ib_create_qp"), ("infiniband", "ibv_context")] {
        // Of the libraries that may be installed, some cannot be included with the others.
        let folder = format!("/usr/include/{family}");
        scratch.abi_gen(&["snapshot", &folder, "--format-1", "-o", "core.abi"]).succeeds();
        for (target, flag) in [("x86_64", "-m64"), ("i686", "-m32")] {
            let listing = scratch.json(&["show", "core.abi", "--target", target]);
            named(&listing["structs"], sample);
            let (mut includes, mut claims) = (std::collections::BTreeSet::new(), Vec::new());
            for record in list(&listing["structs"]) {
                includes.insert(format!("#include <{}>\n", text(&record["file"])));
                let ty = format!("{} {}", text(&record["kind"]), text(&record["name"]));
                claims.push(format!(
                    "sizeof({ty}) == {} && _Alignof({ty}) == {}",
                    record["size"], record["align"]
                ));
                for field in list(&record["fields"]) {
                    claims.push(format!(
                        "__builtin_offsetof({ty}, {}) == {}",
                        text(&field["name"]),
                        field["offset"]
                    ));
                }
            }
            for constant in list(&listing["constants"]) {
                let (name, ty) = (text(&constant["name"]), text(&constant["type"]));
                includes.insert(format!("#include <{}>\n", text(&constant["file"])));
                claims.push(format!("({name}) == ({ty}){}ULL", constant["value"]));
            }
            let claims =
                claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
            scratch.write("check.c", includes.into_iter().chain(claims).collect::<String>());
            run(&mut scratch.command("gcc", &[flag, "-fsyntax-only", "-w", "check.c"])).succeeds();
        }
    }
}

#[test]
fn macros_have_their_true_type_and_value() {
    let scratch = Scratch::new();
    scratch.tree(
        "tree",
        r#"
        enum { BASE = 4, WIDE = 1ULL << 40 };
        #define ALL32 (~0U)
        #define ALL64 (~0ULL)
        #define TOP (1 << 31)
        #define WORD \
            sizeof(long)
        #define BYTE ((__u8)0x1ff)
        #define BROKEN (1 + missing
        #define ATTRIBUTE __attribute__((packed))
        #define OVER_ENUM (BASE << 1)
        #define NAME "two words, 100%""#,
    );
    scratch.abi_gen(&["snapshot", "tree", "-o", "tree.abi"]).succeeds();
    let listing = scratch.json(&["show", "tree.abi", "--target", "i686"]);
    let facts = |name| {
        json!([
            named(&listing["constants"], name)["type"],
            named(&listing["constants"], name)["value"]
        ])
    };
    assert_eq!(facts("ALL32"), json!(["__u32", u32::MAX]));
    assert_eq!(facts("ALL64"), json!(["__u64", u64::MAX]));
    assert_eq!(facts("TOP"), json!(["__s32", i32::MIN]));
    assert_eq!(facts("WORD"), json!(["__u32", 4]));
    assert_eq!(facts("BYTE"), json!(["__u8", 255]));
    assert_eq!(facts("WIDE"), json!(["__u64", 1_u64 << 40]));
    assert_eq!(facts("OVER_ENUM"), json!(["__s32", 8]));
    assert_eq!(listing["strings"][0]["value"], "two words, 100%");
    assert_eq!(list(&listing["constants"]).len(), 8);
}

#[test]
fn a_typedef_may_differ_between_targets() {
    let scratch = Scratch::new();
    scratch.tree("tree", "#ifdef __LP64__\ntypedef __u64 word;\n#else\ntypedef __be32 word;\n#endif\nstruct s { word w; };");
    scratch.abi_gen(&["snapshot", "tree", "-o", "tree.abi"]).succeeds();
    let ty = |target| {
        scratch.json(&["show", "tree.abi", "s", "--target", target])["structs"][0]["fields"][0]["type"].take()
    };
    assert_eq!([ty("s390x"), ty("armv7")], ["__u64", "__be32"]);
}

#[test]
fn signatures_include_those_of_inline_functions() {
    let listing = Scratch::new().json(&["show", "/usr/include/infiniband/verbs.h", "ibv_poll_cq"]);
    let function = &listing["functions"][0];
    assert_eq!(
        function["declaration"],
        "__s32 ibv_poll_cq(struct ibv_cq *, __s32, struct ibv_wc *)"
    );
    assert_eq!(function["inline"], true);
}
