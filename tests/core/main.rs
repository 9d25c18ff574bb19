//! Black-box tests of `agent` and `agentd`, over real pipes, signals and HTTP.

mod compaction;
mod configuration;
mod docs;
mod faults;
mod http;
mod modes;
mod providers;
mod recordings;
mod retries;
mod secrets;
mod settings;
mod shell;
mod signals;
mod stored;
mod supervision;
#[path = "../support/mod.rs"]
mod support;
mod tools;
mod traces;
mod verifying;
mod views;
