//! One agent's supervisor: the runner's parent, and the only process that signals it.
//!
//! The folder says what should be. After every wake-up, [`Supervisor::advance`] takes the steps
//! that are due, so a missed or repeated ring does no harm.

use std::fs::File;
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use tokio::time::Instant;

use super::bell::{Door, Ring};
use super::folder::{Folder, Refusal};
use super::hooks::Hooks;
use super::inbox::Queue;
use super::recovery;
use super::report::{Parked, Report};
use super::spec::{self, Spec};
use crate::common::{files, text};
use crate::driver::Driver;
use crate::program::misuse;
use crate::sys::signals::{Signal, Signals};
use crate::sys::stdio::note;
use crate::sys::{lock, process};
use crate::trace::{Event, FailureKind, Kind, TurnResult};

const FIRST_RESTART: Duration = Duration::from_millis(50);
const SLOWEST_RESTART: Duration = Duration::from_secs(60);
const FIRST_PARK: Duration = Duration::from_secs(15);
const LONGEST_PARK: Duration = Duration::from_secs(3600);
/// After this many refusals in a row, the cause is hardly the prompts.
const SUSPICIOUS_FAILURES: u32 = 3;
/// How long a runner may take to exit once it has no turn to finish.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
const MAX_STDERR_LOG: u64 = 4 << 20;

struct Runner {
    driver: Driver,
    since: Instant,
    /// Set once it has been told to exit.
    retiring: bool,
    kill_at: Option<Instant>,
}

pub struct Supervisor {
    folder: Folder,
    /// In the foreground, the runner's stderr is ours.
    foreground: bool,
    door: Door,
    signals: Signals,
    queue: Queue,
    hooks: Hooks,
    boot: String,
    runner: Option<Runner>,
    turns: u64,
    restart_at: Instant,
    restart_delay: Duration,
    /// Turns in a row that the provider has failed.
    failures: u32,
    report: Report,
    published: Report,
    _lock: File,
}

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
            door: Door::open(&folder)?,
            queue: Queue::read(&folder.inbox())?,
            folder,
            foreground,
            signals,
            hooks: Hooks::default(),
            boot: process::boot_id(),
            runner: None,
            turns: 0,
            restart_at: Instant::now(),
            restart_delay: FIRST_RESTART,
            failures: 0,
            report: Report { supervisor_pid: Some(std::process::id()), ..Report::default() },
            published: Report::default(),
            _lock: lock,
        };
        supervisor.publish()?;
        match supervisor.start_runner().await {
            Ok(()) => supervisor.publish().map(|()| supervisor),
            Err(error) => supervisor.sign_off(Err(misuse(error))),
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let served = self.serve().await;
        self.sign_off(served)
    }

    fn sign_off<T>(self, ending: Result<T>) -> Result<T> {
        process::kill_children(&self.hooks.running);
        let error = ending.as_ref().err().map(|error| format!("{error:#}"));
        let saved =
            Report { error, spec: self.report.spec, ..Report::default() }.save(&self.folder);
        ending.and_then(|value| saved.map(|()| value))
    }

    async fn serve(&mut self) -> Result<()> {
        while self.runner.is_some() || !self.report.stopping {
            self.advance().await?;
            self.publish()?;
            self.wait().await?;
        }
        Ok(())
    }

    /// Waits for something that calls for a look at the folder.
    async fn wait(&mut self) -> Result<()> {
        let unpark_at = self.report.parked.as_ref().map(|parked| {
            Instant::now()
                + Duration::try_from(parked.until.duration_since(Timestamp::now()))
                    .unwrap_or_default()
        });
        let alarm = self
            .runner
            .as_ref()
            .map_or(Some(self.restart_at), |runner| runner.kill_at.or(unpark_at));
        let result = async {
            let Some(runner) = &mut self.runner else { return std::future::pending().await };
            loop {
                match runner.driver.next().await? {
                    (event @ Event { kind: Kind::Result(_), .. }, _) => return Some(event),
                    _ => continue,
                }
            }
        };
        tokio::select! {
            result = result => match result {
                Some(event) => self.turn_ended(&event)?,
                None => self.runner_ended().await?,
            },
            Some(ring) = self.door.rings.recv() => self.obey(ring),
            signal = self.signals.next() => match signal {
                Signal::SIGCHLD => self.reap(),
                Signal::SIGINT => self.obey(Ring::StopNow),
                _ => self.obey(Ring::Stop),
            },
            () = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
        }
        Ok(())
    }

    async fn advance(&mut self) -> Result<()> {
        self.queue.refresh()?;
        let edited = spec::fingerprint(&self.folder) != self.report.spec
            || self.folder.reset_request().exists();
        self.failures = if edited { 0 } else { self.failures };
        self.report.parked.take_if(|parked| edited || parked.until <= Timestamp::now());
        if self.runner.is_none() && (edited || self.restart_at <= Instant::now()) {
            if let Err(error) = self.start_runner().await {
                self.back_off(format!("{error:#}"));
            }
            return self.feed(false);
        }
        self.feed(edited)
    }

    /// Gives the runner what is due: a signal, its next prompt, or leave to go.
    fn feed(&mut self, edited: bool) -> Result<()> {
        let Some(runner) = &mut self.runner else { return Ok(()) };
        if runner.kill_at.take_if(|at| *at <= Instant::now()).is_some() {
            runner.driver.kill();
        } else if !runner.driver.is_idle() {
            let running = self.queue.dispatched.as_ref().map(|dispatch| dispatch.n);
            for (n, open) in &self.queue.open {
                match Some(*n) == running {
                    true if open.cancelled => runner.driver.cancel(),
                    false if open.steer => runner.driver.ask_to_yield(),
                    _ => {}
                }
            }
        } else if edited || self.report.stopping || runner.retiring {
            runner.retiring = true;
            runner.kill_at.get_or_insert(Instant::now() + EXIT_PATIENCE);
            runner.driver.terminate();
        } else if self.report.parked.is_none() && !self.queue.open.is_empty() {
            self.queue
                .dispatch(self.turns + 1, &self.boot)?
                .into_iter()
                .for_each(|prompt| runner.driver.prompt(prompt));
        }
        Ok(())
    }

    fn obey(&mut self, ring: Ring) {
        self.report.stopping |= ring != Ring::Look;
        if let (Ring::StopNow, Some(runner)) = (ring, &mut self.runner) {
            runner.driver.cancel();
            runner.kill_at.get_or_insert(Instant::now() + EXIT_PATIENCE);
        }
    }

    fn publish(&mut self) -> Result<()> {
        self.report.runner_pid =
            self.runner.as_ref().and_then(|runner| runner.driver.pid()).map(process::Pid::as_raw);
        if self.report != self.published {
            self.report.save(&self.folder)?;
            self.published = self.report.clone();
        }
        self.door.announce_change();
        Ok(())
    }

    async fn start_runner(&mut self) -> Result<()> {
        self.report.spec = spec::fingerprint(&self.folder);
        self.recover().await?;
        let mut command = Spec::read(&self.folder)?.command()?;
        command.arg("--trace").arg(self.folder.trace());
        let log = files::open_private(&self.folder.stderr())?;
        if log.metadata()?.len() > MAX_STDERR_LOG {
            log.set_len(0)?;
        }
        let logged = log.metadata()?.len() as usize;
        if !self.foreground {
            command.stderr(log);
        }
        let (driver, _) = Driver::start(command).await.map_err(|error| {
            let log = std::fs::read(self.folder.stderr()).unwrap_or_default();
            let said = String::from_utf8_lossy(log.get(logged..).unwrap_or_default());
            if said.is_empty() {
                error
            } else {
                anyhow!("{error:#}: {}", text::tail(said.trim(), 2000))
            }
        })?;
        self.runner =
            Some(Runner { driver, since: Instant::now(), retiring: false, kill_at: None });
        self.report.error = None;
        Ok(())
    }

    async fn recover(&mut self) -> Result<()> {
        let recovered = recovery::recover(&self.folder, &mut self.queue, &self.boot).await?;
        self.turns = recovered.turns;
        recovered.result.inspect(|result| self.run_hook(result));
        Ok(())
    }

    async fn runner_ended(&mut self) -> Result<()> {
        let Some(mut runner) = self.runner.take() else { return Ok(()) };
        let status = runner.driver.wait().await?;
        process::kill_children(&self.hooks.running);
        if runner.since.elapsed() > SLOWEST_RESTART {
            self.restart_delay = FIRST_RESTART;
        }
        if !runner.retiring && !self.report.stopping {
            self.back_off(format!("the runner ended ({status})"));
        }
        // If this fails, so will the next start, which reports it.
        self.recover().await.or_else(|error| if self.report.stopping { Err(error) } else { Ok(()) })
    }

    fn back_off(&mut self, error: String) {
        note(format_args!(
            "agentd: {}: {error}; next start in {:?}",
            self.folder.name, self.restart_delay
        ));
        self.report.error = Some(error);
        self.restart_at = Instant::now() + self.restart_delay;
        self.restart_delay = SLOWEST_RESTART.min(self.restart_delay * 2);
    }

    fn turn_ended(&mut self, event: &Event) -> Result<()> {
        let (Kind::Result(result), Some(_)) = (&event.kind, &self.queue.dispatched) else {
            return Ok(());
        };
        self.park_after(result);
        self.turns = event.turn.unwrap_or(self.turns + 1);
        self.restart_delay = FIRST_RESTART;
        // An answer is on disk before its sender hears of it.
        File::open(self.folder.trace())?.sync_data()?;
        self.publish()?;
        self.queue.finish(Some(event))?;
        self.run_hook(event);
        Ok(())
    }

    /// When the next prompt would fail just as this one did, it waits.
    fn park_after(&mut self, result: &TurnResult) {
        self.failures = if result.error_kind.is_some() { self.failures + 1 } else { 0 };
        if !result.error_kind.is_some_and(FailureKind::is_outage)
            && self.failures < SUSPICIOUS_FAILURES
        {
            return;
        }
        let backoff =
            Timestamp::now() + LONGEST_PARK.min(FIRST_PARK * 4_u32.pow((self.failures - 1).min(8)));
        // A provider whose time has proved too early once is not taken at its word again.
        let until = result
            .retry_at
            .map_or(backoff, |at| if self.failures == 1 { at } else { at.max(backoff) });
        self.report.parked = Some(Parked { until, reason: result.text().into() });
    }

    fn run_hook(&mut self, result: &Event) {
        if let Err(error) = self.hooks.turn_ended(&self.folder, result) {
            note(format_args!("agentd: {}: on_turn_end: {error:#}", self.folder.name));
        }
    }

    fn reap(&mut self) {
        while let Some(pid) =
            process::reap(self.runner.as_ref().and_then(|runner| runner.driver.pid()))
        {
            self.hooks.running.retain(|hook| *hook != pid);
        }
    }
}
