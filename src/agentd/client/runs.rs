//! Detached one-shot runs. They have no supervisor: a run is alive while its trace is locked.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};

use super::answers::Answer;
use crate::agentd::store::folder::{self, Refusal};
use crate::common::{files, text};
use crate::program::misuse;
use crate::sys::process::{self, Pid};
use crate::sys::signals::Signal;
use crate::sys::watch::Watch;
use crate::sys::{lock, memory};
use crate::trace::{Outcome, read};

/// Passes the arguments and the input to `agent`, and returns the run's id once it has begun.
pub async fn start(arguments: &[String], input: &str) -> Result<String> {
    let id = files::new_run_id();
    let run = files::run_dir(&id)?;
    let trace = run.join(files::TRACE);
    let stderr = run.join("stderr.log");
    files::create_private_dir(&run)?;
    let watch = Watch::new([&*run])?;
    let stdin = memory::file_with(input.as_bytes())?;

    let mut command = Command::new(files::sibling_program(crate::runner::NAME));
    command.args(["--run-id", &id]).args(arguments);
    command
        .stdin(stdin)
        .stdout(Stdio::null())
        .stderr(files::open_private(&stderr)?);
    command.env_remove(crate::runner::SUPERVISED_TRACE);
    process::make_independent(&mut command);
    let mut child = tokio::process::Command::from(command)
        .spawn()
        .context("cannot run agent")?;
    let pid = child.id().unwrap_or(0);

    let has_begun = || read::standing(&trace).is_ok_and(|standing| standing.totals.turns > 0);
    while !has_begun() {
        tokio::select! {
            changed = watch.changed() => changed?,
            _ = child.wait() => break,
        }
    }
    if !has_begun() {
        let cause = text::decode(std::fs::read(&stderr)?);
        std::fs::remove_dir_all(&run)?;
        return Err(misuse(anyhow!("{}", cause.trim())));
    }
    let index = folder::detached_runs()?;
    files::create_private_dir(&index)?;
    files::save(&index.join(&id), pid.to_string().as_bytes())?;
    Ok(id)
}

/// Waits until the run has ended, and returns how its last turn did.
pub async fn wait(trace: &Path) -> Result<Answer> {
    if lock::is_held(trace) {
        let file = std::fs::File::open(trace)?;
        crate::sys::thread::off_thread(move || lock::wait_until_free(&file)).await??;
    }
    let standing = read::standing(trace)?;
    let n = standing.totals.turns;
    Ok(
        match standing.result.filter(|_| standing.open_prompt.is_none()) {
            Some(result) => Answer {
                n,
                outcome: result.outcome,
                response: result.response,
                error: result.error,
            },
            None => {
                let error = Some("the run ended before its turn did".into());
                Answer {
                    n,
                    outcome: Outcome::Crashed,
                    response: None,
                    error,
                }
            }
        },
    )
}

/// Returns the number of its turn, if the run was still going.
pub fn cancel(id: &str, trace: &Path) -> Result<Option<u64>> {
    if !lock::is_held(trace) {
        return Ok(None);
    }
    let noted = std::fs::read_to_string(folder::detached_runs()?.join(id)).unwrap_or_default();
    // Another process may have that pid by now, and yet another may be continuing the trace.
    let is_the_run = |pid: &Pid| process::arguments_of(*pid).iter().any(|word| word == id);
    let Some(pid) = noted.parse().ok().map(Pid::from_raw).filter(is_the_run) else {
        bail!(Refusal::Conflict(format!(
            "`agentd run` did not start the process that writes {id}; send that one SIGINT"
        )));
    };
    nix::sys::signal::kill(pid, Signal::SIGINT)?;
    Ok(Some(read::standing(trace)?.totals.turns))
}
