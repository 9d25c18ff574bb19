//! The dialogs that the host is making approvals of, and their time limits.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use tokio::time::Instant;

use crate::common::json::string;
use crate::compat::runner::dialog::Dialog;
use crate::runner::approval::Answer;
use crate::trace::{Event, Kind, ToolCall};

#[derive(Default)]
pub struct Dialogs {
    /// By their ids, each with the time at which pi stops waiting for it.
    open: HashMap<String, (Dialog, Option<Instant>)>,
    /// The call that the agent holds for a person, and its turn.
    waiting: Option<(ToolCall, u64)>,
}

impl Dialogs {
    pub fn add(&mut self, dialog: Dialog) {
        let expiry = dialog
            .time_limit()
            .and_then(|limit| Instant::now().checked_add(limit));
        self.open
            .insert(string(dialog.id()).into(), (dialog, expiry));
    }

    pub fn take(&mut self, id: &Value) -> Option<Dialog> {
        self.open.remove(string(id)).map(|(dialog, _)| dialog)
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
        let first = self.open.values().filter_map(|(_, expiry)| *expiry).min();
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
