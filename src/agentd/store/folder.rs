//! The layout of the state folder. Every path comes from a checked name, so none can leave it.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use crate::common::files::{self, TRACE};
use crate::program::misuse;
use crate::runner;
use crate::sys::lock;

pub const SPEC: &str = "agent.md";

/// Errors that the HTTP front has a status for.
#[derive(Debug)]
pub enum Refusal {
    Missing(String),
    Conflict(String),
    /// No supervisor is there to do it, and none was meant to stop.
    Down(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Missing(message) | Self::Conflict(message) | Self::Down(message)) = self;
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
        let path = files::agent_dir(name).map_err(misuse)?;
        Ok(Self {
            name: name.into(),
            path,
        })
    }

    pub fn existing(name: &str) -> Result<Self> {
        let folder = Self::named(name)?;
        if !folder.exists() {
            let advice = if folder.ensure_name_is_free().is_ok() {
                format!("`agentd start {name}` creates it")
            } else {
                format!("that is a run, and `agentd fork {name} NEW` makes an agent of it")
            };
            bail!(Refusal::Missing(format!(
                "there is no agent named {name}; {advice}"
            )));
        }
        Ok(folder)
    }

    pub fn all() -> Result<Vec<Self>> {
        let names = names_in(&files::state_dir()?.join("agents"));
        Ok(names
            .iter()
            .filter_map(|name| Self::existing(name).ok())
            .collect())
    }

    /// Writes `agent.md`, and first whatever else an agent has. That file is what makes it one.
    pub fn create(&self, spec: &[u8]) -> Result<()> {
        self.ensure_name_is_free()?;
        files::create_private_dir(&self.path)?;
        files::open_private(&self.inbox())?;
        files::open_private(&self.trace())?;
        files::save(&self.spec(), spec)
    }

    /// An agent and a run with one name could not be told apart.
    pub fn ensure_name_is_free(&self) -> Result<()> {
        if !self.exists() && files::run_dir(&self.name)?.exists() {
            bail!(Refusal::Conflict(format!(
                "{} is the id of a run; choose another name",
                self.name
            )));
        }
        Ok(())
    }

    /// Whether this process was started by one of that agent's own tools.
    pub fn is_ours(&self) -> bool {
        runner::is_supervised(&self.trace())
    }

    /// For what waits until the turn has ended, as the turn would wait for it in turn.
    pub fn refuse_from_inside(&self, action: &str) -> Result<()> {
        if self.is_ours() {
            let name = &self.name;
            return Err(misuse(anyhow!(
                "a command that {name} itself runs cannot {action}"
            )));
        }
        Ok(())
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

    /// Likewise, for one that also deletes the trace.
    pub fn purge_request(&self) -> PathBuf {
        self.path.join("purge")
    }

    /// Likewise for an undo, and then what came of it.
    pub fn undo_request(&self) -> PathBuf {
        self.path.join("undo")
    }

    pub fn undo_outcome(&self) -> PathBuf {
        self.path.join("undo-outcome")
    }

    /// Held by the client that waits for an undo.
    pub fn undo_lock(&self) -> PathBuf {
        self.path.join("undo.lock")
    }

    /// Whoever has given up waiting must not have files changed later.
    pub fn is_undo_wanted(&self) -> bool {
        self.undo_request().exists() && lock::is_held(&self.undo_lock())
    }

    /// Whether something is due that can be done only while no runner is up.
    pub fn has_request(&self) -> bool {
        self.reset_request().exists() || self.purge_request().exists() || self.is_undo_wanted()
    }

    /// Holds the token that may only send to this agent.
    pub fn send_token(&self) -> PathBuf {
        self.path.join("send-token")
    }

    /// What the runner reads: the settings of the last `agent.md` that passed the check.
    pub fn checked_settings(&self) -> PathBuf {
        self.path.join("checked-agent.md")
    }

    /// Held by a client from its change of `agent.md` until that is accepted or undone.
    pub fn edit_lock(&self) -> PathBuf {
        self.path.join("edit.lock")
    }
}

/// Holds a file with the pid of each, so that `status` need not look through every run there ever was.
pub fn detached_runs() -> Result<PathBuf> {
    Ok(files::state_dir()?.join("detached"))
}

pub fn run_ids(all: bool) -> Result<Vec<String>> {
    let folder = if all {
        files::runs_dir()?
    } else {
        detached_runs()?
    };
    Ok(names_in(&folder))
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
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

/// What `wait` and `cancel` act on.
pub enum Target {
    Agent(Folder),
    /// With its trace.
    Run(PathBuf),
}

impl Target {
    pub fn named(name: &str) -> Result<Self> {
        let run = files::run_dir(name).map_err(misuse)?.join(TRACE);
        match Folder::existing(name) {
            Err(_) if run.is_file() => Ok(Self::Run(run)),
            agent => agent.map(Self::Agent),
        }
    }
}
