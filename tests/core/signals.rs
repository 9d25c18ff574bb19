//! The four signals, during a turn and when idle.

use std::io::Write;
use std::process::Stdio;

use crate::support::*;

#[test]
fn sigint_cancels_a_stream_whose_partial_reply_is_recorded_but_not_resent() {
    for provider in PROVIDERS {
        let home = Home::replying(json!([{"thinking": "hm", "text": "half", "end": "hang"}]));
        let mut agent = home.session(&["--deltas", "--provider", provider]);
        agent.prompt("one");
        while agent.until("delta")["data"]["kind"] != "text" {}
        agent.signal(Signal::SIGINT);
        assert_eq!(agent.until("infer_end")["response_preview"], "half");
        assert_eq!(agent.until("steering")["message"], "cancel");
        assert_eq!(agent.until("result")["outcome"], "cancelled");
        assert_eq!(agent.ask("two")["outcome"], "completed");
        assert_eq!(texts(&home.last_received()), ["one", "two"]);
    }
}

#[test]
fn sigint_takes_a_tool_and_its_children_and_answers_every_call() {
    let command = "trap '' TERM INT; sleep 1003 & timeout 2000 sleep 1003 & echo up; wait";
    let home = Home::replying(
        json!([{"calls": [{"name": "bash", "args": {"command": command}}, {"name": "bash", "args": {"command": "sleep 1003"}}]}]),
    );
    let mut agent = home.session(&["--deltas"]);
    agent.prompt("one");
    while agent.until("delta")["data"]["kind"] != "output" {}
    agent.signal(Signal::SIGINT);
    assert_eq!(agent.until("result")["outcome"], "cancelled");
    assert_eq!(
        column(&agent.seen, "tool_result", "output"),
        json!(["up\n\n\nCommand aborted", "Not run: the turn ended first."])
    );
    home.await_end_of("sleep 1003");
    assert_eq!(agent.ask("two")["outcome"], "completed");
}

#[test]
fn idle_signals_never_reach_a_later_prompt() {
    let home = Home::new(
        json!({"rules": [{"when": "go", "calls": [{"name": "bash", "args": {"command": "true"}}]}]}),
    );
    let mut agent = home.session(&[]);
    for _ in 0..50 {
        agent.signal(Signal::SIGINT);
        agent.signal(Signal::SIGUSR1);
        assert_eq!(agent.ask("go")["outcome"], "completed");
    }
}

#[test]
fn sigterm_finishes_the_turn_and_starts_no_other() {
    let home = Home::replying(json!([bash(GATED), {"text": "done"}]));
    let mut agent = home.session(&[]);
    agent.write("one\0two\0");
    agent.until("tool_call");
    agent.signal(Signal::SIGTERM);
    home.write("go", "");
    assert_eq!(agent.exit_status(), Some(0));
    assert_eq!(column(&agent.seen, "result", "response"), json!(["done"]));
    assert_eq!(
        column(&agent.seen, "shutdown", "reason"),
        json!(["SIGTERM"])
    );

    let mut idle = home.session(&[]);
    idle.signal(Signal::SIGTERM);
    assert_eq!(idle.exit_status(), Some(0));
}

#[test]
fn sigint_after_sigterm_and_sighup_both_cancel_and_exit() {
    for (signals, status) in [
        (&[Signal::SIGTERM, Signal::SIGINT][..], 0),
        (&[Signal::SIGHUP], 129),
    ] {
        let home = Home::replying(json!([{"end": "hang"}]));
        let mut agent = home.session(&[]);
        agent.write("one\0two\0");
        agent.until("infer_start");
        for signal in signals.iter() {
            agent.signal(*signal);
        }
        assert_eq!(agent.exit_status(), Some(status));
        assert_eq!(
            column(&agent.seen, "result", "outcome"),
            json!(["cancelled"])
        );
    }
}

#[test]
fn sighup_is_ignored_under_nohup() {
    let home = Home::new(json!({}));
    let mut agent = Process::spawn(home.command("nohup", &["agent"]));
    agent.until("session_start");
    agent.signal(Signal::SIGHUP);
    assert_eq!(agent.ask("still there?")["outcome"], "completed");
}

#[test]
fn sigusr1_yields_after_the_tools_so_that_a_prompt_can_steer() {
    let home = Home::replying(json!([bash(GATED)]));
    let mut agent = home.session(&[]);
    agent.prompt("one");
    agent.until("tool_call");
    agent.signal(Signal::SIGUSR1);
    agent.prompt("turn left");
    home.write("go", "");
    assert_eq!(agent.until("result")["outcome"], "yielded");
    agent.until("result");
    assert_eq!(
        texts(&home.last_received()),
        ["one", "", "through\n", "turn left"]
    );
}

#[test]
fn a_cancelled_one_shot_run_exits_130() {
    let home = Home::replying(json!([{"end": "hang"}]));
    let mut agent = Process::spawn(home.command("agent", &["--json", "go"]));
    agent.stdin = None;
    agent.until("infer_start");
    agent.signal(Signal::SIGINT);
    assert_eq!(agent.exit_status(), Some(130));
}

#[test]
fn signals_work_and_memory_stays_flat_while_stdout_is_stalled() {
    let home = Home::replying(json!([{"text": "word ", "end": "endless"}]));
    let mut command = home.command("agent", &["--deltas", "--run-id", "r"]);
    let mut agent = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = agent.stdin.take().unwrap();
    stdin.write_all(b"go\0").unwrap();
    eventually("the request", || !home.received().is_empty());
    await_sleep(agent.id());
    assert!(memory_kb(agent.id(), "VmHWM") < 60_000);
    kill(agent.id().into(), Signal::SIGINT);
    eventually("the cancel", || {
        column(&home.trace("r"), "result", "outcome") == json!(["cancelled"])
    });
    kill(agent.id().into(), Signal::SIGTERM);
    agent.wait().unwrap();
}

#[test]
fn a_driven_runner_never_runs_half_a_frame_and_ends_with_its_driver() {
    let home = Home::replying(json!([{"text": "ok"}, bash("touch started; sleep 1004")]));
    assert_eq!(
        column(
            &home.converse(&["--driven"], &["whole", "rm -rf /tmp/ha"]),
            "agent_start",
            "prompt"
        ),
        json!(["whole"])
    );

    let mut driver =
        Process::spawn(home.command("bash", &["-c", "agent --driven --run-id r >/dev/null; :"]));
    driver.prompt("go");
    home.await_file("started");
    driver.signal(Signal::SIGKILL);
    home.await_end_of("");
    assert_eq!(
        column(&home.trace("r"), "result", "outcome"),
        json!(["cancelled"])
    );
}

#[test]
fn a_one_shot_run_that_is_hung_up_exits_as_any_other() {
    let home = Home::replying(json!([{"end": "hang"}]));
    let mut agent =
        Process::spawn(home.command("bash", &["-c", "exec agent --json go </dev/null"]));
    agent.until("infer_start");
    agent.signal(Signal::SIGHUP);
    assert_eq!(agent.exit_status(), Some(129));
}
