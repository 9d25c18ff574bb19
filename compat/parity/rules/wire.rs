//! Rules for the form of a request: its headers, its parameters and its tools.

use serde_json::{Value, json};

use crate::common::json::{items, string};
use crate::compat::parity::edits::{each_object, keep, list, take, take_if};
use crate::compat::parity::request::{bodies, each_result, list_name, messages};
use crate::compat::pi::entries::{EFFORT_IN_MESSAGES, THINKING_BETWEEN_CALLS};

const CLIENT_HEADERS: [&str; 9] = [
    "anthropic-dangerous-direct-browser-access",
    "http-referer",
    "originator",
    "user-agent",
    "x-billing-invoke-origin",
    "x-opencode-client",
    "x-openrouter-categories",
    "x-openrouter-title",
    "x-stainless-",
];
const SESSION_HEADERS: [&str; 6] = [
    "session-id",
    "session_id",
    "x-client-request-id",
    "x-opencode-session",
    "x-session-affinity",
    "x-session-id",
];
const BETAS_FOR_LATER_TOOLS: [&str; 3] = [
    "inline-tools-",
    "mid-conversation-system-",
    "thinking-binding-controls-",
];
const OUTPUT_LIMITS: [&str; 3] = ["max_completion_tokens", "max_output_tokens", "max_tokens"];
/// Twice what either runner leaves free, and its own words, which are no longer in the request.
const MARGIN_TOKENS: u64 = 12_288;

fn remove_headers(side: &mut Value, beginnings: &[&str]) {
    for request in list(side, "requests") {
        if let Some(headers) = request["headers"].as_object_mut() {
            headers.retain(|name, _| !beginnings.iter().any(|start| name.starts_with(start)));
        }
    }
}

fn remove_betas(request: &mut Value, beginnings: &[&str]) {
    let headers = &mut request["headers"];
    let betas = take(headers, "anthropic-beta").unwrap_or_default();
    let is_other =
        |beta: &&str| !beta.is_empty() && !beginnings.iter().any(|start| beta.starts_with(start));
    let others: Vec<&str> = string(&betas).split(',').filter(is_other).collect();
    if !others.is_empty() {
        headers["anthropic-beta"] = others.join(",").into();
    }
}

/// Moves tools from among the messages to the request's list, and drops what only prepares for such.
pub fn later_tools(side: &mut Value) {
    for body in bodies(side) {
        let mut added = Vec::new();
        keep(body, "input", |item| {
            let is_addition = item["type"] == "additional_tools";
            added.extend(items(&item["tools"]).filter(|_| is_addition).cloned());
            !is_addition
        });
        if !added.is_empty() {
            body["tools"] = items(&body["tools"]).cloned().chain(added).collect();
        }
        keep(body, "tools", |tool| {
            tool["name"] != "__pi_deferred_placeholder__"
        });
        if let Some(thinking) = body.get_mut("thinking") {
            take(thinking, "block_binding");
        }
    }
    for request in list(side, "requests") {
        remove_betas(request, &BETAS_FOR_LATER_TOOLS);
    }
}

/// Leaves the effort with which the conversation began in the request's field, and each real change in its place.
pub fn repeated_effort(side: &mut Value) {
    for request in list(side, "requests") {
        let body = &mut request["body"];
        let name = list_name(body);
        // pi's field has a fixed value, which the first statement overrides.
        let (field, fixed) = match name {
            "input" => ("reasoning", "medium"),
            _ => ("output_config", "low"),
        };
        let mut opening = body[field]["effort"].clone();
        let mut effort = opening.clone();
        let mut has_change = false;
        keep(body, name, |item| {
            let Some(stated) = item[field].get("effort") else {
                return true;
            };
            let is_change = *stated != effort && opening != fixed;
            if opening == fixed {
                opening = stated.clone();
            }
            effort = stated.clone();
            has_change |= is_change;
            is_change
        });
        if !opening.is_null() {
            body[field]["effort"] = opening;
        }
        if !has_change {
            remove_betas(request, &[EFFORT_IN_MESSAGES]);
        }
    }
}

/// Only where the API defines the two forms to mean the same.
pub fn spelling(side: &mut Value) {
    for request in list(side, "requests") {
        if let Some(url) = string(&request["url"]).strip_suffix("/messages?beta=true") {
            request["url"] = format!("{url}/messages").into();
        }
    }
    for body in bodies(side) {
        for message in messages(body) {
            take_if(message, "type", "message");
            spell_content(message, "content");
            each_result(message, |result, _, field| {
                take_if(result, "is_error", false);
                spell_content(result, field);
            });
        }
        if body["thinking"]["type"] == "enabled" {
            take_if(&mut body["thinking"], "display", "summarized");
        }
        for tool in list(body, "tools") {
            take_if(function_of(tool), "strict", false);
            each_object(tool, &mut |fields| {
                fields.retain(|name, value| name != "required" || *value != json!([]));
            });
        }
    }
}

fn spell_content(holder: &mut Value, field: &str) {
    take_if(holder, field, Value::Null);
    if let Some(text) = holder[field].as_str() {
        holder[field] = json!([{"type": "text", "text": text}]);
    }
    for part in list(holder, field) {
        take_if(part, "annotations", json!([]));
        if part["type"] == "input_text" || part["type"] == "output_text" {
            part["type"] = json!("text");
        }
    }
}

/// The object that has a tool's name and its description.
pub fn function_of(tool: &mut Value) -> &mut Value {
    if tool["function"].is_object() {
        &mut tool["function"]
    } else {
        tool
    }
}

pub fn client_name(side: &mut Value) {
    remove_headers(side, &CLIENT_HEADERS);
}

pub fn session_id(side: &mut Value) {
    remove_headers(side, &SESSION_HEADERS);
    for body in bodies(side) {
        take(body, "prompt_cache_key");
    }
}

pub fn system_role(side: &mut Value) {
    for first in bodies(side).filter_map(|body| messages(body).next()) {
        if first["role"] == "developer" {
            first["role"] = json!("system");
        }
    }
}

/// A marker for the whole request stands for one on its last block. That of the system prompt covers the tools.
pub fn cache_markers(side: &mut Value) {
    for body in bodies(side) {
        let last_message = messages(body).rfind(|message| message["output_config"].is_null());
        let last_block = last_message.and_then(|message| list(message, "content").next_back());
        if let Some(marker) = last_block.and_then(|block| take(block, "cache_control")) {
            body["cache_control"] = marker;
        }
        let covering = body["system"][0]["cache_control"].clone();
        if let Some(tool) = list(body, "tools").next_back() {
            take_if(tool, "cache_control", covering);
        }
    }
}

pub fn cache_lifetime(side: &mut Value) {
    each_object(side, &mut |fields| {
        if let Some(marker) = fields.get_mut("cache_control") {
            take_if(marker, "ttl", "1h");
        }
    });
}

pub fn closed_schemas(side: &mut Value) {
    let tools = bodies(side)
        .flat_map(|body| list(body, "tools"))
        .map(function_of);
    for tool in tools.filter(|tool| tool["name"] == "edit" && tool["strict"] != true) {
        each_object(tool, &mut |fields| {
            fields.retain(|name, value| name != "additionalProperties" || *value != false);
        });
    }
}

/// For a limit that has been lowered only as far as the window demands.
pub fn output_room(side: &mut Value) {
    let [window, most] = ["window", "max_output"].map(|name| side[name].as_u64().unwrap_or(0));
    for body in bodies(side) {
        let input_at_most = body.to_string().len() as u64 / 2 + MARGIN_TOKENS;
        for name in OUTPUT_LIMITS {
            let fills_window = |limit| limit <= most && limit + input_at_most >= window;
            if body[name].as_u64().is_some_and(fills_window) {
                body[name] = json!("what the window leaves");
            }
        }
    }
}

pub fn idle_beta(side: &mut Value) {
    for request in list(side, "requests") {
        if request["body"]["thinking"]["type"] != "enabled" {
            take_if(
                &mut request["headers"],
                "anthropic-beta",
                THINKING_BETWEEN_CALLS,
            );
        }
    }
}
