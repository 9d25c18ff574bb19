//! Staying inside the context window.

use crate::support::*;

fn chatter(turns: usize) -> Vec<String> {
    (0..turns)
        .map(|turn| format!("prompt {turn} {}", "words ".repeat(turn % 7 * 60)))
        .collect()
}

fn run(home: &Home, flags: &[&str], prompts: &[String]) -> Vec<Value> {
    let events = home.converse(
        flags,
        &prompts.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    assert!(
        named(&events, "result")
            .iter()
            .all(|result| result["success"] == true),
        "{}",
        column(&events, "result", "error")
    );
    events
}

fn failures(events: &[Value]) -> usize {
    named(events, "infer_end")
        .iter()
        .filter(|end| end["stop_reason"] == "error")
        .count()
}

#[test]
fn five_hundred_turns_fit_a_window_of_8k() {
    let rules = json!([{"when": "0 words", "calls": bash("seq 900")["calls"]}]);
    let home = Home::new(
        json!({"window": 8000, "rules": rules, "summary": {"text": "gist ", "repeat": 300}}),
    );
    let events = run(
        &home,
        &["--context-window", "8000", "--run-id", "r"],
        &chatter(500),
    );
    assert_eq!(
        (named(&events, "result").len(), failures(&events)),
        (500, 0)
    );
    assert!(named(&events, "compaction").len() > 20);
    assert_eq!(
        named(&home.trace("r"), "agent_start").len(),
        500,
        "the trace keeps everything"
    );

    let before = home.last_received().messages;
    run(&home, &["--run-id", "r"], &["resumed".into()]);
    assert!(home.last_received().messages.starts_with(&before));
}

#[test]
fn one_long_turn_is_compacted_in_mid_turn_and_keeps_its_prompt() {
    for provider in PROVIDERS {
        let mut replies = vec![json!({"thinking": "hm", "calls": bash("seq 1000")["calls"]}); 20];
        replies.push(bash("yes 0123456789012345678901234 | head -1900"));
        let home =
            Home::new(json!({"window": 8000, "replies": replies, "summary": {"text": "so far"}}));
        let events = run(
            &home,
            &["--provider", provider, "--context-window", "8000"],
            &["the task".into()],
        );
        assert!(named(&events, "compaction").len() > 2 && failures(&events) == 0);
        let mut conversation = home.received();
        conversation.retain(|received| !received.tools.is_empty());
        assert!(
            conversation
                .iter()
                .all(|received| texts(received).contains(&"the task"))
        );

        // A reply that is kept from before a summary loses its signed thinking, and only that.
        let mut kept_replies = Vec::new();
        for [before, after] in conversation.array_windows() {
            if !after.messages.starts_with(&before.messages) {
                kept_replies.extend(
                    after
                        .messages
                        .iter()
                        .filter(|said| said.role == "assistant"),
                );
            }
        }
        assert!(!kept_replies.is_empty(), "{provider}");
        let thinking = if provider == "anthropic" { "" } else { "hm" };
        assert!(
            kept_replies.iter().all(|reply| reply.thinking == thinking),
            "{provider}"
        );
    }
}

#[test]
fn an_overflow_corrects_a_window_that_was_unknown_or_wrong() {
    for flags in [&[][..], &["--context-window", "1000000"]] {
        let home = Home::new(json!({"window": 6000, "summary": {"text": "gist"}}));
        let events = run(&home, flags, &chatter(80));
        assert_eq!(column(&events, "compaction", "reason")[0], "overflow");
        assert_eq!(failures(&events), 1, "the window is learned once");
    }
}

#[test]
fn an_overflow_that_names_no_window_is_recovered_from() {
    let home = Home::new(
        json!({"replies": [{"text": "a"}, {"status": 400, "error": "context_length_exceeded"}], "summary": {"text": "gist"}}),
    );
    assert_eq!(named(&run(&home, &[], &chatter(4)), "compaction").len(), 1);
}

#[test]
fn an_overflow_caused_by_the_output_allowance_shrinks_that_instead() {
    let home = Home::replying(
        json!([{"status": 400, "error": "This endpoint's maximum context length is 32768 tokens"}]),
    );
    assert!(
        named(
            &run(&home, &["--max-output", "32768"], &chatter(1)),
            "compaction"
        )
        .is_empty()
    );
    assert!(home.requests()[1]["body"]["max_tokens"].as_u64().unwrap() < 32_000);
}

#[test]
fn a_bad_summary_gives_way_to_an_excerpt() {
    for summary in [
        json!({"status": 400}),
        json!({"text": "cut of", "end": "length"}),
        json!({"text": " "}),
        json!({"status": 500}),
    ] {
        let home = Home::new(json!({"window": 6000, "summary": summary}));
        let events = run(
            &home,
            &["--context-window", "6000", "--retries", "0"],
            &chatter(40),
        );
        let compaction = &named(&events, "compaction")[0]["data"];
        assert!(
            compaction["fallback"].is_string()
                && compaction["summary"].as_str().unwrap().contains("prompt 0")
        );
    }
}

#[test]
fn a_prompt_larger_than_the_window_fails_alone() {
    let home = Home::new(json!({"window": 6000, "summary": {"text": "gist"}}));
    let events = home.converse(
        &["--context-window", "6000"],
        &["a", &"big ".repeat(50_000), "b"],
    );
    assert_eq!(
        column(&events, "result", "outcome"),
        json!(["completed", "failed", "completed"])
    );
}

#[test]
fn compact_runs_before_the_first_prompt_and_can_be_cancelled() {
    let home = Home::new(
        json!({"rules": [{"when": "slowly", "end": "hang"}, {"when": "summary only", "text": "gist"}]}),
    );
    run(&home, &["--run-id", "r"], &chatter(6));
    let mut agent = home.session(&["--run-id", "r", "--compact=slowly"]);
    agent.until("infer_start");
    agent.signal(Signal::SIGINT);
    assert_eq!(agent.until("infer_end")["stop_reason"], "cancelled");
    assert_eq!(agent.ask("on")["outcome"], "completed");
    assert_eq!(home.last_received().messages.len(), 13);
    agent.close();
    run(&home, &["--run-id", "r", "--compact"], &["next".into()]);
    assert!(
        texts(&home.last_received())[0].contains("gist") && home.last_received().messages.len() < 8
    );
}

#[test]
fn a_nearly_full_window_still_leaves_room_for_a_reply() {
    let home = Home::new(json!({"usage": {"input": 980_000}}));
    assert!(
        named(
            &run(
                &home,
                &[
                    "--provider=anthropic",
                    "--context-window=1000000",
                    "--context-budget=0"
                ],
                &chatter(2)
            ),
            "compaction"
        )
        .is_empty()
    );
    assert!(home.requests()[1]["body"]["max_tokens"].as_u64().unwrap() > 12_000);
}

#[test]
fn a_limit_on_bytes_is_not_taken_for_the_window() {
    let home = Home::new(
        json!({"rules": [{"when": "prompt 50 ", "status": 413}], "summary": {"text": "gist"}}),
    );
    let prompts = chatter(150);
    let events = home.converse(
        &["--context-window=200000"],
        &prompts.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    let mut turns: Vec<_> = named(&events, "compaction")
        .iter()
        .map(|event| &event["turn"])
        .collect();
    turns.dedup();
    assert_eq!(turns, [51]);
    assert!(named(&events, "learned").is_empty());
}

#[test]
fn a_prompt_that_crowds_the_window_still_sees_its_tool_results() {
    let home = Home::new(
        json!({"window": 8000, "replies": [bash("echo one"), bash("echo two")], "summary": {"text": "gist"}}),
    );
    let events = run(&home, &["--context-window=8000"], &["word ".repeat(4700)]);
    assert_eq!(
        column(&events, "result", "response"),
        json!(["echo: two\n"])
    );
}

#[test]
fn a_learned_window_outlives_a_restart_and_a_compaction_but_not_a_new_setting() {
    let home = Home::new(json!({"window": 6000, "summary": {"text": "gist"}}));
    let overflows = |flags: &[&str]| failures(&run(&home, flags, &chatter(80)));
    assert_eq!(overflows(&["--run-id=r"]), 1);
    assert_eq!(overflows(&["--run-id=r"]), 0);
    assert_eq!(overflows(&["--run-id=r"]), 0);
    assert_eq!(overflows(&["--run-id=r", "--context-window=50000"]), 1);
}

#[test]
fn after_a_compaction_the_set_up_is_found_without_reading_what_lies_between() {
    let home = Home::new(json!({"summary": {"text": "gist"}}));
    let flags = [
        "--trace=t",
        "--context-window=4000",
        "--append-system-prompt=Be brief.",
    ];
    let long = "word ".repeat(400);
    home.converse(&flags, &[long.as_str(); 12]);
    // A reader that searched back would take this for a damaged configuration.
    let damaged = home
        .read("t")
        .replacen("\"infer_start\"", "\"system_prompt\"!", 1);
    home.write("t", damaged);
    home.agentd(&["debug", "t", "--full"])
        .success()
        .stdout(contains("Be brief.").and(contains("search_history")));
}
