//! pi's messages, to and from the trace's.

use serde::Deserialize;
use serde_json::{Value, json};

use super::without_nulls;
use crate::common::json::{items, string};
use crate::trace::content::Image;
use crate::trace::*;

/// The kinds of token that have a price.
pub const PRICED: [&str; 4] = ["input", "output", "cacheRead", "cacheWrite"];
/// A field that we add to a stored reply, for what pi's format cannot hold. pi leaves it alone.
pub const OUR_FIELD: &str = "omniAgent";

/// Responses, as the server behind a ChatGPT login has it.
pub const CODEX_API: &str = "openai-codex-responses";

/// What pi puts before the reason for which a reply of Responses was cut.
const INCOMPLETE: &str = "incomplete.";

const APIS: [(Api, &str); 4] = [
    (Api::Chat, "openai-completions"),
    (Api::Messages, "anthropic-messages"),
    (Api::Responses, "openai-responses"),
    (Api::Responses, CODEX_API),
];
const STOPS: [(StopReason, &str); 5] = [
    (StopReason::Stop, "stop"),
    (StopReason::ToolUse, "toolUse"),
    (StopReason::Length, "length"),
    (StopReason::Cancelled, "aborted"),
    (StopReason::Error, "error"),
];

pub fn api_name(api: Api) -> &'static str {
    APIS.iter()
        .find(|(ours, _)| *ours == api)
        .map_or("unknown", |(_, name)| name)
}

pub fn api_of(name: &str) -> Api {
    APIS.iter()
        .find(|(_, theirs)| *theirs == name)
        .map_or(Api::Other, |(api, _)| *api)
}

/// A number as JavaScript writes it: 3, and not 3.0.
pub fn number(value: f64) -> Value {
    if value.fract() == 0.0 {
        json!(value as i64)
    } else {
        json!(value)
    }
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub fn block(block: &Block) -> Option<Value> {
    Some(match block {
        Block::Text { text, .. } => json!({"type": "text", "text": text}),
        Block::Thinking {
            text,
            signature,
            redacted,
        } => without_nulls(
            json!({"type": "thinking", "thinking": text, "thinkingSignature": signature, "redacted": redacted.then_some(true)}),
        ),
        Block::Image(image) => {
            json!({"type": "image", "data": image.data, "mimeType": image.media_type})
        }
        Block::ToolCall(call) => {
            json!({"type": "toolCall", "id": call.id, "name": call.name, "arguments": arguments(&call.arguments)})
        }
        Block::Opaque { .. } | Block::Unknown => return None,
    })
}

pub fn arguments(given: &Value) -> Value {
    if given.is_object() {
        given.clone()
    } else {
        json!({})
    }
}

fn content(blocks: &[Block]) -> Value {
    blocks.iter().filter_map(block).collect()
}

pub fn user(blocks: &[Block]) -> Value {
    json!({"role": "user", "content": content(blocks), "timestamp": now()})
}

/// `prices` are the model's, by which the cost is shared out among the kinds of token.
pub fn assistant(end: &InferEnd, provider: &str, prices: &Value) -> Value {
    let counts = [
        end.usage.input,
        end.usage.output,
        end.usage.cache_read,
        end.usage.cache_write,
    ];
    let mut usage: Value = PRICED.into_iter().zip(counts).collect();
    let shares: Vec<f64> = PRICED
        .iter()
        .zip(counts)
        .map(|(kind, count)| prices[kind].as_f64().unwrap_or(0.0) / 1e6 * count as f64)
        .collect();
    let sum = shares.iter().sum::<f64>();
    let charged = end.cost_cents.unwrap_or(0.0) / 100.0;
    // The parts add up to the last digit, unless a price tier or the provider says otherwise.
    let total = if (sum - charged).abs() < 1e-12 {
        sum
    } else {
        charged
    };
    usage["totalTokens"] = end.usage.total().into();
    usage["cost"] = PRICED
        .into_iter()
        .zip(shares)
        .chain([("total", total)])
        .map(|(kind, dollars)| (kind, number(dollars)))
        .collect();
    add_finer_counts(&mut usage, end);
    let error = match end.stop_reason {
        StopReason::Cancelled if end.content.is_empty() => Some("Request was aborted."),
        StopReason::Cancelled => Some("Request was aborted"),
        _ => end.error.as_ref().map(|failure| &*failure.message),
    };
    // The macro would copy the two large fields.
    let mut message = without_nulls(json!({
        "role": "assistant",
        "content": [],
        "api": if provider == "openai-codex" { CODEX_API } else { api_name(end.origin.api) },
        "provider": provider,
        "model": end.origin.model,
        "usage": {},
        "stopReason": STOPS.iter().find(|(ours, _)| *ours == end.stop_reason).map_or("stop", |(_, name)| name),
        "timestamp": now(),
        "responseId": end.response_id,
        "errorMessage": error,
        "rawStopReason": raw_stop_reason(end),
        "providerThinkingLevel": end.origin.effort,
        "durationMs": end.duration_ms,
    }));
    message["content"] = content(&end.content);
    message["usage"] = usage;
    message
}

/// Each is there only where that API has reported some usage.
fn add_finer_counts(
    usage: &mut Value,
    InferEnd {
        reported,
        origin,
        tokens,
        ..
    }: &InferEnd,
) {
    if *tokens == 0 {
        return;
    }
    usage["cost"]["totalFromProvider"] = reported.has_cost.into();
    if origin.api == Api::Messages {
        usage["cacheWrite1h"] = reported.long_cache_tokens.into();
    }
    if origin.api != Api::Messages || reported.reasoning_tokens > 0 {
        usage["reasoning"] = reported.reasoning_tokens.into();
    }
}

fn raw_stop_reason(end: &InferEnd) -> Option<String> {
    let reason = end.reported.stop_reason.as_ref()?;
    let is_incomplete = end.origin.api == Api::Responses && reason != "completed";
    Some(format!(
        "{}{reason}",
        if is_incomplete { INCOMPLETE } else { "" }
    ))
}

/// The reply as a session file keeps it.
pub fn stored(mut message: Value, end: &InferEnd) -> Value {
    add_item_ids(&mut message["content"], &end.content);
    let exact = (blocks(&message["content"]) != end.content).then_some(&end.content);
    if exact.is_some() || end.origin.provider.is_some() {
        message[OUR_FIELD] = without_nulls(
            json!({"provider": end.origin.provider, "binding": end.origin.binding, "content": exact}),
        );
    }
    message
}

pub fn tool_result(result: &ToolResult) -> Value {
    let blocks: Vec<Block> = [Block::text(&result.output)]
        .into_iter()
        .chain(result.images.iter().cloned().map(Block::Image))
        .collect();
    without_nulls(json!({
        "role": "toolResult",
        "toolCallId": result.call_id,
        "toolName": result.tool_name,
        "content": content(&blocks),
        "details": result.details.clone().or((!result.success).then(|| json!({}))),
        "isError": !result.success,
        "durationMs": has_run(result).then_some(result.duration_ms),
        "timestamp": now(),
    }))
}

fn has_run(result: &ToolResult) -> bool {
    let unknown = format!("Tool {} not found", result.tool_name);
    let refusals = [&*unknown, "Validation failed for tool", "Not run:"];
    result.success
        || !refusals
            .iter()
            .any(|words| result.output.starts_with(words))
}

/// To the id of a Responses call, pi joins that of its item.
pub fn split_call_id(id: &Value) -> (String, Option<String>) {
    match string(id).split_once("|fc_") {
        Some((call, item)) => (call.into(), Some(format!("fc_{item}"))),
        None => (string(id).into(), None),
    }
}

/// Without these, pi would send reasoning that is tied to items which it cannot name.
fn add_item_ids(parts: &mut Value, content: &[Block]) {
    let shown = content.iter().filter(|one| block(one).is_some());
    for (part, block) in parts.as_array_mut().into_iter().flatten().zip(shown) {
        match block {
            Block::Text {
                item_id: Some(id),
                phase,
                ..
            } => {
                part["textSignature"] = without_nulls(json!({"v": 1, "id": id, "phase": phase}))
                    .to_string()
                    .into();
            }
            Block::ToolCall(Call {
                id,
                item_id: Some(item),
                ..
            }) if item.starts_with("fc_") => {
                part["id"] = format!("{id}|{item}").into();
            }
            _ => {}
        }
    }
}

fn text_block(part: &Value) -> Block {
    let signature: Value = string(&part["textSignature"]).parse().unwrap_or_default();
    let field = |name: &str| signature[name].as_str().map(String::from);
    Block::Text {
        text: string(&part["text"]).into(),
        phase: field("phase"),
        item_id: field("id"),
    }
}

pub fn blocks(content: &Value) -> Vec<Block> {
    let read = |part: &Value| {
        Some(match string(&part["type"]) {
            "text" => text_block(part),
            "thinking" => Block::Thinking {
                text: string(&part["thinking"]).into(),
                signature: part["thinkingSignature"]
                    .as_str()
                    .filter(|signature| !signature.is_empty())
                    .map(String::from),
                redacted: part["redacted"] == true,
            },
            "image" => Block::Image(Image {
                media_type: string(&part["mimeType"]).into(),
                data: string(&part["data"]).into(),
            }),
            "toolCall" => Block::ToolCall(Call {
                id: split_call_id(&part["id"]).0,
                item_id: split_call_id(&part["id"]).1,
                name: string(&part["name"]).into(),
                arguments: part["arguments"].clone(),
                ..Call::default()
            }),
            _ => return None,
        })
    };
    content
        .as_str()
        .map(Block::text)
        .into_iter()
        .chain(items(content).filter_map(read))
        .collect()
}

pub fn read_reply(message: &Value) -> InferEnd {
    let [input, output, cache_read, cache_write] =
        PRICED.map(|kind| message["usage"][kind].as_u64().unwrap_or(0));
    let usage = Usage {
        input,
        output,
        cache_read,
        cache_write,
    };
    let ours = &message[OUR_FIELD];
    InferEnd {
        content: Vec::deserialize(&ours["content"]).unwrap_or_else(|_| blocks(&message["content"])),
        stop_reason: STOPS
            .iter()
            .find(|(_, name)| message["stopReason"] == *name)
            .map_or(StopReason::Stop, |(ours, _)| *ours),
        tokens: usage.total(),
        usage,
        // pi reports an unknown cost as zero.
        cost_cents: message["usage"]["cost"]["total"]
            .as_f64()
            .filter(|dollars| *dollars > 0.0)
            .map(|dollars| dollars * 100.0),
        origin: Origin {
            api: api_of(string(&message["api"])),
            model: string(&message["model"]).into(),
            provider: ours["provider"].as_str().map(String::from),
            binding: ours["binding"].as_str().map(String::from),
            effort: message["providerThinkingLevel"].as_str().map(String::from),
        },
        reported: Reported {
            stop_reason: (message["rawStopReason"].as_str())
                .map(|reason| reason.trim_start_matches(INCOMPLETE).into()),
            reasoning_tokens: message["usage"]["reasoning"].as_u64().unwrap_or(0),
            long_cache_tokens: message["usage"]["cacheWrite1h"].as_u64().unwrap_or(0),
            has_cost: message["usage"]["cost"]["totalFromProvider"] == true,
        },
        response_id: message["responseId"].as_str().map(String::from),
        ..InferEnd::default()
    }
}

/// An extension may keep its state there. Of the built-in tools' details, only a diff is of use.
fn keeps_details(result: &Value) -> bool {
    let is_built_in = crate::tools::all_names().contains(&string(&result["toolName"]));
    result["details"].get("diff").is_some()
        || (!is_built_in && result["isError"] != true && !result["details"].is_null())
}

pub fn read_result(message: &Value) -> ToolResult {
    let blocks = blocks(&message["content"]);
    ToolResult {
        call_id: split_call_id(&message["toolCallId"]).0,
        tool_name: string(&message["toolName"]).into(),
        success: message["isError"] != true,
        output: blocks
            .iter()
            .filter_map(Block::as_text)
            .collect::<Vec<_>>()
            .join("\n"),
        images: blocks
            .into_iter()
            .filter_map(|block| {
                if let Block::Image(image) = block {
                    Some(image)
                } else {
                    None
                }
            })
            .collect(),
        details: message
            .get("details")
            .filter(|_| keeps_details(message))
            .cloned(),
        ..ToolResult::default()
    }
}

/// What the model gets for one of pi's messages, if anything.
pub fn for_model(message: &Value) -> Option<Message> {
    let content = match string(&message["role"]) {
        "assistant" => {
            let InferEnd {
                content,
                origin,
                stop_reason,
                ..
            } = read_reply(message);
            return stop_reason
                .is_kept()
                .then_some(Message::Assistant { content, origin });
        }
        "toolResult" => return Some(Message::Tool(read_result(message))),
        "user" | "custom" | "hookMessage" => blocks(&message["content"]),
        "bashExecution" if message["excludeFromContext"] != true => {
            vec![Block::text(shell_transcript(message))]
        }
        "branchSummary" => vec![Block::text(format!(
            "A side branch of this conversation, now left, came to this:\n\n<summary>\n{}\n</summary>",
            string(&message["summary"])
        ))],
        _ => return None,
    };
    Some(Message::User { content })
}

fn shell_transcript(run: &Value) -> String {
    let output = Some(string(&run["output"]))
        .filter(|output| !output.is_empty())
        .map(|output| format!("```\n{output}\n```"));
    let ending = match run["exitCode"].as_i64() {
        _ if run["cancelled"] == true => Some("(command cancelled)".into()),
        code => code
            .filter(|code| *code != 0)
            .map(|code| format!("Command exited with code {code}")),
    };
    let rest = run["fullOutputPath"]
        .as_str()
        .filter(|_| run["truncated"] == true)
        .map(|path| format!("[Output truncated. Full output: {path}]"));
    let start = format!(
        "Ran `{}`\n{}",
        string(&run["command"]),
        output.as_deref().unwrap_or("(no output)")
    );
    [start]
        .into_iter()
        .chain(ending)
        .chain(rest)
        .collect::<Vec<_>>()
        .join("\n\n")
}
