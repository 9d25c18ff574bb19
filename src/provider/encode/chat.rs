//! Requests in OpenAI chat completions, and in its many imitators.

use serde_json::{Value, json};

use super::{
    Author, Exchange, Reply, Request, Spelling, THINKING_SIGNATURE, bridge, message, strict,
};
use crate::common::text;
use crate::provider::model::Model;
use crate::provider::presets::Dialect;
use crate::provider::thinking::{Level, ThinkingFormat};
use crate::trace::content::text_of;
use crate::trace::{Block, Extra, ToolSpec};

pub struct Chat;

impl Spelling for Chat {
    fn opening(&self, model: &Model, request: Request) -> Value {
        let streams = request.has(Extra::Streaming);
        let mut body = json!({"model": model.id, "stream": streams});
        if streams && request.has(Extra::UsageInStream) && model.dialect != Dialect::Mistral {
            body["stream_options"] = json!({"include_usage": true});
        }
        if let Some(level) = request.level(model) {
            ask_for_thinking(&mut body, model.reasoning.format, &level);
        }
        if let Some(marker) = request.cache_marker(model) {
            body["cache_control"] = marker;
        }
        if let Some(key) = request
            .cache_key()
            .filter(|_| matches!(model.dialect, Dialect::Mistral | Dialect::OpenAi))
        {
            body["prompt_cache_key"] = json!(key);
        }
        if !request.tools.is_empty() {
            let tools = request.tools.iter();
            body["tools"] = tools.map(|spec| tool(spec, model, request)).collect();
        }
        let system = (!request.system.is_empty()).then(|| message("system", request.system));
        body["messages"] = system.into_iter().collect();
        body
    }

    fn user(&self, content: &[Block]) -> Value {
        match content {
            [Block::Text { text, .. }] => message("user", text.as_str()),
            _ => message(
                "user",
                content.iter().filter_map(user_part).collect::<Value>(),
            ),
        }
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
            messages.extend(reply.needs_alternation.then(bridge));
            messages.push(self.user(&content));
        }
        messages
    }

    fn closing(&self, model: &Model, request: Request) -> Value {
        let usual_field = match model.dialect {
            Dialect::OpenAi => "max_completion_tokens",
            _ => "max_tokens",
        };
        let field = model.max_output_field.as_deref().unwrap_or(usual_field);
        request
            .output_limit(model)
            .map_or(json!({}), |tokens| json!({field: tokens}))
    }
}

fn tool(spec: &ToolSpec, model: &Model, request: Request) -> Value {
    let (schema, is_strict) = strict::schema(spec, model, request);
    let mut function =
        json!({"name": spec.name, "description": spec.description, "parameters": schema});
    if is_strict {
        function["strict"] = json!(true);
    }
    json!({"type": "function", "function": function})
}

fn ask_for_thinking(body: &mut Value, format: ThinkingFormat, level: &Level) {
    let is_on = level.is_on();
    match format {
        ThinkingFormat::OpenRouter => {
            body["reasoning"] = level
                .effort()
                .map_or(json!({"enabled": is_on}), |word| json!({"effort": word}));
            return;
        }
        ThinkingFormat::DeepSeek => {
            body["thinking"] = json!({"type": if is_on { "enabled" } else { "disabled" }});
        }
        ThinkingFormat::Qwen => body["enable_thinking"] = json!(is_on),
        ThinkingFormat::Together => body["reasoning"] = json!({"enabled": is_on}),
        ThinkingFormat::Baseten => body["chat_template_args"] = json!({"enable_thinking": is_on}),
        ThinkingFormat::Template => {
            body["chat_template_kwargs"] = json!({"enable_thinking": is_on})
        }
        _ => {}
    }
    if let Some(word) = level
        .effort()
        .filter(|_| is_on || format == ThinkingFormat::Effort)
    {
        body["reasoning_effort"] = json!(word);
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
    if model.echoes_reasoning && message.get("reasoning_content").is_none() {
        message["reasoning_content"] = json!("");
    }
    if !reply.exchanges.is_empty() {
        let calls = reply
            .exchanges
            .iter()
            .map(|exchange| call(model, reply.author, exchange));
        message["tool_calls"] = calls.collect();
    }
    message
}

/// Puts reasoning back in the field that it came in.
fn add_reasoning(message: &mut Value, block: &Block, model: &Model, author: Author) {
    match block {
        Block::Thinking {
            text,
            signature: Some(field),
            ..
        } if field == "content" => {
            let mut parts = vec![json!({"type": "thinking", "thinking": [text_part(text)]})];
            parts.extend(message["content"].as_str().map(text_part));
            message["content"] = parts.into();
        }
        Block::Thinking {
            text,
            signature: Some(field),
            ..
        } if field.starts_with("reasoning") => {
            message[field] = json!(text);
        }
        Block::Opaque { fields } => {
            for (name, value) in fields {
                // Claude signs over all that came before.
                let is_signed =
                    name == "reasoning_details" && model.is_anthropics_through_gateway();
                if name == THINKING_SIGNATURE {
                    if let Some(thinking) = message.pointer_mut("/content/0") {
                        thinking["signature"] = value.clone();
                    }
                } else if !is_signed || author == Author::SameModelAndPrefix {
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
