//! Under `agentd`, an outage costs time and never a prompt.

use crate::support::*;

/// An agent whose model is down while the file `down` exists, with its first prompt parked after
/// one tool.
fn parked(flags: &str) -> Home {
    let home = Home::with_outages(json!({"rules": [
        {"when": "first", "calls": bash("echo ran >>log; touch down")["calls"]},
    ]}));
    home.shell(&format!(
        "agentd start a --retries 1 --retry-delay 5ms {flags}; agentd send a first"
    ))
    .success();
    await_parked(&home);
    home
}

fn await_parked(home: &Home) {
    eventually("the park", || home.status("a")["status"] == "parked");
}

#[track_caller]
fn assert_goes_on_where_it_stopped(home: &Home) {
    home.shell("agentd send a second; agentd send a third; rm down; agentd wait a")
        .success();
    let trace = home.trace("a");
    assert_eq!(
        column(&trace, "agent_start", "prompt"),
        json!(["first", "second", "third"])
    );
    assert_eq!(
        column(&trace, "result", "outcome"),
        json!(vec!["completed"; 3])
    );
    assert_eq!(home.read("log"), "ran\n");
    assert_eq!(
        texts(&home.last_received()),
        [
            "first",
            "",
            "(no output)",
            "echo: (no output)",
            "second",
            "echo: second",
            "third"
        ]
    );
    assert_eq!(home.status("a")["status"], "idle");
}

#[test]
fn a_turn_waits_and_then_goes_on_from_where_it_stopped() {
    let home = parked("");
    let status = home.status("a");
    assert!(status["summary"].as_str().unwrap().contains("503"));
    assert_eq!(status["prompt"], 1);
    assert_goes_on_where_it_stopped(&home);
}

#[test]
fn a_spent_quota_a_bad_key_and_a_dead_port_park_it_too() {
    for refusal in [
        json!({"status": 401, "error": "bad key"}),
        json!({"status": 429, "error": "insufficient_quota"}),
        json!({"status": 200, "raw": "<html>a captive portal</html>"}),
    ] {
        let home = Home::replying(json!(vec![refusal; 4]));
        home.shell("agentd start a --retries 0 --retry-delay 1ms; agentd send a --wait hi")
            .success()
            .stdout("echo: hi\n");
        assert_eq!(named(&home.trace("a"), "suspension").len(), 4);
    }
    let home = Home::new(json!({}));
    let closed = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    home.shell(&format!(
        "agentd start a --retries 0 --base-url http://{closed}/v1; agentd send a hi"
    ))
    .success();
    await_parked(&home);
    home.shell("agentd set a base_url=; agentd wait a 1")
        .stdout("echo: hi\n");
}

#[test]
fn it_goes_on_across_any_restart_of_the_runner_or_the_supervisor() {
    let home = parked("");
    for victim in ["pid", "supervisor_pid"] {
        let pid = home.status("a")[victim].clone();
        kill(pid.as_u64().unwrap(), Signal::SIGKILL);
        eventually("the death", || home.status("a")[victim] != pid);
        home.agentd(&["start", "a"]).success();
        await_parked(&home);
    }
    home.shell("agentd restart a; agentd set a cwd=/; agentd stop a; agentd start a --cwd .")
        .success();
    await_parked(&home);
    assert_goes_on_where_it_stopped(&home);
}

#[test]
fn a_reboot_does_not_cost_the_turn_either() {
    let home = parked("");
    let other_boot = r#"sed -i 's/"boot":"[^"]*"/"boot":"other"/' ../state/agents/a/inbox.jsonl"#;
    home.shell(&format!("agentd stop a; {other_boot}; agentd start a"))
        .success();
    assert_goes_on_where_it_stopped(&home);
}

#[test]
fn the_wait_does_not_count_against_the_timeout_but_work_still_does() {
    let home = parked("--timeout 1.5");
    let waited = || {
        let trace = home.trace("a");
        let time = |event: &Value| {
            event["timestamp"]
                .as_str()
                .unwrap()
                .parse::<jiff::Timestamp>()
                .unwrap()
        };
        time(trace.last().unwrap()).duration_since(time(named(&trace, "agent_start")[0]))
    };
    eventually("a wait past the timeout", || waited().as_millis() > 1600);
    assert_goes_on_where_it_stopped(&home);

    let home = Home::replying(json!([{"status": 401}, bash("sleep 1040")]));
    home.shell("agentd start a --timeout 0.3 --retry-delay 1ms; agentd send a --wait hi")
        .code(3);
}

#[test]
fn a_server_that_never_answers_parks_a_turn_that_has_a_timeout() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let home = Home::new(json!({}));
    home.shell(&format!(
        "agentd start a --base-url http://{}/v1 --timeout 0.05 --first-content-timeout 0.3 --retries 0
         agentd send a hi",
        silent.local_addr().unwrap()
    ))
    .success();
    await_parked(&home);
}

/// An agent that has been told to come back in a day.
fn parked_for_long() -> Home {
    let refusal = json!({"status": 429, "error": "later", "headers": {"retry-after": "86400"}});
    let home = Home::replying(json!([refusal]));
    home.shell("agentd start a; agentd send a first").success();
    await_parked(&home);
    home
}

#[test]
fn a_time_that_the_provider_names_is_kept_and_a_change_of_settings_ends_the_wait() {
    let home = parked_for_long();
    let until = home.status("a")["parked"]["until"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>();
    assert!(
        until
            .unwrap()
            .duration_since(jiff::Timestamp::now())
            .as_hours()
            >= 23
    );
    home.shell("agentd set a model=m2; agentd wait a 1")
        .stdout("echo: first\n");
    assert_eq!(home.last_received().model, "m2");
}

#[test]
fn a_cancel_a_steer_and_a_stop_work_at_once() {
    for (command, outcomes) in [
        ("agentd cancel a", ["cancelled", "completed"]),
        ("agentd restart a --now", ["completed", "completed"]),
        (
            "agentd stop a; agentd cancel a; ! agentd wait a 1; agentd start a",
            ["cancelled", "completed"],
        ),
        (
            "agentd stop a; agentd reset a; agentd start a",
            ["cancelled", "completed"],
        ),
        ("agentd stop a; agentd start a", ["completed", "completed"]),
        ("true", ["yielded", "completed"]),
    ] {
        let home = parked_for_long();
        let steer = if outcomes[0] == "yielded" {
            "--steer"
        } else {
            ""
        };
        home.shell(&format!("{command}; agentd send a {steer} --wait second"))
            .success();
        assert_eq!(
            column(&home.trace("a"), "result", "outcome"),
            json!(outcomes),
            "{command}"
        );
    }
}

#[test]
fn a_waiting_sender_is_told_once() {
    let mut replies = vec![json!({"status": 401, "error": "bad key"}); 6];
    replies.push(json!({"text": "at last"}));
    let home = Home::replying(json!(replies));
    let sent = home.shell("agentd start a --retry-delay 10ms; agentd send a --wait hi");
    let said = String::from_utf8_lossy(&sent.get_output().stderr).into_owned();
    sent.success().stdout("at last\n");
    assert_eq!(said.lines().count(), 1, "{said}");
    assert!(said.contains("a is parked until") && said.contains("bad key"));
}

#[test]
fn a_key_that_is_mended_in_models_yaml_is_used_for_the_next_try() {
    let home = Home::with_outages(json!({}));
    let entry = |key: &str| format!("models: [{{name: m1, api_key: {key}}}]");
    home.write("../.config/agent/models.yaml", entry("old"));
    home.shell("touch down; agentd start a --retries 0 --retry-delay 5ms; agentd send a hi")
        .success();
    await_parked(&home);
    home.write("new.yaml", entry("new"));
    home.shell("mv new.yaml ../.config/agent/models.yaml")
        .success();
    eventually("the new key", || {
        home.requests().last().unwrap()["headers"]["authorization"] == "Bearer new"
    });
}

#[test]
fn a_runner_that_cannot_go_on_with_the_turn_never_gets_its_prompt_again() {
    let home = parked("");
    home.write(
        "other",
        "#!/bin/sh\nexec env -u AGENTD_TRACE agent \"$@\"\n",
    );
    home.shell("chmod +x other; agentd stop a; rm down; agentd start a --runner $PWD/other")
        .success();
    home.agentd(&["wait", "a", "1"])
        .code(1)
        .stderr(contains("crashed"));
    assert_eq!(home.read("log"), "ran\n");
}

#[test]
fn an_outage_that_fails_a_turn_of_another_runner_holds_the_queue() {
    let home = Home::replying(json!([{"status": 401, "error": "bad key"}]));
    home.write(
        "other",
        "#!/bin/sh\nexec env -u AGENTD_TRACE agent \"$@\"\n",
    );
    home.shell(
        "chmod +x other; agentd start a --runner $PWD/other
         agentd send a one; agentd send a two; agentd wait a 1",
    )
    .code(1);
    await_parked(&home);
    assert_eq!(home.status("a")["queued"], 1);
    home.shell("agentd restart a; agentd wait a 2")
        .stdout("echo: two\n");
}

#[test]
fn a_bad_key_in_unheard_of_words_parks_the_queue_too() {
    let home =
        Home::new(json!({"refuses": [{"when": "\"m1\"", "status": 400, "error": "renew it"}]}));
    home.shell("agentd start a; agentd send a one; agentd send a two")
        .success();
    eventually("the parking", || home.status("a")["status"] == "parked");
    home.shell("agentd set a model=m2; agentd wait a").success();
    assert_eq!(
        column(&home.trace("a"), "result", "response"),
        json!(["echo: one", "echo: two"])
    );
}

#[test]
fn a_server_that_begins_a_stream_and_says_nothing_uses_up_no_turn() {
    let home = Home::replying(json!([{"end": "hang"}, {"end": "pings"}]));
    home.shell("agentd start a --timeout 1 --retry-delay 0; agentd send a --wait hi")
        .stdout("echo: hi\n");
}

#[test]
fn a_reset_that_ends_a_waiting_turn_says_how_to_send_it_again() {
    for flag in ["", "--purge"] {
        let home = parked_for_long();
        home.shell(&format!(
            "agentd stop a; agentd queue a; agentd reset a {flag}"
        ))
        .success()
        .stdout(contains("queued"))
        .stderr(contains("`agentd retry a 1`"));
        home.agentd(&["reset", "a"]).success().stderr("");
    }
}
