//! Under caps on memory, processes and descriptors, work fails with an error and nothing aborts.

use crate::support::*;

const MEMORY_CAP: &str = "ulimit -d 300000";

#[test]
fn a_huge_line_and_a_huge_file_are_named_and_the_turn_goes_on() {
    let home = Home::replying(json!([{"calls": [
        {"name": "grep", "args": {"pattern": "needle"}},
        {"name": "edit", "args": {"path": "huge", "oldText": "a", "newText": "b"}},
        {"name": "read", "args": {"path": "huge"}},
    ]}]));
    let make = "echo needle >small; head -c 300000000 /dev/zero | tr '\\0' x >huge";
    let events = home
        .shell(&format!(
            "{make}; {MEMORY_CAP}; agent --tools all --json go"
        ))
        .success()
        .events();
    let outputs = column(&events, "tool_result", "output");
    let expected =
        "small:1: needle\n\n[Not fully searched, as unreadable or with a line over 16.0MB: huge]";
    assert_eq!(outputs[0], expected);
    assert!(outputs[1].as_str().unwrap().contains("too little memory"));
    assert!(outputs[2].as_str().unwrap().contains("exceeds 50.0KB"));
}

#[test]
fn a_huge_script_or_prompt_is_refused() {
    let home = Home::new(json!({}));
    home.shell(&format!(
        "yes | head -c 130000000 >s.md; {MEMORY_CAP}; agent s.md"
    ))
    .code(2)
    .stderr(contains("s.md is over the limit of 16 MiB"));
    home.shell(&format!("{MEMORY_CAP}; head -c 60000000 s.md | agent hi"))
        .code(2)
        .stderr(contains("too little memory"));
    home.shell(&format!(
        "{MEMORY_CAP}; (head -c 60000000 s.md; printf '\\0next') | agent --text"
    ))
    .code(1)
    .stdout("echo: next\n");
}

fn every_tool() -> Value {
    json!({"calls": [
        {"name": "grep", "args": {"pattern": "a"}},
        {"name": "find", "args": {"pattern": "*"}},
        {"name": "ls"},
        {"name": "write", "args": {"path": "f", "content": "a"}},
        {"name": "bash", "args": {"command": "echo hi"}},
    ]})
}

/// The exit statuses of `agent` under each cap, after checking that none is that of an abort.
fn statuses_under(caps: impl Iterator<Item = String>) -> Vec<i32> {
    let home = Home::new(json!({"rules": [{"when": "go", "calls": every_tool()["calls"]}]}));
    home.shell("cp $(command -v agent) ..; chmod a+rx .. ../agent; chmod a+rwx .")
        .success();
    // A name, unlike an address, needs a thread to look it up.
    let url = home.model.base_url.replace("127.0.0.1", "localhost");
    let flags = format!("--base-url {url} --no-trace --tools all --retries 0");
    caps.map(|cap| {
        let ran = home.shell(&format!("exec {cap} ../agent {flags} go"));
        let status = ran.get_output().status.code().filter(|status| *status <= 2);
        let status = status.unwrap_or_else(|| panic!("{cap}: {:?}", ran.get_output()));
        ran.stderr(contains("panicked").not());
        status
    })
    .collect()
}

#[test]
fn no_cap_on_processes_causes_an_abort() {
    // The cap counts all that a user runs, and does not bind root. In a new namespace, it counts
    // from zero.
    let as_user = if nix::unistd::geteuid().is_root() {
        "setpriv --reuid 61234 --regid 61234 --clear-groups"
    } else {
        "unshare --user"
    };
    let statuses = statuses_under((1..=22).map(|most| format!("{as_user} prlimit --nproc={most}")));
    assert_eq!(statuses.first(), Some(&1));
    assert_eq!(statuses.last(), Some(&0));
}

#[test]
fn no_cap_on_descriptors_causes_an_abort() {
    let statuses = statuses_under((5..=30).map(|most| format!("prlimit --nofile={most}")));
    assert_ne!(statuses.first(), Some(&0));
    assert_eq!(statuses.last(), Some(&0));
}
