//! `agent.md`, an agent's only configuration. Nothing regenerates it, so hand edits hold.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::folder::Folder;
use crate::common::document::Document;
use crate::common::files;

/// Each key that is set becomes this flag of the runner.
const FLAGS: [(&str, &str); 10] = [
    ("provider", "--provider"),
    ("model", "--model"),
    ("base_url", "--base-url"),
    ("thinking", "--thinking"),
    ("context_window", "--context-window"),
    ("max_iterations", "--max-iter"),
    ("max_cost_cents", "--max-cost"),
    ("timeout", "--timeout"),
    ("tools", "--tools"),
    ("system_prompt", "--system-prompt"),
];
const OTHER_KEYS: [&str; 3] = ["cwd", "runner", "on_turn_end"];

/// A key and its new value; `None` removes it.
pub type Edit = (String, Option<String>);

pub struct Spec {
    document: Document,
    values: Map<String, Value>,
}

fn check_key(key: &str) -> Result<()> {
    let known: Vec<&str> = FLAGS.iter().map(|(key, _)| *key).chain(OTHER_KEYS).collect();
    ensure!(
        known.contains(&key),
        "{key:?} is not a setting of an agent; the settings are {}",
        known.join(", ")
    );
    Ok(())
}

/// Tells one version of the file from another.
pub fn fingerprint(folder: &Folder) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&std::fs::read(folder.spec()).unwrap_or_default())
}

/// The text of the agent's `agent.md`, or of a new one, after the edits.
pub fn edited(folder: &Folder, edits: &[Edit]) -> Result<String> {
    let mut document = if folder.exists() {
        Document::read(&folder.spec())?
    } else {
        Document::parse(&folder.spec(), "")?
    };
    for (key, value) in edits {
        if value.is_some() {
            check_key(key)?;
        }
        let value = match value {
            Some(path) if key == "cwd" => {
                Some(std::path::absolute(files::expand_home(path))?.display().to_string())
            }
            value => value.clone(),
        };
        document.set(key, value.map(Value::from).as_ref());
    }
    Ok(document.text())
}

impl Spec {
    pub fn read(folder: &Folder) -> Result<Self> {
        let document = Document::read(&folder.spec())?;
        let values: Map<String, Value> = document.front_matter()?;
        // A misspelt budget must not pass for none.
        values
            .keys()
            .try_for_each(|key| check_key(key))
            .with_context(|| document.path.display().to_string())?;
        Ok(Self { document, values })
    }

    pub fn get(&self, key: &str) -> Option<String> {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match self.values.get(key)? {
            Value::Null => None,
            Value::Array(items) => Some(items.iter().map(plain).collect::<Vec<_>>().join(",")),
            value => Some(plain(value)),
        }
    }

    pub fn runner(&self) -> String {
        self.get("runner").unwrap_or_else(|| crate::runner::NAME.into())
    }

    pub fn instructions(&self) -> &str {
        &self.document.body
    }

    pub fn cwd(&self) -> PathBuf {
        files::parent(&self.document.path)
            .join(files::expand_home(&self.get("cwd").unwrap_or_default()))
    }

    /// The runner's command, but for the trace and `--driven`.
    pub fn command(&self) -> Result<Command> {
        let words = shlex::split(&self.runner()).unwrap_or_default();
        let [program, arguments @ ..] = &words[..] else {
            bail!("the runner {:?} is not a command", self.runner())
        };
        let cwd = self.cwd();
        ensure!(
            cwd.is_dir(),
            "the working folder {} does not exist; `agentd set NAME cwd=DIR` changes it",
            cwd.display()
        );
        let mut command = Command::new(files::sibling_program(program));
        command.args(arguments).env("PWD", &cwd).current_dir(cwd);
        for (key, flag) in FLAGS {
            command.args(self.get(key).iter().flat_map(|value| [flag, value]));
        }
        if !crate::common::text::is_blank(self.instructions()) {
            command.args(["--append-system-prompt", self.instructions()]);
        }
        Ok(command)
    }
}
