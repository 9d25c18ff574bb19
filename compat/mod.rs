//! The migration from `pi --mode rpc`. Nothing outside this folder depends on it.
//!
//! Two adapters mirror each other: the shim makes `agent` look like pi, and the runner makes pi look
//! like `agent`. A cutover is then a change of runner, and parity is a diff of two traces.

pub mod migrate;
pub mod parity;
pub mod pi;
pub mod runner;
pub mod shim;
mod usage;
