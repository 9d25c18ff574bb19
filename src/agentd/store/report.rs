//! What a supervisor says of itself. It is rewritten only when one of these facts changes.

use std::fs::OpenOptions;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::common::{files, json};
use crate::trace::Suspension;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// Left set by a supervisor that did not get to stop in good order.
    pub supervisor_pid: Option<u32>,
    pub runner_pid: Option<i32>,
    /// The fingerprint of the `agent.md` that was last looked at.
    pub spec: u64,
    /// Whether that file has yet to be accepted or refused.
    pub is_checking: bool,
    /// A new runner has yet to be tried: that file asks for another command, or the last one died.
    pub awaits_new_runner: bool,
    /// Why no prompt can run: no runner is up, or `agent.md` is wrong.
    pub error: Option<String>,
    pub parked: Option<Parked>,
    /// Whether a call waits for approval. The trace says which.
    pub awaits_approval: bool,
    /// What the runner asks without recording it. It does not outlive the runner.
    pub question: Option<Suspension>,
    pub stopping: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Parked {
    pub until: Timestamp,
    pub reason: String,
}

impl std::fmt::Display for Parked {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "parked until {:.0}: {}", self.until, self.reason)
    }
}

impl Report {
    /// The default if there is none, or if a power cut spoiled it.
    pub fn read(folder: &Folder) -> Self {
        serde_json::from_slice(&std::fs::read(folder.report()).unwrap_or_default())
            .unwrap_or_default()
    }

    pub fn open_question(folder: &Folder) -> Option<Suspension> {
        Self::read(folder).question.filter(|_| folder.is_alive())
    }

    /// Why no supervisor runs, unless one does or the last was stopped in good order.
    pub fn cause_of_death(folder: &Folder) -> Option<String> {
        if folder.is_alive() {
            return None;
        }
        let report = Self::read(folder);
        let cause = match report.error {
            Some(error) if report.supervisor_pid.is_none() => error,
            _ => report.supervisor_pid.map(|_| "the supervisor died")?.into(),
        };
        // One may have started while we read.
        (!folder.is_alive()).then(|| format!("{cause}; `agentd start {}` recovers", folder.name))
    }

    pub fn save(&self, folder: &Folder) -> Result<()> {
        let line = json::line(self);
        // On a full disk, the old report's space is all that there is to say so in.
        files::save(&folder.report(), &line).or_else(|error| {
            let old = OpenOptions::new().write(true).open(folder.report());
            old.and_then(|old| files::overwrite(&old, &line))
                .map_err(|_| error)
        })
    }
}
