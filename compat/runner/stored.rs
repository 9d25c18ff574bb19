//! What extensions have stored in entries of their own, as notes beside the trace.
//!
//! The kept session has these too, but it is no record: it may hold keys, and turns that a fork never had.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agentd::RESET_REASON;
use crate::common::jsonl::{Appender, Forward};
use crate::common::{files, json};
use crate::compat::pi::keys;
use crate::compat::pi::session::Session;
use crate::sys::stdio;
use crate::trace::{Kind, read};

#[derive(Serialize, Deserialize)]
struct Note {
    /// The event by which these had been stored.
    seq: u64,
    /// Whether the entries of earlier notes are gone.
    replaces: bool,
    entries: Vec<Value>,
}

/// As of the trace's end.
pub fn entries(trace: &Path) -> Result<Vec<Value>> {
    let path = files::runner_notes(trace);
    let mut entries = Vec::new();
    if !path.exists() {
        return Ok(entries);
    }
    let mut lines = Forward::open(&path, 0)?;
    let mut last_seq = 0;
    while let Some(line) = lines.next_line()? {
        let note: Note = match line.parse(json::parse) {
            Ok(note) => note,
            Err(error) => {
                // The kept session may well have those entries still.
                stdio::note(format_args!("passing over a note: {error:#}"));
                continue;
            }
        };
        if note.replaces {
            entries.clear();
        }
        entries.extend(note.entries);
        last_seq = note.seq;
    }
    if is_gone_since(trace, last_seq)? {
        entries.clear();
    }
    Ok(entries)
}

/// A trace that lacks the event is another one.
fn is_gone_since(trace: &Path, seq: u64) -> Result<bool> {
    let offset = read::offset_after(trace, seq)?;
    if read::event_before(trace, offset)?
        .and_then(|event| event.seq)
        .unwrap_or(0)
        != seq
    {
        return Ok(true);
    }
    was_reset_since(trace, offset)
}

/// By the user. A reset that only corrects the history leaves the entries.
pub fn was_reset_since(trace: &Path, offset: u64) -> Result<bool> {
    let mut lines = Forward::open(trace, offset)?;
    while let Some(line) = lines.next_line()? {
        let kind = read::parse_if(&line, "\"reset\"")?.map(|event| event.kind);
        if matches!(kind, Some(Kind::Reset(reset)) if reset.reason == RESET_REASON) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Brings the notes up to date with the session, which has the trace up to `seq`.
pub fn note(trace: &Path, seq: u64, session: &Session) -> Result<()> {
    let now = masked(session.stored());
    let before = entries(trace)?;
    if now == before {
        return Ok(());
    }
    let added = now.strip_prefix(&before[..]).filter(|_| !before.is_empty());
    let note = Note {
        seq,
        replaces: added.is_none(),
        entries: added.unwrap_or(&now).into(),
    };
    let path = files::runner_notes(trace);
    Appender::new(files::open_private(&path)?, &path, "")?.append(&json::line(&note))
}

fn masked(entries: Vec<Value>) -> Vec<Value> {
    if entries.is_empty() {
        return entries;
    }
    let secrets = keys::secrets(keys::of_own_setup());
    let mask = |entry: Value| secrets.mask(entry.to_string()).parse().ok();
    entries.into_iter().filter_map(mask).collect()
}
