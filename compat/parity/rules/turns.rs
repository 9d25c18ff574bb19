//! Rules for how a turn goes: its events, and which requests it makes.

use serde_json::{Value, json};

use crate::common::json::{items, string};
use crate::compat::parity::edits::{each_object, each_text, keep, list, take};
use crate::compat::parity::request::{bodies, each_result, list_name, messages, text_of};
use crate::mock::received::Received;

const UNREVEALED: [&str; 6] = [
    "runner",
    "provider",
    "base_url",
    "system_prompt",
    "tools",
    "limits",
];

pub fn set_up(side: &mut Value) {
    for event in list(side, "events") {
        if event["custom_type"] == "session_start" {
            for name in UNREVEALED {
                take(&mut event["data"], name);
            }
        }
        if let Some(origin) = event.get_mut("origin") {
            take(origin, "provider");
        }
    }
}

/// After some events have been left out, the others' numbers and the turns' totals no longer fit.
fn renumber(side: &mut Value) {
    let numbered = list(side, "events").filter(|event| event["seq"].is_u64());
    for (event, seq) in numbered.zip(1..) {
        event["seq"] = seq.into();
        if event["type"] == "result" {
            for total in ["tokens", "usage", "cost_cents"] {
                take(event, total);
            }
        }
    }
}

/// Both must compact, and from then on both must send the summary and the same messages after it.
pub fn compaction(side: &mut Value) {
    let is_compaction = |event: &&Value| event["custom_type"] == "compaction";
    let Some(first) = items(&side["events"]).find(is_compaction) else {
        return;
    };
    let summary = string(&first["data"]["summary"]);
    // pi may add a second summary, of the turn that it has cut.
    let summary = summary.lines().next().unwrap_or_default().to_owned();
    keep(side, "events", |event| {
        let is_about_it = ["compaction", "configuration"].contains(&string(&event["custom_type"]));
        !is_about_it && event["summarize"].is_null() && event["summary"] != true
    });
    renumber(side);
    keep(side, "requests", |request| {
        !Received::read(&request["body"]).asks_for_summary()
    });
    for body in bodies(side) {
        if let Some(opening) = messages(body).find(|message| message["role"] == "user") {
            each_text(opening, |text| {
                text.contains(&summary).then(|| summary.clone())
            });
        }
    }
}

pub fn history_search(side: &mut Value) {
    for body in bodies(side) {
        keep(body, "tools", |tool| {
            tool.get("function").unwrap_or(tool)["name"] != "search_history"
        });
    }
}

/// Within one reply, every `tool_call` goes before the results. Each kind keeps its own order.
pub fn call_order(side: &mut Value) {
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
pub fn trials(side: &mut Value) {
    let is_refusal = |event: &Value| event["error"]["kind"] == "rejected";
    if !items(&side["events"]).any(is_refusal) {
        return;
    }
    // Each `infer_start` stands for the next request.
    let mut are_trials = Vec::new();
    let mut is_on_trial = false;
    keep(side, "events", |event| {
        let is_trial = is_on_trial && string(&event["type"]).starts_with("infer_");
        is_on_trial = is_trial || is_refusal(event);
        if event["type"] == "infer_start" {
            are_trials.push(is_trial);
        }
        !is_trial
    });
    renumber(side);
    let mut are_trials = are_trials.into_iter();
    keep(side, "requests", |_| are_trials.next() != Some(true));
}

/// Only the request that was refused holds that prompt, or those results.
pub fn refused_prompt(side: &mut Value) {
    let (prompts, calls) = take_refusals(side);
    for body in bodies(side) {
        let name = list_name(body);
        let mut remaining = messages(body).count();
        keep(body, name, |message| {
            remaining -= 1;
            let is_refused =
                message["role"] == "user" && prompts.contains(&text_of(&message["content"]));
            !is_refused || remaining == 0
        });
        let mut is_among_latest = true;
        for message in messages(body).rev() {
            let mut has_result = false;
            each_result(message, |result, id, field| {
                has_result = true;
                if !is_among_latest && calls.contains(&id) {
                    result[field] = json!("refused");
                }
            });
            is_among_latest &= has_result;
        }
    }
}

/// The prompts that were refused, and the ids of the calls whose results were.
fn take_refusals(side: &mut Value) -> (Vec<String>, Vec<Value>) {
    let mut prompt = String::new();
    let mut latest_calls = Vec::new();
    let mut prompts = Vec::new();
    let mut calls = Vec::new();
    for event in list(side, "events") {
        if event["custom_type"] == "agent_start" {
            prompt = string(&event["data"]["prompt"]).into();
            latest_calls.clear();
        } else if event["stop_reason"] == "tool_use" {
            let blocks = items(&event["content"]);
            latest_calls = blocks.map(|block| block["id"].clone()).collect();
        } else if event["error_kind"] == "rejected" {
            if latest_calls.is_empty() {
                prompts.push(prompt.clone());
            }
            calls.append(&mut latest_calls);
            take(event, "withdrawn");
        }
    }
    (prompts, calls)
}

pub fn raw_reasons(side: &mut Value) {
    for event in list(side, "events") {
        take(event, "reported");
    }
}

pub fn rounding(side: &mut Value) {
    each_object(side, &mut |fields| {
        if let Some(cents) = fields.get("cost_cents").and_then(Value::as_f64) {
            fields["cost_cents"] = format!("{cents:.9}").into();
        }
    });
}
