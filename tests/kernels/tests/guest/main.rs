//! Tests under a real kernel. Those in `cards` need one of our PCI cards. The others need rxe and
//! siw, and run one after another in one boot, so each leaves the guest as it found it.

mod capture;
mod cards;
mod commands;
mod commands_stock;
mod connections;
mod containers;
mod discovery;
mod errors;
mod examples;
mod expected;
mod flapping;
mod interoperation;
mod libibverbs;
mod machine;
mod memory;
mod perf;
mod servers;
mod shortage;
mod simulated_cm;
mod soak;
mod suite;
mod transfer;
mod tuning;
mod unloading;
