//! The command on headers, which needs libclang, gcc, git and the system's RDMA headers.

mod bad_input;
#[path = "../common/mod.rs"]
mod common;
mod generated;
mod parsing;
mod random;
mod sources;
mod verdicts;

use common::Scratch;

const INCLUDES: &str =
    "#include <linux/types.h>\n#include <linux/stddef.h>\n#include <linux/ioctl.h>\n";

impl Scratch {
    /// Writes `TREE/rdma/case-abi.h`, in which `code` starts on line 4.
    fn tree(&self, tree: &str, code: &str) -> &Self {
        self.write(&format!("{tree}/rdma/case-abi.h"), format!("{INCLUDES}{code}\n"))
    }
}
