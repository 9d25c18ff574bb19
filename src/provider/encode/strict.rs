//! A tool's schema in the form to which servers can hold a model.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Request;
use crate::common::json::items;
use crate::provider::model::Model;
use crate::trace::{Extra, ToolSpec};

/// The schema to send, and whether it is strict.
pub fn schema(tool: &ToolSpec, model: &Model, request: Request) -> (Arc<Value>, bool) {
    let is_strict = request.has(Extra::StrictTools) && model.strict_tools.contains(&tool.name);
    let mut schema = tool.parameters.clone();
    if is_strict {
        tighten(Arc::make_mut(&mut schema));
    }
    (schema, is_strict)
}

/// Every property must be given, so an optional one may be null.
fn tighten(schema: &mut Value) {
    if let Some(item) = schema.get_mut("items") {
        tighten(item);
    }
    let required: Vec<Value> = items(&schema["required"]).cloned().collect();
    let Some(Value::Object(properties)) = schema.get_mut("properties") else {
        return;
    };
    for (name, property) in properties.iter_mut() {
        tighten(property);
        if !required.iter().any(|one| one == name) {
            *property = json!({"anyOf": [property, {"type": "null"}]});
        }
    }
    schema["required"] = properties.keys().cloned().collect();
    schema["additionalProperties"] = json!(false);
}
