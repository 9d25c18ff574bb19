//! What pi keeps and says: its flags, settings, models, messages and session files.

pub mod context;
pub mod convert;
mod entries;
pub mod flags;
pub mod message;
pub mod model;
pub mod registry;
pub mod resources;
pub mod session;
pub mod setup;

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
