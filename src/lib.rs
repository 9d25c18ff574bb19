//! The library behind `agent` and `agentd`. It exists for those programs, and is no stable API.
//!
//! `docs/architecture.md` is the map.

pub mod agentd;
pub mod common;
#[cfg(feature = "compat")]
#[path = "../compat/mod.rs"]
pub mod compat;
pub mod driver;
pub mod editor;
pub mod mock;
pub mod piped;
pub mod program;
pub mod provider;
pub mod runner;
pub mod settings;
pub mod snapshots;
pub mod sys;
pub mod tools;
pub mod trace;
