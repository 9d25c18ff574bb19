//! Makes a server's description of a tool into one that every provider takes.

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::common::json::string;
use crate::common::text;
use crate::trace::ToolSpec;

const MAX_NAME: usize = 64;
const HASH_DIGITS: usize = 8;
const MOST_DESCRIPTION_BYTES: usize = 4000;
/// Providers refuse these at the top of a schema.
const NOT_AT_TOP: [&str; 6] = ["anyOf", "oneOf", "allOf", "not", "enum", "$ref"];

pub fn as_listed(tool: &Value) -> ToolSpec {
    ToolSpec {
        name: string(&tool["name"]).into(),
        description: string(&tool["description"]).into(),
        parameters: tool["inputSchema"].clone().into(),
    }
}

pub fn spec_of(server: &str, tool: &Value) -> ToolSpec {
    let mut description =
        text::elide(string(&tool["description"]), MOST_DESCRIPTION_BYTES).into_owned();
    let given = &tool["inputSchema"];
    let parameters = usable(given).unwrap_or_else(|| {
        let words = given.to_string();
        description += &format!(
            "\nIts arguments: {}",
            text::elide(&words, MOST_DESCRIPTION_BYTES)
        );
        json!({"type": "object", "properties": {}, "additionalProperties": true})
    });
    ToolSpec {
        name: name_of(server, string(&tool["name"])),
        description,
        parameters: parameters.into(),
    }
}

pub fn full_name(server: &str, tool: &str) -> String {
    format!("{}{server}__{tool}", super::PREFIX)
}

/// A name that has to be changed gains a hash, so that no two become one.
fn name_of(server: &str, tool: &str) -> String {
    let whole = full_name(server, tool);
    let plain = whole.replace(
        |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-',
        "_",
    );
    if plain == whole && whole.len() <= MAX_NAME {
        return whole;
    }
    let hash = format!("{:016x}", xxh3_64(whole.as_bytes()));
    format!(
        "{}_{}",
        text::head(&plain, MAX_NAME - HASH_DIGITS - 1),
        &hash[..HASH_DIGITS]
    )
}

fn usable(given: &Value) -> Option<Value> {
    let mut schema = given.as_object()?.clone();
    schema.shift_remove("$schema");
    let is_object = *schema.entry("type").or_insert(json!("object")) == "object";
    let is_key = |key: &String| {
        (1..=MAX_NAME).contains(&key.len())
            && key
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    let has_plain_keys = schema
        .entry("properties")
        .or_insert(json!({}))
        .as_object()?
        .keys()
        .all(is_key);
    let is_simple = NOT_AT_TOP
        .iter()
        .all(|keyword| !schema.contains_key(*keyword));
    let mut schema = Value::Object(schema);
    let is_valid = jsonschema::draft202012::meta::is_valid(&schema);
    (is_object && has_plain_keys && is_simple && is_valid && mend(&mut schema)).then_some(schema)
}

/// OpenAI refuses a list with no `items`. Returns false if the schema refers to another document.
fn mend(schema: &mut Value) -> bool {
    if schema["type"] == "array" && schema.get("items").is_none() {
        schema["items"] = json!({});
    }
    let is_whole = schema["$ref"]
        .as_str()
        .is_none_or(|target| target.starts_with('#'));
    is_whole
        && match schema {
            Value::Object(fields) => fields.values_mut().all(mend),
            Value::Array(items) => items.iter_mut().all(mend),
            _ => true,
        }
}

/// The name as a person would write it in a guard, if it has gained a hash.
pub fn without_hash(name: &str) -> Option<&str> {
    let (plain, hash) = name.rsplit_once('_')?;
    let is_hash = hash.len() == HASH_DIGITS && hash.chars().all(|c| c.is_ascii_hexdigit());
    is_hash.then_some(plain)
}
