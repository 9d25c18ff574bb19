//! Waits for prompts, and finds what became of them.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use serde::Serialize;

use super::mail::ensure_sent;
use crate::agentd::socket::{Request, Subscription};
use crate::agentd::store::folder::{Folder, Refusal};
use crate::agentd::store::inbox::{self, Done, Queue, ledger};
use crate::agentd::store::report::Report;
use crate::runner::approval;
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

/// Hears why the queue does not move, each time that the wait finds it so.
pub type OnHoldUp<'a> = &'a mut (dyn FnMut(String) + Send);

pub async fn wait(folder: &Folder, n: u64, on_hold_up: OnHoldUp<'_>) -> Result<Answer> {
    ensure_sent(folder, n)?;
    wait_until_done(folder, n..=n, on_hold_up).await?;
    match inbox::done(&folder.inbox(), n)? {
        Some(done) => answer(folder, done),
        None => bail!(Refusal::Missing(format!(
            "{} has no record of prompt {n}",
            folder.name
        ))),
    }
}

/// Waits for every prompt sent so far. Returns those that went wrong among the ones that no earlier
/// call covered, or if there are no new ones, among the same as last time.
pub async fn wait_for_all(folder: &Folder, on_hold_up: OnHoldUp<'_>) -> Result<Vec<Done>> {
    let prompts = inbox::to_await(&folder.inbox())?;
    wait_until_done(folder, 0..=*prompts.end(), on_hold_up).await?;
    let gone_wrong = inbox::gone_wrong(&folder.inbox(), &prompts)?;
    inbox::note_awaited(&folder.inbox(), prompts).await?;
    Ok(gone_wrong)
}

async fn wait_until_done(
    folder: &Folder,
    prompts: RangeInclusive<u64>,
    on_hold_up: OnHoldUp<'_>,
) -> Result<()> {
    let mut subscription = Subscription::open(folder, Request::Look).await;
    let mut queue = Queue::read(&folder.inbox())?;
    while let Some((n, _)) = queue.open.range(prompts.clone()).next() {
        folder.refuse_from_inside("wait for it")?;
        if let Some(cause) = Report::cause_of_death(folder) {
            // It may have answered just before.
            let n = *n;
            queue.refresh()?;
            if queue.open.contains_key(&n) {
                let state = match ledger::left_behind(folder) {
                    Some((sent, ledger::LeftBehind::Ended(_))) if sent == n => {
                        "has begun, and will not run again"
                    }
                    _ => "is still queued",
                };
                bail!(Refusal::Down(format!("prompt {n} {state}, but {cause}")));
            }
            continue;
        }
        if let Some(cause) = hold_up(folder) {
            on_hold_up(cause);
        }
        subscription.changed().await?;
        Folder::existing(&folder.name)?;
        queue.refresh()?;
    }
    Ok(())
}

/// Why the agent's queue does not move, if it does not.
pub fn hold_up(folder: &Folder) -> Option<String> {
    let name = &folder.name;
    if !folder.is_alive() {
        return Some(format!(
            "{name} is stopped; its prompts wait for `agentd start {name}`"
        ));
    }
    let report = Report::read(folder);
    let is_asking = report.question.is_some() || (report.awaits_approval && lacks_answer(folder));
    match (report.error, report.parked) {
        (Some(error), _) => Some(format!("{name}: {error}")),
        (None, Some(parked)) => Some(format!("{name} is {parked}")),
        (None, None) => is_asking
            .then(|| format!("{name} waits for approval; `agentd status {name}` shows the call")),
    }
}

/// The supervisor's report lags an answer by a moment.
fn lacks_answer(folder: &Folder) -> bool {
    let trace = folder.trace();
    !approval::answer_file(&trace).exists()
        && read::standing(&trace).is_ok_and(|standing| standing.waiting_call.is_some())
}

pub fn answer(folder: &Folder, done: Done) -> Result<Answer> {
    let Done {
        n, outcome, result, ..
    } = done;
    let Some((seq, at)) = result else {
        let error = match outcome {
            Outcome::Cancelled => "the prompt was cancelled before it ran",
            _ => "the trace has no record of how this prompt ended",
        };
        return Ok(Answer {
            n,
            outcome,
            response: None,
            error: Some(error.into()),
        });
    };
    let trace = folder.trace();
    match read::event_at(&trace, seq, at)? {
        Some(Event {
            kind: Kind::Result(result),
            ..
        }) => Ok(Answer {
            n,
            outcome,
            response: result.response,
            error: result.error,
        }),
        _ => bail!(Refusal::Missing(format!(
            "the answer to prompt {n} is no longer in the trace"
        ))),
    }
}
