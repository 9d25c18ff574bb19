//! What rules are made of.

use serde_json::{Map, Value};

/// A row's id, and an edit that takes its difference out of one side.
pub type Rule = (&'static str, fn(&mut Value));

/// Calls `edit` on every object in a value, outermost first.
pub fn each_object(value: &mut Value, edit: &mut impl FnMut(&mut Map<String, Value>)) {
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

/// At any depth.
pub fn remove_fields(value: &mut Value, names: &[&str]) {
    each_object(value, &mut |fields| {
        fields.retain(|key, _| !names.contains(&&**key))
    });
}

/// From this object only.
pub fn take(object: &mut Value, name: &str) -> Option<Value> {
    object.as_object_mut()?.shift_remove(name)
}

/// Removes a field only if it has that value.
pub fn take_if(object: &mut Value, name: &str, value: impl Into<Value>) {
    if object.get(name) == Some(&value.into()) {
        take(object, name);
    }
}

pub fn list<'a>(
    object: &'a mut Value,
    name: &str,
) -> impl DoubleEndedIterator<Item = &'a mut Value> + use<'a> {
    let items = object.get_mut(name).and_then(Value::as_array_mut);
    items.into_iter().flatten()
}

/// Keeps the wanted items of a list.
pub fn keep(object: &mut Value, name: &str, is_wanted: impl FnMut(&Value) -> bool) {
    if let Some(items) = object.get_mut(name).and_then(Value::as_array_mut) {
        items.retain(is_wanted);
    }
}
