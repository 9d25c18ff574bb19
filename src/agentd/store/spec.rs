//! `agent.md`, an agent's only configuration. Nothing regenerates it, so hand edits hold.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::folder::Folder;
use crate::common::document::Document;
use crate::common::files;
use crate::settings::{self, FileKind, Given, Settings, Supervision};

/// A key and its new value; `None` removes it.
pub type Edit = (String, Option<Value>);

pub struct Spec {
    document: Document,
    pub supervision: Supervision,
    /// Those of the runner.
    pub settings: Given,
}

/// Tells one version of the file from another.
pub fn fingerprint(folder: &Folder) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&std::fs::read(folder.spec()).unwrap_or_default())
}

/// The text of the agent's `agent.md`, or of a new one, after the edits. A bad edit is an error.
pub fn edited(folder: &Folder, edits: &[Edit]) -> Result<String> {
    let mut document = if folder.exists() {
        Document::read(&folder.spec())?
    } else {
        Document::parse(&folder.spec(), "")?
    };
    let known_keys = settings::agent_keys();
    for (key, value) in edits {
        // A key that should never have been there may be removed.
        if value.is_some() || !document.has_key(key) {
            settings::check_key(key, &known_keys)?;
        }
        let checked = match value {
            Some(value) => checked_value(key, value)?,
            None => None,
        };
        ensure!(key != "cwd" || checked.is_some(), "an agent needs a cwd");
        document.set(key, checked.as_ref());
    }
    Ok(document.text())
}

fn checked_value(key: &str, value: &Value) -> Result<Option<Value>> {
    let fields = Map::from_iter([(key.to_owned(), value.clone())]);
    let mut given = Given::from_json::<Settings>(&fields)?;
    // Other paths start from the working folder. That one starts from where the user is.
    let supervision = Given::from_json::<Supervision>(&fields)?;
    given.overlay(&supervision.with_paths_from::<Supervision>(Path::new("")));
    Ok(given.into_fields().shift_remove(key))
}

pub fn edits_from(fields: Map<String, Value>) -> Vec<Edit> {
    fields
        .into_iter()
        .map(|(key, value)| (key, Some(value)))
        .collect()
}

impl Spec {
    pub fn read(folder: &Folder) -> Result<Self> {
        let document = Document::read(&folder.spec())?;
        let settings = settings::read_front_matter(&document, FileKind::Agent)?;
        Ok(Self {
            supervision: document.front_matter()?,
            settings,
            document,
        })
    }

    /// What the file says for a key.
    pub fn get(&self, key: &str) -> Option<Value> {
        let supervision = serde_json::json!(self.supervision);
        let value = self.settings.fields().get(key).unwrap_or(&supervision[key]);
        (!value.is_null()).then(|| value.clone())
    }

    pub fn path(&self) -> &Path {
        &self.document.path
    }

    pub fn runner(&self) -> String {
        self.supervision
            .runner
            .clone()
            .unwrap_or_else(|| crate::runner::NAME.into())
    }

    pub fn instructions(&self) -> &str {
        &self.document.body
    }

    pub fn cwd(&self) -> Result<PathBuf> {
        let given = self.supervision.cwd.as_deref().with_context(|| {
            format!(
                "{} names no working folder; add cwd to it",
                self.path().display()
            )
        })?;
        Ok(files::parent(self.path()).join(files::expand_home(given)))
    }
}
