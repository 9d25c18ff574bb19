//! Puts an agent's files in order while no runner holds them.

use std::time::Duration;

use anyhow::{Context, Result};

use super::folder::Folder;
use super::inbox::Queue;
use crate::jsonl::Backward;
use crate::trace::{Event, Log, Reset, read};
use crate::{files, sys};

/// A runner whose supervisor was killed needs a moment to cancel its turn.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(30);
pub const PURGE: &[u8] = b"purge";

pub struct Recovered {
    pub turns: u64,
    /// The result of the prompt that was in flight, if this settled it.
    pub result: Option<Event>,
}

/// Closes a turn that was cut short, settles the last dispatched prompt, and makes a reset that is due.
pub async fn recover(folder: &Folder, queue: &mut Queue, boot: &str) -> Result<Recovered> {
    let trace = folder.trace();
    let file = files::open_private(&trace)?;
    if sys::lock::is_held(&trace) {
        let released = tokio::task::spawn_blocking(move || sys::lock::take(&file));
        let released = tokio::time::timeout(ORPHAN_PATIENCE, released).await;
        released
            .with_context(|| format!("another process is writing {}", trace.display()))???;
    }
    let is_torn = Backward::open(&trace, None)?.offset() < trace.metadata()?.len();
    if is_torn || read::tail(&trace)?.open_prompt.is_some() {
        Log::open_between_runs(&trace, super::NAME)?;
    }
    queue.refresh()?;
    let mut result = None;
    if let Some(dispatch) = queue.dispatched.clone() {
        result = read::result_of(&trace, dispatch.turn)?;
        // With no such turn the prompt never ran, and waits again; unless the machine went down,
        // and with it the unsynced end of the trace.
        if result.is_some() || dispatch.boot != boot {
            queue.finish(result.as_ref())?;
        }
    }
    reset_if_due(folder)?;
    Ok(Recovered { turns: read::tail(&trace)?.totals.turns, result })
}

fn reset_if_due(folder: &Folder) -> Result<()> {
    let Ok(request) = std::fs::read(folder.reset_request()) else { return Ok(()) };
    if request == PURGE {
        files::save(&folder.trace(), b"")?;
    } else {
        Log::open_between_runs(&folder.trace(), super::NAME)?
            .record(Reset { reason: "agentd reset".into() })?;
    }
    Ok(std::fs::remove_file(folder.reset_request())?)
}
