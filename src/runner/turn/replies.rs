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

/// Why there is no reply.
pub struct NoReply {
    pub failure: Failure,
    /// Whether the server takes other requests, so that what this one added is at fault.
    pub is_blamed: bool,
}

/// What came of looking for a request that the server takes.
enum Remedy {
    Found(Result<Reply, Failure>),
    Compacted,
    /// It refuses every request.
    NotThisRequest,
    None,
}

pub async fn next_reply(world: &mut impl World) -> Step<Result<Reply, NoReply>> {
    let state = world.state();
    if state.configuration().limits.auto_compact && window::is_crowded(state) {
        compact(world, CompactionReason::Threshold, None).await?;
    }
    let mut compactions = 0;
    let mut outage = Outage::default();
    loop {
        if world.state().has_dropped_messages {
            world.update_configuration()?;
        }
        let failure = match ask(world).await? {
            Ok(reply) => return Ok(Ok(reply)),
            Err(failure) => failure,
        };
        match remedy(world, &failure, compactions).await? {
            Remedy::Found(answered) => {
                return Ok(answered.map_err(|failure| NoReply {
                    failure,
                    is_blamed: false,
                }));
            }
            Remedy::Compacted => compactions += 1,
            Remedy::NotThisRequest if world.fall_back()? => {}
            Remedy::NotThisRequest if world.can_suspend() => outage.wait(world, &failure).await?,
            Remedy::NotThisRequest => {
                return Ok(Err(NoReply {
                    failure,
                    is_blamed: false,
                }));
            }
            Remedy::None => return Ok(Err(verdict_on(failure))),
        }
    }
}

fn verdict_on(failure: Failure) -> NoReply {
    let is_blamed = match failure.kind {
        FailureKind::Rejected | FailureKind::Overflow => true,
        // An ending that we do not know may be a filter's.
        FailureKind::Unusable => failure.in_reply,
        _ => !failure.in_reply && outage::may_be_refusal(&failure),
    };
    NoReply { failure, is_blamed }
}

/// An error that names a part of the request is taken at its word, whatever its status.
async fn ask(world: &mut impl World) -> Step<Result<Reply, Failure>> {
    let names_a_part = |world: &_, failure: &Failure| {
        let may_be_about_a_part = match failure.kind {
            FailureKind::Rejected => !failure.in_reply,
            FailureKind::Overflow => stated_window(&failure.message).is_none(),
            FailureKind::Quota => true,
            _ => outage::may_be_refusal(failure),
        };
        may_be_about_a_part && !ladder::named_by(world, failure).is_empty()
    };
    let failure = match call_model_unless(world, &Purpose::default(), names_a_part).await? {
        Err(failure) if names_a_part(world, &failure) => failure,
        answered => return Ok(answered),
    };
    match ladder::climb(world, &ladder::named_by(world, &failure), &failure).await? {
        Some(answered) => Ok(answered),
        None if failure.kind.is_outage() => call_model(world, &Purpose::default()).await,
        None => Ok(Err(failure)),
    }
}

async fn remedy(world: &mut impl World, failure: &Failure, compactions: usize) -> Step<Remedy> {
    let may_compact = world.state().configuration().limits.auto_compact;
    if failure.kind == FailureKind::Overflow {
        let is_smaller =
            may_compact && compactions < MOST_COMPACTIONS && make_room(world, failure).await?;
        return Ok(if is_smaller {
            Remedy::Compacted
        } else {
            Remedy::None
        });
    }
    // Where a reply had begun, the server took the request. Another form would only be paid for again.
    let is_refusal = !failure.in_reply
        && (failure.kind == FailureKind::Rejected || outage::may_be_refusal(failure));
    if !is_refusal {
        return Ok(Remedy::None);
    }
    // The ladder begins with the same request again. So a step is credited only if the server has
    // refused that one after taking another, and a bad moment of the server's costs nothing.
    if !outage::probe(world).await? {
        return Ok(Remedy::NotThisRequest);
    }
    remedy_refusal(world, failure, may_compact && compactions == 0).await
}

/// From what costs least to what costs most: parts of the request, a summary, and then messages.
async fn remedy_refusal(
    world: &mut impl World,
    failure: &Failure,
    may_compact: bool,
) -> Step<Remedy> {
    if let Some(answered) = ladder::climb(world, &ladder::whole(world), failure).await? {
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
    let Some(seqs) = cut::survivors(world.state()) else {
        return Ok(false);
    };
    let provisional = vec![Withdrawal::AllBut { seqs }];
    Ok(attempt(
        world,
        &Purpose {
            probe: true,
            provisional,
            ..Purpose::default()
        },
    )
    .await?
    .is_ok())
}

/// Returns whether the next request is smaller.
async fn make_room(world: &mut impl World, overflow: &Failure) -> Step<bool> {
    let output_asked = window::room_for_reply(world.state());
    // An overflow that names no window teaches nothing: it may be a limit on bytes.
    if let Some(stated) = stated_window(&overflow.message)
        && world
            .state()
            .context_window()
            .is_none_or(|believed| stated < believed)
    {
        learning::window(world, stated)?;
    }
    let asks_less_output = window::room_for_reply(world.state()) < output_asked;
    if asks_less_output && !window::is_crowded(world.state()) {
        return Ok(true);
    }
    compact(world, CompactionReason::Overflow, None).await
}
