//! How an agent or a run stands, from the ends of its files alone.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::folder::{self, Folder};
use super::inbox::Queue;
use super::report::{Parked, Report};
use super::runs;
use super::spec::Spec;
use crate::common::{json, text};
use crate::trace::read::{self, Tail};
use crate::trace::{Kind, Outcome};
use crate::{sys, tools};

const SUMMARY_BYTES: usize = 200;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Running,
    Idle,
    #[default]
    Stopped,
    Failed,
    Completed,
}

#[derive(Default, Serialize)]
pub struct Status {
    pub name: String,
    pub status: Phase,
    pub runner: String,
    pub pid: Option<i32>,
    pub supervisor_pid: Option<u32>,
    /// The number of the prompt that is running.
    pub prompt: Option<u64>,
    pub queued: usize,
    pub parked: Option<Parked>,
    pub turns: u64,
    pub tokens: u64,
    pub cost_cents: Option<f64>,
    pub unpriced_calls: u64,
    pub summary: String,
    pub updated_at: Option<Timestamp>,
}

impl Status {
    /// Every agent and detached run; with `all`, every other run too.
    pub fn list(all: bool) -> Result<Vec<Self>> {
        let runs = runs::ids(all)?.into_iter().filter_map(|id| Self::of(&id).ok());
        Ok(Folder::all()?.iter().map(Self::of_agent).chain(runs).collect())
    }

    pub fn of(id: &str) -> Result<Self> {
        match Folder::existing(id) {
            Ok(folder) => Ok(Self::of_agent(&folder)),
            Err(_) => {
                folder::trace_of(id).map(|trace| Self::or_damaged(id, Self::read_run(&trace)))
            }
        }
    }

    pub fn of_agent(folder: &Folder) -> Self {
        Self::or_damaged(&folder.name, Self::read_agent(folder))
    }

    /// One damaged folder must not hide the others.
    fn or_damaged(name: &str, read: Result<Self>) -> Self {
        let damaged = |error| Self {
            status: Phase::Failed,
            summary: format!("{error:#}"),
            ..Self::default()
        };
        Self { name: name.into(), ..read.unwrap_or_else(damaged) }
    }

    fn from_tail(tail: &Tail) -> Self {
        let doing = match tail.last.as_ref().map(|event| &event.kind) {
            Some(Kind::ToolCall(call)) => {
                format!("{} {}", call.tool_name, tools::gist(&call.tool_args))
            }
            Some(Kind::Retry(retry)) => format!("retrying after {}", retry.error),
            _ => "waiting for the model".into(),
        };
        let summary = match (&tail.open_prompt, &tail.result) {
            (Some(prompt), _) => format!("\"{}\": {doing}", text::preview(prompt, 40)),
            (None, Some(result)) if result.success => result.text().into(),
            (None, Some(result)) => format!("{}: {}", json::name(&result.outcome), result.text()),
            (None, None) => String::new(),
        };
        Self {
            turns: tail.totals.turns,
            tokens: tail.totals.tokens,
            cost_cents: tail.totals.cost_cents,
            unpriced_calls: tail.totals.unpriced_calls,
            summary: text::preview(&summary, SUMMARY_BYTES),
            updated_at: tail.last.as_ref().map(|event| event.timestamp),
            ..Self::default()
        }
    }

    fn read_run(trace: &Path) -> Result<Self> {
        let (alive, tail) = (sys::lock::is_held(trace), read::tail(trace)?);
        let mut status = Self::from_tail(&tail);
        status.status = match (&tail.open_prompt, tail.result.map(|result| result.outcome)) {
            (Some(_), _) | (None, None) if alive => Phase::Running,
            _ if alive => Phase::Idle,
            (None, Some(Outcome::Completed)) => Phase::Completed,
            (None, None | Some(Outcome::Cancelled | Outcome::Yielded)) => Phase::Stopped,
            _ => Phase::Failed,
        };
        if !alive && tail.open_prompt.is_some() {
            status.summary = format!("crashed during {}", status.summary);
        }
        if let Some(Kind::SessionStart(first)) =
            read::Events::open(trace, 0)?.next().transpose()?.map(|event| event.kind)
        {
            status.runner = first.runner;
        }
        Ok(status)
    }

    fn read_agent(folder: &Folder) -> Result<Self> {
        let (alive, report, queue) =
            (folder.is_alive(), Report::read(folder), Queue::read(&folder.inbox())?);
        let mut status = Self::from_tail(&read::tail(&folder.trace())?);
        let spec = Spec::read(folder);
        status.runner = spec.as_ref().map(Spec::runner).unwrap_or_default();
        status.queued =
            queue.open.len() - usize::from(queue.dispatched.is_some()).min(queue.open.len());
        let changed = [folder.inbox(), folder.report()]
            .map(|path| Timestamp::try_from(path.metadata().ok()?.modified().ok()?).ok());
        status.updated_at = changed.into_iter().fold(status.updated_at, Option::max);

        let died = (!alive && report.supervisor_pid.is_some())
            .then(|| format!("the supervisor died; `agentd start {}` recovers", folder.name));
        if let Some(problem) =
            died.or(report.error).or(spec.err().map(|error| format!("{error:#}")))
        {
            (status.status, status.summary) =
                (Phase::Failed, text::preview(&problem, 2 * SUMMARY_BYTES));
        } else if alive {
            status.prompt = queue.dispatched.map(|dispatch| dispatch.n);
            status.status = if status.prompt.is_some() { Phase::Running } else { Phase::Idle };
            if let Some(Parked { until, reason }) = &report.parked {
                status.summary =
                    format!("parked until {until:.0}: {}", text::preview(reason, SUMMARY_BYTES));
            }
        }
        if alive {
            (status.pid, status.supervisor_pid, status.parked) =
                (report.runner_pid, report.supervisor_pid, report.parked);
        }
        Ok(status)
    }
}

pub fn table(statuses: &[Status]) -> String {
    let row = |status: &Status| {
        let age = status.updated_at.map(|at| {
            match Timestamp::now().duration_since(at).as_secs().max(0) {
                seconds @ ..120 => format!("{seconds}s ago"),
                seconds @ ..7200 => format!("{}m ago", seconds / 60),
                seconds @ ..172_800 => format!("{}h ago", seconds / 3600),
                seconds => format!("{}d ago", seconds / 86_400),
            }
        });
        let at_least =
            if status.unpriced_calls > 0 && status.cost_cents.is_some() { "+" } else { "" };
        let cost = text::dollars(status.cost_cents) + at_least;
        let [queued, turns, tokens] =
            [status.queued as u64, status.turns, status.tokens].map(|number| number.to_string());
        let summary = text::preview(
            &status.summary,
            if status.status == Phase::Failed || status.parked.is_some() { 400 } else { 60 },
        );
        [
            status.name.clone(),
            json::name(&status.status),
            queued,
            turns,
            tokens,
            cost,
            age.unwrap_or_default(),
            summary,
        ]
    };
    text::table(
        &["NAME", "STATUS", "QUEUED", "TURNS", "TOKENS", "COST", "UPDATED", "SUMMARY"],
        statuses.iter().map(row),
    )
}
