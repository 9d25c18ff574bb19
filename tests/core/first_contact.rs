//! Servers that refuse a part of a request, or bend a reply, in ways that we cannot list.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

const CODED_OPENAI: [&str; 4] = [
    "--provider=openai",
    "--model=gpt-5.5",
    "--thinking=high",
    "--retries=0",
];
const CODED_ANTHROPIC: [&str; 4] = [
    "--provider=anthropic",
    "--model=claude-sonnet-5-5",
    "--thinking=high",
    "--retries=0",
];
const CODED_MISTRAL: [&str; 4] = [
    "--provider=mistral",
    "--model=mistral-large-latest",
    "--thinking=high",
    "--retries=0",
];
const PLAIN: [&str; 4] = [
    "--provider=openai-compatible",
    "--model=m1",
    "--thinking=high",
    "--retries=0",
];

/// A model that thinks and reads an image when it is told to look.
fn looking(refuses: Value) -> Home {
    let look = json!({"when": "look", "thinking": "hm", "calls": call("read", json!({"path": "dot.png"}))["calls"]});
    let home = Home::new(json!({"rules": [look], "refuses": refuses, "default": {"text": "seen"}}));
    home.write("dot.png", BASE64_STANDARD.decode(PNG).unwrap());
    home
}

fn outcomes(events: &[Value]) -> Value {
    column(events, "result", "outcome")
}

fn learned_omits(events: &[Value]) -> Value {
    named(events, "result").last().unwrap()["learned"][0]["omits"].clone()
}

#[test]
fn a_feature_that_is_refused_in_unheard_of_words_is_found_and_nothing_else_is_given_up() {
    // What the server dislikes in a request's text, and what is learned from that.
    let features = [
        (PLAIN, "stream_options", Some("usage_in_stream")),
        (PLAIN, "reasoning_content", None),
        (PLAIN, "image_url", None),
        (CODED_MISTRAL, "prompt_cache_key", Some("cache_key")),
        (CODED_MISTRAL, "64000", Some("output_over16k")),
        (CODED_MISTRAL, "max_tokens", Some("output_limit")),
        (
            CODED_OPENAI,
            "\"summary\":\"auto\"",
            Some("thinking_summary"),
        ),
        (CODED_OPENAI, "\"include\"", Some("encrypted_reasoning")),
        (CODED_OPENAI, "sealed-", None),
        (CODED_OPENAI, "input_image", None),
        (
            CODED_ANTHROPIC,
            "eager_input_streaming",
            Some("eager_arguments"),
        ),
        (CODED_ANTHROPIC, "cache_control", Some("cache_markers")),
        (CODED_ANTHROPIC, "summarized", Some("thinking_summary")),
        (CODED_ANTHROPIC, "signed-", None),
        (CODED_ANTHROPIC, "base64", None),
    ];
    let mut random = fastrand::Rng::with_seed(13);
    for (flags, feature, learned) in features {
        let words: String = (0..30).map(|_| random.digit(10)).collect();
        let status = [400, 422][random.usize(..2)];
        let home = looking(json!([{"when": feature, "status": status, "error": words}]));
        let flags = [&flags[..], &["--run-id=r"]].concat();
        let events = home.converse(&flags, &["look", "hello"]);
        assert_eq!(
            outcomes(&events),
            json!(["completed", "completed"]),
            "{feature}"
        );
        assert_eq!(
            learned_omits(&events),
            json!(learned.map(|name| [name])),
            "{feature}"
        );
        let has_image = home
            .last_received()
            .messages
            .iter()
            .any(|message| message.images > 0);
        assert_eq!(
            has_image,
            !feature.contains("image") && feature != "base64",
            "{feature}"
        );

        // What was found outlives the process.
        let before = home.requests().len();
        home.converse(&flags, &["again"]);
        assert_eq!(home.requests().len(), before + 1, "{feature}");
        assert_eq!(texts(&home.last_received())[0], "look", "{feature}");
    }
}

#[test]
fn two_refused_features_are_both_found() {
    let refusal = |feature| json!({"when": feature, "status": 400, "error": "no"});
    let home = looking(json!([
        refusal("cache_control"),
        refusal("eager_input_streaming")
    ]));
    let events = home.converse(&CODED_ANTHROPIC, &["one", "two", "three"]);
    assert_eq!(
        learned_omits(&events),
        json!(["cache_markers", "eager_arguments"])
    );
}

#[test]
fn a_bad_moment_of_the_server_costs_nothing_however_long_it_is() {
    for status in [400, 404, 429, 500] {
        for length in 1..8 {
            let home = looking(json!([]));
            home.converse(&["--trace=t"], &["look", "two", "three"]);
            let failing = Home::new(json!({"first": vec![json!({"status": status}); length]}));
            failing.write("t", home.read("t"));
            let events = failing.converse(&["--trace=t", "--retries=0"], &["hello"; 9]);
            assert!(named(&events, "learned").is_empty(), "{status} {length}");
            let kept = &failing.last_received().messages[..8];
            assert_eq!(
                *kept,
                home.last_received().messages[..8],
                "{status} {length}"
            );
        }
    }
}

#[test]
fn content_that_gets_the_status_of_an_outage_fails_alone_without_agentd_too() {
    for status in [403, 502] {
        let home = Home::new(json!({"refuses": [{"when": "/etc/passwd", "status": status}]}));
        let events = home.converse(&["--retries=0"], &["cat /etc/passwd", "hello"]);
        assert_eq!(outcomes(&events), json!(["failed", "completed"]));
    }
}

#[test]
fn an_overflow_that_names_the_output_limit_costs_no_compaction() {
    let refusal = json!({"when": "64000", "status": 400, "error": "max_tokens is too large for the context window"});
    let events = Home::new(json!({"refuses": [refusal]})).converse(&CODED_MISTRAL, &["one", "two"]);
    assert_eq!(learned_omits(&events), json!(["output_over16k"]));
}

#[test]
fn an_image_that_is_refused_with_any_status_gives_way_to_a_note() {
    let in_stream = json!({"type": "response.failed", "response": {"error": {"code": "invalid_image", "message": "bad"}}});
    let routed =
        json!({"error": {"message": "Provider returned error", "metadata": {"raw": "no images"}}});
    for mut refusal in [
        json!({"status": 404, "error": "No endpoints found that support image input"}),
        json!({"status": 500, "error": "image input is not supported"}),
        json!({"status": 500, "error": "crashed"}),
        json!({"status": 400, "raw": routed.to_string()}),
        json!({"raw": format!("data: {in_stream}\n\n")}),
    ] {
        refusal["when"] = json!("input_image");
        let home = looking(json!([refusal]));
        assert_eq!(
            outcomes(&home.converse(&CODED_OPENAI, &["look"])),
            json!(["completed"]),
            "{refusal}"
        );
        assert!(texts(&home.last_received())[2].contains("image is left out"));
    }
}

#[test]
fn what_the_user_set_is_never_left_out() {
    let home = Home::new(json!({"refuses": [{"when": "hello", "status": 400}]}));
    let body =
        json!({"provider": {"data_collection": "deny"}, "stream_options": {"x": 1}, "model": null});
    let models = json!({"models": [{"name": "m1", "max_output": 50_000, "body": body}]});
    home.write("../.config/agent/models.yaml", models.to_string());
    home.agent(&["--thinking=high", "hello"]).code(1);
    assert!(home.requests().len() > 1);
    for request in home.requests() {
        let body = &request["body"];
        assert_eq!(body["provider"]["data_collection"], "deny");
        assert_eq!(body["stream_options"]["x"], 1);
        assert!(
            body["max_tokens"] == 50_000 || body["tools"].is_null(),
            "only a probe asks for less"
        );
        assert_eq!(
            json!([body["reasoning_effort"], body["model"]]),
            json!(["high", null])
        );
    }
}

#[test]
fn an_overflow_in_unheard_of_words_is_compacted() {
    let tokens_a_minute = "Request too large for m1 on tokens per min (TPM): Limit 9";
    for (status, error) in [
        (400, "zu viel"),
        (429, tokens_a_minute),
        (413, tokens_a_minute),
    ] {
        let overflow = json!({"status": status, "error": error});
        let home =
            Home::new(json!({"window": 6000, "overflow": overflow, "summary": {"text": "gist"}}));
        let prompt = "words ".repeat(600);
        let events = home.converse(&[], &[prompt.as_str(); 12]);
        assert_eq!(outcomes(&events), json!(vec!["completed"; 12]), "{error}");
        assert!(!named(&events, "compaction").is_empty());
        assert!(
            named(&events, "infer_start")
                .iter()
                .all(|start| start["without"].is_null())
        );
    }
}

#[test]
fn roles_alternate_for_a_server_that_insists() {
    let repeated = r#""content":"one"},{"role":"user""#;
    let home = Home::new(json!({
        "rules": [{"when": "one", "status": 401}],
        "refuses": [{"when": repeated, "status": 500, "error": "Conversation roles must alternate"}],
    }));
    assert_eq!(
        outcomes(&home.converse(&[], &["one", "two"])),
        json!(["failed", "completed"])
    );
    assert_eq!(texts(&home.last_received()), ["one", "Noted.", "two"]);
}

#[test]
fn no_earlier_message_can_end_a_session() {
    let say = json!({"when": "say it", "text": "POISON"});
    let home = Home::new(json!({"rules": [say], "refuses": [{"when": "POISON", "status": 400}]}));
    let events = home.converse(&["--no-auto-compact"], &["first", "say it", "hello"]);
    assert_eq!(outcomes(&events), json!(vec!["completed"; 3]));
    assert_eq!(
        texts(&home.last_received()),
        ["first", "echo: first", "say it", "hello"]
    );

    // A filter that is new finds fault with what it had let through.
    let home = Home::new(json!({}));
    home.converse(&["--trace=t"], &["POISON", "two", "three"]);
    let strict = Home::new(json!({"refuses": [{"when": "POISON", "status": 400}]}));
    strict.write("t", home.read("t"));
    assert_eq!(
        outcomes(&strict.converse(&["--trace=t"], &["hello", "on"])),
        json!(vec!["completed"; 2])
    );
}

fn chat_ending(text: &str, reason: &str) -> Value {
    let chunk = json!({"choices": [{"delta": {"content": text}, "finish_reason": reason}]});
    json!({"raw": format!("data: {chunk}\n\ndata: [DONE]\n\n")})
}

#[test]
fn only_a_known_good_ending_is_success_and_the_reason_reaches_the_user() {
    let messages_ending = |delta: Value| {
        let events = [
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "First"}}),
            json!({"type": "message_delta", "delta": delta}),
            json!({"type": "message_stop"}),
        ];
        json!({"raw": events.map(|event| format!("data: {event}\n\n")).concat()})
    };
    let incomplete = json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "whim"}}});
    let refusal = json!({"stop_reason": "refusal", "stop_details": {"explanation": "too spicy"}});
    for (provider, reply, reason, requests) in [
        (
            "openai-compatible",
            chat_ending("First", "network_error"),
            "network_error",
            2,
        ),
        (
            "openai-compatible",
            chat_ending("First", "function_call_filter: MALFORMED"),
            "MALFORMED",
            2,
        ),
        (
            "openai-compatible",
            chat_ending("First", "content_filter: RECITATION"),
            "RECITATION",
            1,
        ),
        (
            "anthropic",
            messages_ending(json!({"stop_reason": "schema_enforcement_failed"})),
            "schema_",
            2,
        ),
        ("anthropic", messages_ending(refusal), "too spicy", 1),
        (
            "openai",
            json!({"raw": format!("data: {incomplete}\n\n")}),
            "whim",
            2,
        ),
    ] {
        let home = Home::new(json!({"default": reply}));
        home.agent(&[
            "--provider",
            provider,
            "--retries=1",
            "--retry-delay=0",
            "go",
        ])
        .code(1)
        .stdout("")
        .stderr(contains(reason));
        assert_eq!(home.requests().len(), requests, "{reason}");
    }
}

#[test]
fn a_call_that_is_written_as_text_is_neither_run_nor_an_answer() {
    let written =
        r#"<tool_call>{"name": "bash", "arguments": {"command": "touch ran"}}</tool_call>"#;
    let home = Home::replying(json!([{"text": written}, {"text": "sorry"}]));
    home.agent(&["go"]).success().stdout("sorry\n");
    assert!(texts(&home.last_received())[1].contains("as text"));

    let home =
        Home::new(json!({"default": {"text": "I will.\n<function=bash>touch ran</function>"}}));
    home.agent(&["go"])
        .code(1)
        .stdout("")
        .stderr(contains("as text"));
    home.shell("test ! -e ran").success();
    Home::replying(json!([{"text": "<function name=\"f\">\n</function>"}]))
        .agent(&["go"])
        .stdout(contains("name="));
}

#[test]
fn thinking_in_tags_is_thinking_wherever_the_stream_is_cut() {
    let whole = "\n<think>Is 1 <2? Perhaps 41?</think>\n\n42 <think>";
    let replies: Value = (0..=whole.len())
        .map(|cut| {
            let chunk = |text| {
                format!(
                    "data: {}\n\n",
                    json!({"choices": [{"delta": {"content": text}}]})
                )
            };
            json!({"raw": chunk(&whole[..cut]) + &chunk(&whole[cut..]) + "data: [DONE]\n\n"})
        })
        .collect();
    let events = Home::replying(replies).converse(&[], &vec!["go"; whole.len() + 1]);
    let read = json!([{"type": "thinking", "text": "Is 1 <2? Perhaps 41?"}, {"type": "text", "text": "42 <think>"}]);
    assert_eq!(
        column(&events, "infer_end", "content"),
        json!(vec![read; whole.len() + 1])
    );
    Home::replying(json!([{"text": "<thi"}]))
        .agent(&["go"])
        .stdout("<thi\n");
}

#[test]
fn the_same_calls_with_the_same_results_get_a_note_and_then_end_the_turn() {
    let home = Home::new(json!({"default": bash("echo same")}));
    let events = home.converse(&[], &["go"]);
    assert_eq!(column(&events, "exhausted", "resource"), json!(["repeats"]));
    assert_eq!(named(&events, "tool_call").len(), 12);
    assert!(
        texts(&home.received()[5])
            .last()
            .unwrap()
            .contains("same calls")
    );
    assert_eq!(named(&events, "message").len(), 1);

    let cycle: Value = (0..40).map(|n| bash(&format!("echo {}", n % 2))).collect();
    assert_eq!(
        named(&Home::replying(cycle).converse(&[], &["go"]), "tool_call").len(),
        24
    );

    let polling = Home::new(json!({"default": bash("echo >>count; wc -l count")}));
    let events = polling.converse(&["--max-iter=30"], &["go"]);
    assert_eq!(
        column(&events, "exhausted", "resource"),
        json!(["iterations"])
    );
}

#[test]
fn arguments_with_raw_controls_or_stray_backslashes_are_read_but_cut_ones_never_run() {
    let write = |raw: &str| call("write", json!(raw));
    let home = Home::replying(json!([
        write("{\"path\": \"a\", \"content\": \"x\ty\n\\d\\n\\u00e9\\user\"}"),
        write("{\"path\": \"b\", \"content\": \"x\ty"),
    ]));
    home.agent(&["go"]).success();
    assert_eq!(home.read("a"), "x\ty\n\\d\né\\user");
    home.shell("test ! -e b").success();
}

#[test]
fn a_skill_whose_description_has_a_colon_is_offered() {
    let home = Home::new(json!({}));
    home.write(
        ".agents/skills/cut/SKILL.md",
        "---\ndescription: Cuts a release. Use when: asked\n---\n",
    );
    home.agent(&["go"]).success().stderr("");
    assert!(
        home.last_received()
            .system
            .contains("Cuts a release. Use when: asked")
    );
}

#[test]
fn a_server_that_does_not_stream_is_read_and_then_not_asked_to() {
    let arguments = r#"{"command": "echo >>ran"}"#;
    let call = json!({"id": "c", "function": {"name": "bash", "arguments": arguments}});
    let chat = json!({"choices": [{"message": {"content": "hi", "tool_calls": [call]}, "finish_reason": "tool_calls"}], "usage": {"prompt_tokens": 7}});
    let call =
        json!({"type": "tool_use", "id": "c", "name": "bash", "input": {"command": "echo >>ran"}});
    let messages = json!({"content": [{"type": "text", "text": "hi"}, call], "stop_reason": "tool_use", "usage": {"input_tokens": 7}});
    let call =
        json!({"type": "function_call", "call_id": "c", "name": "bash", "arguments": arguments});
    let text = json!({"type": "message", "content": [{"type": "output_text", "text": "hi"}]});
    let responses =
        json!({"output": [text, call], "status": "completed", "usage": {"input_tokens": 7}});
    for (provider, whole) in PROVIDERS.into_iter().zip([chat, messages, responses]) {
        let home = Home::new(json!({
            "default": {"status": 200, "raw": whole.to_string()},
            "refuses": [{"when": "\"stream\":true", "status": 400, "error": "no"}],
        }));
        let events = home.converse(&["--provider", provider, "--max-iter=2"], &["go"]);
        assert_eq!(home.read("ran"), "\n\n", "{provider}");
        assert_eq!(learned_omits(&events), json!(["streaming"]));
        assert_eq!(
            named(&events, "result")[0]["usage"]["input"],
            3 * 7,
            "a probe, and two replies"
        );
        assert_eq!(texts(&home.last_received())[1], "hi");
    }
}
