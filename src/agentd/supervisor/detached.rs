//! Starts a supervisor in the background. It says on stdout how its start went, and closes that.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::AsyncReadExt;

use super::Supervisor;
use super::starting::STOPPED_FIRST;
use crate::agentd::store::folder::{Folder, Refusal};
use crate::common::files;
use crate::program::misuse;
use crate::sys::process;

const READY: &str = "ready";
const TAKEN: &str = "taken";

/// Returns whether it is up. If not, another supervisor was quicker.
pub async fn spawn(folder: &Folder) -> Result<bool> {
    let mut command = Command::new(files::sibling_program(crate::agentd::NAME));
    command.args(["supervise", &folder.name]).current_dir("/");
    command.env("AGENTD_STATE_DIR", files::state_dir()?);
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    command.stderr(files::open_private(&folder.stderr())?);
    // It may be started by a tool of another agent, and is no part of that one.
    command.env_remove(crate::runner::SUPERVISED_TRACE);
    process::make_independent(&mut command);
    let mut child = tokio::process::Command::from(command)
        .spawn()
        .context("cannot run agentd")?;

    let mut said = String::new();
    child
        .stdout
        .take()
        .context("no stdout")?
        .read_to_string(&mut said)
        .await?;
    // The HTTP front outlives supervisors, and must not collect them as zombies.
    tokio::spawn(async move { child.wait().await });
    match said.as_str() {
        READY => Ok(true),
        TAKEN => Ok(false),
        "" => bail!("the supervisor died; see {}", folder.stderr().display()),
        cause => Err(misuse(anyhow!("{}: {cause}", folder.name))),
    }
}

/// The other side of [`spawn`].
pub async fn main(folder: Folder) -> Result<()> {
    let started = Supervisor::start(folder, false).await;
    let said = match &started {
        Ok(Some(_)) => READY.into(),
        Ok(None) => STOPPED_FIRST.into(),
        Err(error) if error.is::<Refusal>() => TAKEN.into(),
        Err(error) => format!("{error:#}"),
    };
    // Whoever asked may be gone by now.
    let mut stdout = std::io::stdout();
    let _ = stdout
        .write_all(said.as_bytes())
        .and_then(|()| stdout.flush());
    nix::unistd::dup2_stdout(std::io::stderr())?;
    match started? {
        Some(supervisor) => supervisor.run().await,
        None => Ok(()),
    }
}
