//! One model call, tried again while its failure may pass. This is the only layer that retries.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;

use super::{Step, World, stop_if_interrupted};
use crate::runner::compaction::window;
use crate::trace::content::{calls_of, text_of};
use crate::trace::*;

/// A provider that asks for a longer wait ends the turn, with `retry_at`.
const LONGEST_WAIT_MS: u64 = 60_000;

pub struct Reply {
    pub stop_reason: StopReason,
    pub text: String,
    pub has_calls: bool,
}

/// The inner error is a failure that waiting did not cure. The caller may know a remedy.
pub async fn call_model(
    world: &mut impl World,
    summarize: Option<&SummaryPlan>,
) -> Step<Result<Reply, Failure>> {
    let mut retries_made = 0;
    loop {
        let failure = match attempt(world, summarize).await? {
            Ok(reply) => return Ok(Ok(reply)),
            Err(failure) => failure,
        };
        let limits = &world.state().configuration().limits;
        let Some(retry) = next_retry(limits, retries_made, &failure) else {
            return Ok(Err(failure));
        };
        retries_made = retry.attempt;
        let delay = Duration::from_millis(retry.delay_ms);
        world.record(retry)?;
        world.wait(delay).await;
        stop_if_interrupted(world)?;
    }
}

fn next_retry(limits: &Limits, retries_made: u32, failure: &Failure) -> Option<Retry> {
    let doubling = 2_u64.saturating_pow(retries_made);
    let backoff_ms = limits.retry_delay_ms.saturating_mul(doubling).min(LONGEST_WAIT_MS);
    let delay_ms = failure.retry_after_ms.unwrap_or(backoff_ms);
    let may_pass = failure.kind == FailureKind::Transient && delay_ms <= LONGEST_WAIT_MS;
    (may_pass && retries_made < limits.retries).then(|| Retry {
        attempt: retries_made + 1,
        max_attempts: limits.retries,
        delay_ms,
        error: failure.message.clone(),
    })
}

async fn attempt(
    world: &mut impl World,
    summarize: Option<&SummaryPlan>,
) -> Step<Result<Reply, Failure>> {
    let start = world.state().next_inference(summarize.cloned());
    let iteration = start.iteration;
    let max_output = match summarize {
        Some(_) => Some(window::room_for_summary(world.state())),
        None => window::room_for_reply(world.state()),
    };
    world.record(start)?;
    let mut end = world.infer(summarize, max_output).await;
    make_ids_unique(&mut end.content, world.state());

    let reply = Reply {
        stop_reason: end.stop_reason,
        text: text_of(&end.content),
        has_calls: calls_of(&end.content).next().is_some(),
    };
    let failure = end.error.clone().unwrap_or_default();
    let loaded_window = end.context_window;
    world.record(InferEnd { iteration, summary: summarize.is_some(), ..end })?;
    if let Some(tokens) = loaded_window {
        learn_window(world, tokens)?;
    }
    if reply.stop_reason.is_kept() {
        return Ok(Ok(reply));
    }
    stop_if_interrupted(world)?;
    Ok(Err(failure))
}

pub fn learn_window(world: &mut impl World, tokens: u64) -> Result<()> {
    let mut learned = world.state().learned_here();
    if learned.context_window == Some(tokens) {
        return Ok(());
    }
    learned.context_window = Some(tokens);
    world.record(learned)
}

/// Some servers give every call the same id, or none.
fn make_ids_unique(content: &mut [Block], state: &State) {
    let mut ids_in_reply = HashSet::new();
    for (index, block) in content.iter_mut().enumerate() {
        let Block::ToolCall(call) = block else { continue };
        let can_go_back = !call.id.is_empty() && ids_in_reply.insert(call.id.clone());
        if !can_go_back || state.history.has_call(&call.id) {
            let own_id = format!("call_{}_{index}", state.seq);
            let provider_id = std::mem::replace(&mut call.id, own_id);
            call.provider_id = can_go_back.then_some(provider_id);
        }
    }
}
