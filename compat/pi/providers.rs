//! pi's built-in providers, from `providers.tsv`, and which of ours each one is.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Value, json};

use super::model::Model;
use crate::provider::presets::{self, Preset};
use crate::provider::table;
use crate::trace::Api;

/// Whether `agent` can call a provider as pi does.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    Same,
    /// Only through another API than pi uses. We can still list its models, and find its key.
    Other,
    None,
}

pub struct BuiltIn {
    pub name: &'static str,
    pub reach: Reach,
    /// The API in which its models get strict schemas.
    pub strict_api: Option<Api>,
    pub default_model: &'static str,
    compat: &'static str,
}

impl BuiltIn {
    fn parse(row: &'static str) -> Option<Self> {
        let mut fields = table::fields(row);
        Some(Self {
            name: fields.next()?,
            reach: table::variant(fields.next()?)?,
            strict_api: fields
                .next()
                .filter(|api| !api.is_empty())
                .and_then(table::variant),
            default_model: fields.next()?,
            compat: fields.next()?,
        })
    }

    pub fn preset(&self) -> Option<&'static Preset> {
        let our_name = match self.name {
            "google" => "gemini",
            same => same,
        };
        presets::named(our_name)
            .ok()
            .filter(|_| self.reach != Reach::None)
    }

    pub fn compat(&self) -> Value {
        self.compat.parse().unwrap_or(json!({}))
    }
}

pub fn all() -> impl Iterator<Item = &'static BuiltIn> {
    static ALL: LazyLock<Vec<BuiltIn>> = LazyLock::new(|| {
        let rows = table::rows(include_str!("providers.tsv"));
        rows.filter_map(BuiltIn::parse).collect()
    });
    ALL.iter()
}

pub fn named(name: &str) -> Option<&'static BuiltIn> {
    all().find(|provider| provider.name == name)
}

/// Whether we reach this model by another API than pi does.
pub fn has_other_api(model: &Model) -> bool {
    let is_exception = match &*model.provider {
        "openrouter" => model.id.trim_start_matches('~').starts_with("anthropic/"),
        "opencode" | "opencode-go" => model.id.starts_with("gemini-"),
        _ => false,
    };
    let reach = named(&model.provider).map(|provider| provider.reach);
    model.own["api"].is_null() && (reach == Some(Reach::Other) || is_exception)
}

pub fn preset_of(name: &str) -> Option<&'static Preset> {
    named(name)?.preset()
}

/// pi knows a vendor by its URL too, whatever the user calls it.
pub fn serving(url: &str) -> Option<&'static BuiltIn> {
    let vendor = presets::serving(url)?;
    all().find(|provider| provider.preset().is_some_and(|own| own.name == vendor.name))
}
