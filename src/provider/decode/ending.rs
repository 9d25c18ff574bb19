//! Why a reply ended, in any API's words. Only an ending that is known to be good counts as one.

use crate::trace::{Failure, FailureKind, StopReason};

const GOOD: [&str; 10] = [
    "stop",
    "end_turn",
    "stop_sequence",
    "eos",
    "eos_token",
    "complete",
    "completed",
    "tool_calls",
    "tool_use",
    "function_call",
];
const CUT: [&str; 4] = ["length", "max_tokens", "max_output_tokens", "model_length"];
/// These may be followed by details.
const REFUSED: [&str; 6] = [
    "content_filter",
    "refusal",
    "safety",
    "sensitive",
    "prohibited",
    "recitation",
];
const SERVERS_FAULT: [&str; 4] = [
    "error",
    "network_error",
    "aborted",
    "insufficient_system_resource",
];
const OVERFLOWED: &str = "model_context_window_exceeded";

pub fn stop_reason(reason: &str) -> Result<StopReason, Failure> {
    let word = &*reason.to_lowercase();
    let kind = match word {
        _ if GOOD.contains(&word) => return Ok(StopReason::Stop),
        _ if CUT.contains(&word) => return Ok(StopReason::Length),
        _ if REFUSED.iter().any(|start| word.starts_with(start)) => return Ok(StopReason::Refusal),
        _ if SERVERS_FAULT.contains(&word) => FailureKind::Transient,
        OVERFLOWED => FailureKind::Overflow,
        _ => FailureKind::Unusable,
    };
    Err(Failure {
        kind,
        in_reply: true,
        message: format!("the reply ended with {reason}"),
        ..Failure::default()
    })
}
