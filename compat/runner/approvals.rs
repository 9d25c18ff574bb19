//! The dialogs of a turn under `pi-runner`, which the trace records as approvals.

use std::path::Path;

use anyhow::Result;

use super::dialog::{Dialog, Origin};
use super::dialog_queue::{DialogQueue, Open};
use super::process::Pi;
use crate::runner::Consent;
use crate::runner::approval;
use crate::runner::session::Session;
use crate::trace::{Decision, Kind, ToolCall};

pub struct Approvals<'a> {
    trace: &'a Path,
    queue: DialogQueue,
}

impl<'a> Approvals<'a> {
    pub fn new(trace: &'a Path) -> Self {
        Self {
            trace,
            queue: DialogQueue::default(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.queue.asked_call().is_some()
    }

    /// `call` is the one that pi has begun on, if there is one.
    pub fn add(
        &mut self,
        dialog: Dialog,
        call: Option<ToolCall>,
        session: &mut Session,
    ) -> Result<()> {
        let question = dialog.question().unwrap_or_default();
        let call = call
            .filter(|_| dialog.origin == Origin::Gate)
            .unwrap_or_else(|| dialog.as_call(&question));
        self.queue.add(Open {
            dialog,
            question,
            call,
        });
        self.record(session)
    }

    pub fn look_for_answer(&mut self, session: &mut Session, pi: &mut Pi) -> Result<()> {
        let Some(call) = self.queue.asked_call() else {
            return Ok(());
        };
        let response = match approval::from_file(self.trace, session.state().totals.turns, call) {
            Consent::Given => self.queue.answer(true),
            Consent::Withheld(_) => self.queue.answer(false),
            Consent::Pending | Consent::NobodyToAsk => {
                self.queue.announce();
                None
            }
        };
        self.record(session)?;
        if let Some(response) = response {
            pi.send(response);
        }
        Ok(())
    }

    /// For a dialog that has run out of time, or that its extension has dismissed.
    pub fn remove(&mut self, number: u64, session: &mut Session) -> Result<()> {
        self.queue
            .remove(|dialog| dialog.number == number, Decision::Deny);
        self.record(session)
    }

    /// For a turn that is cut short.
    pub fn refuse_all(&mut self, session: &mut Session, pi: &mut Pi) -> Result<()> {
        for dialog in self.queue.remove(|_| true, Decision::Deny) {
            pi.dialogs.refuse(&dialog);
        }
        pi.dialogs.refuse_questions();
        self.record(session)
    }

    /// For a turn that ends by itself. What is still open is then asked outside it.
    pub fn carry_over(&mut self, session: &mut Session, pi: &mut Pi) -> Result<()> {
        let still_open = self.queue.remove(|_| true, Decision::Ask);
        self.record(session)?;
        for dialog in still_open {
            pi.dialogs.ask_unrecorded(dialog);
        }
        Ok(())
    }

    fn record(&mut self, session: &mut Session) -> Result<()> {
        for kind in self.queue.take_events() {
            if matches!(kind, Kind::Gate(_)) {
                // An answer is for one question, though another may follow about the same call.
                let _ = std::fs::remove_file(approval::answer_file(self.trace));
            }
            session.record(kind)?;
        }
        Ok(())
    }
}
