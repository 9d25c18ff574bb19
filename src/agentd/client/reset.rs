//! Empties an agent's history. Whoever holds the folder's lock does it: the supervisor, or we.

use std::path::Path;

use anyhow::{Result, anyhow, bail};

use super::waiting::wait_while;
use crate::agentd::socket::{Request, Subscription};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::{Queue, ledger};
use crate::agentd::store::recovery::{self, WaitingTurn};
use crate::agentd::store::report::Report;
use crate::common::files;
use crate::common::jsonl::Backward;
use crate::sys::lock;
use crate::sys::signals::{Signal, Signals};
use crate::trace::Kind;
use crate::trace::read::Events;

/// Waits for a running turn. The queue stays, and so does the trace unless purged.
///
/// Returns the prompt whose turn this has ended, as that was only waiting for the next start.
pub async fn reset(folder: &Folder, purge: bool) -> Result<Option<u64>> {
    let waiting = match ledger::left_behind(folder) {
        Some((n, ledger::LeftBehind::Waiting)) => Some(n),
        _ => None,
    };
    empty_history(folder, purge).await?;
    Ok(waiting)
}

async fn empty_history(folder: &Folder, purge: bool) -> Result<()> {
    // An empty file takes no space, so this works on a full disk.
    let request = if purge {
        folder.purge_request()
    } else {
        folder.reset_request()
    };
    let trace = folder.trace();
    let end_before = Backward::open(&trace, None).map_or(0, |lines| lines.offset());
    let signals = Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])?;
    // Several may wait for one request, and each holds a share of its lock.
    let share = files::open_private(&request)?;
    share.lock_shared()?;
    if folder.is_ours() {
        return Ok(());
    }
    let waiting = async {
        while request.exists() {
            recover_if_stopped(folder).await?;
            wait_while(folder, Request::Look, || request.exists()).await?;
        }
        anyhow::Ok(())
    };
    let waited = tokio::select! {
        biased;
        waited = waiting => waited,
        _ = signals.next() => Err(anyhow!("interrupted, so the reset is called off unless it had begun")),
    };
    // Whoever has given up must not lose the history later.
    if waited.is_err() && share.try_lock().is_ok() && files::is_at(&share, &request) {
        let _ = std::fs::remove_file(&request);
    }
    waited?;
    // The supervisor takes the request before it acts, and answers a client only after.
    Subscription::open(folder, Request::Look)
        .await
        .acknowledged()
        .await;
    if purge || has_reset_since(&trace, end_before)? {
        return Ok(());
    }
    let cause = Report::read(folder).error;
    let cause = cause.unwrap_or("its inbox was locked, or its supervisor was stopped".into());
    bail!("{} was not reset: {cause}", folder.name)
}

fn has_reset_since(trace: &Path, offset: u64) -> Result<bool> {
    for event in Events::open(trace, offset)? {
        if matches!(event?.kind, Kind::Reset(_)) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) async fn recover_if_stopped(folder: &Folder) -> Result<()> {
    let lock_file = files::open_private(&folder.lock())?;
    if lock::try_take(&lock_file)? {
        let mut queue = Queue::read(&folder.inbox())?;
        recovery::recover(folder, &mut queue, WaitingTurn::Keep).await?;
    }
    Ok(())
}
