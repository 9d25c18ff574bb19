//! The shim's stdout: pi's responses and events, or Trace.Events.

use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::common::json;
use crate::compat::pi::flags::Flags;
use crate::driver::Printed;
use crate::sys::stdio::Stdout;
use crate::trace::Kind;

/// A command's `data`, if it has any.
pub type Data = Option<Box<RawValue>>;

pub fn data(value: impl Serialize) -> anyhow::Result<Data> {
    Ok(Some(serde_json::value::to_raw_value(&value)?))
}

#[derive(Clone)]
pub struct Output {
    pub stdout: Rc<Stdout>,
    as_trace: bool,
    deltas: bool,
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
    pub fn new(flags: &Flags) -> Self {
        Self {
            stdout: Rc::default(),
            as_trace: flags.emit.as_deref() == Some("trace"),
            deltas: flags.deltas,
        }
    }

    pub fn needs_deltas(&self) -> bool {
        !self.as_trace || self.deltas
    }

    /// One of pi's events.
    pub fn event(&self, event: impl Serialize) {
        if !self.as_trace {
            self.stdout.push(&json::line(&event));
        }
    }

    /// One of the agent's.
    pub fn relay(&self, (event, line): &Printed) {
        if self.as_trace && (self.deltas || !matches!(event.kind, Kind::Delta(_))) {
            self.stdout.push(line);
            self.stdout.push(b"\n");
        }
    }

    pub fn respond(&self, command: &Value, result: anyhow::Result<Data>) {
        // Among Trace.Events, only errors and the answers to questions have a place.
        let is_acknowledgement = matches!(result, Ok(None))
            || (result.is_ok()
                && ["prompt", "steer", "follow_up"]
                    .iter()
                    .any(|name| command["type"] == *name));
        if self.as_trace && is_acknowledgement {
            return;
        }
        let success = result.is_ok();
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        let data = result.ok().flatten();
        self.stdout.push(&json::line(&Response {
            id: command.get("id"),
            r#type: "response",
            command: command.get("type"),
            success,
            data,
            error,
        }));
    }

    pub fn refuse_line(&self, cause: &str) {
        self.respond(
            &serde_json::json!({"type": "parse"}),
            Err(anyhow::anyhow!("Failed to parse command: {cause}")),
        );
    }
}
