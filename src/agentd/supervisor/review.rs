//! The check of an edited `agent.md`. It holds the queue, and nothing else: a cancel, an answer or a
//! stop is taken meanwhile. A bad edit goes on holding the queue, and leaves the runner be.

use std::pin::Pin;

use anyhow::Result;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};

use super::Supervisor;
use crate::agentd::store::check::{Check, Depth};
use crate::agentd::store::launch::Launch;
use crate::agentd::store::spec::{self, Spec};
use crate::sys::process::Pid;

pub struct Review {
    launch: Launch,
    pid: Option<Pid>,
    verdict: MaybeDone<BoxFuture<'static, Result<()>>>,
}

impl Review {
    fn is_under_way(&self) -> bool {
        matches!(self.verdict, MaybeDone::Future(_))
    }

    pub fn pid(&self) -> Option<Pid> {
        self.pid.filter(|_| self.is_under_way())
    }

    /// Returns once, when the check ends. Dropping this future loses nothing.
    pub async fn end(&mut self) {
        if !self.is_under_way() {
            return std::future::pending().await;
        }
        (&mut self.verdict).await
    }
}

impl Supervisor {
    pub(super) fn begin_review(&mut self) -> Result<()> {
        self.review = None;
        let Some(runner) = &self.runner else {
            return Ok(());
        };
        self.report.spec = spec::fingerprint(&self.folder);
        self.report.awaits_new_runner = false;
        if self.report.spec == runner.accepted_spec {
            // A refused change has been undone.
            self.report.error = None;
            return Ok(());
        }
        let launch = Launch::of(&Spec::read(&self.folder)?)?;
        let depth = if launch.gates.mcp != runner.gates.mcp {
            Depth::Servers
        } else if launch.gates.ask != runner.gates.ask {
            Depth::Ask
        } else {
            Depth::Settings
        };
        let Check { pid, verdict } = Check::start(&launch, depth)?;
        self.review = Some(Review {
            launch,
            pid,
            verdict: maybe_done(verdict),
        });
        Ok(())
    }

    /// Takes up the edit, if its check has ended.
    pub(super) fn conclude_review(&mut self) -> Result<()> {
        let Some(mut review) = self.review.take_if(|review| !review.is_under_way()) else {
            return Ok(());
        };
        Pin::new(&mut review.verdict).take_output().transpose()?;
        let Some(runner) = &mut self.runner else {
            return Ok(());
        };
        let launch = review.launch;
        if launch.command_line == runner.command_line {
            launch.publish_settings(&self.folder)?;
            runner.accepted_spec = self.report.spec;
            runner.gates = launch.gates;
            runner.end_suspension();
        } else {
            self.report.awaits_new_runner = true;
            runner.may_hand_over =
                launch.command_line.runner == runner.command_line.runner || launch.is_own_runner();
        }
        self.report.error = None;
        Ok(())
    }
}
