//! The dialogs that come from no gate, as in a command or a running tool.
//!
//! The agent alone may write the trace, and it asks only about calls that have yet to run. So these
//! go to the supervisor as questions that are not recorded, one at a time.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use crate::common::{files, json};
use crate::compat::pi::keys;
use crate::compat::runner::dialog::Dialog;
use crate::compat::runner::is_supervised;
use crate::compat::runner::process::Pi;
use crate::runner::approval::{Answer, answer_file};
use crate::sys::stdio::Stdout;
use crate::sys::watch::Watch;
use crate::trace::{Decider, Decision, Event, Gate, Kind, Suspension, SuspensionReason};

pub struct OtherDialogs {
    trace: PathBuf,
    stdout: Rc<Stdout>,
    /// The first is being asked.
    open: VecDeque<Dialog>,
    /// For the answer's file, while a question is open.
    watch: Option<Watch>,
}

impl OtherDialogs {
    pub fn new(trace: &Path, stdout: Rc<Stdout>) -> Self {
        Self {
            trace: trace.into(),
            stdout,
            open: VecDeque::new(),
            watch: None,
        }
    }

    pub fn is_asking(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn add(&mut self, dialog: Dialog, pi: &mut Pi) -> Result<()> {
        if !is_supervised(&self.trace) {
            pi.send(dialog.response(false));
            return Ok(());
        }
        self.open.push_back(dialog);
        if self.watch.is_none() {
            self.watch = Some(Watch::new([files::parent(&self.trace)])?);
            self.announce();
        }
        Ok(())
    }

    /// Returns when the question may have been answered, or has run out of time.
    pub async fn change(&self) -> Result<()> {
        let (Some(dialog), Some(watch)) = (self.open.front(), &self.watch) else {
            return std::future::pending().await;
        };
        tokio::select! {
            changed = watch.changed() => Ok(changed?),
            () = sleep_until(dialog.expiry.unwrap_or_else(Instant::now)), if dialog.expiry.is_some() => Ok(()),
        }
    }

    /// Closes the question if it is due, and asks the next.
    pub fn settle(&mut self, pi: &mut Pi) {
        let Some(dialog) = self.open.front() else {
            return;
        };
        // The file may be for the agent, which asks questions of its own.
        let answer = Answer::read(&self.trace).filter(|one| *dialog.id() == one.call.call_id);
        match answer {
            _ if dialog.has_expired() => self.close(Decision::Deny, Decider::Nobody, pi),
            Some(answer) => {
                let _ = std::fs::remove_file(answer_file(&self.trace));
                let decision = if answer.is_approved {
                    Decision::Allow
                } else {
                    Decision::Deny
                };
                self.close(decision, Decider::Person, pi);
            }
            None => return,
        }
        self.open.retain(|dialog| !dialog.has_expired());
        self.announce();
    }

    pub fn give_up(&mut self, pi: &mut Pi) {
        while self.is_asking() {
            self.close(Decision::Deny, Decider::Nobody, pi);
        }
        self.watch = None;
    }

    fn announce(&mut self) {
        let Some(dialog) = self.open.front() else {
            self.watch = None;
            return;
        };
        let secrets = keys::secrets(keys::of_own_setup());
        let question = secrets.mask(dialog.question().unwrap_or_default());
        self.print(Suspension {
            reason: SuspensionReason::Approval,
            call: Some(dialog.as_call(&question)),
            message: question.into(),
            until: None,
        });
    }

    fn close(&mut self, decision: Decision, by: Decider, pi: &mut Pi) {
        let Some(dialog) = self.open.pop_front() else {
            return;
        };
        self.print(Gate {
            call_id: json::string(dialog.id()).into(),
            decision,
            by,
            ..Gate::default()
        });
        pi.send(dialog.response(decision == Decision::Allow));
    }

    fn print(&self, kind: impl Into<Kind>) {
        self.stdout.push(&json::line(&Event::unrecorded(kind)));
    }
}
