//! One rule for each row of the table in `MIGRATION.md` that names the shim or the host.

use omni_agent::compat::parity::edits::{
    Rule, each_object, each_text, keep, list, remove_fields, take,
};

use crate::support::*;

pub const RULES: [Rule; 12] = [
    ("own-code", own_code),
    ("refused-prompt", refused_prompt),
    ("error-words", error_words),
    ("cut-copy", cut_copy),
    ("snapshots", snapshots),
    ("empty-deltas", empty_deltas),
    ("bad-lines", bad_lines),
    ("tool-order", tool_order),
    ("call-order", call_order),
    ("compaction", compaction),
    ("unsaved-choices", unsaved_choices),
    ("failed-attempts", failed_attempts),
];

fn has_event(side: &Value, is_it: impl Fn(&Value) -> bool) -> bool {
    side["events"].as_array().unwrap().iter().any(is_it)
}

/// Without the system messages, a count is of the others.
fn own_code(side: &mut Value) {
    let mut system_messages = 0;
    for event in list(side, "events") {
        let is_system = name(event) == "message_end" && event["message"]["role"] == "system";
        system_messages += u64::from(is_system);
        for place in ["/data/messageCount", "/data/totalMessages"] {
            if let Some(count) = event.pointer_mut(place) {
                *count = json!(count.as_u64().unwrap() - system_messages);
            }
        }
    }
    keep(side, "events", |event| event["message"]["role"] != "system");
    each_object(side, &mut |fields| {
        if let Some(Value::Array(messages)) = fields.get_mut("messages") {
            messages.retain(|message| message["role"] != "system");
        }
        if let Some(Value::Array(commands)) = fields.get_mut("commands") {
            commands.retain(|command| command["sourceInfo"]["source"] != "builtin");
        }
    });
}

fn refused_prompt(side: &mut Value) {
    let is_refused = |message: &Value| {
        message["text"] == "refused" || message["content"][0]["text"] == "refused"
    };
    if !has_event(side, |event| is_refused(&event["message"])) {
        return;
    }
    keep(side, "requests", |request| request["tools"] != json!([]));
    let requests = side["requests"].as_array_mut().unwrap();
    requests.dedup_by(|later, _| later["messages"].as_array().unwrap().iter().all(is_refused));
    for request in requests.iter_mut().skip(1) {
        keep(request, "messages", |message| !is_refused(message));
    }
    for response in list(side, "events").filter(|event| event["command"] == "get_messages") {
        keep(&mut response["data"], "messages", |message| {
            !is_refused(message)
        });
    }
}

fn error_words(side: &mut Value) {
    each_text(side, |text| {
        if text == "This operation was aborted" || text.starts_with("Request was aborted") {
            return Some("aborted".into());
        }
        let (status, body) = text.split_once(": ")?;
        let body: Value = status.parse::<u16>().ok().and(body.parse().ok())?;
        Some(format!("{status} {}", body["message"].as_str()?))
    });
}

fn cut_copy(side: &mut Value) {
    remove_fields(side, &["truncation"]);
}

fn snapshots(side: &mut Value) {
    for event in list(side, "events") {
        let is_start = name(event) == "message_start" && event["message"]["role"] == "assistant";
        if !is_start && name(event) != "message_update" {
            continue;
        }
        take(event, "usage");
        for place in ["/message", "/assistantMessageEvent/partial"] {
            if let Some(partial) = event.pointer_mut(place) {
                for name in [
                    "content",
                    "usage",
                    "stopReason",
                    "responseId",
                    "errorMessage",
                ] {
                    take(partial, name);
                }
            }
        }
    }
}

fn empty_deltas(side: &mut Value) {
    keep(side, "events", |event| {
        event["assistantMessageEvent"]["delta"] != ""
    });
}

fn bad_lines(side: &mut Value) {
    each_text(side, |text| {
        text.starts_with("Failed to parse command: ")
            .then(String::new)
    });
    for event in list(side, "events") {
        if event["error"] == "Unknown command: teleport" {
            take(event, "id");
        }
    }
}

fn tool_order(side: &mut Value) {
    let both_ends = |a: &Value, b: &Value| name(a) == "tool_execution_end" && name(b) == name(a);
    for ends in side["events"]
        .as_array_mut()
        .unwrap()
        .chunk_by_mut(both_ends)
    {
        ends.sort_by_key(|end| end["toolCallId"].to_string());
    }
}

/// Each call's own events keep their order.
fn call_order(side: &mut Value) {
    let call_of = |event: &Value| {
        let id = event["toolCallId"].as_str();
        id.or(event["message"]["toolCallId"].as_str())
            .map(String::from)
    };
    let both = |a: &Value, b: &Value| call_of(a).and(call_of(b)).is_some();
    for of_one_reply in side["events"].as_array_mut().unwrap().chunk_by_mut(both) {
        of_one_reply.sort_by_key(call_of);
    }
}

fn compaction(side: &mut Value) {
    if !has_event(side, |event| name(event) == "compaction_end") {
        return;
    }
    keep(side, "requests", |request| {
        request["asks_for_summary"] == false
    });
    each_text(side, |text| {
        Some(text.split_once("\n\n<user_message>")?.0.into())
    });
    remove_fields(side, &["tokensBefore", "estimatedTokensAfter"]);
    each_object(side, &mut |fields| {
        if fields.contains_key("summary") {
            fields.remove("usage");
        }
    });
    for event in list(side, "events").filter(|event| event["command"] == "get_session_stats") {
        event["data"] = event["data"]["contextUsage"].take();
    }
}

fn unsaved_choices(side: &mut Value) {
    for name in ["defaultProvider", "defaultModel", "defaultThinkingLevel"] {
        take(&mut side["settings"], name);
    }
}

fn failed_attempts(side: &mut Value) {
    keep(side, "events", |event| {
        event["entry"]["type"] != "context_edit"
    });
}
