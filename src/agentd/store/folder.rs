//! The layout of the state folder. Every path comes from a checked name, so none can leave it.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::common::files::{self, TRACE};
use crate::program::misuse;
use crate::sys::lock;

pub const SPEC: &str = "agent.md";

/// Errors that the HTTP front has a status for.
#[derive(Debug)]
pub enum Refusal {
    Missing(String),
    Conflict(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Missing(message) | Self::Conflict(message)) = self;
        out.write_str(message)
    }
}

impl std::error::Error for Refusal {}

#[derive(Clone)]
pub struct Folder {
    pub name: String,
    pub path: PathBuf,
}

impl Folder {
    /// Whether or not that agent exists.
    pub fn named(name: &str) -> Result<Self> {
        let path =
            files::state_dir()?.join("agents").join(files::check_name(name).map_err(misuse)?);
        Ok(Self { name: name.into(), path })
    }

    pub fn existing(name: &str) -> Result<Self> {
        let folder = Self::named(name)?;
        if !folder.exists() {
            bail!(Refusal::Missing(format!(
                "there is no agent named {name}; `agentd start {name}` creates it"
            )));
        }
        Ok(folder)
    }

    pub fn all() -> Result<Vec<Self>> {
        let names = names_in(&files::state_dir()?.join("agents"));
        Ok(names.iter().filter_map(|name| Self::existing(name).ok()).collect())
    }

    /// Writes `agent.md`, and first whatever else an agent has. That file is what makes it one.
    pub fn create(&self, spec: &[u8]) -> Result<()> {
        files::create_private_dir(&self.path)?;
        files::open_private(&self.inbox())?;
        files::open_private(&self.trace())?;
        files::save(&self.spec(), spec)
    }

    pub fn exists(&self) -> bool {
        self.spec().is_file()
    }

    /// A supervisor holds the lock for as long as it lives.
    pub fn is_alive(&self) -> bool {
        lock::is_held(&self.lock())
    }

    pub fn spec(&self) -> PathBuf {
        self.path.join(SPEC)
    }

    pub fn trace(&self) -> PathBuf {
        self.path.join(TRACE)
    }

    pub fn inbox(&self) -> PathBuf {
        self.path.join("inbox.jsonl")
    }

    pub fn lock(&self) -> PathBuf {
        self.path.join("lock")
    }

    pub fn report(&self) -> PathBuf {
        self.path.join("supervisor.json")
    }

    pub fn stderr(&self) -> PathBuf {
        self.path.join("stderr.log")
    }

    /// Exists while a reset is due.
    pub fn reset_request(&self) -> PathBuf {
        self.path.join("reset")
    }
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The trace of an agent, of a run, or in a file.
pub fn trace_of(id: &str) -> Result<PathBuf> {
    let of_agent = Folder::named(id).ok().map(|folder| folder.trace());
    let of_run = files::run_dir(id).ok().map(|run| run.join(TRACE));
    let candidates = [of_agent, of_run, Some(id.into())];
    match candidates.into_iter().flatten().find(|path| path.is_file()) {
        Some(trace) => Ok(trace),
        None => bail!(Refusal::Missing(format!(
            "{id} is no agent, run or trace file; `agentd status --all` lists them"
        ))),
    }
}
