//! Scripts, literal prompts and stdin mode: what goes in, what comes out, and the exit status.

use std::process::Stdio;

use crate::support::*;

#[test]
fn a_script_runs_from_its_shebang_with_arguments_and_piped_input() {
    let home = Home::replying(json!([{"text": "Looks fine."}]));
    home.write("bin/rules.txt", "Be strict.");
    home.write("bin/review", "#!/usr/bin/env agent\n---\nmodel: m2\ntools: [read_file, search_codebase]\nsystem_prompt: rules.txt\nx-author: x\n---\nReview this.\n");
    home.shell("chmod +x bin/review; echo 'a diff' | bin/review -v words")
        .success()
        .stdout("Looks fine.\n")
        .stderr("");
    let received = home.last_received();
    assert_eq!(texts(&received), ["Review this.\n\n-v words\n\na diff\n"]);
    assert_eq!(
        (received.model.as_str(), received.tools.join(",").as_str()),
        ("m2", "read,grep")
    );
    assert!(received.system.starts_with("Be strict."));
}

#[test]
fn a_script_saved_on_windows_reads_like_a_clean_one() {
    let home = Home::new(json!({}));
    home.write(
        "clean.md",
        "#!/usr/bin/env agent\n---\nmodel: m2\nmax_iterations: 3\nthinking: low\n---\nOne\nTwo\n",
    );
    home.write("untidy.md", "\u{feff}#!/usr/bin/env agent\r\n\r\n--- \r\nModel: m2\r\n\r\nMax-Iterations: 3\rThinking: Low\r\n---\r\n\r\nOne\r\nTwo");
    home.agent(&["clean.md"]).success();
    home.agent(&["untidy.md"]).success().stderr("");
    assert_eq!(home.received()[0], home.received()[1]);
}

#[test]
fn bad_usage_exits_2_and_names_the_cause() {
    let home = Home::new(json!({}));
    home.write("open.md", "---\nmodel: m1\nHello");
    home.write(
        "typed.md",
        "#!/usr/bin/env agent\n---\nmodel: m1\nmax_iterations: many\n---\nHello",
    );
    home.write("wide.md", b"\xff\xfeH\0i\0");
    home.write(
        "huge.md",
        format!("---\n{}---\nHello", "# filler\n".repeat(200_000)),
    );
    for (args, cause) in [
        (&["./missing.md"][..], "no such script"),
        (&["open.md"], "no closing ---"),
        (&["typed.md"], "line 4"),
        (&["wide.md"], "save it as UTF-8"),
        (&["huge.md"], "over the limit of 1 MiB"),
        (&["  "], "the prompt is empty"),
        (&["--tools", "teleport", "hi"], "unknown tool"),
        (&["--provider", "nobody", "hi"], "unknown provider"),
        (&["--base-url", "localhost:80", "hi"], "base URL"),
        (&["--run-id", "../out", "hi"], "not a valid name"),
        (&["--max-cost", "5", "hi"], "price"),
        (&["--mode", "rpc"], "unexpected argument"),
        (&["hi", "--jsno"], "unexpected argument"),
    ] {
        home.agent(args).code(2).stderr(contains(cause));
    }
    assert_eq!(home.received(), []);
}

#[test]
fn stdin_mode_keeps_history_skips_blanks_and_outlives_a_failure() {
    let home = Home::replying(json!([{"text": "one"}, {"status": 401}, {"text": "three"}]));
    let events = home.converse(
        &[],
        &[
            "first\nline",
            " \n",
            "",
            r#"{"type":"abort"}"#,
            "left at EOF",
        ],
    );
    assert_eq!(
        names(&events),
        "session_start agent_start infer_start infer_end agent_complete result \
         agent_start infer_start infer_end agent_error result \
         agent_start infer_start infer_end agent_complete result shutdown"
    );
    assert_eq!(texts(&home.received()[1])[2], r#"{"type":"abort"}"#);
    assert_eq!(column(&events, "result", "turn"), json!([1, 2, 3]));
    assert_eq!(column(&events, "shutdown", "reason"), json!(["eof"]));
    assert!(
        events
            .iter()
            .zip(1..)
            .all(|(event, seq)| event["seq"] == seq)
    );
    assert_eq!(
        texts(&home.last_received()),
        ["first\nline", "one", r#"{"type":"abort"}"#, "left at EOF"]
    );
}

#[test]
fn the_exit_status_tells_the_outcome_in_either_form_of_output() {
    for (reply, flags, status, outcome, resource) in [
        (json!({"text": "done"}), &[][..], 0, "completed", json!([])),
        (json!({"status": 401}), &[], 1, "failed", json!([])),
        (json!({"text": " \n"}), &[], 1, "failed", json!([])),
        (
            bash("true"),
            &["--max-iter", "2"],
            3,
            "exhausted",
            json!(["iterations"]),
        ),
        (
            json!({"text": "half a", "end": "length"}),
            &[],
            3,
            "exhausted",
            json!(["output"]),
        ),
        (
            json!({"end": "hang"}),
            &["--timeout", "0.05"],
            3,
            "exhausted",
            json!(["time"]),
        ),
        (
            bash("sleep 1000"),
            &["--timeout", "0.2"],
            3,
            "exhausted",
            json!(["time"]),
        ),
        (
            bash("true"),
            &["--provider=openai", "--model=gpt-5", "--max-cost=0.1"],
            3,
            "exhausted",
            json!(["cost"]),
        ),
    ] {
        let home = Home::new(json!({"default": reply}));
        home.agent(&[flags, &["go"]].concat())
            .code(status)
            .stdout(if status == 0 { "done\n" } else { "" });
        let events = home
            .agent(&[flags, &["--json", "go"]].concat())
            .code(status)
            .events();
        assert_eq!(events.last().unwrap()["outcome"], outcome);
        assert_eq!(column(&events, "exhausted", "resource"), resource);
    }
}

#[test]
fn a_one_shot_run_says_that_it_awaits_stdin_and_can_be_interrupted() {
    let home = Home::new(json!({}));
    let mut agent = Process::spawn(home.command("bash", &["-c", "exec agent hello 2>&1"]));
    assert!(agent.line().unwrap().contains("waiting for stdin"));
    agent.signal(Signal::SIGINT);
    assert_eq!(agent.exit_status(), Some(130));
}

#[test]
fn stdin_may_be_a_file_or_a_fifo() {
    let home = Home::new(json!({}));
    let script =
        "printf 'a\\0b' >in; agent --text <in; mkfifo fifo; cat in >fifo & agent --text <fifo";
    home.shell(script)
        .success()
        .stdout("echo: a\necho: b\n".repeat(2));
}

#[test]
fn line_separators_are_escaped_and_bad_utf8_is_mended() {
    let home = Home::new(json!({}));
    let printed = home
        .pipe("agent", &[], b"a\xe2\x80\xa8b\xe2\x80\xa9 \xff".as_slice())
        .success()
        .text();
    assert!(!printed.contains(['\u{2028}', '\u{2029}']));
    assert_eq!(
        column(&lines(&printed), "result", "response"),
        json!(["echo: a\u{2028}b\u{2029} \u{fffd}"])
    );
}

#[test]
fn deltas_give_each_piece_once_and_stay_out_of_the_trace() {
    let home = Home::replying(
        json!([{"thinking": "let me see", "text": "I will look", "calls": [{"name": "bash", "args": {"command": "echo hi"}}]}, {"text": "."}]),
    );
    let events = home.converse(&["--deltas", "--run-id", "r"], &["go"]);
    let deltas = named(&events, "delta");
    let joined = |kind: &str| {
        deltas
            .iter()
            .filter(|delta| delta["data"]["kind"] == kind)
            .map(|delta| delta["data"]["text"].as_str().unwrap())
            .collect::<String>()
    };
    assert_eq!(
        ["thinking", "text", "arguments", "output"].map(joined),
        [
            "let me see",
            "I will look.",
            r#"{"command":"echo hi"}"#,
            "hi\n"
        ]
    );
    assert!(deltas.iter().all(|delta| delta.get("seq").is_none()));
    assert_eq!(home.trace("r").len(), events.len() - deltas.len());
}

#[test]
fn a_prompt_over_the_limit_fails_at_once_and_the_session_goes_on() {
    let home = Home::new(json!({}));
    let mut agent = Process::spawn(home.command("bash", &["-c", "ulimit -d 300000; exec agent"]));
    agent.write(vec![b'x'; (64 << 20) + 1]);
    assert_eq!(
        agent.until("result")["error"],
        "the prompt is over the limit of 64 MiB"
    );
    agent.write(vec![b'x'; 400 << 20]);
    assert_eq!(agent.ask("\0next")["response"], "echo: next");
    home.shell("ulimit -d 300000; yes | agent hello")
        .code(2)
        .stderr(contains("over the limit of 64 MiB"));
}

#[test]
fn a_closed_stdout_cancels_the_turn_and_leaves_a_whole_trace() {
    let home = Home::new(json!({"default": bash("sleep 1001")}));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = home.command("agent", &["--json", "--run-id", "r", "go"]);
    let output = command
        .stdin(Stdio::null())
        .stdout(writer)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write to stdout"));
    assert_eq!(
        named(&home.trace("r"), "result")
            .iter()
            .filter(|result| result["success"] == true)
            .count(),
        0
    );
    home.await_end_of("sleep 1001");
}

#[test]
fn on_a_terminal_a_line_is_a_prompt_and_control_keys_work() {
    let home = Home::replying(
        json!([{"text": "first \u{1b}[31manswer"}, bash("sleep 1002"), {"text": "last answer"}]),
    );
    let tmux = |command: &str| {
        home.shell(&format!("tmux -S tmux.sock {command}"))
            .success()
            .text()
    };
    let shows = |text: &str| eventually(text, || tmux("capture-pane -p").contains(text));
    tmux("-u new-session -d \"agent; echo exit \\$?; cat\"");
    shows(">");
    tmux("send-keys one Enter");
    shows("first ␛[31manswer");
    shows("tokens so far, cost unknown");
    tmux("send-keys two Enter");
    shows("bash sleep 1002");
    tmux("send-keys C-c");
    shows("the turn was cancelled");
    tmux("send-keys three Enter");
    shows("last answer");
    eventually("the prompt", || {
        tmux("capture-pane -p").trim_end().ends_with('>')
    });
    tmux("send-keys C-d");
    shows("exit 0");
    tmux("kill-server");
}

#[test]
fn completions_are_valid_shell() {
    let home = Home::new(json!({}));
    home.shell("source <(agent --completions bash); source <(agentd completions bash); complete -p agent agentd").success();
}
