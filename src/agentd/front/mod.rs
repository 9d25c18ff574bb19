//! The ways in: the command line, HTTP, and the views of a trace.

mod acp;
mod attach;
mod awaiting;
pub(super) mod cli;
pub(super) mod commands;
mod http;
mod kubernetes;
mod otlp;
mod several;
mod top;
mod unit;
pub mod views;
