//! Rules for how earlier messages are sent again.

use serde_json::{Value, json};

use crate::common::json::{items, string};
use crate::common::text;
use crate::compat::parity::edits::{each_object, each_text, keep, list, take, take_if};
use crate::compat::parity::request::{bodies, each_result, list_name, messages};

const PLACEHOLDERS: [&str; 4] = [
    "",
    "(no output)",
    "(no tool output)",
    "(see attached image)",
];
const ID_FIELDS: [&str; 4] = ["call_id", "id", "tool_call_id", "tool_use_id"];

/// Those of a reply with reasoning are still compared.
pub fn item_ids(side: &mut Value) {
    for body in bodies(side) {
        let mut follows_reasoning = false;
        for item in list(body, "input") {
            let is_of_reply = item["role"] == "assistant" || item["type"] == "function_call";
            take_if(item, "status", "completed");
            if is_of_reply && !follows_reasoning {
                take(item, "id");
            }
            follows_reasoning = item["type"] == "reasoning" || (follows_reasoning && is_of_reply);
        }
    }
}

pub fn empty_result(side: &mut Value) {
    let is_placeholder =
        |part: &Value| part["type"] == "text" && PLACEHOLDERS.contains(&string(&part["text"]));
    for message in bodies(side).flat_map(messages) {
        each_result(message, |result, _, field| {
            keep(result, field, |part| !is_placeholder(part));
        });
    }
}

/// Thinking that nothing follows goes with them.
pub fn empty_replies(side: &mut Value) {
    let is_blank = |part: &Value| part["type"] == "text" && text::is_blank(string(&part["text"]));
    let is_thinking = |part: &Value| string(&part["type"]).ends_with("thinking");
    for body in bodies(side) {
        for reply in messages(body).filter(|message| message["role"] == "assistant") {
            keep(reply, "content", |part| !is_blank(part));
        }
        let name = list_name(body);
        keep(body, name, |message| {
            let is_empty =
                items(&message["content"]).all(is_thinking) && message["tool_calls"].is_null();
            message["role"] != "assistant" || !is_empty
        });
        if let Some(input) = body.get_mut("input").and_then(Value::as_array_mut) {
            input.dedup_by(|later, earlier| {
                let is_left_over = earlier["type"] == "reasoning" && later["role"] == "user";
                if is_left_over {
                    std::mem::swap(later, earlier);
                }
                is_left_over
            });
        }
    }
}

pub fn summary_frame(side: &mut Value) {
    for body in bodies(side) {
        if let Some(first) = messages(body).find(|message| message["role"] == "user") {
            each_text(first, |text| {
                let (frame, summary) = text.split_once("\n\n<summary>\n")?;
                (!frame.contains('\n')).then(|| summary.into())
            });
        }
    }
}

pub fn signed_thinking(side: &mut Value) {
    if side["api"] == "messages" {
        for message in bodies(side).flat_map(messages) {
            keep(message, "content", |part| {
                !string(&part["type"]).ends_with("thinking")
            });
        }
    }
}

/// Each id becomes its call's place in the history, so that pairing is still compared.
pub fn call_ids(side: &mut Value) {
    for body in bodies(side) {
        let mut ids: Vec<Value> = Vec::new();
        for message in messages(body) {
            let in_content = items(&message["content"]).filter(|part| part["type"] == "tool_use");
            let calls = in_content.chain(items(&message["tool_calls"]));
            ids.extend(calls.map(|call| call["id"].clone()));
            if message["type"] == "function_call" {
                ids.push(message["call_id"].clone());
            }
            each_object(message, &mut |fields| {
                for (_, id) in fields
                    .iter_mut()
                    .filter(|(name, _)| ID_FIELDS.contains(&&***name))
                {
                    if let Some(place) = ids.iter().rposition(|known| known == id) {
                        *id = json!(place);
                    }
                }
            });
        }
    }
}
