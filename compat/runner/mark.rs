//! Where a trace and the pi session that is kept beside it last agreed.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::notes;
use crate::common::jsonl::Backward;
use crate::common::{files, json};
use crate::compat::pi::session::Session;
use crate::compat::pi::stored::Stored;
use crate::trace::{Kind, read};

#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub session: PathBuf,
    pub session_bytes: u64,
    #[serde(flatten)]
    pub event: Place,
}

/// An event, or by default the start of a trace.
#[derive(Default, Serialize, Deserialize)]
pub struct Place {
    pub seq: u64,
    /// It tells this trace from one that has been purged and has grown again.
    time: Option<Timestamp>,
}

/// The last event that begins or ends a turn, or changes the history outside one.
pub fn last_change(trace: &Path) -> Result<Place> {
    let mut lines = Backward::open(trace, None)?;
    while let Some(line) = lines.next_line()? {
        let event = read::parse(&line)?;
        if matches!(
            event.kind,
            Kind::AgentStart(_)
                | Kind::Result(_)
                | Kind::Message(_)
                | Kind::Compaction(_)
                | Kind::Reset(_)
        ) {
            return Ok(Place {
                seq: event.seq.unwrap_or(0),
                time: Some(event.timestamp),
            });
        }
    }
    Ok(Place::default())
}

fn path(trace: &Path) -> PathBuf {
    files::runner_dir(trace).join("mark.json")
}

impl Mark {
    /// With its offset in the trace, if it still holds.
    pub fn read(trace: &Path) -> Option<(Self, u64)> {
        let mark: Self = json::parse(&std::fs::read(path(trace)).ok()?).ok()?;
        let offset = read::offset_after(trace, mark.event.seq).ok()?;
        let event = read::event_before(trace, offset).ok()?;
        let holds = event.map(|event| event.timestamp) == mark.event.time
            && trace.metadata().ok()?.len() > 0
            && mark.session.metadata().ok()?.len() >= mark.session_bytes
            && mark.session.starts_with(files::runner_dir(trace))
            && !notes::was_reset_since(trace, offset).ok()?;
        holds.then_some((mark, offset))
    }

    /// One that is lost only has the session made anew, so it is not synced.
    pub fn write(trace: &Path, session: &Path, session_bytes: u64, event: Place) -> Result<()> {
        let mark = Self {
            session: session.into(),
            session_bytes,
            event,
        };
        Ok(std::fs::write(path(trace), json::line(&mark))?)
    }

    /// Of what came later, only what extensions have stored is kept. The trace has the rest.
    pub fn session_then(&self, cwd: &Path) -> Result<Session> {
        let content = std::fs::read(&self.session)?;
        let (agreed, later) = content.split_at(self.session_bytes as usize);
        let mut session = Session::parse(&self.session, agreed.into(), cwd)?;
        let path = session.path.take();
        let lines = later.split(|byte| *byte == b'\n');
        // The trace has not followed a move, and what was stored after one is of another branch.
        let stored: Vec<Stored> = lines
            .filter_map(Stored::in_line)
            .take_while(|entry| !entry.is_move())
            .collect();
        session.append_stored(&stored)?;
        session.path = path;
        Ok(session)
    }
}
