//! Starts the `agent` that stands in for one of pi's sessions, and gives it a trace.

use std::fs::{File, TryLockError};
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
    _claim: Option<Claim>,
}

/// A lock on a run's folder. The trace's own is the child's, and is free while no child is up.
struct Claim {
    folder: PathBuf,
    _lock: File,
}

impl Claim {
    fn take(folder: PathBuf) -> Option<Self> {
        files::create_private_dir(&folder).ok()?;
        let lock = File::open(&folder).ok()?;
        let is_taken = matches!(lock.try_lock(), Err(TryLockError::WouldBlock))
            || sys::lock::is_held(&folder.join(files::TRACE));
        (!is_taken).then(|| Self {
            folder,
            _lock: lock,
        })
    }
}

impl Drop for Claim {
    /// The folder goes only if no child has written to it.
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.folder);
    }
}

impl TraceFile {
    pub fn at(path: PathBuf) -> Self {
        Self {
            path,
            _nameless: None,
            _claim: None,
        }
    }

    pub fn for_session(id: &str, is_saved: bool) -> Result<Self> {
        if !is_saved {
            // A restart needs the history even so. A file with no name leaves nothing behind.
            let file = tempfile::tempfile()?;
            return Ok(Self {
                path: path_of(&file),
                _nameless: Some(file),
                _claim: None,
            });
        }
        // pi lets two processes open one session, and a trace has only one writer.
        let claim = files::run_dir(id).ok().and_then(Claim::take);
        let folder = match &claim {
            Some(claim) => claim.folder.clone(),
            None => files::run_dir(&files::new_run_id())?,
        };
        Ok(Self {
            _claim: claim,
            ..Self::at(folder.join(files::TRACE))
        })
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
