//! Trace.Event: its envelope and its names, as `docs/trace.md` gives them. Readers pass over unknown types and fields.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::configuration::{Configuration, Learned, SessionStart};
use super::gate::Gate;
use super::inference::{InferEnd, InferStart, Usage};
use super::payload::*;
use super::revision::{Compaction, Reset, Withdrawal, Withdrawn};
use super::snapshot::Snapshot;
use super::suspension::Suspension;
use crate::common::json::is_default;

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
    #[serde(borrow)]
    custom_type: Option<Cow<'a, str>>,
    pub timestamp: Timestamp,
    pub seq: Option<u64>,
    pub turn: Option<u64>,
}

impl Header<'_> {
    pub fn name(&self) -> &str {
        self.custom_type.as_deref().unwrap_or(&self.kind)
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
        Configuration(Configuration) = "configuration",
        Learned(Learned) = "learned",
        AgentStart(AgentStart) = "agent_start",
        AgentComplete(AgentComplete) = "agent_complete",
        AgentError(AgentError) = "agent_error",
        Message(Message) = "message",
        Retry(Retry) = "retry",
        Compaction(Compaction) = "compaction",
        Withdrawn(Withdrawn) = "withdrawal",
        Suspension(Suspension) = "suspension",
        Gate(Gate) = "gate",
        Reset(Reset) = "reset",
        Snapshot(Snapshot) = "snapshot",
        Delta(Delta) = "delta",
    }
}

impl Kind {
    /// The tokens, the cents and the number of unpriced calls, if it stands for model calls.
    pub(super) fn spent(&self) -> Option<(Usage, Option<f64>, u64)> {
        match self {
            Self::InferEnd(reply) => {
                let is_unpriced = reply.cost_cents.is_none() && reply.stop_reason.is_kept();
                Some((reply.usage, reply.cost_cents, is_unpriced.into()))
            }
            Self::ToolResult(result) => {
                let child = result.delegated.as_ref()?;
                Some((child.usage, child.cost_cents, child.unpriced_calls))
            }
            _ => None,
        }
    }

    /// What it takes out of the history at once.
    pub fn withdrawn(&self) -> &[Withdrawal] {
        match self {
            Self::Result(TurnResult { withdrawn, .. })
            | Self::Withdrawn(Withdrawn { withdrawn }) => withdrawn,
            _ => &[],
        }
    }

    /// Whether it may take something out of the history.
    pub fn withdraws(&self) -> bool {
        match self {
            Self::InferStart(start) => !start.purpose.without.is_empty(),
            _ => !self.withdrawn().is_empty(),
        }
    }
}

impl Event {
    /// For one that is printed, and is in no trace.
    pub fn unrecorded(kind: impl Into<Kind>) -> Self {
        Self {
            kind: kind.into(),
            timestamp: Timestamp::now(),
            seq: None,
            turn: None,
        }
    }

    pub fn parse(line: &[u8]) -> serde_json::Result<Self> {
        let line = str::from_utf8(line).map_err(serde::de::Error::custom)?;
        let header: Header = serde_json::from_str(line)?;
        let kind = Kind::parse(&header, line)?;
        Ok(Self {
            kind,
            timestamp: header.timestamp,
            seq: header.seq,
            turn: header.turn,
        })
    }
}
