//! All that the loop can do and learn. `Live` is the real thing, and the tests have a scripted one.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::trace::{
    Call, Ending, Extra, Gate, InferEnd, Kind, Purpose, State, ToolCall, ToolResult,
};

pub enum Interruption {
    End(Ending),
    /// The runner must exit, and the turn waits, so the next runner can go on with it.
    Leave,
}

/// What a person has said about a call.
pub enum Consent {
    Given,
    Withheld(String),
    /// The answer may come later, and to another process.
    Pending,
    NobodyToAsk,
}

/// What hooks have said about a prompt, a model call or an answer.
#[derive(Default)]
pub struct Review {
    pub objection: Option<String>,
    /// The objection only asks for the turn to end here.
    pub halts: bool,
    /// For the model.
    pub context: Vec<String>,
    /// These join the history word for word, as the user's.
    pub messages: Vec<String>,
}

pub trait World {
    fn state(&self) -> &State;
    /// Appends the event to the trace, and applies it to the state.
    fn record(&mut self, kind: impl Into<Kind>) -> Result<()>;
    /// From now on, what is left of the turn's time runs.
    fn start_clock(&mut self);

    /// One attempt at a model call. It returns early on an interruption.
    async fn infer(&mut self, purpose: &Purpose) -> InferEnd;
    /// Those that the next request for a reply has.
    fn extras(&self) -> Vec<Extra>;
    /// Takes the next model in line for the rest of the turn. Returns whether there is one.
    fn fall_back(&mut self) -> Result<bool>;
    /// Once messages have been dropped, the model gets a tool that finds them.
    fn update_configuration(&mut self) -> Result<()>;
    /// It returns early on an interruption, or when told to look again. `None` waits for that.
    async fn wait(&mut self, delay: Option<Duration>);
    /// Whether a turn may wait for any length of time, as it may under a supervisor.
    fn can_suspend(&self) -> bool;
    /// Resolves the settings afresh, since a new key or model may end a suspension.
    fn reload_settings(&mut self) -> Result<()>;

    /// When the budget for the last 24 hours has room again, if it has none now.
    fn day_is_spent_until(&mut self) -> Result<Option<Timestamp>>;
    /// Records a snapshot if these are the turn's first calls that may change files. It returns early on an interruption.
    async fn snapshot_before(&mut self, calls: &[(usize, Call)]) -> Result<()>;
    /// Records the snapshot that the turn owes, if it owes one.
    async fn snapshot_after(&mut self) -> Result<()>;

    /// These five return early on an interruption.
    async fn review_prompt(&mut self, prompt: &str) -> Review;
    /// Such a hook may rewrite the settings, which then hold for this call.
    async fn review_request(&mut self) -> Result<Review>;
    /// `is_repeat` says whether an earlier answer of this turn met an objection.
    async fn review_answer(&mut self, answer: &str, is_repeat: bool) -> Review;
    /// `None` if nothing has a say in the call.
    async fn gate(&mut self, call: &Call) -> Option<Gate>;
    async fn ask_person(&mut self, call: &ToolCall, reason: &str) -> Consent;
    /// The answer as it is to be given, or else why it does not fit the schema.
    fn fit_answer(&self, answer: &str) -> Result<String, String>;

    /// Whether [`World::review_prompt`] has anything to do. A prompt may be too large to copy for nothing.
    fn reviews_prompts(&self) -> bool;

    /// How many of the open calls may start together. At least one.
    fn plan_batch(&mut self) -> Result<usize>;
    /// `place` is the call's among those of its reply.
    fn start_tool(&mut self, place: usize, call: &Call);
    /// Results come in the order of the calls, and soon after an interruption. `None` when every
    /// call that was started has had its result.
    async fn next_tool_result(&mut self) -> Option<ToolResult>;

    /// A cancel, or the end of the turn's time. While the turn waits, also a steer or a stop.
    fn interruption(&mut self) -> Option<Interruption>;
    fn asked_to_yield(&mut self) -> bool;
}
