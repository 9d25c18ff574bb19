//! What one path did: its events, its requests and the files that it left.
//!
//! Only times, ids and scratch paths are normalised here. Any other difference needs a row in the table.

use anyhow::Result;
use serde_json::{Value, json};

use super::sandbox::Sandbox;
use super::scenario::Scenario;
use crate::common::text;
use crate::mock::received::Received;
use crate::trace::Api;

/// `seen` holds a file's time of change.
const TIMES: [&str; 4] = ["timestamp", "duration_ms", "retry_at", "seen"];
/// The digests cover the scratch path, and what they stand for is compared in full.
const IDS: [&str; 4] = ["run_id", "digest", "binding", "prompt_cache_key"];
/// A longer text is compared by its hash, to keep a diff readable.
const LONGEST_TEXT: usize = 100_000;

pub struct Observed {
    api: Api,
    pub events: Vec<Value>,
    bodies: Vec<Value>,
    files: Value,
}

impl Observed {
    pub fn gather(scenario: &Scenario, sandbox: &Sandbox, mut events: Vec<Value>) -> Result<Self> {
        let mut bodies: Vec<Value> = sandbox
            .model
            .requests()?
            .into_iter()
            .map(|mut request| request["body"].take())
            .collect();
        // A request that is aborted as it is made may or may not arrive.
        let races = scenario
            .steps
            .iter()
            .filter(|step| step.when.is_none() && !step.r#do.is_empty());
        for prompt in races.filter_map(|step| step.prompt.as_ref()?.bytes().ok()) {
            bodies.retain(|body| {
                Received::read(body)
                    .messages
                    .last()
                    .is_none_or(|last| last.text.as_bytes() != prompt)
            });
        }
        let mut files = json!({});
        for entry in ignore::WalkBuilder::new(sandbox.work())
            .standard_filters(false)
            .sort_by_file_path(Ord::cmp)
            .build()
        {
            let path = entry?.into_path();
            if path.is_file() {
                files[path.strip_prefix(sandbox.work())?.display().to_string()] =
                    std::fs::read(&path)?.escape_ascii().to_string().into();
            }
        }
        for event in &mut events {
            for place in ["", "/data", "/origin"] {
                if let Some(Value::Object(fields)) = event.pointer_mut(place) {
                    fields.retain(|key, _| !is_incidental(key));
                }
            }
        }
        for body in bodies.iter_mut().filter_map(Value::as_object_mut) {
            body.retain(|key, _| !is_incidental(key));
        }
        for value in events.iter_mut().chain(&mut bodies).chain([&mut files]) {
            normalise(value, sandbox);
        }
        Ok(Self {
            api: sandbox.stage.api,
            events,
            bodies,
            files,
        })
    }

    /// With each request whole.
    pub fn as_sent(&self) -> Value {
        json!({"events": self.events, "requests": self.bodies, "files": self.files})
    }

    /// With each request as the model hears it, since two clients spell the same thing differently.
    pub fn as_received(&self) -> Value {
        let requests: Vec<Received> = self.bodies.iter().map(Received::read).collect();
        json!({"api": self.api, "events": self.events, "requests": requests, "files": self.files})
    }
}

/// `settings` is how each path spelt its set-up. What came of that is compared.
fn is_incidental(key: &str) -> bool {
    TIMES.contains(&key) || IDS.contains(&key) || key == "settings"
}

fn normalise(value: &mut Value, sandbox: &Sandbox) {
    match value {
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|value| normalise(value, sandbox)),
        Value::Array(items) => items.iter_mut().for_each(|value| normalise(value, sandbox)),
        Value::String(text) if text.len() > LONGEST_TEXT => {
            *text = format!(
                "{}… {} bytes, hash {:x}",
                text::head(text, 80),
                text.len(),
                xxhash_rust::xxh3::xxh3_64(text.as_bytes())
            );
        }
        Value::String(text) => {
            *text = text
                .replace(&*sandbox.root.to_string_lossy(), "<scratch>")
                .replace(&sandbox.model.base_url, "<model>");
            if let Some((before, file)) = text
                .rsplit_once("<scratch>/tmp/")
                .filter(|(_, file)| file.contains(".log"))
            {
                *text = format!(
                    "{before}<saved output>{}",
                    file.split_once(".log").map_or("", |(_, after)| after)
                );
            }
        }
        _ => {}
    }
}
