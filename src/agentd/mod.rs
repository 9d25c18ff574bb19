//! `agentd`: keeps named agents alive, and shows what any run did.
//!
//! An agent is a folder ([`store`]) and, while it is up, one [`supervisor`]. A [`client`] changes
//! the folder and tells the supervisor over its [`socket`]. The [`front`]s offer what clients do to
//! people and programs. Only the folder holds state.

pub mod client;
pub mod front;
mod socket;
pub mod store;
mod supervisor;

pub use front::cli::Cli;
pub use front::commands::main;

/// The program's name, and the `runner` of the stretches that it adds to a trace itself.
const NAME: &str = "agentd";
/// In the trace, it tells a reset that the user has asked for.
pub const RESET_REASON: &str = "agentd reset";
