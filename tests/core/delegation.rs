//! Child agents.

use crate::support::*;

const TOOLS: &str = "--tools=bash,read,delegate";

fn delegating(when: &str, tasks: &[Value]) -> Value {
    let calls: Value = tasks
        .iter()
        .map(|task| json!({"name": "delegate", "args": task}))
        .collect();
    json!({"when": when, "calls": calls})
}

fn on(when: &str, mut reply: Value) -> Value {
    reply["when"] = when.into();
    reply
}

/// Each reply costs one cent.
fn priced(rules: Value, default: Value) -> Home {
    let home = Home::new(json!({"rules": rules, "default": default, "usage": {"input": 10_000}}));
    let entry = json!({"name": "m1", "input": 1, "output": 1, "api_key": "$PARENTS_KEY"});
    home.write(
        "../.config/agent/models.yaml",
        json!({"models": [entry]}).to_string(),
    );
    home.with("PARENTS_KEY", "the-parents-own-key")
}

fn child_runs(events: &[Value]) -> Vec<String> {
    let results = named(events, "tool_result");
    results
        .iter()
        .filter_map(|result| result["delegated"]["run_id"].as_str().map(String::from))
        .collect()
}

#[test]
fn children_run_side_by_side_with_a_fresh_history_and_count_in_the_totals() {
    let meet = |own, other| {
        bash(&format!(
            "touch {own}; until [ -e {other} ]; do sleep 0.01; done"
        ))
    };
    let split = delegating(
        "split",
        &[json!({"prompt": "left"}), json!({"prompt": "right"})],
    );
    let home = priced(
        json!([
            split,
            on("left", meet("l", "r")),
            on("right", meet("r", "l"))
        ]),
        json!({"text": "done"}),
    );
    let events = home.converse(
        &[TOOLS, "--run-id=parent", "--append-system-prompt=Be brief."],
        &["split"],
    );
    assert_eq!(
        column(&events, "tool_result", "output"),
        json!(["done", "done"])
    );
    assert_eq!(column(&events, "result", "cost_cents"), json!([6.0]));
    assert_eq!(column(&events, "result", "tokens"), json!([60_000]));

    let first_of_child = &home.received()[1];
    assert!(first_of_child.messages.len() == 1 && first_of_child.system.contains("Be brief."));
    assert_eq!(
        home.requests()[1]["headers"]["authorization"],
        "Bearer the-parents-own-key"
    );
    for child in child_runs(&events) {
        home.agentd(&["replay", "parent"])
            .stdout(contains(format!("agentd replay {child}")));
        home.agentd(&["replay", &child, "--verify"]).success();
    }
}

#[test]
fn children_spend_from_their_parents_budget() {
    let tasks = vec![json!({"prompt": "toil"}); 2];
    let home = priced(json!([delegating("split", &tasks)]), bash("echo {request}"));
    let events = home.converse(&[TOOLS, "--max-cost=5"], &["split"]);
    assert_eq!(column(&events, "exhausted", "resource"), json!(["cost"]));
    assert_eq!(column(&events, "result", "cost_cents"), json!([5.0]));
    assert_eq!(home.received().len(), 5);
}

#[test]
fn a_child_has_no_right_that_its_parent_lacks() {
    let tasks = [
        json!({"prompt": "x", "tools": ["write"]}),
        json!({"prompt": "x", "model": "elsewhere"}),
        json!({"prompt": "scribble"}),
        json!({"prompt": "peek"}),
    ];
    let rules = json!([
        delegating("split", &tasks),
        on("scribble", bash("touch f")),
        on("peek", call("read", json!({"path": "f"})))
    ]);
    let home = priced(rules, Value::Null);
    let events = home.converse(&[TOOLS, "--sandbox=read-only", "--ask=read"], &["split"]);
    let outputs = column(&events, "tool_result", "output");
    for (index, cause) in [
        "no tool \"write\"",
        "must be one of",
        "Permission denied",
        "nobody to ask",
    ]
    .iter()
    .enumerate()
    {
        assert!(
            outputs[index].as_str().unwrap().contains(cause),
            "{outputs}"
        );
    }
}

#[test]
fn the_depth_is_bounded() {
    let home = priced(
        json!([delegating("deeper", &[json!({"prompt": "deeper"})])]),
        Value::Null,
    );
    home.agent(&[TOOLS, "deeper"])
        .success()
        .stdout(contains("Tool delegate not found"));
    assert_eq!(home.received().len(), 8);
}

#[test]
fn a_cancel_ends_the_children_as_cancelled_and_a_kill_leaves_none() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let rules = json!([
            delegating("split", &[json!({"prompt": "toil"})]),
            on("toil", bash("touch started; sleep 1043"))
        ]);
        let home = priced(rules, Value::Null);
        let mut agent = home.session(&[TOOLS]);
        agent.prompt("split");
        home.await_file("started");
        agent.signal(signal);
        if signal == Signal::SIGINT {
            assert_eq!(agent.until("result")["cost_cents"], 2.0);
            let child = home.trace(&child_runs(&agent.seen)[0]);
            assert_eq!(column(&child, "result", "outcome"), json!(["cancelled"]));
        }
        home.await_end_of("sleep 1043");
    }
}

fn after_running(command: &str, task: &str) -> Home {
    let calls = json!([
        {"name": "bash", "args": {"command": command}},
        {"name": "delegate", "args": {"prompt": "toil"}},
    ]);
    let rules = json!([{"when": "split", "calls": calls}, on("toil", bash(task))]);
    priced(rules, json!({"text": "done"}))
}

#[test]
fn a_child_refuses_a_file_that_has_changed_since_its_parent_read_it() {
    for (flag, content) in [
        ("--hooks=./f", r#"{"hooks": {}}"#),
        (
            "--mcp=f",
            r#"{"mcpServers": {"s": {"command": "python3", "args": ["SERVER"]}}}"#,
        ),
        ("--models-file=f", "models: []"),
    ] {
        let server = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/core/mcp_server.py");
        for (command, answer) in [("true", "done"), ("echo >>f", "has changed")] {
            let home = after_running(command, "true");
            home.write("f", content.replace("SERVER", server));
            let events = home.converse(&[TOOLS, flag], &["split"]);
            let told = column(&events, "tool_result", "output")[1].to_string();
            assert!(told.contains(answer), "{flag}: {told}");
        }
    }
}

#[test]
fn a_stop_hook_judges_the_parent_alone() {
    let home = after_running("true", "true");
    let hooks = json!({"hooks": {"Stop": [{"hooks": [{"command": "echo stop >>heard"}]}]}});
    home.write("f", hooks.to_string());
    home.converse(&[TOOLS, "--hooks=f"], &["split"]);
    assert_eq!(home.read("heard"), "stop\n");
}

#[test]
fn a_child_gets_instructions_that_are_too_long_for_a_command_line() {
    let rules = json!([delegating("parent", &[json!({"prompt": "child"})])]);
    let home = priced(rules, json!({"text": "Done."}));
    let instructions = "Be careful. ".repeat(12_000);
    home.write("rules.md", &instructions);
    let events = home.converse(&[TOOLS, "--append-system-prompt=rules.md"], &["parent"]);
    assert_eq!(column(&events, "tool_result", "output"), json!(["Done."]));
    assert!(home.requests()[1].to_string().contains(instructions.trim()));
}
