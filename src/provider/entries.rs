//! `models.yaml`: the user's own models, which override the catalogue.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::catalogue::Tier;
use super::thinking::{Level, ThinkingFormat};
use crate::common::json::is_default;
use crate::common::scalar::{one_or_many, some_parsed, some_switch};
use crate::common::secrets::names_a_credential;
use crate::common::{document, files, json, text};
use crate::trace::Extra;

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
    pub api_key_command: Option<String>,
    /// For how many seconds the output of that command is used.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "some_parsed")]
    pub api_key_lifetime: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub api_id: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "some_parsed")]
    pub context: Option<u64>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "some_parsed")]
    pub max_output: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_output_field: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "some_switch")]
    pub images: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub thinking_format: Option<ThinkingFormat>,
    #[serde(skip_serializing_if = "is_default")]
    pub thinking_levels: Vec<Level>,
    /// Whether the model takes a change of effort among the messages, which leaves its cache whole.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "some_switch")]
    pub effort_in_messages: Option<bool>,
    /// The built-in tools whose arguments the server is to keep within their schemas.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    pub strict_tools: Vec<String>,
    /// What the server is known to refuse, so that no request is spent on finding out.
    #[serde(skip_serializing_if = "is_default")]
    pub omits: Vec<Extra>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "some_parsed")]
    pub input: Option<f64>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "some_parsed")]
    pub output: Option<f64>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "some_parsed")]
    pub cache_read: Option<f64>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "some_parsed")]
    pub cache_write: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub body: Map<String, Value>,
}

impl Entries {
    /// From the named file, else from [`INLINE_VARIABLE`], else from the usual file if it exists.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        Self::load_with(named, text::read_authored)
    }

    pub fn load_with(
        named: Option<&Path>,
        text_of: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<Self> {
        let read = |path: &Path| Self::parse(&text_of(path)?, &path.display().to_string());
        if let Some(path) = named {
            return read(path);
        }
        if let Some(text) = files::env(INLINE_VARIABLE) {
            return Self::parse(&text, INLINE_VARIABLE);
        }
        match files::config_dir().map(|folder| folder.join("models.yaml")) {
            Some(usual) if usual.exists() => read(&usual),
            _ => Ok(Self::default()),
        }
    }

    pub fn parse(yaml: &str, source: &str) -> Result<Self> {
        let entries: Self = document::parse_yaml(
            &document::with_plain_keys(yaml, &["headers", "body"]),
            source,
        )?;
        for entry in entries.iter() {
            let prices = [
                entry.input,
                entry.output,
                entry.cache_read,
                entry.cache_write,
            ];
            let are_sound = prices
                .into_iter()
                .flatten()
                .all(|price| price.is_finite() && price >= 0.0);
            ensure!(
                are_sound,
                "{source}: a price of {} is not a number from 0 up",
                entry.name
            );
            let has_two_keys = entry.api_key.is_some() && entry.api_key_command.is_some();
            ensure!(
                !has_two_keys,
                "{source}: {} has both api_key and api_key_command",
                entry.name
            );
            ensure!(
                !entry.omits.contains(&Extra::Unknown),
                "{source}: the omits of {} must be among {}",
                entry.name,
                Extra::ALL.map(|extra| json::name(&extra)).join(", ")
            );
            let sets_history = ["messages", "input"]
                .iter()
                .any(|key| entry.body.contains_key(*key));
            ensure!(
                !sets_history,
                "{source}: the body of {} may not set the messages",
                entry.name
            );
        }
        Ok(entries)
    }

    /// An entry that the name was likely meant for. Names that differ in a digit are different models.
    pub fn mistyped_as(&self, name: &str) -> Option<&Entry> {
        let digits = |name: &str| {
            name.chars()
                .filter(char::is_ascii_digit)
                .collect::<String>()
        };
        self.iter().find(|entry| {
            let slips =
                strsim::damerau_levenshtein(&entry.name.to_lowercase(), &name.to_lowercase());
            let most_slips = if entry.name.len() < 8 { 1 } else { 2 };
            (1..=most_slips).contains(&slips) && digits(&entry.name) == digits(name)
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.models.iter().flatten()
    }

    pub fn named(&self, name: &str) -> Option<&Entry> {
        self.iter()
            .find(|entry| entry.name.eq_ignore_ascii_case(name))
    }
}

impl Entry {
    fn credential_headers(&self) -> impl Iterator<Item = &String> {
        self.headers
            .iter()
            .filter(|(name, _)| names_a_credential(name))
            .map(|(_, value)| value)
    }

    /// What any model on the same server needs, and nothing of this one.
    pub fn only_access(&self) -> Self {
        Self {
            name: self.name.clone(),
            base_url: self.base_url.clone(),
            api_key: self.api_key.clone(),
            api_key_command: self.api_key_command.clone(),
            api_key_lifetime: self.api_key_lifetime,
            headers: self.headers.clone(),
            body: self.body.clone(),
            ..Self::default()
        }
    }

    pub fn has_credentials(&self) -> bool {
        self.api_key.is_some()
            || self.api_key_command.is_some()
            || self.credential_headers().next().is_some()
    }

    /// The names of the variables that hold its credentials.
    pub fn credential_variables(&self) -> Vec<String> {
        let in_key = self
            .api_key
            .as_deref()
            .and_then(variable_in)
            .map(String::from);
        in_key
            .into_iter()
            .chain(
                self.credential_headers()
                    .flat_map(|value| split_header(value).1),
            )
            .collect()
    }

    /// The credentials that are written out in it.
    pub fn literal_credentials(&self) -> Vec<String> {
        let mut literals: Vec<String> = self
            .api_key
            .iter()
            .filter(|key| variable_in(key).is_none())
            .cloned()
            .collect();
        for (text, _) in self.credential_headers().map(|value| split_header(value)) {
            // The first of two words is a scheme, such as `Bearer`.
            literals.extend(
                text.split_once(' ')
                    .map(|(_, token)| token.into())
                    .or(Some(text)),
            );
        }
        literals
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
                base.filter(|tier| tier.input > 0.0)
                    .map_or(1.0, |tier| price(tier) / tier.input)
            };
            let cache_read = self
                .cache_read
                .unwrap_or(input * share(|tier| tier.cache_read));
            let cache_write = self
                .cache_write
                .unwrap_or(input * share(|tier| tier.cache_write));
            Tier {
                from_tokens: 0,
                input,
                output,
                cache_read,
                cache_write,
            }
        });
        tier.into_iter().collect()
    }
}

/// The name in a value of the form `$NAME` or `${NAME}`.
fn variable_in(value: &str) -> Option<&str> {
    Some(
        value
            .trim()
            .strip_prefix('$')?
            .trim_start_matches('{')
            .trim_end_matches('}'),
    )
}

fn variable(name: &str) -> Result<String> {
    files::env(name).with_context(|| format!("models.yaml refers to ${name}, which is not set"))
}

/// A key is a literal, or else one variable.
pub fn expand_key(value: &str) -> Result<String> {
    variable_in(value).map_or_else(|| Ok(value.to_owned()), variable)
}

/// A header may have variables anywhere, and `$$` for a dollar sign.
pub fn expand_header(value: &str) -> Result<String> {
    let expanded = shellexpand::env_with_context(value, |name| variable(name).map(Some));
    Ok(expanded.map_err(|error| error.cause)?.trim().to_owned())
}

/// A header's own text, and the names of its variables.
fn split_header(value: &str) -> (String, Vec<String>) {
    let mut names = Vec::new();
    let text = shellexpand::env_with_context_no_errors(value, |name| {
        names.push(name.to_owned());
        Some("")
    });
    (text.into_owned(), names)
}
