//! Keys reach their own provider and nothing else.

use crate::support::*;

const KEY: &str = "sk-live 0123456789abcdefghij";

#[test]
fn a_key_reaches_neither_tools_nor_the_trace_nor_the_model() {
    let split = format!("printf '{}'; sleep 0.02; tail -c +9 .env", &KEY[..8]);
    let calls = [
        bash("env"),
        bash(&split),
        call("read", json!({"path": ".env"})),
        bash("cat .env; seq 5000"),
    ];
    let calls: Value = calls.iter().map(|reply| reply["calls"][0].clone()).collect();
    let replies = json!([{"calls": calls}, {"text": format!("It is {KEY}")}, {"status": 401, "error": format!("bad key {KEY}")}]);
    let home = Home::replying(replies)
        .with("AGENT_API_KEY", KEY)
        .with("COPY", KEY)
        .with("XAI_API_KEY", "short");
    home.write(".env", KEY);
    home.write("AGENTS.md", KEY);
    let events = home.converse(&["--deltas"], &[&format!("my key is {KEY}"), "again"]);

    let outputs = column(&events, "tool_result", "output");
    assert!(!["API_KEY", "COPY"].iter().any(|name| outputs[0].as_str().unwrap().contains(name)));
    assert_eq!([&outputs[1], &outputs[2]], ["[masked key]"; 2]);
    let streamed: String = column(&events, "delta", "text")
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_str)
        .collect();
    let bodies: Value = home.requests().iter().map(|request| request["body"].clone()).collect();
    let stored = home.shell("cat ../state/runs/*/* ../agent-bash-*").success().text();
    assert!(
        ![json!(events).to_string(), streamed, bodies.to_string(), stored]
            .iter()
            .any(|text| text.contains(KEY))
    );
    assert_eq!(home.requests()[0]["headers"]["authorization"], format!("Bearer {KEY}"));
}

#[test]
fn keep_env_lets_a_tool_use_a_key() {
    let home = Home::replying(json!([bash("echo ${#GROQ_API_KEY} $GROQ_API_KEY")]))
        .with("GROQ_API_KEY", KEY);
    home.agent(&["--keep-env", "GROQ_API_KEY", "go"])
        .stdout(format!("echo: {} [masked key]\n", KEY.len()));
}

#[test]
fn a_usual_key_never_goes_to_another_providers_url() {
    let home = Home::new(json!({})).with("OPENAI_API_KEY", KEY);
    for provider in ["openai-compatible", "anthropic", "ollama"] {
        home.agent(&["--provider", provider, "hi"]).success();
    }
    assert!(!json!(home.requests()).to_string().contains(KEY));
    let elsewhere =
        ["--provider", "openai", "--base-url", "https://api.openai.com.example/v1", "--dry-run"];
    home.agent(&elsewhere).success().stdout(contains("OPENAI_API_KEY").not());
    home.write(
        "../.config/agent/models.yaml",
        "models: [{name: m1, provider: openai, api_key: $OPENAI_API_KEY}]",
    );
    home.agent(&elsewhere).code(2).stderr(contains("is not for"));
}

#[test]
fn a_redirect_is_not_followed_with_the_key() {
    let other = Home::new(json!({}));
    let home = Home::replying(
        json!([{"status": 307, "headers": {"location": format!("{}/messages", other.model.base_url)}}]),
    );
    home.agent(&["--provider", "anthropic", "hi"]).code(1);
    assert_eq!(other.received(), []);
}

#[test]
fn the_mask_is_never_written_over_a_real_key() {
    let home = Home::replying(json!([call(
        "write",
        json!({"path": ".env", "content": "A=[masked key]\nB=1"})
    )]))
    .with("AGENT_API_KEY", KEY);
    home.write(".env", format!("A={KEY}"));
    home.agent(&["go"]).stdout(contains("holds a key"));
    assert_eq!(home.read(".env"), format!("A={KEY}"));
}
