//! Creating mlx5 QPs through the vendor's own library, which alone can change their defaults.

use std::sync::LazyLock;

use verbs_abi::rdma_core::v65::{mlx5dv_qp_create_flags as Flag, *};
use verbs_core::provider::QpSpec;
use verbs_core::{Error, QpType, Result};

use crate::context::Context;
use crate::library::{CREATE_QP, Raw, made};

/// libibverbs has loaded it already, as the provider of an open device.
const FILE: &str = "libmlx5.so.1";

fn function() -> Result<functions::mlx5dv_create_qp> {
    type Found = (libloading::Library, functions::mlx5dv_create_qp);
    // SAFETY: its constructors have no precondition. The type is generated from the symbol's
    // declaration, and the library is never unloaded.
    static FOUND: LazyLock<Result<Found, libloading::Error>> = LazyLock::new(|| unsafe {
        let library = libloading::Library::new(FILE)?;
        let function = *library.get(b"mlx5dv_create_qp")?;
        Ok((library, function))
    });
    FOUND.as_ref().map(|found| found.1).map_err(|error| {
        Error::unsupported(CREATE_QP, format!("{FILE} cannot be used: {error}"))
            .with_cure("install rdma-core 32 or later")
    })
}

pub(crate) fn create_qp(
    context: &Context,
    spec: &QpSpec,
    attr: &mut ibv_qp_init_attr_ex,
) -> Result<Raw<ibv_qp>> {
    // By default the library's poll copies short messages out of their completions. It checks no
    // key, and goes on past the end of a scatter list that is too short.
    let mut flags = Flag::MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
    if spec.qp_type == QpType::RawPacket && spec.self_loopback {
        flags |= Flag::MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC
            | Flag::MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_MC;
    }
    let mut vendor = mlx5dv_qp_init_attr {
        comp_mask: mlx5dv_qp_init_attr_mask::MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
        create_flags: flags,
        ..Default::default()
    };
    attr.comp_mask = ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD;
    let create = function()?;
    // SAFETY: the context is one of mlx5's, and the parents are live.
    made(CREATE_QP, unsafe { create(context.raw.get(), attr, &mut vendor) })
}
