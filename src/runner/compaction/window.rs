//! How the window is shared between the request, the reply and a summary. All sizes are in tokens.

use crate::trace::State;

const MOST_RESERVED: u64 = 16_384;
const SHORTEST_REPLY: u64 = 256;
const LONGEST_SUMMARY: u64 = 8192;
/// Compaction needs some figure for the window, and one within reason.
const ASSUMED_IF_UNKNOWN: u64 = 128_000;
const SMALLEST_ASSUMED: u64 = 2048;
const LARGEST_ASSUMED: u64 = 1_000_000;

/// What is kept free for the reply.
fn reserve(window: u64) -> u64 {
    MOST_RESERVED.min(window / 4)
}

/// A larger request calls for compaction.
pub(super) fn threshold(window: u64) -> u64 {
    window - reserve(window)
}

pub fn is_crowded(state: &State) -> bool {
    is_near_window(state) || is_over_budget(state)
}

fn is_near_window(state: &State) -> bool {
    state
        .context_window()
        .is_some_and(|window| state.context_tokens() > threshold(window))
}

/// What cannot be compacted may fill the budget by itself. There is then room for half as much
/// again, or every call would need a summary.
fn is_over_budget(state: &State) -> bool {
    let Some(budget) = state.configuration().limits.context_budget else {
        return false;
    };
    let tokens = state.context_tokens();
    tokens > budget && tokens > fixed_tokens(state) + budget / 2
}

/// What no compaction removes: the system prompt, the tools and the open turn's prompt.
pub(super) fn fixed_tokens(state: &State) -> u64 {
    let prompt = state
        .history
        .entries()
        .iter()
        .find(|entry| state.is_open_prompt(entry));
    state.preamble().tokens() + prompt.map_or(0, |prompt| prompt.measure().tokens())
}

/// Whether the conversation has room for a summary at its end, at the usual price.
pub(super) fn has_room_for_summary(state: &State) -> bool {
    let tokens = state.context_tokens();
    let price_step = state.configuration().limits.price_step;
    let fits = |window| tokens + summary_share(state) + reserve(window) / 4 < window;
    state.context_window().is_none_or(fits) && price_step.is_none_or(|step| tokens < step)
}

/// The size that a compacted history is planned for.
pub(super) fn working(state: &State) -> u64 {
    let budget = state.configuration().limits.context_budget;
    assumed(state)
        .min(budget.unwrap_or(u64::MAX))
        .max(SMALLEST_ASSUMED)
}

/// The output limit for the next reply. Some servers refuse a limit that the window cannot hold.
pub fn room_for_reply(state: &State) -> Option<u64> {
    let wanted = state.configuration().limits.max_output?;
    let Some(window) = state.context_window() else {
        return Some(wanted);
    };
    let margin_for_low_estimate = reserve(window) / 4;
    let free = (window - margin_for_low_estimate).saturating_sub(state.context_tokens());
    Some(wanted.min(free.max(SHORTEST_REPLY)))
}

/// The output limit for a summary.
pub fn room_for_summary(state: &State) -> u64 {
    let model_limit = state.configuration().limits.max_output.unwrap_or(u64::MAX);
    LONGEST_SUMMARY.min(assumed(state) / 8).min(model_limit)
}

/// The part of the window that a summary may fill.
pub(super) fn summary_share(state: &State) -> u64 {
    LONGEST_SUMMARY.min(working(state) / 8)
}

pub(super) fn assumed(state: &State) -> u64 {
    state
        .context_window()
        .unwrap_or(ASSUMED_IF_UNKNOWN)
        .clamp(SMALLEST_ASSUMED, LARGEST_ASSUMED)
}
