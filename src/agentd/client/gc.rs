//! Removes finished runs and old snapshots. An agent's trace is never touched, even once it is removed.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::agentd::store::folder::{self, Folder};
use crate::common::files;
use crate::snapshots;
use crate::sys::lock;

#[derive(Default, Serialize)]
pub struct Collected {
    pub runs: Vec<String>,
    pub snapshots: usize,
}

pub fn collect(age: Duration, is_dry_run: bool) -> Result<Collected> {
    let cutoff = SystemTime::now()
        .checked_sub(age)
        .unwrap_or(SystemTime::UNIX_EPOCH);
    let mut collected = Collected::default();
    let mut agents_traces: Vec<_> = Folder::all()?.iter().map(Folder::trace).collect();
    for id in folder::run_ids(true)? {
        let Ok(run) = files::run_dir(&id) else {
            continue;
        };
        if run.join(folder::SPEC).exists() {
            agents_traces.push(run.join(files::TRACE));
        } else if remove_if_finished(&run, cutoff, is_dry_run).with_context(|| id.clone())? {
            if !is_dry_run {
                let _ = std::fs::remove_file(folder::detached_runs()?.join(&id));
            }
            collected.runs.push(id);
        }
    }
    for trace in agents_traces {
        collected.snapshots +=
            snapshots::forget_older(&snapshots::store_of(&trace), cutoff, is_dry_run)?;
    }
    Ok(collected)
}

fn remove_if_finished(run: &Path, cutoff: SystemTime, is_dry_run: bool) -> Result<bool> {
    let trace = run.join(files::TRACE);
    if !trace
        .metadata()
        .and_then(|found| found.modified())
        .is_ok_and(|at| at < cutoff)
    {
        return Ok(false);
    }
    // Holding the lock keeps anyone from resuming the run meanwhile.
    let file = files::open_private(&trace)?;
    let is_finished = lock::try_take(&file)?;
    if is_finished && !is_dry_run {
        std::fs::remove_dir_all(run)?;
    }
    Ok(is_finished)
}

/// Elsewhere a bare number is seconds. Whoever types `30` here means days, and would lose everything.
pub fn parse_age(text: &str) -> Result<Duration, String> {
    if text.trim().parse::<f64>().is_ok_and(|number| number != 0.0) {
        return Err(format!("{text:?} needs a unit, as in 30d, 12h or 90s"));
    }
    crate::program::parse_duration(text)
}
