//! Changes `agent.md`. A change that the supervisor cannot take up is undone.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};

use super::waiting::wait_while;
use crate::agentd::socket::Request;
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::Queue;
use crate::agentd::store::report::Report;
use crate::agentd::store::spec::{self, Edit};
use crate::common::files;
use crate::program::misuse;
use crate::sys::lock;
use crate::sys::stdio::note;

const EDIT_PATIENCE: Duration = Duration::from_secs(60);

/// How `agent.md` was before some edits.
pub enum Before {
    /// There were none, so any change since is somebody else's.
    Untouched,
    Absent,
    Text(Vec<u8>),
}

/// Keeps other clients from changing `agent.md` until it is dropped. A new agent has no rivals yet.
pub(super) async fn take_turn(folder: &Folder) -> Result<Option<File>> {
    if !folder.exists() {
        return Ok(None);
    }
    let file = files::open_private(&folder.edit_lock())?;
    let is_ours = lock::take_within(&file, EDIT_PATIENCE).await?;
    ensure!(
        is_ours,
        "another change of {} is still under way",
        folder.name
    );
    Ok(Some(file))
}

/// Writes the edits, and creates the agent if it is new.
pub fn write(folder: &Folder, edits: &[Edit]) -> Result<Before> {
    if edits.is_empty() {
        return Ok(Before::Untouched);
    }
    let before = std::fs::read(folder.spec()).map_or(Before::Absent, Before::Text);
    let text = spec::edited(folder, edits).map_err(misuse)?;
    folder.create(text.as_bytes())?;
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
    let _turn = take_turn(folder).await?;
    let was_alive = folder.is_alive();
    let before = write(folder, edits)?;
    until_checked(folder).await?;
    if was_alive && !folder.is_alive() && Report::read(folder).is_checking {
        undo(folder, before).await?;
        bail!(
            "{} stopped while the change was checked, so that is taken back",
            folder.name
        );
    }
    if Report::read(folder).awaits_new_runner && Queue::read(&folder.inbox())?.dispatched.is_some()
    {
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

fn has_seen_spec(report: &Report, folder: &Folder) -> bool {
    !report.is_checking && (report.spec == spec::fingerprint(folder) || report.stopping)
}

/// Waits until the supervisor, if there is one, has looked at the present `agent.md`.
async fn until_checked(folder: &Folder) -> Result<()> {
    wait_while(folder, Request::Look, || {
        !has_seen_spec(&Report::read(folder), folder)
    })
    .await
}

/// Waits until the supervisor, if there is one, runs on the present `agent.md` or has refused it.
pub async fn until_applied(folder: &Folder) -> Result<()> {
    let is_pending = || {
        let report = Report::read(folder);
        let is_decided = report.runner_pid.is_some() || report.error.is_some();
        !has_seen_spec(&report, folder) || report.awaits_new_runner || !is_decided
    };
    wait_while(folder, Request::Look, is_pending).await?;
    match Report::read(folder).error {
        Some(error) if folder.is_alive() => Err(misuse(anyhow!(error))),
        _ => Ok(()),
    }
}
