//! Requests in Anthropic Messages.

use serde_json::{Value, json};

use super::{Author, Exchange, Reply, Request, Spelling, message};
use crate::provider::model::{Model, Thinking};
use crate::trace::content::Image;
use crate::trace::{Block, ToolSpec};

pub struct Messages;

const SMALLEST_BUDGET: u64 = 1024;

impl Spelling for Messages {
    fn path(&self) -> &'static str {
        "messages"
    }

    fn opening(&self, model: &Model, request: Request) -> Value {
        // The top-level marker moves with the conversation, so no message ever has to change.
        let cached = json!({"type": "ephemeral"});
        let mut body = json!({"model": model.id, "stream": true, "cache_control": cached});
        if !request.tools.is_empty() {
            body["tools"] = request.tools.iter().map(tool).collect();
        }
        if !request.system.is_empty() {
            body["system"] =
                json!([{"type": "text", "text": request.system, "cache_control": cached}]);
        }
        body["messages"] = json!([]);
        body
    }

    fn user(&self, _: &Model, content: &[Block], _: bool) -> Vec<Value> {
        vec![message("user", content.iter().filter_map(plain_part).collect::<Value>())]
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

    fn closing(&self, model: &Model, max_output: Option<u64>) -> Value {
        let mut fields = json!({"max_tokens": max_output});
        let Some(level) = model.effort() else { return fields };
        let (effort, wanted_budget) = match level {
            Thinking::Off | Thinking::Minimal => ("low", SMALLEST_BUDGET),
            Thinking::Low => ("low", 2048),
            Thinking::Medium => ("medium", 8192),
            Thinking::High => ("high", 16_384),
            Thinking::Xhigh | Thinking::Max => ("max", 30_000),
        };
        // Thinking counts as output, and must leave room for an answer.
        let room = max_output.unwrap_or(0).saturating_sub(SMALLEST_BUDGET);
        let budget = wanted_budget.min(room);
        if thinks_adaptively(&model.id) {
            fields["thinking"] = json!({"type": "adaptive", "display": "summarized"});
            fields["output_config"] = json!({"effort": effort});
        } else if budget >= SMALLEST_BUDGET {
            fields["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
        }
        fields
    }
}

/// Claude models from 4.6 on take an effort; earlier ones, and imitators, take a budget.
fn thinks_adaptively(id: &str) -> bool {
    let mut version = id.split(['-', '.']).filter_map(|part| part.parse::<u8>().ok());
    id.contains("claude") && (version.next(), version.next()) >= (Some(4), Some(6))
}

fn tool(spec: &ToolSpec) -> Value {
    json!({"name": spec.name, "description": spec.description, "input_schema": spec.parameters})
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
        Block::Thinking { signature: Some(data), redacted: true, .. } => {
            Some(json!({"type": "redacted_thinking", "data": data}))
        }
        Block::Thinking { text, signature: Some(signature), .. } => {
            Some(json!({"type": "thinking", "thinking": text, "signature": signature}))
        }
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
