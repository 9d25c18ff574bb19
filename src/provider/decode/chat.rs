//! The chunks of OpenAI chat completions, and of its many imitators.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::openai_usage::WireUsage;
use super::{DONE, Draft, lenient, non_empty};
use crate::provider::encode::THINKING_SIGNATURE;
use crate::provider::failure;
use crate::provider::presets::Dialect;
use crate::trace::{Block, Failure, StopReason};

#[derive(Deserialize)]
struct Chunk {
    #[serde(default, deserialize_with = "lenient")]
    id: Option<String>,
    choices: Option<Vec<Choice>>,
    #[serde(default, deserialize_with = "lenient")]
    usage: Option<WireUsage>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    /// From a server that does not stream.
    #[serde(default, deserialize_with = "lenient")]
    message: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<Content>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    /// These two go back to the provider as they came.
    #[serde(default, deserialize_with = "lenient")]
    reasoning_details: Vec<Value>,
    extra_content: Option<Value>,
    tool_calls: Option<Vec<CallFragment>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    /// Mistral's form.
    List(Vec<Content>),
    Part {
        text: Option<String>,
        #[serde(default, deserialize_with = "lenient")]
        thinking: Vec<Thought>,
        #[serde(default, deserialize_with = "lenient")]
        signature: Option<String>,
    },
    /// A gateway may turn a token such as `42` or `true` into that JSON value.
    Other(Value),
}

#[derive(Deserialize)]
struct Thought {
    text: Option<String>,
}

#[derive(Deserialize)]
struct CallFragment {
    #[serde(default, deserialize_with = "lenient")]
    index: Option<u64>,
    #[serde(default, deserialize_with = "lenient")]
    id: String,
    function: Option<Function>,
    #[serde(default, deserialize_with = "lenient")]
    extra_content: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    arguments: Option<Arguments>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Arguments {
    Piece(String),
    Whole(Value),
}

pub fn read(dialect: Dialect, data: &str, draft: &mut Draft) -> Result<(), Failure> {
    if data == DONE {
        draft.stop.get_or_insert(StopReason::Stop);
        draft.closed = true;
        return Ok(());
    }
    let chunk: Chunk = super::parse(data)?;
    if chunk.error.is_some() {
        return Err(failure::in_stream(data));
    }
    if draft.response_id.is_none() {
        draft.response_id = chunk.id;
    }
    if let Some(usage) = chunk.usage {
        read_usage(dialect, &usage, draft);
    }
    let Some(choice) = chunk.choices.into_iter().flatten().next() else {
        return Ok(());
    };
    if let Some(delta) = choice
        .delta
        .or(choice.message.filter(|_| draft.blocks.is_empty()))
    {
        read_delta(delta, draft);
    }
    match choice.finish_reason.as_deref() {
        None | Some("") => Ok(()),
        Some("error") => Err(failure::in_stream(data)),
        Some(reason) => draft.end_with(reason),
    }
}

fn read_usage(dialect: Dialect, reported: &WireUsage, draft: &mut Draft) {
    let mut usage = reported.tokens();
    if matches!(dialect, Dialect::Gemini | Dialect::Xai) {
        // These bill thinking as output, but count it only in the total.
        usage.output = usage
            .output
            .max(reported.total_tokens.saturating_sub(usage.prompt()));
    }
    if usage.total() > 0 {
        draft.usage = Some(usage);
        draft.reported.reasoning_tokens = reported.reasoning_tokens();
    }
    draft.reported_cents = reported.cents();
}

fn read_delta(delta: Delta, draft: &mut Draft) {
    // Some servers send the same thought under both names.
    if let Some(thought) = non_empty(delta.reasoning_content) {
        draft.add_thinking(Some("reasoning_content"), &thought);
    } else if let Some(thought) = non_empty(delta.reasoning) {
        draft.add_thinking(Some("reasoning"), &thought);
    }
    if let Some(content) = delta.content {
        add_content(draft, content);
    }
    if let Some(refusal) = non_empty(delta.refusal) {
        draft.add_text(&refusal);
        draft.stop = Some(StopReason::Refusal);
    }
    for detail in delta.reasoning_details {
        add_reasoning_detail(draft, detail);
    }
    if let Some(extra) = delta.extra_content {
        draft.opaque_fields().insert("extra_content".into(), extra);
    }
    for fragment in delta.tool_calls.into_iter().flatten() {
        add_call_fragment(draft, fragment);
    }
}

fn add_content(draft: &mut Draft, content: Content) {
    match content {
        Content::Text(text) => draft.add_text(&text),
        Content::List(parts) => {
            for part in parts {
                add_content(draft, part);
            }
        }
        Content::Part {
            text,
            thinking,
            signature,
        } => {
            if let Some(signature) = non_empty(signature) {
                draft
                    .opaque_fields()
                    .insert(THINKING_SIGNATURE.into(), signature.into());
            }
            for thought in thinking {
                draft.add_thinking(Some("content"), &thought.text.unwrap_or_default());
            }
            draft.add_text(&text.unwrap_or_default());
        }
        Content::Other(token @ (Value::Number(_) | Value::Bool(_))) => {
            draft.add_text(&token.to_string());
        }
        Content::Other(_) => {}
    }
}

/// OpenRouter streams a detail in pieces, with its signature last, and wants it back whole.
fn add_reasoning_detail(draft: &mut Draft, piece: Value) {
    draft.size += piece.to_string().len();
    let details = draft.opaque_fields().entry("reasoning_details");
    let Value::Array(details) = details.or_insert(Value::Array(Vec::new())) else {
        return;
    };
    match (details.last_mut(), piece) {
        (Some(Value::Object(detail)), Value::Object(piece)) if continues(detail, &piece) => {
            merge(detail, piece)
        }
        (_, piece) => details.push(piece),
    }
}

fn continues(detail: &Map<String, Value>, piece: &Map<String, Value>) -> bool {
    let has_same = |field| detail.get(field) == piece.get(field);
    let is_encrypted = detail
        .get("type")
        .is_some_and(|kind| kind == "reasoning.encrypted");
    has_same("type") && has_same("index") && !is_encrypted
}

fn merge(detail: &mut Map<String, Value>, piece: Map<String, Value>) {
    for (name, value) in piece {
        match (name.as_str(), detail.get_mut(&name), value) {
            (_, _, Value::Null) => {}
            ("text" | "summary", Some(Value::String(text)), Value::String(more)) => *text += &more,
            (_, _, value) => drop(detail.insert(name, value)),
        }
    }
}

fn add_call_fragment(draft: &mut Draft, fragment: CallFragment) {
    let function = fragment.function.unwrap_or_default();
    let name = function.name.unwrap_or_default();
    let arguments = match function.arguments {
        Some(Arguments::Piece(text)) => text,
        Some(Arguments::Whole(value)) => value.to_string(),
        None => String::new(),
    };
    let continued = likely_call(draft, fragment.index, &fragment.id)
        .filter(|index| !starts_another_call(draft, *index, &fragment.id, &name, &arguments));
    let index = continued.unwrap_or_else(|| draft.open_call(fragment.index, &fragment.id, &name));

    if let Block::ToolCall(call) = &mut draft.blocks[index] {
        if call.id.is_empty() {
            call.id = fragment.id;
        }
        if call.name.is_empty() {
            call.name = name;
        }
        if let Some(extra) = fragment.extra_content {
            call.extra_content = Some(extra.into());
        }
    }
    draft.append(index, &arguments);
}

/// The block of the call that a fragment points to: by its index, else its id, else the latest.
fn likely_call(draft: &Draft, number: Option<u64>, id: &str) -> Option<usize> {
    if number.is_some() {
        return draft.numbered(number);
    }
    let has_id =
        |block: &Block| !id.is_empty() && block.as_call().is_some_and(|call| call.id == id);
    let by_id = draft.blocks.iter().rposition(has_id);
    by_id.or_else(|| {
        draft
            .blocks
            .iter()
            .rposition(|block| block.as_call().is_some())
    })
}

/// Servers reuse indexes, change ids and repeat names within one call. So a fragment starts
/// another call only if it has a name, and the call at `index` is complete.
fn starts_another_call(draft: &Draft, index: usize, id: &str, name: &str, arguments: &str) -> bool {
    let Some(call) = draft.blocks[index].as_call() else {
        return true;
    };
    if name.is_empty() {
        return false;
    }
    let has_other_id = !id.is_empty() && id != call.id;
    let arguments_so_far = draft.streamed(index);
    if arguments_so_far.is_empty() {
        return has_other_id && !call.name.is_empty() && call.name != name;
    }
    // Parsing at every fragment would take quadratic time.
    let may_be_whole = arguments_so_far.trim_end().ends_with('}');
    let may_begin = has_other_id || arguments.trim_start().starts_with('{');
    may_be_whole && may_begin && serde_json::from_str::<IgnoredAny>(arguments_so_far).is_ok()
}
