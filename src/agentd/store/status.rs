//! How an agent or a run stands, from the ends of its files alone.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::folder::{self, Folder};
use super::inbox::Queue;
use super::report::{Parked, Report};
use super::spec::Spec;
use super::spent::Spent;
use crate::common::{files, json, text};
use crate::trace::read::{self, Standing};
use crate::trace::{Kind, Outcome, ToolCall};
use crate::{sys, tools};

const SUMMARY_BYTES: usize = 200;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Running,
    Idle,
    /// It waits for the provider, or for its budget.
    Parked,
    /// It waits for a person.
    Waiting,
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
    /// The call that waits for approval.
    pub waiting: Option<ToolCall>,
    /// What the gate that wants the approval has said.
    pub question: Option<String>,
    pub turns: u64,
    pub tokens: u64,
    pub cost_cents: Option<f64>,
    pub unpriced_calls: u64,
    pub summary: String,
    pub updated_at: Option<Timestamp>,
    /// Whether its program has been replaced on disk since it started.
    pub outdated: bool,
    /// Only if it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Spent>,
    /// Never for a run, nor for an agent that is starting or stopping.
    #[serde(skip)]
    pub can_take_prompts: bool,
}

impl Status {
    /// Every agent and detached run; with `all`, every other run too.
    pub fn list(all: bool) -> Result<Vec<Self>> {
        let agents: Vec<Self> = Folder::all()?.iter().map(Self::of_agent).collect();
        let runs_dir = files::runs_dir()?;
        let ids = folder::run_ids(all)?
            .into_iter()
            .filter(|id| files::check_name(id).is_ok());
        let mut runs: Vec<(String, Option<Self>)> = ids.map(|id| (id, None)).collect();
        sys::thread::for_each(&mut runs, |(id, status)| {
            let trace = runs_dir.join(&id).join(files::TRACE);
            *status = match Self::read_run(&trace) {
                Err(_) if !trace.is_file() => None,
                read => Some(Self::or_damaged(id, read)),
            };
        });
        // In this order the long list is not copied.
        let mut statuses: Vec<Self> = runs.into_iter().filter_map(|(_, status)| status).collect();
        statuses.splice(..0, agents);
        Ok(statuses)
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

    /// Adds what it has spent in that span of time, if its trace can be read.
    pub fn add_spending(&mut self, span: Duration) {
        let agent = Folder::existing(&self.name).ok();
        let trace = folder::trace_of(&self.name);
        self.since = trace
            .and_then(|trace| Spent::in_last(span, &trace, agent.as_ref()))
            .ok();
    }

    /// One damaged folder must not hide the others.
    fn or_damaged(name: &str, read: Result<Self>) -> Self {
        let damaged = |error| Self {
            status: Phase::Failed,
            summary: format!("{error:#}"),
            ..Self::default()
        };
        Self {
            name: name.into(),
            ..read.unwrap_or_else(damaged)
        }
    }

    fn from_standing(standing: &Standing) -> Self {
        let doing = match standing.last.as_ref().map(|event| &event.kind) {
            _ if let Some(call) = &standing.waiting_call => {
                format!(
                    "approve {} {}?",
                    call.tool_name,
                    tools::gist(&call.tool_args)
                )
            }
            Some(Kind::ToolCall(call)) => {
                format!("{} {}", call.tool_name, tools::gist(&call.tool_args))
            }
            Some(Kind::Retry(retry)) => format!("retrying after {}", retry.error),
            Some(Kind::Suspension(waiting)) => waiting.message.clone(),
            _ if standing.is_waiting => standing.waiting_reason.clone(),
            _ => "waiting for the model".into(),
        };
        let summary = match (&standing.open_prompt, &standing.result) {
            (Some(prompt), _) => format!("\"{}\": {doing}", text::preview(prompt, 40)),
            (None, _) if standing.waiting_call.is_some() => doing,
            (None, Some(result)) if result.success => result.text().into(),
            (None, Some(result)) => format!("{}: {}", json::name(&result.outcome), result.text()),
            (None, None) => String::new(),
        };
        Self {
            waiting: standing.waiting_call.clone(),
            question: standing
                .waiting_call
                .as_ref()
                .map(|_| standing.waiting_reason.clone()),
            turns: standing.totals.turns,
            tokens: standing.totals.tokens,
            cost_cents: standing.totals.cost_cents,
            unpriced_calls: standing.totals.unpriced_calls,
            summary: text::preview(&summary, SUMMARY_BYTES),
            updated_at: standing.last.as_ref().map(|event| event.timestamp),
            ..Self::default()
        }
    }

    fn put_before_summary(&mut self, words: &str) {
        self.summary = format!("{words} {}", self.summary).trim_end().into();
    }

    fn read_run(trace: &Path) -> Result<Self> {
        let alive = sys::lock::is_held(trace);
        let standing = read::standing(trace)?;
        let mut status = Self::from_standing(&standing);
        status.status = match (
            &standing.open_prompt,
            standing.result.map(|result| result.outcome),
        ) {
            (Some(_), _) | (None, None) if alive => Phase::Running,
            _ if alive => Phase::Idle,
            (None, Some(Outcome::Completed)) => Phase::Completed,
            (None, None | Some(Outcome::Cancelled | Outcome::Yielded)) => Phase::Stopped,
            _ => Phase::Failed,
        };
        if !alive && standing.open_prompt.is_some() {
            status.summary = format!("crashed during {}", status.summary);
        }
        status.runner = read::first_runner(trace)?;
        Ok(status)
    }

    fn read_agent(folder: &Folder) -> Result<Self> {
        let alive = folder.is_alive();
        let report = Report::read(folder);
        let queue = Queue::read(&folder.inbox())?;
        let mut standing = read::standing(&folder.trace())?;
        if let Some(question) = report.question.filter(|_| alive)
            && standing.waiting_call.is_none()
        {
            standing.waiting_call = question.call;
            standing.waiting_reason = question.message;
        }
        let mut status = Self::from_standing(&standing);
        let spec = Spec::read(folder);
        status.runner = spec.as_ref().map(Spec::runner).unwrap_or_default();
        status.queued =
            queue.open.len() - usize::from(queue.dispatched.is_some()).min(queue.open.len());
        let changed = [folder.inbox(), folder.report()]
            .map(|path| Timestamp::try_from(path.metadata().ok()?.modified().ok()?).ok());
        status.updated_at = changed.into_iter().fold(status.updated_at, Option::max);

        let problem = Report::cause_of_death(folder)
            .or(report.error)
            .or(spec.err().map(|error| format!("{error:#}")));
        if alive {
            status.prompt = queue.dispatched.map(|dispatch| dispatch.n);
        }
        if let Some(problem) = problem {
            let hint = if is_disk_full(&folder.path) {
                "the disk is full: "
            } else {
                ""
            };
            status.status = Phase::Failed;
            status.summary = text::preview(&format!("{hint}{problem}"), 2 * SUMMARY_BYTES);
        } else if let Some(parked) = report.parked.as_ref().filter(|_| alive) {
            status.status = Phase::Parked;
            status.summary = text::preview(&parked.to_string(), 2 * SUMMARY_BYTES);
        } else if alive && status.waiting.is_some() {
            status.status = Phase::Waiting;
        } else if alive {
            status.status = if status.prompt.is_some() {
                Phase::Running
            } else {
                Phase::Idle
            };
        }
        if alive {
            let is_sound = status.status != Phase::Failed;
            if report.stopping {
                status.put_before_summary("(stopping)");
            } else if report.runner_pid.is_some() {
                status.can_take_prompts = is_sound;
            } else if is_sound {
                status.put_before_summary("(starting)");
            }
            status.pid = report.runner_pid;
            status.supervisor_pid = report.supervisor_pid;
            status.parked = report.parked;
            let supervisor = report.supervisor_pid.map(|pid| pid as i32);
            status.outdated = supervisor
                .into_iter()
                .chain(report.runner_pid)
                .any(runs_replaced_program);
        }
        Ok(status)
    }
}

/// A process that finds it so may have nowhere to say it.
fn is_disk_full(path: &Path) -> bool {
    nix::sys::statvfs::statvfs(path)
        .is_ok_and(|disk| disk.blocks() > 0 && disk.blocks_available() == 0)
}

fn runs_replaced_program(pid: i32) -> bool {
    let program = std::fs::read_link(format!("/proc/{pid}/exe"));
    program.is_ok_and(|path| path.to_string_lossy().ends_with(" (deleted)"))
}
