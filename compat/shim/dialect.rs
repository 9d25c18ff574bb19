//! `PI_SHIM_DIALECT`: exactly one release's responses and events, for clients that refuse what they do not know.
//!
//! By itself the shim says what 0.73.1 says and what 1.11.0 has added. The host says what 1.11.0 says.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::common::files;
use crate::common::json::string;
use crate::compat::pi;

const VARIABLE: &str = "PI_SHIM_DIALECT";
const OLD_VERSION: &str = "0.73.1";
const NEWER_EVENTS: [&str; 3] = ["agent_settled", "bash_execution_update", "entry_appended"];
const NEWER_MESSAGE_FIELDS: [&str; 5] = [
    "rawStopReason",
    "durationMs",
    "thinkingLevel",
    "providerThinkingLevel",
    "nestedCalls",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Both,
    Old,
    New,
}

impl Dialect {
    pub fn chosen() -> Result<Self> {
        Ok(match files::env(VARIABLE).as_deref().map(str::trim) {
            None => Self::Both,
            Some(OLD_VERSION) => Self::Old,
            Some(pi::VERSION) => Self::New,
            Some(other) => bail!(
                "{VARIABLE} is {other:?}; use {OLD_VERSION} or {}",
                pi::VERSION
            ),
        })
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::Old => OLD_VERSION,
            Self::Both | Self::New => pi::VERSION,
        }
    }

    /// `None` for an event that this release lacks.
    pub fn translate(self, mut line: Value) -> Option<Value> {
        match self {
            Self::Both => {}
            Self::Old => return to_old(line),
            Self::New if line["type"] == "message_update" => line = without_snapshots(line),
            Self::New => {}
        }
        Some(line)
    }
}

fn remove(object: &mut Value, names: &[&str]) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|name, _| !names.contains(&name.as_str()));
    }
}

fn remove_at(value: &mut Value, pointer: &str, names: &[&str]) {
    if let Some(object) = value.pointer_mut(pointer) {
        remove(object, names);
    }
}

fn to_old(mut line: Value) -> Option<Value> {
    let kind = string(&line["type"]).to_owned();
    if NEWER_EVENTS.contains(&&*kind) || line["message"]["role"] == "system" {
        return None;
    }
    match &*kind {
        "agent_end" => remove(&mut line, &["willRetry"]),
        "response" if line["data"].get("disposition").is_some() => remove(&mut line, &["data"]),
        "response" => remove_at(&mut line, "/data", &["estimatedTokensAfter", "usage"]),
        "compaction_end" => remove_at(&mut line, "/result", &["estimatedTokensAfter", "usage"]),
        "tool_execution_end" => {
            remove(&mut line, &["durationMs"]);
            if let Some(result) = line.get_mut("result") {
                add_details_of_error(result);
            }
            remove_at(&mut line, "/result", &["structuredContent", "isError"]);
            remove_at(&mut line, "/result/details", &["patch"]);
        }
        _ => {}
    }
    for pointer in ["/message", "/assistantMessageEvent/partial"] {
        line.pointer_mut(pointer).map(make_message_old);
    }
    for pointer in ["/messages", "/data/messages", "/toolResults"] {
        if let Some(Value::Array(messages)) = line.pointer_mut(pointer) {
            messages.retain(|message| message["role"] != "system");
            messages.iter_mut().for_each(make_message_old);
        }
    }
    Some(line)
}

fn add_details_of_error(result: &mut Value) {
    if result["isError"] == true && result["details"].is_null() {
        result["details"] = json!({});
    }
}

fn make_message_old(message: &mut Value) {
    remove(message, &NEWER_MESSAGE_FIELDS);
    add_details_of_error(message);
    remove_at(message, "/details", &["patch"]);
    remove_at(message, "/usage", &["reasoning", "cacheWrite1h"]);
    remove_at(message, "/usage/cost", &["totalFromProvider"]);
    if message["stopReason"] == "pending" {
        message["stopReason"] = "stop".into();
    }
}

fn without_snapshots(mut update: Value) -> Value {
    let mut step = update["assistantMessageEvent"].take();
    if step["type"] == "toolcall_start" {
        let index = step["contentIndex"].as_u64().unwrap_or(0) as usize;
        let call = &update["message"]["content"][index];
        step["id"] = call["id"].clone();
        step["toolName"] = call["name"].clone();
    }
    remove(&mut step, &["partial"]);
    let usage = &update["message"]["usage"];
    json!({"type": "message_update", "usage": usage, "assistantMessageEvent": step})
}

/// Gives the host's updates the reply so far, which 0.73.1 repeats in each.
#[derive(Default)]
pub struct Snapshots(Value);

impl Snapshots {
    pub fn add_to(&mut self, event: &mut Value) {
        if event["type"] == "message_start" {
            self.0 = event["message"].clone();
            self.0["content"] = json!([]);
        }
        if event["type"] != "message_update" {
            return;
        }
        self.apply(&event["assistantMessageEvent"]);
        remove(event, &["usage"]);
        remove_at(event, "/assistantMessageEvent", &["id", "toolName"]);
        event["assistantMessageEvent"]["partial"] = self.0.clone();
        event["message"] = self.0.clone();
    }

    fn apply(&mut self, step: &Value) {
        let Some(blocks) = self.0["content"].as_array_mut() else {
            return;
        };
        let (kind, stage) = string(&step["type"]).split_once('_').unwrap_or_default();
        let index = step["contentIndex"].as_u64().unwrap_or(0) as usize;
        match (kind, stage, blocks.get_mut(index)) {
            ("toolcall", "start", _) => blocks.push(
                json!({"type": "toolCall", "id": step["id"], "name": step["toolName"], "arguments": {}}),
            ),
            (_, "start", _) => blocks.push(json!({"type": kind, kind: ""})),
            ("toolcall", "end", Some(block)) => *block = step["toolCall"].clone(),
            (_, "delta", Some(block)) => {
                if let Some(Value::String(text)) = block.get_mut(kind) {
                    text.push_str(string(&step["delta"]));
                }
            }
            _ => {}
        }
    }
}
