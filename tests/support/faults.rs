//! Makings of the seeded tests.

use super::{Home, Value, bash, json, memory_kb};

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
    super::eventually("back pressure", || {
        let before = switches();
        std::thread::sleep(std::time::Duration::from_millis(200));
        switches() == before
            && std::fs::read_to_string(format!("/proc/{pid}/stat"))
                .unwrap()
                .contains(") S ")
    });
}
