//! The providers that are known by name, from `catalogue/providers.tsv`.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::table;
use crate::trace::Api;

pub const COMPATIBLE: &str = "openai-compatible";

/// With nothing configured, the first that is chosen by its key is used.
pub static PRESETS: LazyLock<Vec<Preset>> = LazyLock::new(|| {
    table::rows(include_str!("../../catalogue/providers.tsv"))
        .filter_map(Preset::parse)
        .collect()
});

/// The ways in which servers of one API differ.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Plain,
    Codex,
    DeepSeek,
    Gemini,
    Mistral,
    Ollama,
    OpenAi,
    OpenRouter,
    Xai,
}

/// Empty fields do not apply to the provider.
#[derive(Debug)]
pub struct Preset {
    pub name: &'static str,
    /// That of its models which the catalogue does not list.
    pub api: Api,
    pub dialect: Dialect,
    /// It may hold `${VARIABLE}`.
    pub base_url: &'static str,
    /// The variable with which the vendor's own library is pointed at a gateway.
    pub url_variable: &'static str,
    pub key_variable: &'static str,
    pub bearer_header: &'static str,
    /// Whether its key alone, being set, is a wish to use it.
    pub is_chosen_by_key: bool,
    pub default_model: &'static str,
}

impl Preset {
    fn parse(row: &'static str) -> Option<Self> {
        let mut fields = table::fields(row);
        Some(Self {
            name: fields.next()?,
            api: table::variant(fields.next()?)?,
            dialect: table::variant(fields.next()?)?,
            base_url: fields.next()?,
            url_variable: fields.next()?,
            key_variable: fields.next()?,
            bearer_header: fields.next()?,
            is_chosen_by_key: table::switch(fields.next()?)?,
            default_model: fields.next()?,
        })
    }

    /// Whether `url` is on the vendor's own server.
    pub fn owns(&self, url: &str) -> bool {
        let Some(own) = self.base_url.strip_prefix("https://") else {
            return false;
        };
        let Some(other) = url.strip_prefix("https://") else {
            return false;
        };
        let labels = |address: &'_ str| {
            let host = address.split('/').next().unwrap_or_default();
            host.split('.').map(str::to_owned).collect::<Vec<_>>()
        };
        let own = labels(own);
        let other = labels(other);
        let fits = |(own, other): (&String, &String)| own == other || own.starts_with('$');
        own.len() == other.len() && own.iter().zip(&other).all(fits)
    }
}

pub fn named(name: &str) -> Result<&'static Preset> {
    PRESETS
        .iter()
        .find(|preset| preset.name.eq_ignore_ascii_case(name.trim()))
        .with_context(|| {
            let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
            format!("unknown provider {name:?}; use one of {}", names.join(", "))
        })
}

/// The preset to use for any server that speaks this API.
pub fn for_api(api: Api) -> Option<&'static str> {
    match api {
        Api::Chat => Some(COMPATIBLE),
        Api::Messages => Some("anthropic"),
        Api::Responses => Some("openai"),
        Api::Other => None,
    }
}

/// The vendor whose own server `url` is on. Where several share one, the path decides.
pub fn serving(url: &str) -> Option<&'static Preset> {
    let mut owners = PRESETS.iter().filter(|preset| preset.owns(url));
    owners
        .clone()
        .find(|preset| url.starts_with(preset.base_url))
        .or_else(|| owners.next())
}
