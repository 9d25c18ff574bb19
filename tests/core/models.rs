//! What the catalogue and `models.yaml` know of a model, its key, and the models to fall back on.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use omni_agent::provider::presets::PRESETS;

use crate::support::*;

fn request(provider: &str, model: &str, flags: &[&str]) -> Value {
    let home = Home::new(json!({}));
    home.agent(&[&["--provider", provider, "--model", model], flags, &["hi"]].concat())
        .success();
    home.requests().remove(0)
}

fn with_models(home: Home, models: Value) -> Home {
    home.write(
        "../.config/agent/models.yaml",
        json!({"models": models}).to_string(),
    );
    home
}

#[test]
fn every_provider_answers_with_its_default_model_and_its_own_key() {
    assert!(PRESETS.len() > 40);
    for preset in PRESETS
        .iter()
        .filter(|preset| !preset.key_variable.is_empty())
    {
        let home = Home::new(json!({})).with(preset.key_variable, "its-key");
        let model = if preset.default_model.is_empty() {
            "gpt-5.5"
        } else {
            preset.default_model
        };
        let flags = [
            "--provider",
            preset.name,
            "--model",
            model,
            "--thinking=high",
        ];
        let events = home.converse(&flags, &["hi"]);
        assert_eq!(
            column(&events, "result", "response"),
            json!(["echo: hi"]),
            "{}",
            preset.name
        );
        assert!(
            events[0]["data"]["limits"]["context_window"].is_u64(),
            "{}",
            preset.name
        );
        let headers = &home.requests()[0]["headers"];
        assert!(headers.to_string().contains("its-key"), "{}", preset.name);
        assert!(
            headers["user-agent"]
                .as_str()
                .unwrap()
                .starts_with("omni-agent/")
        );
    }
}

#[test]
fn a_level_becomes_the_nearest_that_the_model_has_in_its_own_form() {
    for (provider, model, level, pointer, sent) in [
        (
            "openai",
            "gpt-5.5",
            "minimal",
            "/reasoning/effort",
            json!("low"),
        ),
        (
            "openai",
            "gpt-5.5",
            "off",
            "/reasoning",
            json!({"effort": "none"}),
        ),
        (
            "openai",
            "gpt-5.5",
            "max",
            "/reasoning/effort",
            json!("xhigh"),
        ),
        (
            "openai",
            "gpt-6.2-sol",
            "max",
            "/reasoning/effort",
            json!("max"),
        ),
        ("openai", "gpt-4.1", "high", "/reasoning", json!(null)),
        ("openai", "gpt-4.1", "high", "/include", json!(null)),
        (
            "gemini",
            "gemini-3.8-flash",
            "xhigh",
            "/reasoning_effort",
            json!("high"),
        ),
        (
            "groq",
            "openai/gpt-oss-120b",
            "minimal",
            "/reasoning_effort",
            json!("low"),
        ),
        (
            "deepseek",
            "deepseek-v4-pro",
            "low",
            "/reasoning_effort",
            json!("high"),
        ),
        (
            "deepseek",
            "deepseek-v4-pro",
            "off",
            "/thinking/type",
            json!("disabled"),
        ),
        (
            "anthropic",
            "claude-sonnet-5-5",
            "xhigh",
            "/output_config/effort",
            json!("xhigh"),
        ),
        (
            "anthropic",
            "claude-opus-4-6",
            "xhigh",
            "/output_config/effort",
            json!("max"),
        ),
        (
            "anthropic",
            "claude-haiku-4-5",
            "low",
            "/thinking/budget_tokens",
            json!(2048),
        ),
        (
            "qwen-token-plan",
            "qwen3.8-max",
            "off",
            "/enable_thinking",
            json!(false),
        ),
        (
            "together",
            "moonshotai/Kimi-K3",
            "low",
            "/reasoning",
            json!({"enabled": true}),
        ),
    ] {
        let body = &request(provider, model, &["--thinking", level])["body"];
        assert_eq!(
            *body.pointer(pointer).unwrap_or(&Value::Null),
            sent,
            "{model} {level}"
        );
    }
}

#[test]
fn each_vendor_gets_its_limit_and_its_hints_for_the_cache() {
    for (provider, model, pointer) in [
        ("groq", "openai/gpt-oss-120b", "/body/max_tokens"),
        ("mistral", "mistral-large-latest", "/body/prompt_cache_key"),
        ("xai", "grok-4.7", "/headers/x-grok-conv-id"),
        (
            "openrouter",
            "~anthropic/claude-sonnet-latest",
            "/body/cache_control",
        ),
        (
            "openrouter",
            "~anthropic/claude-sonnet-latest",
            "/headers/x-session-id",
        ),
        (
            "anthropic",
            "claude-sonnet-5-5",
            "/body/tools/0/eager_input_streaming",
        ),
    ] {
        assert!(
            request(provider, model, &[]).pointer(pointer).is_some(),
            "{model} {pointer}"
        );
    }
    assert_eq!(
        request("anthropic", "claude-sonnet-5-5", &[])["body"]["max_tokens"],
        64_000
    );
    assert_eq!(
        request("fireworks", "accounts/fireworks/models/kimi-k3", &[])["url"],
        "/v1/chat/completions"
    );
    assert_eq!(
        request("opencode", "claude-sonnet-5-5", &[])["url"],
        "/v1/messages"
    );
}

#[test]
fn a_name_goes_to_its_own_vendor_and_a_vendors_variable_to_its_gateway() {
    let home = Home::new(json!({}));
    let bare = "env -u AGENT_BASE_URL -u AGENT_MODEL";
    for (model, provider) in [
        ("gpt-6.2-sol", "openai"),
        ("gpt-99", "openai"),
        ("claude-sonnet-5-5", "anthropic"),
    ] {
        let keys = "GEMINI_API_KEY=g ANTHROPIC_API_KEY=a OPENAI_API_KEY=o";
        home.shell(&format!(
            "{bare} {keys} agent --model {model} --dry-run | grep '^provider'"
        ))
        .stdout(contains(provider));
    }
    home.shell(&format!(
        "{bare} GEMINI_API_KEY=g agent --model claude-sonnet-5-5 --dry-run"
    ))
    .code(2)
    .stderr(contains("ANTHROPIC_API_KEY"));
    home.shell(&format!("{bare} HF_TOKEN=h agent --dry-run"))
        .code(2)
        .stderr(contains("no model"));

    let gateway = home.model.base_url.trim_end_matches("/v1");
    home.shell(&format!(
        "{bare} ANTHROPIC_BASE_URL={gateway} ANTHROPIC_API_KEY=a agent hi"
    ))
    .success();
    let azure = format!("{gateway}/openai/v1?api-version=preview");
    home.agent(&["--provider=azure", "--base-url", &azure, "hi"])
        .success();
    let urls: Value = home
        .requests()
        .iter()
        .map(|request| request["url"].clone())
        .collect();
    assert_eq!(
        urls,
        json!(["/v1/messages", "/openai/v1/responses?api-version=preview"])
    );
}

#[test]
fn the_catalogue_is_listed_with_its_sources_and_its_date() {
    let home = Home::new(json!({}));
    home.agent(&["--list-models", "SONNET-5-6"])
        .success()
        .stdout(
            contains("claude-sonnet-5-6")
                .and(contains("Model data as of 20"))
                .and(contains("gpt-").not()),
        );
    home.agent(&["--list-models", "nonesuch"])
        .code(1)
        .stderr(contains("nonesuch"));
    // Every row must parse, or a model would be missing in silence.
    let rows = include_str!("../../catalogue/models.tsv")
        .lines()
        .filter(|row| !row.starts_with('#'));
    assert_eq!(omni_agent::provider::catalogue::all().count(), rows.count());
}

#[test]
fn a_gateways_cost_includes_what_the_users_own_key_paid() {
    let usage = json!({"prompt_tokens": 5, "cost": 0.01, "is_byok": true, "cost_details": {"upstream_inference_cost": 0.25}});
    let chunk =
        json!({"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}], "usage": usage});
    let home = Home::replying(json!([{"raw": format!("data: {chunk}\n\n")}]));
    assert_eq!(
        column(&home.converse(&[], &["go"]), "result", "cost_cents"),
        json!([26.0])
    );
}

#[test]
fn a_key_command_runs_once_and_again_when_its_key_is_refused_and_its_keys_are_masked() {
    let command = "echo >>runs; echo a-long-secret-key-$(wc -l <runs)";
    let replies = json!([{"text": "one"}, {"text": "two"}, {"status": 401}, bash("echo a-long-secret-key-2")]);
    let home = with_models(
        Home::replying(replies),
        json!([{"name": "m1", "api_key_command": command}]),
    );
    let events = home.converse(&[], &["a", "b", "c"]);
    assert_eq!(
        column(&events, "result", "success"),
        json!([true, true, true])
    );
    let requests = home.requests();
    let keys = requests
        .iter()
        .map(|request| request["headers"]["authorization"].as_str().unwrap());
    assert_eq!(
        keys.map(|key| &key[key.len() - 1..]).collect::<String>(),
        "11122"
    );
    assert!(!json!(events).to_string().contains("secret-key"));

    let broken = json!([{"name": "m1", "api_key_command": "echo locked >&2; exit 3"}]);
    let home = with_models(Home::new(json!({})), broken);
    home.agent(&["hi"])
        .code(1)
        .stderr(contains("api_key_command").and(contains("locked")));
}

#[test]
fn the_codex_provider_takes_a_login_from_a_command_and_names_us() {
    let claims =
        json!({"exp": 1, "https://api.openai.com/auth": {"chatgpt_account_id": "account-7"}});
    let token = format!(
        "head.{}.seal",
        BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
    );
    let command = format!("echo >>runs; echo {token}");
    let entry = json!({"name": "m1", "provider": "openai-codex", "api_id": "gpt-5.5", "api_key_command": command});
    let home = with_models(Home::new(json!({})), json!([entry]));
    home.converse(&[], &["a", "b"]);
    let request = &home.requests()[1];
    assert_eq!(request["url"], "/v1/codex/responses");
    assert_eq!(request["headers"]["chatgpt-account-id"], "account-7");
    assert_eq!(request["headers"]["originator"], "omni-agent");
    // A token that says it has expired is fetched afresh.
    assert_eq!(home.read("runs"), "\n\n\n");
}

#[test]
fn fallback_models_are_tried_in_order_and_the_next_turn_begins_with_the_first() {
    let down =
        |model: &str, status| json!({"when": format!("\"model\":\"{model}\""), "status": status});
    let spare = Home::new(json!({"replies": [bash("echo >>ran"), {"text": "spare"}]}));
    let entry =
        json!({"name": "elsewhere", "provider": "anthropic", "base_url": spare.model.base_url});
    let home = Home::new(json!({"refuses": [down("m1", 503), down("beside", 402)]}));
    let home = with_models(home, json!([entry])).with("AGENT_API_KEY", "for-the-first-server");
    let flags = [
        "--fallback-model=beside",
        "--fallback-model=elsewhere",
        "--retries=1",
        "--retry-delay=0",
    ];
    let events = home.converse(&flags, &["a", "b"]);
    let first_turn = ["m1", "m1", "beside", "elsewhere", "elsewhere"];
    assert_eq!(
        column(&events, "infer_start", "model"),
        json!([&first_turn[..], &first_turn[..4]].concat())
    );
    assert_eq!(
        column(&events, "result", "response"),
        json!(["spare", "echo: b"])
    );
    assert_eq!(home.read("ran"), "\n");
    assert!(
        !json!(spare.requests())
            .to_string()
            .contains("for-the-first-server")
    );

    let refusing = Home::new(json!({"rules": [{"when": "hi", "status": 400}]}));
    refusing.agent(&["--fallback-model=other", "hi"]).code(1);
    assert!(
        refusing
            .received()
            .iter()
            .all(|request| request.model == "m1")
    );
}

#[test]
fn a_key_from_a_command_is_masked_from_the_first_prompt_on_also_that_of_a_fallback() {
    let entries = json!([
        {"name": "m1", "api_key_command": "echo $FIRST"},
        {"name": "spare", "base_url": "http://127.0.0.1:9/v1", "api_key_command": "cat second"},
    ]);
    let home = with_models(
        Home::replying(json!([bash("cat second; echo ${FIRST:-unset}")])),
        entries,
    );
    let home = home.with("FIRST", "the-first-secret-key");
    home.write("second", "the-second-secret-key\n");
    let events = home.converse(&["--fallback-model=spare"], &["it is the-first-secret-key"]);
    assert_eq!(
        column(&events, "tool_result", "output"),
        json!(["[masked key]\nunset\n"])
    );
    assert!(!json!(events).to_string().contains("secret-key"));
}

#[test]
fn strict_tools_get_closed_schemas_until_the_server_refuses_them() {
    let read = call("read", json!({"path": "a", "offset": null, "limit": null}));
    let home = Home::replying(json!([read, {"status": 400, "error": "strict is not supported"}]));
    let entry = json!({"name": "m1", "provider": "anthropic", "strict_tools": ["Read"]});
    let home = with_models(home, json!([entry]));
    home.write("a", "its text");
    home.agent(&["go"]).success().stdout(contains("its text"));
    let requests = home.requests();
    let tools = &requests[0]["body"]["tools"];
    assert_eq!(
        (&tools[0]["strict"], &tools[1]["strict"]),
        (&json!(true), &Value::Null)
    );
    assert_eq!(
        tools[0]["input_schema"]["required"],
        json!(["path", "offset", "limit"])
    );
    assert!(
        !requests.last().unwrap()["body"]["tools"]
            .to_string()
            .contains("strict")
    );

    let home = with_models(home, json!([{"name": "m1", "strict_tools": "raed"}]));
    home.agent(&["go"]).code(2).stderr(contains("raed"));
}
