//! Kills in the midst of an approval, a delegate, an MCP call, a snapshot and an undo, all seeded.

use crate::snapshots::{fingerprint, in_repository};
use crate::support::*;

const ROUNDS_IN_A_HOME: usize = 10;

/// Starts `a` and the commands, and kills its runner or its supervisor within that time.
fn strike(home: &Home, commands: &str, most_millis: u64, random: &mut fastrand::Rng) {
    home.agentd(&["start", "a"]).success();
    let status = home.status("a");
    let mut client =
        Process::spawn(home.command("bash", &["-c", &format!("{{ {commands}; }} &>/dev/null")]));
    pause(random, most_millis);
    kill_either(home, &status, random);
    client.close();
}

/// Stops the agent after one more prompt, and returns its trace.
fn settle(home: &Home) -> Vec<Value> {
    home.shell("agentd start a; agentd send a --wait last; agentd stop a")
        .success();
    home.await_end_of("");
    let trace = home.trace("a");
    assert_each_turn_has_one_result(&trace);
    trace
}

/// The call adds to the file `ran`, and then goes on for as long as the file `hold` exists.
fn strike_held_call(home: &Home, random: &mut fastrand::Rng) {
    home.shell("agentd start a; agentd wait a || true; touch hold")
        .success();
    let (status, ran) = (home.status("a"), home.read("ran"));
    home.agentd(&["send", "a", "work"]).success();
    eventually("the call", || home.read("ran") != ran);
    kill_either(home, &status, random);
    home.shell("rm hold").success();
}

/// Every other kill is sure to meet a call, however slow the machine is.
fn strike_calls(make_home: impl Fn() -> Home, most_millis: u64, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut cut_calls = 0;
    for _ in 0..rounds(2, 20) {
        let home = make_home();
        home.write("ran", "");
        for _ in 0..ROUNDS_IN_A_HOME / 2 {
            strike(&home, "agentd send a work", most_millis, &mut random);
            strike_held_call(&home, &mut random);
        }
        home.shell("agentd start a; agentd send a --wait work")
            .success();
        let trace = settle(&home);
        assert_eq!(named(&trace, "result").len(), ROUNDS_IN_A_HOME + 2);
        assert_ne!(home.read("ran"), "");
        assert_no_tool_ran_twice(&home);
        let results = named(&trace, "tool_result");
        assert_eq!(results.last().unwrap()["success"], true);
        cut_calls += results
            .iter()
            .filter(|result| result["success"] == false)
            .count();
    }
    assert!(cut_calls > 0, "no kill met a call");
}

#[test]
fn a_kill_during_a_delegate_leaves_no_process_and_runs_nothing_twice() {
    let with_delegate = || {
        let command = "echo {request} >>ran; while [ -e hold ]; do sleep 0.01; done";
        let rules = json!([
            {"when": "work", "calls": call("delegate", json!({"prompt": "a small job"}))["calls"]},
            {"when": "a small job", "calls": bash(command)["calls"]},
        ]);
        let home = Home::new(json!({"rules": rules, "default": {"text": "ok"}}));
        home.shell("agentd start a --tools bash,delegate").success();
        home
    };
    strike_calls(with_delegate, 80, 1);
}

#[test]
fn a_kill_during_an_mcp_call_leaves_no_server_and_runs_nothing_twice() {
    let with_server = || {
        let noting = call(
            "mcp__odd__answer",
            json!({"note": "{request}", "content": []}),
        );
        let rules = json!([{"when": "work", "calls": noting["calls"]}]);
        crate::mcp::with_server(
            Home::new(json!({"rules": rules, "default": {"text": "ok"}})),
            "",
        )
    };
    strike_calls(with_server, 40, 2);
}

#[test]
fn a_kill_during_an_approval_runs_only_what_was_approved_and_that_once() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..rounds(1, 20) {
        let home = Home::new(counting_model());
        home.shell("touch ran; agentd start a --ask bash").success();
        for turn in 1..=ROUNDS_IN_A_HOME {
            let answer = if turn % 3 == 0 { "deny" } else { "approve" };
            let ran_before = home.read("ran");
            home.agentd(&["send", "a", "work"]).success();
            eventually("the question", || home.status("a")["status"] == "waiting");
            strike(&home, &format!("agentd {answer} a"), 25, &mut random);
            home.agentd(&["start", "a"]).success();
            // An answer that the kill has cut off is asked for again.
            eventually("the turn's end", || {
                home.agentd(&[answer, "a"]).get_output();
                named(&home.trace("a"), "result").len() == turn
            });
            assert!(answer == "approve" || home.read("ran") == ran_before);
        }
        let trace = settle(&home);
        assert!(!named(&trace, "tool_call").is_empty());
        assert_no_tool_ran_twice(&home);
    }
}

const CHANGE: &str = "for file in many/*; do echo {request} >>$file; done; touch new-{request}";

fn with_many_files() -> Home {
    let home = in_repository(&[("change", CHANGE)]);
    home.shell("mkdir many; for n in $(seq 200); do echo $n >many/$n; done")
        .success();
    home
}

#[test]
fn after_kills_during_snapshots_every_turn_can_be_undone() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..rounds(1, 15) {
        let home = with_many_files();
        let before = fingerprint(&home, ".");
        for _ in 0..ROUNDS_IN_A_HOME {
            strike(&home, "agentd send a 'do change'", 200, &mut random);
            // The next kill is for the next turn.
            home.shell("agentd start a; agentd wait a || true")
                .success();
        }
        home.shell("agentd send a --wait 'do change'").success();
        settle(&home);
        // A turn that was killed before it changed anything has nothing to undo.
        let undone = home.shell(&format!(
            "for n in $(seq {} -1 1); do agentd undo a $n 2>&1 || true; done",
            ROUNDS_IN_A_HOME + 1
        ));
        assert_eq!(fingerprint(&home, "."), before, "{}", undone.text());
    }
}

#[test]
fn an_undo_that_is_killed_can_be_finished_and_the_model_is_told() {
    let mut random = fastrand::Rng::with_seed(5);
    let home = with_many_files();
    let before = fingerprint(&home, ".");
    for _ in 0..rounds(8, 150) {
        let n = home
            .shell("n=$(agentd send a 'do change'); agentd wait a $n >/dev/null; echo $n")
            .success()
            .text();
        let supervisor = home.status("a")["supervisor_pid"].as_u64().unwrap();
        let mut client = Process::spawn(home.command("agentd", &["undo", "a", n.trim()]));
        pause(&mut random, 150);
        kill(supervisor, Signal::SIGKILL);
        client.signal(Signal::SIGKILL);
        while client.line().is_some() {}
        eventually("the death", || home.status("a")["supervisor_pid"].is_null());
        let again = home.shell(&format!(
            "agentd start a; agentd undo a {} 2>&1 || true; agentd send a --wait look",
            n.trim()
        ));
        assert_eq!(fingerprint(&home, "."), before, "{}", again.text());
        let received = home.last_received();
        let note = texts(&received).into_iter().rev().nth(1).unwrap();
        assert!(note.contains("undo"), "{note}");
    }
}
