//! What a connection manager must do, written once for the simulator's and for Linux's on rxe.

pub(crate) mod commands;
pub(crate) mod end;
pub(crate) mod outcomes;
mod ucma;
