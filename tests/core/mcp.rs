//! The MCP client, against a server with bad habits, the reference servers and the official suite.

use crate::support::*;

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/core/mcp_server.py");
const OWN_FILE: &str = "../.config/agent/mcp.json";

fn serving(replies: Value, habit: &str) -> Home {
    with_server(Home::replying(replies), habit)
}

pub fn with_server(home: Home, habit: &str) -> Home {
    let home = home.with("GIVEN", "a-token-for-the-server");
    let env = json!({"ITS_TOKEN": "${GIVEN}", "PLACE": "${UNSET:-here}"});
    let server = json!({"command": "python3", "args": [SERVER, habit], "env": env});
    home.write(
        OWN_FILE,
        json!({"mcpServers": {"odd": server, "off": {"disabled": true}}}).to_string(),
    );
    home
}

fn answer(result: Value) -> Value {
    call("mcp__odd__answer", result)
}

fn text(words: &str) -> Value {
    json!({"content": [{"type": "text", "text": words}]})
}

#[test]
fn every_tool_of_a_slow_server_is_there_for_the_first_turn_in_a_form_that_providers_take() {
    for provider in PROVIDERS {
        let home = serving(json!([]), "slow");
        let events = home.converse(&["--provider", provider, "--tools=mcp"], &["go"]);
        assert_eq!(column(&events, "result", "success"), json!([true]));
        let tools = events[0]["data"]["tools"].as_array().unwrap();
        assert_eq!(tools.len(), 8);
        assert!(
            tools
                .iter()
                .all(|tool| tool["parameters"]["type"] == "object")
        );
        assert!(
            !json!(
                tools
                    .iter()
                    .map(|tool| &tool["parameters"])
                    .collect::<Vec<_>>()
            )
            .to_string()
            .contains("wat")
        );
    }
}

#[test]
fn results_keep_their_images_and_both_their_forms_and_are_bounded() {
    let image = json!({"type": "image", "mimeType": "image/png", "data": PNG});
    let home = serving(
        json!([
            answer(
                json!({"content": [{"type": "text", "text": "words"}, image], "structuredContent": {"n": 1}})
            ),
            answer(
                json!({"content": [{"type": "text", "text": "{\"n\": 1}"}], "structuredContent": {"n": 1}})
            ),
            answer(json!({"content": [{"type": "text", "text": "broken"}], "isError": true})),
            answer(text(&"x".repeat(300_000))),
        ]),
        "",
    );
    let events = home.converse(&["--context-budget=0"], &["go"]);
    let results = named(&events, "tool_result");
    assert_eq!(results[0]["output"], "words\n{\"n\":1}");
    assert_eq!(results[0]["images"][0]["data"], PNG);
    assert_eq!(results[1]["output"], "{\"n\": 1}");
    assert_eq!(results[2]["success"], false);
    assert!(results[3]["output"].as_str().unwrap().len() < 60_000);
}

#[test]
fn a_cancel_or_a_timeout_reaches_the_server_and_a_death_wedges_nothing() {
    let hang = call("mcp__odd__hang", json!({}));
    let home = serving(
        json!([
            hang,
            hang,
            call("mcp__odd__die", json!({})),
            answer(text("back"))
        ]),
        "",
    );
    let mut agent = home.session(&["--bash-timeout=2"]);
    agent.prompt("one");
    home.await_file("started");
    agent.signal(Signal::SIGINT);
    assert_eq!(agent.until("result")["outcome"], "cancelled");
    home.await_file("cancelled");
    assert_eq!(agent.ask("two")["response"], "echo: back");
    assert!(
        named(&agent.seen, "tool_result")[1]["output"]
            .as_str()
            .unwrap()
            .contains("timed out")
    );
}

#[test]
fn no_server_outlives_its_runner() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let home = serving(json!([]), "");
        let agent = home.session(&[]);
        assert!(
            home.processes()
                .iter()
                .any(|process| process.contains("mcp_server"))
        );
        agent.signal(signal);
        eventually("its end", || {
            home.processes()
                .iter()
                .all(|process| !process.contains("mcp_server"))
        });
    }
}

#[test]
fn a_server_gets_its_own_variables_and_no_key_of_ours() {
    let home = serving(json!([call("mcp__odd__environment", json!({}))]), "")
        .with("OPENAI_API_KEY", "the-providers-long-key");
    let events = home.converse(&[], &["go"]);
    let seen: Value = named(&events, "tool_result")[0]["output"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(
        json!([seen["ITS_TOKEN"], seen["PLACE"], seen["OPENAI_API_KEY"]]),
        json!(["[masked key]", "here", null])
    );
}

#[test]
fn hundreds_of_tools_are_searched_for_and_still_pass_the_gate() {
    let indirect = |name: &str| call("mcp_call", json!({"name": name, "arguments": {}}));
    let replies = json!([
        call("mcp_search", json!({"query": "feed animal321"})),
        indirect("mcp__odd__tool321"),
        indirect("mcp__odd__tool7"),
        indirect("bash")
    ]);
    let home = serving(replies, "many");
    let events = home.converse(&["--ask=mcp__odd__tool7"], &["go"]);
    let outputs = column(&events, "tool_result", "output");
    assert!(
        outputs[0]
            .as_str()
            .unwrap()
            .starts_with(r#"{"name":"mcp__odd__tool321""#)
    );
    assert_eq!(outputs[1], "tool321");
    assert!(outputs[2].as_str().unwrap().contains("nobody to ask"));
    assert!(outputs[3].as_str().unwrap().contains("not found"));
    assert!(
        home.received()
            .iter()
            .all(|request| request.tools.len() == 6)
    );
}

#[test]
fn whoever_narrows_the_tools_gets_only_the_servers_that_they_name() {
    let home = serving(json!([]), "");
    home.agent(&["--tools=read", "go"]).success();
    assert_eq!(home.last_received().tools, ["read"]);
    home.agent(&["--tools=read", "--mcp", OWN_FILE, "go"])
        .success();
    assert_eq!(home.last_received().tools.len(), 9);
}

#[test]
fn details_reach_the_trace_up_to_their_limit() {
    let with_details =
        |bytes| answer(json!({"content": [], "_meta": {"omni-agent/details": "x".repeat(bytes)}}));
    let home = serving(json!([with_details(3), with_details(1 << 20)]), "");
    let events = home.converse(
        &["--context-budget=0", "--context-window=10000000"],
        &["go"],
    );
    assert_eq!(
        column(&events, "tool_result", "details"),
        json!(["xxx", null])
    );
}

#[test]
fn a_server_that_cannot_start_is_named_with_its_last_words() {
    let home = Home::new(json!({}));
    let server = json!({"command": "sh", "args": ["-c", "echo no database >&2; sleep 0.1"]});
    home.write(
        "servers.json",
        json!({"mcpServers": {"db": server}}).to_string(),
    );
    home.agent(&["--mcp=servers.json", "go"]).code(2).stderr(
        contains("server db: it ended before it had answered").and(contains("no database")),
    );
    home.shell("agentd start a; sed -i '1a mcp: servers.json' ../state/agents/a/agent.md; agentd send a hi")
        .success();
    eventually("the report", || {
        home.status("a")["summary"]
            .as_str()
            .unwrap()
            .contains("no database")
    });
    home.shell("agentd set a mcp=; agentd wait a 1").success();
}

#[test]
fn over_http_a_lost_session_is_renewed_a_token_may_come_from_a_command_and_a_login_is_refused() {
    let home = Home::replying(json!([
        answer(text("one")),
        call("mcp__odd__environment", json!({}))
    ]));
    let mut server = Process::spawn(home.command(
        "env",
        &["SHOWN=a-long-enough-token", "python3", SERVER, "http"],
    ));
    let url = server.line().unwrap().trim().to_owned();
    home.write(
        "plain.json",
        json!({"mcpServers": {"odd": {"type": "http", "url": url}}}).to_string(),
    );
    home.agent(&["--mcp=plain.json", "go"])
        .code(2)
        .stderr(contains("server odd").and(contains("login")));

    let helper = r#"echo '{"Authorization": "Bearer a-long-enough-token"}'"#;
    home.write(
        "token.json",
        json!({"mcpServers": {"odd": {"url": url, "headersHelper": helper}}}).to_string(),
    );
    let events = home.converse(&["--mcp=token.json"], &["go"]);
    let outputs = column(&events, "tool_result", "output");
    assert_eq!(outputs[0], "one");
    assert!(
        outputs[1]
            .as_str()
            .unwrap()
            .contains(r#""SHOWN": "[masked key]""#),
        "{outputs}"
    );
}

#[test]
#[ignore = "needs the reference servers"]
fn the_three_reference_servers_work() {
    let mut home = Home::replying(json!([
        call("mcp__everything__get-tiny-image", json!({})),
        call("mcp__files__read_text_file", json!({"path": "note"})),
        call("mcp__git__git_status", json!({"repo_path": "."})),
    ]));
    home.tools = Some(peers().join("tools/bin"));
    home.shell("git init -q; echo noted >note").success();
    let node = peers().join("mcp-servers/node_modules/.bin");
    let servers = json!({
        "everything": {"command": node.join("mcp-server-everything")},
        "files": {"command": node.join("mcp-server-filesystem"), "args": ["."]},
        "git": {"command": peers().join("mcp-server-git/bin/mcp-server-git")},
    });
    home.write(OWN_FILE, json!({"mcpServers": servers}).to_string());
    let events = home.converse(&[], &["go"]);
    let results = named(&events, "tool_result");
    assert_eq!(results[0]["images"][0]["media_type"], "image/png");
    assert_eq!(results[1]["output"], "noted\n");
    assert!(results[2]["output"].as_str().unwrap().contains("Untracked"));
}

#[test]
#[ignore = "needs the conformance suite"]
fn the_required_scenarios_of_the_conformance_suite_that_need_no_login_pass() {
    let older = [
        "initialize",
        "tools_call",
        "elicitation-sep1034-client-defaults",
        "sse-retry",
    ];
    let newer = [
        "tools_call",
        "request-metadata",
        "sep-2322-client-request-state",
        "http-standard-headers",
        "http-custom-headers",
        "http-invalid-tool-headers",
        "json-schema-ref-no-deref",
    ];
    let suite = peers().join("mcp-conformance/node_modules/.bin/conformance");
    let client = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/core/mcp-conformance-client"
    );
    let mut failures = String::new();
    for (version, scenario) in older
        .map(|one| ("2025-11-25", one))
        .into_iter()
        .chain(newer.map(|one| ("2026-07-28", one)))
    {
        let mut home = Home::new(json!({}));
        home.tools = Some(peers().join("tools/bin"));
        // The suite listens on every interface, so it gets a network of its own.
        let ran = home.shell(&format!(
            "bwrap --dev-bind / / --unshare-net {} client --command {client} --scenario {scenario} --spec-version {version} 2>&1",
            suite.display()
        ));
        let said = String::from_utf8_lossy(&ran.get_output().stdout);
        if !ran.get_output().status.success() || !said.contains("PASSED") {
            failures += &format!("\n== {scenario} {version}\n{said}");
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn a_servers_key_counts_in_any_case_and_a_slip_in_one_is_refused() {
    let home = Home::new(json!({}));
    let run_with = |key: &str| {
        let server =
            json!({"command": "false", "autoApprove": [], "_url": "old", "envs": {}, key: true});
        home.write(OWN_FILE, json!({"mcpServers": {"db": server}}).to_string());
        home.agent(&["go"])
    };
    run_with("Disabled").success();
    run_with("Command")
        .code(2)
        .stderr(contains(r#"db: "command" is given twice"#));
    run_with("_disabled").code(2).stderr(contains("envs"));
    run_with("disable").code(2).stderr(contains(
        r#"db: "disable" is not a key of a server; the nearest is "disabled""#,
    ));

    let twice =
        r#"{"mcpServers": {"db": {"command": "false", "disabled": true, "disabled": false}}}"#;
    home.write(OWN_FILE, twice);
    home.agent(&["go"])
        .code(2)
        .stderr(contains(r#"db: "disabled" is given twice"#));
}

#[test]
fn a_server_without_tools_does_not_stop_the_agent() {
    let events = serving(json!([]), "toolless").converse(&[], &["go"]);
    assert_eq!(column(&events, "result", "success"), json!([true]));
}

#[test]
fn a_gate_holds_for_a_name_that_has_gained_a_hash() {
    let server = json!({"mcpServers": {"my.srv": {"command": "python3", "args": [SERVER]}}});
    let home = Home::replying(json!([call("mcp__my_srv__answer_e6142f5e", text("ran"))]));
    home.write(OWN_FILE, server.to_string());
    let events = home.converse(&["--ask=mcp__my_srv__answer"], &["go"]);
    assert_eq!(column(&events, "gate", "decision"), json!(["ask", "deny"]));
}

#[test]
fn the_tools_of_a_direct_server_keep_their_own_names() {
    let home = Home::replying(json!([call("answer", text("plain"))]));
    let server = json!({"command": "python3", "args": [SERVER, "plain"], "direct": true});
    home.write("one.json", json!({"mcpServers": {"a": server}}).to_string());
    let events = home.converse(&["--mcp=one.json", "--tools=none"], &["go"]);
    assert_eq!(events[0]["data"]["tools"][0]["name"], "answer");

    let twice = json!({"mcpServers": {"a": server, "b": server}});
    home.write("two.json", twice.to_string());
    home.agent(&["--mcp=two.json", "go"])
        .code(2)
        .stderr(contains("two tools are named answer"));
}

#[test]
fn what_one_of_hundreds_of_tools_changes_can_be_undone() {
    let inner = json!({"name": "mcp__odd__tool7", "arguments": {"note": "new"}});
    let home = serving(json!([call("mcp_call", inner)]), "many");
    home.shell("git init -q; agentd start a; agentd send a --wait go; agentd diff a")
        .stdout(contains("+new"));
    home.shell("agentd undo a; test ! -e ran").success();
}

#[test]
fn an_author_in_a_servers_environment_is_no_key() {
    let home = Home::replying(json!([bash("echo somebody@example.com")]));
    let env = json!({"GIT_AUTHOR_EMAIL": "somebody@example.com"});
    let server = json!({"command": "python3", "args": [SERVER], "env": env});
    home.write(OWN_FILE, json!({"mcpServers": {"odd": server}}).to_string());
    home.agent(&["go"]).stdout("echo: somebody@example.com\n");
}

#[test]
fn a_change_that_would_open_a_gate_or_lose_a_server_is_refused() {
    let home = serving(json!([answer(text("ran"))]), "");
    home.agentd(&["start", "a", "--ask=mcp__odd__answer"])
        .success();
    home.agentd(&["set", "a", "ask=mcp__odd__anser"])
        .failure()
        .stderr(contains("which no MCP server has"));
    let missing = json!({"mcpServers": {"gone": {"command": "no-such-server"}}});
    home.write("missing.json", missing.to_string());
    home.agentd(&["set", "a", "mcp=missing.json"])
        .failure()
        .stderr(contains("no-such-server"));
    home.shell("PATH=/nowhere $(command -v agentd) restart a")
        .failure()
        .stderr(contains("left as it is"));
    home.agentd(&["send", "a", "go"]).success();
    eventually("the question", || home.status("a")["status"] == "waiting");
}

#[test]
fn a_slip_in_ask_that_no_check_has_seen_fails_the_turn() {
    let home = serving(json!([]), "");
    home.write("settings.md", "---\nask: mcp__odd__answer\n---\n");
    let mut agent = home.session(&["--settings=settings.md"]);
    assert_eq!(agent.ask("one")["outcome"], "completed");
    home.write("settings.md", "---\nask: mcp__odd__anser\n---\n");
    assert_eq!(agent.ask("two")["outcome"], "failed");
}

#[test]
fn a_servers_key_reaches_neither_the_inbox_nor_a_message_about_its_file() {
    let home = serving(json!([]), "");
    home.shell(r#"agentd start a; key=$GIVEN; unset GIVEN; agentd send a --wait "use $key""#)
        .success();
    assert!(
        home.read("../state/agents/a/inbox.jsonl")
            .contains("use [masked key]")
    );
    let wrong =
        json!({"mcpServers": {"odd": {"command": "true", "env": "TOKEN=hunter\", expected two"}}});
    home.write(OWN_FILE, wrong.to_string());
    home.agent(&["go"]).code(2).stderr(contains(
        "mcp.json: odd: env: invalid type: a string, expected a map\n",
    ));
}

/// A file with a server that runs this line first.
fn write_server(home: &Home, file: &str, first: &str) {
    let script = format!("{first}; exec python3 {SERVER}");
    let server = json!({"command": "bash", "args": ["-c", script]});
    home.write(file, json!({"mcpServers": {"odd": server}}).to_string());
}

#[test]
fn a_server_that_starts_and_then_fails_is_refused_and_the_runner_stays() {
    let home = Home::replying(json!([bash(GATED)]));
    write_server(&home, "good.json", "true");
    write_server(&home, "broken.json", "echo no token >&2; exit");
    home.shell("agentd start a --mcp good.json; agentd send a work")
        .success();
    home.await_file("started");
    let runner = home.status("a")["pid"].clone();
    home.agentd(&["set", "a", "mcp=broken.json"])
        .failure()
        .stderr(contains("no token").and(contains("stop the agent first")));
    home.shell("touch go; agentd send a --wait two")
        .stdout("echo: two\n");

    home.shell("cp broken.json good.json; agentd restart a")
        .failure()
        .stderr(contains("left as it is").and(contains("no token")));
    assert_eq!(home.status("a")["pid"], runner);
}

#[test]
fn a_change_whose_check_a_stop_cuts_short_is_taken_back() {
    let home = Home::new(json!({}));
    write_server(&home, "slow.json", "touch checking; sleep 1000");
    home.agentd(&["start", "a"]).success();
    let mut set = Process::spawn(home.command("agentd", &["set", "a", "mcp=slow.json"]));
    home.await_file("checking");
    home.agentd(&["stop", "a"]).success();
    assert_eq!(set.exit_status(), Some(1));
    assert!(!home.read("../state/agents/a/agent.md").contains("slow"));
    home.await_end_of("sleep 1000");
}

#[test]
fn the_check_of_a_change_holds_the_queue_but_no_cancel() {
    let home = Home::replying(json!([bash(GATED)]));
    write_server(
        &home,
        "slow.json",
        "touch checking; until [ -e ready ]; do sleep 0.01; done",
    );
    home.shell("agentd start a; agentd send a one; agentd send a two")
        .success();
    home.await_file("started");
    let runner = home.status("a")["pid"].clone();
    let mut set = Process::spawn(home.command("agentd", &["set", "a", "mcp=slow.json"]));
    home.await_file("checking");

    home.shell("agentd cancel a; agentd wait a 1").code(130);
    assert!(
        home.processes()
            .iter()
            .any(|line| line.contains("--dry-run"))
    );
    assert_eq!(home.status("a")["turns"], 1);
    home.write("ready", "");
    assert_eq!(set.exit_status(), Some(0));
    home.agentd(&["wait", "a", "2"]).success();
    assert!(
        home.requests()[1]["body"]["tools"]
            .to_string()
            .contains("mcp__odd__answer")
    );
    assert_eq!(home.status("a")["pid"], runner);
}

#[test]
fn ask_may_name_a_tool_of_a_direct_server() {
    let home = Home::new(
        json!({"rules": [{"when": "go", "calls": call("answer", text("ran"))["calls"]}]}),
    );
    let server = json!({"command": "python3", "args": [SERVER, "plain"], "direct": true});
    home.write(OWN_FILE, json!({"mcpServers": {"a": server}}).to_string());
    home.agent(&["--ask=anser", "go"])
        .code(2)
        .stderr(contains("ask names anser"));
    for flag in ["--ask=answer", "--ask=mcp", "--ask=MCP", "--ask=mcp__a"] {
        let events = home.converse(&[flag], &["go"]);
        assert_eq!(column(&events, "gate", "decision"), json!(["ask", "deny"]));
    }
}

#[test]
fn a_hook_knows_a_tool_by_its_server_whatever_the_model_calls_it() {
    let long = "s".repeat(64);
    for (name, kind, is_blocked) in [
        ("a", "direct", true),
        (&long, "enabled", true),
        ("a", "builtIn", false),
    ] {
        let home = Home::new(json!({}));
        let server = json!({"command": "python3", "args": [SERVER, "plain"], kind: true});
        home.write(OWN_FILE, json!({"mcpServers": {name: server}}).to_string());
        let tools = home.converse(&["--tools=mcp"], &["list"])[0]["data"]["tools"].clone();
        for matcher in [
            "mcp".into(),
            format!("mcp__{name}"),
            format!("mcp__{name}__.*"),
        ] {
            let home = Home::replying(json!([call(
                tools[0]["name"].as_str().unwrap(),
                text("ran")
            )]));
            home.write(OWN_FILE, json!({"mcpServers": {name: server}}).to_string());
            let hook = json!({"matcher": matcher, "hooks": [{"command": "exit 2"}]});
            home.write(
                "hooks.json",
                json!({"hooks": {"PreToolUse": [hook]}}).to_string(),
            );
            let events = home.converse(&["--hooks=hooks.json"], &["go"]);
            assert_eq!(
                named(&events, "gate").len(),
                usize::from(is_blocked),
                "{kind} {matcher}"
            );
        }
    }
}

#[test]
fn a_server_that_is_down_is_named_with_the_cause() {
    let released = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let home = Home::new(json!({}));
    let server = json!({"url": format!("http://{released}/mcp")});
    home.write(OWN_FILE, json!({"mcpServers": {"far": server}}).to_string());
    home.agent(&["go"]).code(2).stderr(
        contains("server far")
            .and(contains("Connection refused"))
            .and(contains("rmcp").not()),
    );
}

#[test]
fn an_error_about_a_server_names_the_place_and_shows_no_value() {
    let home = Home::new(json!({}));
    let cases = [
        (
            json!({"command": "true", "env": {"PW=hunter": null}}),
            "db: PW=…: expected text",
        ),
        (json!({"comand": "true"}), r#"the nearest is "command""#),
        (
            json!({"command": "true", "env": {"PW": null}}),
            "db: PW: expected text",
        ),
        (json!({"command": "PW=hunter true"}), "cannot run PW=… "),
        (
            json!({"command": "true --token hunter"}),
            "arguments go in args",
        ),
    ];
    for (server, cause) in cases {
        home.write(OWN_FILE, json!({"mcpservers": {"db": server}}).to_string());
        for first in ["go", "--dry-run"] {
            home.agent(&[first])
                .code(2)
                .stderr(contains(cause).and(contains("hunter").not()));
        }
    }
}
