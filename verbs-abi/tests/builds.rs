//! Builds of other crates, from this crate and from its generated code.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use tempfile::TempDir;

const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// A crate with this workspace's versions of its dependencies.
fn new_crate(dependencies: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let manifest =
        format!("[package]\nname = 'user'\nedition = '2024'\n[dependencies]\n{dependencies}");
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::copy(Path::new(HERE).join("../Cargo.lock"), folder.path().join("Cargo.lock")).unwrap();
    fs::create_dir(folder.path().join("src")).unwrap();
    folder
}

fn cargo(folder: &Path, subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args([subcommand, "--quiet", "--target-dir", "target"]).current_dir(folder);
    command
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn a_falsified_number_fails_to_compile_and_is_named() {
    let falsified = [
        ("offset_of ! (mlx4_ib_create_qp , inl_recv_sz) , ", "20", "19"),
        ("assert_eq_size ! (mlx4_ib_create_cq , [u8 ; ", "16", "24"),
        ("align_of :: < mlx4_ib_alloc_pd_resp > () , ", "4", "8"),
    ];
    let mut generated = include_str!(concat!(env!("OUT_DIR"), "/abi.rs")).to_owned();
    for (claim, right, wrong) in falsified {
        generated = generated.replacen(&format!("{claim}{right}"), &format!("{claim}{wrong}"), 1);
    }

    let user = new_crate("bitflags = '2'\nbytemuck = '1'\nstatic_assertions = '1'");
    fs::write(user.path().join("src/lib.rs"), generated).unwrap();
    let errors = stderr(&cargo(user.path(), "check").arg("--offline").output().unwrap());
    for (claim, _, wrong) in falsified {
        assert!(errors.contains(&format!("{claim}{wrong}")), "{errors}");
    }
    assert!(errors.contains("due to 3 previous errors"), "{errors}");
}

#[cfg(feature = "system-tests")]
#[test]
fn parse_headers_finds_an_edit_in_local() {
    let features = "default-features = false, features = ['parse-headers', 'mlx4']";
    let user = new_crate(&format!("verbs-abi = {{ path = '{HERE}', {features} }}"));
    let main = "fn main() { print!(\"{}\", std::mem::offset_of!(verbs_abi::local::mlx4_ib_create_qp, edited)); }";
    fs::write(user.path().join("src/main.rs"), main).unwrap();

    let tree = user.path().join("my headers");
    fs::create_dir_all(tree.join("rdma")).unwrap();
    let original = fs::read_to_string("/usr/include/rdma/mlx4-abi.h").unwrap();
    let run_with = |members| {
        fs::write(tree.join("rdma/mlx4-abi.h"), original.replace("\tinl_recv_sz;", members))
            .unwrap();
        cargo(user.path(), "run").env("VERBS_ABI_HEADERS", &tree).output().unwrap()
    };
    for (members, offset) in
        [(" inl_recv_sz, edited;", "24"), (" inl_recv_sz, other, edited;", "28")]
    {
        let output = run_with(members);
        assert_eq!(output.stdout, offset.as_bytes(), "{}", stderr(&output));
    }
    let errors = stderr(&run_with(" inl_recv_sz edited;"));
    assert!(
        errors.contains("my headers/rdma/mlx4-abi.h:") && errors.contains("expected ';'"),
        "{errors}"
    );
}
