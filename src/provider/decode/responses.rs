//! The events of OpenAI Responses.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::openai_usage::WireUsage;
use super::{DONE, Draft, lenient};
use crate::common::json;
use crate::provider::failure;
use crate::trace::{Block, Failure, StopReason};

/// One struct for all kinds, since a tagged enum would have serde copy each event before reading it.
/// What is large and rare is boxed, as the struct is moved several times for each delta.
#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type", default)]
    kind: EventKind,
    output_index: Option<u64>,
    /// Text in the events that we read, and other things in some that we do not.
    #[serde(default, deserialize_with = "lenient")]
    delta: String,
    #[serde(default, deserialize_with = "lenient")]
    arguments: String,
    /// Kept as it came, since a reasoning item goes back whole. It is read as an [`Item`].
    #[serde(default)]
    item: Option<Box<Value>>,
    #[serde(default, deserialize_with = "lenient")]
    response: Option<Box<Response>>,
    error: Option<IgnoredAny>,
}

#[derive(Default, PartialEq, Deserialize)]
enum EventKind {
    #[serde(rename = "response.created")]
    Created,
    #[serde(rename = "response.output_item.added")]
    ItemAdded,
    #[serde(
        rename = "response.output_text.delta",
        alias = "response.refusal.delta"
    )]
    TextDelta,
    #[serde(rename = "response.reasoning_summary_text.delta")]
    #[serde(alias = "response.reasoning_text.delta")]
    ReasoningDelta,
    #[serde(rename = "response.reasoning_summary_part.added")]
    ReasoningPartAdded,
    #[serde(rename = "response.function_call_arguments.delta")]
    ArgumentsDelta,
    #[serde(rename = "response.function_call_arguments.done")]
    ArgumentsDone,
    #[serde(rename = "response.output_item.done")]
    ItemDone,
    #[serde(rename = "response.completed")]
    Completed,
    #[serde(rename = "response.incomplete")]
    Incomplete,
    #[serde(rename = "response.failed", alias = "response.error", alias = "error")]
    Failed,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    #[serde(deserialize_with = "lenient")]
    id: Option<String>,
    #[serde(deserialize_with = "lenient")]
    status: Option<String>,
    #[serde(deserialize_with = "lenient")]
    incomplete_details: Option<IncompleteDetails>,
    #[serde(deserialize_with = "lenient")]
    usage: Option<WireUsage>,
}

#[derive(Deserialize)]
struct IncompleteDetails {
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Message {
        #[serde(default, deserialize_with = "lenient")]
        content: Vec<Part>,
        phase: Option<String>,
        id: Option<String>,
    },
    Reasoning {
        #[serde(default, deserialize_with = "lenient")]
        summary: Vec<Part>,
    },
    FunctionCall {
        id: Option<String>,
        call_id: Option<String>,
        name: Option<String>,
        #[serde(default, deserialize_with = "lenient")]
        arguments: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
    refusal: Option<String>,
}

pub fn read(data: &str, draft: &mut Draft) -> Result<(), Failure> {
    if data == DONE {
        draft.closed = true;
        return Ok(());
    }
    let event: Event = super::parse(data)?;
    // llama.cpp numbers no items, and streams them one after another.
    let current = match event.output_index {
        Some(_) => draft.numbered(event.output_index),
        None => draft.blocks.len().checked_sub(1),
    };
    let item = event.item.as_deref().unwrap_or(&Value::Null);
    match (&event.kind, current) {
        (EventKind::Created, _) => draft.response_id = event.response.unwrap_or_default().id,
        (EventKind::ItemAdded, _) => {
            open_item(event.output_index, &item_of(item)?, draft);
        }
        (EventKind::TextDelta, _) => {
            let text_block = current.filter(|index| draft.blocks[*index].as_text().is_some());
            let index =
                text_block.unwrap_or_else(|| draft.open(event.output_index, Block::text("")));
            draft.append(index, &event.delta);
        }
        (EventKind::ReasoningDelta | EventKind::ArgumentsDelta, Some(index)) => {
            draft.append(index, &event.delta);
        }
        (EventKind::ReasoningPartAdded, Some(index)) if !draft.streamed(index).is_empty() => {
            draft.append(index, "\n\n");
        }
        (EventKind::ArgumentsDone, Some(index)) => draft.complete(index, &event.arguments),
        (EventKind::ItemDone, _) => close_item(event.output_index, item, draft)?,
        (EventKind::Completed, _) => close_reply(event.response, "completed", draft)?,
        (EventKind::Incomplete, _) => close_reply(event.response, "incomplete", draft)?,
        (EventKind::Failed, _) => return Err(failure::in_stream(data)),
        _ if event.error.is_some() => return Err(failure::in_stream(data)),
        _ => {}
    }
    Ok(())
}

pub fn read_whole(body: Value, draft: &mut Draft) -> Result<(), Failure> {
    for (number, item) in (0..).zip(json::items(&body["output"])) {
        close_item(Some(number), item, draft)?;
    }
    let response = Box::<Response>::deserialize(body).map_err(super::unreadable)?;
    draft.response_id = response.id.clone();
    close_reply(Some(response), "completed", draft)
}

fn item_of(raw: &Value) -> Result<Item, Failure> {
    if raw.get("type").is_none() {
        return Ok(Item::Other);
    }
    Item::deserialize(raw).map_err(super::unreadable)
}

fn open_item(number: Option<u64>, item: &Item, draft: &mut Draft) -> Option<usize> {
    match item {
        Item::Message { .. } => Some(draft.open(number, Block::text(""))),
        Item::Reasoning { .. } => Some(draft.open_thinking(number, None)),
        Item::FunctionCall { call_id, name, .. } => {
            let id = call_id.as_deref().unwrap_or_default();
            Some(draft.open_call(number, id, name.as_deref().unwrap_or_default()))
        }
        Item::Other => None,
    }
}

/// The block that an earlier event opened for the item.
fn block_of(number: Option<u64>, item: &Item, draft: &Draft) -> Option<usize> {
    let is_for_item = |block: &Block| match (block, item) {
        (Block::Text { .. }, Item::Message { .. }) => true,
        (Block::Thinking { .. }, Item::Reasoning { .. }) => true,
        (Block::ToolCall(call), Item::FunctionCall { call_id, .. }) => {
            number.is_some() || call_id.as_ref() == Some(&call.id)
        }
        _ => false,
    };
    match number {
        Some(_) => draft
            .numbered(number)
            .filter(|index| is_for_item(&draft.blocks[*index])),
        None => draft.blocks.iter().rposition(is_for_item),
    }
}

fn close_item(number: Option<u64>, raw: &Value, draft: &mut Draft) -> Result<(), Failure> {
    let item = item_of(raw)?;
    let Some(index) = block_of(number, &item, draft).or_else(|| open_item(number, &item, draft))
    else {
        return Ok(());
    };
    let whole_text = match (item, &mut draft.blocks[index]) {
        (
            Item::Message {
                content,
                phase: final_phase,
                id,
            },
            Block::Text { phase, item_id, .. },
        ) => {
            *phase = final_phase;
            *item_id = id;
            if content.iter().any(|part| part.refusal.is_some()) {
                draft.stop = Some(StopReason::Refusal);
            }
            join(content, "")
        }
        (Item::Reasoning { summary }, Block::Thinking { signature, .. }) => {
            *signature = Some(raw.to_string());
            join(summary, "\n\n")
        }
        (Item::FunctionCall { arguments, id, .. }, Block::ToolCall(call)) => {
            call.item_id = id;
            arguments
        }
        _ => return Ok(()),
    };
    draft.complete(index, &whole_text);
    Ok(())
}

fn join(parts: Vec<Part>, separator: &str) -> String {
    let texts: Vec<String> = parts
        .into_iter()
        .filter_map(|part| part.text.or(part.refusal))
        .collect();
    texts.join(separator)
}

fn close_reply(
    response: Option<Box<Response>>,
    implied_status: &str,
    draft: &mut Draft,
) -> Result<(), Failure> {
    let response = response.unwrap_or_default();
    if let Some(usage) = response.usage {
        draft.usage = Some(usage.tokens());
        draft.reported_cents = usage.cents();
        draft.reported.reasoning_tokens = usage.reasoning_tokens();
    }
    draft.closed = true;
    let status = response.status.filter(|_| implied_status == "completed");
    let reason = response
        .incomplete_details
        .and_then(|details| details.reason);
    match reason
        .as_deref()
        .or(status.as_deref())
        .unwrap_or(implied_status)
    {
        "incomplete" => draft.end_with("length"),
        reason => draft.end_with(reason),
    }
}
