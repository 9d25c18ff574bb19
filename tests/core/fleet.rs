//! Looking after many agents: their queues, their spending, and what they leave behind.

use crate::http::Daemon;
use crate::support::*;

/// Each reply costs one cent.
pub fn priced(mut script: Value) -> Home {
    script["usage"] = json!({"input": 10_000});
    let home = Home::new(script);
    let entry = json!({"name": "m1", "input": 1, "output": 1});
    home.write(
        "../.config/agent/models.yaml",
        json!({"models": [entry]}).to_string(),
    );
    home
}

fn states(home: &Home) -> Value {
    let listed = home
        .agentd(&["queue", "a", "--json"])
        .success()
        .events()
        .remove(0);
    listed
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["state"].clone())
        .collect()
}

#[test]
fn the_queue_lists_every_prompt_and_retry_sends_one_again() {
    let home = Home::replying(json!([{"text": "half", "end": "length"}, bash(GATED)]));
    home.shell(
        "agentd start a; agentd send a --key k1 first; agentd send a second; agentd send a third",
    )
    .success();
    home.await_file("started");
    assert_eq!(states(&home), json!(["exhausted", "running", "queued"]));
    home.agentd(&["queue", "a"])
        .stdout(contains("1  exhausted  k1").and(contains("third")));
    home.agentd(&["retry", "a", "2"])
        .code(1)
        .stderr(contains("yet to end"));
    home.agentd(&["retry", "a", "9"])
        .code(1)
        .stderr(contains("no prompt 9"));
    home.shell("agentd retry a 1; touch go; agentd wait a 4")
        .stdout("4\necho: first\n");
}

#[test]
fn several_agents_start_and_stop_together_and_one_failure_holds_up_no_other() {
    let home = Home::new(json!({}));
    let phases = || ["a", "b", "c"].map(|name| home.status(name)["status"].clone());
    home.shell("agentd start a b c; agentd stop a b").success();
    assert_eq!(phases(), ["stopped", "stopped", "idle"]);
    let before = home.status("c")["pid"].clone();
    home.shell("agentd restart --all").success();
    assert_eq!(phases(), ["stopped", "stopped", "idle"]);
    assert_ne!(home.status("c")["pid"], before);
    home.shell("agentd stop c absent").code(1);
    assert_eq!(phases()[2], "idle");

    home.shell("agentd set a runner=absent; agentd start --all")
        .code(2)
        .stderr(contains("agentd: a: "));
    assert_eq!(phases()[1..], ["idle", "idle"]);
    home.shell("agentd status b --check; agentd stop --all; ! agentd status b --check")
        .success();
}

#[test]
fn status_says_what_was_spent_in_each_turn_and_who_runs_an_older_program() {
    let home = priced(json!({"rules": [{"when": "work", "calls": bash("true")["calls"]}]}));
    home.shell("mkdir bin; cp $(command -v agent agentd) bin; bin/agentd start a; agentd start b")
        .success();
    home.shell("agentd send a --wait old; agentd send b --wait one; agentd stop a")
        .success();
    age_trace(&home, "2 days");
    home.shell("bin/agentd start a; agentd send a --wait one; agentd send a --wait work")
        .success();
    let spent = home
        .agentd(&["status", "a", "--since", "1d", "--json"])
        .events()
        .remove(0)[0]["since"]
        .take();
    assert_eq!(spent["cost_cents"], 3.0);
    assert_eq!(
        [&spent["turns"][1]["n"], &spent["turns"][1]["cost_cents"]],
        [&json!(3), &json!(2.0)]
    );
    home.agentd(&["status", "--since", "24h"])
        .stdout(predicates::str::is_match("total +40000 +\\$0.04").unwrap());

    home.shell("cp --remove-destination $(command -v agent) bin")
        .success();
    assert_eq!(
        [&home.status("a")["outdated"], &home.status("b")["outdated"]],
        [true, false]
    );
    home.agentd(&["status"]).stdout(contains("idle, old"));
}

fn age_trace(home: &Home, by: &str) {
    let script = format!(
        r#"sed -i -E "s/\"timestamp\":\"[^\"]*/\"timestamp\":\"$(date -u -d '-{by}' +%FT%TZ)/" ../state/agents/a/events.jsonl"#
    );
    home.shell(&script).success();
}

#[test]
fn a_spent_day_parks_the_agent_with_its_queue_across_restarts() {
    let home = priced(json!({"rules": [{"when": "work", "calls": bash("true")["calls"]}]}));
    let is_parked = || eventually("parked", || home.status("a")["status"] == "parked");
    home.shell("agentd start a --max-cost-per-day 2; for p in one work three four; do agentd send a $p; done")
        .success();
    is_parked();
    home.shell("agentd restart a").success();
    is_parked();
    assert_eq!(
        states(&home),
        json!(["completed", "running", "queued", "queued"])
    );
    assert_eq!(home.requests().len(), 2);

    home.shell("agentd set a max_cost_cents_per_day=4; agentd wait a 3")
        .success();
    is_parked();
    assert_eq!(home.requests().len(), 4);
    home.shell("agentd stop a; agentd status a")
        .stdout(contains("max_cost_cents_per_day is spent"));
    // The first charges leave the window while it waits.
    age_trace(&home, "86398 seconds");
    home.shell("agentd start a; agentd wait a 4; agentd replay a --verify")
        .success()
        .stdout(contains("echo: four"));
}

#[test]
fn without_a_supervisor_a_spent_day_ends_the_turn_and_delegates_count() {
    let home = priced(
        json!({"rules": [{"when": "hand over", "calls": call("delegate", json!({"prompt": "child"}))["calls"]}]}),
    );
    let run = |prompt: &str| {
        home.agent(&[
            "--run-id",
            "r",
            "--tools",
            "delegate",
            "--max-cost-per-day",
            "3",
            prompt,
        ])
    };
    run("hand over").success();
    run("more")
        .code(3)
        .stderr(contains("max_cost_cents_per_day is spent"));
    assert_eq!(home.requests().len(), 3);
    home.agentd(&["replay", "r", "--verify"]).success();
    home.agent(&["--model", "unpriced", "--max-cost-per-day", "3", "x"])
        .code(2)
        .stderr(contains("needs a price"));
}

#[test]
fn no_more_delegates_start_than_the_day_can_pay_for() {
    let one = json!({"name": "delegate", "args": {"prompt": "child"}});
    let home = priced(json!({"rules": [{"when": "hand over", "calls": vec![one; 8]}]}));
    home.agent(&[
        "--tools",
        "delegate",
        "--max-cost-per-day",
        "3",
        "hand over",
    ])
    .code(3);
    assert_eq!(home.requests().len(), 3);
}

#[test]
fn a_daily_budget_that_is_removed_no_longer_binds_delegates() {
    let hand_over = call("delegate", json!({"prompt": "child"}));
    let home = priced(json!({"rules": [{"when": "hand over", "calls": hand_over["calls"]}]}));
    home.shell(
        "agentd start a --tools delegate --max-cost-per-day 1; agentd send a --wait one
        agentd set a max_cost_cents_per_day=; agentd send a --wait 'hand over'",
    )
    .success()
    .stdout(contains("echo: child"));
}

#[test]
fn gc_removes_only_runs_that_are_old_and_finished() {
    let home = Home::new(json!({}));
    home.shell(
        "agent --run-id old one; agent --run-id new two; agentd start a gone; agentd rm gone",
    )
    .success();
    let mut live = home.session(&["--run-id", "live"]);
    live.ask("three");
    home.shell("touch -d '-40 days' ../state/{runs/{old,live,gone*},agents/a}/events.jsonl")
        .success();
    home.agentd(&["gc", "--older-than", "30d", "--dry-run"])
        .stdout("old\nwould remove 1 run and 0 snapshots\n");
    home.agentd(&["gc", "--older-than", "30d"])
        .stdout("old\nremoved 1 run and 0 snapshots\n");
    home.shell("cd ../state; test ! -e runs/old; ls runs/{new,live,gone*}/events.jsonl agents/a/events.jsonl").success();
}

#[test]
fn a_send_token_can_post_any_body_to_one_agent_and_do_nothing_else() {
    let home = Home::new(json!({}));
    home.shell("agentd start a b --on-turn-end 'cat >>results'")
        .success();
    let daemon = Daemon::start(&home);
    let token = home.agentd(&["token", "a"]).text();
    let token = token.trim();
    let status = |how: &str, path: &str| {
        let url = format!("{}{path}", daemon.url);
        home.shell(&format!(
            "curl -s -o /dev/null -w '%{{http_code}}' {how} '{url}'"
        ))
        .text()
    };
    let posting = format!(
        r#"-H 'authorization: Bearer {token}' -H 'idempotency-key: k' -d '{{"message": 1}}'"#
    );
    assert_eq!(status(&posting, "/agents/a/webhook"), "202");
    assert_eq!(status(&posting, "/agents/a/webhook"), "202");
    assert_eq!(
        status(
            "-d 'disk full'",
            &format!("/agents/a/webhook?token={token}")
        ),
        "202"
    );
    for path in [
        "/agents/b/webhook",
        "/agents/a/send",
        "/agents",
        "/agents/a/approve",
        "/gc",
    ] {
        assert_eq!(status(&posting, path), "401", "{path}");
    }
    assert_eq!(
        status("", &format!("/agents/a/events?token={token}")),
        "401"
    );
    home.shell("agentd wait a; agentd token a --renew")
        .success();
    assert_eq!(status(&posting, "/agents/a/webhook"), "401");
    assert_eq!(
        texts(&home.last_received()),
        [r#"{"message": 1}"#, r#"echo: {"message": 1}"#, "disk full"]
    );

    eventually("both hooks", || {
        home.work.join("results").exists() && home.read("results").lines().count() == 2
    });
    let results = lines(&home.read("results"));
    let first = results.iter().find(|result| result["n"] == 1).unwrap();
    assert_eq!(first["key"], "webhook:k");
}

#[test]
fn the_event_stream_names_each_results_prompt_and_can_carry_deltas() {
    let home = Home::replying(json!([bash(&format!("echo early; {GATED}"))]));
    home.agentd(&["start", "a"]).success();
    let daemon = Daemon::start(&home);
    let url = format!("{}/agents/a/events?deltas=true", daemon.url);
    let mut curl = Process::spawn(home.command("curl", &["-sN", "-H", &daemon.token, &url]));
    let mut until = |text: &str| {
        std::iter::repeat_with(|| curl.line().unwrap())
            .find(|line| line.contains(text))
            .unwrap()
    };
    until("session_start");
    home.agentd(&["send", "a", "--key", "mine", "go"]).success();
    until(r#""text":"early\n""#);
    home.write("go", "");
    assert!(until(r#""type":"result""#).ends_with(r#""n":1,"key":"mine"}"#));
}

#[test]
fn the_units_name_the_agent_and_keep_its_text_as_text() {
    let home = Home::new(json!({}));
    home.shell("agentd start My_Bot --timeout 10m; echo 'Echo $(HOME): \"now\"' >>../state/agents/My_Bot/agent.md").success();
    home.agentd(&["unit"])
        .stdout(contains("start %i --foreground").and(contains("agents/%i/agent.md")));
    let manifest = home
        .agentd(&[
            "unit",
            "My_Bot",
            "--kubernetes",
            "--image",
            "example/agent:1",
        ])
        .success()
        .text();
    let set: Value = omni_agent::common::document::parse_yaml(&manifest, "").unwrap();
    let pod = &set["spec"]["template"]["spec"];
    assert_eq!(set["metadata"]["name"], "agent-my-bot");
    assert_eq!(pod["terminationGracePeriodSeconds"], 630);

    // The pod's own command, as Kubernetes would expand it, must bring up the same agent.
    let words = pod["containers"][0]["args"].as_array().unwrap().iter();
    let as_run = |word: &Value| match word.as_str().unwrap() {
        "/work" => ".".into(),
        other => other.replace("$$", "$"),
    };
    let words: Vec<String> = words.map(as_run).collect();
    let mut pod_home = Home::new(json!({}));
    pod_home.env.clear();
    let _pod = Process::spawn(pod_home.command(
        "agentd",
        &words.iter().map(String::as_str).collect::<Vec<_>>(),
    ));
    eventually("the probe", || {
        pod_home
            .agentd(&["status", "My_Bot", "--check"])
            .try_success()
            .is_ok()
    });
    pod_home
        .shell("agentd send My_Bot --wait hi")
        .stdout("echo: hi\n");
    assert!(
        home.last_received()
            .system
            .contains("Echo $(HOME): \"now\"")
    );
}
