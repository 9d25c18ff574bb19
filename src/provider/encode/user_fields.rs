//! Merges the `body` of an entry in `models.yaml` into a request, as a JSON merge patch.
//!
//! A field that the opening has is patched there, and any other in the closing, so none is sent twice.

use serde_json::{Map, Value};

pub fn keys_of(opening: &Value) -> Vec<String> {
    opening
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .cloned()
        .collect()
}

pub fn merged_opening(opening: Value, body: &Map<String, Value>) -> Value {
    let keys = keys_of(&opening);
    merged(opening, body.iter().filter(|(key, _)| keys.contains(key)))
}

pub fn merged_closing(closing: Value, opening_keys: &[String], body: &Map<String, Value>) -> Value {
    merged(
        closing,
        body.iter().filter(|(key, _)| !opening_keys.contains(key)),
    )
}

/// The order of the fields is kept, since the messages must stay last.
fn merged<'a>(mut whole: Value, patches: impl Iterator<Item = (&'a String, &'a Value)>) -> Value {
    let Value::Object(fields) = &mut whole else {
        return whole;
    };
    for (key, patch) in patches {
        if patch.is_null() {
            fields.shift_remove(key);
        } else {
            json_patch::merge(fields.entry(key).or_insert(Value::Null), patch);
        }
    }
    whole
}
