//! pi's keys and headers, as an entry of `models.yaml` has them.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::model::Model;
use super::needs::Need;
use super::registry::Registry;
use super::setup::Setup;
use super::{message, program, providers};
use crate::common::json::string;
use crate::common::secrets::{Environment, Secrets};
use crate::provider::entries::{Entries, Entry};
use crate::runner::known_keys;
use crate::trace::Api;

/// The one login whose server takes requests from other programs than pi.
const CODEX: &str = "openai-codex";
const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
const ANTHROPIC_LOGIN: &str = "ANTHROPIC_OAUTH_TOKEN";

impl Registry {
    /// `--api-key` is for the provider of the model at start-up, and for no other.
    pub fn take_key_from_flags(&mut self, setup: &Setup, model: &Model) {
        if let Some(key) = &setup.flags.api_key {
            let literal = key.replace('$', "$$").replace('!', "$!");
            self.logins[&model.provider] = json!({"key": literal});
        }
    }

    pub(super) fn has_key(&self, setup: &Setup, provider: &str) -> bool {
        let written = self.providers[provider]["apiKey"].as_str();
        self.logins[provider].is_object()
            || written.is_some_and(|key| key.starts_with('!') || resolve(setup, key).is_ok())
            || variable_for(setup, provider).is_some()
    }

    /// An entry with only the key and the headers.
    pub(super) fn access(&self, setup: &Setup, model: &Model) -> Result<Entry> {
        let provider = &model.provider;
        let login = &self.logins[provider];
        let shared = &self.providers[provider];
        let only_pi = |what: &str| Err(Need::Model(format!("{what} for {provider}")).into());
        let mut entry = Entry::default();
        match login["key"].as_str().or(shared["apiKey"].as_str()) {
            _ if login["type"] == "oauth" && provider == CODEX => {
                entry.api_key_command = Some(token_command(setup)?);
            }
            _ if login["type"] == "oauth" => return only_pi("the login"),
            _ if !login["env"].is_null() => return only_pi("the variables in auth.json"),
            Some(key) if let Some(script) = key.strip_prefix('!') => {
                entry.api_key_command = Some(script.into());
                // pi runs a command of models.json for each request.
                entry.api_key_lifetime = login["key"].is_null().then_some(0);
            }
            Some(key) => entry.api_key = Some(resolve(setup, key)?),
            None => match variable_for(setup, provider) {
                Some(ANTHROPIC_LOGIN) => return only_pi("the login"),
                Some(ANTHROPIC_TOKEN) => {
                    let bearer = format!("Bearer ${ANTHROPIC_TOKEN}");
                    entry.headers.insert("authorization".into(), bearer);
                }
                Some(variable) => entry.api_key = Some(format!("${variable}")),
                None => anyhow::bail!("No API key found for {provider}"),
            },
        }
        if string(&login["key"]).contains("sk-ant-oat") {
            return only_pi("the login");
        }

        let written = [&shared["headers"], &model.own["headers"]];
        for (name, value) in written.into_iter().filter_map(Value::as_object).flatten() {
            if string(value).starts_with('!') {
                return only_pi(&format!("the command in the header {name}"));
            }
            let value = match string(value) {
                literal if !literal.contains('$') => literal.into(),
                written => for_header(setup, &resolve(setup, written)?),
            };
            entry.headers.insert(name.clone(), value);
        }
        if shared["authHeader"] == true && message::api_of(&model.api) == Api::Messages {
            let Some(key) = &entry.api_key else {
                return only_pi("authHeader with a command");
            };
            let bearer = format!("Bearer {}", for_header(setup, key));
            entry.headers.insert("authorization".into(), bearer);
        }
        Ok(entry)
    }

    /// Entries that only name pi's other keys, so that `agent` hides those too.
    pub fn other_keys(&self, setup: &Setup) -> Vec<Entry> {
        let logins = self.logins.as_object().into_iter().flatten();
        let stored =
            logins.flat_map(|(_, login)| ["key", "access", "refresh"].map(|field| &login[field]));
        let keys = stored
            .chain(self.configured().map(|(_, shared)| &shared["apiKey"]))
            .filter_map(Value::as_str)
            .filter(|key| !key.starts_with('!'))
            .filter_map(|key| resolve(setup, key).ok());
        let tokens = [ANTHROPIC_TOKEN, ANTHROPIC_LOGIN].map(|name| format!("${name}"));
        let entry = |key| Entry {
            api_key: Some(key),
            ..Entry::default()
        };
        keys.chain(tokens).map(entry).collect()
    }
}

/// pi's keys, to be kept out of a trace. pi itself complains of files that it cannot read.
pub fn of_own_setup() -> Vec<Entry> {
    let keys =
        Setup::own(Vec::new()).and_then(|setup| Ok(Registry::load(&setup)?.other_keys(&setup)));
    keys.unwrap_or_default()
}

/// The keys of these entries, and all others that `agent` would know of.
pub fn secrets(models: Vec<Entry>) -> Secrets {
    let entries = Entries {
        default_model: None,
        models: Some(models),
    };
    known_keys::secrets(&entries, Vec::new(), &Environment::own(), &[])
}

/// The first that is set of those in which pi looks.
fn variable_for(setup: &Setup, provider: &str) -> Option<&'static str> {
    let mut names = Vec::new();
    if provider == "anthropic" {
        names.extend([ANTHROPIC_TOKEN, ANTHROPIC_LOGIN]);
    }
    names.push(providers::preset_of(provider)?.key_variable);
    names
        .into_iter()
        .find(|name| setup.variable(name).is_some())
}

/// Refreshing a login stays pi's job.
fn token_command(setup: &Setup) -> Result<String> {
    let folder = format!("PI_CODING_AGENT_DIR={}", setup.agent_dir.display());
    let pi = program::command_words(setup.variable("PI_COMMAND"))?;
    let (program, _) = program::split(&pi);
    let words = ["env", &folder]
        .into_iter()
        .chain(program.iter().map(String::as_str))
        .chain(["auth", "print-bearer-token", "--provider", CODEX]);
    Ok(shlex::try_join(words)?)
}

/// In a header of `models.yaml`, a literal dollar sign is doubled.
fn for_header(setup: &Setup, resolved: &str) -> String {
    let is_variable = resolved
        .strip_prefix('$')
        .is_some_and(|name| setup.variable(name).is_some());
    if is_variable {
        resolved.into()
    } else {
        resolved.replace('$', "$$")
    }
}

/// Turns one of pi's values into one for `models.yaml`: a literal, or `$NAME`.
fn resolve(setup: &Setup, value: &str) -> Result<String> {
    let bare = value
        .trim_start_matches('$')
        .trim_start_matches('{')
        .trim_end_matches('}');
    if setup.variable(bare).is_some() {
        return Ok(format!("${bare}"));
    }
    let mut resolved = String::new();
    let mut rest = value;
    while let Some((before, after)) = rest.split_once('$') {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let braced = after
            .strip_prefix('{')
            .and_then(|inner| inner.split_once('}'));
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
