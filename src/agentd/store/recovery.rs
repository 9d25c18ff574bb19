//! Puts an agent's files in order while no runner holds them.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::folder::Folder;
use super::inbox::Queue;
use crate::common::files;
use crate::common::jsonl::Backward;
use crate::sys;
use crate::trace::{Event, Log, Reset, read};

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
    queue.repair()?;
    let reset = std::fs::read(folder.reset_request()).ok();
    // Whatever happens next, a reset must not lie in wait for a later start.
    let recovered = if reset.as_deref() == Some(PURGE) {
        purge(&trace, queue)
    } else {
        settle(&trace, queue, boot, reset.is_some())
    };
    if reset.is_some() {
        std::fs::remove_file(folder.reset_request())?;
    }
    recovered
}

/// This reads nothing of the trace, so it is also the way out of a damaged one.
fn purge(trace: &Path, queue: &mut Queue) -> Result<Recovered> {
    if queue.dispatched.is_some() {
        queue.finish(None)?;
    }
    files::open_private(trace)?.set_len(0)?;
    Ok(Recovered { turns: 0, result: None })
}

fn settle(trace: &Path, queue: &mut Queue, boot: &str, reset: bool) -> Result<Recovered> {
    let is_torn = Backward::open(trace, None)?.offset() < trace.metadata()?.len();
    if reset || is_torn || read::standing(trace)?.open_prompt.is_some() {
        let mut log = Log::open_between_runs(trace, crate::agentd::NAME)?;
        if reset {
            log.record(Reset { reason: "agentd reset".into() })?;
        }
    }
    let mut result = None;
    if let Some(dispatch) = queue.dispatched.clone() {
        result = read::result_of(trace, dispatch.turn)?;
        // With no such turn the prompt never ran, and waits again; unless the machine went down,
        // and with it the unsynced end of the trace.
        if result.is_some() || dispatch.boot != boot {
            queue.finish(result.as_ref())?;
        }
    }
    Ok(Recovered { turns: read::standing(trace)?.totals.turns, result })
}
