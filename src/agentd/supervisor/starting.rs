//! Starts a runner. Meanwhile the supervisor does nothing else, but it hears of a stop.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::Instant;

use super::Supervisor;
use super::runner::Runner;
use crate::agentd::store::launch::Launch;
use crate::agentd::store::recovery::WaitingTurn;
use crate::agentd::store::spec::{self, Spec};
use crate::sys::signals::Signal;

/// How long a stop waits for a runner to become ready, so that it can be ended in good order.
const PATIENCE: Duration = Duration::from_secs(3);
pub const STOPPED_FIRST: &str = "it was stopped before its runner was ready";

impl Supervisor {
    pub(super) async fn start_runner(&mut self) -> Result<()> {
        self.report.spec = spec::fingerprint(&self.folder);
        self.report.awaits_new_runner = false;
        let recovered = self.recover(WaitingTurn::Keep).await?;
        let launch = Launch::of(&Spec::read(&self.folder)?)?;
        launch.publish_settings(&self.folder)?;
        let mut runner = self.start_unless_stopped(&launch).await?;
        if recovered.has_open_turn && runner.driver.is_idle() {
            // This runner cannot go on with that turn, and may not even close it.
            runner.driver.stop().await?;
            self.recover(WaitingTurn::Close).await?;
            runner = self.start_unless_stopped(&launch).await?;
        }
        runner.accepted_spec = self.report.spec;
        self.runner = Some(runner);
        self.report.error = None;
        Ok(())
    }

    /// A runner that is given up is killed with the other strays, as the supervisor ends.
    async fn start_unless_stopped(&mut self, launch: &Launch) -> Result<Runner> {
        let folder = self.folder.clone();
        let starting = Runner::start(&folder, launch, self.foreground, self.clients.audience());
        let giving_up = async {
            self.listen_until_stopping().await;
            self.save_report();
            tokio::time::sleep(PATIENCE).await;
        };
        tokio::select! {
            started = starting => started,
            () = giving_up => bail!(STOPPED_FIRST),
        }
    }

    async fn listen_until_stopping(&mut self) {
        while !self.report.stopping {
            tokio::select! {
                Some(request) = self.clients.next_request() => self.obey(request),
                signal = self.signals.next() => {
                    // Reaping now could take the runner's exit status from its driver.
                    if signal != Signal::SIGCHLD {
                        self.take_signal(signal);
                    }
                }
            }
            // The alarm makes up for the wake-up that this has used.
            self.look_at.get_or_insert(Instant::now());
        }
    }
}
