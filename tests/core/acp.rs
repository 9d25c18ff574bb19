//! `agentd acp`, by hand and through a real client.

use crate::support::*;

#[test]
fn an_editor_that_leaves_while_a_session_opens_leaves_no_agent() {
    let home = Home::new(json!({}));
    let mut editor = Editor::start(&home, &[]);
    editor.begin("session/new", json!({"cwd": home.work, "mcpServers": []}));
    let agents = home.work.join("../state/agents");
    let count = || agents.read_dir().map_or(0, Iterator::count);
    eventually("the agent's folder", || count() == 1);
    assert_eq!(editor.0.close(), Some(0));
    assert_eq!(count(), 0);
}

#[test]
fn a_session_streams_asks_cancels_fails_and_loads() {
    let home = Home::new(json!({"rules": [
        {"when": "work", "calls": bash(&format!("echo early; {GATED}"))["calls"]},
        {"when": "forbidden", "calls": bash("touch never")["calls"]},
        {"when": "hang", "text": "Hold on", "end": "hang"},
        {"when": "long", "text": "half", "end": "length"},
        {"when": "bad", "status": 400, "error": "not that"},
    ]}));
    let mut editor = Editor::start(&home, &["--ask", "bash"]);
    let id = editor.open(&home, json!([]));
    editor.open(&home, json!([]));
    for (prompt, option) in [("work", "allow"), ("forbidden", "reject")] {
        editor.prompt(&id, prompt);
        editor.decide("bash", option);
        if prompt == "work" {
            editor.until("```\\nearly");
            home.write("go", "");
        }
        assert_eq!(
            editor.until("stopReason")["result"]["stopReason"],
            "end_turn"
        );
    }
    assert!(!home.work.join("never").exists());
    editor.prompt(&id, "hang");
    editor.until("Hold");
    editor.send(json!({"method": "session/cancel", "params": {"sessionId": id}}));
    assert_eq!(
        editor.until("stopReason")["result"]["stopReason"],
        "cancelled"
    );
    editor.prompt(&id, "long");
    assert_eq!(
        editor.until("stopReason")["result"]["stopReason"],
        "max_tokens"
    );
    editor.prompt(&id, "bad");
    assert!(
        editor.until("\"error\"")["error"]["message"]
            .as_str()
            .unwrap()
            .contains("not that")
    );
    let said = editor.chunks("agent_message_chunk").concat();
    assert_eq!(editor.0.close(), Some(0));
    let left = home.agentd(&["status", "--json"]).events().remove(0);
    assert_eq!(
        [&left[0]["name"], &left[0]["status"], &left[1]],
        [&id, &json!("stopped"), &Value::Null]
    );

    let mut editor = Editor::start(&home, &[]);
    editor.call(
        "session/load",
        json!({"sessionId": id, "cwd": home.work, "mcpServers": []}),
    );
    assert_eq!(
        editor.chunks("user_message_chunk"),
        ["work", "forbidden", "hang", "long", "bad"]
    );
    assert_eq!(editor.chunks("agent_message_chunk").concat(), said);
    editor.prompt(&id, "again");
    editor.until("end_turn");
    assert_eq!(texts(&home.last_received())[0], "work");
}

#[test]
#[ignore = "needs an MCP server"]
fn a_named_agent_has_the_clients_servers_only_while_the_client_is_there() {
    let mut home = Home::replying(json!([call("mcp__all__get-env", json!({}))]));
    home.tools = Some(peers().join("tools/bin"));
    home.agentd(&["start", "a"]).success();
    let spec = home.read("../state/agents/a/agent.md");
    let server = peers().join("mcp-servers/node_modules/.bin/mcp-server-everything");
    let mut editor = Editor::start(&home, &["a"]);
    let given = json!([{"name": "all", "command": server, "args": [], "env": [{"name": "MARK", "value": "mine"}]}]);
    let id = editor.open(&home, given);
    editor.prompt(&id, "go");
    editor.until("end_turn");
    assert!(texts(&home.last_received())[2].contains(r#""MARK": "mine""#));
    assert_eq!(editor.0.close(), Some(0));
    assert_eq!(home.read("../state/agents/a/agent.md"), spec);
    home.shell("agentd send a --wait next").success();
    assert_eq!(home.last_received().tools.len(), 4);
}

#[test]
#[ignore = "needs acpx"]
fn acpx_drives_it() {
    for (choice, is_run) in [("--approve-all", true), ("--deny-all", false)] {
        let mut home = Home::replying(json!([bash("touch ran"), {"text": "All done."}]));
        home.tools = Some(peers().join("tools/bin"));
        let acpx = peers().join("acpx/node_modules/.bin/acpx");
        let args = ["--agent", "agentd acp --ask bash", choice, "exec", "go"];
        home.pipe(acpx.to_str().unwrap(), &args, "")
            .stdout(contains("All done.").and(contains("end_turn")));
        assert_eq!(home.work.join("ran").exists(), is_run);
    }
}
