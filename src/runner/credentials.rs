//! Which key a server gets, and which values are keys. A key goes only to its own server.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use reqwest::Url;
use reqwest::header::HeaderMap;

use super::model_choice::{Choice, DEFAULT, ENTRY, url_from_variable};
use crate::common::files::env;
use crate::common::secrets::{Environment, Secrets, names_a_credential};
use crate::common::text;
use crate::provider::entries::{self, Entries, Entry};
use crate::provider::key::{self, Key};
use crate::provider::presets::PRESETS;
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

/// Every key that we know of, whether or not this run uses it.
pub fn secrets(
    entries: &Entries,
    mut keys: Vec<String>,
    environment: &Environment,
    kept_variables: &[String],
) -> Secrets {
    let mut variables = vec![KEY_VARIABLE.to_owned(), entries::INLINE_VARIABLE.to_owned()];
    for preset in PRESETS
        .iter()
        .filter(|preset| !preset.key_variable.is_empty())
    {
        variables.push(preset.key_variable.into());
    }
    for entry in entries.iter() {
        variables.extend(entry.credential_variables());
        keys.extend(entry.literal_credentials());
    }
    keys.extend(
        variables
            .iter()
            .filter_map(|name| environment.get(name))
            .map(String::from),
    );
    keys.extend(keys_for_systemd(environment, &variables));

    let mut secrets = Secrets::new(keys);
    secrets.hide_variables(variables, environment, kept_variables);
    secrets
}

/// The same for a process with that environment, as far as its files can be read.
pub fn secrets_of(environment: &Environment, models_file: Option<&Path>) -> Secrets {
    let mut all = Secrets::default();
    let usual_file = config_dir(environment).map(|folder| folder.join("models.yaml"));
    let inline = environment
        .get(entries::INLINE_VARIABLE)
        .map(|text| Entries::parse(text, ""));
    let filed = [models_file, usual_file.as_deref()].map(|path| Some(Entries::load(Some(path?))));
    let candidates = filed.into_iter().chain([inline]).flatten().flatten();
    for entries in candidates.chain([Entries::default()]) {
        all.add_keys_of(&secrets(&entries, Vec::new(), environment, &[]));
    }
    all
}

fn config_dir(environment: &Environment) -> Option<PathBuf> {
    let in_home = || Some(Path::new(environment.get("HOME")?).join(".config"));
    Some(
        environment
            .get("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .or_else(in_home)?
            .join("agent"),
    )
}

/// The names and the values, as written, in the file that our units read.
fn variables_for_systemd(environment: &Environment) -> Vec<(String, String)> {
    let file = config_dir(environment).and_then(|folder| std::fs::read(folder.join("env")).ok());
    let variable = |line: &str| {
        let (before, value) = line.split_once('=')?;
        Some((before.split_whitespace().last()?.into(), value.into()))
    };
    let content = text::decode(file.unwrap_or_default());
    content.lines().filter_map(variable).collect()
}

/// A tool can read that file whether or not systemd started us.
fn keys_for_systemd(environment: &Environment, key_variables: &[String]) -> Vec<String> {
    let mut keys = Vec::new();
    for (name, value) in &variables_for_systemd(environment) {
        if key_variables.contains(name) || names_a_credential(name) {
            // A shell reads the line in one way, and systemd in another.
            keys.extend(shlex::split(value).into_iter().flatten().take(1));
            keys.push(value.trim().trim_matches(['"', '\'']).into());
        }
    }
    keys
}
