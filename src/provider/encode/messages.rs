//! Requests in Anthropic Messages.

use serde_json::{Value, json};

use super::{Author, Exchange, Reply, Request, Spelling, message, strict};
use crate::provider::model::Model;
use crate::provider::thinking::{Level, Thinking, ThinkingFormat};
use crate::trace::content::Image;
use crate::trace::{Block, Extra, ToolSpec};

pub struct Messages;

const SMALLEST_BUDGET: u64 = 1024;

impl Spelling for Messages {
    fn opening(&self, model: &Model, request: Request) -> Value {
        let mut body = json!({"model": model.id, "stream": request.has(Extra::Streaming)});
        let mut system = json!({"type": "text", "text": request.system});
        if let Some(marker) = request.cache_marker(model) {
            system["cache_control"] = marker.clone();
            // This one moves with the conversation, so no message ever has to change.
            body["cache_control"] = marker;
        }
        if !request.tools.is_empty() {
            body["tools"] = request
                .tools
                .iter()
                .map(|spec| tool(spec, model, request))
                .collect();
        }
        if !request.system.is_empty() {
            body["system"] = json!([system]);
        }
        body["messages"] = json!([]);
        body
    }

    fn user(&self, content: &[Block]) -> Value {
        message(
            "user",
            content.iter().filter_map(plain_part).collect::<Value>(),
        )
    }

    fn reply(&self, _: &Model, reply: &Reply) -> Vec<Value> {
        let mut exchanges = reply.exchanges.iter();
        let parts = reply.content.iter().filter_map(|block| match block {
            Block::ToolCall(_) => exchanges.next().map(call_part),
            // A signature covers all that came before the thinking.
            Block::Thinking { .. } if reply.author == Author::SameModelAndPrefix => {
                thinking_part(block)
            }
            _ => plain_part(block),
        });
        let mut messages = vec![message("assistant", parts.collect::<Value>())];
        if !reply.exchanges.is_empty() {
            let results: Value = reply.exchanges.iter().map(result_part).collect();
            messages.push(message("user", results));
        }
        messages
    }

    fn closing(&self, model: &Model, request: Request) -> Value {
        let max_output = request.output_limit(model);
        let mut fields = json!({"max_tokens": max_output});
        let Some(level) = request.level(model) else {
            return fields;
        };
        if !level.is_on() {
            fields["thinking"] = json!({"type": "disabled"});
        } else if model.reasoning.format == ThinkingFormat::Adaptive {
            fields["thinking"] = json!({"type": "adaptive"});
            if request.has(Extra::ThinkingSummary) {
                fields["thinking"]["display"] = json!("summarized");
            }
            if let Some(word) = request.opening_effort(model, &level) {
                fields["output_config"] = json!({"effort": word});
            }
        } else if let Some(budget) = budget(&level, max_output.unwrap_or(0)) {
            fields["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
        }
        fields
    }
}

/// Thinking counts as output, and must leave room for an answer.
fn budget(level: &Level, max_output: u64) -> Option<u64> {
    let wanted = match level.level {
        Thinking::Off | Thinking::Minimal => SMALLEST_BUDGET,
        Thinking::Low => 2048,
        Thinking::Medium => 8192,
        Thinking::High => 16_384,
        Thinking::Xhigh | Thinking::Max => 30_000,
    };
    let room = max_output.saturating_sub(SMALLEST_BUDGET);
    (room >= SMALLEST_BUDGET).then_some(wanted.min(room))
}

fn tool(spec: &ToolSpec, model: &Model, request: Request) -> Value {
    let (schema, is_strict) = strict::schema(spec, model, request);
    let mut tool =
        json!({"name": spec.name, "description": spec.description, "input_schema": schema});
    if is_strict {
        tool["strict"] = json!(true);
    }
    if request.has(Extra::EagerArguments) {
        // Otherwise a long argument is held back until it is whole, which looks like a stall.
        tool["eager_input_streaming"] = json!(true);
    }
    tool
}

fn plain_part(block: &Block) -> Option<Value> {
    match block {
        Block::Image(image) => Some(image_part(image)),
        Block::Text { text, .. } if block.is_substantial() => {
            Some(json!({"type": "text", "text": text}))
        }
        _ => None,
    }
}

fn image_part(image: &Image) -> Value {
    let source = json!({"type": "base64", "media_type": image.media_type, "data": image.data});
    json!({"type": "image", "source": source})
}

fn thinking_part(block: &Block) -> Option<Value> {
    match block {
        Block::Thinking {
            signature: Some(data),
            redacted: true,
            ..
        } => Some(json!({"type": "redacted_thinking", "data": data})),
        Block::Thinking {
            text,
            signature: Some(signature),
            ..
        } => Some(json!({"type": "thinking", "thinking": text, "signature": signature})),
        _ => None,
    }
}

fn call_part(call: &Exchange) -> Value {
    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})
}

fn result_part(exchange: &Exchange) -> Value {
    let mut content = vec![json!({"type": "text", "text": exchange.output})];
    content.extend(exchange.images.iter().map(image_part));
    json!({
        "type": "tool_result",
        "tool_use_id": exchange.id,
        "content": content,
        "is_error": !exchange.success,
    })
}
