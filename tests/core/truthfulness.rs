//! No input is dropped in silence, and the exit status tells what happened.

use crate::support::*;

#[test]
fn send_and_run_append_piped_input() {
    let home = Home::new(json!({}));
    home.shell("agentd start a; echo 'a diff' | agentd send a --wait 'review this'")
        .stdout("echo: review this\n\na diff\n");
    home.shell("agentd wait $(echo 'a log' | agentd run 'explain this')")
        .stdout("echo: explain this\n\na log\n");
    home.pipe(
        "agentd",
        &["send", "a", "--wait", "mixed"],
        b"ok\ncaf\xe9".as_slice(),
    )
    .success()
    .stderr(contains("line 2 is not UTF-8"));
}

#[test]
fn an_empty_key_is_refused() {
    let home = Home::new(json!({}));
    home.shell("agentd start a; agentd send a --key '' hi")
        .code(2)
        .stderr(contains("key is empty"));
}

#[test]
fn a_line_that_the_terminal_has_cut_is_not_sent() {
    let home = Home::new(json!({}));
    let tmux = |command: &str| {
        home.shell(&format!("tmux -S tmux.sock {command}"))
            .success()
            .text()
    };
    let shows = |text: &str| eventually(text, || tmux("capture-pane -pJ").contains(text));
    tmux("new-session -d env TERM=dumb agent");
    shows(">");
    tmux(&format!("send-keys {} Enter", "x".repeat(5000)));
    shows("the terminal cut the line");
    tmux("kill-server");
    assert_eq!(home.received(), []);
}

#[test]
fn wait_for_all_fails_if_a_prompt_did_since_the_last_wait() {
    let home = Home::new(json!({"rules": [
        {"when": "bad", "status": 400, "error": "not that"},
        {"when": "long", "text": "half", "end": "length"},
    ]}));
    home.shell(
        "agentd start a; agentd wait a; ! agentd send a --wait bad; agentd send a --wait fine",
    )
    .success();
    for _ in 0..2 {
        home.agentd(&["wait", "a"])
            .code(1)
            .stderr("agentd: prompt 1 failed: 400 not that\n");
    }
    home.shell("agentd send a fine; agentd wait a").success();
    home.shell("agentd send a long; agentd wait a").code(3);
}

#[test]
fn with_only_answers_on_stdout_the_status_tells_of_a_failed_turn() {
    let home = Home::new(json!({"rules": [{"when": "bad", "status": 401}]}));
    home.shell("echo bad | agent --text").code(1);
    home.shell(r"printf 'bad\0fine' | agent --text")
        .code(1)
        .stdout("echo: fine\n");
    home.shell("echo fine | agent --text").success();
}

#[test]
fn a_one_shot_run_that_is_stopped_before_its_turn_is_no_success() {
    let home = Home::new(json!({}));
    let mut agent = Process::spawn(home.command("agent", &["--json", "hello"]));
    agent.until("session_start");
    agent.signal(Signal::SIGTERM);
    assert_eq!(agent.exit_status(), Some(130));
}

#[test]
fn wait_and_cancel_take_the_id_of_a_detached_run() {
    let home = Home::replying(json!([{"end": "hang"}]));
    home.shell("id=$(agentd run hi); agentd cancel $id; agentd wait $id")
        .code(130)
        .stdout("1\n")
        .stderr(contains("cancelled"));
}

#[test]
fn an_agent_and_a_run_cannot_share_a_name() {
    let home = Home::new(json!({}));
    home.shell("agentd start web; agent --run-id web hi")
        .code(2)
        .stderr(contains("web is an agent"));
    home.shell("agent --run-id job hi; agentd start job")
        .failure()
        .stderr(contains("id of a run"));
    home.agentd(&["fork", "web", "job"])
        .failure()
        .stderr(contains("id of a run"));
}

#[test]
fn a_character_that_is_split_between_two_events_is_whole() {
    let chat = |text: &str| format!(r#"data: {{"choices":[{{"delta":{{"content":"{text}"}}}}]}}"#);
    let raw = [
        chat(r"a \\ud83d \ud83d"),
        chat(r"\ude00 \ud83d\ude01"),
        "data: [DONE]\n\n".into(),
    ]
    .join("\n\n");
    let home = Home::replying(json!([{"raw": raw}]));
    let events = home.converse(&["--deltas"], &["go"]);
    assert_eq!(
        column(&events, "result", "response"),
        json!([r"a \ud83d 😀 😁"])
    );
    assert_eq!(
        column(&events, "delta", "text"),
        json!([r"a \ud83d ", "😀 😁"])
    );
}

#[test]
fn prompts_that_a_sigterm_leaves_unrun_are_reported() {
    let home = Home::replying(json!([bash(GATED)]));
    home.shell(
        r"printf 'one\0two\0' | agent --text & until [ -e started ]; do sleep 0.01; done
          kill $!; touch go; wait $!",
    )
    .code(130)
    .stderr(contains("have not run"));
}
