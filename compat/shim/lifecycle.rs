//! pi's events for the start and the end of a run, a turn and a message.

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// A message is in up to four events, and is spelt out only once for them.
pub type Spelt = Box<RawValue>;

pub fn spelt(message: &Value) -> Spelt {
    serde_json::value::to_raw_value(message).expect("a JSON value has a text")
}

#[derive(Serialize)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum Lifecycle<'a> {
    AgentStart,
    TurnStart,
    MessageStart {
        message: &'a RawValue,
    },
    MessageEnd {
        message: &'a RawValue,
    },
    TurnEnd {
        message: &'a RawValue,
        tool_results: &'a [Spelt],
    },
    AgentEnd {
        messages: &'a [Spelt],
        will_retry: bool,
    },
}
