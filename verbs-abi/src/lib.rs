//! The RDMA ABI of Linux and rdma-core as versioned Rust types, with compile-time layout checks.

#![no_std]

include!(concat!(env!("OUT_DIR"), "/abi.rs"));
