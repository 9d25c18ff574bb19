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
    let calls: Value = calls
        .iter()
        .map(|reply| reply["calls"][0].clone())
        .collect();
    let replies = json!([{"calls": calls}, {"text": format!("It is {KEY}")}, {"status": 401, "error": format!("bad key {KEY}")}]);
    let home = Home::replying(replies)
        .with("AGENT_API_KEY", KEY)
        .with("COPY", KEY)
        .with("XAI_API_KEY", "short");
    home.write(".env", KEY);
    home.write("AGENTS.md", KEY);
    let events = home.converse(&["--deltas"], &[&format!("my key is {KEY}"), "again"]);

    let outputs = column(&events, "tool_result", "output");
    assert!(
        !["API_KEY", "COPY"]
            .iter()
            .any(|name| outputs[0].as_str().unwrap().contains(name))
    );
    assert_eq!([&outputs[1], &outputs[2]], ["[masked key]"; 2]);
    let streamed: String = column(&events, "delta", "text")
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_str)
        .collect();
    let bodies: Value = home
        .requests()
        .iter()
        .map(|request| request["body"].clone())
        .collect();
    let stored = home
        .shell("cat ../state/runs/*/* ../agent-bash-*")
        .success()
        .text();
    assert!(
        ![
            json!(events).to_string(),
            streamed,
            bodies.to_string(),
            stored
        ]
        .iter()
        .any(|text| text.contains(KEY))
    );
    assert_eq!(
        home.requests()[0]["headers"]["authorization"],
        format!("Bearer {KEY}")
    );
}

#[test]
fn keep_env_lets_a_tool_use_a_key() {
    let home = Home::replying(json!([bash("echo ${#GROQ_API_KEY} $GROQ_API_KEY")]))
        .with("GROQ_API_KEY", KEY);
    home.agent(&["--keep-env", "HF_TOKEN,GROQ_API_KEY", "go"])
        .stdout(format!("echo: {} [masked key]\n", KEY.len()));
}

#[test]
fn a_usual_key_never_goes_to_another_providers_url() {
    let home = Home::new(json!({})).with("OPENAI_API_KEY", KEY);
    for provider in ["openai-compatible", "anthropic", "ollama"] {
        home.agent(&["--provider", provider, "hi"]).success();
    }
    assert!(!json!(home.requests()).to_string().contains(KEY));
    let elsewhere = [
        "--provider",
        "openai",
        "--base-url",
        "https://api.openai.com.example/v1",
        "--dry-run",
    ];
    home.agent(&elsewhere)
        .success()
        .stdout(contains("OPENAI_API_KEY").not());
    home.write(
        "../.config/agent/models.yaml",
        "models: [{name: m1, provider: openai, api_key: $OPENAI_API_KEY}]",
    );
    home.agent(&elsewhere)
        .code(2)
        .stderr(contains("is not for"));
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
fn a_key_is_masked_before_it_is_escaped_or_cut() {
    let awkward = r#"sk-"quoted"\0123456789abcdef"#;
    let long_error = format!("{} {KEY} and more", "x".repeat(1985));
    let home = Home::replying(json!([
        call("read", json!({"path": "f"})),
        {"text": awkward, "calls": [{"name": "ls", "args": {"path": awkward}}]},
        {"status": 401, "error": long_error},
    ]))
    .with("AGENT_API_KEY", awkward)
    .with("XAI_API_KEY", KEY);
    home.write("f", format!("{awkward} {}", json!(awkward)));
    let printed = home.pipe("agent", &["--deltas"], awkward).success().text();
    assert!(printed.contains("masked key"));
    assert!(
        !printed.contains("quoted") && !printed.contains("sk-live"),
        "{printed}"
    );
}

#[test]
fn a_key_in_a_url_is_refused_and_not_repeated() {
    let home = Home::new(json!({}));
    for url in [
        "http://sk-0123@127.0.0.1:1/v1",
        "http://a:sk-0123@127.0.0.1:1/v1",
        "sk-0123@127.0.0.1",
    ] {
        let refused = contains("no user name").and(contains("sk-0123").not());
        home.agent(&["--base-url", url, "hi"])
            .code(2)
            .stderr(refused);
        home.agentd(&["start", "a", "--base-url", url]).code(2);
    }
    home.shell("grep -r sk-0123 ..").code(1);
}

#[test]
fn the_keys_in_the_file_for_systemd_are_masked_without_it() {
    let home = Home::replying(json!([bash("cat ~/.config/agent/env")]));
    let file = format!(
        "GROQ_API_KEY=\"{KEY}\"\r\nexport MY_TOKEN=tok-0123456789abcdef\nHOST=a-long-host-name.example\n"
    );
    home.write("../.config/agent/env", file);
    let shown = "echo: GROQ_API_KEY=\"[masked key]\"\r\nexport MY_TOKEN=[masked key]\nHOST=a-long-host-name.example\n";
    home.agent(&["--sandbox=off", "go"]).stdout(shown);
}

#[test]
fn a_key_in_a_prompt_stays_out_of_the_inbox_even_if_only_the_agent_knows_it() {
    let home = Home::new(json!({}));
    home.shell(&format!(
        "AGENT_API_KEY='{KEY}' agentd start a; agentd send a --wait 'use {KEY}'; agentd stop a
         GROQ_API_KEY='{KEY}' agentd send a 'or {KEY}'; ! grep -rD skip sk-live ../state"
    ))
    .success()
    .stdout("echo: use [masked key]\n2\n");
}

#[test]
fn an_error_about_a_mistyped_entry_does_not_show_its_key() {
    let home = Home::new(json!({}));
    for separator in [" ", ":", "="] {
        let entry = format!("models: [{{name: a, api_key{separator}hunter}}]");
        home.write("../.config/agent/models.yaml", entry);
        let shown = format!("unknown field `api_key{separator}…`");
        home.agent(&["go"]).code(2).stderr(contains(shown));
    }
}
