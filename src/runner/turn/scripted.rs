//! A [`World`] with no network, no processes and no clock, for testing the loop by itself.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{Consent, Interruption, Review, World};
use crate::trace::verify::Verifier;
use crate::trace::*;

/// What the model does with one request.
pub type Answer = InferEnd;

pub fn text(words: &str) -> Answer {
    InferEnd {
        content: vec![Block::text(words)],
        ..InferEnd::default()
    }
}

/// A tool named `read` changes nothing, and any other may.
pub fn calls(names: &[&str]) -> Answer {
    let call = |name: &&str| {
        Block::ToolCall(Call {
            name: name.to_string(),
            arguments: json!({}),
            ..Call::default()
        })
    };
    let content = names.iter().map(call).collect();
    InferEnd {
        content,
        stop_reason: StopReason::ToolUse,
        ..InferEnd::default()
    }
}

pub fn failure(kind: FailureKind, message: &str) -> Answer {
    let error = Some(Failure {
        kind,
        message: message.into(),
        ..Failure::default()
    });
    InferEnd {
        stop_reason: StopReason::Error,
        error,
        ..InferEnd::default()
    }
}

#[derive(Default)]
pub struct Scripted {
    state: State,
    /// Checks each event as it is recorded.
    verifier: Verifier,
    pub events: Vec<Kind>,
    /// Once these have run out, the model answers `done`.
    pub answers: VecDeque<Answer>,
    pub summaries: VecDeque<Answer>,
    pub probes: VecDeque<Answer>,
    /// The server's real window. It refuses a larger request, and says so.
    pub window: Option<u64>,
    /// These signals arrive once so many events have been recorded.
    pub cancel_after: Option<usize>,
    pub yield_after: Option<usize>,
    pub stop_after: Option<usize>,
    pub is_supervised: bool,
    pub extras: Vec<Extra>,
    /// One for each call, and one for each question to a person. Past their ends, all is allowed.
    pub decisions: VecDeque<Decision>,
    pub consents: VecDeque<Consent>,
    pub waits: Vec<Duration>,
    running_calls: VecDeque<Call>,
}

impl Scripted {
    pub fn new(limits: Limits, answers: impl IntoIterator<Item = Answer>) -> Self {
        let mut world = Self {
            answers: answers.into_iter().collect(),
            ..Self::default()
        };
        let configuration = Configuration {
            model: "m".into(),
            limits,
            ..Configuration::default()
        };
        world
            .record(SessionStart::new(OWN_RUNNER, "run".into(), configuration))
            .unwrap();
        world
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.events.iter().map(Kind::name).collect()
    }

    pub fn count(&self, name: &str) -> usize {
        self.events
            .iter()
            .filter(|kind| kind.name() == name)
            .count()
    }

    fn has_come(&self, signal_after: Option<usize>) -> bool {
        signal_after.is_some_and(|events| self.events.len() >= events)
    }
}

impl World for Scripted {
    fn state(&self) -> &State {
        &self.state
    }

    fn record(&mut self, kind: impl Into<Kind>) -> Result<()> {
        let event = self.state.stamp(kind.into());
        self.events.push(event.kind.clone());
        self.verifier.take(event.clone())?;
        self.state.apply(event);
        Ok(())
    }

    fn start_clock(&mut self) {}

    async fn infer(&mut self, purpose: &Purpose) -> InferEnd {
        assert!(
            self.running_calls.is_empty(),
            "the model is called while tools run"
        );
        if self.has_come(self.cancel_after) {
            return InferEnd {
                stop_reason: StopReason::Cancelled,
                ..InferEnd::default()
            };
        }
        if purpose.probe {
            return self.probes.pop_front().unwrap_or(text("OK"));
        }
        if purpose.summarize.is_some() {
            return self.summaries.pop_front().unwrap_or(text("gist"));
        }
        match self
            .window
            .filter(|window| self.state.history.measure().tokens() > *window)
        {
            Some(window) => failure(
                FailureKind::Overflow,
                &format!("maximum context length is {window} tokens"),
            ),
            None => self.answers.pop_front().unwrap_or(text("done")),
        }
    }

    fn extras(&self) -> Vec<Extra> {
        let omitted = self.state.learned_here().omits;
        self.extras
            .iter()
            .copied()
            .filter(|extra| !omitted.contains(extra))
            .collect()
    }

    fn fall_back(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn update_configuration(&mut self) -> Result<()> {
        Ok(())
    }

    async fn wait(&mut self, delay: Option<Duration>) {
        self.waits.extend(delay);
    }

    fn can_suspend(&self) -> bool {
        self.is_supervised && self.state.open_turn.is_some()
    }

    fn reload_settings(&mut self) -> Result<()> {
        Ok(())
    }

    async fn review_prompt(&mut self, _: &str) -> Review {
        Review::default()
    }

    async fn review_request(&mut self) -> Result<Review> {
        Ok(Review::default())
    }

    async fn review_answer(&mut self, _: &str, _: bool) -> Review {
        Review::default()
    }

    async fn gate(&mut self, call: &Call) -> Option<Gate> {
        if self.state().gate_of(call).is_some() {
            return None;
        }
        let decision = self.decisions.pop_front()?;
        Some(Gate {
            call_id: call.id.clone(),
            decision,
            by: Decider::Hook,
            ..Gate::default()
        })
    }

    async fn ask_person(&mut self, _: &ToolCall, _: &str) -> Consent {
        assert!(
            self.running_calls.is_empty(),
            "a person is asked while tools run"
        );
        self.consents.pop_front().unwrap_or(Consent::Given)
    }

    fn fit_answer(&self, answer: &str) -> Result<String, String> {
        Ok(answer.into())
    }

    fn day_is_spent_until(&mut self) -> Result<Option<jiff::Timestamp>> {
        Ok(None)
    }

    async fn snapshot_before(&mut self, _: &[(usize, Call)]) -> Result<()> {
        Ok(())
    }

    async fn snapshot_after(&mut self) -> Result<()> {
        Ok(())
    }

    fn reviews_prompts(&self) -> bool {
        false
    }

    fn plan_batch(&mut self) -> Result<usize> {
        let reads = self
            .state
            .open_calls()
            .take_while(|(_, call)| call.name == "read");
        Ok(reads.count().max(1))
    }

    fn start_tool(&mut self, _: usize, call: &Call) {
        self.running_calls.push_back(call.clone());
    }

    async fn next_tool_result(&mut self) -> Option<ToolResult> {
        let Call { id, name, .. } = self.running_calls.pop_front()?;
        let output = "output ".repeat(50);
        Some(ToolResult {
            call_id: id,
            tool_name: name,
            success: true,
            output,
            ..Default::default()
        })
    }

    fn interruption(&mut self) -> Option<Interruption> {
        if self.has_come(self.cancel_after) {
            return Some(Interruption::End(Ending::Cancelled));
        }
        let is_waiting = self.is_supervised && self.state.turn_is_waiting();
        (is_waiting && self.has_come(self.stop_after)).then_some(Interruption::Leave)
    }

    fn asked_to_yield(&mut self) -> bool {
        self.has_come(self.yield_after)
    }
}
