//! Stops an agent, or removes it.

use anyhow::Result;

use super::waiting::wait_while;
use crate::agentd::socket::{Request, Subscription};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::Queue;
use crate::agentd::store::report::Report;
use crate::common::{files, text};
use crate::sys::stdio::note;

/// With the time and the random part, a run's id must still be a valid name.
const MOST_NAME_BYTES_IN_ID: usize = 64;

/// `now` cancels the running turn.
pub async fn stop(folder: &Folder, now: bool) -> Result<()> {
    let supervisor = || Report::read(folder).supervisor_pid;
    let first = supervisor();
    // A service manager may start the next supervisor at once, and that one is not ours to wait for.
    let is_still_there = || match (first, supervisor()) {
        (Some(first), Some(present)) => first == present,
        _ => true,
    };
    let request = if now { Request::StopNow } else { Request::Stop };
    if folder.is_ours() {
        // The turn that runs this command has to end first.
        Subscription::open(folder, request)
            .await
            .acknowledged()
            .await;
        return Ok(());
    }
    wait_while(folder, request, is_still_there).await
}

/// Stops the agent and, unless purged, keeps its folder as a run. Returns that run's id.
pub async fn remove(folder: &Folder, now: bool, purge: bool) -> Result<Option<String>> {
    folder.refuse_from_inside("remove it")?;
    stop(folder, now).await?;
    let queued = Queue::read(&folder.inbox()).map_or(0, |queue| queue.open.len());
    if queued > 0 {
        let prompts = text::count(queued as u64, "prompt");
        note(format_args!(
            "agentd: {} had {prompts} queued, which will not run",
            folder.name
        ));
    }
    if purge {
        std::fs::remove_dir_all(&folder.path)?;
        return Ok(None);
    }
    let id = format!(
        "{}-{}",
        text::head(&folder.name, MOST_NAME_BYTES_IN_ID),
        files::new_run_id()
    );
    let run = files::run_dir(&id)?;
    files::create_private_dir(files::parent(&run))?;
    std::fs::rename(&folder.path, run)?;
    Ok(Some(id))
}
