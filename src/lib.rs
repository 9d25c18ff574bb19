//! The library behind `agent` and `agentd`. It exists for those programs, and is no stable API.
//!
//! `docs/architecture.md` is the map.

pub mod agentd;
#[cfg(feature = "compat")]
#[path = "../compat/mod.rs"]
pub mod compat;
pub mod document;
pub mod driver;
pub mod files;
pub mod frames;
pub mod json;
pub mod jsonl;
pub mod mock;
pub mod program;
pub mod provider;
pub mod runner;
pub mod secrets;
pub mod sys;
pub mod text;
pub mod tools;
pub mod trace;
