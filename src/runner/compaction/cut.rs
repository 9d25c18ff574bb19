//! Where to cut the history. What is older is summarised; the rest, and the open turn's prompt, stay.

use jiff::Timestamp;

use super::{quoting, summary, window};
use crate::trace::{Compaction, CompactionReason, Entry, Item, State, SummaryPlan};

const MOST_KEPT_BYTES: u64 = 80_000;
const USUAL_BYTES_PER_TOKEN: u64 = 4;
const FEWEST_QUOTED_BYTES: u64 = 2000;
const MOST_QUOTED_BYTES: u64 = 32_000;
/// Code and JSON are about this dense, and prose is less so.
const DENSE_BYTES_PER_TOKEN: u64 = 3;
/// Denser still, as a summary request has no second way to shrink: two and a half.
const TRANSCRIPT_BYTES_PER_TWO_TOKENS: u64 = 5;
/// What a summary request holds beside the transcript.
const SUMMARY_INSTRUCTION_TOKENS: u64 = 256;
const FEWEST_TRANSCRIPT_TOKENS: u64 = 1024;

pub struct Cut {
    pub plan: SummaryPlan,
    /// The event, but for its summary.
    pub compaction: Compaction,
    /// How long a summary the window has room for.
    pub summary_bytes: usize,
}

/// `None` if compacting cannot help.
pub fn choose(state: &State, reason: CompactionReason, focus: Option<String>) -> Option<Cut> {
    if !can_help(state, reason) {
        return None;
    }
    let entries = state.history.entries();
    let (dropped, kept) = entries.split_at(entries.len() - count_kept(state, reason)?);
    let prompt_among_dropped = dropped.iter().find(|entry| state.is_open_prompt(entry));
    Some(Cut {
        plan: SummaryPlan {
            reason,
            entries: dropped.len(),
            max_bytes: transcript_bytes(state, reason) as usize,
            instructions: focus,
            in_conversation: reason != CompactionReason::Overflow
                && state.cadence.is_warm(Timestamp::now())
                && window::has_room_for_summary(state),
        },
        compaction: Compaction {
            reason,
            preface: Some(summary::PREFACE.into()),
            prompts: prompts_to_quote(state, dropped, reason),
            tokens_before: state.context_tokens(),
            pinned: prompt_among_dropped.map(|prompt| prompt.seq),
            kept_from: kept.first().map(|entry| entry.seq),
            kept: kept.len(),
            ..Compaction::default()
        },
        summary_bytes: (window::summary_share(state) * DENSE_BYTES_PER_TOKEN) as usize,
    })
}

/// The entries that a compaction after an overflow would leave. `None` if it would not be made.
pub fn survivors(state: &State) -> Option<Vec<u64>> {
    let reason = CompactionReason::Overflow;
    let entries = state.history.entries();
    let kept = count_kept(state, reason).filter(|_| can_help(state, reason))?;
    // The newest entry is tried too, since it may be what the server refuses.
    let first_kept = entries.len() - kept.max(1);
    let stays =
        |(index, entry): &(usize, &Entry)| *index >= first_kept || state.is_open_prompt(entry);
    let staying = entries
        .iter()
        .enumerate()
        .filter(stays)
        .map(|(_, entry)| entry);
    // With no summary before them, they must begin with a user's message.
    let staying = staying.skip_while(|entry| matches!(entry.item, Item::Reply { .. }));
    Some(staying.map(|entry| entry.seq).collect())
}

fn prompts_to_quote(state: &State, dropped: &[Entry], reason: CompactionReason) -> Vec<String> {
    let dropped_bytes: u64 = dropped.iter().map(|entry| entry.measure().bytes).sum();
    let sixteenth_of_window = window::working(state) / 16 * DENSE_BYTES_PER_TOKEN;
    let shrunk = match reason {
        // The window may be unknown, and the history must shrink even if it is all prompts.
        CompactionReason::Overflow => (dropped_bytes / 2).max(FEWEST_QUOTED_BYTES),
        _ => u64::MAX,
    };
    let room = sixteenth_of_window.min(shrunk).min(MOST_QUOTED_BYTES);
    quoting::choose(
        dropped.iter().filter(|entry| !state.is_open_prompt(entry)),
        room as usize,
    )
}

fn can_help(state: &State, reason: CompactionReason) -> bool {
    let Some(window) = state.context_window() else {
        return true;
    };
    let fixed = window::fixed_tokens(state);
    if fixed > window {
        return false;
    }
    // A prompt that crowds the window by itself would cause a compaction before every call. It is
    // better to go on for as long as the request fits.
    let would_stay_crowded = fixed + window::summary_share(state) > window::threshold(window);
    let still_fits = state.context_tokens() < window;
    !(reason == CompactionReason::Threshold && would_stay_crowded && still_fits)
}

/// How many of the newest entries stay. `None` if there is nothing to summarise.
fn count_kept(state: &State, reason: CompactionReason) -> Option<usize> {
    let entries = state.history.entries();
    let can_be_dropped = |entry: &Entry| !state.is_open_prompt(entry) && !entry.item.is_summary();
    let oldest_to_drop = entries.iter().position(can_be_dropped)?;

    let mut bytes_left = bytes_to_keep(state, reason);
    let mut kept = 0;
    for entry in entries[oldest_to_drop + 1..].iter().rev() {
        let Some(rest) = bytes_left.checked_sub(entry.measure().bytes) else {
            break;
        };
        bytes_left = rest;
        kept += 1;
    }
    // A prompt that has had no reply yet stays anyway, so there is no need to summarise it too.
    let ends_with_prompt = entries
        .last()
        .is_some_and(|last| state.is_open_prompt(last));
    Some(kept.max(usize::from(ends_with_prompt)))
}

fn bytes_to_keep(state: &State, reason: CompactionReason) -> u64 {
    let history = state.history.measure().bytes;
    let wanted = match state.configuration().limits.keep_recent {
        // With more than half kept, the next compaction would soon be due.
        Some(tokens) => tokens
            .saturating_mul(USUAL_BYTES_PER_TOKEN)
            .min(history / 2),
        None => {
            // Half as many bytes as the window has tokens fill about an eighth of it.
            let eighth_of_window = window::working(state) / 2;
            MOST_KEPT_BYTES.min(history / 4).min(eighth_of_window)
        }
    };
    wanted.max(unseen_bytes_that_fit(state, reason))
}

/// The newest results may take more than the usual room, since the model has yet to see them.
fn unseen_bytes_that_fit(state: &State, reason: CompactionReason) -> u64 {
    let is_in_turn = state.open_turn.is_some();
    let Some(newest) = state.history.entries().last() else {
        return 0;
    };
    let bytes = newest.measure().bytes;
    let summary_and_reply = 2 * window::summary_share(state);
    let tokens_after =
        window::fixed_tokens(state) + summary_and_reply + bytes / DENSE_BYTES_PER_TOKEN;
    let fits = tokens_after < window::assumed(state);
    if is_in_turn && reason == CompactionReason::Threshold && fits {
        bytes
    } else {
        0
    }
}

/// How much of the dropped entries a summary request may hold.
fn transcript_bytes(state: &State, reason: CompactionReason) -> u64 {
    let free =
        window::assumed(state) - window::room_for_summary(state) - SUMMARY_INSTRUCTION_TOKENS;
    let free = free.min(state.configuration().limits.price_step.unwrap_or(u64::MAX));
    let tokens = match reason {
        // All that is known for sure is that the last request was too large.
        CompactionReason::Overflow => {
            free.min(state.context_tokens().max(FEWEST_TRANSCRIPT_TOKENS))
        }
        _ => free,
    };
    tokens * TRANSCRIPT_BYTES_PER_TWO_TOKENS / 2
}
