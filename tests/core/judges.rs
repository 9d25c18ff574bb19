//! Other people's programs judge what we send, and what the scripted model answers.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

/// Requests with thinking, text beside a call, an image, and replies of another model.
fn varied_requests() -> Vec<Value> {
    let read = call("read", json!({"path": "dot.png"}));
    let look = json!({"when": "look", "thinking": "hm", "text": "I will.", "calls": read["calls"]});
    let home = Home::new(json!({"rules": [look]}));
    home.write("dot.png", BASE64_STANDARD.decode(PNG).unwrap());
    let prompt = format!("look ![](data:image/png;base64,{PNG})");
    for model in [
        "--provider=anthropic --model=claude-sonnet-5-5 --thinking=xhigh",
        "--provider=anthropic --model=claude-haiku-4-5 --thinking=low",
        "--provider=openai --model=gpt-5.5 --thinking=high --max-output=9000",
        "--provider=openai --model=gpt-5.5 --thinking=off --compact",
        "--provider=openai-compatible --model=m1 --thinking=high --max-output=9000",
    ] {
        let flags: Vec<&str> = model
            .split(' ')
            .chain(["--run-id=r", "--tools=all"])
            .collect();
        home.converse(&flags, &[&prompt, "thanks"]);
    }
    home.requests()
}

fn check_types(requests: &[Value]) -> assert_cmd::assert::Assert {
    let python = peers().join("vendor-sdks/bin/python");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/core/sdk_types.py");
    Home::new(json!({})).pipe(
        python.to_str().unwrap(),
        &[script],
        json!(requests).to_string(),
    )
}

#[test]
#[ignore = "needs the vendors' SDKs"]
fn every_request_fits_the_types_of_the_vendors_own_sdks() {
    let mut requests = varied_requests();
    assert!(requests.len() > 14);
    let count = requests.len();

    // Each API also gets a wrong request, to show that the check can fail.
    for (index, pointer) in [
        (1, "/messages/1/content/0/type"),
        (7, "/reasoning/effort"),
        (count - 1, "/messages/1/role"),
    ] {
        let mut wrong = requests[index].clone();
        *wrong["body"].pointer_mut(pointer).unwrap() = json!("nonsense");
        requests.push(wrong);
    }
    let mut unknown_field = requests[0].clone();
    unknown_field["body"]["tools"][0]["eager"] = json!(true);
    requests.push(unknown_field);
    check_types(&requests)
        .success()
        .stdout("fits\n".repeat(count) + &"does not fit\n".repeat(4));
}

#[test]
#[ignore = "needs real Codex"]
fn real_codex_can_use_the_scripted_model() {
    let command = call("exec_command", json!({"cmd": "echo from-codex"}));
    let home = Home::replying(json!([command, {"thinking": "hm", "text": "All done."}]));
    let url = &home.model.base_url;
    home.write(
        "../.codex/config.toml",
        format!("{}\nbase_url = \"{url}\"\n", include_str!("codex.toml")),
    );
    let codex = peers().join("codex/node_modules/.bin/codex");
    let node = peers().join("tools/bin");
    home.shell(&format!(
        "PATH={}:$PATH {} exec --skip-git-repo-check --sandbox danger-full-access go </dev/null",
        node.display(),
        codex.display()
    ))
    .success()
    .stdout(contains("All done."));
    assert!(
        texts(&home.last_received())
            .last()
            .unwrap()
            .contains("from-codex")
    );
}

#[test]
fn the_scripted_model_refuses_what_the_vendors_refuse() {
    let home = Home::new(json!({}));
    let user = json!({"role": "user", "content": "hi"});
    let reasoning =
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"});
    let thinking = json!({"type": "enabled", "budget_tokens": 2048});
    for (path, body, rule) in [
        ("messages", json!({"messages": [user]}), "max_tokens"),
        (
            "messages",
            json!({"messages": [user], "max_tokens": 2048, "thinking": thinking}),
            "budget",
        ),
        (
            "responses",
            json!({"input": [user, reasoning, {"role": "assistant", "content": "x"}, user]}),
            "following item",
        ),
        (
            "chat/completions",
            json!({"messages": [user], "stream_options": {}}),
            "needs stream",
        ),
        (
            "chat/completions",
            json!({"messages": [user], "tools": [{"function": {"name": "a.b"}}]}),
            "name",
        ),
    ] {
        let url = format!("{}/{path}", home.model.base_url);
        home.pipe(
            "curl",
            &["-s", "--fail-with-body", "-d", &body.to_string(), &url],
            "",
        )
        .code(22)
        .stdout(contains(rule));
    }
}
