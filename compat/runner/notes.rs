//! What extensions have stored in entries of their own, as notes beside the trace.
//!
//! The kept session has these too, but it is no record: it may hold keys, and turns that a fork never had.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::agentd::RESET_REASON;
use crate::common::jsonl::{Appender, Forward};
use crate::common::{files, json};
use crate::compat::pi::keys;
use crate::compat::pi::stored::Stored;
use crate::sys::stdio;
use crate::trace::{Kind, read};

#[derive(Serialize, Deserialize)]
struct Note {
    /// The event by which these had been stored.
    seq: u64,
    /// Whether the entries of earlier notes are gone.
    replaces: bool,
    entries: Vec<Stored>,
}

pub struct Notes {
    path: PathBuf,
    /// As of the trace's end.
    pub entries: Vec<Stored>,
}

impl Notes {
    pub fn read(trace: &Path) -> Result<Self> {
        let path = files::runner_notes(trace);
        let mut entries = Vec::new();
        if !path.exists() {
            return Ok(Self { path, entries });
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
        Ok(Self { path, entries })
    }

    /// Notes all that a session has, as of the event `seq`.
    pub fn set(&mut self, seq: u64, entries: Vec<Stored>) -> Result<()> {
        let entries = masked(entries);
        match entries.strip_prefix(&self.entries[..]) {
            Some(added) => self.write_added(seq, added.into()),
            None => {
                self.entries.clear();
                self.write(seq, entries)
            }
        }
    }

    /// Notes what a session has gained by the event `seq`.
    pub fn add(&mut self, seq: u64, entries: Vec<Stored>) -> Result<()> {
        self.write_added(seq, masked(entries))
    }

    fn write_added(&mut self, seq: u64, entries: Vec<Stored>) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        self.write(seq, entries)
    }

    fn write(&mut self, seq: u64, entries: Vec<Stored>) -> Result<()> {
        let note = Note {
            seq,
            replaces: self.entries.is_empty(),
            entries,
        };
        let file = files::open_private(&self.path)?;
        Appender::new(file, &self.path, "")?.append(&json::line(&note))?;
        self.entries.extend(note.entries);
        Ok(())
    }
}

/// A trace that lacks the event is another one.
fn is_gone_since(trace: &Path, seq: u64) -> Result<bool> {
    let offset = read::offset_after(trace, seq)?;
    Ok(read::seq_before(trace, offset)? != seq || was_reset_since(trace, offset)?)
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

fn masked(entries: Vec<Stored>) -> Vec<Stored> {
    if entries.is_empty() {
        return entries;
    }
    let secrets = keys::secrets(keys::of_own_setup());
    let mask = |entry: Stored| {
        let text = serde_json::to_string(&entry).ok()?;
        json::parse_str(&secrets.mask(text)).ok()
    };
    entries.into_iter().filter_map(mask).collect()
}
