//! Replaces the older part of the history with a summary.

use super::attempts::{Reply, call_model};
use super::{Step, World, stop_if_interrupted};
use crate::common::text;
use crate::runner::compaction::{cut, summary};
use crate::trace::*;

/// How often a summary request that overflows is halved.
const MOST_HALVINGS: usize = 3;

/// Returns whether the history shrank.
pub async fn compact(
    world: &mut impl World,
    reason: CompactionReason,
    focus: Option<String>,
) -> Step<bool> {
    let Some(cut) = cut::choose(world.state(), reason, focus) else {
        return Ok(false);
    };
    let mut compaction = cut.compaction;
    let written = match ask_for_summary(world, cut.plan.clone()).await? {
        Ok(reply) if is_summary(&reply) => Ok(reply.text),
        Ok(_) => Err("the summary was empty, refused or cut off".to_owned()),
        // An outage passes, and is no reason to lose history while the request may still fit.
        Err(failure) if failure.kind.is_outage() && reason != CompactionReason::Overflow => {
            return Ok(false);
        }
        Err(_) if reason == CompactionReason::Manual => return Ok(false),
        Err(failure) => Err(failure.message),
    };
    match written {
        // Only a server that ignores the output limit writes twice as much as was planned for.
        Ok(text) => compaction.summary = text::elide(text.trim(), 2 * cut.summary_bytes).into(),
        Err(cause) => {
            let dropped = &world.state().history.entries()[..cut.plan.entries];
            compaction.summary = summary::transcript(dropped, cut.summary_bytes);
            compaction.fallback = Some(cause);
        }
    }
    compaction.configured_by = world.state().configured_by;
    compaction.seen = world.state().latest_seen_files();
    world.record(compaction)?;
    stop_if_interrupted(world)?;
    Ok(true)
}

fn is_summary(reply: &Reply) -> bool {
    reply.stop_reason == StopReason::Stop && !text::is_blank(&reply.text)
}

async fn ask_for_summary(
    world: &mut impl World,
    mut plan: SummaryPlan,
) -> Step<Result<Reply, Failure>> {
    if plan.in_conversation {
        match call_model(world, &Purpose::summary(&plan)).await? {
            Ok(reply) if is_summary(&reply) => return Ok(Ok(reply)),
            Err(failure) if failure.kind.is_outage() => return Ok(Err(failure)),
            // The model may have called a tool, or thought too long. A transcript rules out both.
            _ => plan.in_conversation = false,
        }
    }
    let may_be_too_long = |kind| matches!(kind, FailureKind::Overflow | FailureKind::Rejected);
    for _ in 0..MOST_HALVINGS {
        match call_model(world, &Purpose::summary(&plan)).await? {
            Err(failure) if may_be_too_long(failure.kind) => plan.max_bytes /= 2,
            answered => return Ok(answered),
        }
    }
    call_model(world, &Purpose::summary(&plan)).await
}
