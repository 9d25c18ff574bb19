//! Gets the next reply. If the provider refuses the request, it looks for one that it takes.

use super::attempts::{Reply, call_model, learn_window};
use super::compacting::compact;
use super::{Step, World, refusal};
use crate::provider::failure::stated_window;
use crate::runner::compaction::window;
use crate::trace::*;

/// How often one request may overflow, and be made smaller.
const MOST_OVERFLOWS: usize = 3;

pub async fn next_reply(world: &mut impl World) -> Step<Result<Reply, Failure>> {
    let state = world.state();
    if state.configuration().limits.auto_compact && window::is_crowded(state) {
        compact(world, CompactionReason::Threshold, None).await?;
    }
    let refused = match ask_within_window(world).await? {
        Err(failure) if failure.kind == FailureKind::Rejected => failure,
        answered => return Ok(answered),
    };
    for without in trials(world.state(), &refused) {
        match call_model(world, &Purpose { without, ..Purpose::default() }).await? {
            Err(failure) if !failure.kind.is_outage() => {}
            answered => return Ok(answered),
        }
    }
    Ok(Err(refused))
}

/// What to leave out, in the order in which to try it.
fn trials(state: &State, refused: &Failure) -> Vec<Vec<Withdrawal>> {
    let mut trials = Vec::new();
    if refused.message.to_lowercase().contains("image") && state.history.has_images() {
        trials.push(vec![refusal::images()]);
    }
    trials.push(refusal::left_by_earlier_turns(state));
    trials.retain(|without| !without.is_empty());
    trials
}

async fn ask_within_window(world: &mut impl World) -> Step<Result<Reply, Failure>> {
    for _ in 0..MOST_OVERFLOWS {
        let overflow = match call_model(world, &Purpose::default()).await? {
            Err(failure) if failure.kind == FailureKind::Overflow => failure,
            answered => return Ok(answered),
        };
        let may_compact = world.state().configuration().limits.auto_compact;
        if !may_compact || !make_room(world, &overflow).await? {
            return Ok(Err(overflow));
        }
    }
    call_model(world, &Purpose::default()).await
}

/// Returns whether the next request is smaller.
async fn make_room(world: &mut impl World, overflow: &Failure) -> Step<bool> {
    let output_asked = window::room_for_reply(world.state());
    // An overflow that names no window teaches nothing: it may be a limit on bytes.
    if let Some(stated) = stated_window(&overflow.message)
        && world.state().context_window().is_none_or(|believed| stated < believed)
    {
        learn_window(world, stated)?;
    }
    let asks_less_output = window::room_for_reply(world.state()) < output_asked;
    if asks_less_output && !window::is_crowded(world.state()) {
        return Ok(true);
    }
    compact(world, CompactionReason::Overflow, None).await
}
