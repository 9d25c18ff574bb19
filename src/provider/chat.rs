//! OpenAI chat completions, and its many imitators.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::draft::{Draft, usage_with_cached};
use super::failure;
use super::model::{Model, Thinking};
use super::presets::Dialect;
use super::request::{Kinship, Reply, Request, Wire};
use crate::common::json::string;
use crate::trace::content::{Image, text_of};
use crate::trace::{Block, Failure, StopReason};

pub struct Chat;

impl Wire for Chat {
    fn path(&self) -> &'static str {
        "chat/completions"
    }

    fn opening(&self, model: &Model, request: Request) -> Value {
        let mut body = json!({"model": model.id, "stream": true});
        if model.dialect != Dialect::Mistral {
            body["stream_options"] = json!({"include_usage": true});
        }
        match (
            model
                .effort()
                .map(|level| if level == Thinking::Max { Thinking::Xhigh } else { level }),
            model.dialect,
        ) {
            (Some(effort), Dialect::OpenRouter) => body["reasoning"] = json!({"effort": effort}),
            (Some(effort), _) => body["reasoning_effort"] = json!(effort),
            (None, _) => {}
        }
        if model.dialect == Dialect::OpenRouter && model.id.starts_with("anthropic/") {
            body["cache_control"] = json!({"type": "ephemeral"});
        }
        if !request.tools.is_empty() {
            body["tools"] = request
                .tools
                .iter()
                .map(|tool| json!({"type": "function", "function": tool}))
                .collect();
        }
        let system = (!request.system.is_empty())
            .then(|| json!({"role": "system", "content": request.system}));
        body["messages"] = system.into_iter().collect();
        body
    }

    fn user(&self, model: &Model, content: &[Block], after_results: bool) -> Vec<Value> {
        let part = |block: &Block| match block {
            Block::Image(image) => Some(image_part(image)),
            _ => Some(json!({"type": "text", "text": block.as_text()?})),
        };
        let content = match content {
            [Block::Text { text, .. }] => json!(text),
            _ => content.iter().filter(|block| block.is_substantial()).filter_map(part).collect(),
        };
        // Mistral refuses a user message straight after a tool's.
        let bridge = (after_results && model.dialect == Dialect::Mistral)
            .then(|| json!({"role": "assistant", "content": "Noted."}));
        let mut message = json!({"role": "user"});
        message["content"] = content;
        bridge.into_iter().chain([message]).collect()
    }

    fn reply(&self, model: &Model, reply: &Reply) -> Vec<Value> {
        let text = Some(text_of(reply.content)).filter(|text| !crate::common::text::is_blank(text));
        let mut message = json!({"role": "assistant", "content": text});
        for block in reply.content.iter().filter(|_| reply.kinship > Kinship::Foreign) {
            match block {
                Block::Thinking { text: thought, signature: Some(field), .. }
                    if field == "content" =>
                {
                    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": thought}]});
                    message["content"] = [thinking]
                        .into_iter()
                        .chain(text.iter().map(|text| json!({"type": "text", "text": text})))
                        .collect();
                }
                Block::Thinking { text, signature: Some(field), .. }
                    if field.starts_with("reasoning") =>
                {
                    message[field] = json!(text)
                }
                Block::Opaque { fields } => {
                    let is_bound =
                        |name: &str| name == "reasoning_details" && model.id.contains("claude");
                    for (name, value) in fields
                        .iter()
                        .filter(|(name, _)| reply.kinship == Kinship::SamePrefix || !is_bound(name))
                    {
                        message[name] = value.clone();
                    }
                }
                _ => {}
            }
        }
        if !reply.exchanges.is_empty() {
            if model.dialect == Dialect::DeepSeek && message.get("reasoning_content").is_none() {
                message["reasoning_content"] = json!("");
            }
            let unsigned = model.dialect == Dialect::Gemini && reply.kinship == Kinship::Foreign;
            let placeholder = unsigned.then(
                || json!({"google": {"thought_signature": "skip_thought_signature_validator"}}),
            );
            let calls = reply.exchanges.iter().map(|exchange| {
                let function =
                    json!({"name": exchange.name, "arguments": exchange.arguments.to_string()});
                let mut call = json!({"id": exchange.id, "type": "function", "function": function});
                if let Some(extra) = exchange.extra_content.or(placeholder.as_ref()) {
                    call["extra_content"] = extra.clone();
                }
                call
            });
            message["tool_calls"] = calls.collect();
        }

        let mut messages = vec![message];
        for exchange in &reply.exchanges {
            messages.push(
                json!({"role": "tool", "tool_call_id": exchange.id, "content": exchange.output}),
            );
        }
        // A tool message holds only text, so its images follow as the user's.
        let images =
            reply.exchanges.iter().flat_map(|exchange| exchange.images).cloned().map(Block::Image);
        let content: Vec<Block> = [Block::text("Attached image(s) from tool result:")]
            .into_iter()
            .chain(images)
            .collect();
        if content.len() > 1 {
            messages.extend(self.user(model, &content, true));
        }
        messages
    }

    fn closing(&self, model: &Model, max_output: Option<u64>) -> Value {
        let usual =
            if model.dialect == Dialect::OpenAi { "max_completion_tokens" } else { "max_tokens" };
        let field = model.max_output_field.as_deref().unwrap_or(usual);
        max_output.map_or(json!({}), |tokens| json!({field: tokens}))
    }

    fn read(&self, dialect: Dialect, data: &str, draft: &mut Draft) -> Result<(), Failure> {
        if data == "[DONE]" {
            draft.stop.get_or_insert(StopReason::Stop);
            draft.closed = true;
            return Ok(());
        }
        let chunk: Chunk = failure::parse_event(data)?;
        if chunk.error.is_some() {
            return Err(failure::in_stream(data));
        }
        if draft.response_id.is_none() {
            draft.response_id = chunk.id.as_str().map(str::to_owned);
        }
        if let Some(usage) = &chunk.usage {
            read_usage(dialect, usage, draft);
        }
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
        if let Some(delta) = choice.delta {
            read_delta(delta, draft);
        }
        // Calls run because they are there, whatever reason is given; and it may be given twice.
        match choice.finish_reason.as_deref() {
            None | Some("") => {}
            Some("error") => return Err(failure::in_stream(data)),
            Some("length" | "model_length") => draft.stop = Some(StopReason::Length),
            Some("content_filter") => draft.stop = Some(StopReason::Refusal),
            Some(_) => draft.stop = draft.stop.or(Some(StopReason::Stop)),
        }
        Ok(())
    }
}

fn image_part(image: &Image) -> Value {
    json!({"type": "image_url", "image_url": {"url": image.url()}})
}

#[derive(Deserialize)]
struct Chunk {
    #[serde(default)]
    id: Value,
    choices: Option<Vec<Choice>>,
    usage: Option<Value>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<Value>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Value>>,
    extra_content: Option<Value>,
    tool_calls: Option<Vec<Value>>,
}

fn read_usage(dialect: Dialect, usage: &Value, draft: &mut Draft) {
    let mut read = usage_with_cached(
        &usage["prompt_tokens"],
        &usage["completion_tokens"],
        &usage["prompt_tokens_details"],
    );
    if matches!(dialect, Dialect::Gemini | Dialect::Xai) {
        // These bill thinking as output, but count it only in the total.
        read.output = read
            .output
            .max(usage["total_tokens"].as_u64().unwrap_or(0).saturating_sub(read.prompt()));
    }
    draft.usage = Some(read).filter(|read| read.total() > 0).or(draft.usage);
    draft.reported_cents = usage["cost"].as_f64().map(|dollars| dollars * 100.0);
}

fn read_delta(delta: Delta, draft: &mut Draft) {
    // Some servers send the same thought under both names.
    let thoughts =
        [("reasoning_content", &delta.reasoning_content), ("reasoning", &delta.reasoning)];
    if let Some((field, Some(thought))) =
        thoughts.into_iter().find(|(_, text)| text.as_ref().is_some_and(|text| !text.is_empty()))
    {
        add_thinking(draft, field, thought);
    }
    match &delta.content {
        Some(Value::Array(parts)) => {
            for part in parts {
                for thought in part["thinking"].as_array().into_iter().flatten() {
                    add_thinking(draft, "content", string(&thought["text"]));
                }
                add_text(draft, string(&part["text"]));
            }
        }
        Some(text) => add_text(draft, string(text)),
        None => {}
    }
    add_text(draft, delta.refusal.as_deref().unwrap_or_default());
    for detail in delta.reasoning_details.into_iter().flatten() {
        add_detail(draft, detail);
    }
    if let Some(extra) = delta.extra_content {
        draft.opaque_fields().insert("extra_content".into(), extra);
    }
    for fragment in delta.tool_calls.iter().flatten() {
        add_call_fragment(draft, fragment);
    }
}

fn add_text(draft: &mut Draft, piece: &str) {
    if !piece.is_empty() {
        let found = draft.blocks.iter().position(|block| block.as_text().is_some());
        let index = found.unwrap_or_else(|| draft.open(None, Block::text("")));
        draft.append(index, piece);
    }
}

fn add_thinking(draft: &mut Draft, field: &str, piece: &str) {
    let found = draft.blocks.iter().position(|block| matches!(block, Block::Thinking { .. }));
    let index = found.unwrap_or_else(|| draft.open_thinking(None, Some(field.into())));
    draft.append(index, piece);
}

/// OpenRouter streams a detail in pieces, with its signature last, and wants it back whole.
fn add_detail(draft: &mut Draft, detail: Value) {
    draft.size += detail.to_string().len();
    let Value::Array(details) =
        draft.opaque_fields().entry("reasoning_details").or_insert(json!([]))
    else {
        return;
    };
    let continued = details.last_mut().filter(|last| {
        last["type"] == detail["type"]
            && last["index"] == detail["index"]
            && last["type"] != "reasoning.encrypted"
    });
    match (continued, detail) {
        (Some(Value::Object(last)), Value::Object(detail)) => {
            for (name, value) in detail.into_iter().filter(|(_, value)| !value.is_null()) {
                match (name.as_str(), last.get_mut(&name)) {
                    ("text" | "summary", Some(Value::String(text))) => {
                        text.push_str(string(&value))
                    }
                    _ => drop(last.insert(name, value)),
                }
            }
        }
        (_, detail) => details.push(detail),
    }
}

fn add_call_fragment(draft: &mut Draft, fragment: &Value) {
    let (number, id, name) = (
        fragment["index"].as_u64(),
        string(&fragment["id"]),
        string(&fragment["function"]["name"]),
    );
    let arguments = match &fragment["function"]["arguments"] {
        object @ Value::Object(_) => &object.to_string(),
        text => string(text),
    };
    let latest = |wanted: &dyn Fn(&str) -> bool| {
        draft.blocks.iter().rposition(|block| block.as_call().is_some_and(|call| wanted(&call.id)))
    };
    let earlier = match number {
        Some(_) => draft.numbered(number),
        None => latest(&|found| !id.is_empty() && found == id).or(latest(&|_| true)),
    };
    // Servers reuse indexes, change ids and repeat names within one call. Only a name that comes
    // after complete arguments starts another.
    let is_over = |index: &usize| {
        let other_id =
            draft.blocks[*index].as_call().is_some_and(|call| call.id != id) && !id.is_empty();
        match draft.streamed(*index) {
            _ if name.is_empty() => false,
            "" => {
                other_id
                    && draft.blocks[*index]
                        .as_call()
                        .is_some_and(|call| !call.name.is_empty() && call.name != name)
            }
            so_far => {
                (other_id || !arguments.is_empty())
                    && serde_json::from_str::<IgnoredAny>(so_far).is_ok()
            }
        }
    };
    let index = earlier
        .filter(|index| !is_over(index))
        .unwrap_or_else(|| draft.open_call(number, id, name));
    if let Block::ToolCall(call) = &mut draft.blocks[index] {
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                field.push_str(value);
            }
        }
        if fragment["extra_content"].is_object() {
            call.extra_content = Some(fragment["extra_content"].clone());
        }
    }
    draft.append(index, arguments);
}
