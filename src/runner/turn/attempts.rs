//! One model call, tried again while its failure may pass. This is the only layer that retries.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;

use super::outage::Outage;
use super::{Step, World, flaws, learning, stop_if_interrupted};
use crate::trace::content::{calls_of, text_of};
use crate::trace::*;

/// A provider that asks for a longer wait is not retried in this way.
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(60);
/// With the time that a try itself may take to connect, this makes one try a minute.
pub const LONGEST_OWN_WAIT: Duration = Duration::from_secs(25);

pub struct Reply {
    /// That of its `infer_end`.
    pub seq: u64,
    pub stop_reason: StopReason,
    pub stop_details: Option<String>,
    pub text: String,
    pub has_calls: bool,
}

/// The inner error is a failure that waiting did not cure. The caller may know a remedy.
pub async fn call_model(world: &mut impl World, purpose: &Purpose) -> Step<Result<Reply, Failure>> {
    call_model_unless(world, purpose, |_, _| false).await
}

/// The same, but a failure that `has_remedy` is returned at once.
pub async fn call_model_unless<W: World>(
    world: &mut W,
    purpose: &Purpose,
    has_remedy: impl Fn(&W, &Failure) -> bool,
) -> Step<Result<Reply, Failure>> {
    let mut retries_made = 0;
    let mut outage = Outage::default();
    loop {
        let failure = match attempt(world, purpose).await? {
            Ok(reply) => return Ok(Ok(reply)),
            Err(failure) if has_remedy(world, &failure) => return Ok(Err(failure)),
            Err(failure) => failure,
        };
        if !(outage.has_begun() && failure.kind.is_outage())
            && let Some(retry) = next_retry(world, retries_made, &failure)
        {
            let note = flaws::note_for_retry(&failure, retries_made);
            retries_made = retry.attempt;
            let delay = Duration::from_millis(retry.delay_ms);
            world.record(retry)?;
            if let Some(note) = note {
                world.record(note)?;
            }
            world.wait(Some(delay)).await;
            stop_if_interrupted(world)?;
        } else if failure.kind.is_outage() && world.fall_back()? {
            retries_made = 0;
        } else if failure.kind.is_outage() && world.can_suspend() {
            if !outage.wait_for_next_try(world, &failure).await? {
                return Ok(Err(Failure {
                    kind: FailureKind::Rejected,
                    ..failure
                }));
            }
            retries_made = 0;
        } else {
            return Ok(Err(failure));
        }
    }
}

/// The first delay, doubled for each wait so far.
pub fn backoff(first: Duration, waits_made: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(waits_made))
}

fn next_retry(world: &impl World, retries_made: u32, failure: &Failure) -> Option<Retry> {
    let limits = &world.state().configuration().limits;
    let longest = if world.can_suspend() {
        LONGEST_OWN_WAIT
    } else {
        LONGEST_RETRY_WAIT
    };
    let longest_own = limits
        .max_retry_delay_ms
        .map_or(longest, Duration::from_millis);
    let own_delay =
        backoff(Duration::from_millis(limits.retry_delay_ms), retries_made).min(longest_own);
    let delay = match failure.kind {
        FailureKind::Transient => failure
            .retry_after_ms
            .map_or(own_delay, Duration::from_millis),
        // Each of these is paid for.
        FailureKind::Unusable if world.state().spent_budget() != Some(Resource::Cost) => {
            Duration::ZERO
        }
        _ => return None,
    };
    (delay <= longest.max(longest_own) && retries_made < limits.retries).then(|| Retry {
        attempt: retries_made + 1,
        max_attempts: limits.retries,
        delay_ms: delay.as_millis() as u64,
        error: failure.message.clone(),
    })
}

pub async fn attempt(world: &mut impl World, purpose: &Purpose) -> Step<Result<Reply, Failure>> {
    let start = world.state().next_inference(purpose.clone());
    let iteration = start.iteration;
    world.record(start)?;
    let mut end = world.infer(purpose).await;
    if let Some(flaw) = flaws::in_reply(&end, world.state()).filter(|_| purpose.is_for_reply()) {
        end.stop_reason = StopReason::Error;
        end.error = Some(flaw);
    }
    make_ids_unique(&mut end.content, world.state());

    let reply = Reply {
        seq: world.state().seq + 1,
        stop_reason: end.stop_reason,
        stop_details: end.stop_details.clone(),
        text: text_of(&end.content),
        has_calls: calls_of(&end.content).next().is_some(),
    };
    let failure = end.error.clone().unwrap_or_default();
    let loaded_window = end.context_window;
    let summary = purpose.summarize.is_some();
    world.record(InferEnd {
        iteration,
        summary,
        probe: purpose.probe,
        ..end
    })?;
    if let Some(tokens) = loaded_window {
        learning::window(world, tokens)?;
    }
    if reply.stop_reason.is_kept() {
        return Ok(Ok(reply));
    }
    stop_if_interrupted(world)?;
    Ok(Err(failure))
}

/// Some servers give every call the same id, or none.
fn make_ids_unique(content: &mut [Block], state: &State) {
    let mut ids_in_reply = HashSet::new();
    for (index, block) in content.iter_mut().enumerate() {
        let Block::ToolCall(call) = block else {
            continue;
        };
        let can_go_back = !call.id.is_empty() && ids_in_reply.insert(call.id.clone());
        if !can_go_back || state.history.has_call(&call.id) {
            let own_id = format!("call_{}_{index}", state.seq);
            let provider_id = std::mem::replace(&mut call.id, own_id);
            call.provider_id = can_go_back.then_some(provider_id);
        }
    }
}
