//! What a supervisor says of itself. It is rewritten only when one of these facts changes.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::folder::Folder;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// Left set by a supervisor that did not get to stop in good order.
    pub supervisor_pid: Option<u32>,
    pub runner_pid: Option<i32>,
    /// The fingerprint of the `agent.md` that was last tried.
    pub spec: u64,
    /// That of a later one, which waits for a new runner to try it.
    pub pending_spec: Option<u64>,
    /// Why no prompt can run: no runner is up, or `agent.md` is wrong.
    pub error: Option<String>,
    pub parked: Option<Parked>,
    pub stopping: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Parked {
    pub until: Timestamp,
    pub reason: String,
}

impl Report {
    /// The default if there is none, or if a power cut spoiled it.
    pub fn read(folder: &Folder) -> Self {
        serde_json::from_slice(&std::fs::read(folder.report()).unwrap_or_default())
            .unwrap_or_default()
    }

    pub fn save(&self, folder: &Folder) -> Result<()> {
        crate::common::files::save(&folder.report(), &crate::common::json::line(self))
    }
}
