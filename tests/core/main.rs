//! Black-box tests of `agent` and `agentd`, over real pipes, signals and HTTP.

mod bill;
mod caps;
mod compaction;
mod configuration;
mod docs;
mod faults;
mod file_safety;
mod first_contact;
mod http;
mod judges;
mod models;
mod modes;
mod outages;
mod providers;
mod recordings;
mod refusals;
mod retries;
mod robustness;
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
mod truthfulness;
mod verifying;
mod views;
