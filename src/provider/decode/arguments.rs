//! Reads a call's arguments from the text that the model wrote.

use std::fmt::Write;

use serde_json::{Map, Value};

use crate::common::json;

/// JSON parsers stop at 128 levels, and arguments must still parse from inside an event.
const MAX_DEPTH: usize = 100;

/// `None` for anything but an object or null, which then stays text and never runs.
pub fn parse(text: &str) -> Option<Value> {
    let text = text.trim();
    if text.is_empty() {
        return Some(Map::new().into());
    }
    let arguments: Value = json::parse_str(text)
        .or_else(|_| json::parse_str(&escaped(text)))
        .ok()?;
    let is_usable = arguments.is_object() || arguments.is_null();
    (is_usable && depth(&arguments) <= MAX_DEPTH).then_some(arguments)
}

/// Inside strings, escapes each raw control character, and each backslash that escapes nothing.
/// It adds no quote and no bracket, so what was cut short stays unreadable.
fn escaped(text: &str) -> String {
    let mut mended = String::with_capacity(text.len());
    let mut is_in_string = false;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' if is_in_string && is_escape(characters.as_str()) => {
                mended.push(character);
                mended.extend(characters.next());
            }
            '\\' if is_in_string => mended.push_str("\\\\"),
            ..' ' if is_in_string => drop(write!(mended, "\\u{:04x}", character as u32)),
            _ => {
                is_in_string ^= character == '"';
                mended.push(character);
            }
        }
    }
    mended
}

fn is_escape(after_backslash: &str) -> bool {
    match after_backslash.as_bytes() {
        [b'u', rest @ ..] => rest
            .get(..4)
            .is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)),
        [first, ..] => b"\"\\/bfnrt".contains(first),
        [] => false,
    }
}

fn depth(value: &Value) -> usize {
    let deepest_inside = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => None,
    };
    1 + deepest_inside.unwrap_or(0)
}
