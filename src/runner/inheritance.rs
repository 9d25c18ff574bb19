//! What keeps a delegate to its parent's rights, although tools have run since the parent began.
//!
//! They may have put a link in place of a folder, or changed a file of hooks, servers or models. So
//! a child takes the sandbox's places as its parent found them, and refuses a file that differs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::common::{files, json, text};
use crate::tools::sandbox::{Places, Sandbox};

const VARIABLE: &str = "AGENT_INHERITANCE";

#[derive(Serialize, Deserialize)]
struct FromParent {
    /// The child's own commands get the variable too, and an `agent` among them is no delegate.
    process: u32,
    digests: Vec<u64>,
    places: Option<Places>,
}

pub struct Inheritance {
    from_parent: Option<FromParent>,
    /// Of the files that this runner has read. Their text may hold keys, so it is not passed on.
    digests: Vec<u64>,
}

impl Inheritance {
    pub fn from_environment() -> Result<Self> {
        let given = files::env(VARIABLE).map(|text| json::parse_str::<FromParent>(&text));
        let parent = std::os::unix::process::parent_id();
        Ok(Self {
            from_parent: given
                .transpose()
                .context(VARIABLE)?
                .filter(|given| given.process == parent),
            digests: Vec::new(),
        })
    }

    pub fn is_delegate(&self) -> bool {
        self.from_parent.is_some()
    }

    pub fn places(&self) -> Option<Places> {
        self.from_parent.as_ref()?.places.clone()
    }

    pub fn read(&mut self, path: &Path) -> Result<String> {
        let content = text::read_authored(path)?;
        // Only the user can change those.
        if files::config_dir().as_deref() == path.parent() {
            return Ok(content);
        }
        let mut hasher = DefaultHasher::new();
        (std::path::absolute(path)?, &content).hash(&mut hasher);
        let digest = hasher.finish();
        ensure!(
            self.from_parent
                .as_ref()
                .is_none_or(|parent| parent.digests.contains(&digest)),
            "{} has changed since the parent read it; restart the parent to use it",
            path.display()
        );
        self.digests.push(digest);
        Ok(content)
    }

    pub fn pass_on(&self, sandbox: &Sandbox, child: &mut Command) -> Result<()> {
        let passed = FromParent {
            process: std::process::id(),
            digests: self.digests.clone(),
            places: sandbox.places().cloned(),
        };
        child.env(VARIABLE, serde_json::to_string(&passed)?);
        Ok(())
    }
}
