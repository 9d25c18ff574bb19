//! A tool's parameters: one table gives both the schema that the model sees and the check on it.

use serde_json::{Map, Value, json};

#[derive(Clone, Copy)]
pub enum Type {
    Text,
    Number,
    Flag,
    List(&'static [Parameter]),
}

pub struct Parameter {
    name: &'static str,
    kind: Type,
    required: bool,
    description: &'static str,
}

pub const fn required(name: &'static str, kind: Type, description: &'static str) -> Parameter {
    Parameter { name, kind, required: true, description }
}

pub const fn optional(name: &'static str, kind: Type, description: &'static str) -> Parameter {
    Parameter { name, kind, required: false, description }
}

impl Type {
    fn name(self) -> &'static str {
        match self {
            Self::Text => "string",
            Self::Number => "number",
            Self::Flag => "boolean",
            Self::List(_) => "array",
        }
    }
}

pub fn schema(parameters: &[Parameter]) -> Value {
    let property = |parameter: &Parameter| {
        let mut schema =
            json!({"type": parameter.kind.name(), "description": parameter.description});
        if let Type::List(fields) = parameter.kind {
            schema["items"] = self::schema(fields);
        }
        (parameter.name, schema)
    };
    let required: Value = parameters
        .iter()
        .filter(|parameter| parameter.required)
        .map(|parameter| parameter.name)
        .collect();
    json!({"type": "object", "properties": parameters.iter().map(property).collect::<Value>(), "required": required})
}

/// Arguments that have passed the check: what is required is there, and has its type.
#[derive(Default)]
pub struct Arguments {
    values: Map<String, Value>,
    list: Vec<Arguments>,
}

impl Arguments {
    pub fn check(tool: &str, parameters: &[Parameter], given: &Value) -> Result<Self, String> {
        Self::read(parameters, given).map_err(|problem| {
            let received = given.as_str().map_or_else(|| format!("{given:#}"), str::to_owned);
            let received = crate::common::text::elide(&received, 2000);
            format!("Validation failed for tool \"{tool}\":\n  - {problem}\n\nReceived arguments:\n{received}")
        })
    }

    fn read(parameters: &[Parameter], given: &Value) -> Result<Self, String> {
        if !given.is_object() && !given.is_null() {
            return Err("the arguments are not a complete JSON object".into());
        }
        let mut arguments = Self::default();
        for Parameter { name, kind, required, .. } in parameters {
            let value = given.get(name).filter(|value| !value.is_null());
            // Models often quote a number, a flag or a whole list.
            let unquoted = value
                .filter(|_| !matches!(kind, Type::Text))
                .and_then(Value::as_str)
                .and_then(|text| text.parse().ok());
            match (kind, unquoted.as_ref().or(value)) {
                (Type::List(fields), Some(Value::Array(items))) => {
                    let items = items.iter().map(|item| Self::read(fields, item));
                    arguments.list = items
                        .collect::<Result<_, _>>()
                        .map_err(|problem| format!("{name}.{problem}"))?;
                }
                // And they give a list's only item at the top level.
                (Type::List(fields), None) => arguments
                    .list
                    .push(Self::read(fields, given).map_err(|_| format!("{name}: missing"))?),
                (Type::Text, Some(value @ Value::String(_)))
                | (Type::Number, Some(value @ Value::Number(_)))
                | (Type::Flag, Some(value @ Value::Bool(_))) => {
                    drop(arguments.values.insert((*name).into(), value.clone()))
                }
                (_, Some(_)) => return Err(format!("{name}: must be {}", kind.name())),
                (_, None) if *required => return Err(format!("{name}: missing")),
                (_, None) => {}
            }
        }
        Ok(arguments)
    }

    /// Empty if left out.
    pub fn text(&self, name: &str) -> &str {
        self.values.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.values.get(name)?.as_f64().filter(|number| *number > 0.0)
    }

    /// A whole number from 1 up.
    pub fn count(&self, name: &str) -> Option<usize> {
        self.number(name).map(|number| (number as u32).max(1) as usize)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.values.get(name) == Some(&Value::Bool(true))
    }

    pub fn list(&self) -> &[Self] {
        &self.list
    }
}
