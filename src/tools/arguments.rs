//! From a tool's argument type to the schema that the model sees, and from the model's JSON back.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::common::json::{items, string};
use crate::common::text;
use crate::trace::ToolSpec;

const MOST_ECHOED_BYTES: usize = 2000;

pub fn schema_of<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::default().with_transform(RecursiveTransform(simplify));
    settings.meta_schema = None;
    settings.inline_subschemas = true;
    settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

/// Leaves only what every provider takes: no titles, formats or defaults, and one type for a value.
fn simplify(schema: &mut Schema) {
    for keyword in ["title", "format", "default"] {
        schema.remove(keyword);
    }
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(only) = types.iter().find(|name| *name != "null").cloned()
    {
        schema.insert("type".into(), only);
    }
}

/// For a tool whose arguments another program judges.
pub fn any_object(spec: &ToolSpec, given: &Value) -> Result<Value, String> {
    match given {
        Value::Object(_) => Ok(given.clone()),
        Value::String(quoted) if let Ok(object @ Value::Object(_)) = quoted.parse() => Ok(object),
        Value::Null => Ok(Map::new().into()),
        _ => Err(format!(
            "The arguments of {} are not a complete JSON object",
            spec.name
        )),
    }
}

/// The arguments in the form that `T` reads. An error is in words for the model.
pub fn mended<T: DeserializeOwned>(
    spec: &ToolSpec,
    given: &Value,
    repair: fn(&mut Value),
) -> Result<Value, String> {
    let mut arguments = match given {
        Value::Null => Map::new().into(),
        _ => given.clone(),
    };
    let decoded = if arguments.is_object() {
        repair(&mut arguments);
        conform(&mut arguments, &spec.parameters, "")
            .and_then(|()| T::deserialize(&arguments).map_err(|error| error.to_string()))
            .map(|_| arguments)
    } else {
        Err("the arguments are not a complete JSON object".into())
    };
    decoded.map_err(|problem| {
        let received = given
            .as_str()
            .map_or_else(|| format!("{given:#}"), str::to_owned);
        let received = text::elide(&received, MOST_ECHOED_BYTES);
        let heading = format!("Validation failed for tool \"{}\":", spec.name);
        format!("{heading}\n  - {problem}\n\nReceived arguments:\n{received}")
    })
}

/// Reads what is plainly meant, and names the first field that is missing or of the wrong type.
fn conform(value: &mut Value, schema: &Value, path: &str) -> Result<(), String> {
    let wanted = string(&schema["type"]);
    // Models often quote a number, a flag or a whole list.
    if wanted != "string"
        && let Some(unquoted) = value.as_str().and_then(|text| text.parse().ok())
    {
        *value = unquoted;
    }
    match (wanted, value) {
        ("object", Value::Object(fields)) => conform_fields(fields, schema, path),
        ("array", Value::Array(list)) => list
            .iter_mut()
            .try_for_each(|item| conform(item, &schema["items"], path)),
        ("string", Value::String(_))
        | ("number", Value::Number(_))
        | ("boolean", Value::Bool(_)) => Ok(()),
        _ => Err(format!("{path}: must be {wanted}")),
    }
}

fn conform_fields(
    fields: &mut Map<String, Value>,
    schema: &Value,
    path: &str,
) -> Result<(), String> {
    // They also write null for what they mean to leave out.
    fields.retain(|_, value| !value.is_null());
    // A field that the tool does not read must not mislead a gate.
    fields.retain(|name, _| schema["properties"].get(name).is_some());
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = if path.is_empty() {
            name.clone()
        } else {
            format!("{path}.{name}")
        };
        match fields.get_mut(name) {
            Some(value) => conform(value, property, &path)?,
            None if items(&schema["required"]).any(|required| required == name) => {
                return Err(format!("{path}: missing"));
            }
            None => {}
        }
    }
    Ok(())
}

/// A whole number from 1 up. Zero and less count as left out.
pub fn count(given: Option<f64>) -> Option<usize> {
    let positive = given.filter(|number| *number > 0.0)?;
    Some((positive as u32).max(1) as usize)
}
