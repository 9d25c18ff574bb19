//! The settings that point `agent` at the host's doors, with what the host's session has in use.

use std::fs::File;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::common::json;
use crate::compat::pi::{agent_settings, message};
use crate::compat::settings_files::{SettingsFiles, overwrite};
use crate::provider::entries::{Entries, Entry};
use crate::provider::presets::COMPATIBLE;
use crate::settings::{Given, NO_NAMES};
use crate::sys::memory::{self, path_of};
use crate::tools::ask::Ask;

/// A hook is answered when pi gets that far, which may wait for a person.
const HOOK_SECONDS: u64 = 365 * 24 * 3600;

#[derive(Deserialize)]
pub struct Configuration {
    url: String,
    token: String,
    model: Model,
    thinking: String,
    system_prompt: String,
    /// It changes when they do.
    tools: String,
    known_tools: Vec<String>,
    active_tools: Vec<String>,
    retry: Retry,
    compaction: Compaction,
}

#[derive(Deserialize)]
struct Model {
    id: String,
    window: Option<f64>,
    #[serde(default)]
    cost: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Retry {
    enabled: bool,
    max_retries: u32,
    base_delay_ms: f64,
    max_agent_delay_ms: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Compaction {
    enabled: bool,
    reserve_tokens: u64,
}

impl Configuration {
    fn window(&self) -> Option<u64> {
        let tokens = self.model.window? as u64;
        (tokens > 0).then_some(tokens)
    }

    fn entry(&self) -> Entry {
        // The host reports each reply's cost. These only tell a budget that there is a price.
        let prices = message::PRICED.map(|kind| self.model.cost[kind].as_f64());
        let is_priced = prices.iter().any(|price| *price > Some(0.0));
        let [input, output, cache_read, cache_write] =
            prices.map(|price| price.filter(|_| is_priced));
        Entry {
            name: self.model.id.clone(),
            provider: Some(COMPATIBLE.into()),
            base_url: Some(format!("{}/v1", self.url)),
            api_key: Some(self.token.clone()),
            context: self.window(),
            input,
            output,
            cache_read,
            cache_write,
            ..Entry::default()
        }
    }

    /// The agent refuses a name that none of its tools has, and an extension may switch a tool off.
    fn ask_for_now(&self, ask: &Ask) -> Result<Vec<String>> {
        ensure!(
            !self.active_tools.iter().any(|name| name == "codemode"),
            "the setting ask cannot hold the calls that codemode makes; gate them in an extension"
        );
        if let Some(name) = ask.names_beyond(&self.known_tools).first() {
            bail!("ask names {name}, which neither pi nor an extension has");
        }
        let switched_off = ask.names_beyond(&self.active_tools);
        // This list replaces the given one, and does not add to it.
        let mut names = vec![NO_NAMES.to_owned()];
        names.extend(
            ask.0
                .iter()
                .filter(|name| !switched_off.contains(name))
                .cloned(),
        );
        Ok(names)
    }

    /// Those that one tool may call from within itself, where no approval can be asked. `None` means all.
    pub fn free_tools(&self, ask: &Ask) -> Option<Vec<&String>> {
        let free = self.known_tools.iter().filter(|tool| !ask.holds(&[tool]));
        (!ask.0.is_empty()).then(|| free.collect())
    }

    fn servers(&self) -> Value {
        // Under another URL, the agent lists the tools again.
        let url = format!(
            "{}/mcp?tools={:x}",
            self.url,
            xxh3_64(self.tools.as_bytes())
        );
        let headers = json!({"authorization": format!("Bearer {}", self.token)});
        json!({"mcpServers": {"pi": {"url": url, "headers": headers, "builtIn": true}}})
    }

    fn hooks(&self) -> Value {
        let url = format!("{}/hook?token={}", self.url, self.token);
        let ours = json!([{"hooks": [{"type": "http", "url": url, "timeout": HOOK_SECONDS}]}]);
        json!({"hooks": {"BeforeModel": ours, "PreToolUse": ours, "AfterApproval": ours, "Stop": ours}})
    }
}

/// None of them has a name, as they hold the host's token and pi's keys.
pub struct Files {
    pub settings: SettingsFiles,
    servers: File,
    hooks: File,
    system_prompt: File,
}

impl Files {
    pub fn new() -> Result<Self> {
        Ok(Self {
            settings: SettingsFiles::new()?,
            servers: memory::file("servers")?,
            hooks: memory::file("hooks")?,
            system_prompt: memory::file("system-prompt")?,
        })
    }

    /// `own` has the last word. `keys` are entries that only name keys to mask.
    pub fn write(
        &mut self,
        from_pi: &Configuration,
        own: &Given,
        ask: &Ask,
        keys: &[Entry],
    ) -> Result<()> {
        overwrite(&self.servers, &json::line(&from_pi.servers()))?;
        overwrite(&self.hooks, &json::line(&from_pi.hooks()))?;
        overwrite(&self.system_prompt, from_pi.system_prompt.as_bytes())?;
        let Configuration {
            retry, compaction, ..
        } = from_pi;
        let window = from_pi.window().unwrap_or(0);
        let mut settings = agent_settings::given(agent_settings::without_our_limits())?;
        settings.overlay(&agent_settings::given(json!({
            "tools": "none",
            "mcp": path_of(&self.servers),
            "hooks": path_of(&self.hooks),
            "system_prompt": path_of(&self.system_prompt),
            "context_files": false,
            "find_skills": false,
            "retries": if retry.enabled { retry.max_retries } else { 0 },
            "retry_delay": format!("{}ms", retry.base_delay_ms as u64),
            "max_retry_delay": retry.max_agent_delay_ms.map(|most| format!("{}ms", most as u64)),
            "auto_compact": compaction.enabled,
            "context_budget": agent_settings::budget_for(window, compaction.reserve_tokens),
            // pi's providers have limits of their own.
            "first_content_timeout": 0,
            "stall_timeout": 0,
        }))?);
        settings.overlay(own);
        if !ask.0.is_empty() {
            settings.overlay(&agent_settings::given(
                json!({"ask": from_pi.ask_for_now(ask)?}),
            )?);
        }
        let entry = from_pi.entry();
        let models = Entries {
            default_model: Some(entry.name.clone()),
            models: Some([&[entry], keys].concat()),
        };
        self.settings.write(settings, &from_pi.thinking, &models)
    }
}
