//! The loop: one prompt through to its `result`.
//!
//! It decides, and a [`World`] acts. Since every decision follows from the state and from what the
//! world answers, the same loop can be rerun on a recording.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;

use super::compaction::{self, Cut, Window};
use super::prompts::REFUSED;
use crate::common::text;
use crate::trace::content::{calls_of, text_of};
use crate::trace::history::Weight;
use crate::trace::*;

/// A provider that asks for a longer wait ends the turn, with `retry_at`.
const LONGEST_WAIT_MS: u64 = 60_000;
const OVERFLOW_RECOVERIES: usize = 3;

pub trait World {
    fn state(&self) -> &State;
    fn record(&mut self, kind: Kind) -> Result<()>;
    /// One attempt at a model call. It returns early on an interruption.
    async fn infer(
        &mut self,
        summarize: Option<&SummaryPlan>,
        max_output: Option<u64>,
    ) -> Result<InferEnd>;
    fn start_tools(&mut self, calls: Vec<Call>);
    /// Results come in the order of the calls, and soon after an interruption.
    async fn next_tool_result(&mut self) -> Result<ToolResult>;
    async fn wait(&mut self, delay: Duration);
    /// A cancel, or the end of the turn's time.
    fn interruption(&mut self) -> Option<Ending>;
    fn asked_to_yield(&mut self) -> bool;
}

enum Stop {
    Ended(Ending),
    /// The trace cannot be written, or a recording differs.
    Fatal(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Fatal(error)
    }
}

type Step<T> = Result<T, Stop>;

struct Reply {
    stop_reason: StopReason,
    text: String,
    calls: Vec<Call>,
}

pub struct Loop {
    model: String,
    limits: Limits,
    prefix: Weight,
    window: Window,
    iteration: u64,
}

impl Loop {
    pub fn new(session: &SessionStart) -> Self {
        let (limits, prefix) = (session.limits.clone(), session.weight());
        Self {
            model: session.model.clone(),
            window: Window::new(&limits, prefix),
            limits,
            prefix,
            iteration: 0,
        }
    }

    pub async fn run(&mut self, world: &mut impl World, prompt: String) -> Result<Outcome> {
        let refused = prompt == REFUSED;
        world.record(AgentStart { prompt }.into())?;
        let ending = match refused {
            true => Ending::rejected(crate::common::frames::too_long("the prompt")),
            false => match self.iterate(world).await {
                Ok(ending) | Err(Stop::Ended(ending)) => ending,
                Err(Stop::Fatal(error)) => return Err(error),
            },
        };
        let outcome = ending.outcome();
        world.state().closing(ending).into_iter().try_for_each(|kind| world.record(kind))?;
        Ok(outcome)
    }

    async fn iterate(&mut self, world: &mut impl World) -> Step<Ending> {
        let before = world.state().totals;
        self.iteration = 0;
        loop {
            self.iteration += 1;
            let Reply { stop_reason, text, calls } = self.next_reply(world).await?;
            match stop_reason {
                StopReason::Length => return Ok(Ending::Exhausted(Resource::Output)),
                StopReason::Refusal => {
                    return Ok(Ending::rejected(format!("the model refused. {text}").trim_end()));
                }
                _ if !calls.is_empty() => self.run_tools(world, calls).await?,
                _ if text::is_blank(&text) => {
                    return Ok(Ending::empty_reply());
                }
                _ => return Ok(Ending::Completed(text)),
            }
            check(world)?;
            if world.asked_to_yield() {
                return Ok(Ending::Steered(Steer::Yield));
            }
            if let Some(resource) = self.spent_budget(before, world.state().totals) {
                return Ok(Ending::Exhausted(resource));
            }
        }
    }

    async fn run_tools(&self, world: &mut impl World, calls: Vec<Call>) -> Step<()> {
        let (iteration, count) = (self.iteration, calls.len());
        for Call { id, name, arguments, .. } in calls.iter().cloned() {
            world.record(
                ToolCall { iteration, call_id: id, tool_name: name, tool_args: arguments }.into(),
            )?;
        }
        world.start_tools(calls);
        for _ in 0..count {
            let result = world.next_tool_result().await?;
            world.record(ToolResult { iteration, ..result }.into())?;
        }
        Ok(())
    }

    fn spent_budget(&self, before: Totals, now: Totals) -> Option<Resource> {
        let spent = now.cost_cents.unwrap_or(0.0) - before.cost_cents.unwrap_or(0.0);
        // A server that reports no usage leaves the budget blind, so it counts as spent.
        let blind = now.unpriced_calls > before.unpriced_calls;
        if self.limits.max_iterations.is_some_and(|most| self.iteration >= most) {
            Some(Resource::Iterations)
        } else {
            self.limits
                .max_cost_cents
                .filter(|most| blind || spent >= *most)
                .map(|_| Resource::Cost)
        }
    }

    /// Asks the model, making room first if the window is nearly full or proves to be.
    async fn next_reply(&mut self, world: &mut impl World) -> Step<Reply> {
        if self.limits.auto_compact && self.window.is_crowded(world.state()) {
            self.compact(world, CompactionReason::Threshold, None).await?;
        }
        let mut recoveries = if self.limits.auto_compact { OVERFLOW_RECOVERIES } else { 0 };
        loop {
            match self.call(world, None).await? {
                Ok(reply) => return Ok(reply),
                Err(failure) if failure.kind == FailureKind::Overflow && recoveries > 0 => {
                    recoveries -= 1;
                    let has_room = self.window.learn_from_overflow(&failure, world.state());
                    if !has_room && !self.compact(world, CompactionReason::Overflow, None).await? {
                        return Err(Stop::Ended(Ending::Failed(failure)));
                    }
                }
                Err(failure) => return Err(Stop::Ended(Ending::Failed(failure))),
            }
        }
    }

    /// The one retry layer.
    async fn call(
        &mut self,
        world: &mut impl World,
        summarize: Option<&SummaryPlan>,
    ) -> Step<Result<Reply, Failure>> {
        let mut attempt = 0;
        loop {
            let failure = match self.attempt(world, summarize).await? {
                Ok(reply) => return Ok(Ok(reply)),
                Err(failure) => failure,
            };
            let backoff = self
                .limits
                .retry_delay_ms
                .saturating_mul(1 << attempt.min(20))
                .min(LONGEST_WAIT_MS);
            let delay_ms = failure.retry_after_ms.unwrap_or(backoff);
            attempt += 1;
            if failure.kind != FailureKind::Transient
                || attempt > self.limits.retries
                || delay_ms > LONGEST_WAIT_MS
            {
                return Ok(Err(failure));
            }
            world.record(
                Retry {
                    attempt,
                    max_attempts: self.limits.retries,
                    delay_ms,
                    error: failure.message,
                }
                .into(),
            )?;
            world.wait(Duration::from_millis(delay_ms)).await;
            check(world)?;
        }
    }

    async fn attempt(
        &mut self,
        world: &mut impl World,
        summarize: Option<&SummaryPlan>,
    ) -> Step<Result<Reply, Failure>> {
        let mut sent = self.prefix;
        sent.add(world.state().history.weight());
        let start = InferStart {
            model: self.model.clone(),
            iteration: self.iteration,
            digest: sent.hex(),
            summarize: summarize.cloned(),
        };
        world.record(start.into())?;
        let mut end = world
            .infer(summarize, self.window.room_for_output(world.state(), summarize.is_some()))
            .await?;

        self.window.learn(end.context_window);
        make_ids_unique(&mut end.content, world.state());
        let reply = Reply {
            stop_reason: end.stop_reason,
            text: text_of(&end.content),
            calls: calls_of(&end.content).cloned().collect(),
        };
        let failure = end.error.clone().unwrap_or_default();
        world.record(
            InferEnd { iteration: self.iteration, summary: summarize.is_some(), ..end }.into(),
        )?;
        if reply.stop_reason.is_kept() {
            return Ok(Ok(reply));
        }
        check(world).map(|()| Err(failure))
    }

    /// Compacts outside a turn. Only a fatal error is one; a failure is in the trace.
    pub async fn compact_now(
        &mut self,
        world: &mut impl World,
        instructions: Option<String>,
    ) -> Result<()> {
        match self.compact(world, CompactionReason::Manual, instructions).await {
            Err(Stop::Fatal(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether the history shrank.
    async fn compact(
        &mut self,
        world: &mut impl World,
        reason: CompactionReason,
        instructions: Option<String>,
    ) -> Step<bool> {
        let Some(Cut { mut plan, mut event, summary_bytes }) =
            self.window.cut(world.state(), reason, instructions)
        else {
            return Ok(false);
        };
        let mut halvings = 0..OVERFLOW_RECOVERIES;
        let summary = loop {
            break match self.call(world, Some(&plan)).await? {
                Ok(Reply { stop_reason: StopReason::Stop, text, .. }) if !text::is_blank(&text) => {
                    Ok(text)
                }
                Ok(_) => Err("the summary was empty, refused or cut off".to_owned()),
                Err(failure)
                    if failure.kind == FailureKind::Overflow && halvings.next().is_some() =>
                {
                    plan.max_bytes /= 2;
                    continue;
                }
                // An outage passes, and is no reason to lose history while the request may still fit.
                Err(failure)
                    if failure.kind.is_outage() && reason != CompactionReason::Overflow =>
                {
                    return Ok(false);
                }
                Err(failure) => Err(failure.message),
            };
        };
        event.summary = match &summary {
            Ok(text) => text::elide(text.trim(), 2 * summary_bytes).into(),
            Err(_) => compaction::transcript(
                &world.state().history.entries()[..plan.entries],
                summary_bytes,
            ),
        };
        world.record(Compaction { fallback: summary.err(), ..event }.into())?;
        check(world).map(|()| true)
    }
}

fn check(world: &mut impl World) -> Step<()> {
    world.interruption().map_or(Ok(()), |ending| Err(Stop::Ended(ending)))
}

/// Some servers give every call the same id, or none.
fn make_ids_unique(content: &mut [Block], state: &State) {
    let mut seen = HashSet::new();
    for (index, block) in content.iter_mut().enumerate() {
        let Block::ToolCall(call) = block else { continue };
        let can_go_back = !call.id.is_empty() && seen.insert(call.id.clone());
        if !can_go_back || state.history.has_call(&call.id) {
            let theirs = std::mem::replace(&mut call.id, format!("call_{}_{index}", state.seq));
            call.provider_id = can_go_back.then_some(theirs);
        }
    }
}
