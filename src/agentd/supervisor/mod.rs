//! One agent's supervisor: the runner's parent, and the only process that signals it.
//!
//! The folder says what should be. After every wake-up (`wake.rs`), the supervisor takes the steps
//! that are due (`advance.rs`), so a wake-up that is missed or repeated does no harm. A step that
//! fails is reported and tried again. Only a stop or the loss of its folder ends the supervisor.

mod advance;
mod backoff;
pub mod detached;
mod hooks;
mod parking;
mod review;
mod runner;
mod starting;
mod tenure;
mod wake;

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::Instant;

use super::socket::Listener;
use super::store::folder::Folder;
use super::store::inbox::Queue;
use super::store::report::Report;
use crate::common::files;
use crate::program::misuse;
use crate::sys::process::{self, Pid};
use crate::sys::signals::{Signal, Signals};
use crate::sys::stdio::note;
use crate::trace::Event;
use backoff::Backoff;
use hooks::Hooks;
use parking::Parking;
use review::Review;
use runner::Runner;
use tenure::{Loss, Tenure};

/// A client that is stopped while it holds the inbox's lock must not make the supervisor deaf.
const INBOX_PATIENCE: Duration = Duration::from_secs(2);
/// An editor or `rm -r` changes a folder in steps. This long after the first, it is done.
const SETTLING_TIME: Duration = Duration::from_millis(100);

pub struct Supervisor {
    folder: Folder,
    foreground: bool,
    clients: Listener,
    signals: Signals,
    queue: Queue,
    hooks: Hooks,
    runner: Option<Runner>,
    review: Option<Review>,
    /// How many turns the trace has.
    turns: u64,
    /// A result that the inbox has yet to hear of.
    unsettled: Option<Event>,
    backoff: Backoff,
    parking: Parking,
    /// When to look at a folder that may have changed, as when something in it was renamed or removed.
    look_at: Option<Instant>,
    loss: Option<Loss>,
    /// Whether a turn that is at work is to be cancelled, and not finished.
    stops_now: bool,
    /// Whether a runner has left with its turn waiting.
    has_left_turn_waiting: bool,
    report: Report,
    published: Report,
    /// Last, so that the lock outlasts the socket and the runner.
    tenure: Tenure,
}

impl Supervisor {
    /// Returns once the runner is ready. A first failure to start it is an error, and not retried.
    /// `None` if it was stopped first.
    pub async fn start(folder: Folder, foreground: bool) -> Result<Option<Self>> {
        let signals = Signals::catch(&[
            Signal::SIGTERM,
            Signal::SIGINT,
            Signal::SIGHUP,
            Signal::SIGCHLD,
            Signal::SIGIO,
        ])?;
        let tenure = Tenure::take(&folder)?;
        process::adopt_orphans()?;
        files::open_private(&folder.inbox())?;
        let mut supervisor = Self {
            clients: Listener::bind(&folder)?,
            queue: Queue::read(&folder.inbox())?.with_patience(INBOX_PATIENCE),
            folder,
            foreground,
            signals,
            hooks: Hooks::default(),
            runner: None,
            review: None,
            turns: 0,
            unsettled: None,
            backoff: Backoff::default(),
            parking: Parking::default(),
            look_at: None,
            loss: None,
            stops_now: false,
            has_left_turn_waiting: false,
            report: Report {
                supervisor_pid: Some(std::process::id()),
                ..Report::default()
            },
            published: Report::default(),
            tenure,
        };
        // A client that finds no report of ours would take us for our dead predecessor.
        supervisor.report.save(&supervisor.folder)?;
        if let Err(error) = supervisor.start_runner().await {
            if supervisor.report.stopping {
                return supervisor.sign_off(None).await.map(|()| None);
            }
            let _ = supervisor.sign_off(Some(format!("{error:#}"))).await;
            return Err(misuse(error));
        }
        supervisor.publish();
        Ok(Some(supervisor))
    }

    pub async fn run(mut self) -> Result<()> {
        loop {
            self.advance().await;
            self.publish();
            if self.report.stopping && self.runner.is_none() {
                break;
            }
            self.wait().await;
        }
        let cause = self.loss.map(|loss| loss.explanation(&self.folder));
        let signed_off = self.sign_off(cause.clone()).await;
        match cause {
            Some(cause) => bail!(cause),
            None => signed_off,
        }
    }

    /// Ends what is left, and leaves a report that says why if it was not asked to stop.
    async fn sign_off(mut self, error: Option<String>) -> Result<()> {
        process::kill_children(&self.hooks.running);
        if self.loss.is_some() {
            tokio::time::sleep(SETTLING_TIME).await;
        }
        if self.tenure.loss(&self.folder) == Some(Loss::Folder) {
            return Ok(());
        }
        if self.loss == Some(Loss::Trace)
            && self.queue.dispatched.is_some()
            && !self.has_left_turn_waiting
        {
            // The new trace may lack that turn, and then nothing would tell that it ran.
            self.queue.finish(None).await?;
        }
        Report {
            error,
            spec: self.report.spec,
            is_checking: self.report.is_checking,
            ..Report::default()
        }
        .save(&self.folder)
    }

    fn publish(&mut self) {
        self.save_report();
        self.clients.announce_change();
    }

    fn save_report(&mut self) {
        let suspended = self
            .runner
            .as_ref()
            .and_then(|runner| runner.parked.as_ref());
        self.report.parked = suspended.or(self.parking.current()).cloned();
        self.report.awaits_approval = self
            .runner
            .as_ref()
            .is_some_and(|runner| runner.waiting_call.is_some());
        self.report.question = self
            .runner
            .as_ref()
            .and_then(|runner| runner.driver.question().cloned());
        self.report.is_checking = self.review.is_some();
        self.report.runner_pid = self.runner_pid().map(Pid::as_raw);
        // A write would land in a successor's folder, or keep `rm -r` from finishing.
        let may_write = self.loss.is_none() && self.tenure.loss(&self.folder).is_none();
        if may_write && self.report != self.published {
            match self.report.save(&self.folder) {
                Ok(()) => self.published = self.report.clone(),
                Err(error) => note(format_args!("agentd: {}: {error:#}", self.folder.name)),
            }
        }
    }

    fn runner_pid(&self) -> Option<Pid> {
        self.runner.as_ref()?.driver.pid()
    }

    fn note_failure(&mut self, error: String) {
        let delay = self.backoff.note_failure();
        note(format_args!(
            "agentd: {}: {error}; next try in {delay:?}",
            self.folder.name
        ));
        self.report.error = Some(error);
    }
}
