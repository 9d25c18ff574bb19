//! The shim's stdout: pi's responses and events, or Trace.Events.

use std::rc::Rc;

use anyhow::Result;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::dialect::Dialect;
use crate::common::json;
use crate::compat::pi::flags::Flags;
use crate::compat::pi::without_nulls;
use crate::driver::Printed;
use crate::sys::stdio::Stdout;
use crate::trace::{CompactionReason, Kind};

/// A command's `data`, if it has any.
pub type Data = Option<Box<RawValue>>;

pub fn data(value: impl Serialize) -> Result<Data> {
    Ok(Some(serde_json::value::to_raw_value(&value)?))
}

/// How a compaction has ended.
pub enum Compacted<'a> {
    Done(&'a Value),
    Aborted,
    Failed(String),
}

#[derive(Clone)]
pub struct Output {
    pub stdout: Rc<Stdout>,
    pub dialect: Dialect,
    pub has_pi_events: bool,
    has_trace_events: bool,
    has_trace_deltas: bool,
}

#[derive(Serialize)]
struct Response<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Value>,
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<&'a Value>,
    success: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Data,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Output {
    pub fn new(flags: &Flags, dialect: Dialect) -> Self {
        let emit = flags.emit.as_deref().unwrap_or("pi");
        let has_events = matches!(flags.mode.as_deref(), Some("rpc" | "json"));
        Self {
            stdout: Rc::default(),
            dialect,
            has_pi_events: has_events && emit != "trace",
            has_trace_events: emit != "pi",
            has_trace_deltas: emit != "pi" && flags.deltas,
        }
    }

    pub fn needs_deltas(&self) -> bool {
        self.has_pi_events || self.has_trace_deltas
    }

    /// One of pi's events.
    pub fn event(&self, event: impl Serialize) {
        if self.has_pi_events {
            self.in_dialect(event);
        }
    }

    pub fn end_compaction(&self, reason: CompactionReason, outcome: Compacted) {
        let aborted = matches!(outcome, Compacted::Aborted);
        let (result, error) = match outcome {
            Compacted::Done(result) => (Some(result), None),
            Compacted::Aborted => (None, None),
            Compacted::Failed(error) => (None, Some(error)),
        };
        self.event(without_nulls(json!({
            "type": "compaction_end",
            "reason": reason,
            "result": result,
            "aborted": aborted,
            "willRetry": result.is_some() && reason == CompactionReason::Overflow,
            "errorMessage": error,
        })));
    }

    pub fn in_dialect(&self, line: impl Serialize) {
        if self.dialect == Dialect::Both {
            self.stdout.push(&json::line(&line));
        } else if let Some(line) = self.dialect.translate(json!(line)) {
            self.stdout.push(&json::line(&line));
        }
    }

    pub fn line(&self, line: &[u8]) {
        self.stdout.push(line);
        self.stdout.push(b"\n");
    }

    /// One of the agent's.
    pub fn relay(&self, (event, line): &Printed) {
        let is_shown = match event.kind {
            Kind::Delta(_) => self.has_trace_deltas,
            _ => self.has_trace_events,
        };
        if is_shown {
            self.line(line);
        }
    }

    /// Among Trace.Events, only errors and the answers to questions have a place.
    pub fn shows_response(&self, command: &Value, is_error: bool, has_data: bool) -> bool {
        let is_message = ["prompt", "steer", "follow_up"].contains(&json::string(command));
        self.has_pi_events || is_error || (has_data && !is_message)
    }

    pub fn respond(&self, command: &Value, result: Result<Data>) {
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        let data = result.ok().flatten();
        if self.shows_response(&command["type"], error.is_some(), data.is_some()) {
            self.in_dialect(Response {
                id: command.get("id"),
                r#type: "response",
                command: command.get("type"),
                success: error.is_none(),
                data,
                error,
            });
        }
    }

    pub fn refuse_line(&self, cause: &str) {
        self.respond(
            &json!({"type": "parse"}),
            Err(anyhow::anyhow!("Failed to parse command: {cause}")),
        );
    }
}
