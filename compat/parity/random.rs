//! Scenarios made from a seed, to try mixtures that nobody thought of.

use fastrand::Rng;
use serde_json::{Value, json};

use super::scenario::Scenario;

const WORDS: [&str; 10] = [
    "alpha",
    "beta",
    "two words",
    "line\nbreak",
    "tab\t",
    "é",
    "日本",
    "😀",
    "\"quoted\"",
    "back\\slash",
];
const PATHS: [&str; 4] = ["a.txt", "b.txt", "sub/c.txt", "missing.txt"];

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

fn words(random: &mut Rng) -> String {
    (0..random.usize(1..6))
        .map(|_| pick(random, WORDS))
        .collect::<Vec<_>>()
        .join(" ")
}

fn reading_call(random: &mut Rng) -> Value {
    let path = pick(random, PATHS);
    match random.usize(..4) {
        0 => {
            json!({"name": "read", "args": {"path": path, "offset": random.usize(1..4), "limit": random.usize(1..4)}})
        }
        1 => json!({"name": "ls", "args": {"path": pick(random, [".", "sub", "absent"])}}),
        2 => {
            json!({"name": "grep", "args": {"pattern": pick(random, ["alpha", "a.b", "日"]), "path": path}})
        }
        _ => {
            json!({"name": "bash", "args": {"command": format!("wc -c <{path} 2>&1; exit {}", random.usize(..2))}})
        }
    }
}

/// A change comes alone, since calls run concurrently.
fn calls(random: &mut Rng) -> Value {
    let path = pick(random, [PATHS[0], PATHS[1], PATHS[2]]);
    match random.usize(..4) {
        0 => json!([{"name": "write", "args": {"path": path, "content": words(random)}}]),
        1 => {
            json!([{"name": "edit", "args": {"path": path, "edits": [{"oldText": pick(random, WORDS), "newText": format!("<{}>", random.u8(..))}]}}])
        }
        _ => (0..random.usize(1..4))
            .map(|_| reading_call(random))
            .collect(),
    }
}

pub fn scenario(seed: u64) -> Scenario {
    let random = &mut Rng::with_seed(seed);
    let mut replies = Vec::new();
    let mut steps = Vec::new();
    let mut expect = Vec::new();
    for turn in 0..random.usize(2..5) {
        for _ in 0..random.usize(..4) {
            replies.push(
                json!({"thinking": random.bool().then(|| words(random)), "calls": calls(random)}),
            );
        }
        let mut step = json!({"prompt": format!("{turn} {}", words(random))});
        let (reply, outcome) = match random.usize(..6) {
            0 => (json!({"status": 400, "sticks": true}), "failed"),
            1 => {
                (step["when"], step["do"]) = (json!("text"), json!(["abort"]));
                (json!({"text": "partial", "end": "hang"}), "cancelled")
            }
            _ => (json!({"text": words(random)}), "completed"),
        };
        replies.push(reply);
        expect.push(outcome);
        steps.push(step);
        steps.extend((random.usize(..4) == 0).then(|| json!({"do": ["restart"]})));
    }
    let files: Value = PATHS[..3]
        .iter()
        .map(|path| (*path, format!("{}\n{}\n", words(random), words(random))))
        .collect();
    let scenario = json!({
        "name": format!("random-{seed}"),
        "thinking": "low",
        "files": files,
        "model": {"replies": replies},
        "steps": steps,
        "expect": expect,
    });
    serde_json::from_value(scenario).expect("a generated scenario is well formed")
}
