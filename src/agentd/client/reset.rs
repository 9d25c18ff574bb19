//! Empties an agent's history. Whoever holds the folder's lock does it: the supervisor, or we.

use anyhow::Result;

use super::waiting::wait_while;
use crate::agentd::socket::Request;
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::Queue;
use crate::agentd::store::recovery;
use crate::common::files;
use crate::sys::{lock, process};

/// Waits for a running turn. The queue stays, and so does the trace unless purged.
pub async fn reset(folder: &Folder, purge: bool) -> Result<()> {
    let request = folder.reset_request();
    files::save(&request, if purge { recovery::PURGE } else { b"" })?;
    while request.exists() {
        reset_if_stopped(folder).await?;
        wait_while(folder, Request::Look, || request.exists()).await?;
    }
    Ok(())
}

async fn reset_if_stopped(folder: &Folder) -> Result<()> {
    let lock_file = files::open_private(&folder.lock())?;
    if lock::try_take(&lock_file)? {
        let mut queue = Queue::read(&folder.inbox())?;
        recovery::recover(folder, &mut queue, &process::boot_id()).await?;
    }
    Ok(())
}
