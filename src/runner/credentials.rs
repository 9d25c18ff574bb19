//! Which key a server gets, and which values are keys. A key goes only to its own server.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::model_choice::ENTRY;
use crate::common::files::env;
use crate::common::secrets::{Environment, Secrets};
use crate::common::text;
use crate::provider::entries::{self, Entries, Entry};
use crate::provider::presets::{self, PRESETS, Preset};
use crate::settings::Layers;
use crate::trace::Api;

const KEY_VARIABLE: &str = "AGENT_API_KEY";

/// The headers of every request to `url`, with the key among them.
pub(super) fn headers(
    api: Api,
    entry: &Entry,
    vendor: &Preset,
    url: &Url,
    layers: &mut Layers,
) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    insert(&mut headers, "content-type", "application/json")?;
    if api == Api::Messages {
        insert(&mut headers, "anthropic-version", "2023-06-01")?;
    }
    match key_for(entry, vendor, url)? {
        Some((key, source)) => {
            layers.note("api_key", "set", source);
            match api {
                Api::Messages => insert(&mut headers, "x-api-key", key.trim())?,
                _ => insert(&mut headers, "authorization", &format!("Bearer {}", key.trim()))?,
            }
        }
        None => layers.note("api_key", "none", "default"),
    }
    for (name, value) in &entry.headers {
        insert(&mut headers, name, &entries::expand_header(value)?)?;
    }
    Ok(headers)
}

fn insert(headers: &mut HeaderMap, name: &str, value: &str) -> Result<()> {
    ensure!(value.is_ascii(), "the value for the header {name} is not plain ASCII");
    let value = HeaderValue::try_from(value)
        .with_context(|| format!("the value for the header {name} has control characters"))?;
    let name =
        HeaderName::try_from(name).with_context(|| format!("{name:?} cannot name a header"))?;
    headers.insert(name, value);
    Ok(())
}

/// The key, and where it came from.
fn key_for(entry: &Entry, vendor: &Preset, url: &Url) -> Result<Option<(String, &'static str)>> {
    let is_vendors = presets::serving(url.as_str()).is_some_and(|owner| owner.name == vendor.name);
    // A gateway on this machine is nobody else's server.
    let is_local = matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"));
    let entry_url = Url::parse(entry.base_url.as_deref().unwrap_or(vendor.base_url));
    let is_elsewhere = entry_url.is_ok_and(|own| own.origin() != url.origin()) && !is_local;
    if is_elsewhere && entry.has_credentials() {
        bail!(
            "the key of {} in models.yaml is not for {url}; \
             drop --base-url and AGENT_BASE_URL, or give the entry that base_url",
            entry.name
        );
    }

    if let Some(key) = &entry.api_key {
        return Ok(Some((entries::expand_key(key)?, ENTRY)));
    }
    if let Some(key) = env(KEY_VARIABLE) {
        return Ok(Some((key, KEY_VARIABLE)));
    }
    if let Some(key) = env(vendor.key_variable).filter(|_| is_vendors || is_local) {
        return Ok(Some((key, vendor.key_variable)));
    }
    if is_vendors && entry.headers.is_empty() {
        bail!("{} needs a key; set {} or {KEY_VARIABLE}", vendor.name, vendor.key_variable);
    }
    Ok(None)
}

/// Every key that we know of, whether or not this run uses it.
pub fn secrets(entries: &Entries, environment: &Environment, kept_variables: &[String]) -> Secrets {
    let mut keys = Vec::new();
    let mut variables = vec![KEY_VARIABLE.to_owned(), entries::INLINE_VARIABLE.to_owned()];
    for preset in PRESETS.iter().filter(|preset| !preset.key_variable.is_empty()) {
        variables.push(preset.key_variable.into());
    }
    for entry in entries.iter() {
        variables.extend(entry.credential_variables());
        keys.extend(entry.literal_credentials());
    }
    keys.extend(variables.iter().filter_map(|name| environment.get(name)).map(String::from));
    keys.extend(keys_for_systemd(environment, &variables));

    let mut secrets = Secrets::new(keys);
    secrets.hide_variables(variables, environment, kept_variables);
    secrets
}

/// The same for a process with that environment, as far as its files can be read.
pub fn secrets_of(environment: &Environment, models_file: Option<&Path>) -> Secrets {
    let mut all = Secrets::default();
    let usual_file = config_dir(environment).map(|folder| folder.join("models.yaml"));
    let inline = environment.get(entries::INLINE_VARIABLE).map(|text| Entries::parse(text, ""));
    let filed = [models_file, usual_file.as_deref()].map(|path| Some(Entries::load(Some(path?))));
    let candidates = filed.into_iter().chain([inline]).flatten().flatten();
    for entries in candidates.chain([Entries::default()]) {
        all.add_keys_of(&secrets(&entries, environment, &[]));
    }
    all
}

fn config_dir(environment: &Environment) -> Option<PathBuf> {
    let in_home = || Some(Path::new(environment.get("HOME")?).join(".config"));
    Some(environment.get("XDG_CONFIG_HOME").map(PathBuf::from).or_else(in_home)?.join("agent"))
}

/// The keys in the file that our units read. A tool can read it whether or not systemd started us.
fn keys_for_systemd(environment: &Environment, key_variables: &[String]) -> Vec<String> {
    let file = config_dir(environment).and_then(|folder| std::fs::read(folder.join("env")).ok());
    let mut keys = Vec::new();
    for line in text::decode(file.unwrap_or_default()).lines() {
        let Some((name, value)) = line.split_once('=') else { continue };
        let name = name.split_whitespace().last().unwrap_or_default();
        if key_variables.iter().any(|known| known == name) || entries::names_a_credential(name) {
            keys.push(value.trim().trim_matches(['"', '\'']).into());
        }
    }
    keys
}
