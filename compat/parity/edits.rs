//! What rules are made of.

use serde_json::Value;

/// A row's id, and an edit that takes its difference out of one side.
pub type Rule = (&'static str, fn(&mut Value));

/// Calls `edit` on every object in a value, outermost first.
pub fn each_object(value: &mut Value, edit: &mut impl FnMut(&mut serde_json::Map<String, Value>)) {
    match value {
        Value::Object(fields) => {
            edit(fields);
            for inner in fields.values_mut() {
                each_object(inner, edit);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|inner| each_object(inner, edit)),
        _ => {}
    }
}

/// Calls `edit` on every string that is a field's value.
pub fn each_text(value: &mut Value, edit: impl Fn(&str) -> Option<String>) {
    each_object(value, &mut |fields| {
        for field in fields.values_mut() {
            if let Some(edited) = field.as_str().and_then(&edit) {
                *field = edited.into();
            }
        }
    });
}

pub fn remove_fields(value: &mut Value, names: &[&str]) {
    each_object(value, &mut |fields| {
        fields.retain(|key, _| !names.contains(&&**key))
    });
}
