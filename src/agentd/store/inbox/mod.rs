//! An agent's inbox: an append-only record of each prompt and of what became of it.
//!
//! A prompt is synced before it is acknowledged. The turn that it is to become is synced before the
//! runner gets it, so after any crash the trace tells whether it ran. Writers hold the file's lock.

pub mod keys;
pub mod ledger;
mod queue;

use std::collections::HashSet;
use std::fs::File;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::common::json::is_default;
use crate::common::jsonl::{Appender, Backward, Line};
use crate::common::{files, json};
use crate::sys;
use crate::trace::Outcome;
pub use queue::Queue;

const CLIENT_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Record {
    Prompt(Prompt),
    Dispatch(Dispatch),
    /// Asks the supervisor to cancel a prompt that has been dispatched.
    Cancel {
        n: u64,
    },
    Done(Done),
    /// `agentd wait` has reported on these prompts.
    Awaited {
        from: u64,
        to: u64,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Serialize, Deserialize)]
struct Prompt {
    n: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    steer: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    key: Option<String>,
    timestamp: Timestamp,
    text: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Dispatch {
    pub n: u64,
    pub turn: u64,
    pub boot: String,
    /// The trace's size at that time.
    #[serde(default)]
    pub trace_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Done {
    pub n: u64,
    pub outcome: Outcome,
    /// The `seq` and time of its `result`, if it became a turn.
    pub result: Option<(u64, Timestamp)>,
    /// Every earlier prompt is done, so a reader need go no further back than to this one.
    oldest_open: u64,
}

fn parse(line: &Line) -> Result<Record> {
    line.parse(|bytes| serde_json::from_slice(bytes))
}

/// The last record that contains `hint` and that `pick` takes.
fn find_last<T>(
    path: &Path,
    hint: &str,
    pick: impl FnMut(Record) -> Option<T>,
) -> Result<Option<T>> {
    find_last_after(path, 0, hint, pick)
}

/// The same, but it need not look before the offset `start`.
fn find_last_after<T>(
    path: &Path,
    start: u64,
    hint: &str,
    mut pick: impl FnMut(Record) -> Option<T>,
) -> Result<Option<T>> {
    let mut lines = Backward::open(path, None)?;
    let hint = memchr::memmem::Finder::new(hint);
    while lines.offset() > start
        && let Some(line) = lines.next_line()?
    {
        if hint.find(line.bytes).is_some()
            && let Some(found) = pick(parse(&line)?)
        {
            return Ok(Some(found));
        }
        lines.skip_block_without(&hint);
    }
    Ok(None)
}

/// The number of the latest prompt, or 0.
pub fn latest(path: &Path) -> Result<u64> {
    let number = |record| {
        if let Record::Prompt(prompt) = record {
            Some(prompt.n)
        } else {
            None
        }
    };
    Ok(find_last(path, "\"prompt\"", number)?.unwrap_or(0))
}

/// The turn that the latest dispatch was for, or 0.
pub fn latest_turn(path: &Path) -> Result<u64> {
    let turn = |record| {
        if let Record::Dispatch(sent) = record {
            Some(sent.turn)
        } else {
            None
        }
    };
    Ok(find_last(path, "\"dispatch\"", turn)?.unwrap_or(0))
}

pub fn done(path: &Path, n: u64) -> Result<Option<Done>> {
    let found = find_last(path, &n.to_string(), |record| match record {
        Record::Done(done) if done.n == n => Some(Some(done)),
        Record::Prompt(prompt) if prompt.n == n => Some(None),
        _ => None,
    });
    Ok(found?.flatten())
}

/// Holds the lock until it is dropped.
async fn lock(path: &Path, patience: Duration) -> Result<Appender> {
    let file = files::open_private(path)?;
    let is_ours = sys::lock::take_within(&file, patience).await?;
    ensure!(
        is_ours,
        "another process has kept {} locked for {patience:?}",
        path.display()
    );
    if file.metadata()?.len() == 0 {
        // The first prompt is safe only if the file's name is.
        path.ancestors()
            .skip(1)
            .take(2)
            .try_for_each(|folder| File::open(folder)?.sync_all())?;
    }
    Appender::new(file, path, "{\"type\"")
}

/// Queues a prompt and returns its number; or, for a `key` seen before, that prompt's number.
pub async fn add(path: &Path, text: String, steer: bool, key: Option<String>) -> Result<u64> {
    let mut file = lock(path, CLIENT_PATIENCE).await?;
    if let Some(key) = &key
        && let Some(earlier) = keys::prompt_with(path, key)?
    {
        // Its first sender may have died before the sync.
        file.sync()?;
        return Ok(earlier);
    }
    let n = latest(path)? + 1;
    let prompt = Prompt {
        n,
        steer,
        key,
        timestamp: Timestamp::now(),
        text,
    };
    file.append(&json::line(&Record::Prompt(prompt)))?;
    file.sync()?;
    Ok(n)
}

fn last_awaited(path: &Path) -> Result<Option<RangeInclusive<u64>>> {
    find_last(path, "\"awaited\"", |record| match record {
        Record::Awaited { from, to } => Some(from..=to),
        _ => None,
    })
}

/// The prompts since those that were last awaited, or if there are none, those again.
pub fn to_await(path: &Path) -> Result<RangeInclusive<u64>> {
    let latest = latest(path)?;
    Ok(match last_awaited(path)? {
        Some(earlier) if *earlier.end() >= latest => earlier,
        Some(earlier) => earlier.end() + 1..=latest,
        None => 1..=latest,
    })
}

pub async fn note_awaited(path: &Path, prompts: RangeInclusive<u64>) -> Result<()> {
    let mut file = lock(path, CLIENT_PATIENCE).await?;
    let is_news = last_awaited(path)?.map_or(0, |earlier| *earlier.end()) < *prompts.end();
    if is_news {
        file.append(&json::line(&Record::Awaited {
            from: *prompts.start(),
            to: *prompts.end(),
        }))?;
    }
    Ok(())
}

/// Those of the prompts that failed, or were cancelled though nobody cancelled them by name.
pub fn gone_wrong(path: &Path, prompts: &RangeInclusive<u64>) -> Result<Vec<Done>> {
    let mut gone_wrong = Vec::new();
    let mut cancelled_on_purpose = HashSet::new();
    find_last(path, "", |record| {
        match record {
            Record::Prompt(prompt) if prompt.n <= *prompts.start() => return Some(()),
            Record::Cancel { n } => drop(cancelled_on_purpose.insert(n)),
            Record::Done(done) if prompts.contains(&done.n) => {
                let was_cut_short = done.outcome == Outcome::Cancelled && done.result.is_some();
                if done.outcome.is_failure() || was_cut_short {
                    gone_wrong.push(done);
                }
            }
            _ => {}
        }
        None
    })?;
    gone_wrong.retain(|done| done.outcome.is_failure() || !cancelled_on_purpose.contains(&done.n));
    gone_wrong.sort_by_key(|done| done.n);
    Ok(gone_wrong)
}
