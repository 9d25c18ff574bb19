//! The pi session that a runner keeps beside its trace, in which extensions store their state.
//!
//! The trace is the record. A mark says where the two last agreed, and at each start the session
//! is brought up to date from there, or else made anew.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::PiFlags;
use super::mark::{self, Mark};
use super::notes::Notes;
use crate::common::jsonl::Forward;
use crate::common::{files, json};
use crate::compat::pi::registry::Registry;
use crate::compat::pi::session::{HEADER_OPENING, Session};
use crate::compat::pi::setup::{Environment, Setup, own_environment};
use crate::compat::pi::stored::Stored;
use crate::compat::pi::{convert, message};
use crate::trace::*;

const COMMAND: &str = "command";
/// How the entries begin that change what the model gets.
const HISTORY_OPENINGS: [&str; 5] = [
    r#"{"type":"message""#,
    r#"{"type":"custom_message""#,
    r#"{"type":"branch_summary""#,
    r#"{"type":"compaction""#,
    r#"{"type":"context_edit""#,
];

pub struct KeptSession {
    pub path: PathBuf,
    /// Whether an extension had changed its history after the last turn, and the trace has yet to follow.
    pub is_ahead: bool,
    trace: PathBuf,
    notes: Notes,
    /// Up to here, what extensions have stored in that file is in the notes.
    noted_bytes: u64,
}

/// What the file has gained.
#[derive(Default)]
struct Growth {
    stored: Vec<Stored>,
    /// With its first reply, pi 0.x writes all that the file has once more.
    has_repeats: bool,
    has_history: bool,
}

impl Growth {
    fn of(session: &Path, offset: u64) -> Result<Self> {
        let mut growth = Self::default();
        if !session.exists() {
            return Ok(growth);
        }
        let mut lines = Forward::open(session, offset)?;
        while let Some(line) = lines.next_line()? {
            let begins_with = |opening: &str| line.bytes.starts_with(opening.as_bytes());
            growth.has_repeats |= begins_with(HEADER_OPENING);
            growth.has_history |= HISTORY_OPENINGS.into_iter().any(begins_with);
            if line.contains("\"customType\"") {
                growth.stored.extend(Stored::in_line(line.bytes));
            }
        }
        Ok(growth)
    }

    fn has_move(&self) -> bool {
        self.stored.iter().any(Stored::is_move)
    }
}

impl KeptSession {
    /// An extension may later begin another.
    pub fn first_file(trace: &Path) -> PathBuf {
        files::runner_dir(trace).join("session.jsonl")
    }

    /// If the turn that is open is to go on, its calls that have no result are left for that.
    pub fn catch_up(flags: &PiFlags, trace: &Path, state: &State, goes_on: bool) -> Result<Self> {
        let folder = files::runner_dir(trace);
        let cwd = files::working_dir()?;
        let mark = Mark::read(trace);
        let is_made_anew = mark.is_none();
        let mut is_ahead = false;
        let (mut session, offset) = match mark {
            Some((mark, _)) if mark::last_change(trace)?.seq == mark.event.seq => {
                let growth = Growth::of(&mark.session, mark.session_bytes)?;
                is_ahead = growth.has_history || growth.has_move();
                (Session::open(&mark.session, &cwd)?, None)
            }
            Some((mark, offset)) => (mark.session_then(&cwd)?, Some(offset)),
            None => {
                let _ = std::fs::remove_dir_all(&folder);
                let session = Session::open(&Self::first_file(trace), &cwd)?;
                (session, Some(read::live_start(trace, None)?))
            }
        };
        // It is written once, and whole.
        let path = session.path.take().unwrap_or_default();
        let stored = session.stored();
        if let Some(offset) = offset {
            let open_calls = state.open_calls().filter(|_| goes_on);
            let left_out: Vec<&Call> = open_calls.map(|(_, call)| call).collect();
            export(flags, trace, offset, &mut session, &left_out)?;
        }
        let mut notes = Notes::read(trace)?;
        if is_made_anew {
            session.append_stored(&notes.entries)?;
        } else if let Some(left_behind) = stored.strip_prefix(&session.stored()[..]) {
            // A correction of the history may have begun a new branch.
            session.append_stored(left_behind)?;
        }
        notes.set(state.seq, session.stored())?;
        // The trace gets these only after `session_start`, and pi needs them now.
        for kind in state.closing(Ending::Crashed).iter().filter(|_| !goes_on) {
            if let Kind::ToolResult(result) = kind {
                session.append_message(message::tool_result(result))?;
            }
        }
        let cwd = json!(cwd.to_string_lossy());
        if offset.is_some() || session.header["cwd"] != cwd {
            session.header["cwd"] = cwd;
            session.save_whole_as(path.clone())?;
        }
        files::create_private_dir(&folder)?;
        std::fs::write(folder.join(COMMAND), command_hash(&own_environment()))?;
        let noted_bytes = length_of(&path);
        if state.open_turn.is_none() && !is_ahead {
            Mark::write(trace, &path, noted_bytes, mark::last_change(trace)?)?;
        }
        Ok(Self {
            path,
            is_ahead,
            trace: trace.into(),
            notes,
            noted_bytes,
        })
    }

    /// Between turns, when pi has written all that it will. If an extension has gone to another
    /// session or another branch, `follow` must first give the trace that history.
    pub fn mark(
        &mut self,
        session_file: Option<&Path>,
        follow: impl FnOnce(&Session) -> Result<()>,
    ) -> Result<()> {
        let other_file = session_file.filter(|path| *path != self.path);
        let growth = match other_file {
            Some(path) => {
                self.path = path.into();
                Growth::default()
            }
            None => Growth::of(&self.path, self.noted_bytes)?,
        };
        let was_ahead = std::mem::take(&mut self.is_ahead);
        let has_moved = was_ahead || other_file.is_some() || growth.has_move();
        let whole = (has_moved || growth.has_repeats)
            .then(|| Session::open(&self.path, Path::new("/")))
            .transpose()?;
        if let Some(session) = whole.as_ref().filter(|_| has_moved) {
            follow(session)?;
        }
        let event = mark::last_change(&self.trace)?;
        match whole {
            Some(session) => self.notes.set(event.seq, session.stored())?,
            None => self.notes.add(event.seq, growth.stored)?,
        }
        self.noted_bytes = length_of(&self.path);
        Mark::write(&self.trace, &self.path, self.noted_bytes, event)
    }
}

/// pi 0.x makes a new session's file only with its first reply.
fn length_of(session: &Path) -> u64 {
    session.metadata().map_or(0, |file| file.len())
}

/// Whether the last runner on this trace started pi as it would be started in that environment.
pub fn ran_as_in(environment: &Environment, trace: &Path) -> bool {
    let noted = std::fs::read_to_string(files::runner_dir(trace).join(COMMAND));
    noted
        .ok()
        .is_none_or(|hash| hash == command_hash(environment))
}

/// The command may hold a key.
fn command_hash(environment: &Environment) -> String {
    let values = ["PI_COMMAND", "PI_CODING_AGENT_DIR"].map(|name| environment.get(name));
    format!("{:x}", xxhash_rust::xxh3::xxh3_64(&json::line(&values)))
}

fn export(
    flags: &PiFlags,
    trace: &Path,
    offset: u64,
    session: &mut Session,
    left_out: &[&Call],
) -> Result<()> {
    // pi resends thinking only if the reply names the provider in use.
    let chosen = Setup::own(flags.for_pi())
        .and_then(|setup| Registry::load(&setup)?.choose(&setup, None))
        .ok();
    convert::export(trace, offset, session, |reply, recorded| {
        let author = chosen.as_ref().filter(|one| one.id == reply.origin.model);
        // pi would pass off another model's thinking as text, and resend what was signed over our prompt.
        let is_anothers = author.is_none() && chosen.is_some();
        let is_signed = reply.origin.api == Api::Messages && reply.origin.provider.is_some();
        reply.content.retain(|block| match block {
            Block::Thinking { .. } => !is_anothers && !is_signed,
            Block::ToolCall(call) => !left_out.contains(&call),
            _ => true,
        });
        author.map_or(recorded, |model| &model.provider).into()
    })
}
