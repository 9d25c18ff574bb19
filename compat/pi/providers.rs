//! pi's built-in providers, from `providers.tsv`, and which of ours each one is.

use serde::Deserialize;
use serde_json::{Value, json};

use super::model::Model;
use crate::provider::presets::{self, Preset};
use crate::provider::table;

/// Whether `agent` can call a provider as pi does.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    Same,
    /// Through another API than pi uses.
    Other,
    None,
}

pub struct BuiltIn {
    pub name: &'static str,
    pub reach: Reach,
    pub default_model: &'static str,
    compat: &'static str,
}

impl BuiltIn {
    fn parse(row: &'static str) -> Option<Self> {
        let mut fields = table::fields(row);
        Some(Self {
            name: fields.next()?,
            reach: table::variant(fields.next()?)?,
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

pub fn all() -> impl Iterator<Item = BuiltIn> {
    table::rows(include_str!("providers.tsv")).filter_map(BuiltIn::parse)
}

pub fn named(name: &str) -> Option<BuiltIn> {
    all().find(|provider| provider.name == name)
}

/// Whether we reach this model by another API than pi does.
pub fn has_other_api(model: &Model) -> bool {
    let is_claude_by_router = model.provider == "openrouter" && model.id.starts_with("anthropic/");
    let reach = named(&model.provider).map(|provider| provider.reach);
    model.own["api"].is_null() && (reach == Some(Reach::Other) || is_claude_by_router)
}

pub fn preset_of(name: &str) -> Option<&'static Preset> {
    named(name)?.preset()
}

/// pi knows a vendor by its URL too, whatever the user calls it.
pub fn serving(url: &str) -> Option<BuiltIn> {
    let vendor = presets::serving(url)?;
    all().find(|provider| provider.preset().is_some_and(|own| own.name == vendor.name))
}
