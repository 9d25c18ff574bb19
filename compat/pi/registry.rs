//! The models that pi knows: its built-in ones, and those of `models.json`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::message;
use super::model::{LEVELS, Model};
use super::providers::{self, preset_of};
use super::setup::{Setup, read_json};
use crate::common::json::{self, items, string};
use crate::common::{files, scalar};
use crate::provider::catalogue::{self, Listing};
use crate::provider::presets::{Dialect, Preset};
use crate::provider::thinking::ThinkingFormat;
use crate::trace::Api;

/// What pi assumes of a model that says nothing.
const USUAL_WINDOW: u64 = 128_000;
const USUAL_MAX_TOKENS: u64 = 16_384;

/// Makes each size and price a plain number, however it was written.
fn read_numbers(value: &mut Value) -> Result<()> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(read_numbers)?,
        Value::Object(fields) => {
            for (key, field) in fields.iter_mut().filter(|(_, field)| !field.is_null()) {
                match key.as_str() {
                    "contextWindow" | "maxTokens" => {
                        *field = scalar::parsed::<_, u64>(&*field)
                            .context(key.clone())?
                            .into();
                    }
                    "cost" => read_prices(field)?,
                    "headers" | "compat" | "samplingParams" | "samplingParamsByThinkingLevel" => {}
                    _ => read_numbers(field)?,
                }
            }
        }
        _ => {}
    }
    Ok(())
}

fn read_prices(cost: &mut Value) -> Result<()> {
    for kind in message::PRICED {
        if let Some(price) = cost.get_mut(kind).filter(|price| !price.is_null()) {
            *price = scalar::parsed::<_, f64>(&*price)
                .with_context(|| format!("cost.{kind}"))?
                .into();
        }
    }
    Ok(())
}

pub struct Registry {
    pub(super) providers: Value,
    pub(super) logins: Value,
}

impl Registry {
    pub fn load(setup: &Setup) -> Result<Self> {
        let path = setup.agent_dir.join("models.json");
        let mut providers = read_json(&path)?["providers"].take();
        read_numbers(&mut providers).with_context(|| path.display().to_string())?;
        Ok(Self {
            providers,
            logins: read_json(&setup.agent_dir.join("auth.json"))?,
        })
    }

    pub(super) fn configured(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.providers.as_object().into_iter().flatten()
    }

    /// Any id is taken, as pi takes it, so long as the provider is known.
    pub(super) fn describe(&self, provider: &str, id: &str) -> Option<Model> {
        let shared = &self.providers[provider];
        let preset = preset_of(provider);
        let declared = items(&shared["models"]).find(|model| model["id"] == id);
        let vendor = preset.filter(|_| declared.is_none());
        let listing = vendor
            .and_then(|preset| catalogue::find(preset.name, id))
            .unwrap_or_default();

        let mut own = super::without_nulls(json!({
            "compat": shared["compat"],
            "thinkingLevelMap": level_map(&listing),
        }));
        for given in declared.into_iter().chain(shared["modelOverrides"].get(id)) {
            lay_over(&mut own, given);
        }
        let field = |name: &str| own[name].as_str().or(shared[name].as_str());
        let listed_api = listing.api.or(preset.map(|preset| preset.api));
        let api = match preset {
            Some(preset) if preset.dialect == Dialect::Codex => Some(message::CODEX_API),
            _ => listed_api.map(message::api_name),
        };
        let reasons = listing
            .thinking_format
            .is_some_and(|format| format != ThinkingFormat::None);
        let usual_input = if listing.takes_images.unwrap_or(vendor.is_some()) {
            json!(["text", "image"])
        } else {
            json!(["text"])
        };
        let size = |name: &str, listed: Option<u64>| own[name].as_u64().or(listed);
        Some(Model {
            id: id.into(),
            name: own["name"].as_str().unwrap_or(id).into(),
            api: field("api").or(api)?.into(),
            provider: provider.into(),
            base_url: (field("baseUrl").map(String::from))
                .or_else(|| Some(usual_url(preset?, &listing)))?,
            reasoning: own["reasoning"].as_bool().unwrap_or(reasons),
            input: own.get("input").cloned().unwrap_or(usual_input),
            cost: prices(&own["cost"], &listing),
            context_window: size("contextWindow", listing.window).unwrap_or(USUAL_WINDOW),
            max_tokens: size("maxTokens", listing.max_output).unwrap_or(USUAL_MAX_TOKENS),
            listed_format: listing.thinking_format,
            own,
        })
    }

    /// The other models that `models.json` has for its provider.
    pub fn declared_beside(&self, model: &Model) -> Vec<Model> {
        let ids = items(&self.providers[&model.provider]["models"]).map(|one| string(&one["id"]));
        ids.filter(|id| *id != model.id)
            .filter_map(|id| self.describe(&model.provider, id))
            .collect()
    }

    /// The models that have a key.
    pub fn available(&self, setup: &Setup) -> Vec<Model> {
        let declared = self.configured().flat_map(|(provider, shared)| {
            items(&shared["models"]).map(|model| (provider.as_str(), string(&model["id"])))
        });
        let listed = providers::all()
            .filter(|provider| self.has_key(setup, provider.name))
            .filter_map(|provider| Some((provider.name, provider.preset()?)))
            .flat_map(|(name, preset)| {
                let current = catalogue::of_provider(preset.name).filter(Listing::is_complete);
                current.map(move |listing| (name, listing.id))
            });
        let mut seen = std::collections::HashSet::new();
        let wanted = declared
            .filter(|(provider, _)| self.has_key(setup, provider))
            .chain(listed)
            .filter(|pair| seen.insert(*pair));
        wanted
            .filter_map(|(provider, id)| self.describe(provider, id))
            .collect()
    }

    /// A model that is declared or listed, and has a key.
    pub fn find(&self, setup: &Setup, provider: &str, id: &str) -> Option<Model> {
        let declared = items(&self.providers[provider]["models"]).any(|model| model["id"] == id);
        let known = declared
            || preset_of(provider).is_some_and(|preset| catalogue::find(preset.name, id).is_some());
        self.describe(provider, id)
            .filter(|_| known && self.has_key(setup, provider))
    }
}

/// Objects are merged field by field. A null stays, as it says that a level is missing.
fn lay_over(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(fields), Value::Object(more)) => {
            for (name, value) in more {
                lay_over(fields.entry(name).or_insert(Value::Null), value);
            }
        }
        (base, over) => *base = over.clone(),
    }
}

fn level_map(listing: &Listing) -> Option<Value> {
    let levels = &listing.thinking_levels;
    let word = |name: &str| {
        let level = levels.iter().find(|one| json::name(&one.level) == name);
        level.map(|level| level.word.clone())
    };
    let pairs = LEVELS.map(|name| (name, word(name)));
    (!levels.is_empty()).then(|| pairs.into_iter().collect())
}

fn usual_url(preset: &Preset, listing: &Listing) -> String {
    let mut url = match listing.base_url {
        "" => preset.base_url,
        listed => listed,
    };
    if listing.api.unwrap_or(preset.api) == Api::Messages {
        // pi's URLs for Anthropic's API leave out the version.
        url = url.trim_end_matches("/v1");
    }
    shellexpand::env_with_context_no_errors(url, files::env).into_owned()
}

fn prices(own: &Value, listing: &Listing) -> Value {
    let listed = listing.tiers.first().map_or([0.0; 4], |tier| {
        [tier.input, tier.output, tier.cache_read, tier.cache_write]
    });
    let price = |(kind, listed): (&&'static str, f64)| {
        (*kind, message::number(own[kind].as_f64().unwrap_or(listed)))
    };
    message::PRICED.iter().zip(listed).map(price).collect()
}
