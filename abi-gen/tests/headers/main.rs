//! The command on headers, which needs libclang, gcc, git and the system's RDMA headers.

mod bad_input;
mod bit_layouts;
mod btf;
mod changes;
#[path = "../common/mod.rs"]
mod common;
mod coverage;
mod flags;
mod generated;
mod libraries;
mod parsing;
mod random;
mod sources;
mod survey;
mod verdicts;

use common::Scratch;

const INCLUDES: &str =
    "#include <linux/types.h>\n#include <linux/stddef.h>\n#include <linux/ioctl.h>\n";

impl Scratch {
    fn git(&self, arguments: &[&str]) -> String {
        let mut command =
            self.command("git", &["-c", "user.name=test", "-c", "user.email=test@example.org"]);
        common::run(command.args(arguments)).succeeds()
    }

    /// Writes `TREE/rdma/case-abi.h`, in which `code` starts on line 4.
    fn tree(&self, tree: &str, code: &str) -> &Self {
        self.write(&format!("{tree}/rdma/case-abi.h"), format!("{INCLUDES}{code}\n"))
    }
}
