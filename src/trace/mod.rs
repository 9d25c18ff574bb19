//! The trace: the only record of a run. Everything else about a run is a fold over its events.

pub mod content;
pub mod event;
pub mod history;
pub mod log;
pub mod read;
pub mod state;

pub use content::{Api, Block, Call, Origin};
pub use event::*;
pub use history::{Entry, History, Item};
pub use log::Log;
pub use state::{Ending, State};
