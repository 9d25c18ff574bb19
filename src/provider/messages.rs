//! Anthropic Messages.

use serde::Deserialize;
use serde_json::{Value, json};

use super::draft::Draft;
use super::failure;
use super::model::{Model, Thinking};
use super::presets::Dialect;
use super::request::{Kinship, Reply, Request, Wire};
use crate::common::json::string;
use crate::trace::content::Image;
use crate::trace::{Block, Failure, StopReason};

pub struct Messages;

/// The API insists on a limit. Every current Claude model allows this one.
pub const DEFAULT_MAX_OUTPUT: u64 = 32_000;
const SMALLEST_BUDGET: u64 = 1024;

impl Wire for Messages {
    fn path(&self) -> &'static str {
        "messages"
    }

    fn opening(&self, model: &Model, request: Request) -> Value {
        // The top-level marker moves with the conversation, so no message ever has to change.
        let cached = json!({"type": "ephemeral"});
        let mut body = json!({"model": model.id, "stream": true, "cache_control": cached});
        if !request.tools.is_empty() {
            let tools = request.tools.iter();
            body["tools"] = tools
                .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters}))
                .collect();
        }
        if !request.system.is_empty() {
            body["system"] =
                json!([{"type": "text", "text": request.system, "cache_control": cached}]);
        }
        body["messages"] = json!([]);
        body
    }

    fn user(&self, _: &Model, content: &[Block], _: bool) -> Vec<Value> {
        vec![message("user", content.iter().filter_map(plain_part))]
    }

    fn reply(&self, _: &Model, reply: &Reply) -> Vec<Value> {
        let mut exchanges = reply.exchanges.iter();
        let parts = reply.content.iter().filter_map(|block| match block {
            Block::Thinking { text, signature: Some(signature), redacted } if reply.kinship == Kinship::SamePrefix => {
                Some(match redacted {
                    true => json!({"type": "redacted_thinking", "data": signature}),
                    false => json!({"type": "thinking", "thinking": text, "signature": signature}),
                })
            }
            Block::ToolCall(_) => {
                let call = exchanges.next()?;
                Some(json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}))
            }
            _ => plain_part(block),
        });
        let results = reply.exchanges.iter().map(|exchange| {
            let text = json!({"type": "text", "text": exchange.output});
            let content: Value = [text].into_iter().chain(exchange.images.iter().map(image_part)).collect();
            json!({"type": "tool_result", "tool_use_id": exchange.id, "content": content, "is_error": !exchange.success})
        });
        let results = (!reply.exchanges.is_empty()).then(|| message("user", results));
        [message("assistant", parts)].into_iter().chain(results).collect()
    }

    fn closing(&self, model: &Model, max_output: Option<u64>) -> Value {
        let max_tokens = max_output.unwrap_or(DEFAULT_MAX_OUTPUT);
        let mut fields = json!({"max_tokens": max_tokens});
        let Some(level) = model.effort() else { return fields };
        let (effort, budget) = match level {
            Thinking::Off | Thinking::Minimal => ("low", SMALLEST_BUDGET),
            Thinking::Low => ("low", 2048),
            Thinking::Medium => ("medium", 8192),
            Thinking::High => ("high", 16_384),
            Thinking::Xhigh | Thinking::Max => ("max", 30_000),
        };
        let budget = budget.min(max_tokens.saturating_sub(SMALLEST_BUDGET));
        if thinks_adaptively(&model.id) {
            fields["thinking"] = json!({"type": "adaptive", "display": "summarized"});
            fields["output_config"] = json!({"effort": effort});
        } else if budget >= SMALLEST_BUDGET {
            fields["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
        }
        fields
    }

    fn read(&self, _: Dialect, data: &str, draft: &mut Draft) -> Result<(), Failure> {
        let event: Event = failure::parse_event(data)?;
        match event.r#type.as_str() {
            "message_start" => {
                draft.response_id = event.message["id"].as_str().map(str::to_owned);
                read_usage(&event.message["usage"], draft);
            }
            "content_block_start" => open_block(event.index, &event.content_block, draft),
            "content_block_delta" => {
                let Some(index) = draft.numbered(event.index) else { return Ok(()) };
                let Delta { text, signature: piece, .. } = event.delta;
                draft.append(index, text.as_deref().unwrap_or_default());
                if let (Block::Thinking { signature, .. }, Some(piece)) =
                    (&mut draft.blocks[index], piece.filter(|piece| !piece.is_empty()))
                {
                    signature.get_or_insert_default().push_str(&piece);
                    draft.size += piece.len();
                }
            }
            "message_delta" => {
                read_usage(&event.usage, draft);
                draft.stop = event.delta.stop_reason.map(|reason| match reason.as_str() {
                    "max_tokens" | "model_context_window_exceeded" => StopReason::Length,
                    "refusal" => StopReason::Refusal,
                    _ => StopReason::Stop,
                });
            }
            "message_stop" => {
                draft.stop.get_or_insert(StopReason::Stop);
                draft.closed = true;
            }
            "error" => return Err(failure::in_stream(data)),
            _ => {}
        }
        Ok(())
    }
}

/// Claude models from 4.6 on take an effort; earlier ones, and imitators, take a budget.
fn thinks_adaptively(id: &str) -> bool {
    let mut version = id.split(['-', '.']).filter_map(|part| part.parse::<u8>().ok());
    id.contains("claude") && (version.next(), version.next()) >= (Some(4), Some(6))
}

fn message(role: &str, parts: impl Iterator<Item = Value>) -> Value {
    let mut message = json!({"role": role});
    message["content"] = parts.collect();
    message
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
    json!({"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}})
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: String,
    index: Option<u64>,
    message: Value,
    content_block: Value,
    delta: Delta,
    usage: Value,
}

#[derive(Default, Deserialize)]
struct Delta {
    #[serde(alias = "thinking", alias = "partial_json")]
    text: Option<String>,
    signature: Option<String>,
    stop_reason: Option<String>,
}

fn open_block(number: Option<u64>, block: &Value, draft: &mut Draft) {
    let present = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let (index, start) = match string(&block["type"]) {
        "text" => (draft.open(number, Block::text("")), present(&block["text"])),
        "thinking" => {
            (draft.open_thinking(number, present(&block["signature"])), present(&block["thinking"]))
        }
        "redacted_thinking" => (
            draft.open(
                number,
                Block::Thinking {
                    text: String::new(),
                    signature: present(&block["data"]),
                    redacted: true,
                },
            ),
            None,
        ),
        "tool_use" => {
            let input = block["input"].as_object().filter(|input| !input.is_empty());
            (
                draft.open_call(number, string(&block["id"]), string(&block["name"])),
                input.map(|_| block["input"].to_string()),
            )
        }
        _ => return,
    };
    draft.append(index, &start.unwrap_or_default());
}

/// Counts are cumulative, and a later event may leave some out.
fn read_usage(usage: &Value, draft: &mut Draft) {
    if !usage.is_object() {
        return;
    }
    let total = draft.usage.get_or_insert_default();
    for (count, name) in [
        (&mut total.input, "input_tokens"),
        (&mut total.output, "output_tokens"),
        (&mut total.cache_read, "cache_read_input_tokens"),
        (&mut total.cache_write, "cache_creation_input_tokens"),
    ] {
        *count = usage[name].as_u64().unwrap_or(*count);
    }
}
