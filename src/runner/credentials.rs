//! Which key a server gets, and which values are keys. A key goes only to its own server.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::model_choice::ENTRY;
use crate::common::files::env;
use crate::common::secrets::Secrets;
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
        insert(&mut headers, name, &entries::expand(value)?)?;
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
    if is_elsewhere && entry.credentials().next().is_some() {
        bail!(
            "the key of {} in models.yaml is not for {url}; \
             drop --base-url and AGENT_BASE_URL, or give the entry that base_url",
            entry.name
        );
    }

    if let Some(key) = &entry.api_key {
        return Ok(Some((entries::expand(key)?, ENTRY)));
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
pub fn secrets(entries: &Entries, kept_variables: &[String]) -> Secrets {
    let mut keys = Vec::new();
    let mut variables = vec![KEY_VARIABLE.to_owned(), entries::INLINE_VARIABLE.to_owned()];
    for preset in PRESETS.iter().filter(|preset| !preset.key_variable.is_empty()) {
        variables.push(preset.key_variable.into());
    }
    for credential in entries.iter().flat_map(Entry::credentials) {
        match entries::variable_in(credential) {
            Some(name) => variables.push(name.into()),
            None => keys.push(credential.trim().trim_start_matches("Bearer ").into()),
        }
    }
    Secrets::new(keys, variables, kept_variables)
}
