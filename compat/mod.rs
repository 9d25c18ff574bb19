//! The migration from `pi --mode rpc`. The core builds without it.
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
pub mod slips;
mod usage;
