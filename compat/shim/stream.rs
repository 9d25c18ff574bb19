//! pi's streaming updates. Each repeats everything so far, which old clients rely on; so pieces are
//! merged as the text grows, and the output stays linear in its size.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::lifecycle::{Lifecycle, spelt};
use super::output::Output;
use crate::common::text;
use crate::compat::pi::message;
use crate::compat::pi::model::Model;
use crate::trace::{Api, Call, Delta, DeltaKind, InferEnd, StopReason};

/// Up to this size, every piece is sent as it comes.
const UNMERGED: usize = 1024;
/// After that, an update goes out once the text has grown by one part in this many.
const GROWTH: usize = 24;
/// Or after a pause that keeps repeated text under this many bytes a second.
const BANDWIDTH: f64 = 8192.0;
const SHOWN_OUTPUT: usize = 50 << 10;

#[derive(Default)]
pub struct Pace {
    size: usize,
    held: usize,
    pub due: Option<Instant>,
}

impl Pace {
    /// Whether to send an update now.
    fn grow(&mut self, bytes: usize) -> bool {
        self.size += bytes;
        self.held += bytes;
        let pause = Duration::from_secs_f64(self.size.min(4 * SHOWN_OUTPUT) as f64 / BANDWIDTH);
        self.due.get_or_insert_with(|| Instant::now() + pause);
        self.size <= UNMERGED || self.held * GROWTH >= self.size
    }

    /// Whether anything was held.
    fn release(&mut self) -> bool {
        self.due = None;
        std::mem::take(&mut self.held) > 0
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Update<'a> {
    r#type: &'static str,
    assistant_message_event: Step<'a>,
    message: &'a serde_json::value::RawValue,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Step<'a> {
    r#type: String,
    content_index: usize,
    #[serde(flatten)]
    fields: Value,
    partial: &'a serde_json::value::RawValue,
}

/// Each update repeats all the blocks before it, so later calls show only in the whole message.
const MOST_STREAMED_BLOCKS: usize = 16;

pub struct Reply {
    partial: Value,
    /// For each of pi's blocks, the agent's index for it.
    indexes: Vec<usize>,
    /// How many blocks have had their end. With chat completions, all ends come last.
    ended: usize,
    ends_in_turn: bool,
    /// The block that `held` belongs to.
    current: usize,
    held: String,
    pub pace: Pace,
}

/// A block's name in events, and the field that grows.
fn parts(block: &Value) -> (&'static str, &'static str) {
    match block["type"].as_str() {
        Some("thinking") => ("thinking", "thinking"),
        Some("toolCall") => ("toolcall", "partialArgs"),
        _ => ("text", "text"),
    }
}

impl Reply {
    pub fn start(model: &Model, out: &Output) -> Self {
        let origin = model.origin();
        let ends_in_turn = origin.api != Api::Chat;
        let mut partial = message::assistant(
            &InferEnd {
                origin,
                ..InferEnd::default()
            },
            &model.provider,
            &model.cost,
        );
        if let Some(fields) = partial.as_object_mut() {
            fields.shift_remove("durationMs");
        }
        out.event(Lifecycle::MessageStart {
            message: &spelt(&partial),
        });
        Self {
            partial,
            indexes: Vec::new(),
            ended: 0,
            ends_in_turn,
            current: 0,
            held: String::new(),
            pace: Pace::default(),
        }
    }

    fn update(&self, stage: &str, place: usize, fields: Value, out: &Output) {
        let partial = &spelt(&self.partial);
        let step = Step {
            r#type: format!("{}_{stage}", parts(&self.partial["content"][place]).0),
            content_index: place,
            fields,
            partial,
        };
        out.event(Update {
            r#type: "message_update",
            assistant_message_event: step,
            message: partial,
        });
    }

    pub fn push(&mut self, delta: Delta, out: &Output) {
        let is_surplus_call = delta.kind == DeltaKind::Arguments
            && self.indexes.len() >= MOST_STREAMED_BLOCKS
            && !self.indexes.contains(&delta.index);
        if is_surplus_call {
            return;
        }
        if self.indexes.get(self.current) != Some(&delta.index) {
            self.flush(out);
            let known = self.indexes.iter().position(|index| *index == delta.index);
            self.current = known.unwrap_or_else(|| self.open(&delta, out));
        }
        self.held.push_str(&delta.text);
        if self.pace.grow(delta.text.len()) {
            self.flush(out);
        }
    }

    fn open(&mut self, delta: &Delta, out: &Output) -> usize {
        if self.ends_in_turn {
            self.end_blocks(out);
        }
        let block = match delta.kind {
            DeltaKind::Thinking => json!({"type": "thinking", "thinking": ""}),
            DeltaKind::Arguments => {
                json!({"type": "toolCall", "id": delta.call_id, "name": delta.tool_name, "arguments": {}, "partialArgs": ""})
            }
            _ => json!({"type": "text", "text": ""}),
        };
        if let Some(content) = self.partial["content"].as_array_mut() {
            content.push(block);
        }
        self.indexes.push(delta.index);
        self.update("start", self.indexes.len() - 1, json!({}), out);
        self.indexes.len() - 1
    }

    pub fn flush(&mut self, out: &Output) {
        if !self.pace.release() {
            return;
        }
        let piece = std::mem::take(&mut self.held);
        let block = &mut self.partial["content"][self.current];
        let (_, field) = parts(block);
        if let Value::String(text) = &mut block[field] {
            text.push_str(&piece);
        }
        if let Some(arguments @ Value::Object(_)) = block["partialArgs"]
            .as_str()
            .and_then(|text| text.parse().ok())
        {
            block["arguments"] = arguments;
        }
        self.update("delta", self.current, json!({"delta": piece}), out);
    }

    fn end_blocks(&mut self, out: &Output) {
        for place in std::mem::replace(&mut self.ended, self.indexes.len())..self.indexes.len() {
            let block = &mut self.partial["content"][place];
            block
                .as_object_mut()
                .map(|fields| fields.shift_remove("partialArgs"));
            let fields = if block["type"] == "toolCall" {
                json!({"toolCall": block})
            } else {
                json!({"content": block[parts(block).1]})
            };
            self.update("end", place, fields, out);
        }
    }

    pub fn finish(mut self, end: &InferEnd, whole: &Value, out: &Output) {
        // A call with no arguments has had no delta.
        for (index, call) in end
            .content
            .iter()
            .enumerate()
            .filter_map(|(index, block)| Some((index, block.as_call()?)))
        {
            if !self.indexes.contains(&index) {
                let call_id = Some(call.id.clone());
                let tool_name = Some(call.name.clone());
                self.push(
                    Delta {
                        kind: DeltaKind::Arguments,
                        index,
                        text: String::new(),
                        call_id,
                        tool_name,
                    },
                    out,
                );
            }
        }
        self.flush(out);
        if end.stop_reason != StopReason::Error {
            let content = self
                .indexes
                .iter()
                .filter_map(|index| message::block(end.content.get(*index)?));
            let content: Vec<Value> = content.collect();
            if content.len() == self.indexes.len() {
                self.partial = whole.clone();
                self.partial["content"] = content.into();
            }
            self.end_blocks(out);
        }
    }
}

pub struct ToolOutput {
    /// What each of this call's events has.
    event: Value,
    text: String,
    pub pace: Pace,
}

impl ToolOutput {
    pub fn start(call: &Call, out: &Output) -> Self {
        let mut event = json!({
            "type": "tool_execution_start",
            "toolCallId": call.id,
            "toolName": call.name,
            "args": message::arguments(&call.arguments),
        });
        out.event(&event);
        event["type"] = "tool_execution_update".into();
        event["partialResult"] = json!({"content": []});
        Self {
            event,
            text: String::new(),
            pace: Pace::default(),
        }
    }

    /// A command's first update is empty.
    pub fn greet(&self, out: &Output) {
        if self.event["toolName"] == "bash" && self.event["args"]["command"].is_string() {
            out.event(&self.event);
        }
    }

    pub fn push(&mut self, piece: &str, out: &Output) {
        self.text.push_str(piece);
        if self.pace.grow(piece.len()) {
            self.flush(out);
        }
    }

    pub fn flush(&mut self, out: &Output) {
        if self.pace.release() {
            self.text = text::tail(&self.text, SHOWN_OUTPUT).into();
            self.event["partialResult"] =
                json!({"content": [{"type": "text", "text": self.text}], "details": {}});
            out.event(&self.event);
        }
    }
}
