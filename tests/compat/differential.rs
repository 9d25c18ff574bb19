//! Sends the same commands to real pi 0.73.1 and to the shim, and compares all that comes back.

use omni_agent::compat::parity::allowed::{self, Scope};
use omni_agent::compat::parity::edits::{Rule, each_object, each_text, remove_fields};

use crate::pi::*;
use crate::support::*;

/// One for each row of the table in `MIGRATION.md` that names the shim.
const RULES: [Rule; 7] = [
    ("refused-prompt", |side| {
        let is_refusal = |event: &Value| event["message"]["errorMessage"] == "400 Bad request";
        if !events(side).iter().any(is_refusal) {
            return;
        }
        let is_refused = |message: &Value| {
            message["text"] == "refused" || message["content"][0]["text"] == "refused"
        };
        let remove_from = |holder: &mut Value| {
            holder["messages"]
                .as_array_mut()
                .unwrap()
                .retain(|message| !is_refused(message))
        };
        let requests = side["requests"].as_array_mut().unwrap();
        requests.retain(|request| request["tools"] != json!([]));
        let is_only_refused = |request: &Value| {
            request["messages"]
                .as_array()
                .unwrap()
                .iter()
                .all(is_refused)
        };
        requests.dedup_by(|later, _| is_only_refused(later));
        requests.iter_mut().skip(1).for_each(remove_from);
        for response in events(side)
            .iter_mut()
            .filter(|event| event["command"] == "get_messages")
        {
            remove_from(&mut response["data"]);
        }
    }),
    ("newer-protocol", |side| {
        events(side)
            .retain(|event| !["agent_settled", "bash_execution_update"].contains(&name(event)));
        for event in events(side) {
            if event["type"] == "agent_end" || event["data"].get("disposition").is_some() {
                event
                    .as_object_mut()
                    .unwrap()
                    .retain(|key, _| key != "willRetry" && key != "data");
            }
        }
    }),
    ("snapshots", |side| {
        for event in events(side).iter_mut().filter(|event| {
            name(event) != "message_end"
                && event["message"]["role"] == "assistant"
                && name(event) != "turn_end"
        }) {
            for place in ["/message", "/assistantMessageEvent/partial"] {
                if let Some(partial) = event.pointer_mut(place) {
                    remove_fields(
                        partial,
                        &[
                            "content",
                            "usage",
                            "stopReason",
                            "responseId",
                            "errorMessage",
                        ],
                    )
                }
            }
        }
    }),
    ("empty-deltas", |side| {
        events(side).retain(|event| event["assistantMessageEvent"]["delta"] != "")
    }),
    ("bad-lines", |side| {
        each_text(side, |text| {
            text.starts_with("Failed to parse command: ")
                .then(String::new)
        });
        for event in events(side)
            .iter_mut()
            .filter(|event| event["error"] == "Unknown command: teleport")
        {
            remove_fields(event, &["id"]);
        }
    }),
    ("tool-order", |side| {
        let both_ends =
            |a: &Value, b: &Value| name(a) == "tool_execution_end" && name(b) == name(a);
        for ends in events(side).chunk_by_mut(both_ends) {
            ends.sort_by_key(|end| end["toolCallId"].to_string());
        }
    }),
    ("compaction", |side| {
        if events(side)
            .iter()
            .any(|event| name(event) == "compaction_end")
        {
            side["requests"]
                .as_array_mut()
                .unwrap()
                .retain(|request| request["asks_for_summary"] == false);
            for request in side["requests"].as_array_mut().unwrap() {
                request["tools"]
                    .as_array_mut()
                    .unwrap()
                    .retain(|tool| tool != "search_history");
            }
            each_text(side, |text| {
                Some(text.split_once("\n\n<user_message>")?.0.into())
            });
            remove_fields(side, &["tokensBefore"]);
            for event in events(side)
                .iter_mut()
                .filter(|event| event["command"] == "get_session_stats")
            {
                event["data"] = event["data"]["contextUsage"].take();
            }
        }
    }),
];

fn events(side: &mut Value) -> &mut Vec<Value> {
    side["events"].as_array_mut().unwrap()
}

fn has_come(event: &Value, awaited: &str) -> bool {
    event["type"] == awaited
        || event["assistantMessageEvent"]["type"] == awaited
        || (awaited == "output" && event["partialResult"]["content"][0].is_object())
}

fn converse(conversation: &Value, program: &str) -> Value {
    let mut script = conversation.get("model").cloned().unwrap_or(json!({}));
    script["usage"] = json!({"input": 1024, "output": 128, "cache_read": 512});
    let home = pi_home(script);
    home.write("a.txt", "one\ntwo\n");
    home.write(
        "../.pi/agent/prompts/greet.md",
        "---\ndescription: Greets\n---\nGreet $1, then $@ and ${@:2}; $5 stays empty.",
    );
    home.write(
        "../.pi/agent/skills/deploy/SKILL.md",
        "---\nname: deploy\ndescription: Ships it\n---\nRun the script.\n",
    );

    let mut pi = rpc(&home, program, &[]);
    for step in conversation["commands"].as_array().unwrap() {
        let mut command = step.clone();
        let until = command.as_object_mut().unwrap().shift_remove("until");
        let found = |pointer: &str| {
            pi.seen
                .iter()
                .find_map(|event| event.pointer(pointer))
                .cloned()
                .unwrap_or_default()
                .to_string()
        };
        let line = command
            .to_string()
            .replace("\"LAST_ENTRY\"", &found("/data/messages/1/entryId"))
            .replace("\"FIRST_FILE\"", &found("/data/sessionFile"));
        match (step["raw"].as_str(), step["touch"].as_str()) {
            (Some(raw), _) => pi.write(format!("{raw}\n")),
            (_, Some(file)) => drop(home.write(file, "")),
            _ if step["type"].is_string() => pi.write(line + "\n"),
            _ => {}
        }
        match until
            .as_ref()
            .and_then(Value::as_str)
            .unwrap_or(if step["type"] == "prompt" {
                "agent_end"
            } else {
                "response"
            }) {
            "file" => home.await_file("started"),
            awaited => while !has_come(&pi.next().unwrap(), awaited) {},
        }
    }
    assert_eq!(pi.close(), Some(0));

    let requests: Vec<_> = home
        .received()
        .into_iter()
        .map(
            |received| json!({"model": received.model, "asks_for_summary": received.asks_for_summary(), "tools": received.tools, "messages": received.messages}),
        )
        .collect();
    let settings: Value = home.read("../.pi/agent/settings.json").parse().unwrap();
    let mut side = json!({"events": pi.seen, "requests": requests, "settings": settings});
    each_object(&mut side, &mut |fields| {
        for name in [
            "timestamp",
            "sessionId",
            "sessionFile",
            "entryId",
            "firstKeptEntryId",
            "baseUrl",
        ] {
            if let Some(value) = fields.get_mut(name) {
                *value = json!("<varies>");
            }
        }
    });
    each_text(&mut side, |text| {
        Some(text.replace(home.root.to_str().unwrap(), "<scratch>"))
    });
    side
}

#[test]
#[ignore = "needs real pi"]
fn the_shim_answers_as_real_pi_does_but_for_the_table() {
    let conversations: Vec<Value> = omni_agent::common::document::parse_yaml(
        include_str!("differential.yaml"),
        "differential.yaml",
    )
    .unwrap();
    let mut differences = String::new();
    let mut used = Vec::new();
    for conversation in &conversations {
        let judgement = allowed::judge(
            converse(conversation, SHIM),
            converse(conversation, &real(OLD)),
            RULES.into(),
        );
        differences.extend(
            judgement
                .difference
                .map(|diff| format!("\n{}: shim (-), pi (+), {diff}\n", conversation["name"])),
        );
        used.extend(judgement.used);
    }
    assert!(differences.is_empty(), "{differences}");
    used.sort_unstable();
    used.dedup();
    let mut rows = allowed::rows(Scope::Rpc(OLD));
    rows.sort_unstable();
    assert_eq!(
        used, rows,
        "each row of the table is needed, and each rule has its row"
    );
}
