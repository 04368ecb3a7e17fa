//! The real `abi-gen` as the release, and scripts round it as working trees that have gone wrong.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use verbs_promises::{COMMAND_PACKAGES, Facts, Tree, commands, stored};

/// A folder whose `abi-gen` is this script, in which `$real` is the real one.
fn wrapped(real: &Path, script: &str) -> PathBuf {
    let folder = real.with_file_name("wrapped");
    fs::create_dir_all(&folder).unwrap();
    let file = folder.join("abi-gen");
    fs::write(&file, format!("#!/bin/sh\nreal='{}/abi-gen'\n{script}\n", real.display())).unwrap();
    fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
    folder
}

#[track_caller]
fn assert_loses([then, now]: [Facts; 2], expected: &[&str]) {
    let lost = Vec::from_iter(then.lost_in(&now).iter().map(ToString::to_string));
    assert!(expected.iter().all(|it| lost.iter().any(|loss| loss.contains(it))), "{lost:#?}");
    assert!(then.count() > 0 && lost.is_empty() == expected.is_empty(), "{lost:#?}");
}

/// One test, since a script that another thread's child has open for writing cannot be run.
#[test]
fn each_check_of_a_command_or_a_file_can_fail() {
    let scratch = tempfile::tempdir().unwrap();
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap().to_owned();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut tree = Tree { root, target, work: scratch.path().into() };
    let real = &tree.build(&COMMAND_PACKAGES).unwrap();
    let edited = |sed: &str| wrapped(real, &format!("\"$real\" \"$@\" | sed '{sed}'"));

    let flags = |new: PathBuf| [real, &new].map(|it| commands::flags(it, "abi-gen").unwrap());
    assert_loses(flags(edited("s/Spell out/Print/")), &[]);
    assert_loses(
        flags(edited(
            "s/--allow/--accept/; s/-o, /    /; /^  lint/d; s/, sarif//; s/t: hazard/t: break/",
        )),
        &[
            "diff --allow",
            "--output is spelt -o",
            "command lint",
            "takes sarif",
            "hazard by default",
        ],
    );

    let lines = "abi-gen history inl_recv_sz --format json\nabi-gen show nothing\nabi-gen --newer";
    let outcomes = |new: PathBuf| commands::outcomes([real, &new], lines).unwrap();
    assert_loses(outcomes(wrapped(real, "exec \"$real\" \"$@\"")), &[]);
    assert_loses(
        outcomes(edited(r#"s/"name":/"title":/; s/"size": \([0-9]*\)/"size": "\1"/"#)),
        &["`abi-gen show nothing` ends with exit status: 2", ".name is there", ".size is a number"],
    );

    // Two of the shipped snapshots are enough here.
    let small = scratch.path().join("small");
    for file in [
        "abi-gen/tests/headers/awkward.h",
        "headers/snapshots/5.10.abi",
        "headers/snapshots/7.2.abi",
    ] {
        fs::create_dir_all(small.join(file).parent().unwrap()).unwrap();
        fs::copy(tree.root.join(file), small.join(file)).unwrap();
    }
    tree.root = small;
    let picky =
        r#"case $2 in *7.2.abi) exit 2 ;; esac; "$real" "$@" | sed 's/"offset": 8,/"offset": 9,/'"#;
    assert_loses(
        stored::snapshots(&tree, [real, &wrapped(real, picky)]).unwrap(),
        &["7.2.abi for i686 opens", "fresh.abi for s390x: ", ".offset is 8"],
    );
    let forgetful = r#"for file; do :; done; sed -i '/^field-added/d' "$file"; exec "$real" "$@""#;
    assert_loses(
        stored::allow_file(&tree, [real, &wrapped(real, forgetful)]).unwrap(),
        &["`field-added gone` is stale", "is allowed, because \"it was looked at\""],
    );
}
