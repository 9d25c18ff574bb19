//! `logs`, `replay`, `debug` and `fork`.

use crate::support::*;

const HOSTILE: &str = "\u{1b}]0;title\u{7}\u{9b}2J\u{202e}<script>alert(1)</script>";

fn recorded() -> Home {
    let home = Home::replying(json!([bash("cat hostile"), {"text": HOSTILE}]));
    home.write("hostile", HOSTILE);
    home.converse(&["--run-id", "r"], &[HOSTILE, "two"]);
    home
}

#[test]
fn no_view_lets_content_drive_a_terminal_or_a_page() {
    let home = recorded();
    for view in [
        &["logs", "r"][..],
        &["replay", "r"],
        &["replay", "r", "--tool-calls"],
        &["debug", "r"],
        &["debug", "r", "--full"],
    ] {
        let shown = home.agentd(view).success().text();
        assert!(
            shown.contains("␛]0;title") && !shown.contains(['\u{1b}', '\u{7}', '\u{9b}']),
            "{view:?}"
        );
    }
    home.agentd(&["replay", "r", "--html", "page.html"])
        .success();
    let page = home.read("page.html");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("src="));
    assert!(!page.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}']));
    home.shell("agentd replay r | head -1").success().stderr("");
}

#[test]
fn logs_give_the_last_entries_and_follow_several_agents() {
    let home = recorded();
    home.agentd(&["logs", "r", "--last", "2"]).stdout(
        predicate::str::is_match(r"^\S+ \S+ user: two\n\S+ \S+ agent: echo: two\n$").unwrap(),
    );
    home.agentd(&["start", "a"]).success();
    let mut logs = Process::spawn(home.command(
        "agentd",
        &["logs", "r", "a", "--follow", "--json", "--last", "1"],
    ));
    assert_eq!(logs.until("shutdown")["agent"], "r");
    home.agentd(&["send", "a", "hi"]).success();
    assert_eq!(logs.until("result")["agent"], "a");
}

#[test]
fn debug_rebuilds_every_request_that_the_model_received() {
    let home = Home::new(
        json!({"window": 4000, "rules": [{"when": "work", "calls": bash("seq 700")["calls"]}], "summary": {"text": "gist"}}),
    );
    home.write("AGENTS.md", "a rule");
    home.converse(&["--run-id", "r", "--context-window", "4000"], &["work"; 4]);
    home.converse(
        &[
            "--run-id",
            "r",
            "--context-window",
            "4000",
            "--system-prompt",
            "changed",
        ],
        &["work"; 4],
    );
    let trace = home.trace("r");
    let received = home.received();
    assert!(
        named(&trace, "compaction").len() > 1
            && named(&trace, "infer_start").len() == received.len()
    );
    for (start, received) in named(&trace, "infer_start").iter().zip(received) {
        let given = home
            .agentd(&["debug", "r", "--json", "--at", &start["seq"].to_string()])
            .success()
            .events()
            .remove(0);
        let field = |part: &str, field: &str| {
            given[part]
                .as_array()
                .unwrap()
                .iter()
                .map(|part| part[field].as_str().unwrap())
                .collect::<Vec<_>>()
        };
        assert_eq!(field("system", "text").join("\n\n"), received.system);
        assert_eq!(field("tools", "name"), received.tools);
        assert_eq!(field("messages", "text"), texts(&received));
    }
    home.agentd(&["debug", "r", "--at", "9999"]).failure();
}

#[test]
fn a_fork_goes_on_from_any_point_and_leaves_its_source_alone() {
    let home = recorded();
    let source = home.trace("r");
    home.shell("agentd fork r b --at 10; agentd start b; agentd send b --wait other")
        .success();
    assert_eq!(texts(&home.last_received())[3..], [HOSTILE, "other"]);
    home.shell("agentd fork b c --at 5; agentd start c; agentd send c --wait 'in mid-turn'")
        .stdout("echo: in mid-turn\n");
    home.agentd(&["fork", "r", "b"])
        .failure()
        .stderr(contains("already exists"));
    assert_eq!(home.trace("r"), source);

    home.shell("agent --run-id narrow --tools read --system-prompt Careful. hi; agentd fork narrow d; agentd start d; agentd send d --wait on").success();
    assert!(
        home.last_received().tools == ["read"]
            && home.last_received().system.starts_with("Careful.")
    );
}

#[test]
fn a_page_goes_through_a_link_or_into_a_pipe_and_never_over_its_trace() {
    let home = Home::new(json!({}));
    home.shell(
        "agent --trace t hi; ln -s real link; mkfifo pipe; ln t twin
        agentd replay t --html link; agentd replay t --html pipe & cmp pipe real; test -L link -a -p pipe",
    )
    .success();
    home.agentd(&["replay", "t", "--html", "twin"])
        .failure()
        .stderr(contains("would replace the trace"));
}

#[test]
fn a_fork_has_spent_nothing_and_begins_at_an_event_that_exists() {
    let home = Home::new(json!({"usage": {"input": 100, "output": 0}}));
    home.shell(
        "agentd start a; agentd send a --wait one; agentd fork a b; agentd status --since 1d",
    )
    .stdout(predicates::str::is_match("total +100 ").unwrap());
    home.agentd(&["fork", "a", "c", "--at", "9999"])
        .failure()
        .stderr(contains("no event with that seq"));
}

#[test]
fn a_fork_leaves_an_entrys_server_behind_with_its_model() {
    let mut home = Home::new(json!({}));
    let other = Home::new(json!({"default": {"text": "From the other."}}));
    let entry = |name: &str, of: &Home| json!({"name": name, "base_url": of.model.base_url});
    let models = json!({"models": [entry("work", &home), entry("other", &other)]});
    home.write("../.config/agent/models.yaml", models.to_string());
    home.env.clear();
    home.shell(
        "AGENT_MODEL=work agentd start a; agentd fork a b; agentd start b; agentd send b --wait one
        agentd set b model=other; agentd send b --wait two",
    )
    .stdout("echo: one\nFrom the other.\n");
}
