//! Decides which model to call and where, and fills in what the settings leave out.

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::Url;
use serde::Serialize;

use super::credentials;
use crate::common::files::env;
use crate::provider::entries::{Entries, Entry};
use crate::provider::presets::{self, COMPATIBLE, PRESETS, Preset};
use crate::provider::{Model, Timeouts, catalogue};
use crate::settings::{Layers, Settings};
use crate::trace::Api;

pub const ENTRY: &str = "models.yaml";
const CATALOGUE: &str = "catalogue";
const DEFAULT: &str = "default";
/// Messages insists on a limit. Every current Claude model allows this one.
const MESSAGES_MAX_OUTPUT: u64 = 32_000;
const NO_MODEL: &str = "\
no model is configured. Do one of these:
  export ANTHROPIC_API_KEY=...   (or OPENAI_API_KEY, OPENROUTER_API_KEY, GEMINI_API_KEY, GROQ_API_KEY, DEEPSEEK_API_KEY, MISTRAL_API_KEY, XAI_API_KEY)
  export AGENT_BASE_URL=http://127.0.0.1:8080/v1 AGENT_MODEL=NAME   (any OpenAI-compatible server; AGENT_API_KEY if it needs a key)
  pass --provider NAME --model NAME, or set default_model in ~/.config/agent/models.yaml";

pub fn choose(settings: &Settings, entries: &Entries, layers: &mut Layers) -> Result<Model> {
    let (name, entry) = name_and_entry(settings, entries, layers);
    if let Some(name) =
        name.as_deref().filter(|_| entry.name.is_empty() && settings.provider.is_none())
        && let Some(meant) = entries.mistyped_as(name)
        && !PRESETS.iter().any(|preset| catalogue::find(preset.catalogue, name).is_some())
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

    let name = name
        .or_else(|| fill_in(layers, "model", DEFAULT, non_empty(preset.default_model)))
        .with_context(|| {
            format!("{} has no default model; pass --model or set AGENT_MODEL", preset.name)
        })?;
    let url = url
        .or_else(|| fill_in(layers, "base_url", DEFAULT, non_empty(preset.base_url)))
        .with_context(|| {
            format!("{} needs a URL; pass --base-url or set AGENT_BASE_URL", preset.name)
        })?;
    let url = parse_base_url(&url)?;
    let id = entry.api_id.clone().unwrap_or(name.clone());

    // A vendor's own server has that vendor's quirks and prices, whatever it is called here.
    let vendor = match presets::serving(url.as_str()) {
        Some(vendor) if preset.name == COMPATIBLE => vendor,
        _ => preset,
    };
    let listing = catalogue::find(vendor.catalogue, &id).unwrap_or_default();
    let window = (settings.context_window.map(|window| window.0))
        .or_else(|| fill_in(layers, "context_window", ENTRY, entry.context))
        .or_else(|| fill_in(layers, "context_window", CATALOGUE, listing.window));
    let required_output = (preset.api == Api::Messages).then_some(MESSAGES_MAX_OUTPUT);
    let max_output = (settings.max_output.map(u64::from))
        .or_else(|| fill_in(layers, "max_output", ENTRY, entry.max_output))
        .or_else(|| fill_in(layers, "max_output", DEFAULT, required_output));

    let tiers = entry.tiers(listing.tiers);
    let prices = tiers.first().map(|tier| format!("${} in, ${} out", tier.input, tier.output));
    let has_own_prices = entry.input.or(entry.output).is_some();
    layers.note("price per million", prices, if has_own_prices { ENTRY } else { CATALOGUE });

    Ok(Model {
        provider: preset.name,
        api: preset.api,
        dialect: vendor.dialect,
        name,
        id,
        base_url: url.as_str().trim_end_matches('/').into(),
        headers: credentials::headers(preset.api, &entry, vendor, &url, layers)?,
        thinking: settings.thinking,
        window,
        max_output,
        takes_images: entry.images.unwrap_or(true),
        max_output_field: entry.max_output_field,
        tiers,
        timeouts: Timeouts {
            connect: settings.connect_timeout.or_for_ever(),
            first_content: settings.first_content_timeout.or_for_ever(),
            stall: settings.stall_timeout.or_for_ever(),
        },
    })
}

/// Passes on a value for a setting that was left out, and notes its source for `--dry-run`.
fn fill_in<T: Serialize>(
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
    let name = settings.model.clone().or_else(|| fill_in(layers, "model", ENTRY, default_name));
    let entry = name.as_ref().and_then(|name| entries.named(name));
    let entry = entry.filter(|entry| suits_provider(entry)).cloned().unwrap_or_default();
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
    let has_key = |preset: &&Preset| env(preset.key_variable).is_some();
    let lists_model = |preset: &&Preset| {
        model.is_some_and(|model| catalogue::find(preset.catalogue, model).is_some())
    };
    let mut listing = PRESETS.iter().filter(lists_model);
    if let Some(preset) = listing.clone().find(has_key).or_else(|| listing.next()) {
        return Some((preset, CATALOGUE));
    }
    PRESETS.iter().find(has_key).map(|preset| (preset, preset.key_variable))
}

/// The URL is shown in traces and in errors, so it may hold nothing secret.
fn parse_base_url(text: &str) -> Result<Url> {
    ensure!(
        !text.contains('?') && !text.split('/').take(3).any(|part| part.contains('@')),
        "the base URL may hold no user name, password or query; \
         put credentials under headers in models.yaml"
    );
    Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty())
        .with_context(|| format!("the base URL {text:?} is not like http://127.0.0.1:8080/v1"))
}
