//! `replay --verify`: it follows what a runner decided, and catches what was changed afterwards.

use omni_agent::trace::verify::verify;

use crate::support::*;

const STORED: &str = include_str!("fixtures/trace-1.jsonl");

fn text_of(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

#[test]
fn the_first_difference_is_named() {
    let home = Home::replying(json!([bash("echo made")]));
    home.converse(&["--run-id", "r"], &["one", "two"]);
    let trace = home.read("../state/runs/r/events.jsonl");
    home.agentd(&["replay", "r", "--verify"])
        .success()
        .stdout(contains("verified 2 turns"));
    let rows: Vec<&str> = trace.split_inclusive('\n').collect();
    let replace = |old, new| trace.replace(old, new);
    for (tampered, named) in [
        (
            replace(r#""prompt":"two""#, r#""prompt":"too""#),
            "seq 12: infer_start.digest",
        ),
        (
            replace(r#""output":""#, r#""output":"not "#),
            "seq 7: infer_start.digest",
        ),
        (
            replace(r#"args":{"command":"echo"#, r#"args":{"command":"rm"#),
            "seq 5: tool_call.tool_args",
        ),
        (
            replace(r#""response":"echo: two","#, r#""response":"no","#),
            "seq 15: result.response",
        ),
        (
            replace("You are an agent", "You are a cat"),
            "seq 3: infer_start.digest",
        ),
        (
            replace(r#"iterations":200"#, r#"iterations":1"#),
            "seq 7: the model is called although",
        ),
        (
            replace(r#""runner":"agent""#, r#""runner":"other""#),
            "nothing was verified",
        ),
        (
            [&rows[..4], &rows[5..]].concat().concat(),
            "seq 5: the event is missing",
        ),
        (
            [&rows[..10], &rows[15..]].concat().concat(),
            "seq 11: the event is missing",
        ),
    ] {
        home.write("tampered.jsonl", tampered);
        home.agentd(&["replay", "tampered.jsonl", "--verify"])
            .code(1)
            .stderr(contains(named));
    }
}

#[test]
fn a_trace_in_other_words_and_with_other_constants_verifies() {
    let home = Home::new(json!({}));
    let mut trace = STORED.to_owned();
    for (old, new) in [
        ("the turn was cancelled", "stopped on request"),
        ("the turn's output budget ran out", "too long a reply"),
        ("the runner stopped in the middle of this turn", "died"),
        (r#""delay_ms":1000,"error""#, r#""delay_ms":250,"error""#),
        (r#""max_bytes":2560"#, r#""max_bytes":9999"#),
        (r#""tokens_before":588"#, r#""tokens_before":600"#),
    ] {
        assert!(trace.contains(old), "{old}");
        trace = trace.replace(old, new);
    }
    home.write("t.jsonl", trace);
    home.agentd(&["replay", "t.jsonl", "--verify"])
        .success()
        .stdout(contains("verified 6 turns"));
}

/// Each way to change one string, number or flag inside the value, with the path to it.
fn single_changes(value: &Value) -> Vec<(String, Value)> {
    let inner: Vec<(String, &Value)> = match value {
        Value::Null => Vec::new(),
        Value::Bool(flag) => return vec![(String::new(), json!(!flag))],
        Value::Number(number) => return vec![(String::new(), json!(number.as_u64().unwrap() + 1))],
        Value::String(text) => return vec![(String::new(), json!(format!("x{text}")))],
        Value::Array(items) => (0..).map(|index| format!("/{index}")).zip(items).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| (format!("/{key}"), value))
            .collect(),
    };
    let mut changes = Vec::new();
    for (step, inner) in inner {
        for (path, changed) in single_changes(inner) {
            let mut whole = value.clone();
            *whole.pointer_mut(&step).unwrap() = changed;
            changes.push((format!("{step}{path}"), whole));
        }
    }
    changes
}

#[test]
fn any_change_to_what_was_said_done_or_counted_is_caught() {
    // Decisions, times and labels, which nothing else in a trace determines. An unknown name of a
    // kind or a reason is passed over on purpose.
    const FREE: [&str; 11] = [
        "/duration_ms",
        "/delay_ms",
        "/max_bytes",
        "/tokens_before",
        "/origin/",
        "/response_id",
        "/signature",
        "/stop_reason",
        "/error/kind",
        "/content/0/type",
        "/outcome",
    ];
    let home = Home::new(json!({}));
    let events = lines(STORED);
    let mut missed = Vec::new();
    let mut tried = 0;
    for (index, event) in events
        .iter()
        .enumerate()
        .filter(|(_, event)| event["turn"].is_u64())
    {
        for (path, changed) in single_changes(event) {
            let mut tampered = events.clone();
            tampered[index] = changed;
            tried += 1;
            let passes = verify(&home.write("t.jsonl", text_of(&tampered))).is_ok();
            if passes && !FREE.iter().any(|free| path.contains(free)) {
                missed.push(format!("seq {} {}{path}", event["seq"], name(event)));
            }
        }
    }
    assert!(tried > 500);
    // Three read as a later release's names. The last is said once, and by the provider.
    let unknowable = [
        "seq 21 steering/message",
        "seq 27 tool_call/type",
        "seq 46 exhausted/resource",
        "seq 35 infer_end/error/message",
    ];
    missed.retain(|change| !unknowable.contains(&change.as_str()));
    assert_eq!(missed, [""; 0]);
}

#[test]
fn values_from_a_later_release_are_passed_over_by_every_reader() {
    let home = Home::new(json!({}));
    let mut events = lines(STORED);
    for event in &mut events {
        match name(event) {
            "steering" => event["message"] = json!("pause"),
            "exhausted" => event["resource"] = json!("patience"),
            "result" if event["outcome"] == "cancelled" => event["outcome"] = json!("paused"),
            _ => {}
        }
    }
    events.push(json!({
        "type": "custom",
        "custom_type": "message",
        "data": {"role": "narrator", "content": 7},
        "timestamp": "2027-01-03T00:00:00Z",
        "seq": events.len() + 1,
    }));
    home.write("t.jsonl", text_of(&events));
    for command in [
        "status",
        "logs",
        "replay",
        "debug",
        "replay --verify",
        "replay --html p.html",
    ] {
        home.shell(&format!("agentd {command} t.jsonl"))
            .success()
            .stdout(contains("damaged").not());
    }
    home.agent(&["--trace", "t.jsonl", "next"])
        .success()
        .stdout("echo: next\n");
}

#[test]
fn attempts_past_the_limit_on_retries_are_caught() {
    let home = Home::new(json!({"default": {"status": 500}}));
    let events = home.converse(&["--retries=2", "--retry-delay=0"], &["go"]);
    assert_eq!(names(&events[2..5]), "infer_start infer_end retry");
    let more_retries = [&events[..5], &events[2..]].concat();
    let no_retries: Vec<Value> = events
        .iter()
        .filter(|event| name(event) != "retry")
        .cloned()
        .collect();
    for (mut tampered, cause) in [
        (more_retries, "retry.attempt"),
        (no_retries, "with no retry"),
    ] {
        for (event, seq) in tampered.iter_mut().zip(1..) {
            event["seq"] = json!(seq);
        }
        home.write("t.jsonl", text_of(&tampered));
        home.agentd(&["replay", "t.jsonl", "--verify"])
            .code(1)
            .stderr(contains(cause));
    }
}
