//! What the events of turns and tools carry.
//!
//! Each enum has `Unknown` for a value that a later release adds. Nothing here ever writes it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::configuration::Learned;
use super::content::{Block, Call, Image, Origin};
use super::inference::{FailureKind, Usage};
use super::revision::Withdrawal;
use crate::common::json::is_default;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentStart {
    pub prompt: String,
    /// Whether hooks have yet to let the prompt pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub under_review: bool,
}

impl AgentStart {
    pub fn new(prompt: String) -> Self {
        Self {
            prompt,
            under_review: false,
        }
    }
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

impl ToolCall {
    pub fn of(call: &Call, iteration: u64) -> Self {
        Self {
            iteration,
            call_id: call.id.clone(),
            tool_name: call.name.clone(),
            tool_args: call.arguments.clone(),
        }
    }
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
    /// The file that the model has now seen as it is.
    #[serde(skip_serializing_if = "is_default")]
    pub seen: Option<FileVersion>,
    #[serde(skip_serializing_if = "is_default")]
    pub delegated: Option<Box<Delegated>>,
}

/// A child agent, and what it and its own children spent. This counts in the run's totals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delegated {
    /// `None` if it kept no trace.
    pub run_id: Option<String>,
    pub usage: Usage,
    pub cost_cents: Option<f64>,
    pub unpriced_calls: u64,
}

impl Delegated {
    pub fn new(run_id: Option<String>, totals: Totals) -> Self {
        let Totals {
            usage,
            cost_cents,
            unpriced_calls,
            ..
        } = totals;
        Self {
            run_id,
            usage,
            cost_cents,
            unpriced_calls,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileVersion {
    pub path: String,
    /// It differs after any change to the file.
    pub version: String,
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
    #[serde(other)]
    Unknown,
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
    /// That of the last 24 hours.
    DailyCost,
    Time,
    Output,
    /// The same calls have had the same results too often.
    Repeats,
    #[serde(other)]
    Unknown,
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
    /// What leaves the history with this turn, since the provider refused it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub withdrawn: Vec<Withdrawal>,
    #[serde(flatten)]
    pub totals: Totals,
    /// Repeated here, as the totals are, for a fold that starts at this event.
    #[serde(default, skip_serializing_if = "is_default")]
    pub learned: Vec<Learned>,
}

impl TurnResult {
    /// The answer, or else why there is none.
    pub fn text(&self) -> &str {
        self.response
            .as_deref()
            .or(self.error.as_deref())
            .unwrap_or_default()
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
    Failed,
    #[serde(other)]
    Unknown,
}

impl Outcome {
    /// A cancel or a steer is what somebody asked for, and so no failure.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Completed | Self::Cancelled | Self::Yielded)
    }

    pub fn exit_status(self) -> u8 {
        match self {
            Self::Completed => 0,
            Self::Failed | Self::Crashed | Self::Unknown => 1,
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

/// History that is no prompt, reply or result of a turn: an import, a note, or what a hook adds.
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
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retry {
    pub attempt: u32,
    pub max_attempts: u32,
    pub delay_ms: u64,
    pub error: String,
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
    #[serde(other)]
    Unknown,
}
