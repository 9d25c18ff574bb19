//! The loop: one prompt through to its `result`.
//!
//! It decides, and a [`World`] acts. It keeps no state of its own between iterations: the limits,
//! the model and the turn's progress are all in the fold of the trace.

mod attempts;
mod compacting;
mod flaws;
mod ladder;
mod learning;
mod outage;
mod refusal;
mod replies;
#[cfg(test)]
mod scripted;
#[cfg(test)]
mod tests;
mod world;

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::trace::*;
use attempts::Reply;
use flaws::Repetition;
use replies::NoReply;
pub use world::{Interruption, World};

/// Why the loop cannot take its next step.
enum Stop {
    Interrupted(Interruption),
    /// The trace cannot be written.
    Fatal(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Fatal(error)
    }
}

type Step<T> = Result<T, Stop>;

/// `None` if the turn is left waiting for the next runner.
pub async fn run(world: &mut impl World, prompt: String) -> Result<Option<Outcome>> {
    world.record(AgentStart { prompt })?;
    go_on(world).await
}

/// Takes the open turn from where it stands to its end, as [`run`] does.
pub async fn go_on(world: &mut impl World) -> Result<Option<Outcome>> {
    world.start_clock();
    match iterate(world).await {
        Ok(ending) | Err(Stop::Interrupted(Interruption::End(ending))) => {
            close(world, ending).map(Some)
        }
        Err(Stop::Interrupted(Interruption::Leave)) => Ok(None),
        Err(Stop::Fatal(error)) => Err(error),
    }
}

/// A turn that fails before the model is asked. Its prompt does not stay in the history.
pub fn refuse(world: &mut impl World, prompt: String, cause: String) -> Result<Outcome> {
    world.record(AgentStart { prompt })?;
    let withdrawals = refusal::after_refused_request(world.state());
    close(world, Ending::Refused(Failure::rejected(cause), withdrawals))
}

/// Only a fatal error is returned. Any other failure is in the trace.
pub async fn compact_between_turns(world: &mut impl World, focus: Option<String>) -> Result<()> {
    match compacting::compact(world, CompactionReason::Manual, focus).await {
        Err(Stop::Fatal(error)) => Err(error),
        Ok(_) | Err(Stop::Interrupted(_)) => Ok(()),
    }
}

fn close(world: &mut impl World, ending: Ending) -> Result<Outcome> {
    let outcome = ending.outcome();
    for kind in world.state().closing(ending) {
        world.record(kind)?;
    }
    Ok(outcome)
}

async fn iterate(world: &mut impl World) -> Step<Ending> {
    loop {
        let reply = match replies::next_reply(world).await? {
            Ok(reply) => reply,
            Err(NoReply { failure, is_blamed: false }) => return Ok(Ending::Failed(failure)),
            Err(NoReply { failure, is_blamed: true }) => {
                return Ok(Ending::Refused(failure, refusal::after_refused_request(world.state())));
            }
        };
        if reply.stop_reason == StopReason::Length {
            learning::cut_reply(world)?;
        }
        if let Some(ending) = ending_of(reply, world.state()) {
            return Ok(ending);
        }
        run_tools(world).await?;
        stop_if_interrupted(world)?;
        if world.asked_to_yield() {
            return Ok(Ending::Yielded);
        }
        if let Some(resource) = world.state().spent_budget() {
            return Ok(Ending::Exhausted(resource));
        }
        match flaws::repetition(world.state()) {
            Repetition::Harmless => {}
            Repetition::Suspect => world.record(flaws::note_on_repetition())?,
            Repetition::Endless => return Ok(Ending::Exhausted(Resource::Repeats)),
        }
    }
}

/// `None` if the reply has calls to run.
fn ending_of(reply: Reply, state: &State) -> Option<Ending> {
    match reply.stop_reason {
        StopReason::Length => Some(Ending::Exhausted(Resource::Output)),
        StopReason::Refusal => {
            let reason = reply.stop_details.map(|words| format!(" ({words})")).unwrap_or_default();
            let failure =
                Failure::rejected(format!("the model refused{reason}. {}", reply.text).trim_end());
            Some(Ending::Refused(failure, refusal::after_refusing_reply(state, reply.seq)))
        }
        _ if reply.has_calls => None,
        _ => Some(Ending::Completed(reply.text)),
    }
}

/// Runs the open calls in batches. Each batch has ended before the next begins.
async fn run_tools(world: &mut impl World) -> Step<()> {
    let iteration = world.state().open_turn.map_or(0, |turn| turn.iteration);
    while world.state().open_calls().next().is_some() {
        stop_if_interrupted(world)?;
        let batch = world.state().open_calls().take(world.batch_size());
        let batch: Vec<(usize, Call)> = batch.map(|(place, call)| (place, call.clone())).collect();
        for (place, call) in batch {
            world.record(ToolCall::of(&call, iteration))?;
            world.start_tool(place, &call);
        }
        while let Some(result) = world.next_tool_result().await {
            world.record(ToolResult { iteration, ..result })?;
        }
    }
    Ok(())
}

/// Waits for `delay`, or until told to look again. The caller then finds out whether the reason
/// still holds. So does the next runner, if this one exits meanwhile.
async fn suspend(
    world: &mut impl World,
    reason: SuspensionReason,
    message: &str,
    delay: Option<Duration>,
) -> Step<()> {
    let until = delay.and_then(|delay| Timestamp::now().checked_add(delay).ok());
    world.record(Suspension { reason, message: message.into(), until })?;
    world.wait(delay).await;
    stop_if_interrupted(world)?;
    Ok(world.reload_settings()?)
}

fn stop_if_interrupted(world: &mut impl World) -> Step<()> {
    match world.interruption() {
        Some(interruption) => Err(Stop::Interrupted(interruption)),
        None => Ok(()),
    }
}
