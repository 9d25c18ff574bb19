//! The shim where it does better than pi, or does what only newer releases do.

use std::io::Write;
use std::process::Stdio;

use crate::pi::*;
use crate::support::*;

fn prompt(message: &str) -> Value {
    json!({"type": "prompt", "message": message})
}

/// A shim in the middle of a tool, which `go` lets finish.
fn busy(args: &[&str]) -> (Home, Process) {
    let home = pi_home(json!({"replies": [bash(GATED)]}));
    let mut shim = rpc(&home, SHIM, args);
    shim.send(prompt("one"));
    home.await_file("started");
    (home, shim)
}

#[test]
fn a_bad_line_gets_an_error_with_its_id_and_the_session_goes_on() {
    let home = pi_home(json!({}));
    let mut shim = rpc(&home, SHIM, &[]);
    shim.write("ls\n\nnull\n42\n\0\n{\"id\":1,\"type\":\"teleport\"}\r\n{\"id\":2,\"type\":\"prompt\"}\n{\"id\":3,\"type\":\"prompt\",\"message\":\" \"}\n");
    shim.write([vec![b'x'; (64 << 20) + 1], vec![b'\n']].concat());
    shim.write(b"{\"type\":\"prompt\",\"message\":\"a\\u0000b \\ud83d \xff\"}\n");
    shim.until("agent_settled");
    assert_eq!(
        column(&shim.seen, "response", "id").to_string(),
        "[null,null,null,null,null,1,2,3,null,null]"
    );
    assert!(
        named(&shim.seen, "response")[..9]
            .iter()
            .all(|response| response["success"] == false)
    );
    assert!(
        named(&shim.seen, "response")[8]["error"]
            .as_str()
            .unwrap()
            .contains("over the limit")
    );
    assert_eq!(texts(&home.last_received()), ["a␀b \u{fffd} \u{fffd}"]);
}

#[test]
fn commands_in_one_write_are_each_honoured() {
    let home = pi_home(json!({"rules": [{"when": "hang", "end": "hang"}]}));
    let mut shim = rpc(&home, SHIM, &[]);
    shim.write(format!(
        "{}\n{}\n{{\"type\":\"abort\"}}\n{}\n",
        prompt("hang"),
        prompt("rejected"),
        prompt("after")
    ));
    assert_eq!(shim.until("agent_settled")["aborted"], true);
    assert_eq!(shim.until("agent_settled")["aborted"], false);
    let responses: Vec<_> = named(&shim.seen, "response")
        .iter()
        .map(|response| format!("{} {}", response["command"], response["success"]))
        .collect();
    assert_eq!(
        responses.join(", "),
        r#""prompt" true, "prompt" false, "abort" true, "prompt" true"#
    );
    assert_eq!(texts(&home.last_received()), ["hang", "after"]);
}

#[test]
fn eof_and_sigterm_stop_at_once_with_closing_events_and_no_orphans() {
    for (signal, status) in [(None, 0), (Some(Signal::SIGTERM), 143)] {
        let (home, mut shim) = busy(&[]);
        signal.map_or_else(
            || shim.stdin = None,
            |signal| kill(shim.child.id().into(), signal),
        );
        assert_eq!(shim.exit_status(), Some(status));
        assert!(names(&shim.seen).ends_with("turn_end agent_end agent_settled"));
        home.await_end_of("");
    }
}

#[test]
fn shutdown_lets_the_run_finish_whatever_follows() {
    let (home, mut shim) = busy(&[]);
    shim.request(json!({"type": "shutdown"}));
    shim.stdin = None;
    shim.signal(Signal::SIGTERM);
    home.write("go", "");
    assert_eq!(shim.exit_status(), Some(0));
    assert_eq!(
        named(&shim.seen, "agent_end")[0]["messages"][3]["stopReason"],
        "stop"
    );
}

#[test]
fn a_new_session_during_a_run_ends_it_in_good_order() {
    let (home, mut shim) = busy(&[]);
    shim.request(json!({"type": "new_session"}));
    assert!(names(&shim.seen).ends_with("agent_end agent_settled response"));
    shim.run("fresh");
    assert_eq!(texts(&home.last_received()), ["fresh"]);
}

#[test]
fn a_model_change_and_a_bash_command_wait_for_the_run() {
    let (home, mut shim) = busy(&[]);
    shim.request(json!({"type": "set_model", "provider": "mocka", "modelId": "a1"}));
    shim.request(json!({"type": "bash", "command": "true"}));
    home.write("go", "");
    shim.until("agent_end");
    shim.run("two");
    assert_eq!(
        home.received()
            .iter()
            .map(|received| &*received.model)
            .collect::<Vec<_>>(),
        ["m1", "m1", "a1"]
    );
    assert_eq!(
        texts(&home.last_received())[3..],
        ["echo: through\n", "Ran `true`\n(no output)", "two"]
    );
}

#[test]
fn a_cleared_steer_is_never_sent_and_the_run_goes_on() {
    let (home, mut shim) = busy(&[]);
    shim.request(json!({"type": "steer", "message": "left"}));
    assert_eq!(
        shim.request(json!({"type": "clear_queue"}))["data"],
        json!({"steering": ["left"], "followUp": []})
    );
    home.write("go", "");
    shim.until("agent_end");
    assert_eq!(
        texts(&home.last_received()),
        ["one", "", "through\n", "Continue."]
    );
}

#[test]
fn a_killed_agent_fails_the_run_and_the_session_goes_on() {
    let home = pi_home(json!({"replies": [bash("kill -9 $PPID")]}));
    let mut shim = rpc(&home, SHIM, &[]);
    assert_eq!(shim.run("one")["messages"][3]["stopReason"], "error");
    shim.run("two");
    assert!(texts(&home.last_received())[2].contains("outcome unknown"));
}

#[test]
fn the_newer_commands_describe_the_session() {
    let home = pi_home(json!({}));
    let mut shim = rpc(&home, SHIM, &["--model", "mock/m2:high", "--name", "mine"]);
    assert_eq!(
        shim.request(json!({"type": "compact"}))["error"],
        "Nothing to compact (session too small)"
    );
    shim.run("one");
    assert_eq!(
        shim.get("available_thinking_levels"),
        json!({"levels": ["off", "minimal", "low", "medium", "high"]})
    );
    let all = shim.get("entries");
    let tree = shim.get("tree");
    assert_eq!(
        names(all["entries"].as_array().unwrap()),
        "model_change thinking_level_change session_info message message"
    );
    assert_eq!(tree["tree"][0]["children"][0]["entry"], all["entries"][1]);
    let since = shim.request(json!({"type": "get_entries", "since": all["entries"][3]["id"]}));
    assert_eq!(
        since["data"],
        json!({"entries": [all["entries"][4]], "leafId": all["entries"][4]["id"]})
    );
    assert_eq!(home.requests()[0]["body"]["reasoning_effort"], "high");
    home.agentd(&["replay", shim.get("state")["sessionId"].as_str().unwrap()])
        .success()
        .stdout(contains("echo: one"));
}

#[test]
fn an_overflow_is_compacted_and_retried_in_pis_order() {
    let home = pi_home(
        json!({"replies": [{"text": "a"}, {"status": 400, "error": "prompt is too long"}], "summary": {"text": "gist"}}),
    );
    let mut shim = rpc(&home, SHIM, &[]);
    shim.run("one");
    assert_eq!(shim.run("two")["willRetry"], true);
    shim.seen.clear();
    shim.until("agent_settled");
    assert!(
        names(&shim.seen)
            .starts_with("compaction_start compaction_end agent_start turn_start message_start")
    );
    assert_eq!(
        shim.get("messages")["messages"][0]["summary"],
        "gist\n\n<user_message>\none\n</user_message>"
    );
}

#[test]
fn a_long_reply_stays_linear_and_loses_no_text() {
    let home = pi_home(json!({"replies": [{"text": "word ", "repeat": 20_000}]}));
    let mut shim = rpc(&home, SHIM, &[]);
    shim.run("talk");
    assert!(json!(shim.seen).to_string().len() < 20_000_000);
    let mut text = String::new();
    for update in named(&shim.seen, "message_update") {
        text += update["assistantMessageEvent"]["delta"]
            .as_str()
            .unwrap_or_default();
        assert_eq!(
            [
                &update["message"]["content"][0]["text"],
                &update["assistantMessageEvent"]["partial"]["content"][0]["text"]
            ],
            [&text; 2]
        );
    }
    assert_eq!(text, "word ".repeat(20_000));
}

#[test]
fn a_stalled_or_closed_stdout_neither_grows_memory_nor_leaves_a_process() {
    for closes in [false, true] {
        let home = pi_home(json!({"replies": [{"text": "word ", "end": "endless"}]}));
        let mut command = home.command(SHIM, &["--mode", "rpc"]);
        let mut shim = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut stdin = shim.stdin.take().unwrap();
        writeln!(stdin, "{}", prompt("talk")).unwrap();
        eventually("the request", || !home.received().is_empty());
        await_sleep(shim.id());
        assert!(memory_kb(shim.id(), "VmHWM") < 60_000);
        if closes {
            shim.stdout = None
        } else {
            kill(shim.id().into(), Signal::SIGTERM)
        }
        assert_eq!(shim.wait().unwrap().code(), Some(1));
        home.await_end_of("");
    }
}

#[test]
fn the_next_agent_starts_without_a_file_of_instructions_that_is_gone() {
    let home = pi_home(json!({}));
    home.write("../.pi/agent/APPEND_SYSTEM.md", "Be brief.");
    let mut shim = rpc(&home, SHIM, &[]);
    shim.run("one");
    assert!(home.last_received().system.contains("Be brief."));
    home.shell("rm ../.pi/agent/APPEND_SYSTEM.md").success();
    shim.request(json!({"type": "bash", "command": "true"}));
    shim.run("two");
    assert!(!home.last_received().system.contains("Be brief."));
}

#[test]
fn no_session_leaves_nothing_yet_keeps_the_history_over_a_restart() {
    let home = pi_home(json!({}));
    let mut shim = rpc(&home, SHIM, &["--no-session"]);
    shim.run("a secret");
    shim.request(json!({"type": "bash", "command": "true"}));
    shim.run("two");
    shim.close();
    assert_eq!(home.last_received().messages.len(), 4);
    home.shell("grep -r 'a secret' ..").code(1);
}

#[test]
fn commands_behind_an_abort_or_a_new_session_keep_their_order() {
    let home = pi_home(json!({"default": {"end": "hang"}}));
    let mut shim = rpc(&home, SHIM, &[]);
    let abort = json!({"type": "abort"});
    let name = json!({"type": "set_session_name", "name": "second"});
    let commands = [
        prompt("one"),
        abort.clone(),
        prompt("two"),
        abort,
        prompt("three"),
        json!({"type": "new_session"}),
        name,
    ];
    shim.write(commands.map(|command| format!("{command}\n")).concat());
    shim.until("session_info_changed");
    assert_eq!(
        column(&shim.seen, "agent_settled", "aborted"),
        json!([true, true, true])
    );
    assert_eq!(shim.get("state")["sessionName"], "second");
}

#[test]
fn shutdown_delivers_what_was_queued() {
    let (home, mut shim) = busy(&[]);
    for command in [
        json!({"type": "steer", "message": "left"}),
        json!({"type": "follow_up", "message": "later"}),
        json!({"type": "shutdown"}),
    ] {
        shim.request(command);
    }
    home.write("go", "");
    assert_eq!(shim.exit_status(), Some(0));
    assert_eq!(
        texts(&home.last_received())[3..],
        ["left", "echo: left", "later"]
    );
}

#[test]
fn a_wrapped_image_is_mended_and_a_bad_one_refused() {
    let home = pi_home(json!({}));
    let mut shim = rpc(&home, SHIM, &["--model", "m2"]);
    let with = |kind: &str, data: &str| json!({"type": "prompt", "message": "see", "images": [{"mimeType": kind, "data": data}]});
    assert_eq!(shim.request(with("\0\0\0\0\0\0", PNG))["success"], false);
    shim.request(with(
        "image/png",
        &format!("{}\r\n{}", &PNG[..76], &PNG[76..]),
    ));
    shim.until("agent_end");
    assert_eq!(home.last_received().messages[0].images, 1);
}

#[test]
fn a_change_of_model_level_or_setting_ends_no_background_job() {
    let home = pi_home(json!({"replies": [bash("sleep 1030 &")]}));
    let mut shim = rpc(&home, SHIM, &[]);
    shim.run("one");
    shim.request(json!({"type": "set_model", "provider": "mocka", "modelId": "a1"}));
    shim.request(json!({"type": "set_thinking_level", "level": "low"}));
    shim.request(json!({"type": "set_auto_retry", "enabled": false}));
    shim.run("two");

    let request = home.requests().pop().unwrap();
    assert_eq!(request["url"], "/v1/messages");
    assert_eq!(request["body"]["model"], "a1");
    assert_eq!(request["body"]["thinking"]["budget_tokens"], 2048);
    assert_eq!(home.last_received().messages.len(), 5);
    assert!(home.processes().contains(&"sleep 1030 ".into()));
    let id = shim.get("state")["sessionId"].clone();
    let limits = column(&home.trace(id.as_str().unwrap()), "configuration", "limits");
    assert_eq!(limits[0]["retries"], 0);
}

#[test]
fn a_refused_prompt_does_not_come_back_with_the_session() {
    let home = pi_home(json!({"refuses": [{"when": "forbidden", "status": 400}]}));
    let mut shim = rpc(&home, SHIM, &["--session-id", "s"]);
    shim.run("one");
    shim.run("forbidden");
    shim.close();
    let mut shim = rpc(&home, SHIM, &["--session-id", "s"]);
    shim.run("two");
    assert_eq!(texts(&home.last_received()), ["one", "echo: one", "two"]);
}

#[test]
fn output_grows_in_step_with_the_calls_of_a_reply() {
    let printed_bytes = |calls: usize| {
        let call = json!({"name": "read", "args": {"path": "absent"}});
        let home = pi_home(json!({"replies": [{"calls": vec![call; calls]}]}));
        let mut shim = rpc(&home, SHIM, &[]);
        shim.run("go");
        assert_eq!(named(&shim.seen, "tool_execution_end").len(), calls);
        json!(shim.seen).to_string().len()
    };
    assert!(printed_bytes(500) < 6 * printed_bytes(100));
}

#[test]
fn sizes_and_prices_in_models_json_are_read_however_they_are_written() {
    let home = pi_home(json!({}));
    let write = |model: Value| {
        let provider = json!({"baseUrl": home.model.base_url, "api": "openai-completions", "apiKey": "k", "models": [model]});
        home.write(
            "../.pi/agent/models.json",
            json!({"providers": {"mock": provider}}).to_string(),
        );
    };
    write(
        json!({"id": "m1", "contextWindow": 32000.0, "maxTokens": "700", "cost": {"input": "2.5"}}),
    );
    let model = rpc(&home, SHIM, &[]).get("state")["model"].take();
    assert_eq!(
        json!([
            model["contextWindow"],
            model["maxTokens"],
            model["cost"]["input"]
        ]),
        json!([32_000, 700, 2.5])
    );
    write(json!({"id": "m1", "contextWindow": "32k"}));
    home.pipe(SHIM, &["--mode", "rpc"], "")
        .failure()
        .stderr(contains("contextWindow").and(contains("models.json")));
}

#[test]
fn sigterm_cancels_a_printed_run() {
    let home = pi_home(json!({"replies": [bash(GATED)]}));
    let mut shim = Process::spawn(home.command("bash", &["-c", "exec pi-shim -p go </dev/null"]));
    home.await_file("started");
    shim.signal(Signal::SIGTERM);
    assert_eq!(shim.exit_status(), Some(143));
    assert_eq!(home.requests().len(), 1);
}

#[test]
fn a_start_that_fails_says_only_why_and_leaves_no_agent() {
    let home = pi_home(json!({}));
    home.write("../.pi/agent/models.json", "{");
    let failed = home.pipe("pi-shim", &["--mode", "rpc"], "").code(1);
    let said = String::from_utf8_lossy(&failed.get_output().stderr);
    assert!(said.starts_with("pi-shim: "), "{said}");
    assert!(said.contains("models.json"), "{said}");
    assert_eq!(said.lines().count(), 1, "{said}");
    home.await_end_of("agent");
    home.shell("ls ../state/runs").success().stdout("");
}

#[test]
fn a_second_shim_on_a_session_leaves_the_trace_to_the_first_while_that_has_no_agent() {
    let home = pi_home(json!({}));
    let mut first = rpc(&home, SHIM, &["--session", "s.jsonl"]);
    first.run("one");
    home.shell(&format!("pkill -9 -P {}", first.child.id()))
        .success();
    home.await_end_of("--driven");

    let mut second = rpc(&home, SHIM, &["--session", "s.jsonl"]);
    second.run("two");
    first.run("three");
    assert_eq!(texts(&home.last_received()), ["one", "echo: one", "three"]);
    home.shell("ls ../state/runs | wc -l").stdout("2\n");
}
