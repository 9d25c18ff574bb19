//! Trace.Event: the types of `docs/trace.md`. Readers pass over unknown types and fields.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::content::{Api, Block, Image, Origin};
use crate::json::is_default;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Event {
    #[serde(flatten)]
    pub kind: Kind,
    pub timestamp: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub seq: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub turn: Option<u64>,
}

/// What every event has. Reading only this skips the cost of the payload.
#[derive(Deserialize)]
pub struct Header<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    custom_type: Option<&'a str>,
    pub timestamp: Timestamp,
    pub seq: Option<u64>,
    pub turn: Option<u64>,
}

impl Header<'_> {
    pub fn name(&self) -> &str {
        self.custom_type.unwrap_or(&self.kind)
    }
}

/// Defines [`Kind`] from one table of names. Serde's own tagging can neither nest `custom_type`
/// inside `type` with a fallback for unknown names, nor read without buffering each event twice.
macro_rules! kinds {
    (flat { $($flat:ident($flat_type:ty) = $flat_name:literal,)* }
     custom { $($custom:ident($custom_type:ty) = $custom_name:literal,)* }) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Kind { $($flat($flat_type),)* $($custom($custom_type),)* Unknown }

        impl Kind {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$flat(_) => $flat_name,)*
                    $(Self::$custom(_) => $custom_name,)*
                    Self::Unknown => "unknown",
                }
            }

            fn parse(header: &Header, line: &str) -> serde_json::Result<Self> {
                Ok(match (&*header.kind, header.name()) {
                    $(($flat_name, _) => Self::$flat(serde_json::from_str(line)?),)*
                    $(("custom", $custom_name) => Self::$custom(serde_json::from_str::<Data<_>>(line)?.data),)*
                    _ => Self::Unknown,
                })
            }
        }

        impl Serialize for Kind {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$flat(fields) => Flat { r#type: $flat_name, fields }.serialize(out),)*
                    $(Self::$custom(data) => Custom { r#type: "custom", custom_type: $custom_name, data }.serialize(out),)*
                    Self::Unknown => Flat { r#type: "unknown", fields: () }.serialize(out),
                }
            }
        }

        $(impl From<$flat_type> for Kind { fn from(fields: $flat_type) -> Self { Self::$flat(fields) } })*
        $(impl From<$custom_type> for Kind { fn from(data: $custom_type) -> Self { Self::$custom(data) } })*
    };
}

#[derive(Serialize)]
struct Flat<T> {
    r#type: &'static str,
    #[serde(flatten)]
    fields: T,
}

#[derive(Serialize)]
struct Custom<T> {
    r#type: &'static str,
    custom_type: &'static str,
    data: T,
}

#[derive(Deserialize)]
struct Data<T> {
    data: T,
}

kinds! {
    flat {
        InferStart(InferStart) = "infer_start",
        InferEnd(InferEnd) = "infer_end",
        ToolCall(ToolCall) = "tool_call",
        ToolResult(ToolResult) = "tool_result",
        Steering(Steering) = "steering",
        Exhausted(Exhausted) = "exhausted",
        Result(TurnResult) = "result",
        Shutdown(Shutdown) = "shutdown",
    }
    custom {
        SessionStart(SessionStart) = "session_start",
        AgentStart(AgentStart) = "agent_start",
        AgentComplete(AgentComplete) = "agent_complete",
        AgentError(AgentError) = "agent_error",
        Message(Message) = "message",
        Retry(Retry) = "retry",
        Compaction(Compaction) = "compaction",
        Reset(Reset) = "reset",
        Delta(Delta) = "delta",
    }
}

impl Event {
    pub fn parse(line: &[u8]) -> serde_json::Result<Self> {
        let line = str::from_utf8(line).map_err(serde::de::Error::custom)?;
        let header: Header = serde_json::from_str(line)?;
        let kind = Kind::parse(&header, line)?;
        Ok(Self { kind, timestamp: header.timestamp, seq: header.seq, turn: header.turn })
    }
}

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
pub struct InferStart {
    pub model: String,
    pub iteration: u64,
    pub digest: String,
    /// Present when the call asks for a summary rather than for the next reply.
    #[serde(skip_serializing_if = "is_default")]
    pub summarize: Option<SummaryPlan>,
}

/// With the history, this determines a summary request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SummaryPlan {
    pub reason: CompactionReason,
    /// How many of the oldest entries are summarised.
    pub entries: usize,
    pub max_bytes: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub instructions: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InferEnd {
    pub iteration: u64,
    pub content: Vec<Block>,
    pub response_preview: String,
    pub stop_reason: StopReason,
    pub tokens: u64,
    pub usage: Usage,
    pub cost_cents: Option<f64>,
    pub duration_ms: u64,
    pub origin: Origin,
    #[serde(skip_serializing_if = "is_default")]
    pub response_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
    /// The window that the server says it really has.
    #[serde(skip_serializing_if = "is_default")]
    pub context_window: Option<u64>,
    /// The reply is a summary, and no part of the conversation.
    #[serde(skip_serializing_if = "is_default")]
    pub summary: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    ToolUse,
    Length,
    Refusal,
    Cancelled,
    Error,
    #[default]
    #[serde(other)]
    Stop,
}

impl StopReason {
    /// Whether the reply joins the history. A broken one is recorded, but never sent again.
    pub fn is_kept(self) -> bool {
        !matches!(self, Self::Cancelled | Self::Error)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Leaves out cached tokens.
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl Usage {
    pub fn prompt(&self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }

    pub fn total(&self) -> u64 {
        self.prompt().saturating_add(self.output)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
    }
}

/// Why a model call failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    #[serde(skip_serializing_if = "is_default")]
    pub retry_after_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry_at: Option<Timestamp>,
    /// The provider refused an image, so the history loses those that it has.
    #[serde(skip_serializing_if = "is_default")]
    pub drops_images: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// An outage, a rate limit or a broken stream.
    Transient,
    /// A bad key, or a model that this key cannot use.
    Access,
    Quota,
    Overflow,
    /// This request in particular was refused.
    #[default]
    #[serde(other)]
    Rejected,
}

impl FailureKind {
    /// Whether any other prompt would fail too, for now.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::Transient | Self::Access | Self::Quota)
    }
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CompactionReason {
    Threshold,
    Overflow,
    #[default]
    #[serde(other)]
    Manual,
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
