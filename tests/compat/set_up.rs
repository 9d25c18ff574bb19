//! pi's flags and files: what is honoured, and what is refused by name.

use crate::beside::{self, Case};
use crate::pi::*;
use crate::support::*;

const MODELS: &str = "../.pi/agent/models.json";

#[test]
fn the_version_is_pis_and_the_agent_is_the_one_beside_the_shim() {
    let home = pi_home(json!({}));
    home.pipe(SHIM, &["--version"], "").stdout("1.11.0\n");
    home.write("old/agent", "#!/bin/sh\nexit 9\n");
    let commands = r#"printf '%s\n' '{"type":"prompt","message":"hi"}' '{"type":"shutdown"}'"#;
    let events = home
        .shell(&format!(
            "chmod +x old/agent; {commands} | PATH=$PWD/old:$PATH pi-shim --mode rpc --emit trace"
        ))
        .success()
        .events();
    assert_eq!(
        names(&events),
        "session_start agent_start infer_start infer_end agent_complete result shutdown"
    );
}

#[test]
fn what_needs_pis_code_is_named_when_there_is_no_pi() {
    let vertex = json!({"baseUrl": "http://127.0.0.1:1", "api": "google-vertex", "apiKey": "k", "models": [{"id": "x"}]});
    let google = json!({"providers": {"g": vertex}}).to_string();
    let package = r#"{"packages": ["npm:pi-permissions"]}"#;
    for (file, content, args, named) in [
        ("../.pi/agent/extensions/gate.ts", "", &[][..], "gate.ts"),
        (".pi/extensions/guard/index.ts", "", &["-a"], "guard"),
        (".pi/settings.json", package, &["-a"], "npm:pi-permissions"),
        (
            ".pi/mcp.json",
            r#"{"mcpServers": {"db": {}}}"#,
            &["-a"],
            "MCP server db",
        ),
        ("x", "", &["--no-extensions", "-e", "mine.ts"], "mine.ts"),
        (
            "../.pi/agent/auth.json",
            r#"{"mock": {"type": "oauth"}}"#,
            &[],
            "the login for mock",
        ),
        (MODELS, &google, &["--model", "g/x"], "the API of g/x"),
        (MODELS, "{\n\"providers\": {\n oops", &[], "line 3"),
        ("x", "", &["--model", "absent"], "not found"),
        ("x", "", &["--teleport"], "--teleport"),
    ] {
        let home = pi_home(json!({})).with("PI_COMMAND", "no-such-pi");
        home.write(file, content);
        home.pipe(SHIM, &[&["--mode", "rpc"], args].concat(), "")
            .code(1)
            .stdout("")
            .stderr(contains(named));
    }
    let home = pi_home(json!({})).with("PI_COMMAND", "no-such-pi");
    home.write("../.pi/agent/extensions/gate.ts", "");
    home.shell("pi-shim --mode rpc -ne; PI_SHIM_NO_EXTENSIONS=1 pi-shim --mode rpc")
        .success();
}

#[test]
fn a_setting_that_is_not_followed_is_named() {
    let home = pi_home(json!({}));
    let settings = json!({"theme": "dark", "teleport": true, "transport": "websocket"});
    home.write(".pi/settings.json", settings.to_string());
    home.pipe(SHIM, &["--mode", "rpc", "-a"], "")
        .success()
        .stderr(
            contains("teleport")
                .and(contains("transport"))
                .and(contains("theme").not()),
        );
}

#[test]
fn a_proxy_is_never_bypassed() {
    let home = pi_home(json!({}));
    let proxy = Home::new(json!({"default": {"text": "by proxy"}}));
    let address = proxy.model.base_url.trim_end_matches("/v1");
    let settings = json!({"defaultProvider": "mock", "defaultModel": "m1", "httpProxy": address});
    home.write("../.pi/agent/settings.json", settings.to_string());
    home.pipe(SHIM, &["--print", "hi"], "").stdout("by proxy\n");
    assert!(home.requests().is_empty());
}

#[test]
#[ignore = "needs real pi"]
fn printing_and_the_list_of_models_are_pis_with_and_without_the_host() {
    let home = pi_home(json!({})).with("PI_COMMAND", &real(NEW));
    home.write("notes.md", "Some notes.\n");
    home.write("idle.ts", "export default () => {};");
    for args in [
        &["--print", "@notes.md", "one"][..],
        &["-p", "one", "two"],
        &["--list-models", "mock"],
    ] {
        let printed = |program: &str, more: &[&str]| {
            let run = home
                .pipe(program, &[more, args].concat(), "piped\n")
                .success();
            let text = String::from_utf8_lossy(&run.get_output().stdout).into_owned();
            text.lines()
                .map(|line| line.trim_end().to_owned())
                .collect::<Vec<_>>()
        };
        let theirs = printed(&real(NEW), &[]);
        assert!(!theirs.is_empty());
        assert_eq!(printed(SHIM, &[]), theirs);
        assert_eq!(printed(SHIM, &["-e", "idle.ts"]), theirs);
    }
}

#[test]
fn keys_come_from_where_pi_finds_them_and_stay_hidden() {
    const KEY: &str = "sk-0123456789abcdefghij";
    for (in_models, in_auth) in [
        (KEY, None),
        ("MY_KEY", None),
        ("${MY_KEY}", None),
        ("!echo $MY_KEY", None),
        ("other", Some(KEY)),
    ] {
        let home =
            pi_home(json!({"replies": [bash("env; cat ~/.pi/agent/*.json")]})).with("MY_KEY", KEY);
        home.write(
            MODELS,
            format!(
                "\u{feff}// mine\r\n{}\r\n",
                home.read(MODELS).replace("dummy", in_models)
            ),
        );
        in_auth.map(|key| {
            home.write(
                "../.pi/agent/auth.json",
                json!({"mock": {"type": "api_key", "key": key}}).to_string(),
            )
        });
        rpc(&home, SHIM, &[]).run("go");
        assert_eq!(
            home.requests()[0]["headers"]["authorization"],
            format!("Bearer {KEY}")
        );
        assert!(!home.requests()[1]["body"].to_string().contains(KEY));
    }
}

#[test]
fn a_built_in_provider_needs_only_its_key() {
    let home = pi_home(json!({})).with("ANTHROPIC_API_KEY", "key");
    home.write(MODELS, json!({"providers": {"anthropic": {"baseUrl": home.model.base_url.trim_end_matches("/v1")}}}).to_string());
    let mut shim = rpc(&home, SHIM, &["--model", "claude-sonnet-4-5"]);
    assert!(shim.run("go")["messages"][1]["usage"]["cost"]["total"].as_f64() > Some(0.0));
    assert_eq!(shim.get("state")["model"]["contextWindow"], 200_000);
    assert!(
        shim.get("available_models")["models"]
            .as_array()
            .unwrap()
            .len()
            > 5
    );
}

#[test]
fn context_files_skills_and_tools_follow_pis_flags_with_no_limits_of_ours() {
    let home = pi_home(json!({}));
    let parts = [
        "../.pi/agent/AGENTS.md",
        "AGENTS.md",
        ".pi/APPEND_SYSTEM.md",
        ".pi/SYSTEM.md",
        ".pi/skills/s/SKILL.md",
    ];
    for (path, number) in parts.iter().zip(0..) {
        home.write(path, format!("---\ndescription: part {number}\n---\n"));
    }
    let given = |args: &[&str]| {
        rpc(&home, SHIM, args).run("go");
        let received = home.last_received();
        (
            (0..5)
                .filter(|number| received.system.contains(&format!("part {number}")))
                .count(),
            received.tools.join(","),
        )
    };
    assert_eq!(given(&["--approve"]), (5, "read,bash,edit,write".into()));
    assert_eq!(
        given(&["--tools", "+grep,-write"]),
        (2, "read,bash,edit,grep".into())
    );
    assert_eq!(
        given(&[
            "-a",
            "-nc",
            "-ns",
            "-nt",
            "--no-themes",
            "--offline",
            "--system-prompt",
            "- mine"
        ]),
        (1, String::new())
    );

    let mut shim = rpc(&home, SHIM, &["--emit", "trace"]);
    let start = shim.until("session_start");
    assert_eq!(start["data"]["limits"]["max_iterations"], Value::Null);
    assert_eq!(start["data"]["settings"]["bash_timeout"], "0");
}

#[test]
fn the_key_of_a_flag_stays_with_its_provider_and_out_of_the_trace() {
    const KEY: &str = "sk-0123456789abcdefghij";
    let home = pi_home(json!({}));
    let mut shim = rpc(
        &home,
        SHIM,
        &["--model", "mock/m1", "--api-key", KEY, "--session-id", "s"],
    );
    shim.run(KEY);
    shim.request(json!({"type": "set_model", "provider": "mocka", "modelId": "a1"}));
    shim.run("two");
    assert_eq!(
        home.requests()[0]["headers"]["authorization"],
        format!("Bearer {KEY}")
    );
    assert!(!home.requests()[1].to_string().contains(KEY));
    assert!(
        named(&home.trace("s"), "reset").is_empty(),
        "a masked key is no difference from the session"
    );
}

#[test]
#[ignore = "needs real pi"]
fn each_set_up_behaves_as_on_pi_on_the_shim_and_after_a_cutover() {
    let cases = beside::cases(include_str!("set_ups.yaml"));
    beside::assert_all_same(&cases, Case::on_shim_and_after_cutover);
}
