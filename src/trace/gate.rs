//! What was decided about a call before it could run. A call that nothing had a say in has no gate.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::common::json::is_default;

/// A later one for the same call takes its place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gate {
    pub call_id: String,
    pub decision: Decision,
    pub by: Decider,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    /// What the call runs with, if a hook has changed that.
    #[serde(skip_serializing_if = "is_default")]
    pub arguments: Option<Value>,
    /// What hooks add to its result.
    #[serde(skip_serializing_if = "is_default")]
    pub context: Vec<String>,
}

impl Gate {
    pub fn is_approval(&self) -> bool {
        self.decision == Decision::Allow && self.by == Decider::Person
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    /// A person is to decide.
    Ask,
    #[default]
    #[serde(other)]
    Deny,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decider {
    Hook,
    /// The setting `ask`.
    Setting,
    Person,
    /// There was no person to ask.
    Nobody,
    #[default]
    #[serde(other)]
    Unknown,
}
