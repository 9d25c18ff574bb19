//! Changes `agent.md`. A change that the supervisor cannot take up is undone.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::waiting::wait_while;
use crate::agentd::socket::Request;
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::Queue;
use crate::agentd::store::report::Report;
use crate::agentd::store::spec::{self, Edit};
use crate::common::files;
use crate::program::misuse;
use crate::sys::stdio::note;

/// How `agent.md` was before some edits.
pub enum Before {
    Absent,
    Text(Vec<u8>),
}

/// Writes the edits, and creates the agent if it is new.
pub fn write(folder: &Folder, edits: &[Edit]) -> Result<Before> {
    let before = std::fs::read(folder.spec()).map_or(Before::Absent, Before::Text);
    let mut edits = edits.to_vec();
    let names_cwd = edits.iter().any(|(key, value)| key == "cwd" && value.is_some());
    if matches!(before, Before::Absent) && !names_cwd {
        edits.push(("cwd".into(), Some(files::working_dir()?.display().to_string().into())));
    }
    if !edits.is_empty() {
        let text = spec::edited(folder, &edits).map_err(misuse)?;
        folder.create(text.as_bytes())?;
    }
    Ok(before)
}

pub(super) async fn undo(folder: &Folder, before: Before) -> Result<()> {
    let is_empty = |path: PathBuf| path.metadata().is_ok_and(|file| file.len() == 0);
    match before {
        Before::Text(text) if std::fs::read(folder.spec())? != text => {
            files::save(&folder.spec(), &text)?;
            until_checked(folder).await?;
        }
        Before::Absent
            if !folder.is_alive() && is_empty(folder.inbox()) && is_empty(folder.trace()) =>
        {
            std::fs::remove_dir_all(&folder.path)?;
        }
        _ => {}
    }
    Ok(())
}

/// `agentd set`. It does not wait for a running turn.
pub async fn set(folder: &Folder, edits: &[Edit]) -> Result<()> {
    let before = write(folder, edits)?;
    until_checked(folder).await?;
    let needs_new_runner = Report::read(folder).pending_spec.is_some();
    if needs_new_runner && Queue::read(&folder.inbox())?.dispatched.is_some() {
        note(format_args!(
            "agentd: this needs a new runner, which starts when the turn ends; \
             if it fails, `agentd status {}` says why",
            folder.name
        ));
        return Ok(());
    }
    let applied = until_applied(folder).await;
    if applied.is_err() {
        undo(folder, before).await?;
    }
    applied
}

/// Waits until the supervisor, if there is one, has looked at the present `agent.md`.
async fn until_checked(folder: &Folder) -> Result<()> {
    let is_unseen = || {
        let report = Report::read(folder);
        report.pending_spec.unwrap_or(report.spec) != spec::fingerprint(folder)
    };
    wait_while(folder, Request::Look, is_unseen).await
}

/// Waits until the supervisor, if there is one, runs on the present `agent.md` or has refused it.
pub async fn until_applied(folder: &Folder) -> Result<()> {
    let is_pending = || {
        let report = Report::read(folder);
        let is_tried = report.spec == spec::fingerprint(folder) && report.pending_spec.is_none();
        let has_verdict = report.runner_pid.is_some() || report.error.is_some();
        !(is_tried && has_verdict)
    };
    wait_while(folder, Request::Look, is_pending).await?;
    match Report::read(folder).error {
        Some(error) if folder.is_alive() => Err(misuse(anyhow!(error))),
        _ => Ok(()),
    }
}
