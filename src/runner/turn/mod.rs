//! The loop: one prompt through to its `result`.
//!
//! It decides, and a [`World`] acts. It keeps no state of its own between iterations: the limits,
//! the model and the turn's progress are all in the fold of the trace.

mod attempts;
mod compacting;
#[cfg(test)]
mod scripted;
#[cfg(test)]
mod tests;
mod world;

use anyhow::Result;

use crate::common::text;
use crate::trace::*;
use attempts::Reply;
pub use world::World;

/// Why the loop cannot take its next step.
enum Stop {
    Ended(Ending),
    /// The trace cannot be written.
    Fatal(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Fatal(error)
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Ended(Ending::Failed(failure))
    }
}

type Step<T> = Result<T, Stop>;

pub async fn run(world: &mut impl World, prompt: String) -> Result<Outcome> {
    world.record(AgentStart { prompt })?;
    world.start_clock();
    match iterate(world).await {
        Ok(ending) | Err(Stop::Ended(ending)) => close(world, ending),
        Err(Stop::Fatal(error)) => Err(error),
    }
}

/// A turn that fails before the model is asked.
pub fn refuse(world: &mut impl World, prompt: String, cause: String) -> Result<Outcome> {
    world.record(AgentStart { prompt })?;
    close(world, Ending::rejected(cause))
}

/// Only a fatal error is returned. Any other failure is in the trace.
pub async fn compact_between_turns(world: &mut impl World, focus: Option<String>) -> Result<()> {
    match compacting::compact(world, CompactionReason::Manual, focus).await {
        Err(Stop::Fatal(error)) => Err(error),
        Ok(_) | Err(Stop::Ended(_)) => Ok(()),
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
        let reply = compacting::next_reply(world).await?;
        if let Some(ending) = ending_of(reply) {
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
    }
}

/// `None` if the reply has calls to run.
fn ending_of(reply: Reply) -> Option<Ending> {
    match reply.stop_reason {
        StopReason::Length => Some(Ending::Exhausted(Resource::Output)),
        StopReason::Refusal => {
            Some(Ending::rejected(format!("the model refused. {}", reply.text).trim_end()))
        }
        _ if reply.has_calls => None,
        _ if text::is_blank(&reply.text) => Some(Ending::empty_reply()),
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

fn stop_if_interrupted(world: &mut impl World) -> Step<()> {
    match world.interruption() {
        Some(ending) => Err(Stop::Ended(ending)),
        None => Ok(()),
    }
}
