//! Empties an agent's history. Whoever holds the folder's lock does it: the supervisor, or we.

use anyhow::Result;

use super::waiting::wait_while;
use crate::agentd::socket::{Request, Subscription};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::Queue;
use crate::agentd::store::recovery::{self, WaitingTurn};
use crate::common::files;
use crate::sys::lock;

/// Waits for a running turn. The queue stays, and so does the trace unless purged.
pub async fn reset(folder: &Folder, purge: bool) -> Result<()> {
    // An empty file takes no space, so this works on a full disk.
    let request = if purge {
        folder.purge_request()
    } else {
        folder.reset_request()
    };
    files::open_private(&request)?;
    if folder.is_ours() {
        return Ok(());
    }
    while request.exists() {
        recover_if_stopped(folder).await?;
        wait_while(folder, Request::Look, || request.exists()).await?;
    }
    // The supervisor takes the request before it acts, and answers a client only after.
    Subscription::open(folder, Request::Look)
        .await
        .acknowledged()
        .await;
    Ok(())
}

pub(super) async fn recover_if_stopped(folder: &Folder) -> Result<()> {
    let lock_file = files::open_private(&folder.lock())?;
    if lock::try_take(&lock_file)? {
        let mut queue = Queue::read(&folder.inbox())?;
        recovery::recover(folder, &mut queue, WaitingTurn::Keep).await?;
    }
    Ok(())
}
