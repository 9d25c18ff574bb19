//! The loop: one prompt through to its `result`.
//!
//! It decides, and a [`World`] acts. The limits, the model and the turn's progress are all in the
//! fold of the trace. Only its count of rejected answers starts afresh when a turn is resumed.

mod answers;
mod attempts;
mod calls;
mod compacting;
mod daily_budget;
mod flaws;
mod ladder;
mod learning;
pub mod outage;
mod refusal;
mod replies;
#[cfg(test)]
mod scripted;
#[cfg(test)]
mod tests;
mod world;

use std::time::Duration;

use anyhow::Result;

use crate::trace::*;
use attempts::Reply;
use flaws::Repetition;
use replies::NoReply;
pub use world::{Consent, Interruption, Review, World};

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
    if !world.reviews_prompts() {
        world.record(AgentStart::new(prompt))?;
        return go_on(world).await;
    }
    world.record(AgentStart {
        prompt: prompt.clone(),
        under_review: true,
    })?;
    world.start_clock();
    let review = world.review_prompt(&prompt).await;
    match world.interruption() {
        Some(Interruption::End(Ending::Failed(failure))) => {
            return fail_alone(world, failure.message).map(Some);
        }
        Some(Interruption::End(ending)) => return close(world, ending).map(Some),
        Some(Interruption::Leave) => return close(world, Ending::Cancelled).map(Some),
        None => {}
    }
    if let Some(reason) = review.objection {
        return fail_alone(world, format!("a hook blocked the prompt: {reason}")).map(Some);
    }
    tell(world, review.context)?;
    go_on(world).await
}

/// Passes on what hooks have printed for the model.
pub fn tell(world: &mut impl World, context: Vec<String>) -> Result<()> {
    context
        .iter()
        .try_for_each(|words| world.record(flaws::note(words)))
}

/// Takes the open turn from where it stands to its end, as [`run`] does.
pub async fn go_on(world: &mut impl World) -> Result<Option<Outcome>> {
    world.start_clock();
    match iterate(world).await {
        Ok(ending) | Err(Stop::Interrupted(Interruption::End(ending))) => {
            world.snapshot_after().await?;
            close(world, ending).map(Some)
        }
        Err(Stop::Interrupted(Interruption::Leave)) => Ok(None),
        Err(Stop::Fatal(error)) => Err(error),
    }
}

/// A turn that fails before the model is asked. Its prompt does not stay in the history.
pub fn refuse(world: &mut impl World, prompt: String, cause: String) -> Result<Outcome> {
    world.record(AgentStart::new(prompt))?;
    fail_alone(world, cause)
}

fn fail_alone(world: &mut impl World, cause: String) -> Result<Outcome> {
    let withdrawals = refusal::after_refused_request(world.state());
    close(
        world,
        Ending::Refused(Failure::rejected(cause), withdrawals),
    )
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
    let mut answers = answers::Judge::default();
    loop {
        // A turn that has waited for approval may go on in the middle of a reply's calls.
        if world.state().open_calls().next().is_none() {
            match next_ending(world).await? {
                Some(Ending::Completed(answer)) => {
                    if let Some(ending) = answers.judge(world, answer).await? {
                        return Ok(ending);
                    }
                }
                Some(ending) => return Ok(ending),
                None => {}
            }
        }
        calls::run(world).await?;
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

/// Gets a reply. `None` if it has calls to run.
async fn next_ending(world: &mut impl World) -> Step<Option<Ending>> {
    if let Some(ending) = daily_budget::wait_for_room(world).await? {
        return Ok(Some(ending));
    }
    if let Some(ending) = consult_hooks(world).await? {
        return Ok(Some(ending));
    }
    match replies::next_reply(world).await? {
        Ok(reply) => {
            if reply.stop_reason == StopReason::Length {
                learning::cut_reply(world)?;
            }
            Ok(ending_of(reply, world.state()))
        }
        Err(NoReply {
            failure,
            is_blamed: false,
        }) => Ok(Some(Ending::Failed(failure))),
        Err(NoReply {
            failure,
            is_blamed: true,
        }) => Ok(Some(Ending::Refused(
            failure,
            refusal::after_refused_request(world.state()),
        ))),
    }
}

/// Before a model call, hooks may add to the history, or end the turn.
async fn consult_hooks(world: &mut impl World) -> Step<Option<Ending>> {
    let review = world.review_request().await?;
    if let Some(reason) = review.objection {
        stop_if_interrupted(world)?;
        return Ok(Some(if review.halts {
            Ending::Yielded
        } else {
            Ending::rejected(format!("a hook stopped the turn. {reason}").trim_end())
        }));
    }
    add_messages(world, &review.messages)?;
    tell(world, review.context)?;
    Ok(None)
}

/// Returns whether any of them had something to say.
fn add_messages(world: &mut impl World, messages: &[String]) -> Result<bool> {
    let mut has_added = false;
    for content in messages.iter().map(|text| content::parse_prompt(text)) {
        if !content.is_empty() {
            world.record(Message::User { content })?;
            has_added = true;
        }
    }
    Ok(has_added)
}

fn ending_of(reply: Reply, state: &State) -> Option<Ending> {
    match reply.stop_reason {
        StopReason::Length => Some(Ending::Exhausted(Resource::Output)),
        StopReason::Refusal => {
            let reason = reply
                .stop_details
                .map(|words| format!(" ({words})"))
                .unwrap_or_default();
            let failure =
                Failure::rejected(format!("the model refused{reason}. {}", reply.text).trim_end());
            Some(Ending::Refused(
                failure,
                refusal::after_refusing_reply(state, reply.seq),
            ))
        }
        _ if reply.has_calls => None,
        _ => Some(Ending::Completed(reply.text)),
    }
}

/// Waits for `delay`, or until told to look again. The caller then finds out whether the reason
/// still holds. So does the next runner, if this one exits meanwhile.
async fn suspend(
    world: &mut impl World,
    suspension: Suspension,
    delay: Option<Duration>,
) -> Step<()> {
    world.record(suspension)?;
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
