//! pi's models and keys, from `models.json` and `auth.json`, and their form in `models.yaml`.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::setup::{Setup, read_json};
use super::{items, message, string};
use crate::provider::catalogue;
use crate::provider::entries::Entry;
use crate::provider::presets::{self, PRESETS, Preset};
use crate::trace::{Api, Origin};

pub const LEVELS: [&str; 7] = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];

/// Serialises as pi's `Model`.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Model {
    pub id: String,
    pub name: String,
    pub api: String,
    pub provider: String,
    pub base_url: String,
    pub reasoning: bool,
    pub input: Value,
    pub cost: Value,
    pub context_window: u64,
    pub max_tokens: u64,
    /// Its own part of `models.json`.
    #[serde(skip)]
    own: Value,
}

impl Model {
    pub fn reference(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }

    pub fn origin(&self) -> Origin {
        Origin { api: message::api_of(&self.api), model: self.id.clone(), ..Origin::default() }
    }

    pub fn levels(&self) -> Vec<&'static str> {
        let offered = |level: &&str| match self.own["thinkingLevelMap"].get(*level) {
            _ if !self.reasoning => *level == "off",
            Some(mapped) => !mapped.is_null(),
            None => !["xhigh", "max"].contains(level),
        };
        LEVELS.into_iter().filter(offered).collect()
    }

    /// The nearest level that this model has.
    pub fn clamp(&self, level: &str) -> &'static str {
        let (offered, at) =
            (self.levels(), LEVELS.iter().position(|known| *known == level).unwrap_or(0));
        LEVELS[at..]
            .iter()
            .chain(LEVELS[..at].iter().rev())
            .find(|level| offered.contains(level))
            .unwrap_or(&"off")
    }

    pub fn matches(&self, pattern: &str) -> bool {
        let glob = globset::GlobBuilder::new(pattern)
            .case_insensitive(true)
            .build()
            .map(|glob| glob.compile_matcher());
        let by_glob =
            glob.is_ok_and(|glob| glob.is_match(&self.id) || glob.is_match(self.reference()));
        by_glob
            || [self.reference(), self.name.clone()]
                .iter()
                .any(|name| name.to_lowercase().contains(&pattern.to_lowercase()))
    }
}

/// Splits `model:level`.
pub fn split_level(pattern: &str) -> (&str, Option<&str>) {
    pattern
        .rsplit_once(':')
        .filter(|(_, level)| LEVELS.contains(level))
        .map_or((pattern, None), |(model, level)| (model, Some(level)))
}

/// The providers that both we and pi know by name.
fn built_in() -> impl Iterator<Item = (&'static str, &'static Preset)> {
    let vendors = PRESETS.iter().filter(|preset| !preset.key_variable.is_empty());
    vendors.map(|preset| (if preset.name == "gemini" { "google" } else { preset.name }, preset))
}

fn preset_of(provider: &str) -> Option<&'static Preset> {
    built_in().find(|(name, _)| *name == provider).map(|(_, preset)| preset)
}

/// The catalogue does not say which models reason, so this goes by their families' names.
fn reasons(id: &str) -> bool {
    let families = [
        "claude",
        "gpt-5",
        "gpt-6",
        "gpt-oss",
        "gemini-2.5",
        "gemini-3",
        "deepseek-v4",
        "deepseek-reasoner",
    ];
    let older =
        ["claude-2", "claude-3-5", "claude-3-haiku", "claude-3-opus", "claude-3-sonnet", "-chat"];
    (families.iter().any(|family| id.contains(family))
        || ["o1", "o3", "o4"].iter().any(|family| id.starts_with(family)))
        && !older.iter().any(|old| id.contains(old))
}

pub struct Registry {
    providers: Value,
    logins: Value,
}

impl Registry {
    pub fn load(setup: &Setup) -> Result<Self> {
        let providers = read_json(&setup.agent_dir.join("models.json"))?["providers"].take();
        Ok(Self { providers, logins: read_json(&setup.agent_dir.join("auth.json"))? })
    }

    fn configured(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.providers.as_object().into_iter().flatten()
    }

    /// Any id is taken, as pi takes it, so long as the provider is known.
    fn describe(&self, provider: &str, id: &str) -> Option<Model> {
        let (shared, preset) = (&self.providers[provider], preset_of(provider));
        let declared = items(&shared["models"]).find(|model| model["id"] == id);
        let own = declared.or(shared["modelOverrides"].get(id)).cloned().unwrap_or_default();
        let field = |name: &str| own[name].as_str().or(shared[name].as_str()).map(str::to_owned);
        let vendor = preset.filter(|_| declared.is_none());
        let listing =
            vendor.and_then(|preset| catalogue::find(preset.catalogue, id)).unwrap_or_default();
        let prices = listing
            .tiers
            .first()
            .map_or([0.0; 4], |tier| [tier.input, tier.output, tier.cache_read, tier.cache_write]);
        let cost = message::PRICED.iter().zip(prices).map(|(kind, listed)| {
            (*kind, message::number(own["cost"][kind].as_f64().unwrap_or(listed)))
        });
        // pi's URLs for Anthropic's API leave out the version.
        let usual_url = preset.map(|preset| {
            if preset.api == Api::Messages {
                preset.base_url.trim_end_matches("/v1")
            } else {
                preset.base_url
            }
        });
        Some(Model {
            id: id.into(),
            name: own["name"].as_str().unwrap_or(id).into(),
            api: field("api").or(preset.map(|preset| message::api_name(preset.api).into()))?,
            provider: provider.into(),
            base_url: field("baseUrl").or(usual_url.map(String::from))?,
            reasoning: own["reasoning"].as_bool().unwrap_or(vendor.is_some() && reasons(id)),
            input: own.get("input").cloned().unwrap_or_else(|| {
                if vendor.is_some() { json!(["text", "image"]) } else { json!(["text"]) }
            }),
            cost: cost.collect(),
            context_window: own["contextWindow"].as_u64().or(listing.window).unwrap_or(128_000),
            max_tokens: own["maxTokens"].as_u64().unwrap_or(if vendor.is_some() && reasons(id) {
                32_000
            } else {
                16_384
            }),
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
        let listed =
            built_in().filter(|(name, _)| self.has_key(setup, name)).flat_map(|(name, preset)| {
                let converses = |id: &&str| {
                    let listing = catalogue::find(preset.catalogue, id).unwrap_or_default();
                    !id.ends_with("-latest")
                        && listing.window > Some(60_000)
                        && listing.tiers.iter().any(|tier| tier.output > 0.0)
                };
                [preset.default_model]
                    .into_iter()
                    .chain(catalogue::names(preset.catalogue).filter(converses))
                    .map(move |id| (name, id))
            });
        let mut seen = std::collections::HashSet::new();
        let wanted = declared
            .filter(|(provider, _)| self.has_key(setup, provider))
            .chain(listed)
            .filter(|pair| seen.insert(*pair));
        wanted.filter_map(|(provider, id)| self.describe(provider, id)).collect()
    }

    /// A model that is declared or listed, and has a key.
    pub fn find(&self, setup: &Setup, provider: &str, id: &str) -> Option<Model> {
        let declared = items(&self.providers[provider]["models"]).any(|model| model["id"] == id);
        let known = declared
            || preset_of(provider)
                .is_some_and(|preset| catalogue::find(preset.catalogue, id).is_some());
        self.describe(provider, id).filter(|_| known && self.has_key(setup, provider))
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
        let candidates = self.available(setup).into_iter().filter(|model| {
            named.is_none_or(|named| named == model.provider) && model.matches(pattern)
        });
        match (candidates.max_by_key(|model| (model.id == pattern, model.id.clone())), exact) {
            (Some(model), _) => Ok(model),
            (None, Some((provider, id))) => {
                self.describe(provider, id).with_context(|| unknown(provider))
            }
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
        let (patterns, mut models) = (Self::patterns(setup), self.available(setup));
        let rank = |model: &Model| {
            patterns.iter().position(|pattern| model.matches(split_level(pattern).0))
        };
        models.retain(|model| patterns.is_empty() || rank(model).is_some());
        models.sort_by_cached_key(rank);
        models
    }

    /// The model as `agent` takes it. This is where an API or a login that we lack is refused.
    pub fn entry(&self, setup: &Setup, model: &Model) -> Result<Entry> {
        let (provider, shared) = (&model.provider, &self.providers[&model.provider]);
        let (api, vendor) = (message::api_of(&model.api), preset_of(provider));
        let usual = presets::for_api(api).with_context(|| {
            format!(
                "{} uses the API {}, which is not one that we speak",
                model.reference(),
                model.api
            )
        })?;
        let given = setup
            .flags
            .api_key
            .as_ref()
            .filter(|_| setup.flags.provider.as_ref().is_none_or(|named| named == provider));
        let key = match (given, self.logins[provider]["key"].as_str().or(shared["apiKey"].as_str()))
        {
            (Some(key), _) => key.clone(),
            _ if self.logins[provider]["type"] == "oauth" => bail!(
                "{provider} uses a subscription login, which is not supported; use an API key"
            ),
            (None, Some(key)) => resolve(setup, key)?,
            (None, None) => {
                let variable = vendor
                    .map(|preset| preset.key_variable)
                    .filter(|name| setup.variable(name).is_some());
                format!(
                    "${}",
                    variable.with_context(|| format!("No API key found for {provider}"))?
                )
            }
        };
        let headers = [&shared["headers"], &model.own["headers"]]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten();
        let mut headers = headers
            .map(|(name, value)| Ok((name.clone(), resolve(setup, string(value))?)))
            .collect::<Result<std::collections::BTreeMap<_, _>>>()?;
        if shared["authHeader"] == true && api == Api::Messages {
            let literal =
                key.strip_prefix('$').and_then(|name| setup.variable(name)).unwrap_or(&key);
            headers.insert("authorization".into(), format!("Bearer {literal}"));
        }
        // pi's default price is zero, and means unknown. Listed models keep the catalogue's tiers.
        let is_priced =
            message::PRICED.iter().any(|kind| model.own["cost"][kind].as_f64() > Some(0.0));
        let [input, output, cache_read, cache_write] =
            message::PRICED.map(|kind| model.cost[kind].as_f64().filter(|_| is_priced));
        let field = [&model.own, shared]
            .into_iter()
            .find_map(|part| part["compat"]["maxTokensField"].as_str());
        Ok(Entry {
            name: model.reference(),
            provider: Some(
                vendor
                    .filter(|preset| preset.api == api)
                    .map_or(usual, |preset| preset.name)
                    .into(),
            ),
            base_url: Some(format!(
                "{}{}",
                model.base_url.trim_end_matches('/'),
                if api == Api::Messages { "/v1" } else { "" }
            )),
            api_key: Some(key),
            api_id: Some(model.id.clone()),
            context: Some(model.context_window),
            max_output: Some(model.max_tokens),
            max_output_field: field
                .or((api == Api::Chat && vendor.is_none()).then_some("max_completion_tokens"))
                .map(String::from),
            images: Some(
                items(&model.input).any(|kind| kind == "image")
                    && *setup.setting("/images/blockImages") != true,
            ),
            input,
            output,
            cache_read,
            cache_write,
            headers,
        })
    }

    /// Entries that only name pi's other keys, so that `agent` hides those too.
    pub fn other_keys(&self, setup: &Setup) -> Vec<Entry> {
        let stored = self
            .logins
            .as_object()
            .into_iter()
            .flatten()
            .flat_map(|(_, login)| ["key", "access", "refresh"].map(|field| &login[field]));
        let keys = stored
            .chain(self.configured().map(|(_, shared)| &shared["apiKey"]))
            .filter_map(Value::as_str);
        let resolved =
            keys.filter(|key| !key.starts_with('!')).filter_map(|key| resolve(setup, key).ok());
        resolved.map(|key| Entry { api_key: Some(key), ..Entry::default() }).collect()
    }
}

/// Turns one of pi's values into one for `models.yaml`: a literal, or `$NAME`.
fn resolve(setup: &Setup, value: &str) -> Result<String> {
    if let Some(script) = value.strip_prefix('!') {
        let mut command = Command::new("sh");
        let output = command
            .args(["-c", script])
            .envs(&setup.environment)
            .stdin(Stdio::null())
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(
            output.status.success(),
            "the command for a key failed ({}): {script}",
            output.status
        );
        return Ok(crate::text::decode(output.stdout).trim().into());
    }
    let bare = value.trim_start_matches('$').trim_start_matches('{').trim_end_matches('}');
    if setup.variable(bare).is_some() {
        return Ok(format!("${bare}"));
    }
    let (mut resolved, mut rest) = (String::new(), value);
    while let Some((before, after)) = rest.split_once('$') {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let braced = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (name, tail) = braced
            .unwrap_or_else(|| after.split_at(after.find(|c| !is_name(c)).unwrap_or(after.len())));
        let (piece, tail) = match name {
            "" if after.starts_with(['$', '!']) => after.split_at(1),
            "" => ("$", after),
            name => (
                setup.variable(name).with_context(|| {
                    format!("pi's configuration refers to ${name}, which is not set")
                })?,
                tail,
            ),
        };
        resolved.extend([before, piece]);
        rest = tail;
    }
    Ok(resolved + rest)
}
