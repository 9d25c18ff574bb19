//! The `bash` tool.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn output_of(args: Value) -> String {
    let home = Home::replying(json!([call("bash", args)]));
    named(&home.converse(&[], &["go"]), "tool_result")[0]["output"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn results_have_their_exact_texts() {
    for (command, output) in [
        ("echo out; echo err >&2", "out\nerr\n"),
        ("true", "(no output)"),
        ("exit 2", "(no output)\n\nCommand exited with code 2"),
        ("echo a; kill -9 $$", "a\n\n\nCommand exited with code 137"),
        (
            r"printf '\xe6\x97'; sleep 0.02; printf '\xa5 \xff'",
            "日 \u{fffd}",
        ),
        (
            "grep SigBlk /proc/self/status",
            "SigBlk:\t0000000000000000\n",
        ),
        (&format!(": {}; echo long", "x".repeat(200_000)), "long\n"),
    ] {
        assert_eq!(output_of(json!({"command": command})), output);
    }
}

#[test]
fn a_command_has_no_stdin_no_terminal_and_no_editor() {
    let home = Home::replying(json!([bash(
        "cat; ps -o tty= -p $$; [ $(ps -o sid= -p $$) = $$ ] && echo $GIT_EDITOR $PAGER"
    )]));
    let events = home.converse(&[], &["go", &"not for cat ".repeat(2000)]);
    assert_eq!(
        column(&events, "tool_result", "output"),
        json!(["?\ntrue cat\n"])
    );
    assert_eq!(named(&events, "result").len(), 2);
}

#[test]
fn a_call_returns_with_its_shell_and_its_jobs_live_until_the_runner_dies() {
    let chatty = "sleep 1006 & (until [ -e go ]; do echo tick; sleep 0.001; done; echo tock; touch survived) & echo up";
    let home = Home::replying(json!([bash(chatty)]));
    let mut agent = home.session(&[]);
    assert_eq!(agent.ask("go")["outcome"], "completed");
    home.write("go", "");
    home.await_file("survived");
    assert!(home.processes().contains(&"sleep 1006 ".into()));
    agent.signal(Signal::SIGKILL);
    home.await_end_of("");
}

#[test]
fn a_timeout_kills_grandchildren_that_ignore_sigterm() {
    let command = "(trap '' TERM; sleep 1007 & wait) & wait";
    let home = Home::replying(json!([
        call("bash", json!({"command": command, "timeout": "0.2"})),
        bash("sleep 1007")
    ]));
    let mut agent = home.session(&["--bash-timeout", "0.1"]);
    assert_eq!(agent.ask("go")["outcome"], "completed");
    let outputs = column(&agent.seen, "tool_result", "output");
    assert_eq!(
        outputs,
        json!([
            "Command timed out after 0.2 seconds",
            "Command timed out after 0.1 seconds"
        ])
    );
    home.await_end_of("sleep 1007");
}

#[test]
fn a_flood_leaves_memory_flat_and_a_private_capped_file() {
    let home = Home::replying(json!([bash(
        "yes 日本語 | head -c 200000000; echo the end"
    )]));
    let mut agent = home.session(&["--deltas"]);
    agent.ask("go");
    assert!(memory_kb(agent.child.id(), "VmHWM") < 60_000);
    let output = named(&agent.seen, "tool_result")[0]["output"]
        .as_str()
        .unwrap();
    assert!(
        output.starts_with("日本語\n") && output.contains("the end\n") && output.len() < 52_000
    );
    let spill =
        std::fs::metadata(output.rsplit(' ').next().unwrap().trim_end_matches(']')).unwrap();
    assert!(spill.permissions().mode() & 0o777 == 0o600 && spill.len() <= 64 << 20);
}

#[test]
fn long_output_keeps_its_end() {
    assert!(
        output_of(json!({"command": "seq 3000"}))
            .contains("3000\n\n[Showing lines 1001-3000 of 3000. Full output: ")
    );
    let one_line = output_of(json!({"command": "printf '日%.0s' $(seq 30000); echo"}));
    assert!(one_line.starts_with('日') && one_line.contains("[Showing last 50.0KB of line 1."));
}

#[test]
fn a_job_that_hides_its_environment_and_leaves_its_group_still_ends_with_the_runner() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let job = "env -i timeout 1008 sh -c 'echo $$ >job; mv job pid; exec sleep 1008' &";
        let home = Home::replying(json!([bash(job), bash("true")]));
        let mut agent = home.session(&[]);
        agent.ask("go");
        home.await_file("pid");
        let command_line = format!("/proc/{}/cmdline", home.read("pid").trim());
        let is_running = || std::fs::read(&command_line).is_ok_and(|line| !line.is_empty());
        eventually("the job's start", is_running);
        agent.signal(signal);
        eventually("the job's end", || !is_running());
    }
}

#[test]
fn a_runner_keeps_no_zombie_and_replaces_a_sweeper_that_died() {
    let kill_sweeper = "kill -9 $(pgrep -P $PPID -x command-sweeper)";
    let home = Home::replying(
        json!([bash(kill_sweeper), bash("true"), {"text": "a"}, bash("sleep 1009 &")]),
    );
    let mut agent = home.session(&[]);
    agent.ask("go");
    assert_eq!(
        column(&agent.seen, "tool_result", "success"),
        json!([true, true])
    );
    let children = format!("ps -o comm= --ppid {}", agent.child.id());
    eventually("the tidying", || {
        home.shell(&children).text() == "command-sweeper\n"
    });
    agent.ask("go");
    agent.signal(Signal::SIGKILL);
    home.await_end_of("sleep 1009");
}

#[test]
fn commands_get_the_users_shell_prefix_and_variables() {
    let home = Home::replying(json!([bash("greet $WHO")]));
    home.write("wrapper", "#!/bin/sh\necho wrapped; exec bash -c \"$2\"\n");
    home.shell("chmod +x wrapper").success();
    let flags = [
        "--shell=wrapper",
        "--command-prefix=greet() { echo hello $1; }",
        "--command-env=WHO=a=b",
    ];
    let events = home.converse(&flags, &["go"]);
    assert_eq!(
        column(&events, "tool_result", "output"),
        json!(["wrapped\nhello a=b\n"])
    );
    home.agent(&["--command-env=WHO", "go"])
        .code(2)
        .stderr(contains("NAME=VALUE"));
    home.agent(&["--shell=absent", "go"])
        .code(2)
        .stderr(contains("no such file"));
}
