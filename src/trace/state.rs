//! The fold of a trace: all that a runner needs in order to go on.
//!
//! The same fold runs live, on resume and in a replay. A resume may begin at any `result` before
//! what is still in the history, so a `result` or a `compaction` repeats all that outlives it.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;

use super::cadence::Cadence;
use super::configuration::{Configuration, Learned};
use super::content::{Call, Origin, parse_prompt};
use super::event::{Event, Kind};
use super::gate::Gate;
use super::history::{Entry, History, Item};
use super::inference::{InferEnd, InferStart, Purpose, Usage};
use super::measure::Measure;
use super::payload::*;
use super::revision::{ConfiguredBy, ImageNotes, Withdrawal};
use super::snapshot::Stage;
use super::suspension::is_waiting_after;

/// Text that no server has counted is taken to be this dense, which errs towards too many tokens.
const FEWEST_BYTES_PER_TOKEN: u64 = 3;
const MOST_BYTES_PER_TOKEN: u64 = 5;
const MOST_FILES_IN_COMPACTION: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct State {
    configuration: Configuration,
    /// These two follow from the configuration, and are kept to spare each request the hashing.
    preamble: Measure,
    origin: Origin,
    /// `None` if the fold began after the runner did.
    pub configured_by: Option<ConfiguredBy>,
    /// One for each deployment that has taught us something.
    pub learned: Vec<Learned>,
    pub history: History,
    pub totals: Totals,
    /// That of the last event.
    pub seq: u64,
    pub open_turn: Option<OpenTurn>,
    /// The version of each file when the model last saw it, the latest last. A running tool shares it.
    pub seen_files: Arc<IndexMap<String, String>>,
    pub cadence: Cadence,
    /// Whether the history lacks whole turns that the trace has since the last reset.
    pub has_dropped_messages: bool,
    /// For the calls that have no result yet, by their ids.
    gates: HashMap<String, Gate>,
    counted: Option<Counted>,
    /// That of the running model call.
    purpose: Purpose,
}

#[derive(Clone, Copy, Debug)]
pub struct OpenTurn {
    pub prompt_seq: u64,
    /// That of its latest whole reply, or 0.
    pub iteration: u64,
    pub has_called_model: bool,
    /// Whether hooks review its prompt, and nothing shows yet that it has passed.
    pub is_under_review: bool,
    pub totals_before: Totals,
    /// The time of its whole replies and of its tools.
    pub worked_ms: u64,
    /// That of the slowest among the latest calls to run side by side.
    batch_ms: u64,
    /// Whether another process may go on with it.
    pub is_waiting: bool,
    /// Whether it has taken a snapshot before its changes, and none after them yet.
    pub owes_snapshot: bool,
}

impl OpenTurn {
    fn note(&mut self, kind: &Kind) {
        self.is_waiting = is_waiting_after(kind, self.is_waiting);
        self.has_called_model |= matches!(kind, Kind::InferStart(_));
        if let Kind::Snapshot(snapshot) = kind {
            self.owes_snapshot = snapshot.stage == Stage::Before;
        }
        if matches!(
            kind,
            Kind::InferStart(_) | Kind::Message(_) | Kind::Suspension(_)
        ) {
            self.is_under_review = false;
        }
        let worked_ms = match kind {
            Kind::InferEnd(end) if end.stop_reason.is_kept() && !end.probe => end.duration_ms,
            Kind::ToolCall(_) => {
                self.batch_ms = 0;
                0
            }
            Kind::ToolResult(result) => {
                let longer_by = result.duration_ms.saturating_sub(self.batch_ms);
                self.batch_ms += longer_by;
                longer_by
            }
            _ => 0,
        };
        self.worked_ms = self.worked_ms.saturating_add(worked_ms);
        if let Kind::InferEnd(end) = kind
            && end.joins_history()
        {
            self.iteration = end.iteration;
        }
    }
}

/// The provider's latest count of the context.
#[derive(Clone, Copy, Debug)]
struct Counted {
    tokens: u64,
    /// How much of the history the count covered.
    history_bytes: u64,
}

impl Totals {
    pub fn apply(&mut self, event: &Event) {
        match &event.kind {
            Kind::AgentStart(_) => self.turns = event.turn.unwrap_or(self.turns + 1),
            Kind::Result(result) => {
                *self = Self {
                    turns: event.turn.unwrap_or(self.turns),
                    ..result.totals
                }
            }
            kind if let Some((usage, cents, unpriced_calls)) = kind.spent() => {
                self.add(usage, cents, unpriced_calls);
            }
            _ => {}
        }
    }

    fn add(&mut self, usage: Usage, cost_cents: Option<f64>, unpriced_calls: u64) {
        self.usage += usage;
        self.tokens = self.usage.total();
        self.unpriced_calls += unpriced_calls;
        if let Some(cents) = cost_cents {
            *self.cost_cents.get_or_insert(0.0) += cents;
        }
    }
}

/// The fold itself.
impl State {
    /// Makes `kind` the next event.
    pub fn stamp(&self, kind: Kind) -> Event {
        let turn = self.turn_of(&kind);
        let seq = (!matches!(kind, Kind::Delta(_))).then_some(self.seq + 1);
        Event {
            kind,
            timestamp: Timestamp::now(),
            seq,
            turn,
        }
    }

    /// The turn that an event belongs to if it comes next.
    pub(super) fn turn_of(&self, kind: &Kind) -> Option<u64> {
        match kind {
            Kind::AgentStart(_) => Some(self.totals.turns + 1),
            Kind::SessionStart(_) => None,
            _ => self.open_turn.map(|_| self.totals.turns),
        }
    }

    pub fn apply(&mut self, event: Event) {
        self.seq = event.seq.unwrap_or(self.seq);
        self.totals.apply(&event);
        if let Some(turn) = &mut self.open_turn {
            turn.note(&event.kind);
        }
        match event.kind {
            Kind::SessionStart(start) => {
                self.configured_by = start.configuration.has_model().then_some(ConfiguredBy {
                    session_start: self.seq,
                    latest: self.seq,
                });
                self.configure(start.configuration);
            }
            Kind::Configuration(configuration) => {
                if let Some(events) = &mut self.configured_by {
                    events.latest = self.seq;
                }
                self.configure(configuration);
            }
            Kind::Learned(learned) => {
                self.learned
                    .retain(|known| known.deployment != learned.deployment);
                self.learned.push(learned);
            }
            Kind::AgentStart(start) => {
                let prompt_seq = self.seq;
                self.open_turn = Some(OpenTurn {
                    prompt_seq,
                    iteration: 0,
                    has_called_model: false,
                    is_under_review: start.under_review,
                    totals_before: self.totals,
                    worked_ms: 0,
                    batch_ms: 0,
                    is_waiting: false,
                    owes_snapshot: false,
                });
                self.history
                    .push(prompt_seq, Item::User(parse_prompt(&start.prompt)));
            }
            Kind::InferStart(start) => self.purpose = start.purpose,
            Kind::InferEnd(end) => self.end_inference(end, event.timestamp),
            Kind::Gate(gate) => drop(self.gates.insert(gate.call_id.clone(), gate)),
            Kind::ToolResult(mut result) => {
                self.gates.remove(&result.call_id);
                if let Some(FileVersion { path, version }) = result.seen.take() {
                    let seen_files = Arc::make_mut(&mut self.seen_files);
                    seen_files.shift_remove(&path);
                    seen_files.insert(path, version);
                }
                self.history.add(self.seq, Message::Tool(result));
            }
            Kind::Message(message) => self.history.add(self.seq, message),
            Kind::Compaction(mut compaction) => {
                if !compaction.seen.is_empty() {
                    let seen = compaction.seen.drain(..);
                    self.seen_files =
                        Arc::new(seen.map(|file| (file.path, file.version)).collect());
                }
                self.history.compact(self.seq, compaction);
                self.has_dropped_messages = true;
                self.counted = None;
            }
            Kind::Withdrawn(event) => self.withdraw(&event.withdrawn),
            Kind::Reset(_) => {
                self.history.clear();
                self.has_dropped_messages = false;
                self.seen_files = Arc::default();
                self.counted = None;
            }
            Kind::Result(result) => {
                self.open_turn = None;
                self.learned = result.learned;
                self.withdraw(&result.withdrawn);
            }
            _ => {}
        }
    }

    pub fn configure(&mut self, configuration: Configuration) {
        if configuration.has_model() {
            self.preamble = configuration.preamble();
            self.origin = configuration.origin(self.preamble);
            self.configuration = configuration;
        }
    }

    fn withdraw(&mut self, withdrawals: &[Withdrawal]) {
        for withdrawal in withdrawals {
            self.history.withdraw(withdrawal);
            self.has_dropped_messages |= matches!(withdrawal, Withdrawal::AllBut { .. });
        }
        // A count that covered what is now gone would overstate the context.
        let bytes = self.history.measure().bytes;
        self.counted
            .take_if(|counted| counted.history_bytes > bytes);
    }

    fn end_inference(&mut self, mut end: InferEnd, at: Timestamp) {
        if end
            .error
            .as_ref()
            .is_some_and(|failure| failure.drops_images)
        {
            self.withdraw(&[Withdrawal::Images(ImageNotes::implied())]);
        }
        let purpose = std::mem::take(&mut self.purpose);
        if !end.joins_history() {
            return;
        }
        self.cadence.note_reply(at, end.duration_ms, end.usage);
        self.withdraw(&purpose.without);
        if !purpose.provisional.is_empty() {
            // It is signed over a history that will not be sent again.
            end.origin.binding = None;
        }
        self.history.add(
            self.seq,
            Message::Assistant {
                content: end.content,
                origin: end.origin,
            },
        );
        self.counted = (end.usage.prompt() > 0).then(|| Counted {
            tokens: end.usage.total(),
            history_bytes: self.history.measure().bytes,
        });
    }
}

/// What follows from the fold.
impl State {
    pub fn configuration(&self) -> &Configuration {
        &self.configuration
    }

    /// The system prompt and the tools.
    pub fn preamble(&self) -> Measure {
        self.preamble
    }

    /// That of the next reply.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// What is known of the deployment in use.
    pub fn learned_here(&self) -> Learned {
        let deployment = self.configuration.deployment();
        let known = self
            .learned
            .iter()
            .find(|known| known.deployment == deployment);
        known.cloned().unwrap_or(Learned {
            deployment,
            ..Learned::default()
        })
    }

    /// The configured window, or the server's own if that has proved smaller.
    pub fn context_window(&self) -> Option<u64> {
        let configured = self.configuration.limits.context_window;
        configured
            .into_iter()
            .chain(self.learned_here().context_window)
            .min()
    }

    /// About how many tokens the next request has.
    pub fn context_tokens(&self) -> u64 {
        let history_bytes = self.history.measure().bytes;
        let all_bytes = self.preamble.bytes + history_bytes;
        let Some(counted) = self.counted else {
            return all_bytes / FEWEST_BYTES_PER_TOKEN;
        };
        let uncounted_bytes = history_bytes.saturating_sub(counted.history_bytes);
        let tokens = counted
            .tokens
            .saturating_add(uncounted_bytes / FEWEST_BYTES_PER_TOKEN);
        // Some servers cut the prompt, and count what is left.
        tokens.max(all_bytes / MOST_BYTES_PER_TOKEN)
    }

    /// Those that a compaction carries over.
    pub fn latest_seen_files(&self) -> Vec<FileVersion> {
        let older = self
            .seen_files
            .len()
            .saturating_sub(MOST_FILES_IN_COMPACTION);
        let version = |(path, version): (&String, &String)| FileVersion {
            path: path.clone(),
            version: version.clone(),
        };
        self.seen_files.iter().skip(older).map(version).collect()
    }

    pub fn is_open_prompt(&self, entry: &Entry) -> bool {
        self.open_turn
            .is_some_and(|turn| turn.prompt_seq == entry.seq)
    }

    pub fn turn_is_waiting(&self) -> bool {
        self.open_turn.is_some_and(|turn| turn.is_waiting)
    }

    /// The event that announces the next model call.
    pub fn next_inference(&self, purpose: Purpose) -> InferStart {
        let mut request = self.preamble;
        request.add(self.history.measure());
        InferStart {
            model: self.configuration.model.clone(),
            iteration: self.open_turn.map_or(0, |turn| turn.iteration + 1),
            digest: request.digest_in_hex(),
            purpose,
        }
    }

    /// The calls of the open turn that have no result yet, each with its place in its reply.
    pub fn open_calls(&self) -> impl Iterator<Item = (usize, &Call)> {
        let reply = self.history.entries().last().filter(|last| {
            self.open_turn
                .is_some_and(|turn| last.seq > turn.prompt_seq)
        });
        reply
            .into_iter()
            .flat_map(|reply| reply.item.exchanges().enumerate())
            .filter(|(_, (_, result))| result.is_none())
            .map(|(place, (call, _))| (place, call))
    }

    pub fn gate_of(&self, call: &Call) -> Option<&Gate> {
        self.gates.get(&call.id)
    }

    /// The call with the arguments that it runs with.
    pub fn as_gated(&self, call: &Call) -> Call {
        match self.gate_of(call).and_then(|gate| gate.arguments.clone()) {
            Some(arguments) => Call {
                arguments,
                ..call.clone()
            },
            None => call.clone(),
        }
    }

    /// What the open turn may still spend, if it has a budget.
    pub fn cents_left(&self) -> Option<f64> {
        let before = self.open_turn?.totals_before;
        let most_cents = self.configuration.limits.max_cost_cents?;
        let spent_cents = self.totals.cost_cents.unwrap_or(0.0) - before.cost_cents.unwrap_or(0.0);
        // A server that reports no usage leaves the budget blind, so it counts as spent.
        let is_blind = self.totals.unpriced_calls > before.unpriced_calls;
        Some(if is_blind {
            0.0
        } else {
            most_cents - spent_cents
        })
    }

    /// The budget, if any, that allows the open turn no further model call.
    pub fn spent_budget(&self) -> Option<Resource> {
        let turn = self.open_turn?;
        let limits = &self.configuration.limits;
        if limits
            .max_iterations
            .is_some_and(|most| turn.iteration >= most)
        {
            return Some(Resource::Iterations);
        }
        (self.cents_left()? <= 0.0).then_some(Resource::Cost)
    }
}
