//! The trace on disk: privacy, locking, resuming and repair.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn a_trace_is_recorded_by_default_and_private() {
    let home = Home::new(json!({}));
    let events = home.converse(&[], &["hi"]);
    let id = events[0]["data"]["run_id"].as_str().unwrap();
    assert_eq!(home.trace(id), events);
    let trace = home.root.join("state/runs").join(id).join("events.jsonl");
    assert!(
        trace
            .ancestors()
            .take(4)
            .all(|path| path.metadata().unwrap().permissions().mode() & 0o077 == 0)
    );

    home.converse(&["--no-trace"], &["hi"]);
    assert_eq!(home.root.join("state/runs").read_dir().unwrap().count(), 1);
}

#[test]
fn a_trace_has_one_writer_and_is_continued_by_the_next() {
    let home = Home::new(json!({"usage": {"input": 10, "output": 1}}));
    let mut first = home.session(&["--run-id", "r"]);
    first.ask("one");
    home.agent(&["--run-id", "r", "two"])
        .code(2)
        .stderr(contains("is locked"));
    first.close();
    let events = home.converse(&["--trace", "../state/runs/r/events.jsonl"], &["two"]);
    assert_eq!(texts(&home.last_received()), ["one", "echo: one", "two"]);
    let result = named(&events, "result")[0];
    assert_eq!(
        [&result["turn"], &result["seq"], &result["tokens"]],
        [2, 13, 22]
    );
}

#[test]
fn a_killed_turn_is_closed_as_crashed_and_its_tool_is_not_rerun() {
    let home = Home::replying(json!([bash(
        "echo ran >>log; sleep 1005 & timeout 1000 sh -c 'touch started; sleep 1005'; :"
    )]));
    let mut agent = home.session(&["--run-id", "r"]);
    agent.prompt("one");
    home.await_file("started");
    agent.signal(Signal::SIGKILL);
    home.await_end_of("");
    let events = home.converse(&["--run-id", "r"], &["two"]);
    assert!(names(&events).starts_with("session_start tool_result agent_error result agent_start"));
    assert_eq!(
        column(&events, "result", "outcome"),
        json!(["crashed", "completed"])
    );
    assert!(texts(&home.last_received())[2].contains("outcome unknown"));
}

#[test]
fn every_prefix_of_a_trace_resumes_with_a_valid_request() {
    let both = json!({"text": "é😀", "calls": [{"name": "ls"}, {"name": "nothing"}]});
    let home = Home::replying(
        json!([both, {"status": 500}, {"text": "a"}, {"text": "b"}, {"text": "summary"}]),
    );
    let flags = [
        "--tools=ls",
        "--system-prompt=s",
        "--retry-delay=0",
        "--trace",
        "whole.jsonl",
    ];
    home.converse(&flags, &["one", "two"]);
    home.converse(&[&flags[..], &["--compact"]].concat(), &[]);
    let whole = std::fs::read(home.work.join("whole.jsonl")).unwrap();
    for cut in cuts(&whole) {
        home.write("cut.jsonl", &whole[..cut]);
        let resumed = home.converse(&["--trace", "cut.jsonl"], &["next"]);
        assert_eq!(
            column(&resumed, "agent_complete", "response"),
            json!(["echo: next"]),
            "cut at {cut}"
        );
        let kept = whole[..(cut + 1).min(whole.len())]
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |at| at + 1);
        assert_eq!(
            resumed[0]["data"]["repaired_bytes"].as_u64().unwrap_or(0),
            cut.saturating_sub(kept) as u64
        );
        assert!(
            home.read("cut.jsonl")
                .as_bytes()
                .starts_with(&whole[..kept])
        );
        let events = lines(&home.read("cut.jsonl"));
        assert_eq!(
            named(&events, "agent_start").len(),
            named(&events, "result").len(),
            "cut at {cut}"
        );
        home.agentd(&["replay", "--verify", "cut.jsonl"]).success();
    }
}

#[test]
fn damage_is_named_and_a_foreign_file_is_left_alone() {
    let home = Home::new(json!({}));
    home.converse(&["--trace", "t.jsonl"], &["one"]);
    let trace = home.read("t.jsonl");
    for (content, cause) in [
        (
            trace.replace("\"infer_start\"", "infer_start"),
            "line 3 is damaged",
        ),
        (trace.replace("\"format\":1", "\"format\":99"), "upgrade"),
        ("my notes".into(), "line 1"),
        ("my notes\nand more".into(), "line 1"),
    ] {
        home.write("t.jsonl", &content);
        home.agent(&["--trace", "t.jsonl", "two"])
            .code(2)
            .stderr(contains(cause));
        assert_eq!(home.read("t.jsonl"), content);
    }
}

#[test]
fn unknown_types_and_fields_and_an_editors_line_ends_are_passed_over() {
    let home = Home::new(json!({}));
    home.converse(&["--trace", "t.jsonl"], &["one"]);
    let later = r#"{"type":"mood","timestamp":"2027-01-01T00:00:00Z","seq":8}
{"type":"custom","custom_type":"mood","data":{"a":1},"timestamp":"2027-01-01T00:00:00Z","seq":9}"#;
    let trace = home
        .read("t.jsonl")
        .replace("\"prompt\":", "\"colour\":1,\"prompt\":");
    home.write(
        "t.jsonl",
        format!("\u{feff}{trace}\n{later}\n").replace('\n', "\r\n"),
    );
    assert_eq!(
        home.converse(&["--trace", "t.jsonl"], &["two"])[0]["seq"],
        10
    );
    assert_eq!(texts(&home.last_received()), ["one", "echo: one", "two"]);
}

#[test]
fn a_full_disk_is_fatal_and_leaves_the_trace_usable() {
    let home = Home::replying(json!([{"text": "word ", "repeat": 5000}]));
    home.shell("ulimit -f 8; agent --run-id r one")
        .code(1)
        .stderr(contains("cannot write").and(contains("events.jsonl")));
    assert_eq!(
        column(
            &home.converse(&["--run-id", "r"], &["two"]),
            "result",
            "outcome"
        ),
        json!(["crashed", "completed"])
    );
}

#[test]
fn a_read_only_state_folder_and_a_deleted_working_folder_are_named() {
    let home = Home::new(json!({}));
    let confined = "mkdir -p $AGENTD_STATE_DIR; bwrap --dev-bind / / --ro-bind $AGENTD_STATE_DIR $AGENTD_STATE_DIR";
    home.shell(&format!("{confined} agent hi"))
        .code(2)
        .stderr(contains("Read-only file system"));
    home.shell(&format!("{confined} agentd start a"))
        .failure()
        .stderr(contains("Read-only file system"));
    home.shell("mkdir gone; cd gone; rmdir ../gone; agent hi")
        .code(2)
        .stderr(contains("working folder"));
}
