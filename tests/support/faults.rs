//! Makings of the seeded tests.

use std::time::Duration;

use super::{Home, Signal, Value, bash, eventually, json, kill, memory_kb, named};

/// How often a seeded test goes round: `short` times, or `long` times under `scripts/soak`.
pub fn rounds(short: usize, long: usize) -> usize {
    if std::env::var_os("SOAK").is_some() {
        long
    } else {
        short
    }
}

/// Lengths at which to cut a file: all around its line ends, and between them some, or under `scripts/soak` all.
pub fn cuts(whole: &[u8]) -> impl Iterator<Item = usize> {
    let near_line_end = |cut: usize| {
        whole[cut.saturating_sub(1)..]
            .iter()
            .take(2)
            .any(|byte| *byte == b'\n')
    };
    (0..=whole.len()).filter(move |cut| near_line_end(*cut) || cut % rounds(211, 1) == 0)
}

/// A model that answers `work` with a command that writes its request's number to the file `ran`.
pub fn counting_model() -> Value {
    json!({"rules": [{"when": "work", "calls": bash("echo {request} >>ran")["calls"]}], "default": {"text": "ok"}})
}

/// This chooses a moment to strike. No check depends on it.
pub fn pause(random: &mut fastrand::Rng, most_millis: u64) {
    std::thread::sleep(Duration::from_micros(random.u64(..most_millis * 1000)));
}

/// Kills the runner or the supervisor that this status of the agent `a` names, and waits until that shows.
pub fn kill_either(home: &Home, status: &Value, random: &mut fastrand::Rng) {
    let victim = if random.bool() {
        "pid"
    } else {
        "supervisor_pid"
    };
    kill(status[victim].as_u64().unwrap(), Signal::SIGKILL);
    eventually("the death", || {
        let now = home.status("a");
        now[victim] != status[victim] && now["pid"].is_u64() == (victim == "pid")
    });
}

pub fn assert_each_turn_has_one_result(trace: &[Value]) {
    let turns = |name| -> Vec<&Value> {
        named(trace, name)
            .iter()
            .map(|event| &event["turn"])
            .collect()
    };
    assert_eq!(turns("agent_start"), turns("result"));
    let results = named(trace, "result");
    let failed = results.iter().find(|result| result["outcome"] == "failed");
    assert_eq!(failed, None);
}

pub fn assert_no_tool_ran_twice(home: &Home) {
    let ran = home.read("ran");
    assert_eq!(
        ran.lines().collect::<std::collections::HashSet<_>>().len(),
        ran.lines().count()
    );
}

/// Replies of every shape, well formed or not.
pub fn random_replies(random: &mut fastrand::Rng) -> Value {
    let mut call = || {
        let (name, args) = [
            ("ls", json!({})),
            ("bash", json!({"command": "seq 500"})),
            ("read", json!("{\"pa")),
            ("no such", json!({})),
        ][random.usize(..4)]
        .clone();
        json!({"id": (["same", "", "a|b:c", "other"][random.usize(..4)]), "name": name, "args": args})
    };
    let calls: Vec<Value> = (0..60).map(|_| call()).collect();
    let reply = |calls: &[Value]| {
        let end = ["stop", "stop", "stop", "stop", "stop", "length", "cut"][random.usize(..7)];
        json!({"thinking": random.bool().then_some("hm"), "text": ([None, Some(" "), Some("é😀")][random.usize(..3)]), "calls": calls[..random.usize(..4)], "end": end})
    };
    calls.chunks(3).map(reply).collect()
}

/// Waits until a process that has work waiting has stopped doing it.
pub fn await_sleep(pid: u32) {
    let switches =
        || memory_kb(pid, "voluntary_ctxt_switches") + memory_kb(pid, "nonvoluntary_ctxt_switches");
    eventually("back pressure", || {
        let before = switches();
        std::thread::sleep(Duration::from_millis(200));
        switches() == before
            && std::fs::read_to_string(format!("/proc/{pid}/stat"))
                .unwrap()
                .contains(") S ")
    });
}
