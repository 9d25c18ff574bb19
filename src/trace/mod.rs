//! The trace: the only record of a run. Everything else about a run is a fold over its events.

pub mod content;
mod event;
pub mod history;
mod inference;
pub mod log;
mod payload;
pub mod read;
pub mod state;

pub use content::{Api, Block, Call, Origin};
pub use event::*;
pub use history::{Entry, History, Item};
pub use inference::*;
pub use log::Log;
pub use payload::*;
pub use state::{Ending, State};
