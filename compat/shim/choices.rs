//! The model, the thinking level and the other settings that a caller can change.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Shim;
use super::output::{Data, data};
use crate::common::json::string;
use crate::compat::pi::choice;
use crate::compat::pi::model::Model;
use crate::compat::pi::registry::Registry;
use crate::sys::stdio::note;

impl Shim {
    /// A setting holds for this process even if its file cannot be written.
    pub(super) fn remember(&mut self, pointer: &str, value: Value) {
        if let Err(error) = self.setup.save_setting(pointer, value) {
            note(format_args!("pi-shim: {error:#}"));
        }
    }

    /// Takes the thinking level from the flags or the session, and notes in it what is in use.
    pub(super) fn take_up_session(&mut self) -> Result<()> {
        let stored = self
            .session
            .latest(|entry| entry.kind == "thinking_level_change")
            .unwrap_or_default();
        let remembered = stored["thinkingLevel"].as_str();
        self.thinking = choice::starting_level(&self.setup, &self.model, remembered);
        if self.session.entries.is_empty() {
            self.record_model()?;
            self.record_thinking()?;
        }
        Ok(())
    }

    pub(super) fn record_model(&mut self) -> Result<()> {
        self.session.append(
            "model_change",
            json!({"provider": self.model.provider, "modelId": self.model.id}),
        )
    }

    pub(super) fn record_thinking(&mut self) -> Result<()> {
        self.session.append(
            "thinking_level_change",
            json!({"thinkingLevel": self.thinking}),
        )
    }

    fn change_model(&mut self, model: Model) -> Result<()> {
        self.engine.use_model(&self.setup, &self.registry, &model)?;
        let level = choice::level_for(&self.setup, &model)
            .unwrap_or(self.thinking)
            .to_owned();
        self.model = model;
        self.record_model()?;
        self.set_thinking(&level)
    }

    pub(super) fn set_model(&mut self, command: &Value) -> Result<Data> {
        let provider = string(&command["provider"]);
        let id = string(&command["modelId"]);
        self.registry.ensure_reachable(provider)?;
        self.change_model(
            self.registry
                .find(&self.setup, provider, id)
                .with_context(|| format!("Model not found: {provider}/{id}"))?,
        )?;
        data(&self.model)
    }

    pub(super) fn cycle_model(&mut self) -> Result<Data> {
        let mut models = self.registry.scope(&self.setup);
        if models.len() < 2 {
            return data(Value::Null);
        }
        let current = models
            .iter()
            .position(|model| model.reference() == self.model.reference())
            .unwrap_or(0);
        self.change_model(models.swap_remove((current + 1) % models.len()))?;
        data(
            json!({"model": self.model, "thinkingLevel": self.thinking, "isScoped": !Registry::patterns(&self.setup).is_empty()}),
        )
    }

    pub(super) fn set_thinking(&mut self, level: &str) -> Result<()> {
        let level = self.model.clamp(level);
        if std::mem::replace(&mut self.thinking, level) != level {
            self.engine.settings_are_stale = true;
            self.record_thinking()?;
            self.out
                .event(json!({"type": "thinking_level_changed", "level": level}));
        }
        Ok(())
    }

    pub(super) fn cycle_thinking(&mut self) -> Result<Data> {
        let levels = self.model.levels();
        let Some(current) = levels
            .iter()
            .position(|level| *level == self.thinking)
            .filter(|_| self.model.reasoning)
        else {
            return data(Value::Null);
        };
        self.set_thinking(levels[(current + 1) % levels.len()])?;
        data(json!({"level": self.thinking}))
    }
}
