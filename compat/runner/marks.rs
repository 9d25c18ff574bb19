//! The points at which a trace and its kept session have agreed: one line for each turn.
//!
//! A fork gets a copy of them all, and a trace that may end sooner. The latest that holds is its own.

use std::io::BufRead;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::common::jsonl::{Appender, Backward};
use crate::common::{files, json};
use crate::compat::pi::session::Session;
use crate::trace::{Event, read};

#[derive(Serialize, Deserialize)]
struct Mark {
    /// Only its name counts, as the folder may be a copy.
    session: PathBuf,
    session_bytes: u64,
    /// The header has the working folder, and so may have another length by now.
    header_bytes: Option<u64>,
    /// The event. Its time tells this trace from one that has been purged and has grown again.
    seq: u64,
    time: Timestamp,
}

/// A mark that holds.
pub struct Agreement {
    pub session: PathBuf,
    session_bytes: u64,
    pub trace_bytes: u64,
    /// If not, what the session has after it is of turns that this trace never had.
    pub is_latest: bool,
}

fn path(trace: &Path) -> PathBuf {
    files::runner_dir(trace).join("mark.json")
}

fn header_bytes(session: &Path) -> Result<u64> {
    let mut file = std::io::BufReader::new(std::fs::File::open(session)?);
    Ok(file.skip_until(b'\n')? as u64)
}

/// Notes that the session, as it is now, has the trace up to this event.
pub fn add(trace: &Path, event: &Event, session: &Path) -> Result<()> {
    let mark = Mark {
        session: session
            .file_name()
            .context("the session has no name")?
            .into(),
        session_bytes: session.metadata()?.len(),
        header_bytes: Some(header_bytes(session)?),
        seq: event.seq.unwrap_or(0),
        time: event.timestamp,
    };
    let path = path(trace);
    // One that is lost costs only what extensions have stored in that turn, so it is not synced.
    Appender::new(files::open_private(&path)?, &path, "")?.append(&json::line(&mark))
}

pub fn agreement(trace: &Path) -> Option<Agreement> {
    let last_seq = read::event_before(trace, trace.metadata().ok()?.len())
        .ok()??
        .seq?;
    let mut lines = Backward::open(&path(trace), None).ok()?;
    let mut is_latest = true;
    while let Some(line) = lines.next_line().ok()? {
        let mark = json::parse::<Mark>(line.bytes).ok();
        let within_trace = mark.filter(|mark| mark.seq <= last_seq);
        if let Some(found) = within_trace.and_then(|mark| mark.agreement_with(trace, is_latest)) {
            return Some(found);
        }
        is_latest = false;
    }
    None
}

impl Mark {
    fn agreement_with(&self, trace: &Path, is_latest: bool) -> Option<Agreement> {
        let session = files::runner_dir(trace).join(self.session.file_name()?);
        let header_now = header_bytes(&session).ok()?;
        let header_then = self.header_bytes.unwrap_or(header_now);
        let session_bytes = self.session_bytes.checked_sub(header_then)? + header_now;
        let trace_bytes = read::offset_after(trace, self.seq).ok()?;
        let holds = read::event_before(trace, trace_bytes).ok()??.timestamp == self.time
            && session.metadata().ok()?.len() >= session_bytes;
        holds.then_some(Agreement {
            session,
            session_bytes,
            trace_bytes,
            is_latest,
        })
    }
}

impl Agreement {
    /// Of what came later, only what extensions have stored is kept. The trace has the rest.
    /// The session has no path, so that nothing is written.
    pub fn session_then(&self, cwd: &Path) -> Result<Session> {
        let content = std::fs::read(&self.session)?;
        let (agreed, later) = content.split_at(content.len().min(self.session_bytes as usize));
        let mut session = Session::parse(&self.session, agreed.into(), cwd)?;
        session.path = None;
        if self.is_latest {
            let lines = later.split(|byte| *byte == b'\n');
            session.append_stored(lines.filter_map(|line| json::parse::<Value>(line).ok()))?;
        }
        Ok(session)
    }
}
