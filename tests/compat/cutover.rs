//! `cutover`, `rollback` and `audit`, and the runbook from top to bottom.

use omni_agent::compat::parity::allowed::{self, Scope};

use crate::pi::*;
use crate::support::*;

const MODELS: &str = "../.config/agent/models.yaml";

/// A home with the agent `a` on real pi, one turn into its life.
pub fn on_pi(script: Value) -> Home {
    let home = pi_home(script).with("PI_COMMAND", &real(OLD));
    home.shell(
        "agentd start a --runner pi-runner --provider mock --model m2; agentd send a --wait one",
    )
    .success();
    home
}

fn runners(home: &Home) -> Value {
    column(&home.trace("a"), "session_start", "runner")
}

#[test]
#[ignore = "needs real pi"]
fn a_cutover_waits_for_the_turn_and_keeps_history_queue_and_other_entries() {
    let home = on_pi(
        json!({"rules": [{"when": "work", "thinking": "hm", "calls": bash(GATED)["calls"]}]}),
    );
    let mine =
        "# mine\nmodels:\n- name: mock/m2 # taken\n  provider: ollama\ndefault_model: mock/m2\n";
    home.write(MODELS, mine);
    home.shell("agent-migrate cutover --all --dry-run")
        .success()
        .stdout(contains("a: would move"));
    assert_eq!(home.read(MODELS), mine);

    home.shell("agentd send a work; agentd send a queued")
        .success();
    home.await_file("started");
    let mut cutover = Process::spawn(home.command("bash", &["-c", "agent-migrate cutover a 2>&1"]));
    assert!(cutover.line().unwrap().contains("waiting for a"));
    home.write("go", "");
    assert!(cutover.line().unwrap().starts_with("a: now on agent"));
    home.shell("agentd wait a 3; agent-migrate rollback --all; agentd send a --wait last")
        .success();

    assert_eq!(runners(&home), json!(["pi-runner", "agent", "pi-runner"]));
    assert_eq!(
        column(&home.trace("a"), "result", "outcome"),
        json!(["completed"; 4].to_vec())
    );
    assert!(
        home.received()
            .array_windows()
            .all(|[earlier, later]| later.messages.starts_with(&earlier.messages))
    );
    assert!(
        home.requests()
            .iter()
            .all(|request| request["body"]["reasoning_effort"] == "medium")
    );
    assert!(
        mine.lines().all(|line| home.read(MODELS).contains(line))
            && home.read(MODELS).contains("mock/m2-2")
    );
    home.shell(&format!(
        "stat -c %a {MODELS}; grep -rD skip dummy ../state"
    ))
    .stdout("600\n");
}

#[test]
#[ignore = "needs real pi"]
fn the_advice_of_a_refusal_works_when_it_is_followed() {
    let home = on_pi(json!({}));
    let extension = home.write(
        "../.pi/agent/extensions/gate.ts",
        "export default () => {};",
    );
    home.shell("agent-migrate cutover a")
        .code(1)
        .stdout(contains("needs pi 1.11").and(contains("--no-extensions")));
    home.shell("agent-migrate cutover a --no-extensions --dry-run")
        .success()
        .stdout(contains("would move to agent").and(contains("gate.ts is left behind")));
    std::fs::remove_file(extension).unwrap();

    home.shell(
        "sed -i 's/^{/{\"teleport\": 1,/' ../.pi/agent/settings.json; agent-migrate cutover a",
    )
    .code(1)
    .stdout(contains("pass --ignore-setting teleport"));
    home.shell("agent-migrate cutover a --ignore-setting teleport")
        .success()
        .stdout(contains("now on agent").and(contains("teleport is ignored")));
}

#[test]
#[ignore = "needs real pi"]
fn audit_says_what_keeps_an_agent_on_the_host_until_it_has_left() {
    let home = pi_home(json!({})).with("PI_COMMAND", &real(NEW));
    let gate = r#"export default (pi) => pi.on("tool_call", () => undefined);"#;
    let extension = home.write("../.pi/agent/extensions/gate.ts", gate);
    home.shell(
        "agentd start a --runner pi-runner; agentd send a --wait one; agent-migrate cutover --all",
    )
    .success()
    .stdout(contains("now on pi-host").and(contains("weighs as much as pi")));
    home.shell("agent-migrate cutover --all")
        .stdout("no agent has to move\n");
    home.shell("agent-migrate audit").code(1).stdout(contains(
        "gate.ts: judging by its source, a PreToolUse hook",
    ));

    std::fs::remove_file(extension).unwrap();
    home.shell("agent-migrate audit")
        .stdout(contains("a no longer needs pi-host"));
    home.shell("agent-migrate cutover --all; agent-migrate audit; agent-migrate rollback a; agentd send a --wait two")
        .success();
    assert_eq!(
        runners(&home),
        json!(["pi-runner", "agent", "agent", "pi-runner"])
    );
    assert_eq!(texts(&home.last_received()), ["one", "echo: one", "two"]);
}

#[test]
#[ignore = "needs real pi"]
fn an_agent_whose_prompts_use_a_template_keeps_it() {
    let home = pi_home(json!({})).with("PI_COMMAND", &real(NEW));
    home.write("../.pi/agent/prompts/greet.md", "Greet $1 warmly.");
    home.shell("agentd start a --runner pi-runner; agentd send a --wait 'Greet me'; agent-migrate cutover a --dry-run")
        .stdout(contains("no longer expanded: /greet"));
    home.shell("agentd send a --wait '/greet Ann'; agent-migrate cutover a; agentd send a --wait '/greet Bo'")
        .success()
        .stdout(contains("now on pi-host").and(contains("echo: Greet Bo warmly.")));
    home.shell("agent-migrate audit")
        .stdout(contains("/greet, which its recent prompts use"));
}

#[test]
#[ignore = "needs real pi"]
fn a_cutover_sees_what_a_script_in_the_place_of_pi_changes() {
    let home = pi_home(json!({}));
    home.write("gate.ts", "export default () => {};");
    for (flags, shown) in [
        ("--tools read", "\"name\": \"bash\""),
        ("--append-system-prompt Latin", "Latin"),
        (
            "--model mock/m1 --api-key sk-0123456789abcdefghij",
            "authorization",
        ),
        ("-e gate.ts", "gate.ts"),
    ] {
        home.write(
            "bin/pi",
            format!("#!/bin/sh\nexec {} \"$@\" {flags}", real(NEW)),
        );
        let walk = "chmod +x bin/pi; export PI_COMMAND=$PWD/bin/pi; agentd start a --runner pi-runner; agent-migrate cutover a";
        home.shell(walk)
            .code(1)
            .stdout(contains(shown).and(contains("sk-0123").not()));
        home.shell("agentd stop a").success();
    }
    assert!(home.requests().is_empty());
    home.shell("PI_COMMAND=$PWD/bin/pi agent-migrate cutover a --host")
        .success();
    home.shell("PI_COMMAND=$PWD/bin/pi agent-migrate cutover --all")
        .stdout("no agent has to move\n");
}

#[test]
#[ignore = "needs real pi"]
fn a_stopped_agent_moves_only_with_the_command_that_it_had() {
    let home = pi_home(json!({})).with("PI_COMMAND", &real(NEW));
    home.shell("PI_COMMAND=\"$PI_COMMAND --tools read\" agentd start a --runner pi-runner; agentd stop a; agent-migrate cutover a")
        .code(1)
        .stdout(contains("last ran with another PI_COMMAND"));
    home.shell("PI_COMMAND=\"$PI_COMMAND --tools read\" agent-migrate cutover a; agentd start a; agentd send a --wait one")
        .success();
    assert_eq!(home.last_received().tools, ["read"]);
}

#[test]
#[ignore = "needs real pi"]
fn later_choices_keep_the_providers_rules_and_a_rollback_checks_them() {
    let home = on_pi(json!({}));
    home.write("../.pi/agent/prompts/review.md", "Review $1");
    home.shell("agent-migrate cutover a")
        .success()
        .stdout(contains("no longer expanded: /review"));
    home.shell("agentd set a model=mock/m1 timeout=5m; agentd send a --wait two; agentd stop a")
        .success();
    assert_eq!(
        home.requests()[1]["headers"]["authorization"],
        "Bearer dummy"
    );
    home.shell("agent-migrate rollback a")
        .code(1)
        .stdout(contains("timeout="));
    home.shell("agentd set a timeout= model=fast; agent-migrate rollback a")
        .code(1)
        .stdout(contains("pi has no model fast"));
    home.shell("agentd set a model=mock/m1; agent-migrate rollback a; agentd start a; agentd send a --wait three")
        .success();
    assert_eq!(home.last_received().model, "m1");
}

#[test]
#[ignore = "needs real pi"]
fn a_cutover_refuses_a_wrapper_or_a_history_that_differs() {
    let home = on_pi(json!({}));
    home.shell("PI_COMMAND=\"nice $PI_COMMAND\" agentd restart a; agent-migrate cutover a")
        .code(1)
        .stdout(contains("wraps pi in nice"));

    home.write(
        "forgetful/pi",
        format!(
            "#!/bin/bash\nsed -i s/echo:/ECHO:/ \"${{@: -1}}\"; exec {} \"$@\"",
            real(OLD)
        ),
    );
    home.shell(
        "chmod +x forgetful/pi; PI_COMMAND=$PWD/forgetful/pi agentd restart a; agent-migrate cutover a",
    )
    .code(1)
    .stdout(contains("would not send the same request").and(contains("ECHO: one")));
    assert_eq!(home.status("a")["runner"], "pi-runner");
}

#[test]
#[ignore = "needs real pi"]
fn the_old_runner_is_restored_if_the_new_one_does_not_come_up() {
    let home = on_pi(json!({}));
    home.shell("AGENT_MODELS='[broken' agentd restart a; agent-migrate cutover a")
        .code(1)
        .stdout(contains("the old one is restored"));
    home.shell("agentd send a --wait two").stdout("echo: two\n");
    assert_eq!(home.status("a")["runner"], "pi-runner");
}

#[test]
#[ignore = "needs real pi"]
fn pi_continues_a_trace_that_a_crash_left_open() {
    for version in ["0.65.2", OLD, NEW] {
        let home =
            pi_home(json!({"replies": [bash("kill -9 $PPID")]})).with("PI_COMMAND", &real(version));
        home.agent(&[
            "--run-id",
            "r",
            "--base-url",
            &home.model.base_url,
            "--model",
            "m1",
            "one",
        ])
        .failure();
        let events = home
            .pipe("pi-runner", &["--run-id", "r"], "two")
            .success()
            .events();
        assert_eq!(
            column(&events, "result", "outcome"),
            json!(["crashed", "completed"]),
            "{version}"
        );
        assert!(texts(&home.last_received())[2].contains("outcome unknown"));
    }
}

#[test]
fn audit_passes_only_when_nothing_blocks() {
    let home = pi_home(json!({}));
    let audit = |days: &str| home.pipe("agent-migrate", &["audit", ".", "--days", days], "");
    audit("7").success();
    for (file, content) in [
        ("run.sh", "KEY=sk-secret pi --mode rpc"),
        ("a.py", "['pi', '--mode',\n  'rpc']"),
        (".env", "AGENT_STEERING_FILE=x"),
    ] {
        let path = home.write(file, content);
        audit("7")
            .code(1)
            .stdout(contains(format!("{file}:1")).and(contains("sk-secret").not()));
        std::fs::remove_file(path).unwrap();
    }
    home.pipe(SHIM, &["--mode", "rpc"], "").success();
    audit("7").code(1).stdout(contains("pi-shim was used"));
    audit("0").success();
    home.write(
        "../state/agents/a/agent.md",
        "---\nrunner: /opt/pi-runner\n---\n",
    );
    audit("0").code(1).stdout(contains("a is on pi"));
}

#[test]
#[ignore = "needs real pi"]
fn the_runbook_works_from_top_to_bottom_starting_from_a_real_session() {
    let home = pi_home(json!({"replies": [bash("echo from-pi")]})).with("PI_COMMAND", &real(NEW));
    let mut pi = rpc(&home, &real(NEW), &["--session", "session.jsonl"]);
    pi.run("the very first prompt");
    pi.close();
    let walk = commands_in(include_str!("../../MIGRATION.md"));
    home.shell(&walk).success().stdout(
        contains("equivalent: ")
            .and(contains("helper: now on agent"))
            .and(contains("nothing blocks")),
    );
    assert_eq!(texts(&home.last_received())[0], "the very first prompt");
    assert!(home.last_received().messages.len() > 10);
}

#[test]
#[ignore = "needs real pi"]
fn each_row_of_the_table_that_a_cutover_allows_is_needed() {
    let id = "an id that no provider takes";
    let foreign_call = json!({"type": "toolCall", "id": id, "name": "read", "arguments": {}});
    let entries = [
        json!({"type": "session", "id": "s"}),
        json!({"type": "compaction", "summary": "gist"}),
        json!({"type": "message", "message": {"role": "assistant", "content": [foreign_call]}}),
        json!({"type": "message", "message": {"role": "toolResult", "toolCallId": id, "content": ""}}),
    ];
    let mut unneeded = allowed::rows(Scope::Cutover);
    let on_older_pi = on_pi(json!({})).shell("agent-migrate cutover a --dry-run");
    let said = on_older_pi.success().text();
    unneeded.retain(|row| !said.contains(&format!("- {row}: ")));
    for model in [
        "anthropic/claude-opus-5-5",
        "openai/gpt-5.5",
        "moonshotai/kimi-k2.7-code",
    ] {
        let long =
            json!({"thinking": "hm", "text": "Yes.", "usage": {"input": 30_000, "output": 1}});
        let blank = json!({"text": "\n\n", "calls": bash("true")["calls"]});
        let cut = json!({"text": "Half a", "end": "length"});
        let home = pi_home(json!({"replies": [blank, long, {"text": "Two."}, cut]}))
            .with("PI_COMMAND", &real(NEW));
        home.write("../.pi/agent/AGENTS.md", "Everywhere.");
        let provider = model.split('/').next().unwrap();
        let moved =
            json!({"baseUrl": home.model.base_url.trim_end_matches("/v1"), "apiKey": "dummy"});
        home.write(
            "../.pi/agent/models.json",
            json!({"providers": {provider: moved}}).to_string(),
        );
        home.write(
            "s.jsonl",
            entries
                .each_ref()
                .map(|entry| format!("{entry}\n"))
                .concat(),
        );
        // The agent seems to have paused for twenty minutes.
        let walk = format!(
            r#"agent-migrate import s.jsonl t; agentd fork t a
            agentd start a --runner pi-runner --model {model}; agentd send a --wait one; agentd send a --wait two
            agentd send a --wait three || true; agentd stop a; echo Be brief. >>../state/agents/a/agent.md
            then=$(date -u -d -20min +%FT%TZ)
            sed -i -E "s/\"timestamp\":\"[^\"]*/\"timestamp\":\"$then/" ../state/agents/a/events.jsonl
            agent-migrate cutover a"#
        );
        let run = home.shell(&walk).success();
        let said = String::from_utf8_lossy(&run.get_output().stdout);
        unneeded.retain(|row| !said.contains(&format!("- {row}: ")));
    }
    assert_eq!(unneeded, [""; 0]);
}

#[test]
#[ignore = "needs real pi"]
fn the_runners_own_settings_carry_over_and_an_export_names_pis_model() {
    let home =
        on_pi(json!({"rules": [{"when": "work", "calls": bash("echo work $MINE")["calls"]}]}));
    home.shell("agentd set a 'runner=env MINE=1 pi-runner --max-iter 2'; agent-migrate cutover a; agentd send a --wait work").code(3);
    assert_eq!(texts(&home.last_received()).last(), Some(&"work 1\n"));
    home.shell("agent-migrate export a back.jsonl").success();
    assert_eq!(
        rpc(&home, &real(OLD), &["--session", "back.jsonl"]).get("state")["model"]["id"],
        "m2"
    );
}

#[test]
#[ignore = "needs real pi"]
fn a_pi_that_dies_while_idle_costs_no_prompt() {
    let home = on_pi(json!({}));
    let runner = home.status("a")["pid"].clone();
    home.shell(&format!("kill -9 $(pgrep -P {runner})"))
        .success();
    eventually("a new runner", || home.status("a")["pid"] != runner);
    home.agentd(&["send", "a", "--wait", "two"])
        .stdout("echo: two\n");
}

#[test]
#[ignore = "needs real pi"]
fn a_rollback_does_not_drop_what_was_added_to_the_runner_line() {
    let home = on_pi(json!({}));
    home.shell(
        "agent-migrate cutover a; sed -i 's/--sandbox off/--sandbox read-only/' ../state/agents/a/agent.md
        agent-migrate rollback a",
    )
    .code(1)
    .stdout(contains("first take out: read-only"));
    home.shell(
        "sed -i 's/ --sandbox read-only//' ../state/agents/a/agent.md; agent-migrate rollback a",
    )
    .code(1)
    .stdout(contains("pi-runner has no sandbox"));
}

#[test]
#[ignore = "needs real pi"]
fn a_setting_that_is_removed_after_the_cutover_is_gone() {
    let home = on_pi(json!({"rules": [{"when": "work", "calls": bash("true")["calls"]}]}));
    home.shell("agentd set a tools=read max_iterations=1 system_prompt=Whisper.; agent-migrate cutover a; agentd send a --wait two")
        .success();
    let sent = |field: &str| home.requests().last().unwrap()["body"][field].to_string();
    assert!(!sent("tools").contains(r#""bash""#) && sent("messages").contains("Whisper."));

    home.shell("agentd set a tools= max_iterations= system_prompt=; agentd send a --wait work")
        .success();
    assert!(sent("tools").contains(r#""bash""#) && !sent("messages").contains("Whisper."));
}
