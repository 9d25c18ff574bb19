//! What goes over the wire, in all three APIs, and the ways in which servers bend them.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use omni_agent::mock::MockModel;

use crate::support::*;

fn thinking_call() -> Value {
    json!({"thinking": "deep thought", "calls": [{"name": "bash", "args": {"command": "true"}}]})
}

fn body(home: &Home, index: usize) -> String {
    home.requests()[index]["body"].to_string()
}

/// A chat stream with one chunk for each delta.
fn chat(deltas: Value, finish: &str) -> Value {
    let chunk = |choice: Value| format!("data: {}\n\n", json!({"choices": [choice]}));
    let content: String = deltas
        .as_array()
        .unwrap()
        .iter()
        .map(|delta| chunk(json!({"delta": delta})))
        .collect();
    json!({"raw": content + &chunk(json!({"finish_reason": finish})).repeat(2) + "data: [DONE]\n\n"})
}

#[test]
fn each_request_begins_with_the_last_across_turns_and_restarts() {
    for provider in PROVIDERS {
        let home = Home::replying(json!([thinking_call(), {"text": "one"}]));
        let flags = [
            "--provider",
            provider,
            "--run-id",
            "r",
            "--thinking",
            "high",
        ];
        home.converse(&flags, &["a", "b"]);
        home.converse(&flags, &["c"]);
        for index in 1..4 {
            let earlier = body(&home, index - 1);
            let prefix = &earlier[..earlier.rfind(']').unwrap()];
            assert!(
                body(&home, index).starts_with(prefix),
                "{provider}, request {index}"
            );
        }
        assert_eq!(home.last_received().messages[1].thinking, "deep thought");
        assert_eq!(
            body(&home, 3).contains("cache_control"),
            provider == "anthropic"
        );
        let ports: Vec<_> = home
            .requests()
            .iter()
            .map(|request| request["port"].clone())
            .collect();
        assert!(
            ports[0] == ports[1] && ports[1] == ports[2],
            "the connection is reused"
        );
    }
}

#[test]
fn signed_thinking_goes_back_only_where_it_is_valid() {
    for (provider, signature, survives_new_prefix) in [
        ("anthropic", "signed-12", false),
        ("openai", "sealed-12", true),
    ] {
        let home = Home::replying(json!([thinking_call()]));
        let resends = |flags: &[&str]| {
            home.converse(
                &[&["--provider", provider, "--run-id", "r"], flags].concat(),
                &["go"],
            );
            body(&home, home.requests().len() - 1).contains(signature)
        };
        assert!(resends(&[]));
        assert!(!resends(&["--model", "other"]));
        assert!(!resends(&["--provider", "ollama"]));
        assert_eq!(
            resends(&["--system-prompt", "changed"]),
            survives_new_prefix
        );
        assert!(resends(&[]));
    }
}

#[test]
fn reasoning_without_encrypted_content_is_left_out() {
    let events = [
        json!({"type": "response.output_item.done", "output_index": 0, "item": {"type": "reasoning", "id": "rs_1"}}),
        json!({"type": "response.output_item.done", "output_index": 1, "item": {"type": "function_call", "call_id": "c", "name": "bash", "arguments": "{\"command\":\"echo hi\"}"}}),
        json!({"type": "response.completed", "response": {}}),
    ];
    let home =
        Home::replying(json!([{"raw": events.map(|event| format!("data: {event}\n\n")).concat()}]));
    home.agent(&["--provider", "openai", "go"])
        .stdout("echo: hi\n");
    assert!(!body(&home, 1).contains("rs_1") && body(&home, 1).contains("\"store\":false"));
}

#[test]
fn thinking_is_asked_for_in_each_models_own_terms() {
    let home = Home::new(json!({}));
    for (provider, model, asks) in [
        (
            "anthropic",
            "claude-sonnet-4-20250514",
            r#""budget_tokens":8192"#,
        ),
        (
            "anthropic",
            "claude-opus-5",
            r#""output_config":{"effort":"medium"}"#,
        ),
        ("openai", "gpt-5", r#""reasoning":{"effort":"medium""#),
        ("groq", "m", r#""reasoning_effort":"medium""#),
    ] {
        home.agent(&[
            "--provider",
            provider,
            "--model",
            model,
            "--thinking",
            "medium",
            "go",
        ])
        .success();
        assert!(
            body(&home, home.requests().len() - 1).contains(asks),
            "{model}"
        );
    }
}

#[test]
fn calls_are_put_together_however_a_server_cuts_them() {
    let piece = |index: Value, id: Value, name: Value, arguments: Value| json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]});
    let whole = |index: Value, id: &str, path: &str| {
        piece(
            index,
            json!(id),
            json!("ls"),
            json!(json!({"path": path}).to_string()),
        )
    };
    let null = Value::Null;
    let start = piece(json!(0), json!("a"), json!("ls"), json!("{\"path\":"));
    for (deltas, arguments) in [
        (
            json!([whole(null.clone(), "a", "x"), whole(null.clone(), "b", "y")]),
            json!([{"path": "x"}, {"path": "y"}]),
        ),
        (
            json!([whole(json!(0), "", "x"), whole(json!(0), "", "y")]),
            json!([{"path": "x"}, {"path": "y"}]),
        ),
        (
            json!([
                start,
                piece(null.clone(), null.clone(), null.clone(), json!("\"x\"}"))
            ]),
            json!([{"path": "x"}]),
        ),
        (
            json!([
                start,
                piece(json!(0), json!("b"), json!("ls"), json!("\"x\"}"))
            ]),
            json!([{"path": "x"}]),
        ),
        (
            json!([
                start,
                piece(json!(0), json!(""), json!(""), json!("\"\\ud83d\"}"))
            ]),
            json!([{"path": "\u{fffd}"}]),
        ),
        (
            json!([piece(json!(0), json!(""), json!("ls"), null.clone())]),
            json!([{}]),
        ),
    ] {
        let home = Home::replying(json!([chat(deltas, "stop")]));
        let events = home.converse(&["--tools", "ls"], &["go"]);
        assert_eq!(column(&events, "tool_call", "tool_args"), arguments);
        assert_eq!(column(&events, "result", "outcome"), json!(["completed"]));
    }
}

#[test]
fn repeated_ids_go_back_unchanged_and_are_remapped_for_another_provider() {
    let reply = json!({"calls": [{"id": "functions.ls:0", "name": "ls"}]});
    let home = Home::replying(json!([reply, reply]));
    let events = home.converse(&["--run-id", "r"], &["go"]);
    let ours = column(&events, "tool_call", "call_id");
    assert_ne!(ours[0], ours[1]);
    let sent = || {
        home.last_received()
            .messages
            .into_iter()
            .filter_map(|said| said.answers)
            .collect::<Vec<_>>()
    };
    assert_eq!(sent(), ["functions.ls:0"; 2]);
    home.converse(
        &["--run-id", "r", "--provider", "mistral", "--model", "other"],
        &["go"],
    );
    assert!(
        sent()[0] != sent()[1]
            && sent()
                .iter()
                .all(|id| id.len() == 9 && id.chars().all(char::is_alphanumeric))
    );
}

#[test]
fn a_providers_own_fields_are_echoed() {
    let signature = json!({"google": {"thought_signature": "sig"}});
    let detail = |field: &str, value: &str| json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, field: value}]});
    let call = json!({"tool_calls": [{"id": "a", "function": {"name": "ls", "arguments": "{}"}}]});
    let deltas = json!([detail("text", "a"), detail("text", "b"), detail("signature", "s"), call, {"tool_calls": [{"extra_content": signature}]}]);
    let home = Home::replying(json!([chat(deltas, "stop")]));
    let reply = |provider: &str, model: &str| {
        home.converse(
            &["--run-id", "r", "--provider", provider, "--model", model],
            &["go"],
        );
        home.requests().pop().unwrap()["body"]["messages"][2].clone()
    };
    let own = reply("gemini", "m1");
    assert_eq!(own["tool_calls"][0]["extra_content"], signature);
    assert_eq!(
        own["reasoning_details"],
        json!([{"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}])
    );
    assert_eq!(reply("groq", "m1").get("reasoning_details"), None);
    assert!(
        reply("gemini", "m2")
            .to_string()
            .contains("skip_thought_signature_validator")
    );
    assert_eq!(reply("deepseek", "m3")["reasoning_content"], "");
}

#[test]
fn empty_replies_and_results_do_not_poison_the_history() {
    for provider in PROVIDERS {
        let home = Home::replying(
            json!([{"thinking": "only"}, {}, {"text": " \n", "calls": [{"name": "read", "args": {"path": "empty"}}]}]),
        );
        home.write("empty", "");
        assert_eq!(
            column(
                &home.converse(&["--provider", provider], &["a"]),
                "result",
                "outcome"
            ),
            json!(["completed"])
        );
        let received = home.last_received();
        let [prompt, note, reply, result] = texts(&received)[..] else {
            panic!("{received:?}")
        };
        assert_eq!([prompt, reply, result], ["a", "", "(no output)"]);
        assert!(note.contains("was empty"));
    }
}

#[test]
fn images_travel_in_prompts_and_from_read() {
    for provider in PROVIDERS {
        let home = Home::replying(
            json!([call("read", json!({"path": "dot.png"})), {"text": "red"}, {"status": 400, "error": "Could not process image"}]),
        );
        home.write("dot.png", BASE64_STANDARD.decode(PNG).unwrap());
        let prompt = format!(
            "see\n![a dot](data:image/png;base64,{PNG}) and ![](data:image/png;base64,...)"
        );
        let events = home.converse(
            &["--provider", provider, "--retry-delay", "0"],
            &[&prompt, "again"],
        );
        let images: Vec<usize> = home
            .received()
            .iter()
            .map(|received| received.messages.iter().map(|said| said.images).sum())
            .collect();
        assert_eq!(images, [1, 2, 2, 0], "{provider}");
        assert_eq!(
            texts(&home.received()[0]),
            ["see and ![](data:image/png;base64,...)"]
        );
        assert_eq!(
            column(&events, "result", "outcome"),
            json!(["completed", "completed"])
        );
    }
}

#[test]
fn https_trusts_ssl_cert_file_and_goes_through_a_proxy() {
    let home = Home::new(json!({}));
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let pem = home.write(
        "server.pem",
        made.cert.pem() + &made.signing_key.serialize_pem(),
    );
    home.write("root.pem", made.cert.pem());
    let secure = MockModel::start(
        &program("agentd"),
        &json!({}),
        &["--tls", pem.to_str().unwrap()],
    )
    .unwrap();
    let agent = format!("agent --base-url {} hi", secure.base_url);
    home.shell(&agent).code(1).stderr(contains("certificate"));
    home.shell(&format!("SSL_CERT_FILE=root.pem {agent}"))
        .stdout("echo: hi\n");

    home.shell(&format!(
        "mkdir roots; cp root.pem roots; SSL_CERT_DIR=roots {agent}"
    ))
    .stdout("echo: hi\n");

    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = proxy.local_addr().unwrap();
    let tunnel = std::thread::spawn(move || {
        let (mut client, _) = proxy.accept().unwrap();
        let head: Vec<String> = BufReader::new(&client)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        let mut server = TcpStream::connect(head[0].split(' ').nth(1).unwrap()).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let mut from = server.try_clone().unwrap();
        let mut to = client.try_clone().unwrap();
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        std::io::copy(&mut client, &mut server).ok();
    });
    home.shell(&format!(
        "SSL_CERT_FILE=root.pem HTTPS_PROXY=http://{address} {agent}"
    ))
    .stdout("echo: hi\n");
    eventually("the tunnel's use", || tunnel.is_finished());
}

#[test]
fn ollamas_loaded_window_is_used_and_silent_truncation_is_reported() {
    let home = Home::new(
        json!({"usage": {"input": 50}, "loaded_window": 4096, "summary": {"text": "short"}}),
    );
    let prompts = ["word ".repeat(2000), "word ".repeat(2000), "next".into()].join("\0");
    let run = home
        .pipe(
            "agent",
            &["--provider", "ollama", "--context-window", "262144"],
            prompts,
        )
        .stderr(contains("may be cutting the prompt"));
    assert!(!named(&run.events(), "compaction").is_empty());
}

#[test]
fn an_odd_value_in_a_field_that_is_not_needed_costs_no_answer() {
    let messages_start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 900, "cache_read_input_tokens": 0.5}}});
    for (provider, events) in [
        (
            "openai-compatible",
            json!([
                {"choices": [{"delta": {"reasoning_details": ["a"], "content": ["4", {"type": "text", "text": "2"}]}}]},
                {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 900, "cost": "n/a"}},
            ]),
        ),
        (
            "anthropic",
            json!([
                messages_start,
                {"type": "content_block_start", "index": 0, "content_block": {}},
                {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": "42"}},
                {"type": "message_stop"},
            ]),
        ),
        (
            "openai",
            json!([
                {"type": "x.y", "response": "s", "delta": {}},
                {"type": "response.output_text.delta", "delta": "42"},
                {"type": "response.completed", "response": {"incomplete_details": "", "usage": {"input_tokens": 900}}},
            ]),
        ),
    ] {
        let raw: String = events
            .as_array()
            .unwrap()
            .iter()
            .map(|event| format!("data: {event}\n\n"))
            .collect();
        let events =
            Home::replying(json!([{"raw": raw}])).converse(&["--provider", provider], &["go"]);
        assert_eq!(
            column(&events, "result", "response"),
            json!(["42"]),
            "{provider}"
        );
        assert_eq!(
            column(&events, "result", "tokens"),
            json!([900]),
            "{provider}"
        );
    }
}
