//! A setting means the same by every way in, and is obeyed or refused.

use omni_agent::settings::{Settings, keys_of};

use crate::http::Daemon;
use crate::support::*;

/// A value other than the default for every setting: its key, its flag, and how a person writes it.
fn every_setting(home: &Home) -> Vec<(&'static str, &'static str, String)> {
    let models = format!(
        "models: [{{name: mine, api_id: real, base_url: '{}', input: 1, output: 2}}]",
        home.model.base_url
    );
    let models = home.write("models.yaml", models).display().to_string();
    let skill = home.write("skill/SKILL.md", "---\ndescription: Ships it\n---\n");
    let hooks = home.write("hooks.json", r#"{"hooks": {}}"#);
    let servers = home.write("mcp.json", r#"{"mcpServers": {}}"#);
    let schema = home.write("schema.json", "{}");
    let rows: [(&str, &str, &str); 40] = [
        ("provider", "--provider", "groq"),
        ("model", "--model", "mine"),
        ("fallback_models", "--fallback-model", "mine"),
        ("base_url", "--base-url", &home.model.base_url),
        ("models_file", "--models-file", &models),
        ("thinking", "--thinking", "off"),
        ("context_window", "--context-window", "9000"),
        ("max_output", "--max-output", "700"),
        ("max_iterations", "--max-iter", "3"),
        ("max_cost_cents", "--max-cost", "2.5"),
        ("max_cost_cents_per_day", "--max-cost-per-day", "50"),
        ("timeout", "--timeout", "10m"),
        ("tools", "--tools", "read,ls"),
        ("bash_timeout", "--bash-timeout", "90"),
        ("shell", "--shell", "/bin/sh"),
        ("command_prefix", "--command-prefix", "set -e"),
        ("command_env", "--command-env", "A=b"),
        ("sandbox", "--sandbox", "read-only"),
        ("writable", "--writable", home.work.to_str().unwrap()),
        ("network", "--no-network", "false"),
        ("snapshots", "--no-snapshots", "false"),
        ("ask", "--ask", "ls"),
        ("hooks", "--hooks", hooks.to_str().unwrap()),
        ("mcp", "--mcp", servers.to_str().unwrap()),
        ("schema", "--schema", schema.to_str().unwrap()),
        ("keep_env", "--keep-env", "GROQ_API_KEY"),
        ("system_prompt", "--system-prompt", "Be careful."),
        (
            "append_system_prompt",
            "--append-system-prompt",
            "And brief.",
        ),
        ("context_files", "--no-context-files", "false"),
        ("skills", "--skill", skill.to_str().unwrap()),
        ("find_skills", "--no-skills", "false"),
        ("context_budget", "--context-budget", "5000"),
        ("keep_recent", "--keep-recent", "900"),
        ("auto_compact", "--no-auto-compact", "false"),
        ("retries", "--retries", "1"),
        ("retry_delay", "--retry-delay", "2s"),
        ("max_retry_delay", "--max-retry-delay", "9s"),
        ("connect_timeout", "--connect-timeout", "3s"),
        ("first_content_timeout", "--first-content-timeout", "4m"),
        ("stall_timeout", "--stall-timeout", "5s"),
    ];
    assert_eq!(
        rows.map(|(key, ..)| key),
        *keys_of::<Settings>(),
        "a setting has no row here"
    );
    rows.iter()
        .map(|(key, flag, value)| (*key, *flag, value.to_string()))
        .collect()
}

/// The latest configuration in a trace, less where each part of the system prompt came from.
fn configuration(home: &Home, id: &str) -> Value {
    let trace = home.trace(id);
    let event = trace
        .iter()
        .rfind(|event| event["data"]["limits"].is_object())
        .unwrap();
    let mut data = event["data"].clone();
    let sections = data["system_prompt"].as_array().unwrap();
    data["system_prompt"] = sections
        .iter()
        .map(|section| section["text"].clone())
        .collect();
    let fields = data.as_object_mut().unwrap();
    fields.retain(|key, _| !["format", "run_id", "runner", "version"].contains(&key.as_str()));
    data
}

#[test]
fn every_setting_is_the_same_by_every_way_in() {
    let home = Home::new(json!({"default": {"text": "1"}}));
    let settings = every_setting(&home);
    let mut flags = Vec::new();
    for (_, flag, value) in &settings {
        flags.push(*flag);
        if value != "false" {
            flags.push(value);
        }
    }
    let lines: String = settings
        .iter()
        .map(|(key, _, value)| format!("{key}: {value}\n"))
        .collect();
    let quoted: String = settings
        .iter()
        .map(|(key, _, value)| format!("{}: '{value}'\n", key.to_uppercase()))
        .collect();
    let assignments: Vec<_> = settings
        .iter()
        .map(|(key, _, value)| format!("{key}={value}"))
        .collect();
    let assignments: Vec<&str> = assignments.iter().map(String::as_str).collect();
    let mut body: Value = settings
        .iter()
        .map(|(key, _, value)| (*key, value.clone()))
        .collect();

    home.agent(&[&flags[..], &["--run-id=flags", "hi"]].concat())
        .success();
    home.write("script.md", format!("---\n{lines}---\nhi"));
    home.agent(&["--run-id=script", "script.md"]).success();
    home.write("quoted.md", format!("---\n{quoted}---\n"));
    home.agent(&["--run-id=file", "--settings=quoted.md", "hi"])
        .success();
    let cwd = home.work.display();
    home.write(
        "../state/agents/by-hand/agent.md",
        format!("---\ncwd: {cwd}\n{lines}---\n"),
    );
    home.agentd(&[&["start", "start"], &flags[..]].concat())
        .success();
    home.agentd(&["start", "set"]).success();
    home.agentd(&[&["set", "set"], &assignments[..]].concat())
        .success();
    body["name"] = json!("http");
    assert_eq!(Daemon::start(&home).request("POST", "/agents", body).0, 201);
    home.shell("cd /; agentd fork flags run-fork; agentd fork set agent-fork")
        .success();

    let expected = configuration(&home, "flags");
    let limits = json!({
        "max_iterations": 3, "max_cost_cents": 2.5, "max_cost_cents_per_day": 50.0, "timeout_ms": 600_000, "context_window": 9000,
        "context_budget": 5000, "max_output": 700, "auto_compact": false, "retries": 1, "retry_delay_ms": 2000, "max_retry_delay_ms": 9000, "keep_recent": 900,
    });
    assert_eq!(expected["limits"], limits);
    assert_eq!(expected["model"], "real");
    for agent in ["by-hand", "start", "set", "http", "run-fork", "agent-fork"] {
        home.shell(&format!(
            "agentd start {agent}; agentd send {agent} --wait hi"
        ))
        .success();
        assert_eq!(configuration(&home, agent), expected, "{agent}");
    }
    for run in ["script", "file"] {
        assert_eq!(configuration(&home, run), expected, "{run}");
    }
}

#[test]
fn an_unknown_key_is_refused_with_the_nearest_right_one() {
    let home = Home::new(json!({}));
    home.agentd(&["start", "a"]).success();
    let daemon = Daemon::start(&home);
    for (wrong, right) in [
        ("allowed-tools", "tools"),
        ("tolos", "tools"),
        ("max_cost", "max_cost_cents"),
        ("max-iter", "max_iterations"),
        ("time_out", "timeout"),
    ] {
        let named = format!("the nearest is \"{right}\"");
        home.write("s.md", format!("---\nname: s\n{wrong}: 5\n---\nhi"));
        home.agent(&["s.md"])
            .code(2)
            .stderr(contains("s.md: line 3").and(contains(&named)));
        home.agentd(&["set", "a", &format!("{wrong}=5")])
            .code(2)
            .stderr(contains(&named));
        home.agentd(&["set", "a", &format!("{wrong}=")])
            .code(2)
            .stderr(contains(&named));
        let (status, answer) = daemon.request("POST", "/agents", json!({"name": "b", wrong: 5}));
        assert_eq!(status, 400);
        assert!(answer["error"].as_str().unwrap().contains(&named));
    }
    assert_eq!(home.received(), []);

    home.write(
        "s.md",
        "---\nname: s\ndescription: Says hi\nX-Owner: {team: a}\ntimeout:\n---\nhi",
    );
    home.agent(&["s.md"]).success().stderr("");
}

#[test]
fn a_bad_value_is_refused_even_while_the_agent_is_stopped() {
    let home = Home::new(json!({}));
    home.shell("agentd start a; agentd stop a").success();
    let before = home.read("../state/agents/a/agent.md");
    for assignment in [
        "max_iterations=-1",
        "max_cost_cents=0",
        "timeout=soon",
        "auto_compact=2",
    ] {
        let key = assignment.split('=').next().unwrap();
        home.agentd(&["set", "a", assignment])
            .code(2)
            .stderr(contains(key));
    }
    assert_eq!(home.read("../state/agents/a/agent.md"), before);
}

#[test]
fn one_of_our_flags_after_a_scripts_first_arg_is_an_error_unless_it_follows_two_dashes() {
    let home = Home::new(json!({}));
    home.write("s.md", "Review");
    for late in [
        "--tools read",
        "--max-cost=5",
        "--max-iterations 2",
        "--no-trace",
        "--max-itr 3",
    ] {
        home.shell(&format!("agent s.md main {late}"))
            .code(2)
            .stderr(contains("put it after --"));
        home.shell(&format!("agentd run s.md main {late}")).code(2);
    }
    assert_eq!(home.received(), []);
    for (words, prompt) in [
        (
            "s.md main --staged -- --tools read",
            "Review\n\nmain --staged --tools read",
        ),
        ("s.md -- main --tools read", "Review\n\nmain --tools read"),
        ("-- s.md --json", "Review\n\n--json"),
    ] {
        home.shell(&format!("agent {words}")).success();
        assert_eq!(texts(&home.last_received()), [prompt]);
    }
    home.agent(&["s.md", "--tools", "read", "main"]).success();
    assert_eq!(home.last_received().tools, ["read"]);
}

#[test]
fn a_settings_file_ranks_as_flags_in_its_place_and_is_read_again_before_each_turn() {
    let home = Home::new(json!({}));
    home.write("s.md", "---\nmodel: filed\ntools: all\n---\nSpeak French.");
    let mut agent = home.session(&["--model=early", "--settings=s.md", "--tools=ls"]);
    agent.ask("one");
    let received = home.last_received();
    assert!(
        received.model == "filed" && received.tools == ["ls"] && received.system.contains("French")
    );

    home.write("s.md", "---\nmax_iter: 1\n---\n");
    assert!(
        agent.ask("two")["error"]
            .as_str()
            .unwrap()
            .contains("max_iterations")
    );
    assert_eq!(home.received().len(), 1);

    home.write("s.md", "---\n---\nSpeak Latin.");
    assert_eq!(agent.ask("three")["outcome"], "completed");
    let received = home.last_received();
    assert!(received.model == "early" && received.system.contains("Latin"));
    assert_eq!(
        column(&agent.seen, "configuration", "model"),
        json!(["early"])
    );
}

#[test]
fn a_change_under_agentd_holds_from_the_next_turn_and_ends_no_background_job() {
    let home = Home::new(json!({
        "replies": [bash(&format!("sleep 1020 & {GATED}"))],
        "rules": [{"when": "loop", "calls": bash("echo loop")["calls"]}],
    }));
    home.shell("agentd start a; agentd send a first; agentd send a loop")
        .success();
    home.await_file("started");
    let runner = home.status("a")["pid"].clone();
    home.agentd(&["set", "a", "tools=teleport"])
        .code(2)
        .stderr(contains("unknown tool"));
    home.agentd(&[
        "set",
        "a",
        "model=m2",
        "thinking=low",
        "max_iterations=2",
        "tools=bash",
    ])
    .success()
    .stderr("");
    home.shell("touch go; agentd wait a 2").code(3);

    let models: Vec<_> = home
        .received()
        .into_iter()
        .map(|received| received.model)
        .collect();
    assert_eq!(models, ["m1", "m1", "m2", "m2"]);
    assert_eq!(home.last_received().tools, ["bash"]);
    assert_eq!(home.requests()[3]["body"]["reasoning_effort"], "low");
    assert_eq!(home.status("a")["pid"], runner);
    assert!(home.processes().contains(&"sleep 1020 ".into()));
    home.agentd(&["debug", "a"]).stdout(contains("m2 at seq"));
}

#[test]
fn a_bad_hand_edit_holds_the_queue_and_leaves_the_runner_be() {
    let home = Home::new(json!({}));
    home.agentd(&["start", "a"]).success();
    let runner = home.status("a")["pid"].clone();
    let good = home.read("../state/agents/a/agent.md");
    home.write(
        "../state/agents/a/agent.md",
        good.replacen("---\n", "---\ntools: teleport\n", 1),
    );
    home.agentd(&["send", "a", "hi"]).success();
    eventually("the error", || home.status("a")["status"] == "failed");
    assert_eq!(home.received(), []);

    home.write("../state/agents/a/agent.md", good);
    home.agentd(&["wait", "a", "1"]).stdout("echo: hi\n");
    assert_eq!(home.status("a")["pid"], runner);
}

#[test]
fn another_runner_gets_the_settings_as_flags() {
    let home = Home::new(json!({}));
    home.write(
        "wrapper",
        "#!/bin/sh\necho \"$@\" >words\nexec agent \"$@\"\n",
    );
    home.shell(
        "chmod +x wrapper; agentd start a --runner $PWD/wrapper --max-iter 3 --no-skills
         agentd set a timeout=10m keep_env=A keep_env=B",
    )
    .success();
    let expected = "--max-iter 3 --timeout 10m --keep-env A --keep-env B --no-skills --trace ";
    assert!(
        home.read("words").starts_with(expected),
        "{}",
        home.read("words")
    );
}

#[test]
fn a_fork_of_a_run_whose_entry_is_gone_says_so() {
    let home = Home::new(json!({}));
    let script =
        "AGENT_MODELS='models: [{name: mine, api_id: real}]' agent --run-id r --model mine hi
                  agentd fork r f; agentd start f; agentd send f --wait on";
    home.shell(script)
        .success()
        .stderr(contains("no entry mine"));
    assert_eq!(home.last_received().model, "real");
}

#[test]
fn settings_that_are_not_front_matter_do_not_pass_for_instructions() {
    let home = Home::new(json!({}));
    home.write("plain.yaml", "tools: read\n");
    home.agent(&["--settings=plain.yaml", "hi"])
        .code(2)
        .stderr(contains("two lines of ---"));
    for text in [
        "tools: read\n---\nhi",
        "<!-- mine -->\n---\ntools: read\n---\nhi",
    ] {
        home.write("s.md", text);
        home.agent(&["s.md"])
            .code(2)
            .stderr(contains("is not in the front matter"));
    }
    assert_eq!(home.received(), []);
}

#[test]
fn several_settings_files_add_up_also_under_agentd() {
    let home = Home::new(json!({}));
    home.write("a.md", "---\ntools: read\nmodel: a\n---\n");
    home.shell(
        "agentd start a --runner 'agent --settings a.md' --model b; agentd send a --wait hi",
    )
    .success();
    let received = home.last_received();
    assert!(received.tools == ["read"] && received.model == "b");
}

#[test]
fn refused_and_concurrent_changes_cost_no_other_change_no_prompt_and_no_runner() {
    let home = Home::new(json!({}));
    home.agentd(&["start", "a"]).success();
    let runner = home.status("a")["pid"].clone();
    home.shell(
        "(for n in $(seq 100); do agentd send a hi; done) &
         (for n in $(seq 15); do ! agentd set a tools=teleport; done) &
         (for n in $(seq 15); do agentd set a retries=$n; done) &
         for n in $(seq 15); do agentd set a max_iterations=$n; done; wait; agentd wait a",
    )
    .success();
    let spec = home.read("../state/agents/a/agent.md");
    assert!(
        spec.contains("retries: 15") && spec.contains("max_iterations: 15"),
        "{spec}"
    );
    assert!(!spec.contains("teleport"));
    assert_eq!(home.status("a")["pid"], runner);
    home.agentd(&["set", "a", "runner=/no/such/program"])
        .code(2);
    assert_eq!(home.status("a")["pid"], runner);
}

#[test]
fn a_fork_of_an_agent_keeps_the_model_that_came_from_its_environment() {
    let home = Home::new(json!({}));
    home.shell("agentd start a; agentd fork a b; AGENT_MODEL=other agentd start b; agentd send b --wait hi").success();
    assert_eq!(home.last_received().model, "m1");
}
