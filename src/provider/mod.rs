//! Talking to models. `encode` and `decode` each have one file for each API.
//!
//! A call here is a single attempt. Retries belong to the turn, which records them.

mod bursts;
pub mod catalogue;
mod client;
pub mod decode;
mod encode;
pub mod entries;
pub mod failure;
pub mod key;
mod model;
mod ollama;
pub mod presets;
mod stream;
pub mod table;
pub mod thinking;

pub use client::Client;
pub use decode::Draft;
pub use encode::Request;
pub use model::{Model, Timeouts};
pub use thinking::Thinking;
