//! What two drivers want of a flow rule and do not say, for each provider that can reach them.

use crate::values::{Error, ErrorKind, FlowRule, Result};

/// Refuses a priority that mlx5 lacks, which its driver would answer with "out of memory".
#[doc(hidden)]
pub fn check_mlx5_priority(rule: &FlowRule) -> Result<()> {
    const PRIORITIES: u16 = 16;
    if rule.priority < PRIORITIES {
        return Ok(());
    }
    let cause = format!("mlx5 has priorities below {PRIORITIES}, not {}", rule.priority);
    Err(Error::invalid("add a flow rule", cause))
}

/// Names the module parameter without which mlx4 takes no flow rule.
#[doc(hidden)]
pub fn blame_mlx4_steering(error: Error) -> Error {
    if error.kind() != ErrorKind::Unsupported {
        return error;
    }
    error
        .explained(ErrorKind::Unsupported, "mlx4 takes none unless the device manages its steering")
        .with_cure("load mlx4_core with `log_num_mgm_entry_size=-1`")
}
