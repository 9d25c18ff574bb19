//! What a runner works with: what it was given, and what it has learned of a server.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::content::{Api, Origin};
use super::event::FORMAT;
use super::extra::Extra;
use super::measure::Measure;
use crate::common::json::is_default;

/// A process's first event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionStart {
    pub format: u32,
    pub run_id: String,
    pub runner: String,
    pub version: String,
    #[serde(flatten)]
    pub configuration: Configuration,
    /// The size of a torn last line that was cut off before this event.
    #[serde(skip_serializing_if = "is_default")]
    pub repaired_bytes: u64,
    /// Whether this process goes on with the turn that is open, as if it had just had its prompt.
    #[serde(skip_serializing_if = "is_default")]
    pub continues_turn: bool,
}

impl SessionStart {
    pub fn new(runner: &str, run_id: String, configuration: Configuration) -> Self {
        Self {
            format: FORMAT,
            run_id,
            runner: runner.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            configuration,
            ..Self::default()
        }
    }
}

/// It holds from the event that carries it until the next such event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Configuration {
    pub provider: String,
    pub api: Api,
    pub base_url: String,
    pub model: String,
    pub thinking: Option<String>,
    pub cwd: String,
    pub system_prompt: Vec<Section>,
    pub tools: Vec<ToolSpec>,
    pub limits: Limits,
    /// Whether an answer must fit a schema, and is then only the JSON in its reply.
    #[serde(skip_serializing_if = "is_default")]
    pub has_schema: bool,
    /// The settings that give this configuration again, with the instructions in `system_prompt`.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: Map<String, Value>,
}

impl Configuration {
    /// A program that only adds to a trace, such as an import, has none.
    pub fn has_model(&self) -> bool {
        !self.model.is_empty()
    }

    pub fn system_text(&self) -> String {
        let texts: Vec<&str> = self
            .system_prompt
            .iter()
            .map(|section| &*section.text)
            .collect();
        texts.join("\n\n")
    }

    /// Measures what precedes the history in every request: the system prompt and the tools.
    pub fn preamble(&self) -> Measure {
        let mut measure = Measure::default();
        measure.add_text(&self.system_text());
        measure.add_text(&serde_json::to_string(&self.tools).unwrap_or_default());
        measure
    }

    /// That of a reply which is made under this configuration, given its `preamble`.
    pub fn origin(&self, preamble: Measure) -> Origin {
        Origin {
            api: self.api,
            model: self.model.clone(),
            provider: Some(self.provider.clone()),
            binding: Some(preamble.digest_in_hex()),
            effort: None,
        }
    }

    pub fn deployment(&self) -> Deployment {
        Deployment {
            base_url: self.base_url.clone(),
            model: self.model.clone(),
            configured_window: self.limits.context_window,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Section {
    pub name: String,
    pub source: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// Shared, as the specs are copied for each configuration.
    pub parameters: Arc<Value>,
}

/// `None` is no limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub max_iterations: Option<u64>,
    pub max_cost_cents: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_cost_cents_per_day: Option<f64>,
    pub timeout_ms: Option<u64>,
    pub context_window: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub context_budget: Option<u64>,
    /// A prompt of more tokens has a higher price, which the user has not chosen to pay.
    #[serde(skip_serializing_if = "is_default")]
    pub price_step: Option<u64>,
    pub max_output: Option<u64>,
    pub auto_compact: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub keep_recent: Option<u64>,
    pub retries: u32,
    pub retry_delay_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub max_retry_delay_ms: Option<u64>,
}

/// One model on one server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deployment {
    pub base_url: String,
    pub model: String,
    /// A user who sets another window says that the server has changed, so we learn afresh.
    pub configured_window: Option<u64>,
}

/// All that is known of a deployment from its own answers. It replaces what was known before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    #[serde(flatten)]
    pub deployment: Deployment,
    pub context_window: Option<u64>,
    /// What it refuses, and so is not sent.
    #[serde(skip_serializing_if = "is_default")]
    pub omits: Vec<Extra>,
}
