//! One agent's supervisor: the runner's parent, and the only process that signals it.
//!
//! The folder says what should be. After every wake-up, [`Supervisor::advance`] takes the steps
//! that are due, so a request that is missed or repeated does no harm.

mod backoff;
pub mod detached;
mod hooks;
mod parking;
mod runner;

use std::fs::File;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::Instant;

use super::socket::{Listener, Request};
use super::store::folder::{Folder, Refusal};
use super::store::inbox::Queue;
use super::store::launch::Launch;
use super::store::recovery;
use super::store::report::Report;
use super::store::spec::{self, Spec};
use crate::common::files;
use crate::program::misuse;
use crate::sys::lock;
use crate::sys::process::{self, Pid};
use crate::sys::signals::{Signal, Signals};
use crate::sys::stdio::note;
use crate::trace::{Event, Kind};
use backoff::Backoff;
use hooks::Hooks;
use parking::Parking;
use runner::Runner;

pub struct Supervisor {
    folder: Folder,
    foreground: bool,
    clients: Listener,
    signals: Signals,
    queue: Queue,
    hooks: Hooks,
    boot: String,
    runner: Option<Runner>,
    /// How many turns the trace has.
    turns: u64,
    backoff: Backoff,
    parking: Parking,
    report: Report,
    published: Report,
    _lock: File,
}

/// Its own life.
impl Supervisor {
    /// Returns once the runner is ready. A first failure to start it is an error, and not retried.
    pub async fn start(folder: Folder, foreground: bool) -> Result<Self> {
        let signals =
            Signals::catch(&[Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGCHLD])?;
        let lock = files::open_private(&folder.lock())?;
        if !lock::try_take(&lock)? {
            return Err(Refusal::Conflict(format!("{} is already running", folder.name)).into());
        }
        process::adopt_orphans()?;
        files::open_private(&folder.inbox())?;
        let mut supervisor = Self {
            clients: Listener::bind(&folder)?,
            queue: Queue::read(&folder.inbox())?,
            folder,
            foreground,
            signals,
            hooks: Hooks::default(),
            boot: process::boot_id(),
            runner: None,
            turns: 0,
            backoff: Backoff::default(),
            parking: Parking::default(),
            report: Report { supervisor_pid: Some(std::process::id()), ..Report::default() },
            published: Report::default(),
            _lock: lock,
        };
        supervisor.publish()?;
        if let Err(error) = supervisor.start_runner().await {
            return supervisor.sign_off(Err(misuse(error)));
        }
        supervisor.publish()?;
        Ok(supervisor)
    }

    pub async fn run(mut self) -> Result<()> {
        let served = self.serve().await;
        self.sign_off(served)
    }

    async fn serve(&mut self) -> Result<()> {
        while self.runner.is_some() || !self.report.stopping {
            self.advance().await?;
            self.publish()?;
            self.wait().await?;
        }
        Ok(())
    }

    /// Ends what is left, and leaves a report that says how the supervisor ended.
    fn sign_off<T>(self, ending: Result<T>) -> Result<T> {
        process::kill_children(&self.hooks.running);
        let error = ending.as_ref().err().map(|error| format!("{error:#}"));
        let last_report = Report { error, spec: self.report.spec, ..Report::default() };
        let saved = last_report.save(&self.folder);
        let value = ending?;
        saved?;
        Ok(value)
    }

    fn publish(&mut self) -> Result<()> {
        self.report.runner_pid = self.runner_pid().map(Pid::as_raw);
        self.report.parked = self.parking.current().cloned();
        if self.report != self.published {
            self.report.save(&self.folder)?;
            self.published = self.report.clone();
        }
        self.clients.announce_change();
        Ok(())
    }

    fn runner_pid(&self) -> Option<Pid> {
        self.runner.as_ref()?.driver.pid()
    }
}

/// What wakes it.
impl Supervisor {
    /// Waits for something that calls for a look at the folder.
    async fn wait(&mut self) -> Result<()> {
        let alarm = self.next_alarm();
        let result = async {
            match &mut self.runner {
                Some(runner) => runner.next_result().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            result = result => match result {
                Some(event) => self.turn_ended(&event)?,
                None => self.runner_ended().await?,
            },
            Some(request) = self.clients.next_request() => self.obey(request),
            signal = self.signals.next() => match signal {
                Signal::SIGCHLD => self.reap(),
                Signal::SIGINT => self.obey(Request::StopNow),
                _ => self.obey(Request::Stop),
            },
            () = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
        }
        Ok(())
    }

    fn next_alarm(&self) -> Option<Instant> {
        let must_try_again = self.runner.is_none() || self.report.error.is_some();
        let next_try = must_try_again.then_some(self.backoff.next_try);
        let kill = self.runner.as_ref().and_then(|runner| runner.kill_at);
        let unpark = self.report.parked.as_ref().map(|parked| {
            let left = parked.until.duration_since(Timestamp::now());
            Instant::now() + Duration::try_from(left).unwrap_or_default()
        });
        [next_try, kill, unpark].into_iter().flatten().min()
    }

    fn obey(&mut self, request: Request) {
        if request != Request::Look {
            self.report.stopping = true;
        }
        if request == Request::StopNow
            && let Some(runner) = &mut self.runner
        {
            runner.driver.cancel();
            runner.expect_exit();
        }
    }

    fn reap(&mut self) {
        while let Some(pid) = process::reap(self.runner_pid()) {
            self.hooks.running.retain(|hook| *hook != pid);
        }
    }

    fn turn_ended(&mut self, event: &Event) -> Result<()> {
        let Kind::Result(result) = &event.kind else { return Ok(()) };
        if self.queue.dispatched.is_none() {
            return Ok(());
        }
        self.parking.note_result(result);
        self.turns = event.turn.unwrap_or(self.turns + 1);
        self.backoff = Backoff::default();
        // An answer is on disk, and a park is reported, before the sender hears of the result.
        File::open(self.folder.trace())?.sync_data()?;
        self.publish()?;
        self.queue.finish(Some(event))?;
        self.hooks.turn_ended(&self.folder, event);
        Ok(())
    }

    async fn runner_ended(&mut self) -> Result<()> {
        let Some(mut runner) = self.runner.take() else { return Ok(()) };
        let status = runner.driver.wait().await?;
        process::kill_children(&self.hooks.running);
        if runner.is_retiring || runner.started_at.elapsed() > backoff::LONGEST_DELAY {
            self.backoff = Backoff::default();
        }
        if !runner.is_retiring && !self.report.stopping {
            self.note_failure(format!("the runner ended ({status})"));
        }
        match self.recover().await {
            // The next start fails in the same way, and reports it.
            Err(_) if !self.report.stopping => Ok(()),
            recovered => recovered,
        }
    }
}

/// What it does once it is awake.
impl Supervisor {
    async fn advance(&mut self) -> Result<()> {
        self.queue.refresh()?;
        let last_seen = self.report.pending_spec.unwrap_or(self.report.spec);
        let is_edited = spec::fingerprint(&self.folder) != last_seen;
        if is_edited || self.folder.reset_request().exists() {
            self.parking = Parking::default();
            self.backoff = Backoff::default();
        }
        let tried = match &self.runner {
            None if self.backoff.is_due() => self.start_runner().await,
            Some(_) if is_edited || (self.report.error.is_some() && self.backoff.is_due()) => {
                self.take_up_edit().await
            }
            _ => Ok(()),
        };
        if let Err(error) = tried {
            self.note_failure(format!("{error:#}"));
        }
        self.steer_running_turn();
        self.occupy_idle_runner()
    }

    async fn start_runner(&mut self) -> Result<()> {
        self.report.spec = spec::fingerprint(&self.folder);
        self.report.pending_spec = None;
        self.recover().await?;
        let launch = Launch::of(&Spec::read(&self.folder)?)?;
        self.runner = Some(Runner::start(&self.folder, launch, self.foreground).await?);
        self.report.error = None;
        Ok(())
    }

    /// Checks `agent.md` while a runner is up. A bad edit holds the queue, and leaves the runner be.
    async fn take_up_edit(&mut self) -> Result<()> {
        let fingerprint = spec::fingerprint(&self.folder);
        let previous = std::mem::replace(&mut self.report.spec, fingerprint);
        self.report.pending_spec = None;
        let Some(runner) = &mut self.runner else { return Ok(()) };
        runner.is_outdated = false;
        let launch = Launch::of(&Spec::read(&self.folder)?)?;
        launch.check().await?;
        self.report.error = None;
        if launch != runner.launch {
            // Only its successor's start can show whether this edit works.
            runner.is_outdated = true;
            self.report.spec = previous;
            self.report.pending_spec = Some(fingerprint);
        }
        Ok(())
    }

    async fn recover(&mut self) -> Result<()> {
        let recovered = recovery::recover(&self.folder, &mut self.queue, &self.boot).await?;
        self.turns = recovered.turns;
        if let Some(result) = &recovered.result {
            self.hooks.turn_ended(&self.folder, result);
        }
        Ok(())
    }

    fn note_failure(&mut self, error: String) {
        let delay = self.backoff.note_failure();
        note(format_args!("agentd: {}: {error}; next try in {delay:?}", self.folder.name));
        self.report.error = Some(error);
    }

    /// Passes on a cancel of the running prompt, or a steer that waits.
    fn steer_running_turn(&mut self) {
        let Some(runner) = &mut self.runner else { return };
        runner.kill_if_overdue();
        if runner.driver.is_idle() {
            return;
        }
        if self.queue.running_is_cancelled() {
            runner.driver.cancel();
        }
        if self.queue.has_waiting_steer() {
            runner.driver.ask_to_yield();
        }
    }

    /// Gives an idle runner its next prompt, or leave to go.
    fn occupy_idle_runner(&mut self) -> Result<()> {
        let Some(runner) = self.runner.as_mut().filter(|runner| runner.driver.is_idle()) else {
            return Ok(());
        };
        let must_go = runner.is_outdated
            || runner.is_retiring
            || self.report.stopping
            || self.folder.reset_request().exists();
        if must_go {
            runner.retire();
            return Ok(());
        }
        let is_held_up = self.report.error.is_some() || self.parking.current().is_some();
        if !is_held_up
            && !self.queue.open.is_empty()
            && let Some(prompt) = self.queue.dispatch(self.turns + 1, &self.boot)?
        {
            runner.driver.prompt(prompt);
        }
        Ok(())
    }
}
