//! Brings an agent up.

use anyhow::Result;

use super::change;
use super::waiting::wait_while;
use crate::agentd::socket::Request;
use crate::agentd::store::folder::Folder;
use crate::agentd::store::report::Report;
use crate::agentd::store::spec::Edit;
use crate::agentd::supervisor::{Supervisor, detached};

/// Starts the agent with these edits. If it does not come up, they are undone.
pub async fn start(folder: &Folder, edits: &[Edit]) -> Result<()> {
    let before = change::write(folder, edits)?;
    let started = bring_up(folder).await;
    if started.is_err() {
        change::undo(folder, before).await?;
    }
    started
}

/// Like [`start`], but this process is the supervisor, and returns when the agent has stopped.
pub async fn supervise_here(folder: &Folder, edits: &[Edit]) -> Result<()> {
    let before = change::write(folder, edits)?;
    match Supervisor::start(folder.clone(), true).await {
        Ok(supervisor) => supervisor.run().await,
        Err(error) => {
            change::undo(folder, before).await?;
            Err(error)
        }
    }
}

async fn bring_up(folder: &Folder) -> Result<()> {
    loop {
        if folder.is_alive() {
            change::until_applied(folder).await?;
            // One that is on its way out must be gone before the next can start.
            wait_while(folder, Request::Look, || Report::read(folder).stopping).await?;
        }
        if folder.is_alive() || detached::spawn(folder).await? {
            return change::until_applied(folder).await;
        }
    }
}
