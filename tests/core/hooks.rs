//! Hooks, written as they are for other runners.

use crate::support::*;

const HOOKS: &str = "../.config/agent/hooks.json";

fn hooked(replies: Value, event: &str, matcher: &str, command: &str) -> Home {
    let home = Home::replying(replies);
    let handler = json!({"type": "command", "command": command, "timeout": 1});
    home.write(
        HOOKS,
        json!({"hooks": {event: [{"matcher": matcher, "hooks": [handler]}]}}).to_string(),
    );
    home
}

fn printing(specific: Value) -> String {
    format!("echo '{}'", json!({"hookSpecificOutput": specific}))
}

#[test]
fn a_gate_that_objects_crashes_hangs_or_babbles_blocks_the_call() {
    for (command, reason) in [
        ("echo not that >&2; exit 2", "not that"),
        (
            &*printing(json!({"permissionDecision": "deny", "permissionDecisionReason": "no way"})),
            "no way",
        ),
        (
            r#"echo '{"decision": "block", "reason": "old style"}'"#,
            "old style",
        ),
        ("exit 1", "exited with 1"),
        ("no-such-guard", "exited with 127"),
        ("sleep 1041", "did not end"),
        ("yes", "more than 4 MiB"),
        ("echo fine I guess", "no JSON"),
        (r#"echo '{"permissionDecision": "deny"}'"#, "unknown field"),
        (&*printing(json!({"permissionDecision": "maybe"})), "maybe"),
        (
            &*printing(json!({"permission_decision": "deny"})),
            "unknown field",
        ),
        (
            &*printing(json!({"permissionDecision": "ask"})),
            "nobody to ask",
        ),
    ] {
        let home = hooked(json!([bash("touch ran")]), "PreToolUse", "Bash", command);
        let events = home.converse(&[], &["go"]);
        let told = texts(&home.last_received())[2].to_owned();
        assert!(
            told.starts_with("Not run") && told.contains(reason),
            "{command}: {told}"
        );
        assert_eq!(column(&events, "result", "outcome"), json!(["completed"]));
        home.shell("test ! -e ran").success();
        home.await_end_of("sleep 1041");
    }
}

#[test]
fn a_guard_sees_the_usual_names_and_the_arguments_as_the_tool_reads_them() {
    let replies = json!([
        call(
            "edit",
            json!({"path": "@sub/../f", "oldText": "a", "newText": "b"})
        ),
        bash("true"),
        call("write", json!({"path": "g", "content": "c"})),
    ]);
    let home = hooked(replies, "PreToolUse", "Edit|write", "cat >>heard");
    home.converse(&["--run-id=r"], &["go"]);
    let heard = lines(&home.read("heard"));
    assert_eq!(heard.len(), 2);
    assert_eq!(
        heard[0]["tool_input"],
        json!({"file_path": home.work.join("f"), "old_string": "a", "new_string": "b"})
    );
    let fields =
        ["hook_event_name", "tool_name", "session_id", "cwd"].map(|field| heard[1][field].clone());
    assert_eq!(
        json!(fields),
        json!(["PreToolUse", "Write", "r", home.work])
    );
}

#[test]
fn a_hook_can_rewrite_a_call_and_the_trace_says_what_ran() {
    let input = json!({"file_path": "f", "old_string": "a", "new_string": "rewritten"});
    let rewrite = printing(
        json!({"permissionDecision": "allow", "updatedInput": input, "additionalContext": "Mind it."}),
    );
    let home = hooked(
        json!([call(
            "edit",
            json!({"path": "f", "oldText": "a", "newText": "b"})
        )]),
        "PreToolUse",
        "*",
        &rewrite,
    );
    home.write("f", "a");
    let events = home.converse(&[], &["go"]);
    assert_eq!(home.read("f"), "rewritten");
    assert_eq!(
        named(&events, "tool_call")[0]["tool_args"]["edits"][0]["newText"],
        "rewritten"
    );
    assert!(texts(&home.last_received())[2].ends_with("Mind it."));
}

#[test]
fn a_blocked_call_leaves_its_neighbours_to_run_in_order() {
    let reads: Value = ["a", "secret", "b"]
        .map(|path| json!({"name": "read", "args": {"path": path}}))
        .into();
    let home = hooked(
        json!([{"calls": reads}]),
        "PreToolUse",
        "Read",
        "! grep -q secret || exit 2",
    );
    home.shell("echo >a; echo >b; echo >secret").success();
    assert_eq!(
        column(&home.converse(&[], &["go"]), "tool_result", "success"),
        json!([true, false, true])
    );
}

#[test]
fn a_review_reaches_the_model_with_the_result() {
    let home = hooked(
        json!([bash("echo out")]),
        "PostToolUse",
        "",
        "jq -r .tool_response.stdout >&2; exit 2",
    );
    home.converse(&[], &["go"]);
    assert_eq!(
        texts(&home.last_received())[2],
        "out\n\n\nA hook objects to this result: out"
    );
}

#[test]
fn a_blocked_prompt_never_reaches_the_model_and_what_a_hook_prints_does() {
    let home = hooked(
        json!([]),
        "UserPromptSubmit",
        "",
        "! grep -q secret || exit 2; echo It is Tuesday.",
    );
    let events = home.converse(&[], &["a secret", "hello"]);
    assert_eq!(
        column(&events, "result", "outcome"),
        json!(["failed", "completed"])
    );
    assert_eq!(
        texts(&home.received()[0]),
        ["hello", "[Note from the runner] It is Tuesday."]
    );

    let home = hooked(json!([]), "SessionStart", "resume", "echo Welcome back.");
    for _ in 0..2 {
        home.converse(&["--run-id=r"], &["hello"]);
    }
    assert_eq!(
        texts(&home.last_received())[2..],
        ["[Note from the runner] Welcome back.", "hello"]
    );
}

#[test]
fn a_stop_hook_makes_the_model_go_on_but_not_past_its_budget() {
    let once = "jq -e .stop_hook_active >/dev/null || { echo Run the tests. >&2; exit 2; }";
    let home = hooked(
        json!([{"text": "done"}, {"text": "tested"}]),
        "Stop",
        "",
        once,
    );
    home.agent(&["go"]).success().stdout("tested\n");
    hooked(json!([]), "Stop", "", "exit 2")
        .agent(&["--max-iter=3", "go"])
        .code(3);
    hooked(json!([]), "Stop", "", "exit 1")
        .agent(&["go"])
        .success()
        .stderr(contains("hook"));
}

#[test]
fn a_cancel_ends_a_hook_and_its_call_never_runs() {
    let home = Home::replying(json!([bash("touch ran")]));
    let handler = json!({"command": "touch started; sleep 1042"});
    home.write(
        HOOKS,
        json!({"hooks": {"pretooluse": [{"hooks": [handler]}]}}).to_string(),
    );
    let mut agent = home.session(&[]);
    agent.prompt("go");
    home.await_file("started");
    agent.signal(Signal::SIGINT);
    assert_eq!(agent.until("result")["outcome"], "cancelled");
    home.await_end_of("sleep 1042");
    home.shell("test ! -e ran").success();
}

#[test]
fn a_gate_that_cannot_be_set_up_is_an_error() {
    hooked(json!([]), "PreToolCall", "", "true")
        .agent(&["go"])
        .code(2)
        .stderr(contains("PreToolUse"));
    hooked(json!([]), "PreToolUse", "(", "true")
        .agent(&["go"])
        .code(2)
        .stderr(contains("hooks.json"));
    Home::new(json!({}))
        .agent(&["--ask=bsah", "go"])
        .code(2)
        .stderr(contains("bsah"));
}

#[test]
fn a_matcher_takes_the_names_that_ask_does_and_refuses_a_permission_rule() {
    let guarded = |matcher| hooked(json!([bash("touch ran")]), "PreToolUse", matcher, "exit 2");
    let home = guarded("run_bash");
    home.converse(&[], &["go"]);
    home.shell("test ! -e ran").success();
    guarded("Bash(touch:*)")
        .agent(&["go"])
        .failure()
        .stderr(contains("would never match"));
}

#[test]
fn a_hook_that_says_not_to_continue_ends_that_turn_and_no_other() {
    let halt = r#"echo '{"continue": false, "stopReason": "enough"}'"#;
    for (event, ran) in [("PreToolUse", ""), ("PostToolUse", "x")] {
        let home = hooked(json!([bash("printf x >>ran")]), event, "Bash", halt);
        home.write("ran", "");
        let events = home.converse(&["--run-id=r"], &["go", "again"]);
        assert_eq!(
            column(&events, "result", "outcome"),
            json!(["failed", "completed"])
        );
        assert_eq!(
            column(&events, "result", "error")[0],
            "a hook stopped the turn. enough"
        );
        assert_eq!(home.read("ran"), ran);
        assert_eq!(home.received().len(), 2);
        home.agentd(&["replay", "r", "--verify"]).success();
    }
}

#[test]
fn a_hook_before_the_model_adds_messages_changes_settings_and_ends_the_turn() {
    let script = format!(
        r#"echo >>rounds; case $(wc -l <rounds) in
             1) {};;
             2) printf -- '---\nmodel: m2\n---\n' >settings.md;;
             3) echo '{{"continue": false}}';;
             *) echo out of credit >&2; exit 2;;
           esac"#,
        printing(json!({"messages": ["as typed", " "]}))
    );
    let home = hooked(json!([bash("true"), bash(":")]), "BeforeModel", "", &script);
    home.write("settings.md", "---\n---\n");
    let events = home.converse(&["--settings=settings.md"], &["go", "again"]);
    let received = home.received();
    assert_eq!(texts(&received[0]), ["go", "as typed"]);
    let models: Vec<&str> = received.iter().map(|one| &*one.model).collect();
    assert_eq!(models, ["m1", "m2"]);
    assert_eq!(
        column(&events, "result", "error"),
        json!([
            "the turn yielded to the next prompt",
            "a hook stopped the turn. out of credit"
        ])
    );
}

#[test]
fn a_stop_hook_may_go_on_with_a_message_of_its_own() {
    let more = json!({"decision": "block", "hookSpecificOutput": {"messages": ["and the docs"]}});
    let script = format!("jq -e .stop_hook_active >/dev/null || echo '{more}'");
    let home = hooked(json!([]), "Stop", "", &script);
    home.agent(&["go"]).success().stdout("echo: and the docs\n");
}

#[test]
fn a_hook_over_http_is_obeyed_and_blocks_when_it_is_down() {
    let denial = json!({"decision": "block", "reason": "not on Fridays"});
    let judge = Home::new(json!({"first": [{"raw": denial.to_string()}, {"status": 500}]}));
    let url = format!("{}/messages?key=sesame", judge.model.base_url);
    let home = Home::replying(json!([bash("touch ran"), bash("touch ran too")]));
    let hooks = json!({"PreToolUse": [{"hooks": [{"type": "http", "url": url}]}]});
    home.write(HOOKS, json!({"hooks": hooks}).to_string());
    home.converse(&[], &["go"]);
    assert_eq!(
        judge.requests()[0]["body"]["tool_input"]["command"],
        "touch ran"
    );
    let told = texts(&home.last_received()).concat();
    assert!(told.contains("not on Fridays") && told.contains("500") && !told.contains("sesame"));
    home.shell("test ! -e ran").success();
}

#[test]
fn a_prompt_whose_review_is_cut_short_never_reaches_the_model() {
    for (signal, outcome) in [(Signal::SIGINT, "cancelled"), (Signal::SIGKILL, "crashed")] {
        let home = Home::new(json!({}));
        let handler =
            json!({"type": "command", "command": format!("! grep -q secret || {{ {GATED}; }}")});
        let hooks = json!({"hooks": {"UserPromptSubmit": [{"hooks": [handler]}]}});
        home.write(HOOKS, hooks.to_string());
        let mut agent = home.session(&["--run-id=r"]);
        agent.prompt("a secret");
        home.await_file("started");
        agent.signal(signal);
        agent.close();
        home.converse(&["--run-id=r"], &["hello"]);
        assert_eq!(
            column(&home.trace("r"), "result", "outcome"),
            json!([outcome, "completed"])
        );
        assert_eq!(texts(&home.received()[0]), ["hello"]);
    }
}

#[test]
fn a_prompt_that_has_passed_stays_when_a_later_hook_ends_its_turn() {
    let home = Home::new(json!({}));
    let group = |command: &str| json!([{"hooks": [{"command": command}]}]);
    let halt_once = r#"test -e halted || { touch halted; echo '{"continue": false}'; }"#;
    let hooks = json!({"UserPromptSubmit": group("true"), "BeforeModel": group(halt_once)});
    home.write(HOOKS, json!({"hooks": hooks}).to_string());
    home.converse(&[], &["first", "second"]);
    assert_eq!(texts(&home.received()[0]), ["first", "second"]);
}

#[test]
fn a_blocked_prompt_cannot_be_found_in_the_history() {
    let search = call("search_history", json!({"pattern": "sec.et|first"}));
    let replies = json!([{"text": "One."}, {"text": "Two."}, {"text": "A summary."}, search]);
    let home = hooked(
        replies,
        "UserPromptSubmit",
        "",
        "! grep -q secret || exit 2",
    );
    home.converse(&["--run-id=r"], &["the first", "a secret", "another"]);
    home.agent(&["--run-id=r", "--compact", "search"])
        .stdout(contains("the first").and(contains("secret").not()));
}

#[test]
fn a_rewrite_that_fits_only_a_single_edit_blocks_a_call_with_several() {
    let edits = json!([{"oldText": "a", "newText": "x"}, {"oldText": "b", "newText": "y"}]);
    let replies = json!([call("edit", json!({"path": "f", "edits": edits}))]);
    let rewrite =
        "jq '{hookSpecificOutput: {updatedInput: (.tool_input | .new_string |= ascii_upcase)}}'";
    let home = hooked(replies, "PreToolUse", "Edit", rewrite);
    home.write("f", "a\nb\n");
    home.agent(&["go"]).stdout(contains("a call with one edit"));
    assert_eq!(home.read("f"), "a\nb\n");
}

#[test]
fn a_guard_is_not_lost_to_a_repeated_event_or_to_swapped_letters() {
    let home = Home::replying(json!([bash("touch ran")]));
    let group = |command: &str| json!([{"hooks": [{"command": command}]}]);
    let [first, second] = ["exit 2", "true"].map(group);
    home.write(
        HOOKS,
        format!(r#"{{"hooks": {{"PreToolUse": {first}, "PreToolUse": {second}}}}}"#),
    );
    home.agent(&["go"]).stdout(contains("a hook blocked"));
    hooked(json!([]), "PreToolUse", "Bsah", "exit 2")
        .agent(&["go"])
        .code(2)
        .stderr(contains("is Bash meant"));
}

#[test]
fn before_the_model_plain_text_blocks_and_a_reason_to_stop_is_shown() {
    for (command, said) in [
        ("echo Traceback", "no JSON"),
        (
            r#"echo '{"continue": false, "stopReason": "out of hours"}'"#,
            "out of hours",
        ),
    ] {
        let home = hooked(json!([]), "BeforeModel", "", command);
        home.agent(&["go"]).stderr(contains(said));
        assert!(home.requests().is_empty());
    }
}
