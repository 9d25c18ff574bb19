//! Decides which model to call and where. `model_facts.rs` fills in the rest.

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::Url;
use serde::Serialize;

use super::model_facts;
use crate::common::files::env;
use crate::provider::Model;
use crate::provider::catalogue::{self, Listing};
use crate::provider::entries::{Entries, Entry};
use crate::provider::presets::{self, COMPATIBLE, PRESETS, Preset};
use crate::settings::{Layers, Settings};
use crate::trace::Api;

pub const ENTRY: &str = "models.yaml";
pub const CATALOGUE: &str = "catalogue";
pub const DEFAULT: &str = "default";
const NO_MODEL: &str = "\
no model is configured. Do one of these:
  export ANTHROPIC_API_KEY=...   (or OPENAI_API_KEY, or another that `agent --list-models` names)
  export AGENT_BASE_URL=http://127.0.0.1:8080/v1 AGENT_MODEL=NAME   (any OpenAI-compatible server; AGENT_API_KEY if it needs a key)
  pass --provider NAME --model NAME, or set default_model in ~/.config/agent/models.yaml";

pub struct Choice {
    pub name: String,
    pub id: String,
    /// An empty one if it has none.
    pub entry: Entry,
    pub listing: Listing,
    pub preset: &'static Preset,
    /// Whose quirks, prices and key it has. A vendor's own server has those, whatever it is called.
    pub vendor: &'static Preset,
    pub url: Url,
    /// Whether `AGENT_API_KEY` is meant for it.
    pub takes_general_key: bool,
}

/// The model, and then those to fall back on.
pub fn models(settings: &Settings, entries: &Entries, layers: &mut Layers) -> Result<Vec<Model>> {
    let first = choose(settings, entries, layers)?;
    let mut models = vec![model_facts::resolve(&first, settings, layers)?];
    for name in &settings.fallback_names() {
        let fallback = fallback(name, &first, settings, entries);
        models.push(fallback.with_context(|| format!("the fallback model {name}"))?);
    }
    Ok(models)
}

/// A bare name is on the same server as the first model, unless only another vendor lists it.
fn fallback(name: &str, first: &Choice, settings: &Settings, entries: &Entries) -> Result<Model> {
    let is_elsewhere = first.vendor.owns(first.url.as_str())
        && catalogue::find(first.vendor.name, name).is_none()
        && is_listed(name);
    let is_beside_first = entries.named(name).is_none() && !is_elsewhere;
    let own = Settings {
        model: Some(name.into()),
        provider: is_beside_first.then(|| first.preset.name.into()),
        base_url: is_beside_first.then(|| first.url.to_string()),
        context_window: None,
        ..settings.clone()
    };
    let unshown = &mut Layers::default();
    let mut choice = choose(&own, entries, unshown)?;
    choice.takes_general_key = choice.url.origin() == first.url.origin();
    if is_beside_first {
        choice.entry = first.entry.only_access();
    }
    model_facts::resolve(&choice, &own, unshown)
}

fn is_listed(name: &str) -> bool {
    PRESETS
        .iter()
        .any(|preset| catalogue::find(preset.name, name).is_some())
}

fn choose(settings: &Settings, entries: &Entries, layers: &mut Layers) -> Result<Choice> {
    let (name, entry) = name_and_entry(settings, entries, layers);
    if let Some(name) = name
        .as_deref()
        .filter(|_| entry.name.is_empty() && settings.provider.is_none())
        && let Some(meant) = entries.mistyped_as(name)
        && !is_listed(name)
    {
        bail!(
            "models.yaml has no entry {name:?}, but it has {:?}. If {name} is the server's own \
             name for a model, pass --provider with it",
            meant.name
        );
    }
    let url = settings.base_url.clone();
    let url = url.or_else(|| fill_in(layers, "base_url", ENTRY, entry.base_url.clone()));
    let preset = preset(settings, &entry, name.as_deref(), url.as_deref(), layers)?;
    let vendor = match url.as_deref().and_then(presets::serving) {
        Some(vendor) if preset.name == COMPATIBLE => vendor,
        _ => preset,
    };
    let name = name
        .or_else(|| fill_in(layers, "model", DEFAULT, non_empty(preset.default_model)))
        .with_context(|| {
            format!(
                "{} has no default model; pass --model or set AGENT_MODEL",
                preset.name
            )
        })?;
    let id = entry.api_id.clone().unwrap_or(name.clone());
    let listing = catalogue::find(vendor.name, &id).unwrap_or_default();
    let url = match url {
        Some(url) => url,
        None => usual_url(preset, &listing, layers)?,
    };
    let url = parse_base_url(&url)?;
    Ok(Choice {
        name,
        id,
        entry,
        listing,
        preset,
        vendor,
        url,
        takes_general_key: true,
    })
}

/// The gateway to which the vendor's own library is pointed.
pub fn url_from_variable(preset: &Preset) -> Option<String> {
    let given = env(preset.url_variable)?;
    let url = given.trim().trim_end_matches('/');
    // Anthropic's library adds the version itself.
    let lacks_version = preset.api == Api::Messages && !url.ends_with("/v1");
    Some(if lacks_version {
        format!("{url}/v1")
    } else {
        url.into()
    })
}

fn usual_url(preset: &Preset, listing: &Listing, layers: &mut Layers) -> Result<String> {
    if let Some(url) = fill_in(
        layers,
        "base_url",
        preset.url_variable,
        url_from_variable(preset),
    ) {
        return Ok(url);
    }
    let advice = "pass --base-url or set AGENT_BASE_URL";
    let template = non_empty(listing.base_url).or(non_empty(preset.base_url));
    let template = template.with_context(|| format!("{} needs a URL; {advice}", preset.name))?;
    let url = shellexpand::env_with_context(&template, |name| env(name).map(Some).ok_or(()))
        .map_err(|unset| {
            anyhow!(
                "{} needs {}; set it, or {advice}",
                preset.name,
                unset.var_name
            )
        })?;
    layers.note("base_url", &url, DEFAULT);
    Ok(url.into())
}

/// Passes on a value for a setting that was left out, and notes its source for `--dry-run`.
pub fn fill_in<T: Serialize>(
    layers: &mut Layers,
    key: &str,
    source: &str,
    value: Option<T>,
) -> Option<T> {
    let value = value?;
    layers.note(key, &value, source);
    Some(value)
}

fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

/// The model's name, if anything gives one, and its entry or else an empty one.
fn name_and_entry(
    settings: &Settings,
    entries: &Entries,
    layers: &mut Layers,
) -> (Option<String>, Entry) {
    // An entry, with its URL and key, is for its own provider only.
    let suits_provider = |entry: &Entry| match (&settings.provider, &entry.provider) {
        (Some(asked), Some(own)) => asked.eq_ignore_ascii_case(own),
        _ => true,
    };
    let default_name = entries.default_model.clone();
    let default_name = default_name.filter(|name| entries.named(name).is_none_or(suits_provider));
    let name = settings
        .model
        .clone()
        .or_else(|| fill_in(layers, "model", ENTRY, default_name));
    let entry = name.as_ref().and_then(|name| entries.named(name));
    let entry = entry
        .filter(|entry| suits_provider(entry))
        .cloned()
        .unwrap_or_default();
    (name, entry)
}

fn preset(
    settings: &Settings,
    entry: &Entry,
    model_name: Option<&str>,
    url: Option<&str>,
    layers: &mut Layers,
) -> Result<&'static Preset> {
    let named = settings.provider.clone();
    if let Some(name) = named.or_else(|| fill_in(layers, "provider", ENTRY, entry.provider.clone()))
    {
        return presets::named(&name);
    }
    let model_id = entry.api_id.as_deref().or(model_name);
    let (preset, clue) = infer_provider(url, model_id).ok_or_else(|| match model_name {
        None => anyhow!(NO_MODEL),
        Some(name) => anyhow!(
            "the model {name:?} is in neither models.yaml nor the catalogue; \
             pass --provider or --base-url with it"
        ),
    })?;
    layers.note("provider", preset.name, clue);
    Ok(preset)
}

/// A provider for a user who named none, and what suggests it.
fn infer_provider(
    url: Option<&str>,
    model: Option<&str>,
) -> Option<(&'static Preset, &'static str)> {
    if let Some(url) = url {
        let preset = presets::serving(url).or_else(|| presets::named(COMPATIBLE).ok())?;
        return Some((preset, "base URL"));
    }
    let has_key = |preset: &&Preset| preset.is_chosen_by_key && env(preset.key_variable).is_some();
    let best = |fits: &dyn Fn(&str) -> bool| {
        let mut fitting = PRESETS.iter().filter(|preset| fits(preset.name));
        fitting.clone().find(has_key).or_else(|| fitting.next())
    };
    let by_name = model.and_then(|model| {
        best(&|provider| catalogue::find(provider, model).is_some())
            .or_else(|| best(&|provider| catalogue::has_family_of(provider, model)))
    });
    match by_name {
        Some(preset) => Some((preset, CATALOGUE)),
        None => PRESETS
            .iter()
            .find(has_key)
            .map(|preset| (preset, preset.key_variable)),
    }
}

/// The URL is shown in traces and in errors, so it may hold nothing secret.
fn parse_base_url(text: &str) -> Result<Url> {
    let is_version = |query: &str| query.starts_with("api-version=") && !query.contains('&');
    ensure!(
        text.split_once('?')
            .is_none_or(|(_, query)| is_version(query))
            && !text.split('/').take(3).any(|part| part.contains('@')),
        "the base URL may hold no user name, no password, and no query but api-version; \
         put credentials under headers in models.yaml"
    );
    Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty())
        .with_context(|| format!("the base URL {text:?} is not like http://127.0.0.1:8080/v1"))
}
