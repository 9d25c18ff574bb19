//! `models.yaml`: the user's own models, which override the catalogue.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::catalogue::Tier;
use crate::common::json::is_default;
use crate::common::{document, files};

/// Holds the text of a `models.yaml`, to be used in place of the file.
pub const INLINE_VARIABLE: &str = "AGENT_MODELS";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entries {
    #[serde(skip_serializing_if = "is_default")]
    pub default_model: Option<String>,
    pub models: Option<Vec<Entry>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub base_url: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub api_key: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub api_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_output: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_output_field: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub images: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub input: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub output: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub cache_read: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
}

impl Entries {
    /// From the named file, else from [`INLINE_VARIABLE`], else from the usual file if it exists.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        if let Some(path) = named {
            return document::read_yaml(path);
        }
        if let Some(text) = files::env(INLINE_VARIABLE) {
            return document::parse_yaml(&text, INLINE_VARIABLE);
        }
        match files::config_dir().map(|folder| folder.join("models.yaml")) {
            Some(usual) if usual.exists() => document::read_yaml(&usual),
            _ => Ok(Self::default()),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.models.iter().flatten()
    }

    pub fn named(&self, name: &str) -> Option<&Entry> {
        self.iter().find(|entry| entry.name.eq_ignore_ascii_case(name))
    }
}

impl Entry {
    /// The key and the values of headers that look like credentials, as written.
    pub fn credentials(&self) -> impl Iterator<Item = &String> {
        let is_secret =
            |name: &str| ["auth", "key", "token", "secret"].iter().any(|word| name.contains(word));
        let headers = self.headers.iter().filter(move |(name, _)| is_secret(&name.to_lowercase()));
        self.api_key.iter().chain(headers.map(|(_, value)| value))
    }

    /// The entry's prices laid over the `listed` ones.
    pub fn tiers(&self, listed: Vec<Tier>) -> Vec<Tier> {
        if [self.input, self.output, self.cache_read, self.cache_write] == [None; 4] {
            return listed;
        }
        let base = listed.first();
        let input = self.input.or(base.map(|tier| tier.input));
        let output = self.output.or(base.map(|tier| tier.output));
        let tier = input.zip(output).map(|(input, output)| {
            // A listed cache price is a share of the input price, and follows it.
            let share = |price: fn(&Tier) -> f64| {
                base.filter(|tier| tier.input > 0.0).map_or(1.0, |tier| price(tier) / tier.input)
            };
            let cache_read = self.cache_read.unwrap_or(input * share(|tier| tier.cache_read));
            let cache_write = self.cache_write.unwrap_or(input * share(|tier| tier.cache_write));
            Tier { from_tokens: 0, input, output, cache_read, cache_write }
        });
        tier.into_iter().collect()
    }
}

/// The name in a value of the form `$NAME` or `${NAME}`.
pub fn variable_in(value: &str) -> Option<&str> {
    Some(value.strip_prefix('$')?.trim_start_matches('{').trim_end_matches('}'))
}

pub fn expand(value: &str) -> Result<String> {
    match variable_in(value) {
        Some(name) => files::env(name)
            .with_context(|| format!("models.yaml refers to ${name}, which is not set")),
        None => Ok(value.to_owned()),
    }
}
