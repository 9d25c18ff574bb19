//! Under `agentd`, each dialog of an extension's waits for `approve` or `deny`, one at a time.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::Result;

use super::dialog::{Dialog, Origin};
use super::process::Pi;
use crate::runner::Consent;
use crate::runner::approval;
use crate::runner::session::Session;
use crate::trace::{Decider, Decision, Gate, Suspension, SuspensionReason, ToolCall};

pub struct Approvals<'a> {
    trace: &'a Path,
    /// Each with the call that a person is shown.
    open: VecDeque<(Dialog, ToolCall)>,
}

impl<'a> Approvals<'a> {
    pub fn new(trace: &'a Path) -> Self {
        Self {
            trace,
            open: VecDeque::new(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.open.is_empty()
    }

    /// `call` is the one that pi has begun on, if there is one.
    pub fn add(
        &mut self,
        dialog: Dialog,
        call: Option<ToolCall>,
        session: &mut Session,
    ) -> Result<()> {
        let call = call
            .filter(|_| dialog.origin == Origin::Gate)
            .unwrap_or_else(|| dialog.as_call(&dialog.question().unwrap_or_default()));
        self.open.push_back((dialog, call));
        if self.open.len() == 1 {
            self.announce(session)?;
        }
        Ok(())
    }

    fn announce(&self, session: &mut Session) -> Result<()> {
        let Some((dialog, call)) = self.open.front() else {
            return Ok(());
        };
        session.record(Suspension {
            reason: SuspensionReason::Approval,
            message: dialog.question().unwrap_or_default(),
            until: None,
            call: Some(call.clone()),
        })
    }

    pub fn look_for_answer(&mut self, session: &mut Session, pi: &mut Pi) -> Result<()> {
        let Some((_, call)) = self.open.front() else {
            return Ok(());
        };
        let decision = match approval::from_file(self.trace, session.state().totals.turns, call) {
            Consent::Given => Decision::Allow,
            Consent::Withheld(_) => Decision::Deny,
            Consent::Pending | Consent::NobodyToAsk => return self.announce(session),
        };
        if let Some(dialog) = self.close(decision, Decider::Person, session)? {
            pi.send(dialog.response(decision == Decision::Allow));
        }
        self.announce(session)
    }

    /// For a dialog that has run out of time, or that its extension has dismissed.
    pub fn remove(&mut self, number: u64, session: &mut Session) -> Result<()> {
        match self
            .open
            .iter()
            .position(|(dialog, _)| dialog.number == number)
        {
            Some(0) => {
                self.close(Decision::Deny, Decider::Nobody, session)?;
                self.announce(session)?;
            }
            Some(place) => drop(self.open.remove(place)),
            None => {}
        }
        Ok(())
    }

    /// For a turn that is cut short.
    pub fn withdraw(&mut self, session: &mut Session, pi: &mut Pi) -> Result<()> {
        while let Some(dialog) = self.close(Decision::Deny, Decider::Nobody, session)? {
            pi.withdraw(&dialog);
        }
        pi.withdraw_questions();
        Ok(())
    }

    /// For a turn that ends by itself. What is still open is then asked outside it.
    pub fn carry_over(&mut self, session: &mut Session, pi: &mut Pi) -> Result<()> {
        while let Some(dialog) = self.close(Decision::Ask, Decider::Nobody, session)? {
            pi.ask_unrecorded(dialog);
        }
        Ok(())
    }

    fn close(
        &mut self,
        decision: Decision,
        by: Decider,
        session: &mut Session,
    ) -> Result<Option<Dialog>> {
        let Some((dialog, call)) = self.open.pop_front() else {
            return Ok(None);
        };
        // An answer is for one question, though another may follow about the same call.
        let _ = std::fs::remove_file(approval::answer_file(self.trace));
        session.record(Gate {
            call_id: call.call_id,
            decision,
            by,
            ..Gate::default()
        })?;
        Ok(Some(dialog))
    }
}
