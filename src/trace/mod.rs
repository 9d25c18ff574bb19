//! The trace: the only record of a run. Everything else about a run is a fold over its events.

mod cadence;
mod closing;
mod configuration;
pub mod content;
mod event;
mod extra;
mod gate;
pub mod history;
mod inference;
pub mod log;
mod measure;
mod payload;
pub mod read;
mod revision;
mod snapshot;
pub mod spending;
pub mod state;
mod suspension;
pub mod verify;

pub use closing::Ending;
pub use configuration::*;
pub use content::{Api, Block, Call, Origin};
pub use event::*;
pub use extra::Extra;
pub use gate::*;
pub use history::{Entry, History, Item};
pub use inference::*;
pub use log::Log;
pub use measure::Measure;
pub use payload::*;
pub use revision::*;
pub use snapshot::{Snapshot, Stage};
pub use state::{OpenTurn, State};
pub use suspension::*;

/// The `runner` of the stretches that our own loop records.
pub const OWN_RUNNER: &str = "agent";
