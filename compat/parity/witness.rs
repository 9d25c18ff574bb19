//! Holds a path's trace against what that path says in pi's own terms.
//!
//! `pi-runner` writes pi's trace, and the shim only relays that of `agent`. So equal traces alone would
//! prove little: pi's session file, and the shim's translated events, must tell the same story.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::allowed;
use super::request::text_of;
use crate::common::json::{items, string};
use crate::trace::content;

/// `messages` are in pi's form.
pub fn check(events: &[Value], messages: &[Value]) -> Result<()> {
    let traced: Value = events.iter().filter_map(of_event).collect();
    let told: Value = messages.iter().filter_map(of_message).collect();
    if let Some(difference) = allowed::judge(traced, told, Vec::new()).difference {
        bail!("the trace (-) is not what it says in pi's terms (+), {difference}");
    }
    let outcomes = events.iter().filter_map(|event| event["outcome"].as_str());
    let turns = messages.split(|message| message["role"] == "user").skip(1);
    for (outcome, turn) in outcomes.zip(turns) {
        let last = turn.iter().rfind(|message| message["role"] == "assistant");
        let stop = last.map_or("aborted", |reply| string(&reply["stopReason"]));
        ensure!(
            bears_out(stop, outcome),
            "a turn is {outcome} in the trace, but in pi's terms it stopped with {stop}"
        );
    }
    Ok(())
}

/// The messages of pi's events, once their deltas are found to add up to them.
pub fn messages_in(events: &[Value]) -> Result<Vec<Value>> {
    let mut streamed = String::new();
    let mut messages = Vec::new();
    for event in events {
        let step = &event["assistantMessageEvent"];
        if step["type"] == "text_delta" {
            streamed += string(&step["delta"]);
        } else if event["type"] == "message_end" {
            let message = &event["message"];
            let text = text_of(&message["content"]);
            let is_whole = message["role"] != "assistant" || text == streamed;
            ensure!(is_whole, "the deltas say {streamed:?}, and not {text:?}");
            streamed.clear();
            messages.push(message.clone());
        }
    }
    Ok(messages)
}

fn bears_out(stop: &str, outcome: &str) -> bool {
    match outcome {
        "completed" => stop == "stop",
        "exhausted" => stop == "length",
        "failed" => stop == "error",
        "yielded" => ["toolUse", "aborted"].contains(&stop),
        // An abort may find pi in a tool, or waiting to retry.
        _ => ["toolUse", "aborted", "error"].contains(&stop),
    }
}

fn prompt(text: &str) -> Value {
    json!({"prompt": content::text_of(&content::parse_prompt(text))})
}

fn reply(content: &Value) -> Value {
    let is_call = |block: &&Value| block["name"].is_string();
    let call = |block: &Value| json!([block["name"], block["arguments"]]);
    let calls: Value = items(content).filter(is_call).map(call).collect();
    let texts = items(content).filter(|block| block["type"] == "text");
    let text: String = texts.map(|block| string(&block["text"])).collect();
    json!({"reply": text, "calls": calls})
}

fn of_event(event: &Value) -> Option<Value> {
    let is_kept = !["error", "cancelled"].contains(&string(&event["stop_reason"]));
    let is_aside = event["summary"] == true || event["probe"] == true;
    match string(&event["type"]) {
        "infer_end" if is_kept && !is_aside => Some(reply(&event["content"])),
        "tool_result" => {
            Some(json!({"result": event["output"], "failed": event["success"] == false}))
        }
        _ if event["custom_type"] == "agent_start" => {
            Some(prompt(string(&event["data"]["prompt"])))
        }
        _ => None,
    }
}

fn of_message(message: &Value) -> Option<Value> {
    let content = &message["content"];
    let is_kept = !["error", "aborted"].contains(&string(&message["stopReason"]));
    match string(&message["role"]) {
        "user" => Some(prompt(&text_of(content))),
        "assistant" if is_kept => Some(reply(content)),
        "toolResult" => Some(json!({"result": text_of(content), "failed": message["isError"]})),
        _ => None,
    }
}
