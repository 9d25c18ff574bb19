//! Runs that pi's extensions would start by themselves. `wakes.ts` holds each back until it is let go.
//!
//! Under `agentd` each joins the agent's own queue, so that it has a number and outlives a restart.

use std::collections::VecDeque;
use std::path::Path;

use serde_json::Value;

use crate::agentd::client::mail;
use crate::agentd::store::folder::Folder;
use crate::common::files;
use crate::driver::frameable;
use crate::sys::stdio::note;

/// The title of the question that `wakes.ts` asks, and what it says when that run is over.
pub const WAKE: &str = "omni-agent: wake";
pub const WOKEN: &str = "omni-agent: woken";

pub struct Wakes {
    /// Set under `agentd`.
    agent_name: Option<String>,
    /// The id of each one's question, and its text.
    held: VecDeque<(Value, String)>,
}

impl Wakes {
    pub fn new(trace: &Path) -> Self {
        let name = files::parent(trace).file_name();
        Self {
            agent_name: name
                .filter(|_| super::is_supervised(trace))
                .map(|name| name.to_string_lossy().into()),
            held: VecDeque::new(),
        }
    }

    pub fn hold(&mut self, id: Value, text: &str) {
        let Ok(text) = frameable(text.into()) else {
            return note("an extension's message is empty or too long, and starts no turn");
        };
        self.held.push_back((id, text.clone()));
        let Some(name) = self.agent_name.clone() else {
            return;
        };
        tokio::task::spawn_local(async move {
            let sending = async { mail::send(&Folder::existing(&name)?, text, false, None).await };
            if let Err(error) = sending.await {
                note(format_args!(
                    "cannot queue an extension's message: {error:#}"
                ));
            }
        });
    }

    /// With no queue to join, a wake is the next prompt.
    pub fn own_next_prompt(&self) -> Option<String> {
        let (_, text) = self.held.front().filter(|_| self.agent_name.is_none())?;
        Some(text.clone())
    }

    /// The id of the wake that this prompt stands for, if any does.
    pub fn take(&mut self, prompt: &str) -> Option<Value> {
        let at = self.held.iter().position(|(_, text)| text == prompt)?;
        self.held.remove(at).map(|(id, _)| id)
    }
}
