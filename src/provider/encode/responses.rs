//! Requests in OpenAI Responses, used statelessly: the provider stores nothing.

use serde_json::{Value, json};

use super::{Exchange, Reply, Request, Spelling, message};
use crate::provider::model::{Model, Thinking};
use crate::provider::presets::Dialect;
use crate::trace::content::Image;
use crate::trace::{Block, ToolSpec};

pub struct Responses;

impl Spelling for Responses {
    fn path(&self) -> &'static str {
        "responses"
    }

    fn opening(&self, model: &Model, request: Request) -> Value {
        let mut body = json!({"model": model.id, "stream": true, "store": false});
        // Models that cannot reason may refuse to be asked for it.
        if !model.id.starts_with("gpt-4") {
            body["include"] = json!(["reasoning.encrypted_content"]);
        }
        if let Some(level) = model.effort() {
            let effort = if level == Thinking::Max { Thinking::Xhigh } else { level };
            body["reasoning"] = json!({"effort": effort, "summary": "auto"});
        }
        if model.dialect == Dialect::OpenAi
            && let Some(first) = request.history.entries().first()
        {
            // Requests that begin alike are routed to the machine that has them cached.
            body["prompt_cache_key"] = json!(first.measure().digest_in_hex());
        }
        if !request.system.is_empty() {
            body["instructions"] = json!(request.system);
        }
        if !request.tools.is_empty() {
            body["tools"] = request.tools.iter().map(tool).collect();
        }
        body["input"] = json!([]);
        body
    }

    fn user(&self, _: &Model, content: &[Block], _: bool) -> Vec<Value> {
        vec![message("user", content.iter().filter_map(user_part).collect::<Value>())]
    }

    fn reply(&self, _: &Model, reply: &Reply) -> Vec<Value> {
        let is_own = reply.author.is_this_model();
        let mut exchanges = reply.exchanges.iter();
        let items = reply.content.iter().filter_map(|block| match block {
            Block::Thinking { signature: Some(item), .. } if is_own => reasoning_item(item),
            Block::Text { text, phase } if block.is_substantial() => {
                Some(text_item(text, phase.as_deref().filter(|_| is_own)))
            }
            Block::ToolCall(_) => exchanges.next().map(call_item),
            _ => None,
        });
        items.chain(reply.exchanges.iter().map(result_item)).collect()
    }

    fn closing(&self, _: &Model, max_output: Option<u64>) -> Value {
        max_output.map_or(json!({}), |tokens| json!({"max_output_tokens": tokens}))
    }
}

fn tool(spec: &ToolSpec) -> Value {
    json!({
        "type": "function",
        "name": spec.name,
        "description": spec.description,
        "parameters": spec.parameters,
        "strict": false,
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

fn text_item(text: &str, phase: Option<&str>) -> Value {
    let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
    let mut item = json!({"type": "message", "role": "assistant", "content": content});
    if let Some(phase) = phase {
        item["phase"] = json!(phase);
    }
    item
}

fn call_item(call: &Exchange) -> Value {
    json!({
        "type": "function_call",
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments.to_string(),
    })
}

fn result_item(exchange: &Exchange) -> Value {
    let output = if exchange.images.is_empty() {
        json!(exchange.output)
    } else {
        let images = exchange.images.iter().map(image_part);
        std::iter::once(text_part(exchange.output)).chain(images).collect()
    };
    json!({"type": "function_call_output", "call_id": exchange.id, "output": output})
}
