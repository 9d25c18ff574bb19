//! How a turn ends. Every writer of a trace closes a turn through [`State::closing`], so each turn
//! gets one `result`, and each of its calls an answer.

use super::event::Kind;
use super::inference::Failure;
use super::payload::*;
use super::revision::Withdrawal;
use super::state::State;
use crate::common::json;

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Completed(String),
    Cancelled,
    Yielded,
    Exhausted(Resource),
    Failed(Failure),
    /// It failed, and these must leave the history or every later turn would fail too.
    Refused(Failure, Vec<Withdrawal>),
    Crashed,
}

impl Ending {
    pub fn empty_reply() -> Self {
        Self::rejected("the model's reply was empty")
    }

    pub fn rejected(message: impl Into<String>) -> Self {
        Self::Failed(Failure::rejected(message))
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Completed(_) => Outcome::Completed,
            Self::Cancelled => Outcome::Cancelled,
            Self::Yielded => Outcome::Yielded,
            Self::Exhausted(_) => Outcome::Exhausted,
            Self::Failed(_) | Self::Refused(..) => Outcome::Failed,
            Self::Crashed => Outcome::Crashed,
        }
    }

    /// The event that says what stopped the turn, where no earlier one does.
    fn cause(&self) -> Option<Kind> {
        match self {
            Self::Cancelled => Some(
                Steering {
                    message: Steer::Cancel,
                }
                .into(),
            ),
            Self::Yielded => Some(
                Steering {
                    message: Steer::Yield,
                }
                .into(),
            ),
            Self::Exhausted(resource) => Some(
                Exhausted {
                    resource: *resource,
                }
                .into(),
            ),
            Self::Completed(_) | Self::Failed(_) | Self::Refused(..) | Self::Crashed => None,
        }
    }

    /// The answer, or else why there is none.
    fn text(&self) -> String {
        match self {
            Self::Completed(response) => response.clone(),
            Self::Cancelled => "the turn was cancelled".into(),
            Self::Yielded => "the turn yielded to the next prompt".into(),
            Self::Exhausted(Resource::DailyCost) => "max_cost_cents_per_day is spent".into(),
            Self::Exhausted(Resource::Repeats) => {
                "the model kept making the same calls, with the same results".into()
            }
            Self::Exhausted(resource) => {
                format!("the turn's {} budget ran out", json::name(resource))
            }
            Self::Failed(failure) | Self::Refused(failure, _) => failure.message.clone(),
            Self::Crashed => "the runner stopped in the middle of this turn".into(),
        }
    }

    /// What the model reads for a call that has no result of its own.
    fn text_for_open_call(&self) -> &'static str {
        match self {
            Self::Crashed => "The runner stopped before this call returned: outcome unknown.",
            Self::Exhausted(Resource::Output) => {
                "Not run: the reply was cut off at the output limit."
            }
            _ => "Not run: the turn ended first.",
        }
    }
}

impl State {
    /// The events that close the open turn, or none if no turn is open.
    pub fn closing(&self, ending: Ending) -> Vec<Kind> {
        let Some(turn) = self.open_turn else {
            return Vec::new();
        };
        let mut events: Vec<Kind> = Vec::new();
        for (_, call) in self.open_calls() {
            let result = ToolResult {
                iteration: turn.iteration,
                call_id: call.id.clone(),
                tool_name: call.name.clone(),
                output: ending.text_for_open_call().into(),
                ..ToolResult::default()
            };
            events.push(result.into());
        }
        events.extend(ending.cause());

        let text = ending.text();
        let mut result = self.result(ending.outcome(), text.clone());
        if let Ending::Refused(_, withdrawals) = &ending {
            result.withdrawn = withdrawals.clone();
        }
        if let Ending::Failed(failure) | Ending::Refused(failure, _) = ending {
            result.error_kind = Some(failure.kind);
            result.retry_at = failure.retry_at;
        }
        if result.success {
            events.push(AgentComplete { response: text }.into());
        } else {
            events.push(AgentError { message: text }.into());
        }
        events.push(result.into());
        events
    }

    /// `text` is the answer, or else why there is none.
    pub(super) fn result(&self, outcome: Outcome, text: String) -> TurnResult {
        let success = outcome == Outcome::Completed;
        let (response, error) = if success {
            (Some(text), None)
        } else {
            (None, Some(text))
        };
        let is_cut_short = matches!(
            outcome,
            Outcome::Cancelled | Outcome::Crashed | Outcome::Exhausted
        );
        let unreviewed = self
            .open_turn
            .filter(|turn| turn.is_under_review && is_cut_short);
        TurnResult {
            success,
            outcome,
            response,
            error,
            error_kind: None,
            retry_at: None,
            // It must not reach the model with a later prompt either.
            withdrawn: Vec::from_iter(unreviewed.map(|turn| Withdrawal::Entry {
                seq: turn.prompt_seq,
            })),
            totals: self.totals,
            learned: self.learned.clone(),
        }
    }
}
