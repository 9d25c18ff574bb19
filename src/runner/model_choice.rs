//! Decides which model to call, where, and with which key.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::flags::Flags;
use super::script::FrontMatter;
use super::sources::{DEFAULT, ENTRY, FLAG, SCRIPT, Sources};
use crate::common::files::env;
use crate::common::secrets::Secrets;
use crate::provider::Model;
use crate::provider::catalogue;
use crate::provider::entries::{self, Entries, Entry};
use crate::provider::presets::{self, COMPATIBLE, PRESETS, Preset};
use crate::trace::Api;

const KEY_VARIABLE: &str = "AGENT_API_KEY";
const NO_MODEL: &str = "\
no model is configured. Do one of these:
  export ANTHROPIC_API_KEY=...   (or OPENAI_API_KEY, OPENROUTER_API_KEY, GEMINI_API_KEY, GROQ_API_KEY, DEEPSEEK_API_KEY, MISTRAL_API_KEY, XAI_API_KEY)
  export AGENT_BASE_URL=http://127.0.0.1:8080/v1 AGENT_MODEL=NAME   (any OpenAI-compatible server; AGENT_API_KEY if it needs a key)
  pass --provider NAME --model NAME, or set default_model in ~/.config/agent/models.yaml";

pub(super) fn resolve(
    flags: &Flags,
    front: &FrontMatter,
    entries: &Entries,
    sources: &mut Sources,
) -> Result<Model> {
    let asked_provider = [
        (FLAG, flags.provider.clone()),
        (SCRIPT, front.provider.clone()),
        ("AGENT_PROVIDER", env("AGENT_PROVIDER")),
    ];
    let asked_url = [(FLAG, flags.base_url.clone()), ("AGENT_BASE_URL", env("AGENT_BASE_URL"))];
    let provider_name = asked_provider.iter().find_map(|(_, name)| name.clone());
    // An entry, with its URL and key, is for its own provider only.
    let suits = |entry: &Entry| {
        provider_name
            .as_ref()
            .zip(entry.provider.as_ref())
            .is_none_or(|(a, b)| a.eq_ignore_ascii_case(b))
    };
    let default_name =
        entries.default_model.clone().filter(|name| entries.named(name).is_none_or(suits));
    let names = [
        (FLAG, flags.model.clone()),
        (SCRIPT, front.model.clone()),
        ("AGENT_MODEL", env("AGENT_MODEL")),
        (ENTRY, default_name),
    ];
    let name = names.iter().find_map(|(_, name)| name.clone());
    let entry = name
        .as_ref()
        .and_then(|name| entries.named(name))
        .filter(|entry| suits(entry))
        .cloned()
        .unwrap_or_default();

    let url = asked_url.iter().find_map(|(_, url)| url.as_deref()).or(entry.base_url.as_deref());
    let (reason, inferred) =
        infer_provider(url, entry.api_id.as_deref().or(name.as_deref())).unzip();
    let [a, b, c] = asked_provider;
    let provider = sources.pick(
        "provider",
        [
            a,
            b,
            c,
            (ENTRY, entry.provider.clone()),
            (reason.unwrap_or(DEFAULT), inferred.map(String::from)),
        ],
    );
    let unknown = |name| {
        format!(
            "the model {name:?} is in neither models.yaml nor the catalogue; pass --provider or --base-url with it"
        )
    };
    let preset =
        presets::named(&provider.with_context(|| name.as_ref().map_or(NO_MODEL.into(), unknown))?)?;
    let preset_text = |text: &str| (DEFAULT, Some(text.to_owned()).filter(|text| !text.is_empty()));

    let [a, b, c, d] = names;
    let name = sources.pick("model", [a, b, c, d, preset_text(preset.default_model)]);
    let id = entry.api_id.clone().or(name).with_context(|| {
        format!("{} has no default model; pass --model or set AGENT_MODEL", preset.name)
    })?;
    let [a, b] = asked_url;
    let base_url = sources
        .pick("base_url", [a, b, (ENTRY, entry.base_url.clone()), preset_text(preset.base_url)]);
    let base_url = base_url.with_context(|| {
        format!("{} needs a URL; pass --base-url or set AGENT_BASE_URL", preset.name)
    })?;
    let url =
        Url::parse(base_url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.with_context(|| {
        format!("the base URL {base_url:?} is not like http://127.0.0.1:8080/v1")
    })?;
    // The URL is shown in traces and in errors.
    ensure!(
        url.password().is_none() && url.query().is_none(),
        "the base URL may hold no password and no query; put credentials under headers in models.yaml"
    );

    let vendor =
        presets::serving(url.as_str()).filter(|_| preset.name == COMPATIBLE).unwrap_or(preset);
    let listing = catalogue::find(vendor.catalogue, &id).unwrap_or_default();
    let tiers = entry.tiers(listing.tiers);
    let prices = tiers.first().map(|tier| format!("${} in, ${} out", tier.input, tier.output));
    sources.pick(
        "price per million",
        [(if entry.input.or(entry.output).is_some() { ENTRY } else { "catalogue" }, prices)],
    );
    Ok(Model {
        provider: preset.name,
        api: preset.api,
        dialect: vendor.dialect,
        headers: headers(preset.api, key(&entry, vendor, &url, sources)?, &entry)?,
        base_url: url.as_str().trim_end_matches('/').into(),
        thinking: sources.pick("thinking", [(FLAG, flags.thinking), (SCRIPT, front.thinking)]),
        window: sources.pick(
            "context_window",
            [(FLAG, flags.context_window), (ENTRY, entry.context), ("catalogue", listing.window)],
        ),
        max_output: sources
            .pick("max_output", [(FLAG, flags.max_output), (ENTRY, entry.max_output)]),
        takes_images: entry.images.unwrap_or(true),
        max_output_field: entry.max_output_field,
        id,
        tiers,
        connect_timeout: flags.connect_timeout,
        first_content_timeout: flags.first_content_timeout,
        stall_timeout: flags.stall_timeout,
    })
}

/// A provider for a user who named none, and what suggests it.
fn infer_provider(url: Option<&str>, model: Option<&str>) -> Option<(&'static str, &'static str)> {
    if let Some(url) = url {
        return Some(("base URL", presets::serving(url).map_or(COMPATIBLE, |preset| preset.name)));
    }
    let lists = |preset: &&Preset| {
        model.is_some_and(|model| catalogue::find(preset.catalogue, model).is_some())
    };
    let has_key = |preset: &&Preset| env(preset.key_variable).is_some();
    let listing = PRESETS.iter().filter(lists).find(has_key).or_else(|| PRESETS.iter().find(lists));
    let by_key = || PRESETS.iter().find(has_key).map(|preset| (preset.key_variable, preset.name));
    listing.map(|preset| ("catalogue", preset.name)).or_else(by_key)
}

fn key(entry: &Entry, vendor: &Preset, url: &Url, sources: &mut Sources) -> Result<Option<String>> {
    let at_vendor =
        presets::serving(url.as_str()).is_some_and(|serving| serving.name == vendor.name);
    // A gateway on this machine is nobody else's server.
    let is_local = matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"));
    let may_see_usual_key = at_vendor || is_local;
    let entry_url = Url::parse(entry.base_url.as_deref().unwrap_or(vendor.base_url));
    if entry.credentials().next().is_some()
        && !is_local
        && entry_url.is_ok_and(|own| own.origin() != url.origin())
    {
        bail!(
            "the key of {} in models.yaml is not for {url}; drop --base-url and AGENT_BASE_URL, or give the entry that base_url",
            entry.name
        );
    }
    let candidates = [
        (ENTRY, entry.api_key.as_deref().map(entries::expand).transpose()?),
        (KEY_VARIABLE, env(KEY_VARIABLE)),
        (vendor.key_variable, env(vendor.key_variable).filter(|_| may_see_usual_key)),
    ];
    let found = candidates.into_iter().find_map(|(source, key)| Some((source, key?)));
    if found.is_none() && at_vendor && entry.headers.is_empty() {
        bail!("{} needs a key; set {} or {KEY_VARIABLE}", vendor.name, vendor.key_variable);
    }
    sources.pick(
        "api_key",
        [(found.as_ref().map_or(DEFAULT, |(source, _)| source), found.as_ref().map(|_| "set"))],
    );
    Ok(found.map(|(_, key)| key.trim().to_owned()))
}

fn headers(api: Api, key: Option<String>, entry: &Entry) -> Result<HeaderMap> {
    let mut pairs = vec![("content-type", "application/json".to_owned())];
    if api == Api::Messages {
        pairs.push(("anthropic-version", "2023-06-01".into()));
        pairs.extend(key.map(|key| ("x-api-key", key)));
    } else {
        pairs.extend(key.map(|key| ("authorization", format!("Bearer {key}"))));
    }
    for (name, value) in &entry.headers {
        pairs.push((name, entries::expand(value)?));
    }
    let header = |(name, value): (&str, String)| {
        ensure!(value.is_ascii(), "the value for the header {name} is not plain ASCII");
        let value = HeaderValue::try_from(value)
            .with_context(|| format!("the value for the header {name} has control characters"))?;
        Ok((
            HeaderName::try_from(name).with_context(|| format!("{name:?} cannot name a header"))?,
            value,
        ))
    };
    pairs.into_iter().try_fold(HeaderMap::new(), |mut all, pair| {
        let (name, value) = header(pair)?;
        all.insert(name, value);
        Ok(all)
    })
}

/// Every key that we know of, whether or not this run uses it.
pub fn secrets(entries: &Entries, kept: &[String]) -> Secrets {
    let mut keys = Vec::new();
    let usual = PRESETS.iter().map(|preset| preset.key_variable).filter(|name| !name.is_empty());
    let mut variables: Vec<String> =
        usual.chain([KEY_VARIABLE, entries::INLINE_VARIABLE]).map(String::from).collect();
    for credential in entries.iter().flat_map(Entry::credentials) {
        match entries::variable_in(credential) {
            Some(name) => variables.push(name.into()),
            None => keys.push(credential.trim().trim_start_matches("Bearer ").into()),
        }
    }
    Secrets::new(keys, variables, kept)
}
