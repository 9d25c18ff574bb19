//! Files come to no harm, and those that people write are read as they were meant.

use crate::support::*;

const LATIN_1: &[u8] = b"name\ncaf\xe9\n";
const MODELS: &str = "../.config/agent/models.yaml";

fn write(content: &str) -> Value {
    call("write", json!({"path": "f", "content": content}))
}

fn edit(old: &str, new: &str) -> Value {
    call("edit", json!({"path": "f", "oldText": old, "newText": new}))
}

fn read() -> Value {
    call("read", json!({"path": "f"}))
}

#[test]
fn a_write_over_a_change_that_the_model_has_not_seen_is_refused_once_also_after_a_restart() {
    let done = json!({"text": "done"});
    let replies = [
        read(),
        done.clone(),
        edit("a", "b"),
        write("mine"),
        done,
        write("mine"),
        write("again"),
    ];
    let home = Home::replying(json!(replies));
    home.write("f", "a\n");
    home.converse(&["--run-id=r"], &["look"]);
    home.write("f", "a\nmy own line\n");

    let events = home.converse(&["--run-id=r"], &["change"]);
    assert!(
        column(&events, "tool_result", "output")[1]
            .as_str()
            .unwrap()
            .contains("has changed")
    );
    assert_eq!(home.read("f"), "b\nmy own line\n");
    let events = home.converse(&["--run-id=r"], &["insist"]);
    assert_eq!(
        column(&events, "tool_result", "success"),
        json!([true, true])
    );
}

#[test]
fn the_models_own_edits_do_not_make_a_file_stale() {
    let home = Home::replying(json!([write("a"), read(), edit("a", "bb"), write("c")]));
    let events = home.converse(&[], &["go"]);
    assert_eq!(
        column(&events, "tool_result", "success"),
        json!(vec![true; 4])
    );
}

#[test]
fn a_file_in_another_encoding_is_named_and_takes_only_ascii() {
    let replies = [
        read(),
        write("name\ncaf\u{fffd}\n"),
        write("café"),
        edit("name", "né"),
        edit("name", "id"),
    ];
    let home = Home::replying(json!(replies));
    let file = home.write("f", LATIN_1);
    let events = home.converse(&[], &["go"]);
    assert_eq!(
        column(&events, "tool_result", "success"),
        json!([true, false, false, false, true])
    );
    for result in &named(&events, "tool_result")[..4] {
        let output = result["output"].as_str().unwrap();
        assert!(
            output.contains("not UTF-8") && output.contains("line 2"),
            "{output}"
        );
    }
    assert_eq!(std::fs::read(file).unwrap(), b"id\ncaf\xe9\n");
}

#[test]
fn no_change_may_hold_the_mask() {
    let home = Home::replying(json!([
        bash("cat >f <<END\nA=[masked key]\nEND"),
        call("write", json!({"path": "new", "content": "A=[masked key]"})),
        edit("A=", "B=[masked key]\nA="),
        call("grep", json!({"pattern": "[masked key]", "literal": true})),
    ]));
    home.write("f", "A=real");
    let events = home.converse(&["--tools=all"], &["go"]);
    assert_eq!(
        column(&events, "tool_result", "success"),
        json!([false, false, false, true])
    );
    assert!(
        column(&events, "tool_result", "output")[0]
            .as_str()
            .unwrap()
            .contains("destroy that key")
    );
    home.shell("cat f; ls").stdout("A=realf\n");
}

#[test]
fn with_the_working_folder_gone_a_command_runs_in_an_empty_one() {
    let home = Home::replying(json!([bash("rmdir $PWD"), bash("ls -A; cd / && echo 42")]));
    let said = predicate::str::starts_with("echo: 42\n").and(contains("gone no longer exists"));
    home.shell("mkdir gone; cd gone; agent hi")
        .success()
        .stdout(said);
}

#[test]
fn a_file_that_is_not_utf8_is_refused_with_its_line_and_left_alone() {
    let utf16: Vec<u8> = "hi\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (content, line) in [(LATIN_1, "line 2"), (&utf16, "line 1")] {
        for (file, command) in [
            ("s.md", "agent s.md"),
            ("AGENTS.md", "agent hi"),
            ("rules.txt", "agent --system-prompt rules.txt hi"),
            (MODELS, "agent hi"),
            ("../state/agents/a/agent.md", "agentd set a model=m2"),
        ] {
            let home = Home::new(json!({}));
            let path = home.write(file, content);
            let named = format!("{}: {line}: not UTF-8", path.file_name().unwrap().display());
            home.shell(command).code(2).stderr(contains(named));
            assert_eq!(std::fs::read(path).unwrap(), content);
        }
    }
}

#[test]
fn models_yaml_reads_the_same_however_it_is_typed() {
    let home = Home::new(json!({"usage": {"input": 1000}})).with("TOKEN", "tok-0123456789abcdef");
    home.write(
        MODELS,
        "Default-Model: m1\r\nMODELS:\r\n- Name: M1\r\n  Context: 32000.0\r\n  Max-Output: '700'\r\n  \
         Headers:\r\n    Authorization: Bearer $TOKEN\r\n    Api-Key: $${TOKEN}\r\n  \
         Input: \"10\"\r\n  output: '0'\r\n  images: No\r\n  cache_read:\r\n",
    );
    let events = home.converse(&[], &["say tok-0123456789abcdef"]);
    assert_eq!(events[0]["data"]["limits"]["context_window"], 32_000);
    assert_eq!(column(&events, "result", "cost_cents"), json!([1.0]));
    assert_eq!(
        column(&events, "result", "response"),
        json!(["echo: say [masked key]"])
    );
    let request = &home.requests()[0];
    assert_eq!(request["body"]["max_tokens"], 700);
    assert_eq!(
        request["headers"]["authorization"],
        "Bearer tok-0123456789abcdef"
    );
    assert_eq!(request["headers"]["api-key"], "${TOKEN}");

    for (field, cause) in [
        ("context: 32k", "line 3"),
        ("input: -1", "from 0 up"),
        ("headers: {a: b $UNSET}", "$UNSET"),
    ] {
        home.write(MODELS, format!("models:\n- name: m1\n  {field}\n"));
        home.agent(&["hi"]).code(2).stderr(contains(cause));
    }
}

#[test]
fn a_mistyped_entry_does_not_fall_back_to_the_base_url() {
    let home = Home::new(json!({}));
    home.write(MODELS, "models: [{name: work}, {name: qwen3-8b}]");
    home.agent(&["--model", "wrok", "hi"])
        .code(2)
        .stderr(contains("but it has \"work\""));
    assert_eq!(home.received(), []);
    home.agent(&["--model", "qwen3-4b", "hi"]).success();
    home.agent(&["--model", "wrok", "--provider", "openai-compatible", "hi"])
        .success();
}

#[test]
fn utf16_takes_no_edit_and_latin1_is_not_written_over() {
    for (old, change) in [
        (&b"\xff\xfeh\0i\0"[..], edit("h", "abc")),
        (b"caf\xe9", write("caf?")),
    ] {
        let home = Home::replying(json!([change]));
        let file = home.write("f", old);
        assert_eq!(
            column(&home.converse(&[], &["go"]), "tool_result", "success"),
            json!([false])
        );
        assert_eq!(std::fs::read(file).unwrap(), old);
    }
}

#[test]
fn a_change_to_a_file_that_was_seen_before_a_compaction_is_kept_after_a_restart() {
    let rule = |when: &str, reply: Value| json!({"when": when, "calls": reply["calls"]});
    let rules = [rule("look", read()), rule("replace", write("the model's"))];
    let home = Home::new(json!({"rules": rules, "summary": {"text": "Much was said."}}));
    home.write("f", "first");
    let long = "word ".repeat(400);
    let flags = ["--trace=t", "--context-window=4000"];
    home.converse(&flags, &["look"]);
    let events = home.converse(&flags, &[long.as_str(); 12]);
    assert!(!named(&events, "compaction").is_empty());
    home.write("f", "the user's");
    home.converse(&flags, &["replace"]);
    assert_eq!(home.read("f"), "the user's");
}
