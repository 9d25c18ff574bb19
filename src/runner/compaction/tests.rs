//! Properties of the arithmetic, over seeded histories and windows of every size.

use super::cut::{self, Cut};
use super::{summary, window};
use crate::trace::*;

const REASONS: [CompactionReason; 3] = [
    CompactionReason::Threshold,
    CompactionReason::Overflow,
    CompactionReason::Manual,
];

fn apply(state: &mut State, kind: impl Into<Kind>) {
    state.apply(state.stamp(kind.into()));
}

fn state_with(window: Option<u64>, max_output: Option<u64>) -> State {
    let limits = Limits {
        context_window: window,
        max_output,
        ..Limits::default()
    };
    let mut state = State::default();
    state.configure(Configuration {
        model: "m".into(),
        limits,
        ..Configuration::default()
    });
    state
}

/// Sizes are spread evenly over their orders of magnitude.
fn random_state(random: &mut fastrand::Rng) -> State {
    let window = 2048 << random.u32(..7);
    let mut state = state_with(Some(window), random.bool().then(|| random.u64(1..40_000)));
    let entries = random.usize(1..40);
    let prompt_at = random.usize(..entries * 3 / 2 + 1);
    for index in 0..entries {
        let text = "é word".repeat(1 + (random.usize(..window as usize / 2) >> random.u32(..8)));
        if index == prompt_at {
            apply(&mut state, AgentStart::new(text));
        } else {
            apply(
                &mut state,
                Message::User {
                    content: vec![Block::text(text)],
                },
            );
        }
    }
    state
}

/// Calls `check` with each seeded state that has a cut.
fn for_each_cut(mut check: impl FnMut(u64, State, Cut)) {
    let mut cuts = 0;
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let state = random_state(&mut random);
        if let Some(cut) = cut::choose(&state, REASONS[random.usize(..3)], None) {
            check(seed, state, cut);
            cuts += 1;
        }
    }
    assert!(cuts > 400, "only {cuts} states had a cut");
}

#[test]
fn a_cut_drops_something_and_keeps_the_prompt_and_the_newest_entries() {
    for_each_cut(|seed, mut state, cut| {
        let seqs = |state: &State| -> Vec<u64> {
            state
                .history
                .entries()
                .iter()
                .map(|entry| entry.seq)
                .collect()
        };
        let before = seqs(&state);
        apply(
            &mut state,
            Compaction {
                summary: "gist".into(),
                ..cut.compaction.clone()
            },
        );
        let after = &seqs(&state)[1..];

        assert!(after.len() < before.len(), "seed {seed}");
        assert!(after.ends_with(&before[cut.plan.entries..]), "seed {seed}");
        assert!(
            state
                .open_turn
                .is_none_or(|turn| after.contains(&turn.prompt_seq)),
            "seed {seed}"
        );
    });
}

#[test]
fn a_summary_request_and_its_answer_fit_the_window() {
    for_each_cut(|seed, state, cut| {
        let purpose = Purpose::summary(&cut.plan);
        let request = crate::runner::request::content(&state, &purpose).history;
        let bytes = summary::INSTRUCTIONS.len() as u64 + request.measure().bytes;
        let dense_tokens = bytes / 3;
        let needed = dense_tokens + window::room_for_summary(&state);
        assert!(Some(needed) <= state.context_window(), "seed {seed}");
    });
}

#[test]
fn one_compaction_is_enough_unless_the_prompt_itself_crowds_the_window() {
    let mut checked = 0;
    for_each_cut(|seed, mut state, cut| {
        let window = state.context_window().unwrap();
        let entries = state.history.entries();
        let prompt = state
            .open_turn
            .and_then(|turn| entries.iter().find(|entry| entry.seq == turn.prompt_seq));
        if prompt.is_some_and(|prompt| prompt.measure().tokens() > window / 4) {
            return;
        }
        apply(
            &mut state,
            Compaction {
                summary: "x".repeat(cut.summary_bytes),
                ..cut.compaction
            },
        );
        assert!(state.context_tokens() < window, "seed {seed}");
        checked += 1;
    });
    assert!(checked > 300);
}

#[test]
fn a_reply_never_gets_more_room_than_was_asked_for_or_than_is_free() {
    for seed in 0..600 {
        let state = random_state(&mut fastrand::Rng::with_seed(seed));
        let wanted = state.configuration().limits.max_output;
        let room = window::room_for_reply(&state);
        assert_eq!(room.is_some(), wanted.is_some(), "seed {seed}");
        assert!(room <= wanted && room != Some(0), "seed {seed}");
        if !window::is_crowded(&state) {
            let needed = state.context_tokens() + room.unwrap_or(0);
            assert!(Some(needed) <= state.context_window(), "seed {seed}");
        }
    }
}

#[test]
fn the_window_is_crowded_within_a_quarter_of_its_end_or_16384_tokens() {
    for (window, last_roomy_count) in [(8000, 6000), (200_000, 183_616)] {
        for (tokens, is_crowded) in [(last_roomy_count, false), (last_roomy_count + 1, true)] {
            let mut state = state_with(Some(window), None);
            let usage = Usage {
                input: tokens,
                ..Usage::default()
            };
            apply(
                &mut state,
                InferEnd {
                    content: vec![Block::text("a")],
                    usage,
                    ..InferEnd::default()
                },
            );
            assert_eq!(
                window::is_crowded(&state),
                is_crowded,
                "{tokens} of {window}"
            );
        }
    }
}
