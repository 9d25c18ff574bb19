//! Which of a session's entries the model sees: the branch, less what was compacted or edited away.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::message::{self, OUR_FIELD};
use super::session::{Entry, Session};
use crate::common::json::string;
use crate::common::secrets::Secrets;
use crate::trace::{Compaction, History};

pub struct Context<'a> {
    /// What the summary replaces.
    pub compacted: Vec<&'a Entry>,
    pub summary: Option<&'a Entry>,
    pub live: Vec<&'a Entry>,
    replacements: HashMap<String, Value>,
}

impl<'a> Context<'a> {
    pub fn of(session: &'a Session) -> Self {
        let mut branch = session.branch_to(session.leaf);
        let edits = branch
            .iter()
            .filter(|entry| entry.kind == "context_edit")
            .map(|entry| entry.value());
        let replacements: HashMap<String, Value> = edits
            .map(|mut edit| (string(&edit["targetId"]).into(), edit["replacement"].take()))
            .collect();
        let compaction = branch.iter().rposition(|entry| entry.kind == "compaction");
        let summary = compaction.map(|at| branch[at]);
        let first_kept = summary
            .map(|entry| entry.value()["firstKeptEntryId"].take())
            .unwrap_or_default();
        let mut live = branch.split_off(compaction.map_or(0, |at| {
            branch[..at]
                .iter()
                .position(|entry| first_kept == entry.id)
                .unwrap_or(at)
        }));

        let is_message = |entry: &&Entry| {
            ["message", "custom_message", "branch_summary"].contains(&&*entry.kind)
                && entry.role != "system"
                && replacements.get(&entry.id) != Some(&Value::Null)
        };
        branch.retain(is_message);
        live.retain(is_message);
        Self {
            compacted: branch,
            summary,
            live,
            replacements,
        }
    }

    pub fn count(&self) -> usize {
        self.live.len() + self.summary.iter().len()
    }

    /// An entry as one of pi's messages.
    pub fn message(&self, entry: &Entry) -> Value {
        let mut value = entry.value();
        let time = string(&value["timestamp"])
            .parse()
            .map_or(0, jiff::Timestamp::as_millisecond);
        let mut message = match &*entry.kind {
            "compaction" => {
                json!({"role": "compactionSummary", "summary": value["summary"], "tokensBefore": value["tokensBefore"], "timestamp": time})
            }
            "branch_summary" => {
                json!({"role": "branchSummary", "summary": value["summary"], "fromId": value["fromId"], "timestamp": time})
            }
            "custom_message" => {
                json!({
                    "role": "custom",
                    "customType": value["customType"],
                    "content": value["content"],
                    "display": value["display"],
                    "timestamp": time,
                })
            }
            _ => value["message"].take(),
        };
        if let (Some(replacement), Some(fields)) =
            (self.replacements.get(&entry.id), message.as_object_mut())
        {
            fields.shift_remove(OUR_FIELD);
            fields.insert(
                "content".into(),
                replacement.get("content").unwrap_or(replacement).clone(),
            );
        }
        message
    }

    /// As a client sees them.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = Value> {
        self.summary.iter().chain(&self.live).map(|entry| {
            let mut message = self.message(entry);
            message
                .as_object_mut()
                .map(|fields| fields.shift_remove(OUR_FIELD));
            message
        })
    }

    pub fn compaction(&self) -> Option<Compaction> {
        let entry = self.summary?.value();
        Some(Compaction {
            preface: Some(crate::runner::compaction::summary::PREFACE.into()),
            summary: string(&entry["summary"]).into(),
            tokens_before: entry["tokensBefore"].as_u64().unwrap_or(0),
            ..Compaction::default()
        })
    }

    /// The history that the model gets. An item's `seq` is its place in `live`, counted from 1.
    pub fn history(&self, secrets: &Secrets) -> History {
        let mut history = History::default();
        if let Some(compaction) = self.compaction() {
            history.compact(0, compaction);
        }
        for (entry, place) in self.live.iter().zip(1..) {
            let mut message = self.message(entry);
            if secrets.appear_in(entry.text.as_bytes()) {
                message = secrets.mask(message.to_string()).parse().unwrap_or(message);
            }
            if let Some(message) = message::for_model(&message) {
                history.add(place, message);
            }
        }
        history
    }
}
