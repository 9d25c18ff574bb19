//! The dialogs of gates, which the agent puts to a person as approvals of their calls.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::compat::runner::dialog::Dialog;
use crate::runner::approval::{Answer, answer_file};
use crate::trace::{Event, ToolCall, follow_waiting_call};

#[derive(Default)]
pub struct GateDialogs {
    open: Vec<Dialog>,
    /// The numbers of those for which the extension no longer waits.
    over: HashSet<u64>,
    /// The call that the agent holds for a person.
    waiting: Option<ToolCall>,
    turn: u64,
}

impl GateDialogs {
    pub fn add(&mut self, dialog: Dialog) {
        self.open.push(dialog);
    }

    /// `None` if it is over.
    pub fn take(&mut self, id: &Value) -> Option<Dialog> {
        let place = self.open.iter().position(|dialog| dialog.id() == id)?;
        let dialog = self.open.remove(place);
        let is_over = self.over.remove(&dialog.number);
        (!is_over).then_some(dialog)
    }

    pub fn note_end(&mut self, number: u64) {
        if self.open.iter().any(|dialog| dialog.number == number) {
            self.over.insert(number);
        }
    }

    pub fn follow(&mut self, event: &Event) {
        follow_waiting_call(&mut self.waiting, &event.kind);
        self.turn = event.turn.unwrap_or(self.turn);
    }

    /// If the agent waits for an answer that the extension no longer does, the call is refused,
    /// whatever the extension makes of the silence. Returns whether the agent has that to read.
    pub fn expire_waiting_call(&mut self, trace: &Path) -> Result<bool> {
        let Some(call) = self.waiting.take_if(|_| !self.over.is_empty()) else {
            return Ok(false);
        };
        let answer = Answer {
            turn: self.turn,
            call,
            is_approved: false,
            reason: String::new(),
            has_expired: true,
        };
        answer.save(&answer_file(trace))?;
        Ok(true)
    }
}
