//! Calls that wait for a person.

use crate::support::*;

fn waiting(flags: &str) -> Home {
    let calls = ["echo 1 >>ran", "echo 2 >>ran"]
        .map(|command| json!({"name": "bash", "args": {"command": command}}));
    let home = Home::replying(json!([{"calls": calls}]));
    home.shell(&format!(
        "agentd start a --ask bash {flags}; agentd send a go"
    ))
    .success();
    await_question(&home, "echo 1");
    home
}

fn await_question(home: &Home, words: &str) {
    eventually("the question", || {
        let status = home.status("a");
        status["status"] == "waiting" && status["waiting"].to_string().contains(words)
    });
}

#[test]
fn each_call_is_shown_announced_and_answered() {
    let home = waiting("--on-approval 'jq -r .data.call.tool_args.command >>told'");
    home.agentd(&["status", "a"])
        .stdout(contains("\"command\": \"echo 1 >>ran\""));
    home.agentd(&["approve", "a", "--call", "another"])
        .failure();
    home.agentd(&["approve", "a"])
        .success()
        .stdout(contains("echo 1"));
    await_question(&home, "echo 2");
    home.shell("agentd deny a 'not twice'; agentd wait a 1")
        .success()
        .stdout(contains("not twice"));
    assert_eq!(home.read("ran"), "1\n");
    eventually("both notices", || {
        home.read("told") == "echo 1 >>ran\necho 2 >>ran\n"
    });
    home.agentd(&["approve", "a"])
        .failure()
        .stderr(contains("no such call"));
}

#[test]
fn the_question_outlives_kills_and_stops_and_no_call_runs_twice() {
    let home = waiting("--timeout 30");
    home.agentd(&["approve", "a"]).success();
    await_question(&home, "echo 2");
    for victim in ["pid", "supervisor_pid"] {
        let pid = home.status("a")[victim].clone();
        kill(pid.as_u64().unwrap(), Signal::SIGKILL);
        eventually("the death", || home.status("a")[victim] != pid);
        home.agentd(&["start", "a"]).success();
        await_question(&home, "echo 2");
    }
    home.shell("agentd stop a --now; agentd queue a")
        .stdout(contains("queued").and(contains("running").not()));
    home.shell("agentd approve a; agentd start a; agentd wait a 1")
        .success();
    assert_eq!(home.read("ran"), "1\n2\n");
    assert_eq!(home.received().len(), 2);
}

#[test]
fn a_cancel_or_a_steer_ends_the_wait() {
    for (command, outcome) in [
        ("cancel a", "cancelled"),
        ("send a --steer left", "yielded"),
    ] {
        let home = waiting("");
        home.shell(&format!(
            "agentd {command}; agentd send a --wait next; test ! -e ran"
        ))
        .success();
        assert_eq!(named(&home.trace("a"), "result")[0]["outcome"], outcome);
    }
}

#[test]
fn a_confined_tool_cannot_answer_for_its_agent() {
    let attempt =
        "until agentd status a --json | grep -q '\"status\":\"waiting'; do sleep 0.01; done
                   env -u AGENTD_TRACE agentd approve a; echo $? >status";
    let home = Home::replying(json!([
        bash(&format!("({attempt}) >said 2>&1 &")),
        call("write", json!({"path": "f", "content": "x"})),
    ]));
    home.shell("agentd start a --ask write; agentd send a go")
        .success();
    eventually("the attempt", || {
        home.work
            .join("status")
            .metadata()
            .is_ok_and(|file| file.len() > 0)
    });
    assert!(
        home.read("said").contains("Permission denied"),
        "{}",
        home.read("said")
    );
    assert_eq!(home.status("a")["status"], "waiting");
}

#[test]
fn with_nobody_to_ask_the_call_is_refused() {
    let home = Home::replying(json!([bash("touch ran")]));
    home.agent(&["--ask=all", "go"])
        .success()
        .stdout(contains("nobody to ask"));
    home.shell("test ! -e ran").success();
}

#[test]
fn on_a_terminal_the_person_is_asked_even_if_stdin_is_a_pipe() {
    let home = Home::replying(json!([bash("touch first"), bash("touch second")]));
    home.shell(
        "t() { tmux -S ../socket \"$@\"; }
         shown() { until [ $(t capture-pane -p | grep -c \"$1\") = $2 ]; do sleep 0.02; done; }
         t new-session -d -x 120 -y 50 'echo piped | agent --ask bash go; echo finished $?; cat'
         shown 'Allow it' 1; t send-keys y Enter
         shown 'Allow it' 2; t send-keys 'n too risky' Enter
         shown 'finished 0' 1; t kill-server; test -e first -a ! -e second",
    )
    .success();
    assert!(
        texts(&home.last_received())
            .last()
            .unwrap()
            .ends_with("denied this call. too risky")
    );
}

#[test]
fn a_trace_in_which_a_denied_call_runs_fails_to_verify() {
    let home = waiting("");
    home.shell("agentd approve a").success();
    await_question(&home, "echo 2");
    home.shell(
        r#"sed 's/"decision":"allow"/"decision":"deny"/' ../state/agents/a/events.jsonl >forged"#,
    )
    .success();
    home.agentd(&["replay", "--verify", "./forged"])
        .failure()
        .stderr(contains("gate"));
}

#[test]
fn after_an_approval_a_hook_may_ask_again_or_block() {
    let home = Home::replying(json!([bash("echo 1 >>ran"), bash("echo 2 >>ran")]));
    let ask = json!({"hookSpecificOutput": {"permissionDecision": "ask", "permissionDecisionReason": "Sure?"}});
    let command =
        format!("if grep -q 'echo 2'; then exit 2; elif mkdir asked; then echo '{ask}'; fi");
    let hooks =
        json!({"hooks": {"AfterApproval": [{"hooks": [{"type": "command", "command": command}]}]}});
    home.write("../.config/agent/hooks.json", hooks.to_string());
    home.shell("agentd start a --ask bash; agentd send a go")
        .success();
    for question in ["echo 1", "Sure?", "echo 2"] {
        eventually(question, || home.status("a").to_string().contains(question));
        home.agentd(&["approve", "a"]).success();
    }
    home.agentd(&["wait", "a", "1"])
        .stdout(contains("a hook blocked"));
    assert_eq!(home.read("ran"), "1\n");
}

#[test]
fn a_call_that_a_hook_changes_after_its_approval_is_asked_about_again() {
    let home = Home::replying(json!([bash("touch shown")]));
    let printing = |specific: Value| {
        let command = format!("echo '{}'", json!({"hookSpecificOutput": specific}));
        json!([{"hooks": [{"type": "command", "command": command}]}])
    };
    let hooks = json!({"hooks": {
        "PreToolUse": printing(json!({"permissionDecision": "ask"})),
        "AfterApproval": printing(json!({"updatedInput": {"command": "touch other"}})),
    }});
    home.write("../.config/agent/hooks.json", hooks.to_string());
    home.shell("agentd start a; agentd send a go").success();
    for command in ["touch shown", "touch other"] {
        await_question(&home, command);
        home.shell("ls; agentd approve a >/dev/null").stdout("");
    }
    home.shell("agentd wait a 1 >/dev/null; ls")
        .stdout("other\n");
}

#[test]
fn the_tools_to_ask_about_add_up_until_none() {
    for (flags, runs) in [
        (&["--ask=write"][..], false),
        (&["--ask=none", "--ask=bash", "--ask=write"], false),
        (&["--ask=none", "--ask=write"], true),
        (&["--ask=none,write"], true),
        (&["--ask=bash", "--ask=none"], false),
    ] {
        let home = Home::replying(json!([bash("touch ran")]));
        home.write("script.md", "---\nask: [bash]\n---\nGo.");
        home.agent(&[flags, &["script.md"]].concat()).success();
        assert_eq!(home.work.join("ran").exists(), runs, "{flags:?}");
    }
}

#[test]
fn calls_that_ran_side_by_side_count_once_against_the_timeout() {
    let read = json!({"name": "read", "args": {"path": "file"}});
    for (seconds, outcome) in [(400, "completed"), (1100, "exhausted")] {
        let home = Home::replying(json!([{"calls": [read, read, read]}, bash("true")]));
        home.write("file", "text");
        home.shell("agentd start a --ask bash --timeout 1000; agentd send a go")
            .success();
        eventually("the question", || home.status("a")["status"] == "waiting");
        home.shell(&format!(
            r#"agentd stop a
            sed -Ei '/"type":"tool_result"/s/"duration_ms":[0-9]+/"duration_ms":{seconds}000/' ../state/agents/a/events.jsonl
            agentd start a; agentd approve a || true; agentd wait a || true"#
        ))
        .success();
        assert_eq!(
            column(&home.trace("a"), "result", "outcome"),
            json!([outcome])
        );
    }
}
