//! Events as spans of OpenTelemetry's GenAI conventions: a turn, with its model calls and tools below it.
//!
//! Ids follow from the events, so a collector can tell a span that it is sent again.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};
use serde_json::{Value, json};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::common::json;
use crate::trace::content::{describe, parse_prompt};
use crate::trace::*;

/// The providers that the conventions know by another name than we do.
const PROVIDER_NAMES: [(&str, &str); 5] = [
    ("amazon-bedrock", "aws.bedrock"),
    ("azure", "azure.ai.openai"),
    ("gemini", "gcp.gemini"),
    ("mistral", "mistral_ai"),
    ("xai", "x_ai"),
];

pub struct Spans {
    name: String,
    has_content: bool,
    configuration: Configuration,
    turn: Option<OpenSpan>,
    /// The messages since the last reply. Sending the whole history with each call would be quadratic.
    new_messages: Vec<Value>,
    arguments: HashMap<String, Value>,
}

struct OpenSpan {
    began_at: Timestamp,
    prompt: Value,
    usage: Usage,
}

/// A span but for its ids, and its attributes but for their prefix.
struct Draft {
    operation: &'static str,
    subject: String,
    began_at: Timestamp,
    attributes: Value,
    content: Value,
    error: Option<String>,
}

impl Spans {
    pub fn new(name: &str, has_content: bool) -> Self {
        Self {
            name: name.into(),
            has_content,
            configuration: Configuration::default(),
            turn: None,
            new_messages: Vec::new(),
            arguments: HashMap::new(),
        }
    }

    /// Returns the span that this event ends, if any.
    pub fn take(&mut self, event: Event) -> Option<Span> {
        let at = event.timestamp;
        let draft = match event.kind {
            Kind::InferEnd(end) => self.chat(end, at),
            Kind::ToolResult(result) => self.tool(result, at),
            Kind::Result(result) => {
                let turn = self.turn.take()?;
                let ids = ids_of(turn.began_at);
                let draft = self.invocation(turn, result);
                return Some(self.finish(draft, ids, Vec::new(), at));
            }
            other => {
                self.note(other, at);
                return None;
            }
        };
        let (own_trace, span_id) = ids_of(at);
        let parent = self.turn.as_ref().map(|turn| ids_of(turn.began_at));
        let (trace_id, parent_id) = parent.unwrap_or((own_trace, Vec::new()));
        Some(self.finish(draft, (trace_id, span_id), parent_id, at))
    }

    fn note(&mut self, kind: Kind, at: Timestamp) {
        match kind {
            Kind::SessionStart(SessionStart { configuration, .. })
            | Kind::Configuration(configuration)
                if configuration.has_model() =>
            {
                self.configuration = configuration;
            }
            Kind::AgentStart(start) => {
                let prompt = message("user", text_part(&describe(&parse_prompt(&start.prompt))));
                self.new_messages.push(prompt.clone());
                self.turn = Some(OpenSpan {
                    began_at: at,
                    prompt,
                    usage: Usage::default(),
                });
            }
            Kind::Message(Message::User { content }) => {
                self.new_messages
                    .push(message("user", text_part(&describe(&content))));
            }
            Kind::ToolCall(call) => drop(self.arguments.insert(call.call_id, call.tool_args)),
            _ => {}
        }
    }

    fn provider(&self) -> &str {
        let ours = &self.configuration.provider;
        let renamed = PROVIDER_NAMES.iter().find(|(name, _)| name == ours);
        renamed.map_or(ours, |(_, conventional)| conventional)
    }

    fn chat(&mut self, end: InferEnd, at: Timestamp) -> Draft {
        if let Some(turn) = &mut self.turn {
            turn.usage += end.usage;
        }
        let finish_reason = json::name(&end.stop_reason);
        let parts: Value = end.content.iter().filter_map(part).collect();
        let content = json!({
            "system_instructions": [text_part(&self.configuration.system_text())],
            "input.messages": self.new_messages,
            "output.messages": [{"role": "assistant", "parts": parts, "finish_reason": finish_reason}],
        });
        if end.joins_history() {
            self.new_messages.clear();
        }
        Draft {
            operation: "chat",
            subject: self.configuration.model.clone(),
            began_at: earlier_by(at, end.duration_ms),
            attributes: json!({
                "provider.name": self.provider(),
                "request.model": self.configuration.model,
                "response.id": end.response_id,
                "response.finish_reasons": [finish_reason],
                "usage.input_tokens": end.usage.prompt(),
                "usage.output_tokens": end.usage.output,
                "usage.cache_read.input_tokens": end.usage.cache_read,
                "usage.cache_write.input_tokens": end.usage.cache_write,
            }),
            content,
            error: end.error.map(|failure| json::name(&failure.kind)),
        }
    }

    fn tool(&mut self, result: ToolResult, at: Timestamp) -> Draft {
        let response =
            json!({"type": "tool_call_response", "id": result.call_id, "response": result.output});
        self.new_messages.push(message("tool", response));
        Draft {
            operation: "execute_tool",
            began_at: earlier_by(at, result.duration_ms),
            attributes: json!({
                "tool.name": result.tool_name,
                "tool.call.id": result.call_id,
                "tool.type": "function",
            }),
            content: json!({
                "tool.call.arguments": self.arguments.remove(&result.call_id),
                "tool.call.result": result.output,
            }),
            error: (!result.success).then(|| "tool_error".into()),
            subject: result.tool_name,
        }
    }

    fn invocation(&self, turn: OpenSpan, result: TurnResult) -> Draft {
        let outcome = json::name(&result.outcome);
        let answer = json!({"role": "assistant", "parts": [text_part(result.text())], "finish_reason": outcome});
        Draft {
            operation: "invoke_agent",
            subject: self.name.clone(),
            began_at: turn.began_at,
            attributes: json!({
                "agent.name": self.name,
                "provider.name": self.provider(),
                "usage.input_tokens": turn.usage.prompt(),
                "usage.output_tokens": turn.usage.output,
            }),
            content: json!({"input.messages": [turn.prompt], "output.messages": [answer]}),
            error: result.outcome.is_failure().then_some(outcome),
        }
    }

    fn finish(
        &self,
        draft: Draft,
        ids: (Vec<u8>, Vec<u8>),
        parent_span_id: Vec<u8>,
        at: Timestamp,
    ) -> Span {
        let mut named = draft.attributes;
        named["operation.name"] = draft.operation.into();
        named["conversation.id"] = self.name.clone().into();
        let content = draft.content.as_object().filter(|_| self.has_content);
        for (name, value) in content
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
        {
            named[name] = value
                .as_str()
                .map_or_else(|| value.to_string(), String::from)
                .into();
        }
        let prefixed =
            |(name, value): (&String, &Value)| attribute(&format!("gen_ai.{name}"), value.clone());
        let mut attributes: Vec<KeyValue> = named
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(prefixed)
            .collect();
        attributes.extend(attribute("error.type", json!(draft.error)));
        let kind = if draft.operation == "chat" {
            SpanKind::Client
        } else {
            SpanKind::Internal
        };
        Span {
            trace_id: ids.0,
            span_id: ids.1,
            parent_span_id,
            name: format!("{} {}", draft.operation, draft.subject),
            kind: kind.into(),
            start_time_unix_nano: draft.began_at.as_nanosecond() as u64,
            end_time_unix_nano: at.as_nanosecond() as u64,
            attributes,
            status: draft.error.map(|message| Status {
                code: StatusCode::Error.into(),
                message,
            }),
            ..Span::default()
        }
    }
}

/// A trace id and a span id for the event of that time, which is to the nanosecond.
fn ids_of(at: Timestamp) -> (Vec<u8>, Vec<u8>) {
    let bytes = at.as_nanosecond().to_be_bytes();
    (
        xxh3_128(&bytes).to_be_bytes().into(),
        xxh3_64(&bytes).to_be_bytes().into(),
    )
}

fn earlier_by(at: Timestamp, milliseconds: u64) -> Timestamp {
    at.checked_sub(SignedDuration::from_millis(milliseconds as i64))
        .unwrap_or(at)
}

fn message(role: &str, part: Value) -> Value {
    json!({"role": role, "parts": [part]})
}

fn text_part(words: &str) -> Value {
    json!({"type": "text", "content": words})
}

fn part(block: &Block) -> Option<Value> {
    Some(match block {
        Block::Text { text, .. } => text_part(text),
        Block::Thinking { text, .. } => json!({"type": "reasoning", "content": text}),
        Block::ToolCall(call) => {
            json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments})
        }
        _ => return None,
    })
}

/// `None` for a null.
pub fn attribute(name: &str, value: Value) -> Option<KeyValue> {
    Some(KeyValue {
        key: name.into(),
        value: Some(any_value(value)?),
        ..Default::default()
    })
}

fn any_value(value: Value) -> Option<AnyValue> {
    let value = match value {
        Value::String(words) => any_value::Value::StringValue(words),
        Value::Number(number) => any_value::Value::IntValue(number.as_i64()?),
        Value::Array(items) => {
            let values = items.into_iter().filter_map(any_value).collect();
            any_value::Value::ArrayValue(ArrayValue { values })
        }
        _ => return None,
    };
    Some(AnyValue { value: Some(value) })
}
