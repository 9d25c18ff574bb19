//! The models that pi knows, from `models.json` and `auth.json`, and the choice among them.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::message;
use super::model::{LEVELS, Model, split_level};
use super::setup::{Setup, read_json};
use crate::common::json::{self, items, string};
use crate::common::{files, scalar};
use crate::provider::catalogue::{self, Listing};
use crate::provider::presets::{PRESETS, Preset};
use crate::provider::thinking::ThinkingFormat;
use crate::trace::Api;

/// The providers that both we and pi know by name.
fn built_in() -> impl Iterator<Item = (&'static str, &'static Preset)> {
    let vendors = PRESETS
        .iter()
        .filter(|preset| !preset.key_variable.is_empty());
    vendors.map(|preset| {
        (
            if preset.name == "gemini" {
                "google"
            } else {
                preset.name
            },
            preset,
        )
    })
}

pub(super) fn preset_of(provider: &str) -> Option<&'static Preset> {
    built_in()
        .find(|(name, _)| *name == provider)
        .map(|(_, preset)| preset)
}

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
                    "headers" | "compat" => {}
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
    fn describe(&self, provider: &str, id: &str) -> Option<Model> {
        let shared = &self.providers[provider];
        let preset = preset_of(provider);
        let declared = items(&shared["models"]).find(|model| model["id"] == id);
        let mut own = declared
            .or(shared["modelOverrides"].get(id))
            .cloned()
            .unwrap_or_default();
        let vendor = preset.filter(|_| declared.is_none());
        let listing = vendor
            .and_then(|preset| catalogue::find(preset.name, id))
            .unwrap_or_default();
        let prices = listing.tiers.first().map_or([0.0; 4], |tier| {
            [tier.input, tier.output, tier.cache_read, tier.cache_write]
        });
        let cost = message::PRICED.iter().zip(prices).map(|(kind, listed)| {
            (
                *kind,
                message::number(own["cost"][kind].as_f64().unwrap_or(listed)),
            )
        });
        let cost: Value = cost.collect();
        let api = listing.api.or(preset.map(|preset| preset.api));
        let listed_url = Some(listing.base_url).filter(|url| !url.is_empty());
        let usual_url = listed_url
            .or(preset.map(|preset| preset.base_url))
            .map(|url| {
                // pi's URLs for Anthropic's API leave out the version.
                let url = if api == Some(Api::Messages) {
                    url.trim_end_matches("/v1")
                } else {
                    url
                };
                shellexpand::env_with_context_no_errors(url, files::env).into_owned()
            });
        let reasons = listing
            .thinking_format
            .is_some_and(|format| format != ThinkingFormat::None);
        let takes_images = listing.takes_images.unwrap_or(vendor.is_some());
        if !listing.thinking_levels.is_empty() && own.get("thinkingLevelMap").is_none() {
            let word = |name: &str| {
                let level = listing
                    .thinking_levels
                    .iter()
                    .find(|one| json::name(&one.level) == name);
                level.map(|level| level.word.clone())
            };
            own["thinkingLevelMap"] = LEVELS.map(|name| (name, word(name))).into_iter().collect();
        }
        let field = |name: &str| {
            own[name]
                .as_str()
                .or(shared[name].as_str())
                .map(str::to_owned)
        };
        Some(Model {
            id: id.into(),
            name: own["name"].as_str().unwrap_or(id).into(),
            api: field("api").or(api.map(|api| message::api_name(api).into()))?,
            provider: provider.into(),
            base_url: field("baseUrl").or(usual_url)?,
            reasoning: own["reasoning"].as_bool().unwrap_or(reasons),
            input: own.get("input").cloned().unwrap_or_else(|| {
                if takes_images {
                    json!(["text", "image"])
                } else {
                    json!(["text"])
                }
            }),
            cost,
            context_window: own["contextWindow"]
                .as_u64()
                .or(listing.window)
                .unwrap_or(128_000),
            max_tokens: own["maxTokens"]
                .as_u64()
                .or(listing.max_output)
                .unwrap_or(16_384),
            own,
        })
    }

    fn has_key(&self, setup: &Setup, provider: &str) -> bool {
        self.logins[provider].is_object()
            || self.providers[provider]["apiKey"].is_string()
            || preset_of(provider)
                .is_some_and(|preset| setup.variable(preset.key_variable).is_some())
    }

    /// The models that have a key.
    pub fn available(&self, setup: &Setup) -> Vec<Model> {
        let declared = self.configured().flat_map(|(provider, shared)| {
            items(&shared["models"]).map(|model| (provider.as_str(), string(&model["id"])))
        });
        let listed = built_in()
            .filter(|(name, _)| self.has_key(setup, name))
            .flat_map(|(name, preset)| {
                let current = catalogue::of_provider(preset.name).filter(Listing::is_complete);
                let ids = [preset.default_model]
                    .into_iter()
                    .chain(current.map(|listing| listing.id));
                ids.filter(|id| !id.is_empty()).map(move |id| (name, id))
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

    /// The model of the flags, else the one `remembered` by a session, else the default.
    pub fn choose(&self, setup: &Setup, remembered: Option<(String, String)>) -> Result<Model> {
        let named = setup.flags.provider.as_deref();
        let unknown = |provider: &str| match self.logins[provider]["type"].as_str() {
            Some("oauth") => format!(
                "{provider} uses a subscription login, which is not supported; use an API key"
            ),
            _ => format!(
                "the provider {provider} is not in pi's models.json, and its API is not one that we speak"
            ),
        };
        let Some((pattern, _)) = setup.flags.model.as_deref().map(split_level) else {
            let suits = |provider: &str| named.is_none_or(|named| named == provider);
            if let Some(model) = remembered
                .and_then(|(provider, id)| self.find(setup, &provider, &id))
                .filter(|model| suits(&model.provider))
            {
                return Ok(model);
            }
            return match (setup.setting("/defaultProvider").as_str().filter(|name| suits(name)), setup.setting("/defaultModel").as_str()) {
                (Some(provider), Some(id)) => self.describe(provider, id).with_context(|| unknown(provider)),
                _ => self.scope(setup).into_iter().find(|model| suits(&model.provider)).context("no model has a key; add one to pi's models.json or auth.json, or set a provider's variable"),
            };
        };
        let prefixed = pattern.split_once('/').filter(|(provider, id)| {
            named.is_none_or(|named| named == *provider) && self.describe(provider, id).is_some()
        });
        let exact = prefixed.or(named.map(|provider| (provider, pattern)));
        if let Some(model) = exact.and_then(|(provider, id)| self.find(setup, provider, id)) {
            return Ok(model);
        }
        // An older model is not on the list, and is found only by its whole name.
        let by_name: Vec<Model> = built_in()
            .filter_map(|(name, _)| self.find(setup, name, pattern))
            .collect();
        let candidates = by_name
            .into_iter()
            .chain(self.available(setup))
            .filter(|model| {
                named.is_none_or(|named| named == model.provider) && model.matches(pattern)
            });
        // Of equals this takes the last, which is the first in the list: a vendor before its resellers.
        match (
            candidates
                .rev()
                .max_by_key(|model| (model.id == pattern, model.id.clone())),
            exact,
        ) {
            (Some(model), _) => Ok(model),
            (None, Some((provider, id))) => self
                .describe(provider, id)
                .with_context(|| unknown(provider)),
            (None, None) => bail!("Model \"{pattern}\" not found"),
        }
    }

    pub fn patterns(setup: &Setup) -> Vec<&str> {
        let from_flag: Vec<&str> = setup.flags.models.iter().map(String::as_str).collect();
        if from_flag.is_empty() {
            items(setup.setting("/enabledModels")).map(string).collect()
        } else {
            from_flag
        }
    }

    /// The models to cycle through.
    pub fn scope(&self, setup: &Setup) -> Vec<Model> {
        let patterns = Self::patterns(setup);
        let mut models = self.available(setup);
        let rank = |model: &Model| {
            patterns
                .iter()
                .position(|pattern| model.matches(split_level(pattern).0))
        };
        models.retain(|model| patterns.is_empty() || rank(model).is_some());
        models.sort_by_cached_key(rank);
        models
    }
}
