//! The events of Anthropic Messages.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Draft, lenient, non_empty};
use crate::provider::failure;
use crate::trace::{Block, Failure, StopReason};

/// One struct for all kinds, since a tagged enum would have serde copy each event before reading it.
#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type", default)]
    kind: EventKind,
    index: Option<u64>,
    #[serde(default, deserialize_with = "lenient")]
    message: Message,
    #[serde(default, deserialize_with = "lenient")]
    content_block: Option<ContentBlock>,
    delta: Option<Delta>,
    #[serde(default, deserialize_with = "lenient")]
    usage: Option<WireUsage>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum EventKind {
    MessageStart,
    ContentBlockStart,
    ContentBlockDelta,
    MessageDelta,
    MessageStop,
    Error,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
struct Message {
    #[serde(default, deserialize_with = "lenient")]
    id: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    usage: Option<WireUsage>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentBlock {
    Text {
        text: Option<String>,
    },
    Thinking {
        thinking: Option<String>,
        signature: Option<String>,
    },
    RedactedThinking {
        data: Option<String>,
    },
    ToolUse {
        id: Option<String>,
        name: Option<String>,
        #[serde(default, deserialize_with = "lenient")]
        input: Map<String, Value>,
    },
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
struct Delta {
    text: Option<String>,
    thinking: Option<String>,
    partial_json: Option<String>,
    signature: Option<String>,
    stop_reason: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    stop_details: Option<StopDetails>,
}

#[derive(Deserialize)]
struct StopDetails {
    explanation: Option<String>,
}

/// From a server that does not stream.
#[derive(Deserialize)]
struct WholeReply {
    content: Vec<ContentBlock>,
    #[serde(flatten)]
    message: Message,
    #[serde(flatten)]
    ending: Delta,
}

/// Counts are cumulative, and a later event may leave some out.
#[derive(Deserialize)]
struct WireUsage {
    #[serde(default, deserialize_with = "lenient")]
    input_tokens: Option<u64>,
    #[serde(default, deserialize_with = "lenient")]
    output_tokens: Option<u64>,
    #[serde(default, deserialize_with = "lenient")]
    cache_read_input_tokens: Option<u64>,
    #[serde(default, deserialize_with = "lenient")]
    cache_creation_input_tokens: Option<u64>,
    #[serde(default)]
    cache_creation: Value,
    #[serde(default)]
    output_tokens_details: Value,
}

pub fn read(data: &str, draft: &mut Draft) -> Result<(), Failure> {
    let event: Event = super::parse(data)?;
    let delta = event.delta.unwrap_or_default();
    match event.kind {
        EventKind::MessageStart => {
            draft.response_id = event.message.id;
            read_usage(event.message.usage, draft);
        }
        EventKind::ContentBlockStart => {
            open_block(
                event.index,
                event.content_block.unwrap_or(ContentBlock::Other),
                draft,
            );
        }
        EventKind::ContentBlockDelta => {
            if let Some(index) = draft.numbered(event.index) {
                extend_block(index, delta, draft);
            }
        }
        EventKind::MessageDelta => {
            read_usage(event.usage, draft);
            read_ending(delta, draft)?;
        }
        EventKind::MessageStop => {
            draft.stop.get_or_insert(StopReason::Stop);
            draft.closed = true;
        }
        EventKind::Error => return Err(failure::in_stream(data)),
        EventKind::Other => {}
    }
    Ok(())
}

pub fn read_whole(body: Value, draft: &mut Draft) -> Result<(), Failure> {
    let reply = WholeReply::deserialize(body).map_err(super::unreadable)?;
    draft.response_id = reply.message.id;
    read_usage(reply.message.usage, draft);
    for block in reply.content {
        open_block(None, block, draft);
    }
    read_ending(reply.ending, draft)
}

fn read_ending(delta: Delta, draft: &mut Draft) -> Result<(), Failure> {
    let Some(reason) = delta.stop_reason else {
        return Ok(());
    };
    draft.stop_details = delta.stop_details.and_then(|details| details.explanation);
    draft.end_with(&reason)
}

fn open_block(number: Option<u64>, block: ContentBlock, draft: &mut Draft) {
    match block {
        ContentBlock::Text { text } => {
            let index = draft.open(number, Block::text(""));
            draft.append(index, &text.unwrap_or_default());
        }
        ContentBlock::Thinking {
            thinking,
            signature,
        } => {
            let index = draft.open_thinking(number, non_empty(signature));
            draft.append(index, &thinking.unwrap_or_default());
        }
        ContentBlock::RedactedThinking { data } => {
            let signature = non_empty(data);
            draft.open(
                number,
                Block::Thinking {
                    text: String::new(),
                    signature,
                    redacted: true,
                },
            );
        }
        ContentBlock::ToolUse { id, name, input } => {
            let index = draft.open_call(number, &id.unwrap_or_default(), &name.unwrap_or_default());
            // Anthropic streams the arguments later. Some imitators send them here.
            if !input.is_empty() {
                draft.append(index, &Value::Object(input).to_string());
            }
        }
        ContentBlock::Other => {}
    }
}

fn extend_block(index: usize, delta: Delta, draft: &mut Draft) {
    for piece in [delta.text, delta.thinking, delta.partial_json]
        .into_iter()
        .flatten()
    {
        draft.append(index, &piece);
    }
    if let Some(piece) = non_empty(delta.signature)
        && let Block::Thinking { signature, .. } = &mut draft.blocks[index]
    {
        signature.get_or_insert_default().push_str(&piece);
        draft.size += piece.len();
    }
}

fn read_usage(reported: Option<WireUsage>, draft: &mut Draft) {
    let Some(reported) = reported else { return };
    let usage = draft.usage.get_or_insert_default();
    usage.input = reported.input_tokens.unwrap_or(usage.input);
    usage.output = reported.output_tokens.unwrap_or(usage.output);
    usage.cache_read = reported.cache_read_input_tokens.unwrap_or(usage.cache_read);
    usage.cache_write = reported
        .cache_creation_input_tokens
        .unwrap_or(usage.cache_write);
    if let Some(tokens) = reported.cache_creation["ephemeral_1h_input_tokens"].as_u64() {
        draft.reported.long_cache_tokens = tokens;
    }
    if let Some(tokens) = reported.output_tokens_details["thinking_tokens"].as_u64() {
        draft.reported.reasoning_tokens = tokens;
    }
}
