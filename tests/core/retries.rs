//! Servers that fail, in every way that they do.

use crate::support::*;

const QUICK: [&str; 3] = ["--retry-delay=0.001", "--stall-timeout=0.3", "--retries=2"];

#[test]
fn a_broken_stream_is_retried_and_its_calls_never_run() {
    for provider in PROVIDERS {
        let broken =
            |end: &str| json!({"text": "half", "calls": bash("touch ran")["calls"], "end": end});
        for (reply, cause) in [
            (broken("cut"), "ended before the reply did"),
            (broken("reset"), "the stream broke"),
            (broken("hang"), "stalled"),
            (broken("pings"), "stalled"),
            (json!({"raw": "data: <garbage>\n\n"}), "unreadable event"),
            (
                json!({"raw": "data: {\"type\":\"error\",\"error\":{\"message\":\"Overloaded\"}}\n\ndata: [DONE]\n\n"}),
                "Overloaded",
            ),
            (json!({"raw": "event: error\ndata: gone\n\n"}), "gone"),
            (
                json!({"status": 200, "raw": "<html>portal</html>"}),
                "did not answer with a reply",
            ),
            (json!({"status": 529, "raw": ""}), "529"),
        ] {
            let home = Home::replying(json!([reply, {"text": "whole"}]));
            let events = home.converse(&[&QUICK[..], &["--provider", provider]].concat(), &["go"]);
            assert!(
                column(&events, "retry", "error")[0]
                    .as_str()
                    .unwrap()
                    .contains(cause),
                "{provider}: {cause} in {events:?}"
            );
            assert_eq!(column(&events, "result", "response"), json!(["whole"]));
            assert_eq!(texts(&home.last_received()), ["go"]);
            assert!(!home.work.join("ran").exists());
        }
    }
}

#[test]
fn a_call_cut_by_the_output_limit_never_runs_but_its_usage_counts() {
    for provider in PROVIDERS {
        let home = Home::replying(
            json!([{"calls": bash("touch ran")["calls"], "end": "length", "usage": {"input": 7, "output": 3}}]),
        );
        let events = home.converse(&["--provider", provider], &["go", "on"]);
        assert_eq!(
            column(&events, "result", "outcome"),
            json!(["exhausted", "completed"])
        );
        assert_eq!(column(&events, "result", "tokens")[0], 10);
        assert!(!home.work.join("ran").exists());
    }
}

#[test]
fn a_trickle_and_a_slow_start_are_not_stalls() {
    let late =
        "data: {\"choices\":[{\"delta\":{\"content\":\"late\"},\"finish_reason\":\"stop\"}]}\n\n";
    let home = Home::replying(
        json!([{"text": "日本 語", "chunk_bytes": 7, "pause_ms": 1}, {"raw": late, "pause_ms": 400}]),
    );
    home.agent(&["--retries=0", "go"]).stdout("日本 語\n");
    home.agent(&["--retries=0", "--stall-timeout=0.3", "go"])
        .stdout("late\n");
}

#[test]
fn a_stream_that_never_ends_is_refused_at_its_limit() {
    let long = "x".repeat(100_000);
    for (reply, what) in [
        (json!({"text": long, "end": "endless"}), "the reply"),
        (
            json!({"raw": long, "end": "endless"}),
            "an event in the stream",
        ),
    ] {
        let home = Home::replying(json!([reply]));
        let printed = home
            .shell("ulimit -d 400000; printf 'a\\0b' | agent --text --no-trace")
            .code(1);
        printed
            .stdout("echo: b\n")
            .stderr(contains(format!("{what} is over the limit of 32 MiB")));
    }
}

#[test]
fn failures_are_told_apart_and_only_passing_ones_are_retried() {
    for (status, error, kind, requests) in [
        // Then a probe, which fails too.
        (500, "oops", "transient", 4),
        (
            429,
            "rate limit: too many tokens, prompt is too long for this minute",
            "transient",
            3,
        ),
        (429, "insufficient_quota", "quota", 1),
        (402, "pay up", "quota", 1),
        (401, "who are you", "access", 1),
        (400, "API key not valid", "access", 2),
        (400, "no", "rejected", 3),
    ] {
        let home = Home::new(json!({"default": {"status": status, "error": error}}));
        let events = home.converse(&QUICK, &["go"]);
        assert_eq!(
            column(&events, "result", "error_kind"),
            json!([kind]),
            "{error}"
        );
        assert_eq!(
            column(&events, "result", "error"),
            json!([format!("{status} {error}")])
        );
        assert_eq!(home.received().len(), requests);
    }
}

#[test]
fn a_short_hint_is_waited_out_and_a_long_one_becomes_retry_at() {
    let limited = |name: &str, value: &str| json!({"status": 429, "headers": {name: value}});
    let in_body = json!({"status": 429, "raw": json!([{"error": {"message": "slow", "details": [{"retryDelay": "0.007s"}]}}]).to_string()});
    let replies = [
        limited("retry-after-ms", "5"),
        limited("retry-after", "soon"),
        in_body,
        limited("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT"),
    ];
    let events = Home::replying(json!(replies)).converse(&["--retry-delay=0.01"], &["go"]);
    assert_eq!(column(&events, "retry", "delay_ms"), json!([5, 20, 7]));
    assert!(
        named(&events, "result")[0]["retry_at"]
            .as_str()
            .unwrap()
            .starts_with("2100-01-01T00:00:00")
    );
}

#[test]
fn a_retry_wait_can_be_cancelled() {
    let home = Home::replying(json!([{"status": 503, "headers": {"retry-after": "59"}}]));
    let mut agent = home.session(&[]);
    agent.prompt("go");
    agent.until("retry");
    agent.signal(Signal::SIGINT);
    assert_eq!(agent.until("result")["outcome"], "cancelled");
    assert_eq!(named(&agent.seen, "infer_start").len(), 1);
}

#[test]
fn a_whole_body_that_is_cut_short_is_retried_whatever_its_words() {
    let cut = r#"{"choices":[{"message":{"content":"Your account has a usage limit and"#;
    let reply = json!({"headers": {"content-type": "application/json"}, "raw": cut});
    let home = Home::replying(json!([reply, {"text": "Whole."}]));
    home.agent(&["--retry-delay=1ms", "go"]).stdout("Whole.\n");
}

#[test]
fn a_path_that_the_server_lacks_is_named() {
    Home::replying(json!([{"status": 404, "error": "Not Found", "sticks": true}]))
        .agent(&["go"])
        .failure()
        .stderr(contains("(for /v1/chat/completions)"));
}
