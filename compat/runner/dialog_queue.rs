//! Dialogs that wait for a person, who is asked one at a time.

use std::collections::VecDeque;

use serde_json::Value;

use super::dialog::Dialog;
use crate::trace::{Decider, Decision, Gate, Kind, Suspension, SuspensionReason, ToolCall};

pub struct Open {
    pub dialog: Dialog,
    /// These two are what a person is shown.
    pub question: String,
    pub call: ToolCall,
}

#[derive(Default)]
pub struct DialogQueue {
    /// The first is being asked.
    open: VecDeque<Open>,
    events: Vec<Kind>,
}

impl DialogQueue {
    pub fn asked_call(&self) -> Option<&ToolCall> {
        self.open.front().map(|asked| &asked.call)
    }

    pub fn has(&self, is_meant: impl Fn(&Dialog) -> bool) -> bool {
        self.open.iter().any(|open| is_meant(&open.dialog))
    }

    pub fn add(&mut self, open: Open) {
        self.open.push_back(open);
        if self.open.len() == 1 {
            self.announce();
        }
    }

    /// Takes a person's answer to the one that is being asked, and returns the response for pi.
    pub fn answer(&mut self, is_approved: bool) -> Option<Value> {
        let asked = self.open.pop_front()?;
        let decision = if is_approved {
            Decision::Allow
        } else {
            Decision::Deny
        };
        self.close(&asked, decision, Decider::Person);
        Some(asked.dialog.response(is_approved))
    }

    /// Takes back dialogs that nobody has answered, and returns them.
    pub fn remove(
        &mut self,
        is_meant: impl Fn(&Dialog) -> bool,
        decision: Decision,
    ) -> Vec<Dialog> {
        let is_meant = |open: &Open| is_meant(&open.dialog);
        let was_asked = self.open.front().is_some_and(is_meant);
        let removed: VecDeque<Open>;
        (removed, self.open) = self.open.drain(..).partition(is_meant);
        if was_asked {
            self.close(&removed[0], decision, Decider::Nobody);
        }
        removed.into_iter().map(|open| open.dialog).collect()
    }

    pub fn announce(&mut self) {
        let suspension = self.open.front().map(|asked| Suspension {
            reason: SuspensionReason::Approval,
            message: asked.question.clone(),
            until: None,
            call: Some(asked.call.clone()),
        });
        self.events.extend(suspension.map(Kind::from));
    }

    /// What has been asked and closed since the last time.
    pub fn take_events(&mut self) -> Vec<Kind> {
        std::mem::take(&mut self.events)
    }

    fn close(&mut self, asked: &Open, decision: Decision, by: Decider) {
        let gate = Gate {
            call_id: asked.call.call_id.clone(),
            decision,
            by,
            ..Gate::default()
        };
        self.events.push(gate.into());
        self.announce();
    }
}
