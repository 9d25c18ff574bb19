//! The fold of a trace: all that a runner needs in order to go on.
//!
//! The same fold runs live, on resume and in a replay, so the three cannot disagree.

use jiff::Timestamp;

use super::content::parse_prompt;
use super::event::{Event, Kind};
use super::history::{History, Item, Weight};
use super::inference::{Failure, InferEnd};
use super::payload::*;

#[derive(Clone, Debug, Default)]
pub struct State {
    pub history: History,
    pub totals: Totals,
    /// That of the last event.
    pub seq: u64,
    pub open_turn: Option<OpenTurn>,
    /// The provider's last count of the context, and the bytes of history that it covered.
    pub measured: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug)]
pub struct OpenTurn {
    pub prompt_seq: u64,
    pub iteration: u64,
}

/// How a turn ends.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Completed(String),
    Steered(Steer),
    Exhausted(Resource),
    Failed(Failure),
    Crashed,
}

impl Ending {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Completed(_) => Outcome::Completed,
            Self::Steered(Steer::Cancel) => Outcome::Cancelled,
            Self::Steered(Steer::Yield) => Outcome::Yielded,
            Self::Exhausted(_) => Outcome::Exhausted,
            Self::Failed(_) => Outcome::Failed,
            Self::Crashed => Outcome::Crashed,
        }
    }

    pub fn empty_reply() -> Self {
        Self::rejected("the model's reply was empty")
    }

    pub fn rejected(message: impl Into<String>) -> Self {
        Self::Failed(Failure { message: message.into(), ..Failure::default() })
    }
}

impl Totals {
    pub fn apply(&mut self, event: &Event) {
        match &event.kind {
            Kind::AgentStart(_) => self.turns = event.turn.unwrap_or(self.turns + 1),
            Kind::Result(result) => {
                *self = Self { turns: event.turn.unwrap_or(self.turns), ..result.totals }
            }
            Kind::InferEnd(reply) => {
                self.usage += reply.usage;
                self.tokens = self.usage.total();
                match reply.cost_cents {
                    Some(cents) => *self.cost_cents.get_or_insert(0.0) += cents,
                    None => self.unpriced_calls += u64::from(reply.stop_reason.is_kept()),
                }
            }
            _ => {}
        }
    }
}

impl SessionStart {
    pub fn system_text(&self) -> String {
        self.system_prompt
            .iter()
            .map(|section| section.text.as_str())
            .collect::<Vec<_>>()
            .join("\n\n")
    }

    /// The weight of what precedes the history in every request.
    pub fn weight(&self) -> Weight {
        let mut weight = Weight::default();
        weight.add_text(&self.system_text());
        weight.add_text(&serde_json::json!(self.tools).to_string());
        weight
    }
}

impl State {
    /// Makes `kind` the next event.
    pub fn stamp(&self, kind: Kind) -> Event {
        let turn = match kind {
            Kind::AgentStart(_) => Some(self.totals.turns + 1),
            Kind::SessionStart(_) => None,
            _ => self.open_turn.map(|_| self.totals.turns),
        };
        let seq = (!matches!(kind, Kind::Delta(_))).then_some(self.seq + 1);
        Event { kind, timestamp: Timestamp::now(), seq, turn }
    }

    pub fn apply(&mut self, event: Event) {
        self.seq = event.seq.unwrap_or(self.seq);
        self.totals.apply(&event);
        let seq = self.seq;
        match event.kind {
            Kind::AgentStart(start) => {
                self.open_turn = Some(OpenTurn { prompt_seq: seq, iteration: 0 });
                self.history.push(seq, Item::User(parse_prompt(&start.prompt)));
            }
            Kind::InferEnd(reply) if reply.stop_reason.is_kept() && !reply.summary => {
                self.open_turn.iter_mut().for_each(|turn| turn.iteration = reply.iteration);
                self.history
                    .add(seq, Message::Assistant { content: reply.content, origin: reply.origin });
                self.measured = (reply.usage.prompt() > 0)
                    .then(|| (reply.usage.total(), self.history.weight().bytes));
            }
            Kind::InferEnd(InferEnd { error: Some(failure), .. }) if failure.drops_images => {
                self.history.drop_images()
            }
            Kind::ToolResult(result) => self.history.add(seq, Message::Tool(result)),
            Kind::Message(message) => self.history.add(seq, message),
            Kind::Compaction(compaction) => {
                self.history.compact(seq, compaction);
                self.measured = None;
            }
            Kind::Reset(_) => {
                self.history.clear();
                self.measured = None;
            }
            Kind::Result(_) => self.open_turn = None,
            _ => {}
        }
    }

    /// About how many tokens the next request has, with `prefix` before the history.
    pub fn context_tokens(&self, prefix: Weight) -> u64 {
        let bytes = self.history.weight().bytes;
        match self.measured {
            None => (prefix.bytes + bytes) / 3,
            // The floor guards against a server that cuts the prompt and counts what is left.
            Some((tokens, covered)) => tokens
                .saturating_add(bytes.saturating_sub(covered) / 3)
                .max((prefix.bytes + bytes) / 5),
        }
    }

    /// The events that close the open turn: a result for each call that lacks one, then the verdict.
    pub fn closing(&self, ending: Ending) -> Vec<Kind> {
        let Some(turn) = self.open_turn else { return Vec::new() };
        let unanswered = match ending {
            Ending::Crashed => "The runner stopped before this call returned: outcome unknown.",
            Ending::Exhausted(Resource::Output) => {
                "Not run: the reply was cut off at the output limit."
            }
            _ => "Not run: the turn ended first.",
        };
        let last = self.history.entries().last().filter(|entry| entry.seq > turn.prompt_seq);
        let open = last
            .iter()
            .flat_map(|entry| entry.item.exchanges())
            .filter(|(_, result)| result.is_none());
        let mut events: Vec<Kind> = open
            .map(|(call, _)| ToolResult {
                iteration: turn.iteration,
                call_id: call.id.clone(),
                tool_name: call.name.clone(),
                output: unanswered.into(),
                ..ToolResult::default()
            })
            .map(Kind::from)
            .collect();

        let outcome = ending.outcome();
        let mut result = TurnResult {
            success: outcome == Outcome::Completed,
            outcome,
            response: None,
            error: None,
            error_kind: None,
            retry_at: None,
            totals: self.totals,
        };
        let text = match ending {
            Ending::Completed(response) => response,
            Ending::Steered(message) => {
                events.push(Steering { message }.into());
                match message {
                    Steer::Cancel => "the turn was cancelled".into(),
                    Steer::Yield => "the turn yielded to the next prompt".into(),
                }
            }
            Ending::Exhausted(resource) => {
                events.push(Exhausted { resource }.into());
                format!("the turn's {} budget ran out", crate::common::json::name(&resource))
            }
            Ending::Failed(failure) => {
                (result.error_kind, result.retry_at) = (Some(failure.kind), failure.retry_at);
                failure.message
            }
            Ending::Crashed => "the runner stopped in the middle of this turn".into(),
        };
        if result.success {
            events.push(AgentComplete { response: text.clone() }.into());
            result.response = Some(text);
        } else {
            events.push(AgentError { message: text.clone() }.into());
            result.error = Some(text);
        }
        events.push(result.into());
        events
    }
}
