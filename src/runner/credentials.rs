//! Which key a server gets. A key goes only to its own server.

use anyhow::{Result, bail};
use reqwest::Url;
use reqwest::header::HeaderMap;

use super::model_choice::{Choice, DEFAULT, ENTRY, url_from_variable};
use crate::common::files::env;
use crate::provider::entries::{self, Entry};
use crate::provider::key::{self, Key};
use crate::settings::Layers;
use crate::trace::Api;

pub(super) const KEY_VARIABLE: &str = "AGENT_API_KEY";

pub(super) fn own_headers(entry: &Entry) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in &entry.headers {
        key::insert(&mut headers, name, &entries::expand_header(value)?)?;
    }
    Ok(headers)
}

pub(super) fn key(api: Api, choice: &Choice, layers: &mut Layers) -> Result<Option<Key>> {
    ensure_entry_is_for_server(choice)?;
    let bearer_header = match choice.vendor.bearer_header {
        "" if api == Api::Messages => None,
        "" => Some("authorization"),
        name => Some(name),
    };
    if let Some(command) = &choice.entry.api_key_command {
        layers.note("api_key", "from a command", ENTRY);
        let lifetime = choice.entry.api_key_lifetime;
        return Ok(Some(Key::from_command(
            command.clone(),
            lifetime,
            bearer_header,
        )));
    }
    let Some((key, source)) = fixed_key(choice)? else {
        layers.note("api_key", "none", DEFAULT);
        return Ok(None);
    };
    layers.note("api_key", "set", source);
    Key::fixed(&key, bearer_header).map(Some)
}

/// A gateway on this machine is nobody else's server.
fn is_local(url: &Url) -> bool {
    matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"))
}

fn has_same_origin(url: &Url, other: &str) -> bool {
    Url::parse(other).is_ok_and(|other| other.origin() == url.origin())
}

fn is_vendors(Choice { vendor, url, .. }: &Choice) -> bool {
    vendor.owns(url.as_str())
        || url_from_variable(vendor).is_some_and(|own| has_same_origin(url, &own))
}

fn ensure_entry_is_for_server(choice: &Choice) -> Result<()> {
    let Choice {
        entry, vendor, url, ..
    } = choice;
    let is_own_server = match &entry.base_url {
        Some(own) => has_same_origin(url, own),
        None => vendor.base_url.is_empty() || is_vendors(choice),
    };
    if entry.has_credentials() && !is_own_server && !is_local(url) {
        bail!(
            "the key of {} in models.yaml is not for {url}; \
             drop --base-url and AGENT_BASE_URL, or give the entry that base_url",
            entry.name
        );
    }
    Ok(())
}

/// The key, and where it came from.
fn fixed_key(choice: &Choice) -> Result<Option<(String, &'static str)>> {
    let Choice {
        entry, vendor, url, ..
    } = choice;
    if let Some(key) = &entry.api_key {
        return Ok(Some((entries::expand_key(key)?, ENTRY)));
    }
    if let Some(key) = env(KEY_VARIABLE).filter(|_| choice.takes_general_key) {
        return Ok(Some((key, KEY_VARIABLE)));
    }
    if let Some(key) = env(vendor.key_variable).filter(|_| is_vendors(choice) || is_local(url)) {
        return Ok(Some((key, vendor.key_variable)));
    }
    if vendor.owns(url.as_str()) && entry.headers.is_empty() {
        match vendor.key_variable {
            "" => bail!(
                "{} needs a key; give it an api_key_command in models.yaml",
                vendor.name
            ),
            variable => bail!(
                "{} needs a key; set {variable} or {KEY_VARIABLE}",
                vendor.name
            ),
        }
    }
    Ok(None)
}
