//! Puts an agent's files in order while no runner holds them.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::folder::Folder;
use super::inbox::{self, Queue};
use super::undo;
use crate::agentd::{NAME, RESET_REASON};
use crate::common::files;
use crate::common::jsonl::Backward;
use crate::snapshots;
use crate::sys::{lock, process};
use crate::trace::{Ending, Event, Kind, Log, Reset, Stage, read};

/// A runner whose supervisor was killed needs a moment to cancel its turn.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(30);

/// What to do with a turn that was left waiting.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitingTurn {
    /// Leave it for the next runner, unless it is cancelled.
    Keep,
    Close,
}

#[derive(Default)]
pub struct Recovered {
    /// With one that is still open.
    pub turns: u64,
    pub has_open_turn: bool,
    /// The result of the prompt that was in flight, if this settled it.
    pub result: Option<Event>,
}

/// Closes a turn that was cut short, settles the last dispatched prompt, and makes a reset or an undo that is due.
pub async fn recover(
    folder: &Folder,
    queue: &mut Queue,
    waiting: WaitingTurn,
) -> Result<Recovered> {
    let trace = folder.trace();
    if lock::is_held(&trace) {
        let is_free = lock::take_within(&files::open_private(&trace)?, ORPHAN_PATIENCE).await?;
        ensure!(is_free, "another process is writing {}", trace.display());
    }
    // Each request is removed first: whatever happens next, it must not lie in wait for a later start.
    if std::fs::remove_file(folder.purge_request()).is_ok() {
        // This reads nothing of the trace and needs no space, so it is the way out of a damaged
        // trace and of a full disk.
        files::open_private(&trace)?.set_len(0)?;
        let _ = std::fs::remove_dir_all(files::runner_dir(&trace));
        let _ = std::fs::remove_file(files::runner_notes(&trace));
        let _ = std::fs::remove_dir_all(snapshots::store_of(&trace));
    }
    let resets = std::fs::remove_file(folder.reset_request()).is_ok();
    files::open_private(&trace)?;
    if is_torn(&trace)? {
        // This mends the last line, which may turn out to be a whole event.
        Log::open_between_runs(&trace, NAME, None)?;
    }
    queue.repair().await?;
    catch_up(folder, queue).await?;

    let standing = read::standing(&trace)?;
    if let Some(before) = standing.open_undo.clone() {
        undo::close_unfinished(&trace, before)?;
    }
    let open_turn = standing.open_prompt.as_ref().map(|_| standing.totals.turns);
    let is_dispatched = queue
        .dispatched
        .as_ref()
        .is_some_and(|sent| Some(sent.turn) == open_turn);
    let could_go_on = standing.is_waiting && is_dispatched;
    let is_cancelled = could_go_on && (resets || queue.running_is_cancelled());
    if could_go_on && !is_cancelled && waiting == WaitingTurn::Keep {
        return Ok(Recovered {
            turns: standing.totals.turns,
            has_open_turn: true,
            result: None,
        });
    }

    if resets || open_turn.is_some() {
        let ending = if is_cancelled {
            Ending::Cancelled
        } else {
            Ending::Crashed
        };
        let mut log = Log::open_between_runs(&trace, NAME, Some(ending))?;
        if let Some(before) = standing.open_snapshot {
            log.record(snapshots::take(
                &trace,
                Path::new(&before.folder),
                Stage::After,
            ))?;
        }
        if resets {
            log.record(Reset {
                reason: RESET_REASON.into(),
            })?;
        }
    }
    let result = settle_dispatched(&trace, queue).await?;
    undo::carry_out_if_asked(folder)?;
    Ok(Recovered {
        turns: read::standing(&trace)?.totals.turns,
        has_open_turn: false,
        result,
    })
}

fn is_torn(trace: &Path) -> Result<bool> {
    Ok(Backward::open(trace, None)?.offset() < trace.metadata()?.len())
}

/// Tells the inbox of turns that it does not know. It is behind the trace if an editor or a backup
/// has put an older copy in its place, and those prompts must not run again.
async fn catch_up(folder: &Folder, queue: &mut Queue) -> Result<()> {
    let Some(oldest_sent) = queue.open.values().map(|open| open.sent_at).min() else {
        return Ok(());
    };
    let known_turn = inbox::latest_turn(&folder.inbox())?;
    let trace = folder.trace();
    let mut lines = Backward::open(&trace, None)?;
    let mut first_unknown = None;
    while let Some(line) = lines.next_line()? {
        let Some(start) = read::parse_if(&line, "\"agent_start\"")? else {
            continue;
        };
        if start.turn <= Some(known_turn) || start.timestamp < oldest_sent {
            break;
        }
        first_unknown = Some(line.start);
    }

    let Some(offset) = first_unknown else {
        return Ok(());
    };
    for event in read::Events::open(&trace, offset)? {
        if let Event {
            kind: Kind::AgentStart(start),
            turn: Some(turn),
            timestamp,
            ..
        } = event?
        {
            settle_dispatched(&trace, queue).await?;
            queue.dispatch_late(turn, &start.prompt, timestamp).await?;
        }
    }
    Ok(())
}

async fn settle_dispatched(trace: &Path, queue: &mut Queue) -> Result<Option<Event>> {
    let Some(dispatch) = queue.dispatched.clone() else {
        return Ok(None);
    };
    let result = read::result_of(trace, dispatch.turn)?;
    // With no such turn the prompt never ran, and waits again. That is known only if the trace has
    // lost nothing: to a power cut, a purge or a person.
    let may_have_lost_events =
        dispatch.boot != process::boot_id() || trace.metadata()?.len() < dispatch.trace_bytes;
    if result.is_some() || may_have_lost_events {
        queue.finish(result.as_ref()).await?;
    }
    Ok(result)
}
