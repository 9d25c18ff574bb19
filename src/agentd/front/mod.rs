//! The ways in: the command line, HTTP, and the views of a trace.

mod awaiting;
pub(super) mod cli;
pub(super) mod commands;
mod http;
mod unit;
pub mod views;
