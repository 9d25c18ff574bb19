//! Talking to models: one file for each API, and what they share.
//!
//! A call here is a single attempt. Retries belong to the turn, which records them.

pub mod catalogue;
mod chat;
mod client;
mod draft;
pub mod entries;
pub mod failure;
mod http;
mod messages;
mod model;
pub mod presets;
mod request;
mod responses;

pub use client::{Client, wire};
pub use draft::Draft;
pub use model::{Model, Thinking};
pub use request::Request;
