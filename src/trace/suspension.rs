//! A turn that waits for something outside it, and then goes on from where it stopped.
//!
//! No tool is running in such a turn. So the turn may outlive its process:
//! the next runner goes on with it, and nothing happens twice.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::event::Kind;
use super::payload::ToolCall;
use crate::common::json::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Suspension {
    pub reason: SuspensionReason,
    /// For people.
    pub message: String,
    /// When the runner looks again. `None` means when it is told to.
    pub until: Option<Timestamp>,
    /// The call that awaits approval, as it would run.
    #[serde(skip_serializing_if = "is_default")]
    pub call: Option<ToolCall>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SuspensionReason {
    /// The provider is down, the quota is spent, or the key is bad.
    Provider,
    /// A person is to decide about a call.
    Approval,
    /// The last 24 hours have cost all that they may.
    Budget,
    #[default]
    #[serde(other)]
    Unknown,
}

/// Whether the turn waits after this event: it has met an outage or been suspended, and has since
/// had no reply, started no call and not begun to close.
pub(super) fn is_waiting_after(kind: &Kind, was_waiting: bool) -> bool {
    match kind {
        Kind::Suspension(_) => true,
        Kind::InferEnd(end) if end.joins_history() => false,
        Kind::InferEnd(end) => {
            was_waiting
                || end
                    .error
                    .as_ref()
                    .is_some_and(|failure| failure.kind.is_outage())
        }
        Kind::AgentStart(_)
        | Kind::ToolCall(_)
        | Kind::ToolResult(_)
        | Kind::Steering(_)
        | Kind::Exhausted(_)
        | Kind::AgentError(_)
        | Kind::Result(_) => false,
        _ => was_waiting,
    }
}

/// Keeps track of the call that waits for a person's approval.
pub fn follow_waiting_call(waiting: &mut Option<ToolCall>, kind: &Kind) {
    match kind {
        Kind::Suspension(suspension) => *waiting = suspension.call.clone(),
        Kind::Gate(_) | Kind::ToolResult(_) => *waiting = None,
        _ => {}
    }
}
