//! Lays the sources of settings over each other, and remembers where each value came from.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Settings;
use super::given::{Given, fields_of};
use crate::common::text;

const DEFAULT: &str = "default";

#[derive(Clone, Default)]
pub struct Layers {
    given: Given,
    /// Each key that was given or derived, with its value and the name of its source.
    origins: Vec<Origin>,
}

#[derive(Clone)]
struct Origin {
    key: String,
    value: Value,
    source: String,
}

impl Layers {
    /// Adds a source that outranks those before it.
    pub fn add(&mut self, source: &str, given: &Given) {
        self.given.overlay(given);
        for key in given.fields().keys() {
            let value = self.given.fields()[key].clone();
            self.note(key, value, source);
        }
    }

    /// Records a value that follows from the settings, or that stands in for one left out.
    pub fn note(&mut self, key: &str, value: impl Serialize, source: &str) {
        self.origins.push(Origin {
            key: key.into(),
            value: json!(value),
            source: source.into(),
        });
    }

    pub fn given(&self) -> &Given {
        &self.given
    }

    pub fn settings(&self) -> Result<Settings> {
        self.given.to_group()
    }

    pub fn source_of(&self, key: &str) -> &str {
        let origin = self.origins.iter().rfind(|origin| origin.key == key);
        origin.map_or(DEFAULT, |origin| &origin.source)
    }

    /// Every setting with its value and its source, and then all else that was noted.
    pub fn table(&self, mask: impl Fn(&str) -> String) -> String {
        let mut settings: Map<String, Value> = fields_of(&Settings::default());
        let mut others = Vec::new();
        for origin in &self.origins {
            match settings.get_mut(&origin.key) {
                Some(value) => *value = origin.value.clone(),
                None => others.push((&origin.key, &origin.value, &*origin.source)),
            }
        }
        let settings = settings
            .iter()
            .map(|(key, value)| (key, value, self.source_of(key)));
        let rows = settings.chain(others).map(|(key, value, source)| {
            [
                key.clone(),
                text::preview(&mask(&shown(value)), 200),
                source.to_owned(),
            ]
        });
        text::table(&["SETTING", "VALUE", "FROM"], rows)
    }
}

fn shown(value: &Value) -> String {
    match value {
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(shown).collect::<Vec<_>>().join(", ")
        }
        value => crate::common::scalar::as_typed(value).unwrap_or("none".into()),
    }
}
