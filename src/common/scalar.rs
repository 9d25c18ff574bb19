//! Reads single values as people write them, so that `5`, `"5"` and `5.0` agree.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A value as it would be typed after a flag. `None` for a list or a map.
pub fn as_typed(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        // Rust shows 200.0 as 200, which then also reads as a whole number.
        Value::Number(number) if number.is_f64() => number.as_f64().map(|float| float.to_string()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

fn single<E: Error>(value: &Value) -> Result<String, E> {
    as_typed(value).ok_or_else(|| E::custom("expected a single value"))
}

pub fn parsed<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    let text = single(&Value::deserialize(input)?)?;
    text.trim()
        .parse()
        .map_err(|error| D::Error::custom(format!("invalid value {text:?}: {error}")))
}

pub fn some_parsed<'de, D, T>(input: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    match Value::deserialize(input)? {
        Value::Null => Ok(None),
        value => parsed(value).map(Some).map_err(D::Error::custom),
    }
}

pub fn switch<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    let word: String = parsed(input)?;
    match word.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(D::Error::custom(format!(
            "invalid value {word:?}: expected true or false"
        ))),
    }
}

pub fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(input)? {
        Value::Array(items) => items.iter().map(single).collect(),
        one => Ok(vec![single(&one)?]),
    }
}

pub fn some_switch<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    match Value::deserialize(input)? {
        Value::Null => Ok(None),
        value => switch(value).map(Some).map_err(D::Error::custom),
    }
}

/// One of a few words, in any letter case.
pub fn choice<T: clap::ValueEnum>(word: &str) -> Result<T, String> {
    T::from_str(&word.trim().replace('_', "-"), true).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<String> = choices.map(|choice| choice.get_name().into()).collect();
        format!("invalid value {word:?}: use one of {}", names.join(", "))
    })
}
