//! Replies that are whole and yet of no use, and what the model is told of them.

use crate::common::text;
use crate::runner::RUNNERS_NOTE;
use crate::trace::content::{calls_of, text_of};
use crate::trace::*;

const EMPTY: &str = "the model's reply was empty";
const CALL_AS_TEXT: &str = "the model wrote a tool call as text, which is never run";
/// How the models' own formats mark a call, which a server should have turned into a real one.
const CALL_STARTS: [&str; 6] = [
    "<tool_call>",
    "<function=",
    "<function_calls>",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|tool_call",
];
const CALL_ENDS: [&str; 4] = [
    "</tool_call>",
    "</function>",
    "</function_calls>",
    "</invoke>",
];

/// Calls may go round in a cycle of up to this many replies.
const LONGEST_CYCLE: usize = 3;
const REPEATS_BEFORE_NOTE: usize = 5;
const MOST_REPEATS: usize = 12;
/// A call that takes this long waits for something, and is no sign of being stuck.
const PATIENT_CALL_MS: u64 = 10_000;

pub fn in_reply(end: &InferEnd, state: &State) -> Option<Failure> {
    if end.stop_reason != StopReason::Stop || calls_of(&end.content).next().is_some() {
        return None;
    }
    let answer = text_of(&end.content);
    let is_call = CALL_STARTS
        .iter()
        .any(|start| answer.trim_start().starts_with(start))
        || (CALL_STARTS.iter().any(|start| answer.contains(start))
            && CALL_ENDS.iter().any(|end| answer.trim_end().ends_with(end)));
    let message = if text::is_blank(&answer) {
        EMPTY
    } else if is_call && !state.configuration().tools.is_empty() {
        CALL_AS_TEXT
    } else {
        return None;
    };
    Some(Failure {
        kind: FailureKind::Unusable,
        message: message.into(),
        ..Failure::default()
    })
}

/// What to say before a retry. An empty reply may be chance, so the first gets no note.
pub fn note_for_retry(failure: &Failure, retries_made: u32) -> Option<Message> {
    match (failure.message.as_str(), retries_made) {
        (CALL_AS_TEXT, 0) => Some(note(
            "You wrote a tool call as text, so it did not run. Make it as a real tool call.",
        )),
        (EMPTY, 1) => Some(note(
            "Your reply was empty. Go on with the task, or give your answer.",
        )),
        _ => None,
    }
}

pub fn note_on_repetition() -> Message {
    note(
        "You keep making the same calls, and getting the same results. Try another way, or say \
         what stops you. If you are waiting for something, sleep for 10 s or more.",
    )
}

pub fn note(words: &str) -> Message {
    Message::User {
        content: vec![Block::text(format!("{RUNNERS_NOTE}{words}"))],
    }
}

pub enum Repetition {
    Harmless,
    Suspect,
    Endless,
}

/// Whether the open turn makes the same calls over and over, and gets the same results.
pub fn repetition(state: &State) -> Repetition {
    let prompt_seq = state.open_turn.map_or(0, |turn| turn.prompt_seq);
    let last = state.history.entries().last();
    if last.is_none_or(|last| last.item.exchanges().next().is_none()) {
        return Repetition::Harmless;
    }
    let own = state
        .history
        .entries()
        .iter()
        .rev()
        .take_while(|entry| entry.seq > prompt_seq);
    let replies = own.filter(|entry| entry.item.exchanges().next().is_some());
    let latest: Vec<&Entry> = replies.take(LONGEST_CYCLE * MOST_REPEATS).collect();
    for cycle in 1..=LONGEST_CYCLE {
        let pairs = latest.iter().zip(latest.iter().skip(cycle));
        let length = cycle
            + pairs
                .take_while(|(later, earlier)| is_repeat(later, earlier))
                .count();
        if length >= cycle * MOST_REPEATS {
            return Repetition::Endless;
        }
        if length > cycle * REPEATS_BEFORE_NOTE {
            break;
        }
        if length == cycle * REPEATS_BEFORE_NOTE {
            return Repetition::Suspect;
        }
    }
    Repetition::Harmless
}

fn is_repeat(later: &Entry, earlier: &Entry) -> bool {
    fn gist(entry: &Entry) -> impl Iterator<Item = impl PartialEq> {
        entry.item.exchanges().map(|(call, result)| {
            (
                &call.name,
                &call.arguments,
                result.map(|result| (&result.output, &result.images)),
            )
        })
    }
    let mut results = later.item.exchanges().filter_map(|(_, result)| result);
    gist(later).eq(gist(earlier)) && results.all(|result| result.duration_ms < PATIENT_CALL_MS)
}
