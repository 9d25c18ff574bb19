//! Turns pi's models and keys into entries of `models.yaml`.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::message;
use super::model::Model;
use super::registry::{Registry, preset_of};
use super::setup::Setup;
use crate::common::json::{items, string};
use crate::provider::entries::Entry;
use crate::provider::{catalogue, presets};
use crate::trace::Api;

impl Registry {
    /// `--api-key` is for the provider of the model at start-up, and for no other.
    pub fn take_key_from_flags(&mut self, setup: &Setup, model: &Model) {
        if let Some(key) = &setup.flags.api_key {
            self.logins[&model.provider] =
                serde_json::json!({"key": key.replace('$', "$$").replace('!', "$!")});
        }
    }

    /// The model as `agent` takes it. This is where an API or a login that we lack is refused.
    pub fn entry(&self, setup: &Setup, model: &Model) -> Result<Entry> {
        let provider = &model.provider;
        let shared = &self.providers[&model.provider];
        let api = message::api_of(&model.api);
        let vendor = preset_of(provider);
        let usual = presets::for_api(api).with_context(|| {
            format!(
                "{} uses the API {}, which is not one that we speak",
                model.reference(),
                model.api
            )
        })?;
        let key = match self.logins[provider]["key"]
            .as_str()
            .or(shared["apiKey"].as_str())
        {
            _ if self.logins[provider]["type"] == "oauth" => bail!(
                "{provider} uses a subscription login, which is not supported; use an API key"
            ),
            Some(key) => resolve(setup, key)?,
            None => {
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
            .map(|(name, value)| {
                Ok((
                    name.clone(),
                    for_header(setup, &resolve(setup, string(value))?),
                ))
            })
            .collect::<Result<std::collections::BTreeMap<_, _>>>()?;
        if shared["authHeader"] == true && api == Api::Messages {
            headers.insert(
                "authorization".into(),
                format!("Bearer {}", for_header(setup, &key)),
            );
        }
        // pi's default price is zero, and means unknown. Listed models keep the catalogue's tiers.
        let is_priced = message::PRICED
            .iter()
            .any(|kind| model.own["cost"][kind].as_f64() > Some(0.0));
        let [input, output, cache_read, cache_write] =
            message::PRICED.map(|kind| model.cost[kind].as_f64().filter(|_| is_priced));
        let field = [&model.own, shared]
            .into_iter()
            .find_map(|part| part["compat"]["maxTokensField"].as_str());
        Ok(Entry {
            name: model.reference(),
            provider: Some(
                vendor
                    .filter(|preset| {
                        catalogue::find(preset.name, &model.id)
                            .and_then(|listing| listing.api)
                            .unwrap_or(preset.api)
                            == api
                    })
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
            ..Entry::default()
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
        let resolved = keys
            .filter(|key| !key.starts_with('!'))
            .filter_map(|key| resolve(setup, key).ok());
        resolved
            .map(|key| Entry {
                api_key: Some(key),
                ..Entry::default()
            })
            .collect()
    }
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
        return Ok(crate::common::text::decode(output.stdout).trim().into());
    }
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
