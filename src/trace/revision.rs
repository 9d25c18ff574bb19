//! What changes the history other than by adding to it.
//!
//! Each carries the words that it puts there, so a fold needs none of the runner's wording.

use serde::{Deserialize, Serialize};

use super::inference::CompactionReason;
use super::payload::FileVersion;
use crate::common::json::is_default;

/// The history becomes the summary, the pinned prompt, and the entries from `kept_from` on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Compaction {
    pub reason: CompactionReason,
    /// The sentence before the summary.
    #[serde(skip_serializing_if = "is_default")]
    pub preface: Option<String>,
    pub summary: String,
    /// The user's earlier prompts, word for word. They follow the summary.
    #[serde(skip_serializing_if = "is_default")]
    pub prompts: Vec<String>,
    pub tokens_before: u64,
    /// The `seq` of the running turn's prompt, if it lies before `kept_from`.
    pub pinned: Option<u64>,
    pub kept_from: Option<u64>,
    /// How many entries `kept_from` keeps.
    pub kept: usize,
    /// Why the summary is a plain excerpt and not the model's.
    #[serde(skip_serializing_if = "is_default")]
    pub fallback: Option<String>,
    /// It spares a reader the search back to those events.
    #[serde(skip_serializing_if = "is_default")]
    pub configured_by: Option<ConfiguredBy>,
    /// Repeated here for a fold that starts after the model saw them.
    #[serde(skip_serializing_if = "is_default")]
    pub seen: Vec<FileVersion>,
}

/// The `seq` of the runner's `session_start`, and of the last event with a configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfiguredBy {
    pub session_start: u64,
    pub latest: u64,
}

impl Compaction {
    /// What the format takes a missing `preface` to be.
    pub const IMPLIED_PREFACE: &str =
        "Earlier parts of this conversation were replaced by this summary:";
}

/// A summary as the model reads it.
pub fn with_prompts(summary: &str, prompts: &[String]) -> String {
    let mut text = summary.to_owned();
    for prompt in prompts {
        text.extend(["\n\n<user_message>\n", prompt, "\n</user_message>"]);
    }
    text
}

/// For what must leave the history at once, in the midst of a turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Withdrawn {
    pub withdrawn: Vec<Withdrawal>,
}

/// Takes out of the history something that the provider refuses, and would go on refusing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "snake_case")]
pub enum Withdrawal {
    /// Every image so far gives way to a note.
    Images(ImageNotes),
    /// The prompt or the reply that the event `seq` added.
    Entry { seq: u64 },
    /// The results of that reply's calls give way to a note.
    Results { seq: u64, note: String },
    /// The thinking and the signatures of every reply so far.
    Reasoning,
    /// Every entry but those that these events added.
    AllBut { seqs: Vec<u64> },
    #[serde(other)]
    Unknown,
}

impl Withdrawal {
    /// Whether it takes out the whole entry that this event added.
    pub fn removes(&self, entry_seq: u64) -> bool {
        match self {
            Self::Entry { seq } => *seq == entry_seq,
            Self::AllBut { seqs } => !seqs.contains(&entry_seq),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageNotes {
    pub in_prompt: String,
    pub in_result: String,
}

impl ImageNotes {
    /// The notes that the format implies for a failure with `drops_images`.
    pub fn implied() -> Self {
        Self {
            in_prompt: "(image omitted: model does not support images)".into(),
            in_result: "(tool image omitted: model does not support images)".into(),
        }
    }
}

/// The history starts afresh.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reset {
    pub reason: String,
}
