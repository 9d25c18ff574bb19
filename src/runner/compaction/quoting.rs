//! Which of the user's prompts outlive a compaction word for word.
//!
//! The first tend to set the rules and the latest the task, so both ends come before the middle.

use std::collections::HashSet;

use crate::common::text;
use crate::runner::RUNNERS_NOTE;
use crate::trace::Entry;

/// The tags around each.
const BYTES_AROUND_PROMPT: usize = 40;
/// Less than this of a long prompt says too little.
const SHORTEST_EXCERPT: usize = 400;

/// The prompts of these entries that fit in `room` bytes, in their order.
pub fn choose<'a>(entries: impl Iterator<Item = &'a Entry>, room: usize) -> Vec<String> {
    let all: Vec<String> = entries.flat_map(|entry| entry.item.prompts()).collect();
    // Of a prompt that was repeated, the last stays, as a later one may overrule an earlier.
    let mut seen = HashSet::new();
    let users_own = all
        .iter()
        .filter(|prompt| !prompt.starts_with(RUNNERS_NOTE));
    let mut prompts: Vec<&String> = users_own
        .rev()
        .filter(|prompt| seen.insert(*prompt))
        .collect();
    prompts.reverse();

    let mut chosen: Vec<Option<String>> = vec![None; prompts.len()];
    let mut used = 0;
    let oldest_first = (0..prompts.len()).map(|index| (index, room / 2));
    let newest_first = (0..prompts.len()).rev().map(|index| (index, room));
    for (index, limit) in oldest_first.chain(newest_first) {
        let size = prompts[index].len() + BYTES_AROUND_PROMPT;
        if chosen[index].is_none() && used + size <= limit {
            chosen[index] = Some(prompts[index].clone());
            used += size;
        }
    }
    let left = (room - used).saturating_sub(2 * BYTES_AROUND_PROMPT);
    if let Some(index) = chosen
        .iter()
        .position(Option::is_none)
        .filter(|_| left >= SHORTEST_EXCERPT)
    {
        chosen[index] = Some(text::elide(prompts[index], left).into());
    }
    chosen.into_iter().flatten().collect()
}
