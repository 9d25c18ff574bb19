//! The pi session that a runner keeps beside its trace, in which extensions store their state.
//!
//! The trace is the record. A mark says where the two last agreed, and at each start the session
//! is brought up to date from there, or else made anew.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::{PiFlags, marks};
use crate::common::{files, json};
use crate::compat::pi::registry::Registry;
use crate::compat::pi::session::Session;
use crate::compat::pi::setup::{Environment, Setup, own_environment};
use crate::compat::pi::{convert, message};
use crate::trace::*;

const COMMAND: &str = "command";

pub struct KeptSession {
    pub path: PathBuf,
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
        let (mut session, path, offset) = match marks::agreement(trace) {
            Some(agreed)
                if agreed.is_latest && !has_since(trace, agreed.trace_bytes, is_history)? =>
            {
                (Session::open(&agreed.session, &cwd)?, agreed.session, None)
            }
            Some(agreed) => (
                agreed.session_then(&cwd)?,
                agreed.session,
                Some(agreed.trace_bytes),
            ),
            None => {
                let _ = std::fs::remove_dir_all(&folder);
                let session = Session::new(&cwd, None, None);
                (
                    session,
                    Self::first_file(trace),
                    Some(read::live_start(trace, None)?),
                )
            }
        };
        // It is written once, and whole.
        session.path = None;
        if let Some(offset) = offset {
            let open_calls = state.open_calls().filter(|_| goes_on);
            let left_out: Vec<&Call> = open_calls.map(|(_, call)| call).collect();
            export(flags, trace, offset, &mut session, &left_out)?;
        }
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
        Ok(Self { path })
    }

    /// Between turns, when pi has written all that it will.
    pub fn mark(&mut self, trace: &Path, session_file: Option<&Path>) -> Result<()> {
        if let Some(path) = session_file {
            self.path = path.into();
        }
        let result = read::result_of(trace, read::standing(trace)?.totals.turns)?;
        match result {
            Some(result) if self.path.exists() => marks::add(trace, &result, &self.path),
            _ => Ok(()),
        }
    }
}

/// For a trace that has just been made from this session, if extensions have stored anything in it.
pub fn keep_imported(session: &Session, trace: &Path) -> Result<()> {
    let last = read::event_before(trace, trace.metadata()?.len())?;
    let Some(last) = last.filter(|_| !session.stored().is_empty()) else {
        return Ok(());
    };
    let path = KeptSession::first_file(trace);
    let mut kept = session.fork(session.leaf, Path::new("/"), None)?;
    kept.save_whole_as(path.clone())?;
    marks::add(trace, &last, &path)
}

/// The entries in which extensions have stored something since the trace's last reset.
pub fn stored_beside(trace: &Path) -> Result<Vec<Value>> {
    let is_reset = |kind: &Kind| matches!(kind, Kind::Reset(_));
    match marks::agreement(trace) {
        Some(agreed) if !has_since(trace, agreed.trace_bytes, is_reset)? => {
            Ok(agreed.session_then(Path::new("/"))?.stored())
        }
        _ => Ok(Vec::new()),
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

fn is_history(kind: &Kind) -> bool {
    matches!(
        kind,
        Kind::AgentStart(_) | Kind::Message(_) | Kind::Compaction(_) | Kind::Reset(_)
    )
}

fn has_since(trace: &Path, offset: u64, is_wanted: fn(&Kind) -> bool) -> Result<bool> {
    for event in read::Events::open(trace, offset)? {
        if is_wanted(&event?.kind) {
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
