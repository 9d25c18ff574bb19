//! The parity suite, and proof that it can fail.

use std::time::Duration;

use omni_agent::compat::parity::allowed::{self, Scope};

use crate::pi::*;
use crate::support::*;

pub fn parity(home: &Home, program: &str, args: &[&str]) -> assert_cmd::assert::Assert {
    let command = home.command(program, &[&["parity"], args].concat());
    assert_cmd::Command::from(command)
        .timeout(Duration::from_secs(3000))
        .assert()
}

#[test]
fn agent_and_the_shim_are_equivalent_in_every_scenario() {
    let random = rounds(20, 500).to_string();
    parity(
        &pi_home(json!({})),
        "agent-migrate",
        &["--no-pi", "--random", &random, "--keep", "kept"],
    )
    .success()
    .stdout(contains("0 differ, 0 not run"));
}

#[test]
#[ignore = "needs real pi"]
fn real_pi_differs_only_as_the_table_allows_and_no_row_is_stale() {
    parity(
        &pi_home(json!({})),
        "agent-migrate",
        &["--pi", &real(OLD), "--pi", &real(NEW)],
    )
    .success()
    .stdout(contains("pi 0.73.1, pi 1.11.0; 0 differ"));
}

#[test]
#[ignore = "needs real pi"]
fn an_unlisted_pi_is_judged_by_the_rows_of_the_nearest_release() {
    for scenario in [
        "demo",
        "abort-in-a-tool",
        "steer-during-a-tool",
        "resume-after-a-f",
    ] {
        let args = ["--pi", &real("0.65.2"), "--only", scenario, "--json"];
        let report = parity(&pi_home(json!({})), "agent-migrate", &args)
            .events()
            .remove(0);
        // In Messages, that release asks for tools' arguments in another way.
        assert_eq!(report["rows"][0]["api"], "chat");
        assert_eq!(
            report["rows"][0]["verdicts"][2]["status"], "same",
            "{report}"
        );
        assert!(
            report["borrowed_rows"][0]
                .as_str()
                .unwrap()
                .ends_with("rows of 0.73.1")
        );
    }
    assert_eq!(allowed::listed_release("1.12.3"), NEW);
}

#[test]
fn a_dropped_changed_or_reordered_event_is_caught_with_a_diff() {
    let home = pi_home(json!({}));
    home.shell("mkdir bin; for p in agent agentd agent-migrate; do cp $(command -v $p) bin; done")
        .success();
    for (sabotage, shown) in [
        (
            "/tool_call\"/{/infer_end/!d}",
            "-      \"tool_name\": \"bash\"",
        ),
        (
            "s/There are three/There are four/",
            "+          \"text\": \"There are four lines.\"",
        ),
        (
            "/agent_error/{h;d}; /\"outcome\":\"cancelled\"/G",
            "-      \"custom_type\": \"agent_error\"",
        ),
    ] {
        home.write(
            "shim",
            format!(
                "#!/bin/sh\n{} \"$@\" | sed -u '{sabotage}'\n",
                program(SHIM).display()
            ),
        );
        home.shell("install shim bin/pi-shim").success();
        parity(&home, "bin/agent-migrate", &["--no-pi", "--only", "demo"])
            .code(1)
            .stdout(contains("DIFFERS").and(contains(shown)));
    }
}

#[test]
fn a_path_that_cannot_run_is_never_reported_as_passed() {
    let report = parity(
        &pi_home(json!({})),
        "agent-migrate",
        &["--pi", "no-such-pi", "--only", "demo", "--json"],
    )
    .code(1)
    .events()
    .remove(0);
    assert_eq!(report["passed"], false);
    assert_eq!(report["rows"][0]["verdicts"][2]["status"], "not_run");
}

#[test]
fn a_row_that_nothing_needs_is_not_counted_as_used() {
    let result = |output: &str| json!({"events": [{"output": format!("Validation failed for tool \"read\":\n{output}")}]});
    assert_eq!(
        allowed::judge(result("a"), result("b"), allowed::rules(Scope::Pi(OLD))).used,
        ["validation"]
    );
    assert_eq!(
        allowed::judge(result("a"), result("a"), allowed::rules(Scope::Pi(OLD))).used,
        [""; 0]
    );
}

#[test]
fn users_can_add_scenarios_and_their_expectations_are_checked() {
    let home = pi_home(json!({}));
    let scenario =
        "\u{feff}- name: mine\r\n\r\n  steps: [{prompt: hi}]\r\n  expect: [completed]\r\n";
    home.write("mine.yaml", scenario);
    parity(&home, "agent-migrate", &["--no-pi", "mine.yaml"])
        .success()
        .stdout(contains("2 cases"));
    home.write("mine.yaml", scenario.replace("completed", "cancelled"));
    parity(&home, "agent-migrate", &["--no-pi", "mine.yaml"])
        .code(1)
        .stdout(contains("+    \"completed\""));
    home.write("mine.yaml", scenario.replace("steps", "stops"));
    parity(&home, "agent-migrate", &["--no-pi", "mine.yaml"])
        .code(2)
        .stderr(contains("line 3"));
}
