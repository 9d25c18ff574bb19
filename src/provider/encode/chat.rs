//! Requests in OpenAI chat completions, and in its many imitators.

use serde_json::{Value, json};

use super::{Author, Exchange, Reply, Request, Spelling, message};
use crate::common::text;
use crate::provider::model::{Model, Thinking};
use crate::provider::presets::Dialect;
use crate::trace::Block;
use crate::trace::content::text_of;

pub struct Chat;

impl Spelling for Chat {
    fn path(&self) -> &'static str {
        "chat/completions"
    }

    fn opening(&self, model: &Model, request: Request) -> Value {
        let mut body = json!({"model": model.id, "stream": true});
        if model.dialect != Dialect::Mistral {
            body["stream_options"] = json!({"include_usage": true});
        }
        if let Some(level) = model.effort() {
            let effort = if level == Thinking::Max { Thinking::Xhigh } else { level };
            match model.dialect {
                Dialect::OpenRouter => body["reasoning"] = json!({"effort": effort}),
                _ => body["reasoning_effort"] = json!(effort),
            }
        }
        if model.dialect == Dialect::OpenRouter && model.id.starts_with("anthropic/") {
            body["cache_control"] = json!({"type": "ephemeral"});
        }
        if !request.tools.is_empty() {
            let tools = request.tools.iter();
            body["tools"] =
                tools.map(|tool| json!({"type": "function", "function": tool})).collect();
        }
        let system = (!request.system.is_empty()).then(|| message("system", request.system));
        body["messages"] = system.into_iter().collect();
        body
    }

    fn user(&self, model: &Model, content: &[Block], after_results: bool) -> Vec<Value> {
        let mut messages = Vec::new();
        // Mistral refuses a user message straight after a tool's.
        if after_results && model.dialect == Dialect::Mistral {
            messages.push(message("assistant", "Noted."));
        }
        messages.push(match content {
            [Block::Text { text, .. }] => message("user", text.as_str()),
            _ => message("user", content.iter().filter_map(user_part).collect::<Value>()),
        });
        messages
    }

    fn reply(&self, model: &Model, reply: &Reply) -> Vec<Value> {
        let mut messages = vec![assistant_message(model, reply)];
        for exchange in &reply.exchanges {
            messages.push(
                json!({"role": "tool", "tool_call_id": exchange.id, "content": exchange.output}),
            );
        }
        // A tool message holds only text, so its images follow as the user's.
        let images = reply.exchanges.iter().flat_map(|exchange| exchange.images);
        let mut content: Vec<Block> = images.cloned().map(Block::Image).collect();
        if !content.is_empty() {
            content.insert(0, Block::text("Attached image(s) from tool result:"));
            messages.extend(self.user(model, &content, true));
        }
        messages
    }

    fn closing(&self, model: &Model, max_output: Option<u64>) -> Value {
        let usual_field = match model.dialect {
            Dialect::OpenAi => "max_completion_tokens",
            _ => "max_tokens",
        };
        let field = model.max_output_field.as_deref().unwrap_or(usual_field);
        max_output.map_or(json!({}), |tokens| json!({field: tokens}))
    }
}

fn text_part(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn user_part(block: &Block) -> Option<Value> {
    match block {
        Block::Image(image) => {
            Some(json!({"type": "image_url", "image_url": {"url": image.url()}}))
        }
        Block::Text { text, .. } if block.is_substantial() => Some(text_part(text)),
        _ => None,
    }
}

fn assistant_message(model: &Model, reply: &Reply) -> Value {
    let text = Some(text_of(reply.content)).filter(|text| !text::is_blank(text));
    let mut message = message("assistant", text);
    if reply.author.is_this_model() {
        for block in reply.content {
            add_reasoning(&mut message, block, model, reply.author);
        }
    }
    if !reply.exchanges.is_empty() {
        if model.dialect == Dialect::DeepSeek && message.get("reasoning_content").is_none() {
            message["reasoning_content"] = json!("");
        }
        let calls = reply.exchanges.iter().map(|exchange| call(model, reply.author, exchange));
        message["tool_calls"] = calls.collect();
    }
    message
}

/// Puts reasoning back in the field that it came in.
fn add_reasoning(message: &mut Value, block: &Block, model: &Model, author: Author) {
    match block {
        Block::Thinking { text, signature: Some(field), .. } if field == "content" => {
            let mut parts = vec![json!({"type": "thinking", "thinking": [text_part(text)]})];
            parts.extend(message["content"].as_str().map(text_part));
            message["content"] = parts.into();
        }
        Block::Thinking { text, signature: Some(field), .. } if field.starts_with("reasoning") => {
            message[field] = json!(text);
        }
        Block::Opaque { fields } => {
            for (name, value) in fields {
                // Claude signs over all that came before.
                let is_signed = name == "reasoning_details" && model.id.contains("claude");
                if !is_signed || author == Author::SameModelAndPrefix {
                    message[name] = value.clone();
                }
            }
        }
        _ => {}
    }
}

fn call(model: &Model, author: Author, exchange: &Exchange) -> Value {
    let function = json!({"name": exchange.name, "arguments": exchange.arguments.to_string()});
    let mut call = json!({"id": exchange.id, "type": "function", "function": function});
    if let Some(extra) = exchange.extra_content {
        call["extra_content"] = extra.clone();
    } else if model.dialect == Dialect::Gemini && !author.is_this_model() {
        // Gemini insists on a signature, and takes this one for a call that it did not make.
        call["extra_content"] =
            json!({"google": {"thought_signature": "skip_thought_signature_validator"}});
    }
    call
}
