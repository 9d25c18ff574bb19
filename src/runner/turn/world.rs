//! All that the loop can do and learn. `Live` is the real thing, and the tests have a scripted one.

use std::time::Duration;

use anyhow::Result;

use crate::trace::{Call, Ending, InferEnd, Kind, State, SummaryPlan, ToolResult};

pub trait World {
    fn state(&self) -> &State;
    /// Appends the event to the trace, and applies it to the state.
    fn record(&mut self, kind: impl Into<Kind>) -> Result<()>;
    /// From now on, the turn's time limit runs.
    fn start_clock(&mut self);

    /// One attempt at a model call. It returns early on an interruption.
    async fn infer(&mut self, summarize: Option<&SummaryPlan>, max_output: Option<u64>)
    -> InferEnd;
    /// It returns early on an interruption.
    async fn wait(&mut self, delay: Duration);

    /// How many of the open calls may start together. At least one.
    fn batch_size(&self) -> usize;
    /// `place` is the call's among those of its reply.
    fn start_tool(&mut self, place: usize, call: &Call);
    /// Results come in the order of the calls, and soon after an interruption. `None` when every
    /// call that was started has had its result.
    async fn next_tool_result(&mut self) -> Option<ToolResult>;

    /// A cancel, or the end of the turn's time.
    fn interruption(&mut self) -> Option<Ending>;
    fn asked_to_yield(&mut self) -> bool;
}
