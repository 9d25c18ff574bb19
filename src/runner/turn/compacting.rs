//! Gets the next reply, making room first if the window is nearly full or proves to be.

use super::attempts::{Reply, call_model, learn_window};
use super::{Step, World, stop_if_interrupted};
use crate::common::text;
use crate::provider::failure::stated_window;
use crate::runner::compaction::{cut, summary, window};
use crate::trace::*;

/// How often a request that the provider refuses is changed and sent again.
const MOST_REMEDIES: usize = 3;
/// How often a summary request that overflows is halved.
const MOST_HALVINGS: usize = 3;

pub async fn next_reply(world: &mut impl World) -> Step<Reply> {
    let state = world.state();
    if state.configuration().limits.auto_compact && window::is_crowded(state) {
        compact(world, CompactionReason::Threshold, None).await?;
    }
    let mut remedies_tried = 0;
    loop {
        let failure = match call_model(world, None).await? {
            Ok(reply) => return Ok(reply),
            Err(failure) => failure,
        };
        if remedies_tried == MOST_REMEDIES || !remedy(world, &failure).await? {
            return Err(failure.into());
        }
        remedies_tried += 1;
    }
}

/// Returns whether the next request differs from the one that failed.
async fn remedy(world: &mut impl World, failure: &Failure) -> Step<bool> {
    let state = world.state();
    let blames_image = failure.message.to_lowercase().contains("image");
    match failure.kind {
        FailureKind::Overflow if state.configuration().limits.auto_compact => {
            make_room(world, failure).await
        }
        FailureKind::Rejected if blames_image && state.history.has_images() => {
            world.record(Withdrawal::Images(ImageNotes {
                in_prompt: "(image left out: the provider refused the request with it)".into(),
                in_result: "(The image is left out: the provider refused the request with it.)"
                    .into(),
            }))?;
            Ok(true)
        }
        _ => Ok(false),
    }
}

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

/// Returns whether the history shrank.
pub async fn compact(
    world: &mut impl World,
    reason: CompactionReason,
    focus: Option<String>,
) -> Step<bool> {
    let Some(cut) = cut::choose(world.state(), reason, focus) else { return Ok(false) };
    let mut compaction = cut.compaction;
    let written = match ask_for_summary(world, cut.plan.clone()).await? {
        Ok(reply) if reply.stop_reason == StopReason::Stop && !text::is_blank(&reply.text) => {
            Ok(reply.text)
        }
        Ok(_) => Err("the summary was empty, refused or cut off".to_owned()),
        // An outage passes, and is no reason to lose history while the request may still fit.
        Err(failure) if failure.kind.is_outage() && reason != CompactionReason::Overflow => {
            return Ok(false);
        }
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
    world.record(compaction)?;
    stop_if_interrupted(world)?;
    Ok(true)
}

async fn ask_for_summary(
    world: &mut impl World,
    mut plan: SummaryPlan,
) -> Step<Result<Reply, Failure>> {
    for _ in 0..MOST_HALVINGS {
        match call_model(world, Some(&plan)).await? {
            Err(failure) if failure.kind == FailureKind::Overflow => plan.max_bytes /= 2,
            answered => return Ok(answered),
        }
    }
    call_model(world, Some(&plan)).await
}
