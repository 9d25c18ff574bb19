//! What pi keeps and says: its flags, settings, models, messages and session files.

mod abilities;
pub mod agent_settings;
pub mod choice;
pub mod commands;
pub mod context;
pub mod convert;
mod discovery;
pub mod entries;
pub mod flags;
mod instructions;
pub mod keys;
pub mod message;
pub mod model;
pub mod needs;
mod packages;
mod patterns;
pub mod program;
pub mod providers;
pub mod registry;
mod scan;
pub mod session;
pub mod setting_names;
pub mod setup;
pub mod stored;
mod thinking;
mod tools;

use serde_json::Value;

/// The release of pi whose protocol the shim speaks.
pub const VERSION: &str = "1.11.0";

/// pi leaves out a field that has no value.
pub fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
