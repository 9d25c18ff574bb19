//! What a provider refuses fails alone, and leaves the history usable.

use crate::support::*;

fn filtering(mut script: Value, status: u16) -> Home {
    script["refuses"] = json!([{"when": "forbidden", "status": status, "error": "content filter"}]);
    Home::new(script)
}

fn outcomes(events: &[Value]) -> Value {
    column(events, "result", "outcome")
}

#[test]
fn a_refused_prompt_fails_alone_also_after_a_restart() {
    for provider in PROVIDERS {
        let home = filtering(json!({}), 400);
        let flags = ["--provider", provider, "--run-id=r"];
        let events = home.converse(&flags, &["one", "forbidden", "two", "forbidden"]);
        assert_eq!(
            outcomes(&events),
            json!(["completed", "failed", "completed", "failed"])
        );
        home.converse(&flags, &["three"]);
        assert_eq!(
            texts(&home.last_received()),
            ["one", "echo: one", "two", "echo: two", "three"]
        );
    }
}

#[test]
fn a_refused_tool_result_gives_way_to_a_note() {
    let home = filtering(json!({"replies": [bash("echo forb''idden")]}), 400);
    assert_eq!(
        outcomes(&home.converse(&[], &["look", "next"])),
        json!(["failed", "completed"])
    );
    let received = home.last_received();
    assert!(texts(&received)[0] == "look" && texts(&received)[2].contains("provider refused"));
}

#[test]
fn what_a_cancelled_turn_left_goes_only_if_that_helps() {
    let mut script = json!({"rules": [{"when": "hold", "end": "hang"}]});
    script["refuses"] = json!([{"when": "forbidden", "status": 400}]);
    let home = Home::new(script);
    let mut agent = home.session(&["--run-id=r"]);
    agent.prompt("hold");
    agent.until("infer_start");
    agent.signal(Signal::SIGINT);
    agent.until("result");
    assert_eq!(agent.ask("forbidden")["outcome"], "failed");
    assert_eq!(agent.ask("fine")["outcome"], "completed");
    assert_eq!(texts(&home.last_received()), ["hold", "fine"]);
    agent.close();

    // This prompt meets an outage, and so stays.
    let closed = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let url = format!("--base-url=http://{closed}/v1");
    home.agent(&["--run-id=r", "--retries=0", &url, "forbidden"])
        .code(1);
    home.converse(&["--run-id=r"], &["innocent", "again"]);
    assert_eq!(
        texts(&home.last_received())[3..],
        ["innocent", "echo: innocent", "again"]
    );
}

#[test]
fn a_reply_in_which_the_model_refuses_goes_with_its_prompt() {
    let chunk =
        json!({"choices": [{"delta": {"content": "No."}, "finish_reason": "content_filter"}]});
    let home = Home::replying(json!([{"raw": format!("data: {chunk}\n\n")}]));
    assert_eq!(
        outcomes(&home.converse(&[], &["bad", "good"])),
        json!(["failed", "completed"])
    );
    assert_eq!(texts(&home.last_received()), ["good"]);
}

#[test]
fn refusals_park_no_agent_even_if_they_look_like_an_outage() {
    for status in [400, 403, 500, 502] {
        let home = filtering(json!({}), status);
        home.shell(
            "agentd start a --retries 0 --retry-delay 0
             agentd send a forbidden; agentd send a --wait hello",
        )
        .stdout("1\necho: hello\n");
        home.agentd(&["wait", "a", "1"])
            .code(1)
            .stderr(contains("content filter"));
    }
    let home = filtering(json!({}), 400);
    home.shell("agentd start a; for n in 1 2 3 4; do agentd send a forbidden; done; agentd send a --wait hi")
        .success();
}
