//! `agentd`: keeps named agents alive, and shows what any run did.
//!
//! An agent is a folder and, while it is up, one supervisor. Commands and the HTTP front act on the
//! folder and ring the supervisor's bell; neither keeps any state of its own.

mod bell;
mod cli;
mod commands;
pub mod folder;
mod hooks;
mod http;
mod inbox;
pub mod lifecycle;
pub mod mail;
mod recovery;
pub mod report;
mod runs;
pub mod spec;
pub mod status;
mod supervisor;
mod unit;
pub mod views;

pub use cli::Cli;
pub use commands::main;

/// The `runner` of the stretches that `agentd` itself adds to a trace.
const NAME: &str = "agentd";
