//! Reruns the loop on a recording, with no network and no tools.
//!
//! What the model and the tools said is taken from the trace. Every event that the loop then makes
//! must be the next one recorded, and each request's digest ties it to all the history before it.

use std::iter::Peekable;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::FutureExt;

use super::turn::{Loop, World};
use crate::trace::read::Events;
use crate::trace::*;

#[derive(Default)]
pub struct Verified {
    pub turns: u64,
    /// Those that end in a crash, or not yet. They match as far as they go.
    pub unfinished: u64,
    /// Those that another runner recorded.
    pub skipped: u64,
}

/// The process that made the recording stopped here.
#[derive(Debug)]
struct CutShort;

impl std::fmt::Display for CutShort {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("the recording stops here")
    }
}

struct Recording {
    events: Peekable<Events>,
    state: State,
}

pub fn verify(path: &Path) -> Result<Verified> {
    let mut recording =
        Recording { events: Events::open(path, 0)?.peekable(), state: State::default() };
    let (mut turns, mut verified) = (None, Verified::default());
    while let Some(kind) = recording.peek()?.cloned() {
        let rerun = match (kind, &mut turns) {
            (Kind::SessionStart(start), _) => {
                turns = (start.runner == super::NAME).then(|| Loop::new(&start));
                recording.take().map(|event| recording.state.apply(event))
            }
            (Kind::AgentStart(start), Some(turns)) if recording.state.open_turn.is_none() => {
                verified.turns += 1;
                at_once(turns.run(&mut recording, start.prompt)).map(drop)
            }
            (Kind::InferStart(InferStart { summarize: Some(plan), .. }), Some(turns)) => {
                at_once(turns.compact_now(&mut recording, plan.instructions))
            }
            (_, Some(_)) if recording.state.open_turn.is_some() => recording
                .state
                .closing(Ending::Crashed)
                .into_iter()
                .try_for_each(|kind| recording.record(kind)),
            // These may be added while no runner holds the trace.
            (
                kind
                @ (Kind::Message(_) | Kind::Reset(_) | Kind::Compaction(_) | Kind::Shutdown(_)),
                _,
            )
            | (kind, None) => {
                verified.skipped += u64::from(matches!(kind, Kind::AgentStart(_)));
                recording.take().map(|event| recording.state.apply(event))
            }
            (kind, Some(_)) => bail!(
                "seq {}: {} is recorded outside any turn",
                recording.state.seq + 1,
                kind.name()
            ),
        };
        match rerun {
            Err(error) if error.is::<CutShort>() => verified.unfinished += 1,
            rerun => rerun?,
        }
    }
    Ok(verified)
}

fn at_once<T>(rerun: impl Future<Output = T>) -> T {
    rerun.now_or_never().expect("a recording never waits")
}

impl Recording {
    fn peek(&mut self) -> Result<Option<&Kind>> {
        while let Some(event) = self
            .events
            .next_if(|event| event.as_ref().map_or(true, |event| event.kind == Kind::Unknown))
        {
            self.state.apply(event?);
        }
        Ok(self.events.peek().and_then(|event| event.as_ref().ok()).map(|event| &event.kind))
    }

    fn take(&mut self) -> Result<Event> {
        let event = self.events.next().ok_or_else(|| anyhow!(CutShort))??;
        let due = self.state.seq + 1;
        ensure!(
            event.seq == Some(due),
            "seq {due}: the event is missing or out of order; seq {} is in its place",
            event.seq.unwrap_or(0)
        );
        Ok(event)
    }

    /// The next event of this process's stretch of the trace.
    fn upcoming(&mut self) -> Result<&Kind> {
        self.peek()?
            .filter(|kind| !matches!(kind, Kind::SessionStart(_)))
            .ok_or_else(|| anyhow!(CutShort))
    }

    fn unexpected<T>(&mut self, due: &str) -> Result<T> {
        let seq = self.state.seq + 1;
        bail!("seq {seq}: the loop expects {due}, but {} is recorded", self.upcoming()?.name())
    }
}

impl World for Recording {
    fn state(&self) -> &State {
        &self.state
    }

    fn record(&mut self, kind: Kind) -> Result<()> {
        if self.upcoming()?.name() != kind.name() {
            return self.unexpected(kind.name());
        }
        let recorded = self.take()?;
        let rerun = Event { timestamp: recorded.timestamp, ..self.state.stamp(kind) };
        if rerun != recorded {
            let difference = crate::common::json::first_difference(
                &serde_json::json!(recorded),
                &serde_json::json!(rerun),
            );
            let (path, was, is) = difference.unwrap_or_default();
            let hint = if path == ".digest" { " (the history before it was changed)" } else { "" };
            bail!(
                "seq {}: {}{path} is recorded as {was}, but the rerun gives {is}{hint}",
                self.state.seq + 1,
                rerun.kind.name()
            );
        }
        self.state.apply(recorded);
        Ok(())
    }

    async fn infer(&mut self, _: Option<&SummaryPlan>, _: Option<u64>) -> Result<InferEnd> {
        match self.upcoming()? {
            Kind::InferEnd(end) => Ok(end.clone()),
            _ => self.unexpected("infer_end"),
        }
    }

    fn start_tools(&mut self, _: Vec<Call>) {}

    async fn next_tool_result(&mut self) -> Result<ToolResult> {
        match self.upcoming()? {
            Kind::ToolResult(result) => Ok(result.clone()),
            _ => self.unexpected("tool_result"),
        }
    }

    async fn wait(&mut self, _: Duration) {}

    fn interruption(&mut self) -> Option<Ending> {
        let in_turn = self.state.open_turn.is_some();
        match self.upcoming().ok()? {
            Kind::Steering(Steering { message: Steer::Cancel }) => {
                Some(Ending::Steered(Steer::Cancel))
            }
            Kind::Exhausted(Exhausted { resource: Resource::Time }) => {
                Some(Ending::Exhausted(Resource::Time))
            }
            // Outside a turn, a cancel leaves no event of its own.
            Kind::AgentStart(_) | Kind::Shutdown(_) if !in_turn => {
                Some(Ending::Steered(Steer::Cancel))
            }
            _ => None,
        }
    }

    fn asked_to_yield(&mut self) -> bool {
        matches!(self.upcoming(), Ok(Kind::Steering(Steering { message: Steer::Yield })))
    }
}
