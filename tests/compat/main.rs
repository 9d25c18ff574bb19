//! Black-box tests of the migration. Those that need real pi are ignored unless `scripts/test` runs them.

mod beside;
mod built_in_models;
mod clients;
mod cutover;
mod dialogs;
mod differential;
mod differential_rules;
mod extensions;
mod faults;
mod host;
mod mutations;
mod parity;
mod pi;
mod recordings;
mod sessions;
mod set_up;
mod shim;
mod steering;
mod stored_entries;
#[path = "../support/mod.rs"]
mod support;
