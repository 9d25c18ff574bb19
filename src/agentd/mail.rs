//! A client's dealings with an agent's queue: send, wait and cancel.

use std::ops::RangeInclusive;

use anyhow::Result;
use serde::Serialize;

use super::bell::{Bell, Ring};
use super::folder::{Folder, Refusal};
use super::inbox::{self, Done, Queue};
use crate::program::misuse;
use crate::trace::{Event, Kind, Outcome, read};

#[derive(Serialize)]
pub struct Answer {
    pub n: u64,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Returns the prompt's number once it is safe on disk.
pub async fn send(
    folder: &Folder,
    prompt: String,
    steer: bool,
    key: Option<String>,
) -> Result<u64> {
    let n =
        inbox::add(&folder.inbox(), crate::driver::frameable(prompt).map_err(misuse)?, steer, key)?;
    let bell = Bell::ring(folder, Ring::Look).await;
    if steer {
        bell.answered().await;
    }
    Ok(n)
}

/// Returns the number of the prompt that was cancelled, if one was still open.
pub async fn cancel(folder: &Folder, n: Option<u64>) -> Result<Option<u64>> {
    n.map(|n| ensure_sent(folder, n)).transpose()?;
    let cancelled = Queue::read(&folder.inbox())?.cancel(n)?;
    Bell::ring(folder, Ring::Look).await.answered().await;
    Ok(cancelled)
}

fn ensure_sent(folder: &Folder, n: u64) -> Result<()> {
    let sent = (1..=inbox::latest(&folder.inbox())?).contains(&n);
    Ok(sent
        .then_some(())
        .ok_or_else(|| Refusal::Missing(format!("{} has no prompt {n}", folder.name)))?)
}

pub async fn wait(folder: &Folder, n: u64) -> Result<Answer> {
    ensure_sent(folder, n)?;
    wait_until_done(folder, n..=n).await?;
    let done = inbox::done(&folder.inbox(), n)?;
    answer(
        folder,
        done.ok_or_else(|| {
            Refusal::Missing(format!("{} has no record of prompt {n}", folder.name))
        })?,
    )
}

/// Waits for every prompt sent so far.
pub async fn wait_for_all(folder: &Folder) -> Result<()> {
    let latest = inbox::latest(&folder.inbox())?;
    wait_until_done(folder, 0..=latest).await
}

async fn wait_until_done(folder: &Folder, prompts: RangeInclusive<u64>) -> Result<()> {
    let mut bell = Bell::ring(folder, Ring::Look).await;
    let mut queue = Queue::read(&folder.inbox())?;
    while queue.open.range(prompts.clone()).next().is_some() {
        bell.changed().await?;
        Folder::existing(&folder.name)?;
        queue.refresh()?;
    }
    Ok(())
}

fn answer(folder: &Folder, Done { n, outcome, result, .. }: Done) -> Result<Answer> {
    let Some((seq, at)) = result else {
        let error = if outcome == Outcome::Cancelled {
            "the prompt was cancelled before it ran"
        } else {
            "the trace has no record of how this prompt ended"
        };
        return Ok(Answer { n, outcome, response: None, error: Some(error.into()) });
    };
    match read::event_before(&folder.trace(), read::offset_after(&folder.trace(), seq)?)? {
        Some(Event { kind: Kind::Result(result), timestamp, .. }) if timestamp == at => {
            Ok(Answer { n, outcome, response: result.response, error: result.error })
        }
        _ => {
            Err(Refusal::Missing(format!("the answer to prompt {n} is no longer in the trace"))
                .into())
        }
    }
}
