//! Checks each event of a trace against all that precedes it, with no network and no tools.
//!
//! What follows from earlier events must be exactly so: a digest, a call's arguments, an answer, the
//! totals. What a runner decided, such as when to compact, how long to wait and in which words to
//! fail, is taken from the trace, and need only be allowed at that point. So the runner's policy can
//! change, and older traces still verify.

mod model_calls;
mod tool_calls;

use std::collections::VecDeque;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::json;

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
