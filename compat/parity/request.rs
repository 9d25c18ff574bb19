//! A request as it is compared: its URL, its headers and its whole body.

use serde_json::{Value, json};

use super::edits::list;
use crate::common::json::{items, string};

/// They concern one connection, and tell the model or the provider nothing.
const TRANSPORT_HEADERS: [&str; 9] = [
    "accept",
    "accept-encoding",
    "accept-language",
    "connection",
    "content-encoding",
    "content-length",
    "host",
    "sec-fetch-mode",
    "transfer-encoding",
];

/// `sent` has its `headers` and its `body`.
pub fn whole(url: &str, sent: &Value) -> Value {
    let mut headers = sent["headers"].as_object().cloned().unwrap_or_default();
    headers.retain(|name, _| !TRANSPORT_HEADERS.contains(&&**name));
    json!({"url": url, "headers": headers, "body": sent["body"]})
}

/// The name of the list that holds the conversation.
pub fn list_name(body: &Value) -> &'static str {
    if body["input"].is_array() {
        "input"
    } else {
        "messages"
    }
}

pub fn bodies(side: &mut Value) -> impl Iterator<Item = &mut Value> {
    list(side, "requests").filter_map(|request| request.get_mut("body"))
}

/// In Responses, each part of a reply is an item of this list.
pub fn messages(body: &mut Value) -> impl DoubleEndedIterator<Item = &mut Value> {
    list(body, list_name(body))
}

/// Calls `edit` on each tool's result, with its call's id and the name of the field that has its content.
pub fn each_result(message: &mut Value, mut edit: impl FnMut(&mut Value, Value, &str)) {
    if message["role"] == "tool" {
        edit(message, message["tool_call_id"].clone(), "content");
    } else if message["type"] == "function_call_output" {
        edit(message, message["call_id"].clone(), "output");
    } else {
        for part in list(message, "content").filter(|part| part["type"] == "tool_result") {
            edit(part, part["tool_use_id"].clone(), "content");
        }
    }
}

/// Of content that is a string or a list of parts.
pub fn text_of(content: &Value) -> String {
    let parts = items(content).map(|part| string(&part["text"]));
    parts.chain([string(content)]).collect()
}
