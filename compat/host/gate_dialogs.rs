//! The dialogs of gates, which the agent puts to a person as approvals of their calls.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::common::json::string;
use crate::compat::runner::dialog::Dialog;
use crate::runner::approval::Answer;
use crate::trace::{Event, Kind, ToolCall};

#[derive(Default)]
pub struct GateDialogs {
    /// By their ids.
    open: HashMap<String, Dialog>,
    /// The call that the agent holds for a person, and its turn.
    waiting: Option<(ToolCall, u64)>,
}

impl GateDialogs {
    pub fn add(&mut self, dialog: Dialog) {
        self.open.insert(string(dialog.id()).into(), dialog);
    }

    pub fn take(&mut self, id: &Value) -> Option<Dialog> {
        self.open.remove(string(id))
    }

    pub fn follow(&mut self, event: &Event) {
        match &event.kind {
            Kind::Suspension(waiting) => self.waiting = waiting.call.clone().zip(event.turn),
            Kind::Gate(_) | Kind::ToolResult(_) => self.waiting = None,
            _ => {}
        }
    }

    /// Returns when the agent waits for an answer that pi no longer does.
    pub async fn expiry(&self) {
        let first = self.open.values().filter_map(|dialog| dialog.expiry).min();
        match first.filter(|_| self.waiting.is_some()) {
            Some(time) => tokio::time::sleep_until(time).await,
            None => std::future::pending().await,
        }
    }

    /// The call is then refused, whatever the extension makes of the silence.
    pub fn withdraw_question(&mut self, trace: &Path) -> Result<()> {
        let Some((call, turn)) = self.waiting.take() else {
            return Ok(());
        };
        let answer = Answer {
            turn,
            call,
            is_approved: false,
            reason: String::new(),
            has_expired: true,
        };
        answer.save(trace)
    }
}
