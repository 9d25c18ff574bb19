//! The pi session that a runner keeps beside its trace, in which extensions store their state.
//!
//! The trace is the record. A mark says where the two last agreed, and at each start the session
//! is brought up to date from there, or else made anew.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{PiFlags, stored};
use crate::common::jsonl::Forward;
use crate::common::{files, json};
use crate::compat::pi::registry::Registry;
use crate::compat::pi::session::{STORED, Session};
use crate::compat::pi::setup::{Environment, Setup, own_environment};
use crate::compat::pi::{convert, message};
use crate::trace::*;

const MARK: &str = "mark.json";
const COMMAND: &str = "command";

#[derive(Serialize, Deserialize)]
struct Mark {
    session: PathBuf,
    session_bytes: u64,
    /// The last `result`. Its time tells this trace from one that has been purged and has grown again.
    seq: u64,
    time: Timestamp,
}

pub struct KeptSession {
    pub path: PathBuf,
    /// Up to here, what extensions have stored in that file is in the notes.
    noted_bytes: u64,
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
        let mark = Mark::read(&folder, trace);
        let is_made_anew = mark.is_none();
        let (mut session, offset) = match mark {
            Some((mark, offset)) if !has_history_since(trace, offset)? => {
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
        if let Some(offset) = offset {
            let open_calls = state.open_calls().filter(|_| goes_on);
            let left_out: Vec<&Call> = open_calls.map(|(_, call)| call).collect();
            export(flags, trace, offset, &mut session, &left_out)?;
        }
        if is_made_anew {
            session.append_stored(stored::entries(trace)?)?;
        }
        stored::note(trace, state.seq, &session)?;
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
        let noted_bytes = path.metadata().map_or(0, |file| file.len());
        Ok(Self { path, noted_bytes })
    }

    fn may_have_stored_more(&self) -> Result<bool> {
        if !self.path.exists() {
            return Ok(false);
        }
        let mut lines = Forward::open(&self.path, self.noted_bytes)?;
        while let Some(line) = lines.next_line()? {
            if line.contains("\"customType\"") {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Between turns, when pi has written all that it will.
    pub fn mark(&mut self, trace: &Path, session_file: Option<&Path>) -> Result<()> {
        let other_file = session_file.filter(|path| *path != self.path);
        if let Some(path) = other_file {
            self.path = path.into();
        }
        let result = read::result_of(trace, read::standing(trace)?.totals.turns)?;
        let Some(result) = result else {
            return Ok(());
        };
        let seq = result.seq.unwrap_or(0);
        if other_file.is_some() || self.may_have_stored_more()? {
            stored::note(trace, seq, &Session::open(&self.path, Path::new("/"))?)?;
        }
        let Ok(file) = self.path.metadata() else {
            self.noted_bytes = 0;
            return Ok(());
        };
        self.noted_bytes = file.len();
        let mark = Mark {
            session: self.path.clone(),
            session_bytes: file.len(),
            seq,
            time: result.timestamp,
        };
        // One that is lost only has the session made anew, so it is not synced.
        Ok(std::fs::write(
            files::runner_dir(trace).join(MARK),
            json::line(&mark),
        )?)
    }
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

impl Mark {
    /// With its place in the trace, if it still holds.
    fn read(folder: &Path, trace: &Path) -> Option<(Self, u64)> {
        let mark: Self = json::parse(&std::fs::read(folder.join(MARK)).ok()?).ok()?;
        let offset = read::offset_after(trace, mark.seq).ok()?;
        let holds = read::event_before(trace, offset).ok()??.timestamp == mark.time
            && mark.session.metadata().ok()?.len() >= mark.session_bytes
            && mark.session.starts_with(folder)
            && !stored::was_reset_since(trace, offset).ok()?;
        holds.then_some((mark, offset))
    }

    /// Of what came later, only what extensions have stored is kept. The trace has the rest.
    fn session_then(&self, cwd: &Path) -> Result<Session> {
        let content = std::fs::read(&self.session)?;
        let (agreed, later) = content.split_at(self.session_bytes as usize);
        let mut session = Session::parse(&self.session, agreed.into(), cwd)?;
        let path = session.path.take();
        let lines = later.split(|byte| *byte == b'\n');
        let entries = lines.filter_map(|line| json::parse::<Value>(line).ok());
        session.append_stored(entries.filter(|entry| entry["type"] == STORED).collect())?;
        session.path = path;
        Ok(session)
    }
}

fn has_history_since(trace: &Path, offset: u64) -> Result<bool> {
    for event in read::Events::open(trace, offset)? {
        let kind = event?.kind;
        if matches!(
            kind,
            Kind::AgentStart(_) | Kind::Message(_) | Kind::Compaction(_) | Kind::Reset(_)
        ) {
            return Ok(true);
        }
    }
    Ok(false)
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
