//! Sends the same commands to real pi and to the shim, and compares all that comes back.

use omni_agent::compat::parity::allowed::{self, Scope};
use omni_agent::compat::parity::edits::{each_object, each_text, keep, take};

use crate::differential_rules::RULES;
use crate::pi::*;
use crate::support::*;

const VARYING: [&str; 9] = [
    "timestamp",
    "durationMs",
    "wall_time_seconds",
    "sessionId",
    "sessionFile",
    "entryId",
    "firstKeptEntryId",
    "baseUrl",
    "entry",
];

#[derive(Clone, Copy)]
struct Pairing {
    version: &'static str,
    has_extension: bool,
}

fn has_come(event: &Value, awaited: &str) -> bool {
    event["type"] == awaited
        || event["assistantMessageEvent"]["type"] == awaited
        || (awaited == "output" && event["partialResult"]["content"][0].is_object())
}

fn home_for(conversation: &Value, pairing: Pairing) -> Home {
    let mut script = conversation.get("model").cloned().unwrap_or(json!({}));
    script["usage"] = json!({"input": 1024, "output": 128, "cache_read": 512});
    let home = pi_home(script)
        .with("PI_SHIM_DIALECT", pairing.version)
        .with("PI_COMMAND", &real(NEW));
    home.write("a.txt", "one\ntwo\n");
    home.write(
        "../.pi/agent/prompts/greet.md",
        "---\ndescription: Greets\n---\nGreet $1, then $@ and ${@:2}; $5 stays empty.",
    );
    home.write(
        "../.pi/agent/skills/deploy/SKILL.md",
        "---\nname: deploy\ndescription: Ships it\n---\nRun the script.\n",
    );
    if pairing.has_extension {
        home.write(
            "../.pi/agent/extensions/idle.ts",
            "export default () => {};",
        );
    }
    if let Some(settings) = conversation.get("project_settings") {
        home.write(".pi/settings.json", settings.to_string());
        home.write(
            "../.pi/agent/trust.json",
            json!({home.work.to_str().unwrap(): true}).to_string(),
        );
    }
    home
}

fn take_step(step: &Value, pi: &mut Process, home: &Home, pairing: Pairing) {
    let mut command = step.clone();
    let until = take(&mut command, "until");
    let usual = if step["type"] == "prompt" {
        "agent_end"
    } else {
        "response"
    };
    let awaited = until.as_ref().and_then(Value::as_str).unwrap_or(usual);
    let ends_run = take(&mut command, "ends_run").is_some() || awaited == "agent_end";
    let found = |pointer: &str| {
        let value = pi.seen.iter().find_map(|event| event.pointer(pointer));
        value.cloned().unwrap_or_default().to_string()
    };
    let line = command
        .to_string()
        .replace("\"LAST_ENTRY\"", &found("/data/messages/1/entryId"))
        .replace("\"FIRST_FILE\"", &found("/data/sessionFile"));
    let start = pi.seen.len();
    match (step["raw"].as_str(), step["touch"].as_str()) {
        (Some(raw), _) => pi.write(format!("{raw}\n")),
        (_, Some(file)) => drop(home.write(file, "")),
        _ if step["type"].is_string() => pi.write(line + "\n"),
        _ => {}
    }
    match awaited {
        "file" => home.await_file("started"),
        awaited => while !has_come(&pi.next().unwrap(), awaited) {},
    }
    if ends_run && pairing.version == NEW && named(&pi.seen[start..], "agent_settled").is_empty() {
        pi.until("agent_settled");
    }
}

fn converse(conversation: &Value, program: &str, pairing: Pairing) -> Value {
    let home = home_for(conversation, pairing);
    let mut pi = rpc(&home, program, &[]);
    for step in conversation["commands"].as_array().unwrap() {
        take_step(step, &mut pi, &home, pairing);
    }
    assert_eq!(pi.close(), Some(0));

    // The parity suite compares requests whole.
    let mut requests = Vec::new();
    for received in home.received() {
        requests.push(json!({
            "model": received.model,
            "asks_for_summary": received.asks_for_summary(),
            "tools": received.tools,
            "messages": received.messages,
        }));
    }
    let settings: Value = home.read("../.pi/agent/settings.json").parse().unwrap();
    let mut side = json!({"events": pi.seen, "requests": requests, "settings": settings});
    each_object(&mut side, &mut |fields| {
        for (_, value) in fields
            .iter_mut()
            .filter(|(name, _)| VARYING.contains(&&***name))
        {
            *value = json!({"type": value["type"]});
        }
    });
    let saved_output = regex::Regex::new(r"(pi|agent)-bash-\w+\.log").unwrap();
    each_text(&mut side, |text| {
        let text = text.replace(home.root.to_str().unwrap(), "<scratch>");
        Some(saved_output.replace_all(&text, "<saved output>").into())
    });
    // How many there are depends on how the output falls into reads.
    if conversation["ignores_updates"] == true {
        keep(&mut side, "events", |event| {
            name(event) != "tool_execution_update"
        });
    }
    side
}

fn compare(pairing: Pairing, scope: Scope) {
    let yaml = include_str!("differential.yaml");
    let conversations: Vec<Value> = omni_agent::common::document::parse_yaml(yaml, "").unwrap();
    let mut rows = allowed::rows(scope);
    let rules: Vec<_> = RULES
        .into_iter()
        .filter(|(id, _)| rows.contains(id))
        .collect();
    let mut differences = String::new();
    let applies = |one: &&Value| {
        one.get("only_on")
            .is_none_or(|only| only == pairing.version)
    };
    for conversation in conversations.iter().filter(applies) {
        let ours = converse(conversation, SHIM, pairing);
        let theirs = converse(conversation, &real(pairing.version), pairing);
        let judgement = allowed::judge(ours, theirs, rules.clone());
        if let Some(diff) = judgement.difference {
            differences += &format!("\n{}: shim (-), pi (+), {diff}\n", conversation["name"]);
        }
        rows.retain(|row| !judgement.used.contains(row));
    }
    assert!(differences.is_empty(), "{differences}");
    assert!(rows.is_empty(), "nothing needs the rows {rows:?}");
}

#[test]
#[ignore = "needs real pi"]
fn the_shim_answers_as_the_older_pi_does_but_for_the_table() {
    let pairing = Pairing {
        version: OLD,
        has_extension: false,
    };
    compare(pairing, Scope::Rpc(OLD));
}

#[test]
#[ignore = "needs real pi"]
fn the_shim_answers_as_the_newer_pi_does_but_for_the_table() {
    let pairing = Pairing {
        version: NEW,
        has_extension: false,
    };
    compare(pairing, Scope::Rpc(NEW));
}

#[test]
#[ignore = "needs real pi"]
fn the_host_answers_as_pi_does_but_for_the_table() {
    let pairing = Pairing {
        version: NEW,
        has_extension: true,
    };
    compare(pairing, Scope::Host);
}
