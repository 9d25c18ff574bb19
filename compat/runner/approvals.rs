//! Under `agentd`, each dialog of an extension's waits for `approve` or `deny`, one at a time.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::Result;

use super::dialog::Dialog;
use super::process::Pi;
use crate::runner::Consent;
use crate::runner::approval;
use crate::runner::session::Session;
use crate::trace::{Decider, Decision, Gate, Suspension, SuspensionReason, ToolCall};

pub struct Approvals<'a> {
    /// `None` where there is nobody to ask.
    trace: Option<&'a Path>,
    /// Each with the call that a person is shown.
    open: VecDeque<(Dialog, ToolCall)>,
}

impl<'a> Approvals<'a> {
    pub fn new(trace: &'a Path) -> Self {
        Self {
            trace: Some(trace).filter(|trace| super::is_supervised(trace)),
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
        pi: &mut Pi,
    ) -> Result<()> {
        let Some(question) = dialog.question().filter(|_| self.trace.is_some()) else {
            pi.send(dialog.response(false));
            return Ok(());
        };
        let call = call.unwrap_or_else(|| dialog.as_call(&question));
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
        let (Some(trace), Some((_, call))) = (self.trace, self.open.front()) else {
            return Ok(());
        };
        match approval::from_file(trace, session.state().totals.turns, call) {
            Consent::Given => self.answer(Decision::Allow, Decider::Person, session, pi)?,
            Consent::Withheld(_) => self.answer(Decision::Deny, Decider::Person, session, pi)?,
            Consent::Pending | Consent::NobodyToAsk => {}
        }
        self.announce(session)
    }

    /// For when the turn is cancelled, or pi has stopped waiting.
    pub fn give_up(&mut self, session: &mut Session, pi: &mut Pi) -> Result<()> {
        while self.is_waiting() {
            self.answer(Decision::Deny, Decider::Nobody, session, pi)?;
        }
        Ok(())
    }

    fn answer(
        &mut self,
        decision: Decision,
        by: Decider,
        session: &mut Session,
        pi: &mut Pi,
    ) -> Result<()> {
        let Some((dialog, call)) = self.open.pop_front() else {
            return Ok(());
        };
        // An answer is for one question, though another may follow about the same call.
        if let Some(trace) = self.trace {
            let _ = std::fs::remove_file(approval::answer_file(trace));
        }
        session.record(Gate {
            call_id: call.call_id,
            decision,
            by,
            ..Gate::default()
        })?;
        pi.send(dialog.response(decision == Decision::Allow));
        Ok(())
    }
}
