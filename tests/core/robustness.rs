//! A supervisor runs no prompt twice, and neither its clients nor its surroundings bring it down.

use std::io::{Read, Write};
use std::process::Stdio;

use crate::http::Daemon;
use crate::support::*;

const FOLDER: &str = "../state/agents/a";

/// An agent in the middle of a tool that notes each run in `ran`, and which `go` lets finish.
fn busy() -> Home {
    let calls = bash(&format!("echo >>ran; {GATED}"))["calls"].clone();
    let home = Home::new(json!({"rules": [{"when": "work", "calls": calls}]}));
    home.shell("agentd start a; agentd send a work").success();
    home.await_file("started");
    home
}

#[test]
fn a_replaced_or_rewritten_inbox_stops_the_agent_after_its_turn() {
    for change in [
        "sed -i s/work/WORK/ inbox.jsonl",
        "sed s/work/longer/ inbox.jsonl >copy; cat copy >inbox.jsonl",
    ] {
        let home = busy();
        home.shell(&format!("(cd {FOLDER}; {change}); touch go"))
            .success();
        home.await_end_of("supervise");
        assert!(
            home.status("a")["summary"]
                .as_str()
                .unwrap()
                .contains("inbox.jsonl was removed, replaced")
        );
        home.shell("agentd start a; agentd wait a 1")
            .stdout("echo: through\n");
        assert_eq!(home.read("ran"), "\n");
    }
}

#[test]
fn a_prompt_whose_trace_is_lost_is_not_run_again() {
    let home = busy();
    home.shell(&format!("rm {FOLDER}/events.jsonl")).success();
    home.await_end_of("");
    home.shell("touch go; agentd start a; agentd wait a 1")
        .code(1)
        .stderr(contains("crashed"));
    assert_eq!(home.read("ran"), "\n");
}

#[test]
fn a_supervisor_whose_folder_is_gone_stops_and_leaves_a_successor_alone() {
    for removal in [
        "rm -r ../state",
        "mv ../state ../old",
        "mv ../state/agents/a ../old",
    ] {
        let home = busy();
        let old = home.status("a")["supervisor_pid"].clone();
        home.shell(&format!("{removal}; agentd start a; agentd send a work"))
            .success();
        eventually("the old one's end", || {
            std::fs::read(format!("/proc/{old}/cmdline"))
                .unwrap_or_default()
                .is_empty()
        });
        home.shell("touch go; agentd wait a 1")
            .stdout("echo: through\n");
        assert_eq!(home.read("ran"), "\n\n");
        assert_eq!(home.status("a")["status"], "idle");
    }
    let home = Home::new(json!({}));
    let mut supervisor =
        Process::spawn(home.command("bash", &["-c", "agentd start a --foreground 2>&1"]));
    eventually("the start", || {
        home.agentd(&["status"]).text().contains("idle")
    });
    home.shell("agentd send a --wait hi; rm -r ../state")
        .success();
    assert!(supervisor.line().unwrap().contains("was removed"));
    assert_eq!(supervisor.exit_status(), Some(1));
    assert!(!home.root.join("state").exists());
}

#[test]
fn more_waiters_than_descriptors_all_get_their_answer() {
    let home = Home::replying(json!([bash(GATED)]));
    home.shell("ulimit -n 64; agentd start a; agentd send a go")
        .success();
    let supervisor = home.status("a")["supervisor_pid"].clone();
    let mut waiters: Vec<_> = (0..100)
        .map(|_| Process::spawn(home.command("agentd", &["wait", "a", "1"])))
        .collect();
    home.shell("agentd send a second; agentd set a model=m2; touch go; agentd wait a 2")
        .success();
    for waiter in &mut waiters {
        assert_eq!(waiter.line().unwrap(), "echo: through");
    }
    assert_eq!(home.status("a")["supervisor_pid"], supervisor);
}

#[test]
fn no_client_waits_on_a_dead_supervisor() {
    let home = busy();
    let script = "agentd send a --wait second 2>&1 </dev/null";
    let mut sender = Process::spawn(home.command("bash", &["-c", script]));
    eventually("the prompt", || home.status("a")["queued"] == 1);
    kill(
        home.status("a")["supervisor_pid"].as_u64().unwrap(),
        Signal::SIGKILL,
    );
    assert!(
        sender
            .line()
            .unwrap()
            .contains("prompt 2 is still queued, but the supervisor died")
    );
    assert_eq!(sender.exit_status(), Some(1));
    home.agentd(&["wait", "a"]).code(1).stderr(contains(
        "prompt 1 has begun, and will not run again, but the supervisor died",
    ));
    home.shell("agentd queue a | grep -c queued").stdout("1\n");
    let daemon = Daemon::start(&home);
    assert_eq!(
        daemon
            .request(
                "POST",
                "/agents/a/send",
                json!({"message": "x", "wait": true})
            )
            .0,
        503
    );
    home.shell("agentd start a; agentd wait a 2")
        .stdout("echo: second\n");
}

#[test]
fn a_full_disk_is_named_and_a_purge_frees_it() {
    let home = Home::replying(json!([{"text": "word ", "repeat": 20_000}, bash(GATED)]));
    let script = format!(
        "agentd start a; agentd send a --wait one >/dev/null; agentd send a two; agentd send a three
         until [ -e started ]; do sleep 0.01; done
         ! cat /dev/zero >$AGENTD_STATE_DIR/filler 2>/dev/null
         ! head -c 4095 /dev/zero | tr '\\0' '\\n' >>{FOLDER}/events.jsonl 2>/dev/null
         touch go
         until agentd status a | grep -q 'disk is full'; do sleep 0.01; done
         agentd reset a --purge; agentd wait a 3; agentd stop a"
    );
    home.write("script", script);
    let small_disk =
        "mkdir -p ../state; bwrap --dev-bind / / --size 1000000 --tmpfs $AGENTD_STATE_DIR";
    home.shell(&format!("{small_disk} bash -e script"))
        .success()
        .stdout("2\n3\necho: three\n");
}

#[test]
fn restart_stops_nothing_if_the_agent_would_not_start_again() {
    for runner in ["agent", "$PWD/wrapper"] {
        let home = Home::new(json!({}));
        home.write("wrapper", "#!/bin/sh\nexec agent \"$@\"\n");
        home.write(
            "../.config/agent/models.yaml",
            "models: [{name: m1, api_key: $MY_KEY}]",
        );
        home.shell(&format!(
            "chmod +x wrapper; MY_KEY=k agentd start a --runner {runner}"
        ))
        .success();
        let before = home.status("a")["pid"].clone();
        home.agentd(&["restart", "a"])
            .code(2)
            .stderr(contains("$MY_KEY"));
        assert_eq!(home.status("a")["pid"], before);
        home.shell("MY_KEY=k agentd restart a; agentd send a --wait hi")
            .success();
        assert_ne!(home.status("a")["pid"], before);
    }
}

#[test]
fn start_in_the_foreground_keeps_no_bad_setting() {
    let home = Home::new(json!({}));
    home.shell("agentd start a; agentd stop a").success();
    home.agentd(&["start", "a", "--foreground", "--provider", "nobody"])
        .code(2);
    home.shell("agentd start a; agentd send a --wait hi")
        .success();
}

#[test]
fn an_agent_never_works_in_its_state_folder_for_want_of_a_cwd() {
    let home = Home::new(json!({"rules": [{"when": "where", "calls": bash("pwd")["calls"]}]}));
    home.write(&format!("{FOLDER}/agent.md"), "Be brief.\n");
    let expected = format!("echo: {}\n", home.work.display());
    home.shell("agentd start a; agentd send a --wait where")
        .stdout(expected);
    home.agentd(&["set", "a", "cwd="]).code(2);
    home.write(&format!("{FOLDER}/agent.md"), "");
    home.agentd(&["send", "a", "where"]).success();
    eventually("the error", || {
        home.status("a")["summary"]
            .as_str()
            .unwrap()
            .contains("add cwd")
    });
    assert_eq!(home.status("a")["queued"], 1);
}

#[test]
fn a_runner_that_writes_no_trace_is_refused() {
    let home = Home::new(json!({}));
    home.write("forgetful", "#!/bin/sh\nexec agent --driven --no-trace\n");
    home.shell("chmod +x forgetful; agentd start a --runner $PWD/forgetful")
        .code(2)
        .stderr(contains("did not write to the trace"));
}

#[test]
fn an_agents_own_tool_cannot_wait_for_that_agent() {
    for (command, output) in [
        ("agentd restart a", "cannot restart it"),
        ("agentd rm a", "cannot remove it"),
        ("agentd send a --wait hi", "cannot wait for it"),
        ("agentd wait a", "cannot wait for it"),
        ("agentd set a model=m2 && echo set", "set"),
        ("agentd reset a && echo due", "due"),
    ] {
        let home = Home::replying(json!([bash(command)]));
        home.shell("agentd start a --sandbox off; agentd send a --wait go")
            .success()
            .stdout(contains(output));
        home.agentd(&["send", "a", "--wait", "hi"])
            .stdout("echo: hi\n");
    }
    let home = Home::replying(json!([bash("agentd stop a && echo asked")]));
    home.shell("agentd start a; agentd send a --wait go")
        .stdout("echo: asked\n");
    home.await_end_of("");
}

#[test]
fn what_an_agents_tool_starts_under_agentd_lives_by_itself() {
    let home = Home::new(json!({"rules": [
        {"when": "breed", "calls": bash("agentd start b; agentd run 'run long' >id")["calls"]},
        {"when": "run long", "calls": bash(GATED)["calls"]},
    ]}));
    home.shell(
        "agentd start a --sandbox off; agentd send a --wait breed; agentd restart a; agentd stop a",
    )
    .success();
    home.shell("agentd send b --wait hi; touch go; agentd wait $(cat id)")
        .stdout("echo: hi\necho: through\n");
}

/// Holds the inbox's lock, as a client that was stopped at the wrong moment does.
fn lock_inbox(home: &Home) -> std::fs::File {
    let path = home.work.join(FOLDER).join("inbox.jsonl");
    let inbox = std::fs::OpenOptions::new().append(true).open(path).unwrap();
    eventually("the lock", || {
        omni_agent::sys::lock::try_take(&inbox).unwrap()
    });
    inbox
}

#[test]
fn a_locked_inbox_holds_up_only_its_own_prompts() {
    let home = busy();
    home.agentd(&["start", "b"]).success();
    let daemon = Daemon::start(&home);
    let inbox = lock_inbox(&home);
    let mut stalled = daemon.connect();
    let body = r#"{"message": "second"}"#;
    write!(
        stalled,
        "{}content-length: {}\r\n\r\n{body}",
        daemon.head("POST /agents/a/send"),
        body.len()
    )
    .unwrap();
    assert_eq!(
        daemon
            .request(
                "POST",
                "/agents/b/send",
                json!({"message": "hi", "wait": true})
            )
            .0,
        200
    );

    home.write("go", "");
    eventually("the cause", || {
        home.status("a")["summary"]
            .as_str()
            .unwrap()
            .contains("locked")
    });
    drop(inbox);
    stalled.read_exact(&mut [0; 12]).unwrap();
    home.shell("agentd wait a 1; agentd wait a 2")
        .stdout("echo: through\necho: second\n");
    assert_eq!(home.read("ran"), "\n");
}

#[test]
fn the_daemon_drops_a_silent_connection_and_the_follower_of_a_removed_agent() {
    let home = Home::new(json!({}));
    let daemon = Daemon::start(&home);
    let mut silent = daemon.connect();
    for removal in ["agentd rm a", "agentd rm a --purge"] {
        home.agentd(&["start", "a"]).success();
        let mut follower = daemon.connect();
        write!(follower, "{}\r\n", daemon.head("GET /agents/a/events")).unwrap();
        follower.read_exact(&mut [0; 12]).unwrap();
        let mut logs = Process::spawn(home.command("agentd", &["logs", "a", "--follow", "--json"]));
        logs.until("session_start");
        home.shell(removal).success();
        follower.read_to_end(&mut Vec::new()).unwrap();
        assert_eq!(logs.exit_status(), Some(0));
    }
    silent.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_second_sigterm_cancels_the_turn() {
    let home = busy();
    let supervisor = home.status("a")["supervisor_pid"].as_u64().unwrap();
    eventually("the supervisor's end", || {
        kill(supervisor, Signal::SIGTERM);
        home.status("a")["status"] == "stopped"
    });
    home.agentd(&["wait", "a", "1"]).code(130);

    let mut command = home.command("agent", &["work"]);
    let mut agent = command
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the second run", || home.read("ran") == "\n\n");
    eventually("the runner's end", || {
        kill(agent.id().into(), Signal::SIGTERM);
        agent.try_wait().unwrap().is_some()
    });
    assert_eq!(agent.wait().unwrap().code(), Some(130));
}

#[test]
fn a_trace_that_is_emptied_in_place_stops_the_agent() {
    let home = Home::new(json!({}));
    home.shell("agentd start a; agentd send a --wait one; : >../state/agents/a/events.jsonl")
        .success();
    home.agentd(&["send", "a", "--wait", "two"])
        .code(1)
        .stderr(contains("events.jsonl"));
    home.shell("agentd reset a --purge; agentd start a; agentd wait a 2")
        .stdout("echo: two\n");
}

#[test]
fn a_refused_change_leaves_an_agent_without_its_working_folder_at_work() {
    let home = Home::new(json!({}));
    home.shell("mkdir g; agentd start a --cwd g; rmdir g; ! agentd set a max_iterations=3")
        .success();
    home.agentd(&["send", "a", "--wait", "hi"])
        .stdout("echo: hi\n");
}
