//! Spells a scripted reply as each API's stream of events.

use serde_json::{Value, json};

use super::script::{End, Reply};
use crate::trace::{Api, Usage};

/// A reply's content, and then its closing events.
pub struct Events {
    pub content: Vec<String>,
    pub closing: Vec<String>,
}

enum Part<'a> {
    Thinking(&'a str),
    Text(String),
    Call {
        id: String,
        name: &'a str,
        arguments: String,
    },
}

impl Part<'_> {
    fn whole(&self) -> &str {
        match self {
            Self::Thinking(text) => text,
            Self::Text(text)
            | Self::Call {
                arguments: text, ..
            } => text,
        }
    }

    fn pieces(&self) -> impl Iterator<Item = &str> {
        self.whole().split_inclusive(' ')
    }
}

/// `number` counts the requests, and keeps ids apart.
pub fn events_of(api: Api, reply: &Reply, number: u64) -> Events {
    let thinking = reply.thinking.as_deref().map(Part::Thinking);
    let text = reply
        .text
        .as_ref()
        .map(|text| Part::Text(text.repeat(reply.repeat.unwrap_or(1))));
    let calls = reply
        .calls
        .iter()
        .enumerate()
        .map(|(index, call)| Part::Call {
            id: call
                .id
                .clone()
                .unwrap_or_else(|| format!("call_{number}x{index}")),
            name: &call.name,
            arguments: match &call.args {
                Value::Null => "{}".into(),
                Value::String(raw) => raw.clone(),
                args => args.to_string().replace("{request}", &number.to_string()),
            },
        });
    let parts: Vec<Part> = thinking.into_iter().chain(text).chain(calls).collect();
    let usage = reply.usage.unwrap_or_default();
    match api {
        Api::Messages => messages(reply, &parts, usage),
        Api::Responses => responses(reply, &parts, usage),
        Api::Chat | Api::Other => chat(reply, &parts, usage),
    }
}

fn named(event: Value) -> String {
    format!(
        "event: {}\ndata: {event}\n\n",
        event["type"].as_str().unwrap_or_default()
    )
}

fn chat(reply: &Reply, parts: &[Part], usage: Usage) -> Events {
    let chunk = |delta: Value, finish: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
        format!(
            "data: {}\n\n",
            json!({"id": "scripted", "object": "chat.completion.chunk", "choices": [choice]})
        )
    };
    let mut content = vec![chunk(json!({"role": "assistant"}), None)];
    for (place, part) in parts.iter().enumerate() {
        let index = (place + reply.calls.len()).saturating_sub(parts.len());
        if let Part::Call { id, name, .. } = part {
            let call = json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}});
            content.push(chunk(json!({"tool_calls": [call]}), None));
        }
        let delta = |piece| match part {
            Part::Thinking(_) => json!({"reasoning_content": piece}),
            Part::Text(_) => json!({"content": piece}),
            Part::Call { .. } => {
                json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
            }
        };
        content.extend(part.pieces().map(|piece| chunk(delta(piece), None)));
    }
    let finish = match reply.end {
        End::Length => "length",
        _ if reply.calls.is_empty() => "stop",
        _ => "tool_calls",
    };
    let details =
        json!({"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write});
    let usage = json!({
        "prompt_tokens": usage.prompt(),
        "completion_tokens": usage.output,
        "total_tokens": usage.total(),
        "prompt_tokens_details": details,
    });
    let usage = format!(
        "data: {}\n\n",
        json!({"id": "scripted", "choices": [], "usage": usage})
    );
    Events {
        content,
        closing: vec![
            chunk(json!({}), Some(finish)),
            usage,
            "data: [DONE]\n\n".into(),
        ],
    }
}

fn messages(reply: &Reply, parts: &[Part], usage: Usage) -> Events {
    let input = json!({
        "input_tokens": usage.input,
        "output_tokens": 0,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
    });
    let message = json!({"id": "scripted", "type": "message", "role": "assistant", "content": [], "usage": input});
    let mut content = vec![named(json!({"type": "message_start", "message": message}))];
    let mut closing = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let (block, kind, field) = match part {
            Part::Thinking(_) => (
                json!({"type": "thinking", "thinking": ""}),
                "thinking_delta",
                "thinking",
            ),
            Part::Text(_) => (json!({"type": "text", "text": ""}), "text_delta", "text"),
            Part::Call { id, name, .. } => (
                json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
                "input_json_delta",
                "partial_json",
            ),
        };
        let delta = |delta: Value| {
            named(json!({"type": "content_block_delta", "index": index, "delta": delta}))
        };
        content.append(&mut closing);
        content.push(named(
            json!({"type": "content_block_start", "index": index, "content_block": block}),
        ));
        content.extend(
            part.pieces()
                .map(|piece| delta(json!({"type": kind, field: piece}))),
        );
        if let Part::Thinking(thought) = part {
            closing.push(delta(json!({"type": "signature_delta", "signature": format!("signed-{}", thought.len())})));
        }
        closing.push(named(json!({"type": "content_block_stop", "index": index})));
    }
    let reason = match reply.end {
        End::Length => "max_tokens",
        _ if reply.calls.is_empty() => "end_turn",
        _ => "tool_use",
    };
    closing.push(named(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": usage.output}})));
    closing.push(named(json!({"type": "message_stop"})));
    Events { content, closing }
}

fn responses(reply: &Reply, parts: &[Part], usage: Usage) -> Events {
    let mut content = vec![named(
        json!({"type": "response.created", "response": {"id": "scripted"}}),
    )];
    let mut closing = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let item = |text: &str| match part {
            Part::Thinking(_) => {
                let summary = json!([{"type": "summary_text", "text": text}]);
                json!({
                    "type": "reasoning",
                    "id": "rs_scripted",
                    "summary": summary,
                    "encrypted_content": format!("sealed-{}", text.len()),
                })
            }
            Part::Text(_) => {
                json!({"type": "message", "id": "msg_scripted", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
            }
            Part::Call { id, name, .. } => {
                json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": text})
            }
        };
        let kind = match part {
            Part::Thinking(_) => "response.reasoning_summary_text.delta",
            Part::Text(_) => "response.output_text.delta",
            Part::Call { .. } => "response.function_call_arguments.delta",
        };
        content.append(&mut closing);
        content.push(named(
            json!({"type": "response.output_item.added", "output_index": index, "item": item("")}),
        ));
        content.extend(
            part.pieces()
                .map(|piece| named(json!({"type": kind, "output_index": index, "delta": piece}))),
        );
        closing.push(named(json!({"type": "response.output_item.done", "output_index": index, "item": item(part.whole())})));
    }
    let details =
        json!({"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write});
    let usage = json!({
        "input_tokens": usage.prompt(),
        "output_tokens": usage.output,
        "total_tokens": usage.total(),
        "input_tokens_details": details,
    });
    let status = if reply.end == End::Length {
        "incomplete"
    } else {
        "completed"
    };
    closing.push(named(json!({"type": format!("response.{status}"), "response": {"id": "scripted", "status": status, "usage": usage}})));
    Events { content, closing }
}
