//! What the events of sessions, turns and tools carry.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::content::{Api, Block, Image, Origin};
use super::inference::{CompactionReason, FailureKind, Usage};
use crate::common::json::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionStart {
    pub format: u32,
    pub run_id: String,
    pub runner: String,
    pub version: String,
    pub provider: String,
    pub api: Api,
    pub base_url: String,
    pub model: String,
    pub thinking: Option<String>,
    pub cwd: String,
    pub system_prompt: Vec<Section>,
    pub tools: Vec<ToolSpec>,
    pub limits: Limits,
    /// The size of a torn last line that was cut off before this event.
    #[serde(skip_serializing_if = "is_default")]
    pub repaired_bytes: u64,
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
    pub parameters: Value,
}

/// All that the loop decides by, so that a replay decides alike. `None` is no limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub max_iterations: Option<u64>,
    pub max_cost_cents: Option<f64>,
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub auto_compact: bool,
    pub retries: u32,
    pub retry_delay_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentStart {
    pub prompt: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentComplete {
    pub response: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentError {
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    pub iteration: u64,
    pub call_id: String,
    pub tool_name: String,
    pub tool_args: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolResult {
    pub iteration: u64,
    pub call_id: String,
    pub tool_name: String,
    pub success: bool,
    pub output: String,
    pub duration_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub images: Vec<Image>,
    /// For people and programs; the model never sees it.
    #[serde(skip_serializing_if = "is_default")]
    pub details: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Steering {
    pub message: Steer,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Steer {
    Cancel,
    Yield,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exhausted {
    pub resource: Resource,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Iterations,
    Cost,
    Time,
    Output,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnResult {
    pub success: bool,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "is_default")]
    pub response: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub error_kind: Option<FailureKind>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry_at: Option<Timestamp>,
    #[serde(flatten)]
    pub totals: Totals,
}

impl TurnResult {
    /// The answer, or else why there is none.
    pub fn text(&self) -> &str {
        self.response.as_deref().or(self.error.as_deref()).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Cancelled,
    Yielded,
    Exhausted,
    Crashed,
    #[serde(other)]
    Failed,
}

impl Outcome {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Completed => 0,
            Self::Failed | Self::Crashed => 1,
            Self::Exhausted => 3,
            Self::Cancelled | Self::Yielded => 130,
        }
    }
}

/// The run so far. Each `result` carries these, so that nobody has to read a trace from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub turns: u64,
    pub tokens: u64,
    pub usage: Usage,
    /// The sum of the costs that are known, or `None` if none is.
    pub cost_cents: Option<f64>,
    /// Whole replies that `cost_cents` leaves out.
    pub unpriced_calls: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shutdown {
    pub reason: String,
}

/// History added outside a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    User {
        content: Vec<Block>,
    },
    Assistant {
        content: Vec<Block>,
        #[serde(default)]
        origin: Origin,
    },
    Tool(ToolResult),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retry {
    pub attempt: u32,
    pub max_attempts: u32,
    pub delay_ms: u64,
    pub error: String,
}

/// The history becomes the summary, the pinned prompt, and the entries from `kept_from` on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Compaction {
    pub reason: CompactionReason,
    pub summary: String,
    pub tokens_before: u64,
    /// The `seq` of the running turn's prompt, if it lies before `kept_from`.
    pub pinned: Option<u64>,
    pub kept_from: Option<u64>,
    /// How many entries `kept_from` keeps.
    pub kept: usize,
    /// Why the summary is a plain excerpt and not the model's.
    #[serde(skip_serializing_if = "is_default")]
    pub fallback: Option<String>,
}

/// The history starts afresh.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reset {
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delta {
    pub kind: DeltaKind,
    /// The block's place in the reply; for tool output, the call's place among the calls.
    pub index: usize,
    pub text: String,
    #[serde(skip_serializing_if = "is_default")]
    pub call_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub tool_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeltaKind {
    Text,
    Thinking,
    Arguments,
    Output,
}
