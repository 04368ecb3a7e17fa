//! The driver's part of making the two halves of a dynamic connection.

use rustix::io::{Errno, Result};

use crate::driver::NewQp;
use crate::kernel::{Command, extensible, require};
use crate::nic::{QpRings, QpType};
use crate::uapi::*;

pub(super) const INITIATOR: u32 = MLX5_QP_FLAG_TYPE_DCI as u32;
const TARGET: u32 = MLX5_QP_FLAG_TYPE_DCT as u32;

/// Which half a command asks for.
pub(super) fn half(command: &Command) -> Result<QpType> {
    let request = extensible::<mlx5_ib_create_qp>(&command.driver_request, usize::MAX);
    match request.map_err(|_| Errno::INVAL)?.flags & (INITIATOR | TARGET) {
        INITIATOR => Ok(QpType::DynamicInitiator),
        TARGET => Ok(QpType::DynamicTarget),
        _ => Err(Errno::INVAL),
    }
}

/// A target has no ring of its own. Its completions carry `receive_tag`.
pub(super) fn target(request: &mlx5_ib_create_qp, qp: &NewQp, receive_tag: u32) -> Result<QpRings> {
    let known = TARGET | MLX5_QP_FLAG_SCATTER_CQE as u32;
    require(qp.srq.is_some() && request.flags & !known == 0 && request.reserved == 0)?;
    Ok(QpRings { receive_tag, access_key: *request.access_key(), ..QpRings::default() })
}
