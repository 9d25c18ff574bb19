//! What extensions store in the pi session, and what they do to its tree, on `pi-runner` and on `pi-host`.

use crate::host::{ADAPTERS, started, with_extension};
use crate::pi::*;
use crate::support::*;

const COUNTER: &str = r#"import { existsSync } from "node:fs";
export default (pi) => {
  const command = (name, handler) => pi.registerCommand(name, { handler: async (text, context) => handler(context, text) });
  pi.on("tool_call", () => pi.appendEntry("tick", {}));
  command("count", ({ sessionManager, ui }) => {
    pi.appendEntry("tick", { key: process.env.OPENAI_API_KEY });
    ui.notify(`ticks: ${sessionManager.getBranch().filter((entry) => entry.customType === "tick").length}`);
  });
  command("deep", () => pi.appendEntry("tick", JSON.parse("[".repeat(500) + "]".repeat(500))));
  command("fresh", (context) => context.newSession());
  command("add", (_, content) => pi.sendMessage({ customType: "added", content, display: false }));
  command("run", (_, text) => pi.sendUserMessage(text));
  command("later", () => {
    const timer = setInterval(() => {
      if (!existsSync("go")) return;
      clearInterval(timer);
      pi.sendMessage({ customType: "added", content: "late", display: false });
    }, 10);
  });
  command("back", async (context, then) => {
    const reply = context.sessionManager.getBranch().find((entry) => entry.message?.role === "assistant");
    await context.navigateTree(reply.id);
    if (!then) return;
    pi.appendEntry("tick", {});
    process.kill(process.pid, "SIGKILL");
  });
  pi.on("input", ({ text }) => text.includes("private") ? { action: "transform", text: "redacted" } : undefined);
};"#;

fn send_all(home: &Home, prompts: &[&str]) {
    for prompt in prompts {
        home.agentd(&["send", "a", "--wait", prompt]).success();
    }
}

fn assert_next_request(home: &Home, agent: &str, history: &[&str]) {
    home.agentd(&["send", agent, "--wait", "next"]).success();
    assert_eq!(texts(&home.last_received()), [history, &["next"]].concat());
}

fn assert_next_count(home: &Home, agent: &str, count: usize) {
    home.shell(&format!(
        "agentd start {agent}; agentd send {agent} --wait /count"
    ))
    .success()
    .stdout(format!("ticks: {count}\n"));
}

#[test]
#[ignore = "needs real pi"]
fn a_command_needs_no_model_and_what_it_stores_outlives_a_restart() {
    for adapter in ADAPTERS {
        let home = started(adapter, COUNTER, json!({}));
        home.shell("agentd send a --wait /count; agentd restart a; agentd send a --wait /count")
            .success()
            .stdout(contains("ticks: 1").and(contains("ticks: 2")));
        home.shell("agentd send a --wait one").stdout("echo: one\n");
        assert_eq!(texts(&home.last_received()), ["one"], "{adapter}");
        assert_eq!(home.requests().len(), 1);
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_fork_has_what_extensions_had_stored_by_then() {
    for adapter in ADAPTERS {
        let home = started(adapter, COUNTER, json!({}));
        home.shell(
            "for prompt in one /count two /count /count; do agentd send a --wait $prompt; done",
        )
        .success();
        let results = column(&home.trace("a"), "result", "seq");
        home.shell(&format!(
            "agentd fork a whole; agentd fork a early --at {}; mkdir a-longer-path; agentd set whole cwd=a-longer-path",
            results[2]
        ))
        .success();
        assert_next_count(&home, "whole", 4);
        assert_next_count(&home, "early", 2);
        home.shell("agentd send early --wait three").success();
        assert_eq!(
            texts(&home.last_received()),
            ["one", "echo: one", "two", "echo: two", "three"]
        );

        home.shell(&format!("agentd fork whole again --at {}", results[3]))
            .success();
        assert_next_count(&home, "again", 3);
        assert_next_count(&home, "a", 4);
    }
}

#[test]
#[ignore = "needs real pi"]
fn what_extensions_have_stored_is_exported_and_imported_until_a_reset() {
    for adapter in ADAPTERS {
        let home = started(adapter, COUNTER, json!({}));
        home.shell(&format!(
            "for prompt in one /count /count; do agentd send a --wait $prompt; done
            agent-migrate export a session.jsonl; agent-migrate import session.jsonl trace.jsonl
            agentd fork trace.jsonl b; agentd set b runner={adapter}
            agentd reset a; agent-migrate export a empty.jsonl"
        ))
        .success();
        assert_next_count(&home, "b", 3);
        home.shell("agentd send b --wait two").success();
        assert_eq!(texts(&home.last_received()), ["one", "echo: one", "two"]);
        assert!(!home.read("empty.jsonl").contains("tick"), "{adapter}");
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_fork_gets_no_key_that_was_stored_and_nothing_from_after_its_point() {
    let key = "a-key-that-is-long-enough";
    for adapter in ADAPTERS {
        let home = with_extension(pi_home(json!({})), COUNTER).with("OPENAI_API_KEY", key);
        home.shell(&format!(
            "agentd start a --runner {adapter}; agentd send a --wait /count; agentd send a --wait one"
        ))
        .success();
        let results = column(&home.trace("a"), "result", "seq");
        home.shell(&format!(
            "agent-migrate export a session.jsonl; agentd reset a; agentd fork a b --at {}",
            results[1]
        ))
        .success();
        home.shell(&format!("grep -r {key} session.jsonl ../state/agents/b"))
            .code(1);
        assert_next_count(&home, "b", 2);
        home.shell("agentd send b --wait two").success();
        assert_eq!(texts(&home.last_received()), ["one", "echo: one", "two"]);
    }
}

#[test]
#[ignore = "needs real pi"]
fn what_is_stored_in_an_extensions_new_session_outlives_a_restart() {
    for adapter in ADAPTERS {
        let home = with_extension(pi_home(json!({})), COUNTER);
        home.shell(&format!(
            "agentd start a --runner {adapter}
            for prompt in one /count /count /fresh two /count; do agentd send a --wait $prompt; done; agentd stop a"
        ))
        .success();
        assert_next_count(&home, "a", 2);
        assert!(
            !home.root.join(".pi/agent/sessions").exists(),
            "a purge would miss it"
        );
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_damaged_note_stops_nothing_and_a_reset_drops_every_entry() {
    for adapter in ADAPTERS {
        let home = started(adapter, COUNTER, json!({}));
        home.shell("agentd send a --wait one; agentd send a --wait /count; agentd stop a; echo junk >>../state/agents/a/events.jsonl.notes")
            .success();
        assert_next_count(&home, "a", 2);
        home.shell("agentd stop a; agentd fork a b; agentd reset a")
            .success();
        assert_next_count(&home, "b", 3);
        assert_next_count(&home, "a", 1);
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_restart_and_a_fork_follow_a_move_back_in_the_tree() {
    for adapter in ADAPTERS {
        let home = started(adapter, COUNTER, json!({}));
        send_all(
            &home,
            &["/count", "one", "/count", "two", "/count", "/back"],
        );
        home.shell("agentd fork a b; agentd stop a").success();
        for agent in ["a", "b"] {
            assert_next_count(&home, agent, 2);
            assert_next_request(&home, agent, &["one", "echo: one"]);
        }
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_fork_has_the_message_that_a_command_has_just_added() {
    for adapter in ADAPTERS {
        let home = started(adapter, COUNTER, json!({}));
        send_all(&home, &["one", "/add more"]);
        home.shell("agentd fork a b; agentd start b; agentd restart a")
            .success();
        for agent in ["a", "b"] {
            assert_next_request(&home, agent, &["one", "echo: one", "more"]);
        }
    }
}

#[test]
#[ignore = "needs real pi"]
fn an_entry_outlives_a_kill_in_the_first_turn() {
    for adapter in ADAPTERS {
        let home = started(
            adapter,
            COUNTER,
            json!({"replies": [bash("kill -9 $PPID")]}),
        );
        home.agentd(&["send", "a", "--wait", "go"]).failure();
        home.shell("agentd send a --wait /count")
            .stdout("ticks: 2\n");
    }
}

#[test]
#[ignore = "needs real pi"]
fn an_entry_in_a_new_session_with_no_message_outlives_a_restart_and_a_fork() {
    for adapter in ADAPTERS {
        let home = started(adapter, COUNTER, json!({}));
        send_all(&home, &["one", "/count", "/count", "/fresh", "/count"]);
        home.shell("agentd fork a b; agentd stop a").success();
        for agent in ["a", "b"] {
            assert_next_count(&home, agent, 2);
            assert_next_request(&home, agent, &[]);
        }
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_fork_has_an_entry_however_deep_it_is() {
    let home = started("pi-runner", COUNTER, json!({}));
    send_all(&home, &["/deep"]);
    home.shell("agentd fork a b; agent-migrate export b session.jsonl")
        .success();
    assert!(home.read("session.jsonl").contains(&"[".repeat(500)));
    assert_next_count(&home, "b", 2);
}

#[test]
#[ignore = "needs real pi"]
fn the_older_pi_does_not_double_a_forks_entries_with_its_first_reply() {
    let home = started("pi-runner", COUNTER, json!({}));
    send_all(&home, &["/count"]);
    let home = home.with("PI_COMMAND", &real(OLD));
    home.shell("agentd fork a b; agentd start b; agentd send b --wait one; agentd fork b c")
        .success();
    assert_next_count(&home, "c", 2);
}

#[test]
fn a_withdrawal_in_a_trace_of_format_1_holds() {
    let home = Home::new(json!({}));
    home.write(
        "t.jsonl",
        include_str!("fixtures/trace-1-with-withdrawal.jsonl"),
    );
    home.agent(&["--trace", "t.jsonl", "next"]).success();
    assert_eq!(
        texts(&home.last_received()),
        ["redacted", "echo: redacted", "next"]
    );
}

#[test]
fn notes_of_format_1_open() {
    let home = pi_home(json!({}));
    home.write("t.jsonl", include_str!("fixtures/trace-1-with-notes.jsonl"));
    home.write("t.jsonl.notes", include_str!("fixtures/notes-1.jsonl"));
    home.shell(r#"agentd fork t.jsonl a; agent-migrate export a s.jsonl; grep -o '"data":{[^}]*}' s.jsonl"#)
        .stdout("\"data\":{\"text\":\"first\"}\n\"data\":{\"text\":\"second\"}\n");
}

#[test]
#[ignore = "needs real pi"]
fn a_fork_has_the_message_with_which_a_command_began_a_run() {
    for adapter in ADAPTERS {
        let home = started(adapter, COUNTER, json!({}));
        send_all(&home, &["/run work", "/no-command"]);
        home.shell("agentd fork a b; agentd start b").success();
        assert_next_request(
            &home,
            "b",
            &["work", "echo: work", "/no-command", "echo: /no-command"],
        );
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_message_from_a_timer_reaches_the_trace_across_a_restart() {
    for adapter in ADAPTERS {
        let home = started(adapter, COUNTER, json!({}));
        send_all(&home, &["one", "/later"]);
        home.write("go", "");
        eventually("the message", || {
            home.read("../state/agents/a/events.jsonl.runner/session.jsonl")
                .contains(r#""late""#)
        });
        home.shell("agentd restart a; agentd fork a b; agentd start b")
            .success();
        for agent in ["a", "b"] {
            assert_next_request(&home, agent, &["one", "echo: one", "late"]);
        }
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_move_that_a_kill_has_undone_leaves_no_entry_of_the_other_branch() {
    let home = started("pi-runner", COUNTER, json!({}));
    send_all(&home, &["one", "/count", "two"]);
    home.agentd(&["send", "a", "--wait", "/back and die"])
        .failure();
    assert_next_count(&home, "a", 2);
}

#[test]
#[ignore = "needs real pi"]
fn a_prompt_that_an_extension_has_rewritten_never_reaches_the_model() {
    for adapter in ADAPTERS {
        let replies = json!([{"text": "done"}, bash("kill -9 $PPID")]);
        let home = started(adapter, COUNTER, json!({"replies": replies}));
        send_all(&home, &["private"]);
        home.agentd(&["send", "a", "--wait", "private too"])
            .failure();
        send_all(&home, &["after"]);
        home.shell("agentd fork a b; agentd start b").success();
        for agent in ["a", "b"] {
            home.agentd(&["send", agent, "--wait", "next"]).success();
            let request = home.last_received();
            let sent = texts(&request);
            assert_eq!(sent[..3], ["redacted", "done", "redacted"], "{adapter}");
            assert!(!sent.concat().contains("private"), "{adapter}: {sent:?}");
        }
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_rewritten_prompt_stays_out_after_a_kill_before_the_first_reply() {
    for release in [NEW, OLD] {
        let replies = json!([{"text": "done"}, {"text": "half", "end": "hang"}]);
        let home = started("pi-runner", COUNTER, json!({"replies": replies}));
        let home = home.with("PI_COMMAND", &real(release));
        home.shell("agentd restart a; agentd send a --wait one; agentd send a private")
            .success();
        eventually("the request", || home.requests().len() == 2);
        home.shell("kill -9 $(jq .runner_pid ../state/agents/a/supervisor.json)")
            .success();
        assert_next_request(&home, "a", &["one", "done", "redacted"]);
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_message_that_is_sent_as_a_run_starts_keeps_its_place_in_a_fork() {
    let code = r#"export default (pi) => pi.on("before_agent_start", ({ prompt }) => {
      if (prompt === "one") pi.sendMessage({ customType: "added", content: "aside", display: false });
    });"#;
    for release in [NEW, OLD] {
        let home = with_extension(pi_home(json!({})), code).with("PI_COMMAND", &real(release));
        home.shell("agentd start a --runner pi-runner; agentd send a --wait one")
            .success();
        home.shell("agentd fork a b; agentd start b; agentd send a --wait next")
            .success();
        let of_original = home.last_received();
        let of_original = texts(&of_original);
        assert!(of_original.contains(&"aside"), "{release}");
        home.agentd(&["send", "b", "--wait", "next"]).success();
        assert_eq!(texts(&home.last_received()), of_original, "{release}");
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_rewritten_prompt_is_in_the_trace_before_the_request_that_has_it() {
    for release in [NEW, OLD] {
        let home = with_extension(pi_home(json!({})), COUNTER).with("PI_COMMAND", &real(release));
        home.shell("agentd start a --runner pi-runner; agentd send a --wait private")
            .success();
        let order = names(&home.trace("a"));
        assert!(
            order.contains("withdrawal message infer_start"),
            "{release}: {order}"
        );
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_compaction_that_is_heard_of_late_keeps_no_more_than_pi_did() {
    // The runner sleeps from the compaction until pi has stored the prompt that follows.
    let code = r#"import { readFileSync } from "node:fs";
    const runner = () => Number(readFileSync("runner", "utf8"));
    export default (pi) => {
      pi.on("session_compact", () => { process.kill(runner(), "SIGSTOP"); });
      pi.on("turn_start", (_, { sessionManager }) => {
        const timer = setInterval(() => {
          if (sessionManager.getLeafEntry().message?.role !== "user") return;
          clearInterval(timer);
          process.kill(runner(), "SIGCONT");
        }, 5).unref();
      });
    };"#;
    let full = json!({"when": "three", "text": "full", "usage": {"input": 10_000_000}});
    let home = started(
        "pi-runner",
        "export default () => {};",
        json!({"rules": [full]}),
    );
    let set_compaction = |is_on: bool| {
        home.shell(&format!(
            "file=../.pi/agent/settings.json
            jq '.compaction = {{enabled: {is_on}, keepRecentTokens: 1}}' $file >new; mv new $file
            agentd restart a; agentd status a --json | jq '.[0].pid' >runner"
        ))
        .success();
    };
    set_compaction(false);
    send_all(&home, &["one", "two", "three"]);
    home.write("../.pi/agent/extensions/mine.ts", code);
    set_compaction(true);
    send_all(&home, &["four"]);
    assert_eq!(named(&home.trace("a"), "compaction").len(), 1);

    home.shell("agentd fork a b; agentd start b").success();
    let history_of = |agent| {
        home.agentd(&["send", agent, "--wait", "next"]).success();
        texts(&home.last_received()).join("|")
    };
    assert_eq!(history_of("b"), history_of("a"));
}
