//! `diff` and `undo`: what a prompt has changed in the working folder.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Serialize;

use super::change::take_turn;
use super::mail::{ensure_sent, known_secrets};
use super::reset::recover_if_stopped;
use super::waiting::wait_while;
use crate::agentd::socket::Request;
use crate::agentd::store::changes::{Change, Changes};
use crate::agentd::store::folder::{Folder, Refusal};
use crate::agentd::store::inbox::{self, Queue, ledger};
use crate::agentd::store::undo::{self, Undone};
use crate::common::{files, json, text};
use crate::snapshots;
use crate::sys::lock;
use crate::trace::{Stage, read};

#[derive(Serialize)]
pub struct Diff {
    /// Such as `prompt 3`.
    pub of: String,
    /// Its paths start from the top of the work tree.
    pub patch: String,
    /// The snapshots could not see these.
    pub left_out: Vec<String>,
}

/// Of a turn that is still running, this is what it has changed so far.
pub fn diff(folder: &Folder, n: Option<u64>) -> Result<Diff> {
    let change = find(folder, n)?;
    let trace = folder.trace();
    let after = match &change.after {
        Some((_, after)) => after.clone(),
        None => snapshots::take(&trace, Path::new(&change.before.folder), Stage::After),
    };
    let patch = text::decode(snapshots::diff(&trace, &change.before, &after)?);
    let mut left_out = [&change.before.left_out[..], &after.left_out].concat();
    left_out.sort();
    left_out.dedup();
    Ok(Diff {
        of: title(folder, &change)?,
        patch: known_secrets(folder).mask(patch).into_owned(),
        left_out,
    })
}

/// The runner is replaced for this, so its background jobs end.
pub async fn undo(folder: &Folder, n: Option<u64>) -> Result<Undone> {
    folder.refuse_from_inside("undo its changes")?;
    let _turn = take_turn(folder).await?;
    recover_if_stopped(folder).await?;
    if read::standing(&folder.trace())?.open_prompt.is_some() {
        let name = &folder.name;
        bail!(Refusal::Conflict(format!(
            "{name} is in a turn; wait for it, or `agentd cancel {name}`"
        )));
    }
    let change = find(folder, n)?;
    let request = undo::Request {
        seq: change.seq,
        title: title(folder, &change)?,
    };
    let _ = std::fs::remove_file(folder.undo_outcome());
    // One that a killed client has left would pass for ours.
    let _ = std::fs::remove_file(folder.undo_request());
    let presence = files::open_private(&folder.undo_lock())?;
    ensure!(lock::try_take(&presence)?, "another undo is under way");
    files::save(&folder.undo_request(), &json::line(&request))?;
    wait_while(folder, Request::TryNow, || !folder.undo_outcome().exists()).await?;
    recover_if_stopped(folder).await?;

    let _ = std::fs::remove_file(folder.undo_request());
    let said = std::fs::read(folder.undo_outcome()).map_err(|_| {
        anyhow!(
            "the agent stopped in the middle of that; to finish it, undo that prompt by its number"
        )
    })?;
    std::fs::remove_file(folder.undo_outcome())?;
    json::parse::<undo::Outcome>(&said)?.map_err(|cause| Refusal::Conflict(cause).into())
}

/// That of prompt `n`, or else the last that changed anything, which may be an undo.
fn find(folder: &Folder, n: Option<u64>) -> Result<Change> {
    let mut changes = Changes::open(&folder.trace())?;
    let (found, subject) = match n {
        None => (
            changes.find(|change| !change.is_empty())?,
            folder.name.clone(),
        ),
        Some(n) => {
            let turn = turn_of(folder, n)?;
            let reached = changes.find(|change| change.turn.is_some() && change.turn <= turn)?;
            (
                reached.filter(|change| change.turn == turn),
                format!("prompt {n}"),
            )
        }
    };
    let advice =
        "snapshots are taken only by `agent`, in a git work tree, and when a tool may change files";
    found.ok_or_else(|| {
        Refusal::Missing(format!("{subject} has no change on record; {advice}")).into()
    })
}

/// `None` if the trace has no turn for it.
fn turn_of(folder: &Folder, n: u64) -> Result<Option<u64>> {
    ensure_sent(folder, n)?;
    let Some(done) = inbox::done(&folder.inbox(), n)? else {
        let running = Queue::read(&folder.inbox())?.dispatched;
        return Ok(running.filter(|sent| sent.n == n).map(|sent| sent.turn));
    };
    let Some((seq, at)) = done.result else {
        return Ok(None);
    };
    let result = read::event_at(&folder.trace(), seq, at)?;
    Ok(result.and_then(|event| event.turn))
}

fn title(folder: &Folder, change: &Change) -> Result<String> {
    let Some(turn) = change.turn else {
        return Ok("the last undo".into());
    };
    Ok(match ledger::label_of_recent(&folder.inbox(), turn)? {
        Some(label) => {
            let words = ledger::text_of(&folder.inbox(), label.n)?.unwrap_or_default();
            format!("prompt {} (\"{}\")", label.n, text::preview(&words, 60))
        }
        None => format!("turn {turn}"),
    })
}
