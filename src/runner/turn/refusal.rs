//! What to take out of the history when a provider refuses it, so that later prompts still work.

use crate::trace::{Entry, ImageNotes, Item, State, Withdrawal};

const RESULT_NOTE: &str =
    "[This call ran, but the provider refused a request that held its result.]";

fn is_reply(entry: &Entry) -> bool {
    matches!(entry.item, Item::Reply { .. })
}

/// What no request has yet been answered with: the results of the last of these entries that is a
/// reply, and the prompts after it.
fn unaccepted(entries: &[Entry]) -> Vec<Withdrawal> {
    let mut withdrawals = Vec::new();
    for entry in entries.iter().rev().take_while(|entry| !entry.item.is_summary()) {
        if !is_reply(entry) {
            withdrawals.push(Withdrawal::Entry { seq: entry.seq });
            continue;
        }
        if entry.item.exchanges().next().is_some() {
            withdrawals.push(Withdrawal::Results { seq: entry.seq, note: RESULT_NOTE.into() });
        }
        break;
    }
    withdrawals
}

/// The history before the open turn, and the turn's own part.
fn split_at_prompt(state: &State) -> (&[Entry], &[Entry]) {
    let entries = state.history.entries();
    let prompt_seq = state.open_turn.map_or(u64::MAX, |turn| turn.prompt_seq);
    let is_own = |entry: &Entry| entry.seq >= prompt_seq && !entry.item.is_summary();
    entries.split_at(entries.iter().position(is_own).unwrap_or(entries.len()))
}

/// For a turn whose request was refused: its prompt, or else its latest results.
pub fn after_refused_request(state: &State) -> Vec<Withdrawal> {
    unaccepted(split_at_prompt(state).1)
}

/// For a turn in which the model itself refused: that reply, and what it refused.
pub fn after_refusing_reply(state: &State, reply_seq: u64) -> Vec<Withdrawal> {
    let own = split_at_prompt(state).1;
    match own.split_last() {
        Some((last, before)) if last.seq == reply_seq => {
            [vec![Withdrawal::Entry { seq: reply_seq }], unaccepted(before)].concat()
        }
        // An empty reply never joined the history.
        _ => unaccepted(own),
    }
}

/// What earlier turns added and the provider has never accepted, as a cancel leaves it. It may be
/// what the provider refuses, and the open turn's prompt may be innocent.
pub fn left_by_earlier_turns(state: &State) -> Vec<Withdrawal> {
    let (earlier, own) = split_at_prompt(state);
    if own.iter().any(is_reply) { Vec::new() } else { unaccepted(earlier) }
}

pub fn images() -> Withdrawal {
    Withdrawal::Images(ImageNotes {
        in_prompt: "(image left out: the provider refused the request with it)".into(),
        in_result: "(The image is left out: the provider refused the request with it.)".into(),
    })
}
