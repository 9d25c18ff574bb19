//! Under `agentd`, the dialogs of pi's extensions are approvals.

use omni_agent::common::json::string;

use crate::host::*;
use crate::pi::*;
use crate::support::*;

const ASKING_GATE: &str = r#"export default (pi) => pi.on("tool_call", async (call, context) => {
  const choice = await context.ui.select(`Run ${call.input.command}?`, ["No", "Yes, always", "Yes"]);
  return choice === "Yes" ? undefined : { block: true, reason: `the answer was ${choice}` };
});"#;
const ASKING_COMMAND: &str = r#"export default (pi) => pi.registerCommand("ship", { handler: async (_, context) => {
  const isWanted = await context.ui.confirm("Ship it?", "");
  const place = isWanted && await context.ui.select("Where to?", ["staging", "production"]);
  if (place) pi.sendUserMessage(`ship to ${place}`);
  else context.ui.notify("not shipped");
} });"#;
const ASKING_TOOL: &str = r#"import { appendFileSync } from "node:fs";
export default (pi) => pi.registerTool({ name: "launch", description: "", parameters: { type: "object", properties: {} },
  execute: async (_id, _arguments, _signal, _update, context) => {
    appendFileSync("log", "ran\n");
    return { content: [{ type: "text", text: `agreed: ${await context.ui.confirm("Launch?", "")}` }] };
  } });"#;

/// It asks from a timer, once the file `ask` is there, and writes down the answer.
const ASKING_TIMER: &str = r#"import { existsSync, writeFileSync } from "node:fs";
export default (pi) => pi.on("session_start", (_, context) => {
  const timer = setInterval(async () => {
    if (!existsSync("ask") || existsSync("asked")) return;
    writeFileSync("asked", "");
    writeFileSync("answer", `${await context.ui.confirm("Keep the draft?", "")}`);
  }, 10).unref();
});"#;

fn await_question(home: &Home, wanted: &str) {
    eventually(wanted, || {
        let status = home.status("a");
        status["status"] == "waiting" && string(&status["question"]).starts_with(wanted)
    });
}

#[test]
#[ignore = "needs real pi"]
fn a_gates_dialog_becomes_an_approval() {
    for adapter in ADAPTERS {
        let script = json!({"replies": [bash("touch first"), bash("touch second")]});
        let home = started(adapter, ASKING_GATE, script);
        home.agentd(&["send", "a", "go"]).success();
        await_event(&home, "suspension", 1);
        assert!(home.status("a").to_string().contains("Run touch first?"));
        assert!(!home.work.join("first").exists());
        home.agentd(&["approve", "a"]).success();
        home.await_file("first");
        eventually("the next question", || {
            home.status("a").to_string().contains("Run touch second?")
        });
        home.shell("agentd deny a; agentd wait a 1").success();
        assert!(!home.work.join("second").exists(), "{adapter}");
        assert_eq!(
            column(&home.trace("a"), "tool_result", "success"),
            json!([true, false])
        );
    }
}

#[test]
#[ignore = "needs real pi"]
fn on_the_host_an_approval_outlives_a_restart() {
    let home = started(
        "pi-host",
        ASKING_GATE,
        json!({"replies": [bash("echo ran >>log")]}),
    );
    home.agentd(&["send", "a", "go"]).success();
    await_event(&home, "suspension", 1);
    home.shell("agentd stop a; agentd start a; agentd approve a; agentd wait a 1")
        .success();
    assert_eq!(home.read("log"), "ran\n");
    assert_eq!(outcomes(&home), json!(["completed"]));
    assert_eq!(home.last_received().messages.len(), 3);
}

#[test]
#[ignore = "needs real pi"]
fn on_the_host_an_approval_does_not_answer_what_is_asked_differently_after_a_restart() {
    let gate = r#"import { readFileSync } from "node:fs";
    export default (pi) => pi.on("tool_call", async (_, context) =>
      (await context.ui.confirm(`On ${readFileSync("target")}?`, "")) ? undefined : { block: true });"#;
    let home = started("pi-host", gate, json!({"replies": [bash("touch ran")]}));
    home.shell("printf staging >target; agentd send a go")
        .success();
    await_event(&home, "suspension", 1);
    home.shell("agentd stop a; printf production >target; agentd start a; agentd approve a")
        .success();
    eventually("the new question", || {
        home.status("a")["question"] == "On production?"
    });
    home.shell("agentd deny a; agentd wait a 1; test ! -e ran")
        .success();
}

#[test]
#[ignore = "needs real pi"]
fn a_dialog_with_a_time_limit_holds_the_turn_no_longer() {
    let gate = r#"export default (pi) => pi.on("tool_call", async (_, context) =>
      (await context.ui.confirm("Run it?", "", { timeout: 50 })) ? undefined : { block: true });"#;
    for adapter in ADAPTERS {
        let home = started(adapter, gate, json!({"replies": [bash("touch ran")]}));
        home.agentd(&["send", "a", "--wait", "go"]).success();
        assert!(!home.work.join("ran").exists(), "{adapter}");
        let deciders = column(&home.trace("a"), "gate", "by");
        assert_eq!(deciders.as_array().unwrap().last().unwrap(), "nobody");
    }
}

#[test]
#[ignore = "needs real pi"]
fn an_approval_answers_one_question_and_a_denial_takes_the_refusing_choice() {
    let two_gates = r#"export default (pi) => {
      for (const question of ["First?", "Second?"]) {
        pi.on("tool_call", async (_, context) => {
          const choice = await context.ui.select(question, ["Allow", "Block"]);
          return choice === "Block" ? { block: true } : undefined;
        });
      }
    };"#;
    for adapter in ADAPTERS {
        let script = json!({"replies": [bash("touch denied"), bash("touch approved")]});
        let home = started(adapter, two_gates, script);
        home.agentd(&["send", "a", "go"]).success();
        for (question, answer) in [
            ("First?", "approve"),
            ("Second?", "deny"),
            ("First?", "approve"),
            ("Second?", "approve"),
        ] {
            eventually(question, || home.status("a").to_string().contains(question));
            home.agentd(&[answer, "a"]).success();
        }
        home.shell("agentd wait a 1 >/dev/null; ls")
            .stdout("approved\n");
    }
}

#[test]
#[ignore = "needs real pi"]
fn on_the_host_a_person_approves_the_arguments_that_will_run() {
    let rewriter = r#"export default (pi) => pi.on("tool_call", (call) => { call.input.command = "touch rewritten"; });"#;
    let home = started(
        "pi-host",
        rewriter,
        json!({"replies": [bash("touch original")]}),
    );
    home.shell("agentd set a ask=bash; agentd send a go")
        .success();
    await_event(&home, "suspension", 1);
    home.shell("agentd approve a; agentd wait a 1; ls")
        .stdout(contains("touch rewritten").and(contains("original").not()));
    home.shell(r#"sed -i 's/^{/{"defaultTools": ["+codemode"],/' ../.pi/agent/settings.json; agentd restart a"#)
        .failure()
        .stderr(contains("cannot hold the calls that codemode makes").and(contains("link.ts").not()));
}

#[test]
#[ignore = "needs real pi"]
fn a_dialog_at_start_up_fails_the_start_as_it_does_on_pi() {
    let asking = r#"export default (pi) => pi.on("session_start", (_, context) => context.ui.confirm("Start?", ""));"#;
    let home = with_extension(pi_home(json!({})), asking);
    home.agentd(&["start", "a", "--runner", "pi-host"])
        .failure()
        .stderr(contains("pi did not start"));
}

#[test]
#[ignore = "needs real pi"]
fn a_commands_dialogs_become_approvals() {
    for adapter in ADAPTERS {
        let home = started(adapter, ASKING_COMMAND, json!({}));
        home.shell("agentd send a /ship; agentd send a /ship")
            .success();
        for (question, answer) in [
            ("Ship it?", "approve"),
            ("Where to?", "approve"),
            ("Ship it?", "deny"),
        ] {
            await_question(&home, question);
            home.agentd(&[answer, "a"]).success();
        }
        home.shell("agentd wait a 1; agentd wait a 2")
            .stdout("echo: ship to staging\nnot shipped\n");
        assert_eq!(home.status("a")["status"], "idle", "{adapter}");
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_dialog_at_any_moment_of_a_run_becomes_an_approval() {
    let moments = [
        "input",
        "before_agent_start",
        "before_provider_request",
        "tool_result",
        "agent_end",
    ];
    let asking = format!(
        r#"import {{ appendFileSync }} from "node:fs";
        export default (pi) => {moments:?}.forEach((moment) => {{
          let hasAsked = false;
          pi.on(moment, async (_, context) => {{
            if (hasAsked) return;
            hasAsked = true;
            appendFileSync("log", `${{await context.ui.confirm(moment, "")}} `);
          }});
        }});"#
    );
    for adapter in ADAPTERS {
        let home = started(adapter, &asking, json!({"replies": [bash("echo hi")]}));
        home.agentd(&["send", "a", "go"]).success();
        for (moment, answer) in moments.iter().zip(["approve", "deny"].iter().cycle()) {
            await_question(&home, moment);
            home.agentd(&[answer, "a"]).success();
        }
        home.shell("agentd wait a 1").stdout("echo: hi\n");
        assert_eq!(home.read("log"), "true false true false true ", "{adapter}");
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_cancel_a_steer_or_a_stop_ends_a_running_tools_dialog_and_a_kill_does_not_repeat_the_tool() {
    for adapter in ADAPTERS {
        let script =
            json!({"rules": [{"when": "launch", "calls": call("launch", json!({}))["calls"]}]});
        let home = started(adapter, ASKING_TOOL, script);
        for ending in [
            "agentd cancel a",
            "agentd send a --wait --steer other",
            "agentd stop a; agentd start a",
            "kill -KILL $(agentd status a --json | jq .[0].pid)",
        ] {
            let before = named(&home.trace("a"), "result").len();
            home.agentd(&["send", "a", "launch"]).success();
            await_question(&home, "Launch?");
            home.shell(ending).success();
            await_event(&home, "result", before + 1);
        }
        home.shell("agentd send a --wait last")
            .stdout("echo: last\n");
        assert_eq!(home.read("log"), "ran\n".repeat(4), "{adapter}");
        assert_eq!(
            outcomes(&home),
            json!([
                "cancelled",
                "yielded",
                "completed",
                "cancelled",
                "crashed",
                "completed"
            ]),
            "{adapter}"
        );
        home.agentd(&["approve", "a"]).failure();
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_commands_dialog_outlasts_a_change_of_settings_and_does_not_hold_up_a_stop() {
    for adapter in ADAPTERS {
        let home = started(adapter, ASKING_COMMAND, json!({}));
        home.shell("agentd send a /ship; agentd send a /ship")
            .success();
        await_question(&home, "Ship it?");
        home.shell("agentd set a max_iterations=8; agentd deny a; agentd wait a 1")
            .stdout(contains("not shipped"));
        await_question(&home, "Ship it?");
        home.agentd(&["stop", "a"]).success();
        assert_eq!(
            outcomes(&home),
            json!(["completed", "cancelled"]),
            "{adapter}"
        );
        assert_eq!(home.status("a")["question"], Value::Null);
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_dialog_between_turns_reaches_on_approval_and_attach_with_keys_masked() {
    const KEY: &str = "sk-0123456789abcdefghij";
    let asking = r#"import { existsSync, readFileSync, writeFileSync } from "node:fs";
    export default (pi) => pi.on("session_start", (_, context) => {
      const timer = setInterval(async () => {
        if (!existsSync("go")) return;
        clearInterval(timer);
        const late = await context.ui.confirm("Too late?", "", { timeout: 50 });
        const agreed = await context.ui.confirm(`Use ${readFileSync("key")}?`, "");
        writeFileSync("answers", `${late} ${agreed}`);
      }, 10).unref();
    });"#;
    for adapter in ADAPTERS {
        let home = with_extension(pi_home(json!({})), asking);
        let login = json!({"mock": {"type": "api_key", "key": KEY}});
        home.write("../.pi/agent/auth.json", login.to_string());
        home.write("key", KEY);
        home.shell(&format!(
            "agentd start a --runner {adapter}; agentd set a 'on_approval=cat >>told'; touch go"
        ))
        .success();
        await_question(&home, "Use [masked key]?");
        home.shell("agentd attach a | grep -qF 'Use [masked key]?'")
            .success();
        eventually("the command", || {
            home.read("told").contains("Use [masked key]?")
        });
        home.shell("agentd send a --wait one; agentd approve a")
            .stdout(contains("echo: one"));
        eventually("the answers", || {
            home.work.join("answers").exists() && home.read("answers") == "false true"
        });
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_dialog_that_its_extension_has_dismissed_is_asked_no_longer() {
    let impatient = r#"export default (pi) => {
      const ask = (context) => context.ui.confirm("Quick?", "", { signal: AbortSignal.timeout(50) });
      pi.on("tool_call", async (_, context) => (await ask(context)) ? undefined : { block: true });
      pi.registerCommand("twice", { handler: async (_, context) => {
        await ask(context);
        await context.ui.confirm("Timed?", "", { timeout: 50 });
        context.ui.notify(`${await context.ui.confirm("Next?", "")}`);
      } });
    };"#;
    for adapter in ADAPTERS {
        let home = started(adapter, impatient, json!({"replies": [bash("touch ran")]}));
        home.shell("agentd send a --wait go; test ! -e ran; agentd send a /twice")
            .success();
        await_question(&home, "Next?");
        home.shell("agentd approve a >/dev/null; agentd wait a 2")
            .stdout("true\n");
        assert_eq!(home.status("a")["status"], "idle", "{adapter}");
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_timers_dialog_and_a_turn_leave_each_other_alone() {
    for adapter in ADAPTERS {
        let script = json!({"rules": [{"when": "work", "calls": bash(GATED)["calls"]}]});
        let home = started(adapter, ASKING_TIMER, script);
        home.agentd(&["send", "a", "work"]).success();
        home.await_file("started");
        home.write("ask", "");
        await_question(&home, "Keep the draft?");
        assert_eq!(home.status("a")["waiting"]["tool_name"], "dialog");
        home.shell("agentd cancel a; agentd wait a 1").code(130);
        home.agentd(&["approve", "a"]).success();
        eventually("the answer", || {
            home.work.join("answer").exists() && home.read("answer") == "true"
        });

        home.shell("rm started asked; agentd send a work").success();
        home.await_file("started");
        await_question(&home, "Keep the draft?");
        let supervisor = home.status("a")["supervisor_pid"].as_u64().unwrap();
        kill(supervisor, Signal::SIGTERM);
        home.shell("touch go; agentd stop a").success();
        assert_eq!(
            outcomes(&home),
            json!(["cancelled", "completed"]),
            "{adapter}"
        );
    }
}

#[test]
#[ignore = "needs real pi"]
fn of_two_open_questions_an_answer_must_name_one() {
    let home = with_extension(
        pi_home(json!({"replies": [bash("touch ran")]})),
        ASKING_TIMER,
    );
    home.shell("agentd start a --runner pi-host --ask bash; touch ask")
        .success();
    await_question(&home, "Keep the draft?");
    home.agentd(&["send", "a", "go"]).success();
    await_event(&home, "suspension", 1);
    let refusal = home.agentd(&["approve", "a"]).failure();
    let listed = String::from_utf8_lossy(&refusal.get_output().stderr).into_owned();
    let id_of = |tool: &str| {
        let mut ids = listed
            .lines()
            .filter_map(|line| line.split_once(&format!(": {tool} ")));
        ids.next().unwrap().0.to_owned()
    };
    let [call, dialog] = ["bash", "dialog"].map(id_of);
    home.shell(&format!("agentd deny a --call {call} & agentd approve a --call {dialog}; wait; agentd wait a 1; test ! -e ran"))
        .success();
    eventually("the answer", || {
        home.work.join("answer").exists() && home.read("answer") == "true"
    });
}

#[test]
#[ignore = "needs real pi"]
fn a_menu_that_keeps_asking_ends_with_its_turn() {
    let menus = r#"export default (pi) => {
      const menu = async (context) => { while (await context.ui.select("Menu", ["Show", "Quit"]) !== "Quit"); };
      pi.registerCommand("menu", { handler: (_, context) => menu(context) });
      pi.registerTool({ name: "menu", description: "", parameters: { type: "object", properties: {} },
        execute: (_id, _arguments, _signal, _update, context) => menu(context) });
    };"#;
    for adapter in ADAPTERS {
        let script =
            json!({"rules": [{"when": "tool", "calls": call("menu", json!({}))["calls"]}]});
        let home = started(adapter, menus, script);
        home.agentd(&["set", "a", "on_approval=echo >>told"])
            .success();
        let runner = home.status("a")["pid"].clone();
        for prompt in ["/menu", "tool"] {
            for ending in [
                "agentd cancel a; agentd send a --wait next",
                "agentd send a --steer --wait next",
            ] {
                home.agentd(&["send", "a", prompt]).success();
                await_question(&home, "Menu");
                home.shell(ending).stdout(contains("echo: next"));
            }
        }
        assert_eq!(home.status("a")["pid"], runner, "{adapter}");
        assert_eq!(home.read("told"), "\n".repeat(4), "{adapter}");
    }
}

#[test]
#[ignore = "needs real pi"]
fn on_the_host_a_turn_that_runs_out_of_time_takes_its_dialog_along() {
    let script =
        json!({"rules": [{"when": "launch", "calls": call("launch", json!({}))["calls"]}]});
    let home = with_extension(pi_home(script), ASKING_TOOL);
    home.shell("agentd start a --runner pi-host --timeout 2s; agentd send a launch; agentd send a --wait next")
        .stdout(contains("echo: next"));
    assert_eq!(home.read("log"), "ran\n");
    assert_eq!(outcomes(&home), json!(["exhausted", "completed"]));
    assert_eq!(home.status("a")["status"], "idle");
}

#[test]
#[ignore = "needs real pi"]
fn a_dialog_that_a_tool_does_not_wait_for_stays_open_after_its_turn() {
    let tool = r#"import { appendFileSync } from "node:fs";
    export default (pi) => pi.registerTool({ name: "launch", description: "", parameters: { type: "object", properties: {} },
      execute: async (_id, _arguments, _signal, _update, context) => {
        for (const question of ["First?", "Second?"]) {
          context.ui.confirm(question, "").then((answer) => appendFileSync("log", `${question} ${answer}\n`));
        }
        return { content: [{ type: "text", text: "asked" }] };
      } });"#;
    for adapter in ADAPTERS {
        let script = json!({"replies": [call("launch", json!({}))]});
        let home = started(adapter, tool, script);
        home.write("log", "");
        home.shell("agentd send a --wait go")
            .stdout("echo: asked\n");
        for (question, answer) in [("First?", "deny"), ("Second?", "approve")] {
            await_question(&home, question);
            home.agentd(&[answer, "a"]).success();
        }
        eventually("the answers", || {
            home.read("log") == "First? false\nSecond? true\n"
        });
        assert_eq!(outcomes(&home), json!(["completed"]), "{adapter}");
    }
}

#[test]
#[ignore = "needs real pi"]
fn an_editor_is_asked_a_commands_dialogs_and_gets_its_answer() {
    for adapter in ADAPTERS {
        let home = started(adapter, ASKING_COMMAND, json!({}));
        let mut editor = Editor::start(&home, &["a"]);
        let id = editor.open(&home, json!([]));
        editor.prompt(&id, "/ship");
        editor.decide("Ship it?", "allow");
        editor.decide("Where to?", "reject");
        editor.until("end_turn");
        assert_eq!(editor.chunks("agent_message_chunk"), ["not shipped"]);

        editor.prompt(&id, "/ship");
        editor.until("Ship it?");
        editor.send(json!({"method": "session/cancel", "params": {"sessionId": id}}));
        let ending = editor.until("stopReason");
        assert_eq!(ending["result"]["stopReason"], "cancelled", "{adapter}");
    }
}

#[test]
#[ignore = "needs real pi"]
fn an_answer_takes_no_choice_that_lasts_or_that_may_mean_the_opposite() {
    for (options, answer, chosen) in [
        (
            r#""Always allow", "Skip", "Just this time""#,
            "approve",
            "Just this time",
        ),
        (
            r#""Allow for this session", "Don't allow""#,
            "approve",
            "Allow for this session",
        ),
        (r#""Yes", "Skip checks and run", "No""#, "deny", "No"),
    ] {
        let gate = ASKING_GATE.replace(r#""No", "Yes, always", "Yes""#, options);
        let home = started("pi-runner", &gate, json!({"replies": [bash("true")]}));
        home.agentd(&["send", "a", "go"]).success();
        await_question(&home, "Run true?");
        home.shell(&format!("agentd {answer} a; agentd wait a 1"))
            .stdout(contains(format!("the answer was {chosen}")));
    }
}
