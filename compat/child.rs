//! Starts the `agent` that stands in for one of pi's sessions, and gives it a trace.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::common::files;
use crate::sys;
use crate::sys::memory::path_of;

pub struct TraceFile {
    pub path: PathBuf,
    /// Set if this is all there is of it.
    _nameless: Option<File>,
}

impl TraceFile {
    pub fn at(path: PathBuf) -> Self {
        Self {
            path,
            _nameless: None,
        }
    }

    pub fn for_session(id: &str, is_saved: bool) -> Result<Self> {
        if !is_saved {
            // A restart needs the history even so. A file with no name leaves nothing behind.
            let file = tempfile::tempfile()?;
            return Ok(Self {
                path: path_of(&file),
                _nameless: Some(file),
            });
        }
        // pi lets two processes open one session, and a trace has only one writer.
        let path = match files::run_dir(id).map(|run| run.join(files::TRACE)) {
            Ok(usual) if !sys::lock::is_held(&usual) => usual,
            _ => files::run_dir(&files::new_run_id())?.join(files::TRACE),
        };
        Ok(Self::at(path))
    }
}

pub fn command(settings: &[PathBuf], trace: &Path, cwd: &Path, deltas: bool) -> Command {
    let mut command = Command::new(files::sibling_program(crate::runner::NAME));
    command
        .arg("--json")
        .arg("--trace")
        .arg(trace)
        .args(deltas.then_some("--deltas"))
        .current_dir(cwd);
    for file in settings {
        command.arg("--settings").arg(file);
    }
    for variable in ["AGENT_PROVIDER", "AGENT_MODEL", "AGENT_BASE_URL"] {
        command.env_remove(variable);
    }
    command
}
