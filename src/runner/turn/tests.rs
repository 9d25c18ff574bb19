//! The loop on a scripted world. That world verifies each event, so every test checks those rules too.

use std::collections::BTreeSet;

use futures_util::FutureExt;

use super::scripted::{Answer, Scripted, calls, failure, text};
use super::{Consent, World, go_on, run};
use crate::common::json;
use crate::trace::*;

fn usual_limits() -> Limits {
    Limits {
        auto_compact: true,
        retries: 3,
        retry_delay_ms: 1000,
        ..Limits::default()
    }
}

/// Plays one turn to its end. If a stop leaves it waiting, a new session goes on with it.
fn play(world: &mut Scripted, prompt: &str) -> Outcome {
    let mut played = run(world, prompt.into()).now_or_never();
    loop {
        let outcome = played.expect("a scripted world never waits");
        match outcome.unwrap_or_else(|error| panic!("{error:#}, in {:?}", world.names())) {
            Some(outcome) => return outcome,
            None => {
                let configuration = world.state().configuration().clone();
                let start = SessionStart::new(OWN_RUNNER, "next".into(), configuration);
                world
                    .record(SessionStart {
                        continues_turn: true,
                        ..start
                    })
                    .unwrap();
                world.stop_after = None;
                played = go_on(world).now_or_never();
            }
        }
    }
}

fn outage(status: u16) -> Answer {
    let mut answer = failure(FailureKind::Transient, "down");
    answer.error.as_mut().unwrap().status = Some(status);
    answer
}

#[test]
fn an_outage_of_any_length_is_waited_out_with_a_try_each_half_minute() {
    for kind in [
        FailureKind::Transient,
        FailureKind::Access,
        FailureKind::Quota,
    ] {
        let mut answers = vec![calls(&["bash"])];
        answers.extend(vec![failure(kind, "down"); 3000]);
        let mut world = Scripted::new(
            Limits {
                retries: 10,
                ..usual_limits()
            },
            answers,
        );
        world.is_supervised = true;
        world.probes = vec![failure(kind, "down"); 3000].into();
        assert_eq!(play(&mut world, "go"), Outcome::Completed);
        assert_eq!(world.waits.len(), 3000);
        assert_eq!(world.waits.iter().max().unwrap().as_secs(), 25);
        assert_eq!(world.count("tool_call"), 1);
    }
}

#[test]
fn a_request_that_alone_gets_a_servers_error_fails_alone() {
    let mut world = Scripted::new(usual_limits(), vec![outage(500); 100]);
    world.is_supervised = true;
    assert_eq!(play(&mut world, "poison"), Outcome::Failed);
    assert!(world.state().history.entries().is_empty());
}

#[test]
fn a_server_that_fails_probes_too_or_is_only_overloaded_is_waited_for() {
    let flaky = [text("OK"), text("OK"), outage(500)];
    for (status, probes) in [
        (500, flaky.iter().cycle().take(100).cloned().collect()),
        (503, [].into()),
    ] {
        let mut world = Scripted::new(usual_limits(), vec![outage(status); 100]);
        world.is_supervised = true;
        world.probes = probes;
        assert_eq!(play(&mut world, "go"), Outcome::Completed);
    }
}

#[test]
fn a_batch_has_ended_before_the_next_call_starts() {
    let mut world = Scripted::new(usual_limits(), [calls(&["read", "read", "bash", "read"])]);
    assert_eq!(play(&mut world, "go"), Outcome::Completed);
    let steps: Vec<_> = world
        .names()
        .iter()
        .filter_map(|name| name.strip_prefix("tool_"))
        .collect();
    assert_eq!(
        steps.join(" "),
        "call call result result call result call result"
    );
}

#[test]
fn after_a_cancel_no_further_call_starts() {
    let mut world = Scripted::new(usual_limits(), [calls(&["bash", "bash", "bash"])]);
    // The session's start, the prompt, the model call's two events, and the first call.
    world.cancel_after = Some(5);
    assert_eq!(play(&mut world, "go"), Outcome::Cancelled);
    assert_eq!(world.count("tool_call"), 1);
    assert_eq!(world.count("tool_result"), 3);
}

#[test]
fn waits_double_up_to_a_minute_unless_the_provider_names_one() {
    let mut answers = vec![failure(FailureKind::Transient, "down"); 9];
    answers[2].error.as_mut().unwrap().retry_after_ms = Some(7000);
    let mut world = Scripted::new(
        Limits {
            retries: 8,
            ..usual_limits()
        },
        answers,
    );
    assert_eq!(play(&mut world, "go"), Outcome::Failed);
    let seconds: Vec<u64> = world.waits.iter().map(|wait| wait.as_secs()).collect();
    assert_eq!(seconds, [1, 2, 7, 8, 16, 32, 60, 60]);
}

#[test]
fn each_turn_has_its_own_cost_budget_and_a_reply_with_no_price_spends_it() {
    let costing = |cents| InferEnd {
        cost_cents: cents,
        ..calls(&["bash"])
    };
    let limits = Limits {
        max_cost_cents: Some(5.0),
        ..usual_limits()
    };
    let mut world = Scripted::new(limits, []);
    for (cents, calls_allowed) in [(Some(2.0), 3), (Some(2.0), 3), (Some(5.0), 1), (None, 1)] {
        world.answers = vec![costing(cents); 10].into();
        assert_eq!(play(&mut world, "go"), Outcome::Exhausted);
        assert_eq!(10 - world.answers.len(), calls_allowed);
    }
}

#[test]
fn a_window_is_learned_once_and_only_for_its_own_model() {
    let mut world = Scripted::new(usual_limits(), []);
    world.window = Some(4000);
    for _ in 0..60 {
        assert_eq!(play(&mut world, &"word ".repeat(200)), Outcome::Completed);
    }
    assert_eq!(world.count("learned"), 1);
    assert!(world.count("compaction") > 3);
    assert_eq!(world.state().context_window(), Some(4000));

    let first = world.state().configuration().clone();
    world
        .record(Configuration {
            model: "other".into(),
            ..first.clone()
        })
        .unwrap();
    assert_eq!(world.state().context_window(), None);
    world.record(first).unwrap();
    assert_eq!(world.state().context_window(), Some(4000));
}

#[test]
fn an_overflow_that_nothing_cures_ends_the_turn() {
    let mut world = Scripted::new(usual_limits(), []);
    for _ in 0..30 {
        play(&mut world, "talk");
    }
    world.answers = vec![failure(FailureKind::Overflow, "too long"); 100].into();
    assert_eq!(play(&mut world, "go"), Outcome::Failed);
    assert!(world.count("compaction") > 0);
    assert!(world.answers.len() >= 96);
}

fn random_answer(random: &mut fastrand::Rng) -> Answer {
    let names: Vec<&str> = (0..random.usize(1..5))
        .map(|_| ["read", "bash"][random.usize(..2)])
        .collect();
    let mut answer = match random.usize(..16) {
        0 => failure(FailureKind::Transient, "down"),
        1 => failure(FailureKind::Overflow, "too long"),
        2 => failure(
            [FailureKind::Rejected, FailureKind::Quota][random.usize(..2)],
            "no",
        ),
        3 => InferEnd {
            stop_reason: StopReason::Length,
            ..calls(&names)
        },
        4 => InferEnd {
            stop_reason: StopReason::Refusal,
            ..calls(&names)
        },
        5 => text(" "),
        6 | 7 => text("an answer"),
        _ => calls(&names),
    };
    answer.cost_cents = Some(random.f64());
    answer
}

fn random_world(random: &mut fastrand::Rng) -> Scripted {
    let limits = Limits {
        max_iterations: random.bool().then(|| random.u64(1..6)),
        max_cost_cents: random.bool().then_some(2.0),
        context_window: random.bool().then(|| random.u64(1000..4000)),
        auto_compact: random.u8(..4) > 0,
        retries: random.u32(..3),
        ..Limits::default()
    };
    let mut world = Scripted::new(limits, (0..60).map(|_| random_answer(random)));
    world.is_supervised = random.bool();
    world.extras = Extra::ALL[..random.usize(..4)].into();
    world.summaries = (0..4).map(|_| random_answer(random)).collect();
    let decisions = [
        Decision::Allow,
        Decision::Allow,
        Decision::Ask,
        Decision::Deny,
    ];
    world.decisions = (0..random.usize(..60))
        .map(|_| decisions[random.usize(..4)])
        .collect();
    let consent = |_| match random.usize(..3) {
        0 if world.is_supervised => Consent::Pending,
        1 => Consent::Withheld("no".into()),
        _ => Consent::Given,
    };
    world.consents = (0..20).map(consent).collect();
    world.window = random.bool().then(|| random.u64(1000..4000));
    world
}

#[test]
fn whatever_happens_a_turn_ends_once_within_its_limits_and_answers_every_call() {
    let mut seen = BTreeSet::new();
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = random_world(&mut random);
        for turn in 1..=10 {
            let first_event = world.events.len();
            let mut moment = || (random.u8(..5) == 0).then(|| first_event + random.usize(..20));
            world.cancel_after = moment();
            world.yield_after = moment();
            world.stop_after = moment();
            let outcome = play(&mut world, &"word ".repeat(random.usize(1..300)));
            seen.insert(json::name(&outcome));

            assert_eq!(world.count("result"), turn, "seed {seed}");
            let entries = world.state().history.entries();
            let mut exchanges = entries.iter().flat_map(|entry| entry.item.exchanges());
            assert!(exchanges.all(|(_, result)| result.is_some()), "seed {seed}");
            let is_reply =
                |kind: &&Kind| matches!(kind, Kind::InferEnd(end) if end.joins_history());
            let replies = world.events[first_event..].iter().filter(is_reply).count() as u64;
            let most = world.state().configuration().limits.max_iterations;
            assert!(most.is_none_or(|most| replies <= most), "seed {seed}");
        }
        if world.count("session_start") > 1 {
            seen.insert("restart".into());
        }
        seen.extend(world.names().into_iter().map(String::from));
    }
    let outcomes = ["completed", "cancelled", "yielded", "exhausted", "failed"];
    for expected in outcomes.into_iter().chain([
        "retry",
        "compaction",
        "learned",
        "suspension",
        "restart",
        "gate",
    ]) {
        assert!(seen.contains(expected), "no seed gave {expected}");
    }
}
