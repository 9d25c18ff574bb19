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
    for entry in entries
        .iter()
        .rev()
        .take_while(|entry| !entry.item.is_summary())
    {
        if !is_reply(entry) {
            withdrawals.push(Withdrawal::Entry { seq: entry.seq });
            continue;
        }
        if entry.item.exchanges().next().is_some() {
            withdrawals.push(Withdrawal::Results {
                seq: entry.seq,
                note: RESULT_NOTE.into(),
            });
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
        Some((last, before)) if last.seq == reply_seq => [
            vec![Withdrawal::Entry { seq: reply_seq }],
            unaccepted(before),
        ]
        .concat(),
        // An empty reply never joined the history.
        _ => unaccepted(own),
    }
}

/// Ever more of what earlier turns added, since the open turn's prompt may be innocent: what a cancel
/// left and the provider has never accepted, then the last reply too; the summary; and at last everything.
pub fn of_earlier_messages(state: &State) -> Vec<Vec<Withdrawal>> {
    let (earlier, own) = split_at_prompt(state);
    let mut choices = Vec::new();
    if !own.iter().any(is_reply) {
        let left_over = unaccepted(earlier);
        let last_reply = earlier.iter().rfind(|entry| is_reply(entry));
        let last_reply = last_reply.map(|reply| Withdrawal::Entry { seq: reply.seq });
        choices.push(left_over.clone());
        choices.extend(last_reply.map(|reply| [left_over, vec![reply]].concat()));
    }
    let summary = earlier.first().filter(|entry| entry.item.is_summary());
    choices.extend(summary.map(|summary| vec![Withdrawal::Entry { seq: summary.seq }]));
    if !earlier.is_empty() && state.configuration().limits.auto_compact {
        choices.push(vec![Withdrawal::AllBut {
            seqs: own.iter().map(|entry| entry.seq).collect(),
        }]);
    }
    choices.retain(|withdrawals| !withdrawals.is_empty());
    choices
}

pub fn images() -> Withdrawal {
    Withdrawal::Images(ImageNotes {
        in_prompt: "(image left out: the provider refused the request with it)".into(),
        in_result: "(The image is left out: the provider refused the request with it.)".into(),
    })
}
