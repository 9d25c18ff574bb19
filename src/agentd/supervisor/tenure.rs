//! A supervisor's hold on its folder: the lock, and the check that the folder is still the same.
//!
//! Paths would lead a supervisor into a successor's files, so it compares them with what it opened.

use std::fs::File;

use anyhow::{Result, bail};

use crate::agentd::store::folder::{Folder, Refusal};
use crate::common::files;
use crate::sys::{lock, watch};

pub struct Tenure {
    lock: File,
    trace: File,
    _watched: Vec<File>,
}

/// What has happened behind the supervisor's back.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    Folder,
    Trace,
    Inbox,
}

impl Loss {
    pub fn explanation(self, folder: &Folder) -> String {
        let path = match self {
            Self::Folder => folder.path.clone(),
            Self::Trace => folder.trace(),
            Self::Inbox => folder.inbox(),
        };
        format!(
            "{} was removed, replaced or rewritten, so the agent has stopped",
            path.display()
        )
    }
}

impl Tenure {
    /// From now on, SIGIO comes when a file is removed or renamed in the folder, or the folder is.
    pub fn take(folder: &Folder) -> Result<Self> {
        let lock = files::open_private(&folder.lock())?;
        if !lock::try_take(&lock)? {
            bail!(Refusal::Conflict(format!(
                "{} is already running",
                folder.name
            )));
        }
        // The agent's own folder, `agents`, the state folder, and the one that holds that.
        let watched = folder
            .path
            .ancestors()
            .take(4)
            .filter_map(watch::signal_on_renames)
            .collect();
        Ok(Self {
            lock,
            trace: files::open_private(&folder.trace())?,
            _watched: watched,
        })
    }

    pub fn loss(&self, folder: &Folder) -> Option<Loss> {
        if !files::is_at(&self.lock, &folder.lock()) {
            Some(Loss::Folder)
        } else if !files::is_at(&self.trace, &folder.trace()) {
            Some(Loss::Trace)
        } else {
            None
        }
    }

    pub fn trace_bytes(&self) -> Result<u64> {
        Ok(self.trace.metadata()?.len())
    }

    pub fn sync_trace(&self) -> Result<()> {
        Ok(self.trace.sync_data()?)
    }
}
