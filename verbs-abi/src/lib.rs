//! The RDMA ABI of Linux and rdma-core as versioned Rust types, with compile-time layout checks.
//!
//! Nothing here is written by hand: the build script generates one module per release from facts
//! that clang measured on seven architectures. It needs no C compiler and no system header.
//!
//! ```
//! use verbs_abi::Reply;
//! use verbs_abi::linux::v7_2::{ib_uverbs_access_flags, ib_uverbs_ex_query_device_resp, ib_uverbs_reg_mr};
//!
//! let command = ib_uverbs_reg_mr {
//!     length: 4096,
//!     access_flags: ib_uverbs_access_flags::IB_UVERBS_ACCESS_LOCAL_WRITE,
//!     ..Default::default()
//! };
//! assert_eq!(bytemuck::bytes_of(&command).len(), 40);
//!
//! // An old kernel wrote only the first 184 bytes of this reply.
//! let reply = ib_uverbs_ex_query_device_resp { response_length: 184, ..Default::default() };
//! assert!(Reply::new(reply).base().is_some());
//! assert!(Reply::new(reply).odp_caps().is_none());
//! ```
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `linux-7.2`, `rdma-core-65` (default) | `linux::v7_2`, `rdma_core::v65` |
//! | `linux-6.12`, `rhel9.5`, `rdma-core-44` and so on; `all-releases` | `linux::v6_12`, `linux::rhel9_5`, `rdma_core::v44` |
//! | `mlx4`, `mlx5`, `efa`, `rxe`, `siw` and so on; `all-vendors` | That vendor's headers, in every module |
//! | `efa` | Also `efa_io_v65`: the descriptors and completions of its data path |
//! | `stack` | Of the two default modules, only what `rdma-verbs` is built from |
//! | `parse-headers` | `local`, from the headers that `VERBS_ABI_HEADERS` names; needs libclang |

#![no_std]

include!(concat!(env!("OUT_DIR"), "/abi.rs"));
