//! Brings an agent up.

use anyhow::{Context, Result};

use super::waiting::wait_while;
use super::{change, stop};
use crate::agentd::socket::{Request, Subscription};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::launch::Launch;
use crate::agentd::store::report::Report;
use crate::agentd::store::spec::{Edit, Spec};
use crate::agentd::supervisor::{Supervisor, detached};
use crate::common::files;
use crate::program::misuse;

/// Starts the agent with these edits. If it does not come up, they are undone.
pub async fn start(folder: &Folder, edits: &[Edit]) -> Result<()> {
    folder.refuse_from_inside("start it; `agentd set` changes its settings")?;
    let edits = with_cwd(folder, edits)?;
    let _turn = if edits.is_empty() {
        None
    } else {
        change::take_turn(folder).await?
    };
    let before = change::write(folder, &edits)?;
    let started = bring_up(folder).await;
    if started.is_err() {
        change::undo(folder, before).await?;
    }
    started
}

/// Like [`start`], but this process is the supervisor, and returns when the agent has stopped.
pub async fn supervise_here(folder: &Folder, edits: &[Edit]) -> Result<()> {
    let before = change::write(folder, &with_cwd(folder, edits)?)?;
    match Supervisor::start(folder.clone(), true).await {
        Ok(Some(supervisor)) => supervisor.run().await,
        Ok(None) => Ok(()),
        Err(error) => {
            change::undo(folder, before).await?;
            Err(error)
        }
    }
}

/// Stops the agent and starts it in this environment, unless it would not start there.
pub async fn restart(folder: &Folder, now: bool) -> Result<()> {
    folder.refuse_from_inside("restart it")?;
    if folder.is_alive() {
        let rehearsal = async { Launch::of(&Spec::read(folder)?)?.rehearse(folder).await };
        let context = || {
            format!(
                "{} would not start from here, so it was left as it is",
                folder.name
            )
        };
        rehearsal.await.with_context(context).map_err(misuse)?;
    }
    stop::stop(folder, now).await?;
    start(folder, &[]).await
}

/// An agent that has no working folder gets this one.
fn with_cwd(folder: &Folder, edits: &[Edit]) -> Result<Vec<Edit>> {
    let mut edits = edits.to_vec();
    edits.retain(|(key, value)| key != "cwd" || value.as_ref().is_some_and(|path| !path.is_null()));
    let lacks_cwd = !folder.exists()
        || (!folder.is_alive() && Spec::read(folder).is_ok_and(|spec| spec.cwd().is_err()));
    if lacks_cwd && !edits.iter().any(|(key, _)| key == "cwd") {
        edits.push((
            "cwd".into(),
            Some(files::working_dir()?.display().to_string().into()),
        ));
    }
    Ok(edits)
}

async fn bring_up(folder: &Folder) -> Result<()> {
    loop {
        if folder.is_alive() {
            // One that is on its way out must be gone before the next can start.
            wait_while(folder, Request::Look, || Report::read(folder).stopping).await?;
        }
        if folder.is_alive() {
            Subscription::open(folder, Request::TryNow)
                .await
                .acknowledged()
                .await;
            change::until_applied(folder).await?;
        }
        let is_up = folder.is_alive() && !Report::read(folder).stopping;
        if is_up || (!folder.is_alive() && detached::spawn(folder).await?) {
            return Ok(());
        }
    }
}
