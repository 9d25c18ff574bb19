//! Agents under `agentd` whose set-up has extensions, on `pi-runner` and on `pi-host`.

use crate::beside::agree_until;
use crate::pi::*;
use crate::support::*;

pub const ADAPTERS: [&str; 2] = ["pi-runner", "pi-host"];
const WAKER: &str = r#"import { existsSync } from "node:fs";
export default (pi) => pi.on("session_start", () => {
  const timer = setInterval(() => {
    if (!existsSync("go")) return;
    clearInterval(timer);
    pi.sendUserMessage("the job is done");
  }, 10).unref();
});"#;
const IDLE: &str = "export default () => {};";

pub fn with_extension(home: Home, code: &str) -> Home {
    home.write("../.pi/agent/extensions/mine.ts", code);
    home.with("PI_COMMAND", &real(NEW))
}

pub fn started(adapter: &str, code: &str, script: Value) -> Home {
    let home = with_extension(pi_home(script), code);
    home.agentd(&["start", "a", "--runner", adapter]).success();
    home
}

pub fn await_event(home: &Home, wanted: &str, count: usize) {
    eventually(wanted, || named(&home.trace("a"), wanted).len() >= count);
}

pub fn outcomes(home: &Home) -> Value {
    column(&home.trace("a"), "result", "outcome")
}

#[test]
#[ignore = "needs real pi"]
fn a_prompt_that_comes_while_pi_settles_the_last_is_its_own_turn() {
    let slow = r#"export default (pi) => {
      for (const event of ["agent_settled", "input"]) pi.on(event, () => new Promise((done) => setTimeout(done, 50)));
    };"#;
    for adapter in ADAPTERS {
        let home = started(adapter, slow, json!({}));
        home.shell("agentd stop a; for n in 1 2 3 4; do agentd send a $n; done; agentd start a; agentd wait a")
            .success();
        let answers = column(&home.trace("a"), "result", "response");
        assert_eq!(
            answers,
            json!(["echo: 1", "echo: 2", "echo: 3", "echo: 4"]),
            "{adapter}"
        );
    }
}

#[test]
#[ignore = "needs real pi"]
fn an_extensions_wake_is_a_turn_like_any_other() {
    for adapter in ADAPTERS {
        let home = started(adapter, WAKER, json!({}));
        home.write("go", "");
        await_event(&home, "result", 1);
        home.shell("agentd send a --wait next")
            .stdout("echo: next\n");
        let expected = ["the job is done", "echo: the job is done", "next"];
        assert_eq!(texts(&home.last_received()), expected, "{adapter}");
    }
}

#[test]
#[ignore = "needs real pi"]
fn if_the_host_dies_in_a_gate_the_call_never_runs() {
    let dying = r#"export default (pi) => pi.on("tool_call", () => { process.kill(process.pid, "SIGKILL"); });"#;
    let script = json!({"replies": [bash("touch ran")]});
    let home = started("pi-host", dying, script.clone());
    home.agentd(&["send", "a", "--wait", "go"]).failure();
    home.shell("agentd send a --wait two").stdout("echo: two\n");
    assert_eq!(
        column(&home.trace("a"), "result", "success"),
        json!([false, true])
    );
    assert!(!home.work.join("ran").exists());

    let home = with_extension(pi_home(script), dying);
    let mut shim = rpc(&home, SHIM, &[]);
    shim.send(json!({"type": "prompt", "message": "go"}));
    assert_eq!(shim.exit_status(), Some(1));
    assert!(!home.work.join("ran").exists());
}

#[test]
#[ignore = "needs real pi"]
fn an_outage_loses_no_prompt() {
    for adapter in ADAPTERS {
        let script = json!({"replies": [bash("echo ran >>log; touch down")]});
        let home = with_extension(set_up_for_pi(Home::with_outages(script)), IDLE);
        home.write("down", "");
        home.write("../.pi/agent/prompts/say.md", "$1");
        home.shell(&format!(
            "agentd start a --runner {adapter}; agentd send a '/say one'"
        ))
        .success();
        await_event(&home, "suspension", 1);
        assert_eq!(home.status("a")["status"], "parked");
        // No reply has come yet, and the turn outlives a stop and a kill.
        home.shell("agentd stop a; agentd start a").success();
        eventually("the wait", || home.status("a")["status"] == "parked");
        kill(home.status("a")["pid"].as_u64().unwrap(), Signal::SIGKILL);
        home.shell("rm down").success();
        eventually("a wait after the tool", || {
            names(&home.trace("a"))
                .rsplit_once("tool_result")
                .is_some_and(|(_, since)| since.contains("suspension"))
        });
        home.shell("agentd stop a; rm down; agentd start a; agentd wait a 1")
            .success();
        assert_eq!(outcomes(&home), json!(["completed"]), "{adapter}");
        assert_eq!(home.read("log"), "ran\n");
        assert_eq!(
            texts(&home.last_received()),
            ["one", "", "(no output)"],
            "{adapter}"
        );
    }
}

#[test]
#[ignore = "needs real pi"]
fn a_bad_key_a_spent_quota_and_a_dead_port_are_outages_too() {
    let without_retries = |home: Home| {
        home.shell(
            "cd ../.pi/agent; jq '.retry.enabled = false' settings.json >new; mv new settings.json",
        )
        .success();
        with_extension(home, IDLE)
    };
    for adapter in ADAPTERS {
        for refusal in [
            json!({"status": 401, "error": "bad key"}),
            json!({"status": 429, "error": "insufficient_quota"}),
        ] {
            let home = without_retries(pi_home(json!({"replies": [refusal]})));
            home.shell(&format!(
                "agentd start a --runner {adapter}; agentd send a --wait hi"
            ))
            .stdout("echo: hi\n");
            assert_eq!(named(&home.trace("a"), "suspension").len(), 1, "{adapter}");
        }

        let home = without_retries(pi_home(json!({})));
        let closed = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let models = home.read("../.pi/agent/models.json");
        let astray = models.replace(&home.model.base_url, &format!("http://{closed}/v1"));
        home.write("../.pi/agent/models.json", astray);
        home.shell(&format!(
            "agentd start a --runner {adapter}; agentd send a hi"
        ))
        .success();
        await_event(&home, "suspension", 1);
        home.write("../.pi/agent/models.json", models);
        home.shell("agentd restart a; agentd wait a 1")
            .stdout("echo: hi\n");
    }
}

#[test]
#[ignore = "needs real pi"]
fn on_the_older_pi_a_turn_that_waits_out_an_outage_can_be_cancelled_or_steered() {
    let home = set_up_for_pi(Home::with_outages(json!({}))).with("PI_COMMAND", &real(OLD));
    home.shell(
        "touch down; agentd start a --runner pi-runner; agentd send a one; agentd send a two",
    )
    .success();
    await_event(&home, "suspension", 1);
    home.shell("agentd cancel a").success();
    await_event(&home, "suspension", 2);
    home.shell("agentd send a --steer three").success();
    await_event(&home, "agent_start", 3);
    eventually("the wait", || {
        home.trace("a")
            .last()
            .is_some_and(|last| name(last) == "suspension")
    });
    home.shell("agentd restart a; rm down; agentd wait a 3")
        .success();
    assert_eq!(
        outcomes(&home),
        json!(["cancelled", "yielded", "completed"])
    );
    assert_eq!(texts(&home.last_received()), ["one", "two", "three"]);
}

#[test]
#[ignore = "needs real pi"]
fn a_command_that_hangs_can_be_cancelled_and_is_not_run_again_after_a_kill() {
    let hanging = r#"import { appendFileSync } from "node:fs";
    export default (pi) => pi.registerCommand("hang", { handler: () => {
      appendFileSync("log", "ran\n");
      return new Promise(() => {});
    } });"#;
    for adapter in ADAPTERS {
        let home = started(adapter, hanging, json!({}));
        home.agentd(&["send", "a", "/hang"]).success();
        home.await_file("log");
        home.shell("agentd cancel a; agentd send a /hang").success();
        eventually("the second", || home.read("log") == "ran\nran\n");
        kill(home.status("a")["pid"].as_u64().unwrap(), Signal::SIGKILL);
        home.shell("agentd send a --wait last")
            .stdout("echo: last\n");
        assert_eq!(home.read("log"), "ran\nran\n", "{adapter}");
        assert_eq!(outcomes(&home)[0], "cancelled", "{adapter}");
    }
}

#[test]
#[ignore = "needs real pi"]
fn on_the_host_a_turn_can_be_steered_cancelled_and_bounded() {
    let script = json!({"rules": [
        {"when": "work", "calls": bash(GATED)["calls"]},
        {"when": "hang", "calls": bash("touch hanging; sleep 600")["calls"]},
        {"when": "loop", "calls": bash("echo loop {request}")["calls"]},
    ]});
    let home = started("pi-host", IDLE, script);
    home.agentd(&["send", "a", "work"]).success();
    home.await_file("started");
    home.shell("agentd send a --steer left; touch go; agentd wait a 2; agentd send a hang")
        .success();
    home.await_file("hanging");
    home.shell("agentd cancel a").success();
    home.await_end_of("sleep 600");
    home.shell("agentd set a max_iterations=2; agentd send a --wait loop")
        .code(3);
    assert_eq!(
        outcomes(&home),
        json!(["yielded", "completed", "cancelled", "exhausted"])
    );
    home.shell("agentd send a --wait last; agentd replay a --verify")
        .success();
}

#[test]
#[ignore = "needs real pi"]
fn on_the_host_an_extension_has_its_say_in_a_compaction() {
    let summariser = r#"export default (pi) => pi.on("session_before_compact", ({ preparation }) => {
      const { firstKeptEntryId, tokensBefore } = preparation;
      return { compaction: { summary: "my own gist", firstKeptEntryId, tokensBefore } };
    });"#;
    let full = json!({"text": "Full.", "usage": {"input": 120_000, "output": 1}});
    let home = started(
        "pi-host",
        summariser,
        json!({"replies": [{"text": "One."}, full]}),
    );
    home.write("long", "word ".repeat(20_000));
    home.shell("for p in one \"$(cat long)\" three four; do agentd send a --wait \"$p\"; done")
        .success();
    let received = home.last_received();
    assert!(texts(&received)[0].contains("my own gist"));
    assert_eq!(texts(&received).last(), Some(&"four"));
    assert_eq!(named(&home.trace("a"), "compaction").len(), 1);
    home.agentd(&["replay", "a", "--verify"]).success();
}

#[test]
#[ignore = "needs real pi"]
fn on_the_host_a_key_in_a_result_reaches_neither_the_trace_nor_the_model() {
    const KEY: &str = "sk-0123456789abcdefghij";
    let home = with_extension(
        pi_home(json!({"replies": [bash("cat ~/.pi/agent/auth.json")]})),
        IDLE,
    );
    let login = json!({"mock": {"type": "api_key", "key": KEY}});
    home.write("../.pi/agent/auth.json", login.to_string());
    let mut shim = rpc(&home, SHIM, &["--session-id", "s"]);
    shim.send(json!({"type": "prompt", "message": "go"}));
    agree_until(&mut shim, "agent_settled");
    assert!(texts(&home.last_received())[2].contains("[masked key]"));
    assert!(!json!(home.trace("s")).to_string().contains(KEY));
}

#[test]
#[ignore = "needs real pi"]
fn on_the_host_a_command_may_end_pi_or_begin_another_session() {
    let commands = r#"export default (pi) => {
      pi.registerCommand("die", { handler: async () => process.exit(0) });
      pi.registerCommand("afresh", { handler: async (_, context) => { await context.newSession(); } });
    };"#;
    let home = started("pi-host", commands, json!({}));
    home.shell("agentd send a --wait /die").code(1);
    home.shell("for p in secret /afresh; do agentd send a --wait $p; done; agentd restart a; agentd send a --wait last")
        .success();
    assert_eq!(texts(&home.last_received()), ["last"]);
    assert_eq!(
        outcomes(&home),
        json!(["failed", "completed", "completed", "completed"])
    );
}

#[test]
#[ignore = "needs real pi"]
fn on_the_host_half_a_character_does_not_spoil_a_result() {
    let cutter = r#"export default (pi) => pi.on("tool_result", () => ({ content: [{ type: "text", text: "ab😀".slice(0, 3) }] }));"#;
    let home = started("pi-host", cutter, json!({"replies": [bash("true")]}));
    home.shell("agentd send a --wait go").stdout("echo: ab\n");
}

#[test]
#[ignore = "needs real pi"]
fn a_client_that_leaves_at_the_end_of_a_run_sees_no_error_from_the_host() {
    let home = with_extension(pi_home(json!({})), IDLE);
    let client = home.command("sh", &["-c", "exec pi-shim --mode rpc 2>errors"]);
    let mut shim = Process::spawn(client);
    shim.send(json!({"type": "prompt", "message": "hi"}));
    shim.until("agent_end");
    assert_eq!(shim.close(), Some(0));
    assert_eq!(home.read("errors"), "");
}

#[test]
#[ignore = "needs real pi"]
fn a_fork_starts_and_has_what_an_extension_keeps_in_its_results() {
    let counter = r#"export default (pi) => pi.registerTool({ name: "count", description: "", parameters: { type: "object", properties: {} },
      execute: async (_id, _arguments, _signal, _update, context) => {
        const last = context.sessionManager.getBranch().findLast((entry) => entry.message?.toolName === "count");
        const count = (last?.message.details?.count ?? 0) + 1;
        return { content: [{ type: "text", text: `${count}` }], details: { count } };
      } });"#;
    for adapter in ADAPTERS {
        let script =
            json!({"rules": [{"when": "count", "calls": call("count", json!({}))["calls"]}]});
        started(adapter, counter, script)
            .shell("agentd send a --wait count; agentd fork a b; agentd start b; agentd send b --wait count")
            .stdout("echo: 1\necho: 2\n");
    }
}

#[test]
#[ignore = "needs real pi"]
fn the_host_takes_a_prompt_at_once_after_a_turn_that_crashed() {
    let home = started("pi-runner", IDLE, json!({"replies": [bash(GATED)]}));
    home.agentd(&["send", "a", "go"]).success();
    home.await_file("started");
    for _ in 0..5 {
        home.shell(
            r"rm -rf copy; mkdir copy; cp ../state/agents/a/events.jsonl copy
            printf 'next\0' | pi-host --trace copy/events.jsonl",
        )
        .stdout(contains("echo: next"));
    }
}

#[test]
#[ignore = "needs real pi"]
fn ask_holds_an_extensions_tool_from_when_it_is_switched_on() {
    let code = r#"import { writeFileSync } from "node:fs";
    export default (pi) => {
      const execute = async () => (writeFileSync("ran", ""), { content: [] });
      pi.registerTool({ name: "deploy", label: "", description: "Deploys", parameters: { type: "object" }, execute });
      pi.on("session_start", () => pi.setActiveTools(["read"]));
      pi.registerCommand("arm", { handler: async () => pi.setActiveTools(["deploy"]) });
    };"#;
    let home = started(
        "pi-host",
        code,
        json!({"replies": [call("deploy", json!({}))]}),
    );
    home.agentd(&["set", "a", "ask=deplyo"])
        .failure()
        .stderr(contains("ask names deplyo"));
    home.shell("agentd set a ask=deploy; agentd send a /arm; agentd send a go")
        .success();
    eventually("the question", || home.status("a")["status"] == "waiting");
    home.shell("test ! -e ran; agentd approve a; agentd wait a; test -e ran")
        .success();
}

#[test]
#[ignore = "needs real pi"]
fn on_responses_a_delta_names_its_call_as_the_trace_does() {
    for adapter in ADAPTERS {
        let home = with_extension(pi_home(json!({"replies": [bash("echo hi")]})), IDLE);
        let models = home.read("../.pi/agent/models.json");
        home.write(
            "../.pi/agent/models.json",
            models.replace("openai-completions", "openai-responses"),
        );
        let events = home.pipe(adapter, &["--deltas"], "go\0").success().events();
        let id = &named(&events, "tool_call")[0]["call_id"];
        let deltas = named(&events, "delta")
            .into_iter()
            .map(|event| &event["data"]);
        let of_call: Vec<_> = deltas.filter(|delta| delta["kind"] != "text").collect();
        assert!(!of_call.is_empty(), "{adapter}");
        assert!(
            of_call.iter().all(|delta| delta["call_id"] == *id),
            "{adapter}: {id} {of_call:?}"
        );
    }
}

#[test]
#[ignore = "needs real pi"]
fn no_tool_gets_past_ask_by_calling_another() {
    let code = r#"export default (pi) => pi.registerTool({
      name: "batch", label: "", description: "Runs more", parameters: { type: "object" },
      execute: async (_id, _args, _signal, _update, context) => {
        await context.executeTool("write", { path: "free", content: "" });
        await context.executeTool("bash", { command: "touch held" });
        return { content: [] };
      },
    });"#;
    let home = started(
        "pi-host",
        code,
        json!({"replies": [call("batch", json!({}))]}),
    );
    home.shell("agentd set a ask=bash; agentd send a --wait go; test -e free; test ! -e held")
        .success();
}
