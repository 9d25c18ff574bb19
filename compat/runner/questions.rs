//! Dialogs that the trace cannot have, as no turn is open or the agent alone may write there.
//!
//! They go to the supervisor as questions that are not recorded, one at a time.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use serde_json::Value;

use super::dialog::Dialog;
use crate::common::{files, json};
use crate::compat::pi::keys;
use crate::runner::approval::{Answer, unrecorded_answer_file};
use crate::sys::stdio::Stdout;
use crate::sys::watch::Watch;
use crate::trace::{Decider, Decision, Event, Gate, Kind, Suspension, SuspensionReason};

pub struct Questions {
    answer_file: PathBuf,
    stdout: Rc<Stdout>,
    /// The first is being asked.
    open: VecDeque<Dialog>,
    /// For the answer's file, while a question is open.
    watch: Option<Watch>,
}

impl Questions {
    pub fn new(trace: &Path, stdout: Rc<Stdout>) -> Self {
        Self {
            answer_file: unrecorded_answer_file(trace),
            stdout,
            open: VecDeque::new(),
            watch: None,
        }
    }

    pub fn has(&self, is_meant: impl Fn(&Dialog) -> bool) -> bool {
        self.open.iter().any(is_meant)
    }

    pub fn add(&mut self, dialog: &Dialog) -> Result<()> {
        if self.watch.is_none() {
            self.watch = Some(Watch::new([files::parent(&self.answer_file)])?);
        }
        self.open.push_back(dialog.clone());
        if self.open.len() == 1 {
            self.announce();
        }
        Ok(())
    }

    /// The response for pi, once a person has answered. Dropping this future loses nothing.
    pub async fn next_response(&mut self) -> Value {
        while let Some(watch) = &self.watch
            && watch.changed().await.is_ok()
        {
            if let Some(response) = self.take_answer() {
                return response;
            }
        }
        std::future::pending().await
    }

    fn take_answer(&mut self) -> Option<Value> {
        let answer = Answer::take(&self.answer_file)?;
        let dialog = self
            .open
            .pop_front_if(|dialog| *dialog.id() == answer.call.call_id)?;
        let decision = if answer.is_approved {
            Decision::Allow
        } else {
            Decision::Deny
        };
        self.close(&dialog, decision, Decider::Person);
        Some(dialog.response(answer.is_approved))
    }

    /// Returns those that it has taken back.
    pub fn remove(&mut self, is_meant: impl Fn(&Dialog) -> bool) -> VecDeque<Dialog> {
        let was_asked = self.open.front().is_some_and(&is_meant);
        let removed: VecDeque<Dialog>;
        (removed, self.open) = self.open.drain(..).partition(is_meant);
        if was_asked {
            self.close(&removed[0], Decision::Deny, Decider::Nobody);
        }
        removed
    }

    fn close(&mut self, asked: &Dialog, decision: Decision, by: Decider) {
        self.print(Gate {
            call_id: json::string(asked.id()).into(),
            decision,
            by,
            ..Gate::default()
        });
        self.announce();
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

    fn print(&self, kind: impl Into<Kind>) {
        self.stdout.push(&json::line(&Event::unrecorded(kind)));
    }
}
