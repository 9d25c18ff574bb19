//! Gets the next reply. If the provider refuses the request, it looks for one that it takes.

use super::attempts::{Reply, attempt, call_model, call_model_unless};
use super::compacting::compact;
use super::ladder::{self, Rung};
use super::outage::{self, Outage};
use super::{Step, World, learning, refusal};
use crate::provider::failure::stated_window;
use crate::runner::compaction::{cut, window};
use crate::trace::*;

/// How often one request may be made smaller.
const MOST_COMPACTIONS: usize = 3;

/// What came of looking for a request that the server takes.
enum Remedy {
    Found(Result<Reply, Failure>),
    Compacted,
    None,
}

pub async fn next_reply(world: &mut impl World) -> Step<Result<Reply, Failure>> {
    let state = world.state();
    if state.configuration().limits.auto_compact && window::is_crowded(state) {
        compact(world, CompactionReason::Threshold, None).await?;
    }
    let mut compactions = 0;
    let mut outage = Outage::default();
    loop {
        let failure = match ask(world).await? {
            Ok(reply) => return Ok(Ok(reply)),
            // The server took the request, so another form of it would only be paid for again.
            Err(failure) if failure.kind == FailureKind::Rejected && failure.in_reply => {
                return Ok(Err(failure));
            }
            Err(failure) => failure,
        };
        let may_compact =
            world.state().configuration().limits.auto_compact && compactions < MOST_COMPACTIONS;
        match remedy(world, &failure, may_compact).await? {
            Remedy::Found(answered) => return Ok(answered),
            Remedy::Compacted => compactions += 1,
            Remedy::None if outage.wait_if_all_is_refused(world, &failure).await? => {}
            Remedy::None => return Ok(Err(failure)),
        }
    }
}

/// Some servers refuse a part of a request with the status of an outage, and name that part.
async fn ask(world: &mut impl World) -> Step<Result<Reply, Failure>> {
    let names_a_part = |world: &_, failure: &Failure| {
        failure.kind.is_outage() && !ladder::named_by(world, failure).is_empty()
    };
    let failure = match call_model_unless(world, &Purpose::default(), names_a_part).await? {
        Err(failure) if names_a_part(world, &failure) => failure,
        answered => return Ok(answered),
    };
    match ladder::climb(world, &ladder::named_by(world, &failure), &failure).await? {
        Some(answered) => Ok(answered),
        None => call_model(world, &Purpose::default()).await,
    }
}

async fn remedy(world: &mut impl World, failure: &Failure, may_compact: bool) -> Step<Remedy> {
    match failure.kind {
        FailureKind::Overflow if may_compact && make_room(world, failure).await? => {
            Ok(Remedy::Compacted)
        }
        FailureKind::Rejected => remedy_refusal(world, failure, may_compact).await,
        _ if outage::may_be_refusal(failure) => {
            let answered = ladder::climb(world, &ladder::of_messages(world), failure).await?;
            Ok(answered.map_or(Remedy::None, Remedy::Found))
        }
        _ => Ok(Remedy::None),
    }
}

/// From what costs least to what costs most: parts of the request, a summary, and then messages.
async fn remedy_refusal(
    world: &mut impl World,
    failure: &Failure,
    may_compact: bool,
) -> Step<Remedy> {
    if let Some(answered) = ladder::climb(world, &ladder::whole(world, failure), failure).await? {
        return Ok(Remedy::Found(answered));
    }
    if may_compact
        && takes_shorter_history(world).await?
        && compact(world, CompactionReason::Overflow, None).await?
    {
        return Ok(Remedy::Compacted);
    }
    for withdrawals in refusal::of_earlier_messages(world.state()) {
        if let Some(answered) =
            ladder::climb(world, &[Rung::Withdraw(withdrawals)], failure).await?
        {
            return Ok(Remedy::Found(answered));
        }
    }
    Ok(Remedy::None)
}

/// Tries what a compaction would leave, before anything is given up for one.
async fn takes_shorter_history(world: &mut impl World) -> Step<bool> {
    let Some(seqs) = cut::survivors(world.state()) else { return Ok(false) };
    let provisional = vec![Withdrawal::AllBut { seqs }];
    Ok(attempt(world, &Purpose { probe: true, provisional, ..Purpose::default() }).await?.is_ok())
}

/// Returns whether the next request is smaller.
async fn make_room(world: &mut impl World, overflow: &Failure) -> Step<bool> {
    let output_asked = window::room_for_reply(world.state());
    // An overflow that names no window teaches nothing: it may be a limit on bytes.
    if let Some(stated) = stated_window(&overflow.message)
        && world.state().context_window().is_none_or(|believed| stated < believed)
    {
        learning::window(world, stated)?;
    }
    let asks_less_output = window::room_for_reply(world.state()) < output_asked;
    if asks_less_output && !window::is_crowded(world.state()) {
        return Ok(true);
    }
    compact(world, CompactionReason::Overflow, None).await
}
