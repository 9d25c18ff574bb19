//! What one path did: its events, its whole requests and the files that it left.
//!
//! Only times, ids and scratch paths are normalised here. Any other difference needs a row in the table.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::request;
use super::sandbox::{MAX_OUTPUT, Sandbox};
use super::scenario::Scenario;
use crate::common::json::string;
use crate::common::text;
use crate::mock::received::Received;

/// `seen` holds a file's time of change.
const TIMES: [&str; 4] = ["timestamp", "duration_ms", "retry_at", "seen"];
/// The digests cover the scratch path, and what they stand for is compared in full.
const IDS: [&str; 3] = ["run_id", "digest", "binding"];
/// A longer text is compared by its hash, to keep a diff readable.
const LONGEST_TEXT: usize = 100_000;

/// One side of a comparison.
pub fn gather(scenario: &Scenario, sandbox: &Sandbox, mut events: Vec<Value>) -> Result<Value> {
    for event in &mut events {
        for place in ["", "/data", "/origin"] {
            if let Some(Value::Object(fields)) = event.pointer_mut(place) {
                fields.retain(|key, _| !is_incidental(key));
            }
        }
    }
    let mut side = json!({
        "api": sandbox.stage.api,
        "window": sandbox.stage.window,
        "max_output": MAX_OUTPUT,
        "events": events,
        "requests": requests(scenario, sandbox)?,
        "files": files_in(&sandbox.work())?,
        "saved_outputs": saved_outputs(sandbox)?,
    });
    normalise(&mut side, sandbox);
    Ok(side)
}

fn requests(scenario: &Scenario, sandbox: &Sandbox) -> Result<Vec<Value>> {
    let mut logged = sandbox.model.requests()?;
    // A request that is aborted as it is made may or may not arrive.
    let steps = scenario.steps.iter();
    let races = steps.filter(|step| step.when.is_none() && !step.r#do.is_empty());
    for prompt in races.filter_map(|step| step.prompt.as_ref()?.bytes().ok()) {
        logged.retain(|request| {
            let last = Received::read(&request["body"]).messages.pop();
            last.is_none_or(|last| last.text.as_bytes() != prompt)
        });
    }
    let whole = |sent: &Value| request::whole(string(&sent["url"]), sent);
    Ok(logged.iter().map(whole).collect())
}

fn files_in(folder: &Path) -> Result<Value> {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false).sort_by_file_path(Ord::cmp);
    let mut files = json!({});
    for entry in walk.build() {
        let path = entry?.into_path();
        if path.is_file() {
            let name = path.strip_prefix(folder)?.display().to_string();
            files[name] = std::fs::read(&path)?.escape_ascii().to_string().into();
        }
    }
    Ok(files)
}

/// The whole of each output that was too long to show. Their names are random.
fn saved_outputs(sandbox: &Sandbox) -> Result<Vec<String>> {
    let mut outputs = Vec::new();
    for entry in std::fs::read_dir(sandbox.root.join("tmp"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|ending| ending == "log") {
            outputs.push(in_short(&text::decode(std::fs::read(path)?)));
        }
    }
    outputs.sort();
    Ok(outputs)
}

/// `settings` is how each path spelt its set-up. What came of that is compared.
fn is_incidental(key: &str) -> bool {
    TIMES.contains(&key) || IDS.contains(&key) || key == "settings"
}

fn in_short(text: &str) -> String {
    let hash = xxh3_64(text.as_bytes());
    let start = text::head(text, 80);
    format!("{start}… {} bytes, hash {hash:x}", text.len())
}

fn normalise(value: &mut Value, sandbox: &Sandbox) {
    match value {
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|value| normalise(value, sandbox)),
        Value::Array(items) => items.iter_mut().for_each(|value| normalise(value, sandbox)),
        Value::String(text) if text.len() > LONGEST_TEXT => *text = in_short(text),
        // The source of a setting that the shim has passed on.
        Value::String(text) if text.starts_with("/proc/") && text.contains("/fd/") => {
            *text = "flag".into();
        }
        Value::String(text) => {
            *text = text
                .replace(&*sandbox.root.to_string_lossy(), "<scratch>")
                .replace(&sandbox.model.base_url, "<model>");
            if let Some((before, file)) = text.rsplit_once("<scratch>/tmp/")
                && let Some((_, after)) = file.split_once(".log")
            {
                *text = format!("{before}<saved output>{after}");
            }
        }
        _ => {}
    }
}
