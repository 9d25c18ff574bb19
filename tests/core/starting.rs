//! An agent while it starts or stops.

use crate::support::*;

/// The runner `bash slow` goes on loading until it finds the file `go`, which it takes away.
fn with_slow_runner(script: Value) -> Home {
    let home = Home::new(script);
    home.write(
        "slow",
        "touch loading\nuntil rm go 2>/dev/null; do sleep 0.01; done\nexec agent \"$@\"\n",
    );
    home
}

fn await_stopping(home: &Home) {
    eventually("the stop", || {
        let summary = home.status("a")["summary"].to_string();
        summary.contains("(stopping)")
    });
}

fn starting_slowly() -> (Home, Process) {
    let home = with_slow_runner(json!({}));
    let starting = Process::spawn(home.command("agentd", &["start", "a", "--runner", "bash slow"]));
    home.await_file("loading");
    (home, starting)
}

#[test]
fn the_probe_fails_until_the_runner_is_up() {
    let (home, mut starting) = starting_slowly();
    home.agentd(&["status", "a", "--check"])
        .code(1)
        .stdout(contains("(starting)"));
    home.write("go", "");
    assert_eq!(starting.exit_status(), Some(0));
    home.agentd(&["status", "a", "--check"]).success();
}

#[test]
fn a_stop_ends_a_first_runner_that_hangs_as_it_starts() {
    let (home, mut starting) = starting_slowly();
    home.shell("agentd send a kept; agentd stop a").success();
    assert_eq!(starting.exit_status(), Some(2));
    home.await_end_of("bash slow");
    let status = home.status("a");
    assert_eq!(status["status"], "stopped");
    assert_eq!(status["queued"], 1);
}

#[test]
fn a_prompt_and_a_stop_are_heard_while_a_later_runner_starts() {
    let (home, mut starting) = starting_slowly();
    home.write("go", "");
    assert_eq!(starting.exit_status(), Some(0));
    let kill_runner = || {
        home.shell("rm loading").success();
        kill(home.status("a")["pid"].as_u64().unwrap(), Signal::SIGKILL);
        home.await_file("loading");
    };

    kill_runner();
    home.shell("agentd send a one; touch go").success();
    eventually("the request", || home.requests().len() == 1);

    kill_runner();
    home.agentd(&["stop", "a"]).success();
    home.await_end_of("bash slow");
    assert_eq!(home.status("a")["status"], "stopped");
}

#[test]
fn the_probe_fails_for_an_agent_that_is_stopping_and_for_a_run() {
    let home = Home::replying(json!([{"text": "done"}, bash(GATED)]));
    home.shell("agent --run-id r go; agentd start a; agentd send a go")
        .success();
    home.agentd(&["status", "r", "--check"]).code(1);
    home.await_file("started");
    home.agentd(&["status", "a", "--check"]).success();

    let mut stopping = Process::spawn(home.command("agentd", &["stop", "a"]));
    await_stopping(&home);
    home.agentd(&["status", "a", "--check"]).code(1);
    home.write("go", "");
    assert_eq!(stopping.exit_status(), Some(0));
}

#[test]
fn the_probe_fails_while_a_new_runner_takes_the_place_of_the_old() {
    let home = with_slow_runner(json!({}));
    home.agentd(&["start", "a"]).success();
    let mut setting = Process::spawn(home.command("agentd", &["set", "a", "runner=bash slow"]));
    home.await_file("loading");
    home.agentd(&["status", "a", "--check"]).code(1);
    home.write("go", "");
    assert_eq!(setting.exit_status(), Some(0));
}

#[test]
fn a_start_that_is_stopped_undoes_nobody_elses_edit() {
    let (home, mut first) = starting_slowly();
    home.write("go", "");
    assert_eq!(first.exit_status(), Some(0));
    home.shell("agentd stop a; rm loading").success();

    let mut second = Process::spawn(home.command("agentd", &["start", "a"]));
    home.await_file("loading");
    home.shell("echo Be brief. >>../state/agents/a/agent.md; agentd stop a")
        .success();
    assert_eq!(second.exit_status(), Some(2));
    assert!(
        home.read("../state/agents/a/agent.md")
            .contains("Be brief.")
    );
}

#[test]
fn a_signal_during_a_start_in_the_foreground_is_no_failure() {
    let home = with_slow_runner(json!({}));
    let words = ["start", "a", "--foreground", "--runner", "bash slow"];
    let mut supervisor = Process::spawn(home.command("agentd", &words));
    home.await_file("loading");
    supervisor.signal(Signal::SIGTERM);
    assert_eq!(supervisor.exit_status(), Some(0));
    home.await_end_of("bash slow");
}

#[test]
fn a_stop_at_once_during_a_start_keeps_a_turn_that_waits() {
    let home = with_slow_runner(json!({"replies": [bash("true")]}));
    home.shell("agentd start a --ask bash; agentd send a go")
        .success();
    eventually("the question", || home.status("a")["status"] == "waiting");
    home.shell("agentd stop a; agentd set a 'runner=bash slow'")
        .success();

    let _starting = Process::spawn(home.command("agentd", &["start", "a"]));
    home.await_file("loading");
    let mut stopping = Process::spawn(home.command("agentd", &["stop", "a", "--now"]));
    await_stopping(&home);
    home.write("go", "");
    assert_eq!(stopping.exit_status(), Some(0));
    assert_eq!(named(&home.trace("a"), "result").len(), 0);
    home.agentd(&["queue", "a"]).stdout(contains("queued"));
}
