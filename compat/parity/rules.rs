//! One rule for each row of the table in `MIGRATION.md`, which gives the reasons.

use serde::Deserialize;
use serde_json::{Value, json};

use super::edits::{Rule, each_object, each_text, remove_fields};
use crate::common::json::{items, string};
use crate::mock::received::Received;

pub const RULES: [Rule; 17] = [
    ("set-up", set_up),
    ("compaction", compaction),
    ("call-order", call_order),
    ("trials", trials),
    ("refused-prompt", refused_prompt),
    ("rounding", rounding),
    ("broken-stream", |side| {
        same_if(side, &["the stream broke", "terminated"])
    }),
    ("validation", |side| {
        same_if(side, &["Validation failed for tool"])
    }),
    ("search-errors", search_errors),
    ("write-size", |side| {
        each_text(side, |text| {
            Some(
                text.strip_prefix("Successfully wrote")?
                    .split_once(" to ")?
                    .1
                    .into(),
            )
        })
    }),
    ("image-name", |side| {
        each_text(side, |text| {
            Some(
                text.strip_prefix("Read image file")?
                    .rsplit_once(' ')?
                    .1
                    .into(),
            )
        })
    }),
    ("last-line", last_line),
    ("edit-details", edit_details),
    ("empty-result", empty_result),
    ("summary-frame", |side| {
        each_text(side, |text| {
            Some(text.split_once("\n\n<summary>\n")?.1.into())
        })
    }),
    ("signed-thinking", signed_thinking),
    ("call-ids", call_ids),
];

fn list<'a>(value: &'a mut Value, name: &str) -> impl DoubleEndedIterator<Item = &'a mut Value> {
    value
        .get_mut(name)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

fn keep(value: &mut Value, name: &str, wanted: impl Fn(&Value) -> bool) {
    if let Some(items) = value.get_mut(name).and_then(Value::as_array_mut) {
        items.retain(&wanted);
    }
}

fn messages(side: &mut Value) -> impl Iterator<Item = &mut Value> {
    list(side, "requests").flat_map(|request| list(request, "messages"))
}

/// Texts that begin in any of these ways count as one.
fn same_if(side: &mut Value, beginnings: &[&str]) {
    each_text(side, |text| {
        beginnings
            .iter()
            .any(|start| text.starts_with(start))
            .then(|| beginnings[0].into())
    });
}

fn set_up(side: &mut Value) {
    for event in list(side, "events").filter(|event| event["custom_type"] == "session_start") {
        remove_fields(
            event,
            &[
                "runner",
                "provider",
                "base_url",
                "system_prompt",
                "tools",
                "limits",
            ],
        );
    }
    for origin in list(side, "events").filter_map(|event| event.get_mut("origin")) {
        remove_fields(origin, &["provider"]);
    }
    for request in list(side, "requests") {
        remove_fields(request, &["system"]);
    }
}

/// Both must compact, and from then on both must send the summary first and the same last message.
fn compaction(side: &mut Value) {
    let summaries: Vec<Value> = items(&side["events"])
        .filter(|event| event["custom_type"] == "compaction")
        .map(|event| event["data"]["summary"].clone())
        .collect();
    let Some(summary) = summaries.first().map(string) else {
        return;
    };
    keep(side, "events", |event| {
        event["custom_type"] != "compaction"
            && event["custom_type"] != "configuration"
            && event["summarize"].is_null()
            && event["summary"] != true
    });
    keep(side, "requests", |request| {
        !Received::deserialize(request).is_ok_and(|read| read.asks_for_summary())
    });
    for event in list(side, "events") {
        remove_fields(
            event,
            if event["type"] == "result" {
                &["seq", "tokens", "usage", "cost_cents"]
            } else {
                &["seq"]
            },
        );
    }
    for request in list(side, "requests")
        .filter(|request| string(&request["messages"][0]["text"]).contains(summary))
    {
        let last = items(&request["messages"]).next_back().cloned();
        request["messages"] = json!([summary, last]);
        keep(request, "tools", |tool| tool != "search_history");
    }
}

/// Within one reply, every `tool_call` goes before the results. Each kind keeps its own order.
fn call_order(side: &mut Value) {
    let Some(events) = side.get_mut("events").and_then(Value::as_array_mut) else {
        return;
    };
    let is_of_tool = |event: &Value| string(&event["type"]).starts_with("tool_");
    for of_one_reply in events.chunk_by_mut(|a, b| is_of_tool(a) && is_of_tool(b)) {
        let seqs: Vec<Value> = of_one_reply
            .iter()
            .map(|event| event["seq"].clone())
            .collect();
        of_one_reply.sort_by_key(|event| event["type"] == "tool_result");
        for (event, seq) in of_one_reply.iter_mut().zip(seqs) {
            if !seq.is_null() {
                event["seq"] = seq;
            }
        }
    }
}

/// Leaves out the attempts that follow a refusal, up to the end of that turn, and so what they cost.
fn trials(side: &mut Value) {
    let is_refusal = |event: &Value| event["error"]["kind"] == "rejected";
    let Some(events) = side.get_mut("events").and_then(Value::as_array_mut) else {
        return;
    };
    if !events.iter().any(is_refusal) {
        return;
    }
    let mut is_on_trial = false;
    events.retain(|event| {
        let is_trial = is_on_trial && string(&event["type"]).starts_with("infer_");
        is_on_trial = is_trial || is_refusal(event);
        !is_trial
    });
    for (event, seq) in events
        .iter_mut()
        .filter(|event| event["seq"].is_u64())
        .zip(1..)
    {
        event["seq"] = seq.into();
        if event["type"] == "result" {
            remove_fields(event, &["tokens", "usage", "cost_cents"]);
        }
    }
    let last_message = |request: &Value| items(&request["messages"]).next_back().cloned();
    if let Some(requests) = side["requests"].as_array_mut() {
        requests
            .retain(|request| !Received::deserialize(request).is_ok_and(|read| read.is_probe()));
        requests.dedup_by(|later, earlier| last_message(later) == last_message(earlier));
    }
}

/// Only the request that was refused holds that prompt, or those results.
fn refused_prompt(side: &mut Value) {
    let mut prompt = Value::Null;
    let mut latest_calls = Vec::new();
    let mut refused_prompts = Vec::new();
    let mut refused_calls = Vec::new();
    for event in list(side, "events") {
        if event["custom_type"] == "agent_start" {
            prompt = event["data"]["prompt"].clone();
            latest_calls.clear();
        } else if event["stop_reason"] == "tool_use" {
            latest_calls = items(&event["content"])
                .map(|block| block["id"].clone())
                .collect();
        } else if event["error_kind"] == "rejected" {
            if latest_calls.is_empty() {
                refused_prompts.push(prompt.clone());
            }
            refused_calls.append(&mut latest_calls);
            remove_fields(event, &["withdrawn"]);
        }
    }
    for request in list(side, "requests") {
        let last = items(&request["messages"]).next_back().cloned();
        keep(request, "messages", |message| {
            let is_refused =
                message["role"] == "user" && refused_prompts.contains(&message["text"]);
            !is_refused || Some(message) == last.as_ref()
        });
        let earlier = list(request, "messages")
            .rev()
            .skip_while(|message| message["role"] == "tool");
        for result in earlier.filter(|message| message["role"] == "tool") {
            if refused_calls.contains(&result["answers"]) {
                remove_fields(result, &["text"]);
            }
        }
    }
}

fn rounding(side: &mut Value) {
    each_object(side, &mut |fields| {
        if let Some(cents) = fields.get("cost_cents").and_then(Value::as_f64) {
            fields["cost_cents"] = format!("{cents:.9}").into();
        }
    });
}

fn search_errors(side: &mut Value) {
    each_text(side, |text| {
        let missing = text
            .strip_prefix("[fd error]: Search path '")
            .and_then(|rest| rest.split_once('\''));
        missing
            .map(|(path, _)| format!("Path not found: {path}"))
            .or(text.strip_prefix("rg: ").map(String::from))
    });
}

/// The first and the last line of what is shown may differ, and so the numbers in the notice.
fn last_line(side: &mut Value) {
    each_text(side, |text| {
        let (shown, _) = text
            .rsplit_once("\n\n[Showing lines ")
            .filter(|_| text.ends_with("<saved output>]"))?;
        Some(crate::common::text::tail(shown.trim_end(), 4096).into())
    });
}

fn edit_details(side: &mut Value) {
    remove_fields(side, &["patch"]);
    each_object(side, &mut |fields| {
        if let Some(Value::String(diff)) = fields.get_mut("diff") {
            *diff = diff.replace(['“', '”'], "\"");
        }
    });
}

fn empty_result(side: &mut Value) {
    let placeholders = ["(no output)", "(no tool output)", "(see attached image)"];
    for message in messages(side).filter(|message| {
        message["role"] == "tool" && placeholders.contains(&string(&message["text"]))
    }) {
        remove_fields(message, &["text"]);
    }
}

fn signed_thinking(side: &mut Value) {
    if side["api"] == "messages" {
        for message in messages(side) {
            remove_fields(message, &["thinking"]);
        }
    }
}

/// Each id becomes its call's place in the reply, so that pairing is still compared.
fn call_ids(side: &mut Value) {
    let mut ids = Vec::new();
    for message in messages(side) {
        if message["role"] == "assistant" {
            ids = list(message, "calls").map(|call| call[0].take()).collect();
        } else if let Some(answers) = message.get_mut("answers") {
            *answers = json!(ids.iter().position(|id| id == answers));
        }
    }
}
