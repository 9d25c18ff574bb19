//! Takes a change back, while no runner is up. A client asks for it with one file, and hears in another.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::changes::Changes;
use super::folder::Folder;
use super::spec::Spec;
use crate::agentd::NAME;
use crate::common::{files, json, text};
use crate::runner::RUNNERS_NOTE;
use crate::snapshots::{self, WorkTree};
use crate::trace::{Block, Log, Message, Snapshot, Stage};

const MOST_NAMED_BYTES: usize = 4000;
const CUT_SHORT: &str = "The user began to undo an earlier turn, and that was cut short. \
    Some files may again be as they were before that turn.";

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// That of the change.
    pub seq: u64,
    /// Such as `prompt 3`.
    pub title: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Undone {
    pub undone: String,
    pub files: Vec<String>,
    /// A snapshot could not see these, so they are left as they are.
    pub skipped: Vec<String>,
}

pub type Outcome = Result<Undone, String>;

/// The request is removed first: whatever happens next, it must not lie in wait for a later start.
pub fn carry_out_if_asked(folder: &Folder) -> Result<()> {
    let Ok(asked) = std::fs::read(folder.undo_request()) else {
        return Ok(());
    };
    let is_wanted = folder.is_undo_wanted();
    std::fs::remove_file(folder.undo_request())?;
    if !is_wanted {
        return Ok(());
    }
    let undone = json::parse(&asked)
        .map_err(Into::into)
        .and_then(|request| undo(folder, request));
    let outcome: Outcome = undone.map_err(|error| format!("{error:#}"));
    files::save(&folder.undo_outcome(), &json::line(&outcome))
}

/// For an undo that a kill has left with only its first snapshot.
pub fn close_unfinished(trace: &Path, before: Snapshot) -> Result<()> {
    let mut log = Log::open_between_runs(trace, NAME, None)?;
    tell_model(&mut log, CUT_SHORT)?;
    log.record(before.with_unknown_end("that undo was cut short"))
}

fn tell_model(log: &mut Log, note: &str) -> Result<()> {
    log.record(Message::User {
        content: vec![Block::text(format!("{RUNNERS_NOTE}{note}"))],
    })
}

fn undo(folder: &Folder, request: Request) -> Result<Undone> {
    let trace = folder.trace();
    let change = Changes::open(&trace)?.find(|change| change.seq == request.seq)?;
    let change = change.context("that change is no longer in the trace")?;
    let (_, after) = change
        .after
        .context("no snapshot was taken at the end of that change")?;
    let cwd = files::without_links(&Spec::read(folder)?.cwd()?);
    ensure!(
        cwd == Path::new(&change.before.folder),
        "that change was made in {}, which is not the agent's working folder now",
        change.before.folder
    );
    let work_tree = WorkTree::open(&snapshots::store_of(&trace), &cwd)?;
    let now = work_tree.take(Stage::Before)?;
    ensure!(
        now.root == after.root,
        "the folder is no longer in the work tree {}",
        after.root
    );
    let revert = work_tree.check_revert(&change.before, &after, &now)?;
    revert.ensure_some(&request.title)?;

    let mut log = Log::open_between_runs(&trace, NAME, None)?;
    log.record(now)?;
    let reverted = work_tree.revert(revert);
    // The model is told first. After a kill, a missing second snapshot shows that it may not know.
    let note = match &reverted {
        Ok(reverted) => format!(
            "The user has undone {}. These files are again as they were before it: {}",
            request.title,
            text::elide(&reverted.paths.join(", "), MOST_NAMED_BYTES)
        ),
        Err(_) => CUT_SHORT.into(),
    };
    tell_model(&mut log, &note)?;
    log.record(work_tree.take(Stage::After)?)?;
    let reverted = reverted?;
    Ok(Undone {
        undone: request.title,
        files: reverted.paths,
        skipped: reverted.skipped,
    })
}
