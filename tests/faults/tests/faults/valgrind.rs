//! Guard pages watch the mappings, and valgrind watches the heap.

use std::process::Command;

fn run(arguments: &[&str], tests: usize) {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=1", "--leak-check=full"]);
    valgrind.args(["--errors-for-leak-kinds=definite", "--show-leak-kinds=definite"]);
    valgrind.arg(std::env::current_exe().unwrap()).arg("--nocapture").args(arguments);
    let output = valgrind.output().expect("valgrind is installed");
    let [said, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    println!("{said}");
    assert!(output.status.success() && said.contains(&format!("ok. {tests} passed")), "{errors}");
}

#[test]
fn forged_completions_and_wrong_replies() {
    run(&["forged::", "several_wrong_words"], 7);
}

#[test]
#[ignore = "long"]
fn a_million_forged_completions() {
    run(&["--ignored", "forged::a_tenth"], 6);
}
