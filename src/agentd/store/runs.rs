//! Detached one-shot runs. They have no supervisor: a run is alive while its trace is locked.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow};

use super::folder::names_in;
use crate::common::files;
use crate::program::misuse;
use crate::sys::process;
use crate::sys::watch::Watch;

/// Holds an empty file for each, so that `status` need not look through every run there ever was.
fn index() -> Result<PathBuf> {
    Ok(files::state_dir()?.join("detached"))
}

pub fn ids(all: bool) -> Result<Vec<String>> {
    Ok(names_in(&if all { files::state_dir()?.join("runs") } else { index()? }))
}

/// Passes the arguments to `agent`, and returns the run's id once it has begun.
pub async fn start(arguments: &[String]) -> Result<String> {
    let id = files::new_run_id();
    let folder = files::run_dir(&id)?;
    let trace = folder.join(files::TRACE);
    let stderr = folder.join("stderr.log");
    files::create_private_dir(&folder)?;
    let watch = Watch::new([&*folder])?;

    let mut command = Command::new(files::sibling_program(crate::runner::NAME));
    command.args(["--run-id", &id]).args(arguments);
    process::detach(
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(files::open_private(&stderr)?),
    );
    let mut child = tokio::process::Command::from(command).spawn().context("cannot run agent")?;
    let has_begun = || trace.metadata().is_ok_and(|file| file.len() > 0);
    while !has_begun() {
        tokio::select! {
            changed = watch.changed() => changed?,
            _ = child.wait() => break,
        }
    }
    if !has_begun() {
        let cause = crate::common::text::read_authored(&stderr)?;
        std::fs::remove_dir_all(&folder)?;
        return Err(misuse(anyhow!("{}", cause.trim())));
    }
    files::create_private_dir(&index()?)?;
    files::open_private(&index()?.join(&id)).map(|_| id)
}
