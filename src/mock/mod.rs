//! A scripted model, served over real HTTP and SSE in all three APIs.
//!
//! Like a real provider, it refuses a history that is not well formed.

mod events;
mod handle;
pub mod received;
mod rules;
pub mod script;
mod server;

pub use handle::MockModel;
pub use server::{Options, serve};
