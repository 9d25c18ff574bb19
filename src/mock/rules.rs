//! What each vendor refuses in a request, beside a history whose calls and results do not pair.

use std::collections::HashSet;

use serde_json::Value;

use crate::common::json::{items, string};
use crate::trace::Api;

const MAX_NAME: usize = 64;
const MOST_CACHE_MARKERS: usize = 4;
const SMALLEST_BUDGET: u64 = 1024;
const SMALLEST_RESPONSE: u64 = 16;

/// The first rule that the request breaks.
pub fn breach(api: Api, body: &Value) -> Option<String> {
    let checked = check_tools(body).and_then(|()| match api {
        Api::Messages => check_messages(body),
        Api::Responses => check_responses(body),
        Api::Chat | Api::Other => check_chat(body),
    });
    checked.err().map(String::from)
}

type Checked = Result<(), &'static str>;

fn require(holds: bool, rule: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(rule) }
}

fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    (1..=MAX_NAME).contains(&text.len()) && text.chars().all(is_allowed)
}

fn check_tools(body: &Value) -> Checked {
    let mut names = HashSet::new();
    for name in
        items(&body["tools"]).filter_map(|tool| tool["function"].get("name").or(tool.get("name")))
    {
        require(
            is_name(string(name)),
            "a tool's name must match ^[a-zA-Z0-9_-]{1,64}$",
        )?;
        require(
            names.insert(string(name)),
            "the names of tools must be unique",
        )?;
    }
    Ok(())
}

fn check_chat(body: &Value) -> Checked {
    let has_stream_options = body.get("stream_options").is_some();
    require(
        !has_stream_options || body["stream"] == true,
        "stream_options needs stream",
    )?;
    let has_both_limits = body["max_tokens"].is_u64() && body["max_completion_tokens"].is_u64();
    require(!has_both_limits, "only one limit on the output may be set")?;
    for call in items(&body["messages"]).flat_map(|message| items(&message["tool_calls"])) {
        require(
            is_name(string(&call["function"]["name"])),
            "a call has an invalid name",
        )?;
        require(
            call["function"]["arguments"].is_string(),
            "a call's arguments must be a string",
        )?;
    }
    Ok(())
}

fn check_messages(body: &Value) -> Checked {
    let max_tokens = body["max_tokens"]
        .as_u64()
        .ok_or("max_tokens is required")?;
    if body["thinking"]["type"] == "enabled" {
        let budget = body["thinking"]["budget_tokens"].as_u64().unwrap_or(0);
        let fits = (SMALLEST_BUDGET..max_tokens).contains(&budget);
        require(
            fits,
            "the thinking budget must be 1024 or more, and below the output limit",
        )?;
    }
    let blocks = || items(&body["messages"]).flat_map(|message| items(&message["content"]));
    let mut ids = HashSet::new();
    for block in blocks() {
        match string(&block["type"]) {
            "text" => require(!string(&block["text"]).is_empty(), "a text block is empty")?,
            "thinking" => require(
                !string(&block["signature"]).is_empty(),
                "thinking is unsigned",
            )?,
            "tool_use" => {
                let id = string(&block["id"]);
                require(
                    is_name(id) && ids.insert(id),
                    "a tool_use id is invalid or repeated",
                )?;
                require(
                    block["input"].is_object(),
                    "a tool_use input must be an object",
                )?;
            }
            _ => {}
        }
    }
    let parts = items(&body["tools"])
        .chain(items(&body["system"]))
        .chain(blocks())
        .chain([body]);
    let markers = parts.filter_map(|part| part.get("cache_control"));
    let are_long: Vec<bool> = markers.map(|marker| marker["ttl"] == "1h").collect();
    require(
        are_long.len() <= MOST_CACHE_MARKERS,
        "there are more than four cache markers",
    )?;
    require(
        are_long.iter().rev().is_sorted(),
        "a marker for an hour follows a shorter one",
    )
}

fn check_responses(body: &Value) -> Checked {
    let limit = body["max_output_tokens"].as_u64();
    require(
        limit.is_none_or(|limit| limit >= SMALLEST_RESPONSE),
        "the output limit is below 16",
    )?;
    let input: Vec<&Value> = items(&body["input"]).collect();
    for (index, item) in input
        .iter()
        .enumerate()
        .filter(|(_, item)| item["type"] == "reasoning")
    {
        let is_stored = body["store"] != false || item["encrypted_content"].is_string();
        require(
            is_stored,
            "a reasoning item refers to one that was not stored",
        )?;
        require(
            item["summary"].is_array(),
            "a reasoning item has no summary",
        )?;
        let is_followed = input
            .get(index + 1)
            .is_some_and(|next| next["id"].is_string());
        require(
            is_followed || item["id"].is_null(),
            "a reasoning item lacks its following item",
        )?;
    }
    Ok(())
}
