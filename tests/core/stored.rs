//! What users have stored must open in every later release. The fixtures are never regenerated.

use crate::support::*;

#[test]
fn an_agent_folder_of_format_1_goes_on_with_its_history_and_its_queue() {
    let home = Home::new(json!({}));
    home.write(
        "../state/agents/a/agent.md",
        include_str!("fixtures/agent-1.md"),
    );
    home.write(
        "../state/agents/a/inbox.jsonl",
        include_str!("fixtures/inbox-1.jsonl"),
    );
    home.write(
        "../state/agents/a/events.jsonl",
        include_str!("fixtures/trace-1.jsonl"),
    );
    home.agentd(&["replay", "a", "--verify"])
        .success()
        .stdout(contains("verified 6 turns"));
    home.shell("agentd start a --cwd .; agentd wait a 1; agentd wait a 7")
        .stdout("There are three.\necho: still queued\n");
    let received = home.last_received();
    assert!(received.system.contains("Be brief.") && texts(&received)[0].contains("The gist."));
}

#[test]
fn a_trace_made_under_pi_opens() {
    let home = Home::new(json!({}));
    home.write("t.jsonl", include_str!("fixtures/trace-1-under-pi.jsonl"));
    home.agentd(&["replay", "t.jsonl"])
        .success()
        .stdout(contains("pi-runner"));
    home.agent(&["--trace", "t.jsonl", "next"]).success();
    assert_eq!(
        texts(&home.last_received()),
        [
            "How long is notes.txt?",
            "I will count them.",
            "3\n",
            "There are three lines.",
            "Tell me a long story.",
            "next"
        ]
    );
}

#[test]
fn an_agent_folder_with_a_call_that_waits_for_approval_goes_on() {
    let home = Home::new(json!({}));
    home.write(
        "../state/agents/a/agent.md",
        include_str!("fixtures/agent-1-waiting.md"),
    );
    home.write(
        "../state/agents/a/inbox.jsonl",
        include_str!("fixtures/inbox-1-waiting.jsonl"),
    );
    home.write(
        "../state/agents/a/events.jsonl",
        include_str!("fixtures/trace-1-waiting.jsonl"),
    );
    home.agentd(&["replay", "a", "--verify"])
        .success()
        .stdout(contains("verified 6 turns"));
    home.shell("agentd start a --cwd .; agentd approve a >/dev/null; agentd wait a 6")
        .stdout("echo: approved\n");
    let received = home.last_received();
    assert!(
        texts(&received)[0].contains("Answer in French.")
            && !texts(&received)[0].contains("forbidden")
    );
}

#[test]
fn a_forks_trace_with_a_review_that_was_cut_short_goes_on() {
    let home = Home::new(json!({}));
    home.write("t.jsonl", include_str!("fixtures/trace-1-fork.jsonl"));
    home.agentd(&["replay", "t.jsonl", "--verify"]).success();
    home.agent(&["--trace", "t.jsonl", "next"]).success();
    let said = texts(&home.last_received()).concat();
    assert!(
        said.contains("The gist.") && !said.contains("secret"),
        "{said}"
    );
}
