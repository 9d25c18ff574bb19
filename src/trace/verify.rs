//! Checks each event of a trace against all that precedes it, with no network and no tools.
//!
//! What follows from earlier events must be exactly so: a digest, a call's arguments, an answer, the
//! totals. What a runner decided, such as when to compact, how long to wait and in which words to
//! fail, is taken from the trace, and need only be allowed at that point. So the runner's policy can
//! change, and older traces still verify.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::content::{calls_of, text_of};
use super::read::Events;
use super::*;
use crate::common::{json, text};

#[derive(Debug, Default, PartialEq)]
pub struct Verified {
    pub turns: u64,
    /// Those that end in a crash, or not yet. They are right as far as they go.
    pub unfinished: u64,
    /// Those that another runner recorded, or that end in a way which this release does not know.
    pub skipped: u64,
}

pub fn verify(path: &Path) -> Result<Verified> {
    let mut verifier = Verifier::default();
    for event in Events::open(path, 0)? {
        verifier.take(event?)?;
    }
    Ok(verifier.finish())
}

#[derive(Default)]
pub struct Verifier {
    state: State,
    verified: Verified,
    /// Whether our own loop wrote the present stretch of the trace.
    is_own_stretch: bool,
    turn: Progress,
}

/// How far the open turn has come, or a compaction between turns.
#[derive(Default)]
struct Progress {
    /// Whether another runner began it.
    is_skipped: bool,
    /// Whether the process that began it has been followed by another.
    was_interrupted: bool,
    running_inference: Option<InferStart>,
    last_inference: Option<Finished>,
    /// The different failures since the last reply.
    failures: Vec<Failure>,
    /// The retries in a row of one model call.
    retries: u32,
    /// Whether a retry or a suspension has allowed the last call to be made again.
    may_repeat: bool,
    /// The ids of the calls that have started, and have no result yet.
    running_calls: VecDeque<String>,
    /// Set by the first event that can only lead to the turn's end.
    is_closing: bool,
    /// What a `steering` or an `exhausted` event has announced.
    announced: Option<Outcome>,
    /// What `agent_complete` or `agent_error` has said.
    verdict: Option<Verdict>,
}

/// A model call that has ended.
struct Finished {
    purpose: Purpose,
    stop_reason: StopReason,
    text: String,
    has_calls: bool,
    failure: Option<Failure>,
}

impl Finished {
    /// The reply's text, if it is one with which a turn is complete.
    fn answer(&self) -> Option<&str> {
        let is_final = self.purpose.summarize.is_none() && self.stop_reason == StopReason::Stop;
        (is_final && !self.has_calls && !text::is_blank(&self.text)).then_some(&self.text)
    }
}

enum Verdict {
    Answer(String),
    Error(String),
}

/// Names the first field in which an event differs from what it must be.
fn ensure_equal<T: Serialize + PartialEq>(name: &str, recorded: &T, due: &T) -> Result<()> {
    if recorded == due {
        return Ok(());
    }
    let difference = json::first_difference(&json!(recorded), &json!(due));
    let (field, recorded, due) = difference.unwrap_or_default();
    let hint = if field == ".digest" {
        " (the history before it was changed)"
    } else {
        ""
    };
    bail!("{name}{field} is recorded as {recorded}, but the events before it give {due}{hint}")
}

impl Verifier {
    pub fn take(&mut self, event: Event) -> Result<()> {
        let seq = self.state.seq + 1;
        self.check(&event).with_context(|| format!("seq {seq}"))?;
        self.state.apply(event);
        Ok(())
    }

    pub fn finish(mut self) -> Verified {
        if self.state.open_turn.is_some() && !self.turn.is_skipped {
            self.verified.unfinished += 1;
        }
        self.verified
    }

    fn check(&mut self, event: &Event) -> Result<()> {
        // A later release may record events that have no `seq`.
        if event.kind == Kind::Unknown && event.seq.is_none() {
            return Ok(());
        }
        ensure!(
            event.seq == Some(self.state.seq + 1),
            "the event is missing or out of order; seq {} is in its place",
            event.seq.unwrap_or(0)
        );
        let is_in_turn = self.state.open_turn.is_some();
        match &event.kind {
            Kind::Unknown => Ok(()),
            Kind::SessionStart(start) => {
                let may_continue = self.state.turn_is_waiting();
                ensure!(
                    may_continue || !start.continues_turn,
                    "a turn goes on that was not waiting"
                );
                self.is_own_stretch = start.runner == OWN_RUNNER;
                self.turn = Progress {
                    is_skipped: self.turn.is_skipped,
                    was_interrupted: is_in_turn && !start.continues_turn,
                    // Its calls may have waited for approval.
                    last_inference: self
                        .turn
                        .last_inference
                        .take()
                        .filter(|last| last.has_calls && start.continues_turn),
                    ..Progress::default()
                };
                Ok(())
            }
            Kind::AgentStart(_) if !self.is_own_stretch => {
                self.verified.skipped += 1;
                self.turn = Progress {
                    is_skipped: true,
                    ..Progress::default()
                };
                Ok(())
            }
            _ if is_in_turn && self.turn.is_skipped => Ok(()),
            _ if !is_in_turn && !self.is_own_stretch => Ok(()),
            kind => {
                ensure_equal("turn", &event.turn, &self.state.turn_of(kind))?;
                self.check_place(kind)?;
                self.check_content(kind)
            }
        }
    }

    /// Whether an event of this kind may come next.
    fn check_place(&self, kind: &Kind) -> Result<()> {
        let name = kind.name();
        let is_in_turn = self.state.open_turn.is_some();
        match kind {
            Kind::Shutdown(_) if self.state.turn_is_waiting() => {}
            Kind::Message(Message::User { .. }) => {}
            Kind::AgentStart(_) | Kind::Shutdown(_) | Kind::Reset(_) | Kind::Message(_) => {
                ensure!(!is_in_turn, "{name} is recorded before the turn's result");
            }
            Kind::ToolCall(_)
            | Kind::ToolResult(_)
            | Kind::Gate(_)
            | Kind::Suspension(_)
            | Kind::Steering(_)
            | Kind::Exhausted(_)
            | Kind::AgentComplete(_)
            | Kind::AgentError(_)
            | Kind::Result(_) => ensure!(is_in_turn, "{name} is recorded outside any turn"),
            _ => {}
        }
        let is_of_pause = matches!(
            kind,
            Kind::Gate(_)
                | Kind::Suspension(_)
                | Kind::Configuration(_)
                | Kind::Shutdown(_)
                | Kind::Snapshot(_)
        );
        let may_precede_results = matches!(kind, Kind::ToolCall(_) | Kind::Learned(_))
            || (is_of_pause && self.turn.running_calls.is_empty());
        let due = if self.turn.running_inference.is_some() {
            "infer_end"
        } else if self.turn.verdict.is_some() {
            "result"
        } else if self.turn.announced.is_some() {
            "agent_error"
        } else if self.state.open_calls().next().is_some() && !may_precede_results {
            "tool_result"
        } else {
            name
        };
        ensure!(name == due, "{due} is due, but {name} is recorded");
        Ok(())
    }

    fn check_content(&mut self, kind: &Kind) -> Result<()> {
        match kind {
            Kind::AgentStart(_) => {
                self.verified.turns += 1;
                self.turn = Progress::default();
            }
            Kind::InferStart(start) => self.check_infer_start(start)?,
            Kind::InferEnd(end) => self.check_infer_end(end)?,
            Kind::Retry(retry) => self.check_retry(retry)?,
            // After a wait, or with another model, the call begins afresh.
            Kind::Suspension(_) | Kind::Configuration(_) => {
                self.turn.may_repeat = true;
                self.turn.retries = 0;
            }
            Kind::Compaction(compaction) => self.check_compaction(compaction)?,
            Kind::Gate(gate) => self.check_gate(gate)?,
            // The answer was not taken, and the model is told why.
            Kind::Message(_) => drop(
                self.turn
                    .last_inference
                    .take_if(|last| last.answer().is_some()),
            ),
            Kind::ToolCall(call) => self.check_tool_call(call)?,
            Kind::ToolResult(result) => self.check_tool_result(result)?,
            Kind::Steering(steering) => {
                self.turn.announced = Some(match steering.message {
                    Steer::Cancel => Outcome::Cancelled,
                    Steer::Yield => Outcome::Yielded,
                    Steer::Unknown => Outcome::Unknown,
                });
            }
            Kind::Exhausted(exhausted) => self.check_exhausted(exhausted.resource)?,
            Kind::AgentComplete(complete) => {
                let answer = self
                    .last_answer()
                    .context("no reply gives this turn an answer")?;
                let is_its_json =
                    self.state.configuration().has_schema && answer.contains(&complete.response);
                let due = if is_its_json {
                    complete.clone()
                } else {
                    AgentComplete {
                        response: answer.into(),
                    }
                };
                ensure_equal("agent_complete", complete, &due)?;
                self.turn.verdict = Some(Verdict::Answer(due.response));
            }
            Kind::AgentError(error) => {
                ensure!(
                    self.last_answer().is_none(),
                    "the turn has an answer, and yet fails"
                );
                self.turn.verdict = Some(Verdict::Error(error.message.clone()));
            }
            Kind::Result(result) => self.check_result(result)?,
            _ => {}
        }
        Ok(())
    }

    fn last_answer(&self) -> Option<&str> {
        self.turn.last_inference.as_ref()?.answer()
    }

    fn last_failure(&self) -> Option<&Failure> {
        self.turn.last_inference.as_ref()?.failure.as_ref()
    }

    fn check_infer_start(&mut self, start: &InferStart) -> Result<()> {
        ensure_equal(
            "infer_start",
            start,
            &self.state.next_inference(start.purpose.clone()),
        )?;
        ensure!(
            !self.turn.is_closing,
            "the model is called after a call was left unrun"
        );
        ensure!(
            !self.turn.was_interrupted,
            "the model is called in a turn that has crashed"
        );
        ensure!(
            self.last_answer().is_none(),
            "the model is called after it has answered"
        );
        let is_in_turn = self.state.open_turn.is_some();
        ensure!(
            is_in_turn || start.purpose.summarize.is_some(),
            "a reply is asked for outside any turn"
        );

        // Budgets are checked between iterations, and not between the attempts of one.
        let follows_tools = self
            .turn
            .last_inference
            .as_ref()
            .is_some_and(|last| last.has_calls);
        if let Some(resource) = self.state.spent_budget().filter(|_| follows_tools) {
            bail!(
                "the model is called although the {} budget is spent",
                json::name(&resource)
            );
        }
        if !start.purpose.probe {
            self.check_repeat(&start.purpose)?;
        }
        self.turn.running_inference = Some(start.clone());
        Ok(())
    }

    /// A call that failed may be changed and made again, but only a retry or a suspension repeats it.
    fn check_repeat(&mut self, purpose: &Purpose) -> Result<()> {
        let is_allowed = std::mem::take(&mut self.turn.may_repeat);
        let is_same = self
            .turn
            .last_inference
            .as_ref()
            .is_some_and(|last| last.purpose == *purpose);
        let has_failed_so = self
            .last_failure()
            .is_some_and(|failure| failure.kind.is_outage());
        let is_in_turn = self.state.open_turn.is_some();
        ensure!(
            is_allowed || !(is_in_turn && is_same && has_failed_so),
            "a failed call is repeated with no retry"
        );
        if !is_allowed {
            self.turn.retries = 0;
        }
        Ok(())
    }

    fn check_infer_end(&mut self, end: &InferEnd) -> Result<()> {
        let start = self
            .turn
            .running_inference
            .take()
            .context("infer_end has no infer_start")?;
        ensure_equal("infer_end.iteration", &end.iteration, &start.iteration)?;
        ensure_equal(
            "infer_end.summary",
            &end.summary,
            &start.purpose.summarize.is_some(),
        )?;
        ensure_equal("infer_end.tokens", &end.tokens, &end.usage.total())?;
        let text = text_of(&end.content);
        ensure!(
            text.starts_with(&end.response_preview),
            "infer_end.response_preview is not how the reply begins"
        );
        ensure_equal("infer_end.probe", &end.probe, &start.purpose.probe)?;
        if end.probe {
            self.turn.may_repeat = true;
            return Ok(());
        }
        match &end.error {
            None => self.turn.failures.clear(),
            Some(failure)
                if self
                    .last_failure()
                    .is_some_and(|last| last.message == failure.message) => {}
            Some(failure) => self.turn.failures.push(failure.clone()),
        }
        self.turn.last_inference = Some(Finished {
            purpose: start.purpose,
            stop_reason: end.stop_reason,
            text,
            has_calls: end.joins_history() && calls_of(&end.content).next().is_some(),
            failure: end.error.clone(),
        });
        Ok(())
    }

    fn check_retry(&mut self, retry: &Retry) -> Result<()> {
        let failure = self.last_failure().filter(|_| !self.turn.may_repeat);
        let due = Retry {
            attempt: self.turn.retries + 1,
            max_attempts: self.state.configuration().limits.retries,
            delay_ms: retry.delay_ms,
            error: failure
                .context("a retry follows no failure")?
                .message
                .clone(),
        };
        ensure_equal("retry", retry, &due)?;
        ensure!(
            due.attempt <= due.max_attempts,
            "retry {} is over the limit",
            due.attempt
        );
        self.turn.retries = due.attempt;
        self.turn.may_repeat = true;
        Ok(())
    }

    fn check_compaction(&self, compaction: &Compaction) -> Result<()> {
        if compaction.configured_by.is_some() {
            ensure_equal(
                "compaction.configured_by",
                &compaction.configured_by,
                &self.state.configured_by,
            )?;
        }
        let last = self.turn.last_inference.as_ref();
        let Some((last, plan)) =
            last.and_then(|last| Some((last, last.purpose.summarize.as_ref()?)))
        else {
            // An import may add one between turns.
            ensure!(
                self.state.open_turn.is_none(),
                "a compaction follows no call for a summary"
            );
            return Ok(());
        };
        let entries = self.state.history.entries();
        let kept = entries
            .get(plan.entries..)
            .context("more is summarised than there is")?;
        ensure_equal("compaction.reason", &compaction.reason, &plan.reason)?;
        ensure_equal("compaction.kept", &compaction.kept, &kept.len())?;
        let prompt = self.state.open_turn.map(|turn| turn.prompt_seq);
        let pinned = prompt.filter(|seq| {
            entries[..plan.entries]
                .iter()
                .any(|entry| entry.seq == *seq)
        });
        ensure_equal("compaction.pinned", &compaction.pinned, &pinned)?;
        let first_kept = kept.first().map(|entry| entry.seq);
        ensure_equal("compaction.kept_from", &compaction.kept_from, &first_kept)?;
        ensure!(
            compaction.fallback.is_some()
                || text::is_elision_of(&compaction.summary, last.text.trim()),
            "compaction.summary is not what the model wrote"
        );
        let said: Vec<_> = entries
            .iter()
            .flat_map(|entry| entry.item.prompts())
            .collect();
        let was_said = |prompt: &String| said.iter().any(|one| text::is_elision_of(prompt, one));
        ensure!(
            compaction.prompts.iter().all(was_said),
            "compaction.prompts has what no user said"
        );
        Ok(())
    }

    fn check_gate(&self, gate: &Gate) -> Result<()> {
        let mut calls = self.state.open_calls().map(|(_, call)| call);
        let call = calls
            .find(|call| call.id == gate.call_id)
            .context("the gate is for no open call")?;
        // Hooks have their say again after an approval.
        let Some(earlier) = self.state.gate_of(call).filter(|gate| !gate.is_approval()) else {
            return Ok(());
        };
        ensure!(
            earlier.decision == Decision::Ask,
            "the call's gate has already decided"
        );
        ensure!(
            gate.decision != Decision::Allow || gate.by == Decider::Person,
            "only a person approves"
        );
        ensure_equal("gate.arguments", &gate.arguments, &earlier.arguments)
    }

    fn check_tool_call(&mut self, recorded: &ToolCall) -> Result<()> {
        let last = self.turn.last_inference.as_ref();
        let is_whole = last.is_some_and(|last| {
            !matches!(last.stop_reason, StopReason::Length | StopReason::Refusal)
        });
        ensure!(
            is_whole && !self.turn.is_closing,
            "a call runs that must not"
        );
        let mut unstarted = self.state.open_calls().skip(self.turn.running_calls.len());
        let (_, call) = unstarted.next().context("the reply has no further call")?;
        let has_passed = self
            .state
            .gate_of(call)
            .is_none_or(|gate| gate.decision == Decision::Allow);
        ensure!(has_passed, "a call runs that has not passed its gate");
        ensure_equal(
            "tool_call",
            recorded,
            &ToolCall::of(&self.state.as_gated(call), self.iteration()),
        )?;
        self.turn.running_calls.push_back(call.id.clone());
        Ok(())
    }

    fn check_tool_result(&mut self, result: &ToolResult) -> Result<()> {
        let (_, call) = self
            .state
            .open_calls()
            .next()
            .context("no call awaits a result")?;
        ensure_equal("tool_result.call_id", &result.call_id, &call.id)?;
        ensure_equal("tool_result.tool_name", &result.tool_name, &call.name)?;
        ensure_equal(
            "tool_result.iteration",
            &result.iteration,
            &self.iteration(),
        )?;
        if self.turn.running_calls.pop_front().is_none() {
            ensure!(!result.success, "a call succeeds that has no tool_call");
            self.turn.is_closing |= self
                .state
                .gate_of(call)
                .is_none_or(|gate| gate.decision != Decision::Deny);
        }
        Ok(())
    }

    fn iteration(&self) -> u64 {
        self.state.open_turn.map_or(0, |turn| turn.iteration)
    }

    fn check_exhausted(&mut self, resource: Resource) -> Result<()> {
        let last_stop = self
            .turn
            .last_inference
            .as_ref()
            .map(|last| last.stop_reason);
        let is_spent = match resource {
            Resource::Iterations | Resource::Cost => self.state.spent_budget() == Some(resource),
            Resource::Output => last_stop == Some(StopReason::Length),
            Resource::DailyCost | Resource::Time | Resource::Repeats | Resource::Unknown => true,
        };
        ensure!(
            is_spent,
            "the {} budget is not spent",
            json::name(&resource)
        );
        let is_known = resource != Resource::Unknown;
        self.turn.announced = Some(if is_known {
            Outcome::Exhausted
        } else {
            Outcome::Unknown
        });
        Ok(())
    }

    fn check_result(&mut self, recorded: &TurnResult) -> Result<()> {
        let verdict = self.turn.verdict.take();
        let due = match verdict.context("agent_complete or agent_error is due before result")? {
            Verdict::Answer(response) => self.state.result(Outcome::Completed, response),
            Verdict::Error(message) => self.state.result(self.bad_outcome(), message),
        };
        let is_unknown = due.outcome == Outcome::Unknown || recorded.outcome == Outcome::Unknown;
        if is_unknown && !due.success {
            self.verified.turns -= 1;
            self.verified.skipped += 1;
        } else if due.outcome == Outcome::Failed {
            self.check_failure(recorded, due)?;
        } else {
            ensure_equal("result", recorded, &due)?;
            self.verified.unfinished += u64::from(due.outcome == Outcome::Crashed);
        }
        self.turn = Progress::default();
        Ok(())
    }

    /// How a failure is classed, and what it takes out of the history, the runner decides.
    fn check_failure(&self, recorded: &TurnResult, due: TurnResult) -> Result<()> {
        let TurnResult {
            error_kind,
            retry_at,
            withdrawn,
            ..
        } = recorded.clone();
        ensure_equal(
            "result",
            recorded,
            &TurnResult {
                error_kind,
                retry_at,
                withdrawn,
                ..due
            },
        )?;
        let failures = &self.turn.failures;
        let is_stated = |failure: &Failure| recorded.text().contains(&failure.message);
        ensure!(
            failures.is_empty() || failures.iter().any(is_stated),
            "result.error leaves out the provider's reason"
        );
        Ok(())
    }

    /// The outcome of a turn that has no answer.
    fn bad_outcome(&self) -> Outcome {
        match self.turn.announced {
            Some(outcome) => outcome,
            None if self.turn.was_interrupted => Outcome::Crashed,
            None => Outcome::Failed,
        }
    }
}
