//! `agentd`: the life of a persistent agent.

use crate::support::*;

fn started(script: Value) -> Home {
    let home = Home::new(script);
    home.agentd(&["start", "a"]).success();
    home
}

/// An agent in the middle of a tool, which `go` lets finish.
fn busy() -> Home {
    let home = started(json!({"replies": [bash(GATED)]}));
    home.agentd(&["send", "a", "first"]).stdout("1\n");
    home.await_file("started");
    home
}

fn prompts(home: &Home) -> Value {
    column(&home.trace("a"), "agent_start", "prompt")
}

#[test]
fn a_bad_configuration_is_reported_at_once_and_not_kept() {
    let home = Home::new(json!({}));
    home.agentd(&["start", "a", "--provider", "nobody"])
        .code(2)
        .stderr(contains("unknown provider"));
    home.agentd(&["start", "a", "--runner", "no-such-runner"])
        .code(2)
        .stderr(contains("cannot run no-such-runner"));
    home.agentd(&["start", "a", "--cwd", "absent"])
        .code(2)
        .stderr(contains("does not exist"));
    home.agentd(&["start", "../a"])
        .code(2)
        .stderr(contains("not a valid name"));
    home.agentd(&["status", "--json"]).stdout("[]\n");

    home.agentd(&["start", "a"]).success();
    home.agentd(&["set", "a", "provider=nobody"])
        .code(2)
        .stderr(contains("unknown provider"));
    home.agentd(&["set", "a", "api_key=x"])
        .code(2)
        .stderr(contains("not a setting"));
    home.agentd(&["send", "a", "--wait", "hi"])
        .stdout("echo: hi\n");
}

#[test]
fn prompts_sent_to_a_stopped_agent_run_once_and_in_order_with_the_history() {
    let home = started(json!({}));
    home.agentd(&["send", "a", "--wait", "one"]).success();
    home.agentd(&["stop", "a"]).success();
    assert_eq!(home.processes(), [""; 0]);
    home.agentd(&["send", "a", "two", "--key", "k"])
        .stdout("2\n")
        .stderr(contains("is stopped"));
    home.agentd(&["send", "a", "twice", "--key", "k"])
        .stdout("2\n");
    home.pipe("agentd", &["send", "a"], "th\0ree").stdout("3\n");
    home.agentd(&["send", "a", " "]).code(2);
    let status = home.status("a");
    assert_eq!(
        (&status["status"], &status["queued"]),
        (&json!("stopped"), &json!(2))
    );

    let mut waiter = Process::spawn(home.command("agentd", &["wait", "a", "2"]));
    home.agentd(&["start", "a"]).success();
    assert_eq!(waiter.line().unwrap(), "echo: two");
    home.agentd(&["wait", "a"]).success();
    assert_eq!(
        texts(&home.last_received()),
        ["one", "echo: one", "two", "echo: two", "th␀ree"]
    );
    home.agentd(&["wait", "a", "1"]).stdout("echo: one\n");
    home.agentd(&["wait", "a", "9"])
        .failure()
        .stderr(contains("no prompt 9"));
}

#[test]
fn concurrent_senders_each_get_their_own_answer() {
    let home = started(json!({}));
    let senders: Vec<_> = (0..20)
        .map(|n| {
            let mut sender = Process::spawn(
                home.command("agentd", &["send", "a", "--wait", &format!("from {n}")]),
            );
            sender.stdin = None;
            sender
        })
        .collect();
    for (n, mut sender) in senders.into_iter().enumerate() {
        assert_eq!(sender.line().unwrap(), format!("echo: from {n}"));
    }
}

#[test]
fn cancel_hits_only_the_prompt_that_it_names() {
    let home = busy();
    home.shell("agentd send a second; agentd send a third; agentd cancel a 2")
        .stdout("2\n3\n2\n");
    home.agentd(&["wait", "a", "2"]).code(130);
    home.agentd(&["wait", "a", "1", "--timeout", "0.05"])
        .code(124);
    assert!(
        home.status("a")["summary"]
            .as_str()
            .unwrap()
            .contains("bash touch started")
    );
    home.agentd(&["cancel", "a"]).stdout("1\n");
    home.agentd(&["wait", "a", "1"]).code(130);
    home.agentd(&["cancel", "a", "1"]).stdout("");
    home.agentd(&["wait", "a", "3"]).success();
    assert_eq!(prompts(&home), json!(["first", "third"]));
}

#[test]
fn a_steer_arrives_at_the_next_iteration_ahead_of_the_queue() {
    let home = busy();
    home.shell("agentd send a later; agentd send a --steer left; touch go; agentd wait a")
        .success();
    assert_eq!(
        texts(&home.received()[1]),
        ["first", "", "through\n", "left"]
    );
    assert_eq!(prompts(&home), json!(["first", "left", "later"]));
}

#[test]
fn stop_lets_the_turn_finish_and_says_what_it_waits_for() {
    let home = busy();
    home.agentd(&["send", "a", "second"]).success();
    let mut stop = Process::spawn(home.command("bash", &["-c", "agentd stop a 2>&1"]));
    assert!(stop.line().unwrap().contains("bash touch started"));
    home.write("go", "");
    assert_eq!(stop.close(), Some(0));
    assert_eq!(
        column(&home.trace("a"), "result", "outcome"),
        json!(["completed"])
    );
    assert_eq!(home.status("a")["queued"], 1);
}

#[test]
fn a_killed_runner_restarts_with_its_history_and_its_strays_are_reaped() {
    let home = started(
        json!({"replies": [bash("setsid sh -c 'touch started; sleep 1010' & sleep 1010")]}),
    );
    home.shell("agentd send a first; agentd send a second")
        .success();
    home.await_file("started");
    kill(home.status("a")["pid"].as_u64().unwrap(), Signal::SIGKILL);
    home.agentd(&["wait", "a", "1"])
        .code(1)
        .stderr(contains("crashed"));
    home.agentd(&["wait", "a", "2"]).success();
    assert!(
        !home
            .processes()
            .iter()
            .any(|line| line.contains("sleep 1010"))
    );
    assert_eq!(prompts(&home), json!(["first", "second"]));
    assert_eq!(home.last_received().messages.len(), 4);
}

#[test]
fn start_recovers_from_a_dead_supervisor() {
    let home = busy();
    home.agentd(&["send", "a", "second"]).success();
    kill(
        home.status("a")["supervisor_pid"].as_u64().unwrap(),
        Signal::SIGKILL,
    );
    eventually("the status", || {
        home.status("a")["summary"]
            .as_str()
            .unwrap()
            .contains("supervisor died")
    });
    home.shell("agentd start a; agentd wait a 2")
        .stdout("echo: second\n");
    assert_eq!(prompts(&home), json!(["first", "second"]));
    home.await_end_of("until [");
}

#[test]
fn hand_edits_hold_and_a_hook_cannot_block() {
    let home = started(json!({}));
    let spec = "../state/agents/a/agent.md";
    let by_hand = format!(
        "\u{feff}---\n# mine\nCWD: {}\ntools:\n  - ls\non_turn_end: cat >>ended; exec timeout 20 sleep 1011\n---\nSpeak French.\n",
        home.work.display()
    );
    home.write(spec, by_hand.replace('\n', "\r\n"));
    home.shell("agentd send a --wait one; agentd set a model=m2 tools=read; agentd restart a; agentd send a --wait two").success();
    assert!(home.read(spec).contains("# mine\n"));
    let first = &home.received()[0];
    let second = home.last_received();
    assert!(first.system.contains("Speak French.") && first.tools == ["ls"]);
    assert!(second.model == "m2" && second.tools == ["read"]);
    eventually("both hooks", || {
        std::fs::read_to_string(home.work.join("ended"))
            .is_ok_and(|ended| ended.lines().count() == 2)
    });
    assert_eq!(
        column(&lines(&home.read("ended")), "result", "response"),
        json!(["echo: one", "echo: two"])
    );
}

#[test]
fn set_adds_front_matter_after_an_unfinished_line() {
    let home = Home::new(json!({}));
    home.write("../state/agents/a/agent.md", "#!/bin/false");
    home.agentd(&["set", "a", "model=m2"]).success();
    assert_eq!(
        home.read("../state/agents/a/agent.md"),
        "#!/bin/false\n---\nmodel: \"m2\"\n---\n"
    );
}

#[test]
fn reset_and_rm_keep_the_trace_unless_purged() {
    let home = started(json!({}));
    home.shell("agentd send a --wait one; agentd reset a; agentd send a --wait two")
        .success();
    assert_eq!(texts(&home.last_received()), ["two"]);
    assert_eq!(prompts(&home), json!(["one", "two"]));
    home.shell("agentd stop a; agentd reset a --purge; agentd start a; agentd send a --wait three")
        .success();
    assert_eq!(prompts(&home), json!(["three"]));
    home.agentd(&["wait", "a", "1"])
        .failure()
        .stderr(contains("no longer in the trace"));
    home.shell("agentd logs $(agentd rm a)")
        .stdout(contains("echo: three"));
    home.shell("agentd start a; agentd rm a --purge; agentd status --json")
        .stdout("[]\n");
}

#[test]
fn keys_stay_out_of_the_folder_and_the_runner_is_the_one_beside_agentd() {
    let home =
        Home::replying(json!([bash("env")])).with("AGENT_API_KEY", "sk-0123456789abcdefghij");
    home.write("old/agent", "#!/bin/sh\nexit 9\n");
    home.shell("chmod +x old/agent; PATH=$PWD/old:$PATH agentd start a; agentd send a --wait go; agentd unit a >unit").success();
    home.shell("grep -rD skip sk-0123 ../state unit").code(1);
    assert!(!home.processes().concat().contains("sk-0123"));
}

#[test]
fn a_state_folder_may_have_a_path_too_long_for_a_socket() {
    let home = Home::new(json!({}));
    let script = format!(
        "export AGENTD_STATE_DIR={}; agentd start a; agentd send a --wait hi; agentd stop a",
        "deep/".repeat(40)
    );
    home.shell(&script).success().stdout("echo: hi\n");
}

#[test]
fn a_detached_run_shows_in_status() {
    let home = Home::replying(json!([bash(GATED)]));
    home.agentd(&["run", "absent.md"])
        .code(2)
        .stderr(contains("no such script"));
    home.write("job.md", "Work.");
    let id = home
        .agentd(&["run", "job.md"])
        .success()
        .text()
        .trim()
        .to_owned();
    home.await_file("started");
    home.agentd(&["status"])
        .stdout(contains(&id).and(contains("running")));
    home.write("go", "");
    eventually("completion", || home.status(&id)["status"] == "completed");
}

#[test]
fn the_unit_passes_systemds_own_check_whatever_the_path_holds() {
    let home = started(json!({}));
    let script = "PATH=\"$PATH:/odd 100%h\"$'\\nExecStop=/bin/false' agentd unit a >a.service; systemd-analyze verify ./a.service 2>&1";
    home.shell(script).success().stdout("");
    assert!(
        home.read("a.service")
            .contains(":/odd 100%%h\\x0aExecStop=/bin/false\"\n")
    );
}

#[test]
fn the_unit_keeps_the_way_to_the_provider_and_never_a_password() {
    let home = started(json!({}));
    home.shell("https_proxy=http://proxy:3128 SSL_CERT_FILE=/roots.pem agentd unit a")
        .stdout(contains("Environment=\"https_proxy=http://proxy:3128\"\n"))
        .stdout(contains("Environment=\"SSL_CERT_FILE=/roots.pem\"\n"))
        .stdout(contains("\nOOMPolicy=continue\n"));

    let with_password = "HTTPS_PROXY=http://me:sesame@proxy agentd unit a";
    home.write(
        "../.config/agent/env",
        "# HTTPS_PROXY=a\nexport HTTPS_PROXY=b\nHTTPS_PROXY=\n",
    );
    home.shell(with_password)
        .failure()
        .stderr(contains("add the line HTTPS_PROXY="));
    home.write(
        "../.config/agent/env",
        "HTTPS_PROXY=http://me:sesame@proxy\n",
    );
    home.shell(with_password)
        .success()
        .stdout(contains("sesame").not());
}

#[test]
fn as_pid_1_it_reaps_orphans_and_finishes_the_turn_on_sigterm() {
    let orphan = "(setsid sh -c 'echo $$ >orphan' &); until [ -s orphan ] && [ ! -e /proc/$(cat orphan) ]; do sleep 0.01; done";
    let home = Home::replying(json!([bash(&format!(
        "{orphan}; {GATED}; cat /proc/1/comm"
    ))]));
    let namespace = [
        "--dev-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "--unshare-pid",
        "--as-pid-1",
        "--die-with-parent",
        "--json-status-fd",
        "1",
    ];
    let mut container = Process::spawn(home.command(
        "bwrap",
        &[&namespace[..], &["agentd", "start", "a", "--foreground"]].concat(),
    ));
    let pid = container.next().unwrap()["child-pid"].as_u64().unwrap();
    home.await_file("../state/agents/a/agent.md");
    home.agentd(&["send", "a", "go"]).success();
    home.await_file("started");
    kill(pid, Signal::SIGTERM);
    home.write("go", "");
    assert_eq!(container.exit_status(), Some(0));
    home.agentd(&["wait", "a", "1"])
        .stdout("echo: through\nagentd\n");
}

#[test]
fn a_damaged_trace_is_reported_and_only_a_purge_discards_it() {
    let home = started(json!({}));
    home.shell(
        "agentd send a --wait one; agentd stop a; echo damage >>../state/agents/a/events.jsonl",
    )
    .success();
    home.agentd(&["start", "a"])
        .failure()
        .stderr(contains("line 8 is damaged"));
    home.agentd(&["reset", "a"]).failure();
    home.shell(
        "sed -i '$d' ../state/agents/a/events.jsonl; agentd start a; agentd send a --wait two",
    )
    .success();
    assert_eq!(home.last_received().messages.len(), 3);
    home.shell("agentd stop a; echo damage >>../state/agents/a/events.jsonl; agentd reset a --purge; agentd start a").success();
}

#[test]
fn a_runner_that_keeps_no_trace_and_ignores_signals_does_not_hang_the_start() {
    let home = Home::new(json!({}));
    let start = json!({"type": "custom", "custom_type": "session_start", "data": {}, "timestamp": "2026-01-01T00:00:00Z"});
    home.write(
        "deaf",
        format!("#!/bin/sh\ntrap '' TERM\necho '{start}'\nexec cat\n"),
    );
    home.shell("chmod +x deaf; agentd start a --runner ./deaf")
        .failure()
        .stderr(contains("trace"));
}

#[test]
fn a_reset_that_could_not_be_made_is_an_error() {
    let home = Home::new(json!({}));
    home.shell("agentd start a; agentd send a --wait one")
        .success();
    let inbox = home.work.join("../state/agents/a/inbox.jsonl");
    let inbox = omni_agent::common::files::open_private(&inbox).unwrap();
    eventually("the lock", || {
        omni_agent::sys::lock::try_take(&inbox).unwrap()
    });
    home.agentd(&["reset", "a"])
        .failure()
        .stderr(contains("a was not reset").and(contains("inbox")));
}

#[test]
fn a_purge_whose_sender_has_given_up_is_called_off() {
    let home = Home::replying(json!([bash(GATED)]));
    home.shell("agentd start a; agentd send a go").success();
    home.await_file("started");
    let mut purge = Process::spawn(home.command("agentd", &["reset", "a", "--purge"]));
    let folder = home.work.join("../state/agents/a");
    let is_request =
        |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().contains("purge");
    eventually("the request", || {
        folder.read_dir().unwrap().flatten().any(is_request)
    });
    purge.signal(Signal::SIGINT);
    assert_eq!(purge.exit_status(), Some(1));
    home.shell("touch go; agentd send a --wait next").success();
    assert_eq!(texts(&home.last_received())[0], "go");
}

#[test]
fn a_key_is_found_in_a_long_inbox_whatever_becomes_of_the_cache() {
    let home = started(json!({}));
    home.shell("agentd stop a").success();
    let send = |key: &str| {
        let sent = home.pipe(
            "agentd",
            &["send", "a", "--key", key],
            "long ".repeat(120_000),
        );
        sent.success().text().trim().parse::<u64>().unwrap()
    };
    let keys = ["a", "b", "\"quoted\"", "d", "e"];
    assert_eq!(keys.map(send), [1, 2, 3, 4, 5]);
    assert_eq!(keys.map(send), [1, 2, 3, 4, 5]);

    let damages = [
        "printf 12345678 | dd of=inbox.keys conv=notrunc",
        "truncate -s -3 inbox.keys",
        "rm inbox.keys",
    ];
    for damage in damages {
        home.shell(&format!(
            "cd ../state/agents/a; test -s inbox.keys; {damage}"
        ))
        .success();
        assert_eq!(keys.map(send), [1, 2, 3, 4, 5], "{damage}");
    }
    home.shell(r#"sed -i 's/"key":"a"/"key":"other"/' ../state/agents/a/inbox.jsonl"#)
        .success();
    assert_eq!(["other", "a"].map(send), [1, 6]);
}

#[test]
fn two_resets_at_once_both_end_well() {
    let home = busy();
    let reset = || Process::spawn(home.command("bash", &["-c", "agentd reset a 2>&1"]));
    let mut resets = [reset(), reset()];
    for one in &mut resets {
        assert!(one.line().unwrap().contains("waiting for a"));
    }
    home.write("go", "");
    for one in &mut resets {
        assert!(one.child.wait().unwrap().success());
    }
    assert_eq!(named(&home.trace("a"), "reset").len(), 1);
}
