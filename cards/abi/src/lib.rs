//! The firmware interfaces of mlx5, mlx4 and efa as generated Rust types.
//!
//! These are what a card and its kernel driver say to each other: commands, contexts, events and
//! registers. Programs that use RDMA never need them. The build script generates them from facts
//! about Linux's own headers, and needs no C compiler.
//!
//! ```
//! use verbs_card_abi::mlx5::{MLX5_CMD_OP_CREATE_QP, create_qp_in};
//!
//! let mut command = create_qp_in::default();
//! command.set_opcode(MLX5_CMD_OP_CREATE_QP).qpc_mut().set_pd(7);
//! assert_eq!(command.0[..2], [0x05, 0x00]);
//! assert_eq!(command.qpc().pd(), 7);
//! ```

#![no_std]

include!(concat!(env!("OUT_DIR"), "/abi.rs"));
