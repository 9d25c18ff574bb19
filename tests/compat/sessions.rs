//! pi's session files, and their conversion to traces and back.

use omni_agent::mock::received::ReceivedMessage;

use crate::pi::*;
use crate::support::*;

fn session_file(home: &Home, version: Option<u64>, entries: Value) -> String {
    let mut header = json!({"type": "session", "id": "s", "timestamp": "2027-01-01T00:00:00.000Z", "cwd": home.work});
    if let Some(version) = version {
        header["version"] = version.into();
    }
    [&header]
        .into_iter()
        .chain(entries.as_array().unwrap())
        .map(|entry| format!("{entry}\n"))
        .collect()
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

/// What a program sends when it resumes the file.
pub fn resumed(home: &Home, program: &str, file: &str) -> Vec<ReceivedMessage> {
    let mut pi = rpc(
        home,
        program,
        &["--session", file, "--provider", "mock", "--model", "m1"],
    );
    pi.run("next");
    pi.get("state");
    assert_eq!(pi.close(), Some(0));
    home.last_received().messages
}

fn texts_in(messages: &[ReceivedMessage]) -> Vec<&str> {
    messages
        .iter()
        .map(|said| said.text.lines().rev().nth(1).unwrap_or(&said.text))
        .collect()
}

#[test]
fn every_version_opens_with_its_branches_edits_and_compactions() {
    let home = pi_home(json!({}));
    let entry = |id: &str, parent: Option<&str>, message: Value| json!({"type": "message", "id": id, "parentId": parent, "message": message});
    let oldest = json!([
        {"type": "message", "message": user("gone")},
        {"type": "message", "message": user("kept")},
        {"type": "compaction", "summary": "gist", "firstKeptEntryIndex": 2},
        {"type": "message", "message": {"role": "hookMessage", "content": "last"}},
    ]);
    let branched = json!([
        entry("a", None, user("gone")),
        entry("b", Some("a"), user("to be edited")),
        entry("c", Some("b"), user("side branch")),
        entry("d", Some("b"), user("removed")),
        {"type": "compaction", "id": "e", "parentId": "d", "summary": "gist", "firstKeptEntryId": "b"},
        {"type": "context_edit", "id": "f", "parentId": "e", "targetId": "d", "replacement": null},
        {"type": "context_edit", "id": "g", "parentId": "f", "targetId": "b", "replacement": {"content": "kept"}},
        {"type": "future", "id": "h", "parentId": "g"},
        {"type": "custom_message", "id": "i", "parentId": "h", "content": "last"},
    ]);
    let clean = session_file(&home, Some(3), branched.clone());
    let untidy = format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n\r\n"));
    for file in [
        session_file(&home, None, oldest),
        session_file(&home, Some(2), branched),
        clean,
        untidy,
    ] {
        home.write("s.jsonl", &file);
        assert_eq!(
            texts_in(&resumed(&home, SHIM, "s.jsonl")),
            ["gist", "kept", "last", "next"]
        );
        assert_eq!(resumed(&home, SHIM, "s.jsonl").len(), 6);
        assert!(!file.contains("\"version\":3") || home.read("s.jsonl").starts_with(&file));
    }
    home.write("notes.jsonl", "my notes");
    home.pipe(SHIM, &["--mode", "rpc", "--session", "notes.jsonl"], "")
        .code(1)
        .stderr(contains("line 1"));
}

#[test]
fn every_prefix_of_a_session_file_resumes() {
    let home = pi_home(
        json!({"replies": [{"text": "é😀", "calls": [{"name": "read"}, {"name": "nothing"}]}]}),
    );
    resumed(&home, SHIM, "whole.jsonl");
    let whole = std::fs::read(home.work.join("whole.jsonl")).unwrap();
    for cut in cuts(&whole) {
        home.write("cut.jsonl", &whole[..cut]);
        let first = resumed(&home, SHIM, "cut.jsonl");
        assert_eq!(home.last_received().flaw(), None);
        assert!(
            resumed(&home, SHIM, "cut.jsonl").starts_with(&first),
            "cut at {cut}"
        );
        lines(&home.read("cut.jsonl"));
    }
}

#[test]
fn continue_fork_and_a_session_id_find_their_files() {
    let home = pi_home(json!({}));
    let mut first = rpc(&home, SHIM, &["--model", "m2"]);
    first.run("one");
    let id = first.get("state")["sessionId"].as_str().unwrap().to_owned();
    for (args, length) in [
        (&["--continue"][..], 3),
        (&["--session", &id[..13]], 5),
        (&["--fork", &id], 7),
        (&["--session-id", &id], 7),
    ] {
        rpc(&home, SHIM, args).run("more");
        assert_eq!(
            (
                home.last_received().messages.len(),
                home.last_received().model
            ),
            (length, "m2".into()),
            "{args:?}"
        );
    }
}

#[test]
#[ignore = "needs real pi"]
fn real_pi_then_the_shim_then_real_pi_loses_nothing() {
    for version in [OLD, NEW] {
        let home = pi_home(
            json!({"rules": [{"when": "next", "thinking": "hm", "calls": bash("echo hi")["calls"]}], "summary": {"text": "gist"}}),
        );
        let mut history = Vec::new();
        for program in [&real(version), SHIM, &real(version), SHIM] {
            let sent = resumed(&home, program, "s.jsonl");
            assert!(
                sent.starts_with(&history)
                    && sent.len() == history.len() + if history.is_empty() { 3 } else { 4 },
                "{version}"
            );
            history = sent;
        }
        rpc(&home, SHIM, &["--session", "s.jsonl"]).request(json!({"type": "compact"}));
        home.shell("cp s.jsonl copy.jsonl").success();
        let ours = resumed(&home, SHIM, "s.jsonl");
        let theirs = resumed(&home, &real(version), "copy.jsonl");
        assert!(
            theirs[0].text.contains("gist")
                && ours.len() == theirs.len()
                && ours[1..ours.len() - 2] == theirs[1..ours.len() - 2]
        );
    }
}

#[test]
fn any_trace_keeps_its_history_through_export_and_import() {
    for seed in 0..rounds(6, 200) as u64 {
        let mut random = fastrand::Rng::with_seed(seed);
        let provider = PROVIDERS[random.usize(..3)];
        let home =
            Home::new(json!({"replies": random_replies(&mut random), "summary": {"text": "gist"}}));
        let flags = [
            "--provider",
            provider,
            "--retries=0",
            "--context-window=3000",
        ];
        home.converse(&[&flags[..], &["--trace=first"]].concat(), &["go"; 6]);
        let before = home.read("first");
        home.shell("agent-migrate export first s.jsonl; cp s.jsonl copy; agent-migrate import s.jsonl second; cmp s.jsonl copy").success();
        assert_eq!(home.read("first"), before);
        let given = |trace: &str| {
            let messages = home
                .agentd(&["debug", trace, "--json"])
                .success()
                .events()
                .remove(0)["messages"]
                .take();
            let call_ids = |part: &Value| {
                part["calls"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|call| call["id"].clone())
                    .collect::<Value>()
            };
            messages
                .as_array()
                .unwrap()
                .iter()
                .map(|part| {
                    json!([
                        part["name"],
                        part["text"],
                        part["thinking"],
                        part["bytes"],
                        call_ids(part)
                    ])
                })
                .collect::<Vec<_>>()
        };
        assert_eq!(given("first"), given("second"), "seed {seed}");
        home.shell("agent-migrate import s.jsonl first")
            .failure()
            .stderr(contains("already exists"));
    }
}

#[test]
fn the_tree_has_the_latest_labels() {
    let home = pi_home(json!({}));
    let message = json!({"role": "user", "content": "one"});
    let entries = [
        json!({"type": "session", "id": "s", "version": 3}),
        json!({"type": "message", "id": "a", "parentId": null, "message": message}),
        json!({"type": "label", "id": "b", "parentId": "a", "targetId": "a", "label": "old"}),
        json!({"type": "label", "id": "c", "parentId": "b", "targetId": "a", "label": "new"}),
    ];
    home.write(
        "s.jsonl",
        entries.map(|entry| format!("{entry}\n")).concat(),
    );
    let tree = rpc(&home, SHIM, &["--session", "s.jsonl"]).get("tree");
    assert_eq!(tree["tree"][0]["label"], "new");
    assert_eq!(tree["tree"][0]["children"][0].get("label"), None);
}

#[test]
fn a_session_is_not_taken_for_a_trace() {
    let home = Home::new(json!({}));
    home.shell("agent --trace t hi; agent-migrate export t session")
        .success();
    for command in [
        "agentd fork session a",
        "agent --trace session hi",
        "agent-migrate export session other",
    ] {
        home.shell(command)
            .failure()
            .stderr(contains("`agent-migrate import`"));
    }
}

#[test]
fn pi_itself_is_refused_as_a_runner() {
    Home::new(json!({}))
        .agentd(&["start", "a", "--runner", "pi"])
        .failure()
        .stderr(contains("name pi-runner"));
}
