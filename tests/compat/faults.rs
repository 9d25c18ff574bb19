//! Kills and races, through the shim and a cutover. `scripts/soak` runs the long forms.

use crate::pi::*;
use crate::support::*;

#[test]
fn a_shim_killed_at_any_moment_leaves_a_session_that_goes_on() {
    let mut random = fastrand::Rng::with_seed(1);
    let home = pi_home(counting_model());
    for round in 0..rounds(15, 250) {
        let file = format!("{}.jsonl", round / 10);
        let mut shim = rpc(&home, SHIM, &["--session", &file]);
        assert_eq!(shim.run("check")["messages"][1]["stopReason"], "stop");
        shim.request(json!({"type": "prompt", "message": "work"}));
        pause(&mut random, 25);
        shim.signal(Signal::SIGKILL);
        home.await_end_of("");
        assert_eq!(
            home.read(&file).matches("\"text\":\"work\"").count(),
            round % 10 + 1,
            "an acknowledged prompt is lost"
        );
    }
    assert_no_tool_ran_twice(&home);
}

#[test]
fn no_abort_or_steer_ever_hits_the_wrong_run() {
    let mut random = fastrand::Rng::with_seed(2);
    let home = pi_home(counting_model());
    let mut shim = rpc(&home, SHIM, &[]);
    for round in 0..rounds(100, 3400) {
        shim.send(
            json!({"type": "prompt", "message": if random.bool() { "work" } else { "talk" }}),
        );
        pause(&mut random, 6);
        let steers = random.bool();
        shim.send(if steers {
            json!({"type": "steer", "message": "left"})
        } else {
            json!({"type": "abort"})
        });
        assert!(shim.until("agent_settled")["aborted"] == false || !steers);
        shim.request(json!({"type": "clear_queue"}));
        assert_eq!(shim.run("work")["messages"][3]["stopReason"], "stop");
        assert_eq!(shim.until("agent_settled")["aborted"], false);
        shim.seen.clear();
        if round % 10 == 9 {
            shim.request(json!({"type": if random.bool() { "new_session" } else { "shutdown" }}));
            assert_eq!(shim.close(), Some(0));
            shim = rpc(&home, SHIM, &[]);
        }
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_cutover_or_rollback_killed_at_any_moment_can_be_rerun() {
    let mut random = fastrand::Rng::with_seed(3);
    let home = crate::cutover::on_pi(counting_model());
    let count = rounds(4, 60);
    for round in 0..count {
        let (command, runner) = if round % 2 == 0 {
            ("cutover", "agent")
        } else {
            ("rollback", "pi-runner")
        };
        home.agentd(&["send", "a", "work"]).success();
        let killed = Process::spawn(home.command("agent-migrate", &[command, "a"]));
        pause(&mut random, 1500);
        drop(killed);
        home.shell(&format!(
            "agent-migrate {command} a; agentd send a --wait check"
        ))
        .success();
        assert_eq!(
            column(&home.trace("a"), "session_start", "runner")
                .as_array()
                .unwrap()
                .last()
                .unwrap(),
            runner
        );
    }
    assert_eq!(
        column(&home.trace("a"), "result", "outcome"),
        json!(vec!["completed"; 2 * count + 1])
    );
    assert_no_tool_ran_twice(&home);
    home.agentd(&["stop", "a"]).success();
    home.await_end_of("");
}

#[test]
#[ignore = "needs real pi"]
fn no_kill_in_the_host_lets_a_call_past_its_gate_or_runs_one_twice() {
    let gate = r#"export default (pi) => pi.on("tool_call", async (call) => {
      await new Promise((resolve) => setTimeout(resolve, 20));
      return call.input.command === "touch forbidden" ? { block: true } : undefined;
    });"#;
    let calls = ["touch forbidden", "echo {request} >>ran"].map(|one| bash(one)["calls"][0].take());
    let script = json!({"rules": [{"when": "work", "calls": calls}], "default": {"text": "ok"}});
    let home = pi_home(script).with("PI_COMMAND", &real(NEW));
    home.write("../.pi/agent/extensions/gate.ts", gate);
    let mut random = fastrand::Rng::with_seed(4);
    let mut sent = Vec::new();
    for round in 0..rounds(4, 100) {
        sent.extend([format!("check {round}"), format!("work {round}")]);
        home.shell(&format!(
            "agentd start a --runner pi-host; agentd send a --wait 'check {round}'"
        ))
        .success();
        let status = home.status("a");
        let runner = status["pid"].as_u64().unwrap();
        home.agentd(&["send", "a", &format!("work {round}")])
            .success();
        pause(&mut random, 130);
        let command = match round % 4 {
            0 => format!("pkill -KILL -P {runner} -x pi"),
            1 => format!("pkill -KILL -P {runner} -x agent"),
            2 => format!("kill -KILL {runner}"),
            _ => format!("kill -KILL {}", status["supervisor_pid"]),
        };
        // The host replaces its agent when the history changes, so a kill of that one may miss.
        eventually("the death", || {
            home.shell(&command).get_output();
            home.status("a")["pid"] != runner
        });
        home.agentd(&["stop", "a"]).success();
    }
    home.shell("agentd start a; agentd send a --wait last; agentd stop a")
        .success();
    sent.push("last".into());
    assert_eq!(
        column(&home.trace("a"), "agent_start", "prompt"),
        json!(sent)
    );
    assert!(!home.work.join("forbidden").exists());
    home.shell("touch ran").success();
    assert_no_tool_ran_twice(&home);
    home.await_end_of("");
}
