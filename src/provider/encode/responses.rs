//! Requests in OpenAI Responses, used statelessly: the provider stores nothing.

use serde_json::{Value, json};

use super::{Exchange, Reply, Request, Spelling, message, strict};
use crate::provider::model::Model;
use crate::provider::presets::Dialect;
use crate::provider::thinking::ThinkingFormat;
use crate::trace::content::Image;
use crate::trace::{Block, Call, Extra, ToolSpec};

pub struct Responses;

impl Spelling for Responses {
    fn opening(&self, model: &Model, request: Request) -> Value {
        let is_openai = matches!(model.dialect, Dialect::OpenAi | Dialect::Codex);
        let streams = request.has(Extra::Streaming);
        let mut body = json!({"model": model.id, "stream": streams, "store": false});
        let may_reason = model.reasoning.format != ThinkingFormat::None
            && request.level(model).is_none_or(|level| level.is_on());
        if may_reason && request.has(Extra::EncryptedReasoning) {
            body["include"] = json!(["reasoning.encrypted_content"]);
        }
        if let Some(level) = request.level(model)
            && let Some(word) = request.opening_effort(model, &level)
        {
            body["reasoning"] = json!({"effort": word});
            if level.is_on() && request.has(Extra::ThinkingSummary) {
                body["reasoning"]["summary"] = json!("auto");
            }
        }
        if let Some(key) = request.cache_key().filter(|_| is_openai) {
            body["prompt_cache_key"] = json!(key);
        }
        if !request.tools.is_empty() {
            let tools = request.tools.iter();
            body["tools"] = tools.map(|spec| tool(spec, model, request)).collect();
        }
        // Newer models get `instructions` after the input, where no cache holds them.
        let role = if is_openai { "developer" } else { "system" };
        let system = (!request.system.is_empty()).then(|| message(role, request.system));
        body["input"] = system.into_iter().collect();
        body
    }

    fn user(&self, content: &[Block]) -> Value {
        message(
            "user",
            content.iter().filter_map(user_part).collect::<Value>(),
        )
    }

    fn reply(&self, _: &Model, reply: &Reply) -> Vec<Value> {
        let is_own = reply.author.is_this_model();
        let lacks_id = |block: &Block| match block {
            Block::Text { item_id, .. } | Block::ToolCall(Call { item_id, .. }) => {
                item_id.is_none() && block.is_substantial()
            }
            _ => false,
        };
        let is_whole = is_own && !reply.content.iter().any(lacks_id);
        let reasoning = |block: &Block| match block {
            Block::Thinking {
                signature: Some(item),
                ..
            } if is_whole => reasoning_item(item),
            _ => None,
        };
        // An id ties an item to the reasoning before it, so they go back together or not at all.
        let has_ids = reply.content.iter().any(|block| reasoning(block).is_some());
        let last_followed = reply
            .content
            .iter()
            .rposition(Block::is_substantial)
            .unwrap_or(0);
        let mut exchanges = reply.exchanges.iter();
        let items = reply.content[..=last_followed]
            .iter()
            .filter_map(|block| match block {
                Block::Text {
                    text,
                    phase,
                    item_id,
                } if block.is_substantial() => {
                    let phase = phase.as_deref().filter(|_| is_own);
                    Some(text_item(
                        text,
                        phase,
                        item_id.as_deref().filter(|_| has_ids),
                    ))
                }
                Block::ToolCall(_) => exchanges.next().map(|call| call_item(call, has_ids)),
                _ => reasoning(block),
            });
        items
            .chain(reply.exchanges.iter().map(result_item))
            .collect()
    }

    fn closing(&self, model: &Model, request: Request) -> Value {
        request
            .output_limit(model)
            .map_or(json!({}), |tokens| json!({"max_output_tokens": tokens}))
    }
}

fn tool(spec: &ToolSpec, model: &Model, request: Request) -> Value {
    let (schema, is_strict) = strict::schema(spec, model, request);
    json!({
        "type": "function",
        "name": spec.name,
        "description": spec.description,
        "parameters": schema,
        "strict": is_strict,
    })
}

fn text_part(text: &str) -> Value {
    json!({"type": "input_text", "text": text})
}

fn image_part(image: &Image) -> Value {
    json!({"type": "input_image", "detail": "auto", "image_url": image.url()})
}

fn user_part(block: &Block) -> Option<Value> {
    match block {
        Block::Image(image) => Some(image_part(image)),
        Block::Text { text, .. } if block.is_substantial() => Some(text_part(text)),
        _ => None,
    }
}

/// Without its encrypted content, an item is a reference to something that was never stored.
fn reasoning_item(stored: &str) -> Option<Value> {
    let mut item: Value = serde_json::from_str(stored).ok()?;
    if !item["encrypted_content"].is_string() {
        return None;
    }
    item.as_object_mut()?.entry("summary").or_insert(json!([]));
    Some(item)
}

fn text_item(text: &str, phase: Option<&str>, id: Option<&str>) -> Value {
    let mut item = json!({"type": "message", "role": "assistant"});
    if let Some(id) = id {
        item["id"] = json!(id);
        item["status"] = json!("completed");
        item["content"] = json!([{"type": "output_text", "text": text, "annotations": []}]);
    } else {
        item["content"] = json!(text);
    }
    if let Some(phase) = phase {
        item["phase"] = json!(phase);
    }
    item
}

fn call_item(call: &Exchange, has_id: bool) -> Value {
    let mut item = json!({
        "type": "function_call",
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments.to_string(),
    });
    if let Some(id) = call.item_id.filter(|_| has_id) {
        item["id"] = json!(id);
        item["status"] = json!("completed");
    }
    item
}

fn result_item(exchange: &Exchange) -> Value {
    let output = if exchange.images.is_empty() {
        json!(exchange.output)
    } else {
        let images = exchange.images.iter().map(image_part);
        std::iter::once(text_part(exchange.output))
            .chain(images)
            .collect()
    };
    json!({"type": "function_call_output", "call_id": exchange.id, "output": output})
}
