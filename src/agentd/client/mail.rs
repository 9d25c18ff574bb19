//! A client's dealings with an agent's queue: send, wait and cancel.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::agentd::socket::{Request, Subscription};
use crate::agentd::store::folder::{Folder, Refusal};
use crate::agentd::store::inbox::{self, Done, Queue};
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
    let subscription = Subscription::open(folder, Request::Look).await;
    if steer {
        subscription.acknowledged().await;
    }
    Ok(n)
}

/// Returns the number of the prompt that was cancelled, if one was still open.
pub async fn cancel(folder: &Folder, n: Option<u64>) -> Result<Option<u64>> {
    if let Some(n) = n {
        ensure_sent(folder, n)?;
    }
    let cancelled = Queue::read(&folder.inbox())?.cancel(n)?;
    Subscription::open(folder, Request::Look).await.acknowledged().await;
    Ok(cancelled)
}

fn ensure_sent(folder: &Folder, n: u64) -> Result<()> {
    if !(1..=inbox::latest(&folder.inbox())?).contains(&n) {
        bail!(Refusal::Missing(format!("{} has no prompt {n}", folder.name)));
    }
    Ok(())
}

pub async fn wait(folder: &Folder, n: u64) -> Result<Answer> {
    ensure_sent(folder, n)?;
    wait_until_done(folder, n..=n).await?;
    match inbox::done(&folder.inbox(), n)? {
        Some(done) => answer(folder, done),
        None => bail!(Refusal::Missing(format!("{} has no record of prompt {n}", folder.name))),
    }
}

/// Waits for every prompt sent so far.
pub async fn wait_for_all(folder: &Folder) -> Result<()> {
    let latest = inbox::latest(&folder.inbox())?;
    wait_until_done(folder, 0..=latest).await
}

async fn wait_until_done(folder: &Folder, prompts: RangeInclusive<u64>) -> Result<()> {
    let mut subscription = Subscription::open(folder, Request::Look).await;
    let mut queue = Queue::read(&folder.inbox())?;
    while queue.open.range(prompts.clone()).next().is_some() {
        subscription.changed().await?;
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
