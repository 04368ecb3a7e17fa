//! The simulator with no provider: commands and WQEs are made here, and many are wrong.
#![allow(unsafe_code)] // Commands carry addresses.

mod commands;
mod rig;
mod rules;
