//! The notation of `mlx5_ifc.h`. What the accessors do is tested in `verbs-card-abi`.

use crate::common::{Scratch, assert_contains};

#[test]
fn offsets_are_held_against_the_names_of_the_padding() {
    let scratch = Scratch::new();
    scratch.write(
        "ifc.h",
        "typedef __u8 u8;
        struct mlx5_ifc_path_bits { u8 type[0x4]; u8 reserved_at_4[0xc]; u8 x[0x8]; u8 set_x[0x8]; };
        struct mlx5_ifc_cmd_bits {
            struct mlx5_ifc_path_bits paths[2];
            union { u8 wide[0x28]; u8 gid[5][0x8]; };
            u8 reserved_at_60[0x4];
            u8 odd[0x44];
            u8 pas[][0x40];
        };",
    );
    let outcome = scratch.abi_gen(&["generate", "ifc.h", "--target", "x86_64"]);
    assert_eq!(
        outcome.stderr,
        "abi-gen: cmd: `reserved_at_60` is at 0x68\n\
         abi-gen: cmd: `odd` has no accessor: it does not fill whole bytes\n"
    );
    let rust = outcome.succeeds();
    assert_contains(
        &rust,
        &[
            "pub struct cmd(pub [u8; 22]);",
            "fn paths(&self) -> &[path; 2]",
            "fn wide(&self) -> u64 {\n            read_field(&self.0, 64, 40)",
            "fn gid(&self) -> &[u8; 5]",
            "fn r#type(&self) -> u32",
            "fn set_x_(&mut self",
        ],
    );
    assert!(!rust.contains("fn pas") && !rust.contains("fn reserved"));
}
