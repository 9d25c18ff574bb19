//! What the two events of a model call carry.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::content::{Block, Origin};
use super::extra::Extra;
use super::revision::Withdrawal;
use crate::common::json::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InferStart {
    pub model: String,
    pub iteration: u64,
    pub digest: String,
    #[serde(flatten)]
    pub purpose: Purpose,
}

/// What a model call is for. By default, it is for the next reply to the history as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Purpose {
    #[serde(skip_serializing_if = "is_default")]
    pub summarize: Option<SummaryPlan>,
    /// It only tests the server. It sends nothing of the history, unless some is `provisional`.
    #[serde(skip_serializing_if = "is_default")]
    pub probe: bool,
    /// These are left out on trial. They leave the history for good only if the call succeeds.
    #[serde(skip_serializing_if = "is_default")]
    pub without: Vec<Withdrawal>,
    /// These are left out of this call alone.
    #[serde(skip_serializing_if = "is_default")]
    pub provisional: Vec<Withdrawal>,
    /// And so are these, beside those that the server is known to refuse.
    #[serde(skip_serializing_if = "is_default")]
    pub omits: Vec<Extra>,
}

impl Purpose {
    pub fn summary(plan: &SummaryPlan) -> Self {
        Self {
            summarize: Some(plan.clone()),
            ..Self::default()
        }
    }

    pub fn is_for_reply(&self) -> bool {
        self.summarize.is_none() && !self.probe
    }

    /// Whether the request begins as the conversation's do, and so may find that in a cache.
    pub fn extends_conversation(&self) -> bool {
        !self.probe
            && self
                .summarize
                .as_ref()
                .is_none_or(|plan| plan.in_conversation)
    }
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
    /// Whether it is asked for at the end of the conversation, and not from a transcript.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_conversation: bool,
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
    /// The provider's own words for a refusal.
    #[serde(skip_serializing_if = "is_default")]
    pub stop_details: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub reported: Reported,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
    /// The window that the server says it really has.
    #[serde(skip_serializing_if = "is_default")]
    pub context_window: Option<u64>,
    /// The reply is a summary, and no part of the conversation.
    #[serde(skip_serializing_if = "is_default")]
    pub summary: bool,
    /// Nor is the reply to a probe.
    #[serde(skip_serializing_if = "is_default")]
    pub probe: bool,
}

/// What else the provider has said of a reply. No decision rests on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reported {
    /// In its own word.
    #[serde(skip_serializing_if = "is_default")]
    pub stop_reason: Option<String>,
    /// The part of the output that was thinking.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning_tokens: u64,
    /// The part of the cache write that lasts an hour.
    #[serde(skip_serializing_if = "is_default")]
    pub long_cache_tokens: u64,
    /// Whether the cost is its own figure, and not worked out from prices.
    #[serde(skip_serializing_if = "is_default")]
    pub has_cost: bool,
}

impl InferEnd {
    pub fn joins_history(&self) -> bool {
        self.stop_reason.is_kept() && !self.summary && !self.probe
    }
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
        self.input
            .saturating_add(self.cache_read)
            .saturating_add(self.cache_write)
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
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry_after_ms: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry_at: Option<Timestamp>,
    /// Whether the reply had begun.
    #[serde(skip_serializing_if = "is_default")]
    pub in_reply: bool,
    /// Stands for a withdrawal of images, in traces from before [`Purpose::without`].
    #[serde(skip_serializing_if = "is_default")]
    pub drops_images: bool,
}

impl Failure {
    pub fn rejected(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            ..Self::default()
        }
    }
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
    /// The model's reply cannot be used, though its next may be.
    Unusable,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CompactionReason {
    Threshold,
    Overflow,
    #[default]
    #[serde(other)]
    Manual,
}
