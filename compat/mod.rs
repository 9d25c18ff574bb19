//! The migration from `pi --mode rpc`. Nothing outside this folder depends on it.
//!
//! Two adapters mirror each other: the shim makes `agent` look like pi, and the runner makes pi look
//! like `agent`. A cutover is then a change of runner, and parity is a diff of two traces.

mod child;
pub mod host;
pub mod migrate;
mod node;
pub mod parity;
pub mod pi;
pub mod runner;
mod settings_files;
pub mod shim;
mod usage;
