//! Which model and thinking level pi would start with, and those that it cycles through.

use anyhow::{Context, Result, bail};

use super::model::{Model, split_level};
use super::needs::Need;
use super::patterns;
use super::providers::{self, Reach};
use super::registry::Registry;
use super::setup::Setup;

const NO_KEY: &str =
    "no model has a key; add one to pi's models.json or auth.json, or set a provider's variable";

impl Registry {
    /// The model of the flags, else the one `remembered` by a session, else the default.
    pub fn choose(&self, setup: &Setup, remembered: Option<(String, String)>) -> Result<Model> {
        if let Some(given) = &setup.flags.model {
            return self.by_pattern(setup, split_level(given).0);
        }
        let named = setup.flags.provider.as_deref();
        let suits = |provider: &str| named.is_none_or(|named| named == provider);
        let text = |pointer| setup.setting(pointer).as_str().map(String::from);
        let default = text("/defaultProvider").zip(text("/defaultModel"));
        let has_scope = remembered.is_none() && !Self::patterns(setup).is_empty();
        let mut scope = if has_scope {
            self.scope(setup)
        } else {
            Vec::new()
        };
        scope.retain(|model| suits(&model.provider));
        for (provider, id) in remembered.into_iter().chain(default) {
            if !suits(&provider) {
                continue;
            }
            self.ensure_reachable(&provider)?;
            let is_in_scope = |model: &Model| {
                scope.is_empty() || scope.iter().any(|one| one.reference() == model.reference())
            };
            if let Some(model) = self.usable(setup, &provider, &id).filter(is_in_scope) {
                return Ok(model);
            }
        }
        if !scope.is_empty() {
            return Ok(scope.swap_remove(0));
        }
        self.first_with_key(setup, suits)
    }

    /// pi may know newer models of a built-in provider than our catalogue does.
    fn usable(&self, setup: &Setup, provider: &str, id: &str) -> Option<Model> {
        match providers::preset_of(provider) {
            Some(_) if self.has_key(setup, provider) => self.describe(provider, id),
            _ => self.find(setup, provider, id),
        }
    }

    fn first_with_key(&self, setup: &Setup, suits: impl Fn(&str) -> bool) -> Result<Model> {
        for provider in providers::all().filter(|provider| suits(provider.name)) {
            if self.has_key(setup, provider.name) {
                self.ensure_reachable(provider.name)?;
                if let Some(model) = self.describe(provider.name, provider.default_model) {
                    return Ok(model);
                }
            }
        }
        let mut available = self.available(setup).into_iter();
        available
            .find(|model| suits(&model.provider))
            .context(NO_KEY)
    }

    /// Of a provider that only pi can call, only pi can tell whether it has a key.
    pub fn ensure_reachable(&self, provider: &str) -> Result<(), Need> {
        let is_only_pis = providers::named(provider).is_some_and(|one| one.reach == Reach::None);
        let has_own_api = self.providers[provider]["api"].is_string();
        if is_only_pis && !has_own_api {
            return Err(Need::Model(format!("the provider {provider}")));
        }
        Ok(())
    }

    fn by_pattern(&self, setup: &Setup, pattern: &str) -> Result<Model> {
        let named = setup.flags.provider.as_deref();
        if let Some(provider) = named.or(pattern.split_once('/').map(|(first, _)| first)) {
            self.ensure_reachable(provider)?;
        }
        let prefixed = pattern.split_once('/').filter(|(provider, id)| {
            named.is_none_or(|named| named == *provider) && self.describe(provider, id).is_some()
        });
        let exact = prefixed.or(named.map(|provider| (provider, pattern)));
        if let Some(model) = exact.and_then(|(provider, id)| self.find(setup, provider, id)) {
            return Ok(model);
        }
        // An older model is not on the list, and is found only by its whole name.
        let by_name = providers::all().filter_map(|one| self.find(setup, one.name, pattern));
        let mut candidates: Vec<Model> = by_name.chain(self.available(setup)).collect();
        candidates.retain(|model| {
            named.is_none_or(|named| named == model.provider) && model.matches(pattern)
        });
        // Of equals this takes the last, which is the first in the list: a vendor before its resellers.
        let best = candidates
            .into_iter()
            .rev()
            .max_by_key(|model| (model.id == pattern, model.id.clone()));
        match (best, exact) {
            (Some(model), _) => Ok(model),
            (None, Some((provider, id))) => self
                .describe(provider, id)
                .with_context(|| format!("Unknown provider \"{provider}\"")),
            (None, None) => bail!("Model \"{pattern}\" not found"),
        }
    }

    pub fn patterns(setup: &Setup) -> Vec<&str> {
        if setup.flags.models.is_empty() {
            patterns::texts(setup.setting("/enabledModels"))
        } else {
            setup.flags.models.iter().map(String::as_str).collect()
        }
    }

    /// The models to cycle through.
    pub fn scope(&self, setup: &Setup) -> Vec<Model> {
        let patterns = Self::patterns(setup);
        let mut models = self.available(setup);
        let rank = |model: &Model| {
            patterns
                .iter()
                .position(|pattern| model.matches(split_level(pattern).0))
        };
        models.retain(|model| patterns.is_empty() || rank(model).is_some());
        models.sort_by_cached_key(rank);
        models
    }
}

/// The level that the settings give this model, if they do.
pub fn level_for<'a>(setup: &'a Setup, model: &Model) -> Option<&'a str> {
    let mut scoped = Registry::patterns(setup).into_iter().map(split_level);
    let in_scope = scoped.find(|(pattern, _)| model.matches(pattern));
    in_scope
        .and_then(|(_, level)| level)
        .or(setup.setting("/modelThinkingLevels")[model.reference()].as_str())
        .or(setup.setting("/defaultThinkingLevel").as_str())
}

/// That of the flags, else the one `remembered` by a session, else that of the settings.
pub fn starting_level(setup: &Setup, model: &Model, remembered: Option<&str>) -> &'static str {
    let flags = &setup.flags;
    let in_model_flag = flags
        .model
        .as_deref()
        .and_then(|given| split_level(given).1);
    let wanted = (flags.thinking.as_deref())
        .or(in_model_flag)
        .or(remembered)
        .or(level_for(setup, model));
    model.clamp(wanted.unwrap_or("medium"))
}
