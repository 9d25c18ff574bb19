//! The check of an edited `agent.md`. It holds the queue, and nothing else: a cancel, an answer or a
//! stop is taken meanwhile. A bad edit goes on holding the queue, and leaves the runner be.

use anyhow::Result;

use super::Supervisor;
use crate::agentd::store::check::{Check, Depth, Finding};
use crate::agentd::store::launch::Launch;
use crate::agentd::store::spec::{self, Spec};
use crate::sys::process::Pid;

pub struct Review {
    launch: Launch,
    check: Check,
    finding: Option<Result<Finding>>,
}

impl Review {
    pub fn pid(&self) -> Option<Pid> {
        self.check.pid.filter(|_| self.finding.is_none())
    }

    /// Returns once, when the check ends. Dropping this future loses nothing.
    pub async fn end(&mut self) {
        if self.finding.is_some() {
            return std::future::pending().await;
        }
        self.finding = Some(self.check.finding.as_mut().await);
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
        self.review = Some(Review {
            check: Check::start(&launch, depth)?,
            launch,
            finding: None,
        });
        Ok(())
    }

    /// Takes up the edit, if its check has ended.
    pub(super) fn conclude_review(&mut self) -> Result<()> {
        let ended = self.review.take_if(|review| review.finding.is_some());
        let Some((
            Review {
                launch,
                finding: Some(finding),
                ..
            },
            runner,
        )) = ended.zip(self.runner.as_mut())
        else {
            return Ok(());
        };
        // Only a new runner can show whether a server failed because the old one has it running.
        let is_sound = matches!(finding?, Finding::Sound);
        if is_sound && launch.command_line == runner.command_line {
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
