//! The supervisor's child: how it is started, and how it is brought to an end.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::Instant;

use crate::agentd::store::folder::Folder;
use crate::agentd::store::launch::Launch;
use crate::common::{files, text};
use crate::driver::Driver;
use crate::trace::{Event, Kind};

/// How long a runner may take to exit once it has no turn to finish.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
const MAX_STDERR_LOG: u64 = 4 << 20;
const MOST_QUOTED_BYTES: usize = 2000;

pub struct Runner {
    pub driver: Driver,
    pub launch: Launch,
    pub started_at: Instant,
    /// Whether `agent.md` now asks for another command.
    pub is_outdated: bool,
    /// Whether it has been told to exit.
    pub is_retiring: bool,
    pub kill_at: Option<Instant>,
}

impl Runner {
    /// Returns once it is ready. In the `foreground` its stderr is ours, and otherwise the log.
    pub async fn start(folder: &Folder, launch: Launch, foreground: bool) -> Result<Self> {
        let mut command = launch.command();
        command.arg("--trace").arg(folder.trace());
        let log = files::open_private(&folder.stderr())?;
        if log.metadata()?.len() > MAX_STDERR_LOG {
            log.set_len(0)?;
        }
        let logged_before = log.metadata()?.len() as usize;
        if !foreground {
            command.stderr(log);
        }
        let (driver, _) = Driver::start(command)
            .await
            .map_err(|error| with_last_words(error, folder, logged_before))?;
        Ok(Self {
            driver,
            launch,
            started_at: Instant::now(),
            is_outdated: false,
            is_retiring: false,
            kill_at: None,
        })
    }

    /// `None` when the runner has ended. Dropping this future loses nothing.
    pub async fn next_result(&mut self) -> Option<Event> {
        loop {
            let (event, _) = self.driver.next().await?;
            if let Kind::Result(_) = event.kind {
                return Some(event);
            }
        }
    }

    pub fn retire(&mut self) {
        self.is_retiring = true;
        self.driver.terminate();
        self.expect_exit();
    }

    /// From now on it has only so long.
    pub fn expect_exit(&mut self) {
        self.kill_at.get_or_insert(Instant::now() + EXIT_PATIENCE);
    }

    pub fn kill_if_overdue(&mut self) {
        if self.kill_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.driver.kill();
        }
    }
}

/// Adds what the runner wrote to the log from `offset` on.
fn with_last_words(error: anyhow::Error, folder: &Folder, offset: usize) -> anyhow::Error {
    let log = std::fs::read(folder.stderr()).unwrap_or_default();
    let said = String::from_utf8_lossy(log.get(offset..).unwrap_or_default());
    if said.is_empty() {
        return error;
    }
    anyhow!("{error:#}: {}", text::tail(said.trim(), MOST_QUOTED_BYTES))
}
