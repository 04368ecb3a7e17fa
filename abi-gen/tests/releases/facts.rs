//! What the snapshots hold, through `show`, `history` and `generate`.

use abi_gen::{Model, RELEASES};
use serde_json::json;

use crate::common::{Scratch, assert_contains, list, named};

#[test]
fn snapshots_read_back_as_they_were_written() {
    for release in RELEASES {
        assert!(
            Model::from_release(release).unwrap().to_snapshot() == release.snapshot,
            "{}",
            release.name
        );
    }
}

#[test]
fn the_index_follows_from_the_snapshots() {
    assert!(abi_gen::build_index().unwrap() == verbs_headers::INDEX, "run headers/refresh");
}

#[test]
fn releases_are_listed_by_what_they_hold() {
    let listing = Scratch::new().abi_gen(&["releases"]).succeeds();
    assert_eq!(listing.lines().count(), 21);
    assert_contains(&listing, &["rhel9.5       linux::rhel9_5    RHEL 9.5", "rdma_core::v65"]);
}

#[test]
fn anonymous_members_are_flattened_at_their_offsets() {
    let listing = Scratch::new().json(&["show", "rdma-core-65", "ibv_wc"]);
    let wc = named(&listing["structs"], "ibv_wc");
    assert_eq!((&wc["kind"], &wc["size"], &wc["align"]), (&json!("struct"), &json!(48), &json!(8)));
    for name in ["imm_data", "invalidated_rkey"] {
        assert_eq!(named(&wc["fields"], name)["offset"], 24);
    }
    assert_eq!(wc["holes"], json!([{"offset": 46, "size": 2}]));
}

#[test]
fn what_bindgen_gets_wrong_comes_from_clang() {
    let scratch = Scratch::new();
    let ctrl = &scratch.json(&["show", "rdma-core-65", "struct mlx5_wqe_ctrl_seg"])["structs"][0];
    assert_eq!(
        (&ctrl["size"], &named(&ctrl["fields"], "dci_stream_channel_id")["offset"]),
        (&json!(16), &json!(9))
    );

    let value = |name, target| {
        scratch.json(&["show", "7.2", name, "--target", target])["constants"][0]["value"].take()
    };
    assert_eq!(value("RDMA_VERBS_IOCTL", "x86_64"), 0xc018_1b01_u32);
    assert_eq!(value("IB_USER_MAD_ENABLE_PKEY", "x86_64"), 0x1b03);
    assert_eq!(value("IB_USER_MAD_ENABLE_PKEY", "ppc64le"), 0x2000_1b03);
}

#[test]
fn a_layout_table_marks_its_holes() {
    let table = Scratch::new().abi_gen(&["show", "6.12", "bnxt_re_qp_req"]).succeeds();
    assert_contains(&table, &["40 bytes", "rdma/bnxt_re-abi.h:", "36     4  -- hole --"]);
}

#[test]
fn history_answers_for_mainline_and_rhel_apart() {
    let scratch = Scratch::new();
    let history = scratch.json(&["history", "ib_uverbs_query_port_resp_ex.active_speed_ex"]);
    assert_eq!(
        history["items"][0]["since"],
        json!({"mainline": "6.12", "rhel": "rhel9.5", "rdma-core": "rdma-core-55"})
    );

    let history = scratch.json(&["history", "ib_uverbs_ex_query_device_resp"]);
    let size = |release| {
        list(&history["items"][0]["releases"]).iter().find(|it| it["release"] == release).unwrap()["size"].clone()
    };
    assert_eq!(["rhel6.9", "2018-04", "7.2"].map(size), [184, 296, 304]);

    let text = scratch.abi_gen(&["history", "inl_recv_sz"]).succeeds();
    assert_contains(
        &text,
        &["mlx4_ib_create_qp.inl_recv_sz", "RHEL: since rhel7.9 (not in rhel6.9)"],
    );
    let text = scratch.abi_gen(&["history", "NES_ABI_KERNEL_VER"]).succeeds();
    assert_contains(&text, &["gone in 5.10"]);
}

#[test]
fn generated_code_states_a_layout_once_and_gates_the_exceptions() {
    let scratch = Scratch::new();
    scratch.abi_gen(&["generate", "rhel6.9", "-o", "abi.rs"]).succeeds();
    let code = scratch.read("abi.rs");
    assert_eq!(code.matches("pub struct ib_uverbs_cmd_hdr {").count(), 1);
    assert_contains(
        &code,
        &[
            r#"#[cfg(any(target_arch = "x86"))]"#,
            "const_assert_eq!(offset_of!(ib_uverbs_cmd_hdr, in_words), 4);",
        ],
    );
}
