//! The host: real pi's code, for a set-up that needs it, behind an `agent` that keeps the loop and the trace.
//!
//! The part in Node is in `compat/node`. It serves the agent as a model server, an MCP server and a
//! hook. This part holds the agent for it, and is used by the shim and by the runner `pi-host`.

mod bridge;
mod command_note;
mod gate_dialogs;
mod link;
pub mod runner;
mod settings;

pub use bridge::{Bridge, Notice, Options, Wish};
pub use link::LINK_VARIABLE;

pub const NAME: &str = "pi-host";
