//! What keeps a long session cheap, and what it must not cost the model.

use crate::support::*;

const SONNET: [&str; 3] = [
    "--provider=anthropic",
    "--model=claude-sonnet-5-5",
    "--run-id=r",
];

fn compactions_at(tokens: u64, flags: &[&str]) -> usize {
    let home = Home::new(json!({"usage": {"input": tokens}}));
    named(&home.converse(flags, &["one", "two"]), "compaction").len()
}

#[test]
fn the_budget_comes_before_the_window_and_before_a_higher_price() {
    let haiku = ["--provider=anthropic", "--model=claude-haiku-5-5"];
    assert_eq!(compactions_at(101_000, &SONNET), 0);
    assert_eq!(compactions_at(111_000, &SONNET), 1);
    assert_eq!(
        compactions_at(900_000, &[SONNET[0], SONNET[1], "--context-budget=0"]),
        0
    );
    assert_eq!(compactions_at(95_000, &haiku), 1);
    assert_eq!(
        compactions_at(150_000, &[haiku[0], haiku[1], "--context-budget=200000"]),
        0
    );
}

#[test]
fn a_prompt_that_is_over_the_budget_by_itself_is_not_compacted_at_every_call() {
    let calls: Value = (0..5).map(|n| bash(&format!("echo {n}"))).collect();
    let events =
        Home::replying(calls).converse(&["--context-budget=4000"], &[&"word ".repeat(8000)]);
    assert_eq!(named(&events, "compaction").len(), 0);
}

fn over_budget(summary: Value, later: Value) -> Home {
    let full = json!({"text": "two", "usage": {"input": 130_000}});
    let mut replies = vec![
        bash("echo the port is $((4000 + 711))"),
        json!({"text": "one"}),
        full,
    ];
    replies.extend(later.as_array().unwrap().clone());
    Home::new(json!({"replies": replies, "summary": summary}))
}

#[test]
fn a_summary_is_asked_for_after_the_very_request_that_is_cached() {
    let home = over_budget(json!({"text": "gist"}), json!([]));
    home.converse(
        &[&SONNET[..], &["--thinking=high"]].concat(),
        &["a", "b", "c"],
    );
    let mut before = home.requests()[2]["body"].clone();
    let mut asking = home.requests()[3]["body"].clone();
    let cached = before["messages"].take();
    let sent = asking["messages"].take();
    assert!(
        sent.as_array()
            .unwrap()
            .starts_with(cached.as_array().unwrap())
    );
    assert_eq!(asking, before);
}

#[test]
fn a_summary_that_thinking_squeezes_out_is_asked_for_again_with_less_and_with_no_cache() {
    let cut = json!({"when": "Pause the task", "thinking": "long", "end": "length"});
    let full = json!({"text": "two", "usage": {"input": 130_000}});
    let home = Home::new(
        json!({"replies": [{"text": "one"}, full], "rules": [cut, {"when": "<record>", "text": "gist"}]}),
    );
    let events = home.converse(
        &[&SONNET[..], &["--thinking=max"]].concat(),
        &["a", "b", "c"],
    );
    assert_eq!(column(&events, "compaction", "summary"), json!(["gist"]));
    let body = &home.requests()[3]["body"];
    assert_eq!(body["output_config"]["effort"], "low");
    assert!(!body.to_string().contains("cache_control"));
}

#[test]
fn the_users_words_outlive_many_compactions_word_for_word() {
    let rule = "Never touch \"prod\".\n  Answer in French.";
    let chatter: Vec<String> = (0..150)
        .map(|n| format!("chat {n} {}", "word ".repeat(60)))
        .collect();
    let prompts: Vec<&str> = [rule]
        .into_iter()
        .chain(chatter.iter().map(String::as_str))
        .collect();
    let home = Home::new(json!({"summary": {"text": "gist"}}));
    let events = home.converse(&["--context-budget=6000"], &prompts);
    assert!(named(&events, "compaction").len() > 3);
    let summary = texts(&home.last_received())[0].to_owned();
    assert!(summary.contains("gist") && summary.contains(rule) && summary.len() < 2000);
}

#[test]
fn what_was_dropped_can_be_searched_also_after_a_restart_but_not_after_a_reset() {
    let search = call("search_history", json!({"pattern": "PORT is \\d+"}));
    let later = json!([search, {"text": "three"}, call("search_history", json!({"at": 6}))]);
    let home = over_budget(json!({"text": "gist"}), later);
    let events = home.converse(&SONNET, &["a", "b", "c"]);
    assert!(!home.received()[0].tools.contains(&"search_history".into()));
    assert_eq!(
        named(&events, "tool_result")[1]["output"],
        "[6 bash] the port is 4711\n"
    );
    let events = home.converse(&SONNET, &["d"]);
    assert_eq!(
        named(&events, "tool_result")[0]["output"],
        "[6 bash] the port is 4711\n"
    );

    let home = Home::new(json!({"summary": {"text": "gist"}, "rules": [
        {"when": "fill", "text": "full", "usage": {"input": 130_000}},
        {"when": "find", "calls": search["calls"]},
    ]}));
    home.shell(
        "agentd start a; agentd send a --wait 'port is 1'; agentd reset a
         agentd send a fill; agentd send a --wait find",
    )
    .success();
    assert_eq!(
        column(&home.trace("a"), "tool_result", "output"),
        json!(["No matches found"])
    );
}

/// Makes the whole trace that much older, as if the agent had slept.
fn let_pass(home: &Home, minutes: i64) {
    let path = "../state/runs/r/events.jsonl";
    let mut events = lines(&home.read(path));
    for event in &mut events {
        let time: jiff::Timestamp = event["timestamp"].as_str().unwrap().parse().unwrap();
        event["timestamp"] = json!(time - jiff::SignedDuration::from_mins(minutes));
    }
    home.write(
        path,
        events
            .iter()
            .map(|event| format!("{event}\n"))
            .collect::<String>(),
    );
}

#[test]
fn the_cache_lasts_an_hour_only_for_an_agent_whose_pauses_make_that_pay() {
    for (minutes, is_long) in [(1, false), (15, true), (50, true), (120, false)] {
        let home = Home::new(json!({"usage": {"cache_write": 50_000}}));
        let mut events = home.converse(&SONNET, &["wake"]);
        for _ in 0..2 {
            let_pass(&home, minutes);
            events = home.converse(&SONNET, &["wake"]);
        }
        let lives: Vec<bool> = home
            .requests()
            .iter()
            .map(|one| one["body"]["cache_control"]["ttl"] == "1h")
            .collect();
        assert_eq!(lives, [false, is_long, is_long], "{minutes}");
        assert_eq!(
            named(&events, "infer_end")[0]["cost_cents"],
            if is_long { 20.0 } else { 12.5 }
        );
    }
}
