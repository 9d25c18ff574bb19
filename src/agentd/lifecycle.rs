//! A client's dealings with an agent's life: create, start, change, stop, reset, fork and remove.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::AsyncReadExt;

use super::bell::{Bell, Ring};
use super::folder::{Folder, Refusal};
use super::inbox::Queue;
use super::report::Report;
use super::spec::{self, Edit};
use super::status::Status;
use super::supervisor::Supervisor;
use super::{folder, recovery};
use crate::common::files;
use crate::program::misuse;
use crate::runner::system_prompt::BUILT_IN;
use crate::sys::process;
use crate::sys::stdio::note;
use crate::trace::{Limits, SessionStart, read};

const READY: &str = "ready";
const TAKEN: &str = "taken";
/// After this long, a wait says what it is for.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Writes the edits to `agent.md`, creating the agent if it is new. Returns the text before.
pub fn configure(folder: &Folder, edits: &[Edit]) -> Result<Option<Vec<u8>>> {
    let before = std::fs::read(folder.spec()).ok();
    let mut edits = edits.to_vec();
    if before.is_none() && !edits.iter().any(|(key, _)| key == "cwd") {
        edits.push(("cwd".into(), Some(files::working_dir()?.display().to_string())));
    }
    if !edits.is_empty() {
        let text = spec::edited(folder, &edits).map_err(misuse)?;
        files::create_private_dir(&folder.path)?;
        files::open_private(&folder.inbox())?;
        files::open_private(&folder.trace())?;
        files::save(&folder.spec(), text.as_bytes())?;
    }
    Ok(before)
}

/// Starts the agent with these edits. If it does not come up, they are undone.
pub async fn start(folder: &Folder, edits: &[Edit]) -> Result<()> {
    let before = configure(folder, edits)?;
    let started = bring_up(folder).await;
    if started.is_err() {
        undo(folder, before).await?;
    }
    started
}

/// Makes the edits. A running agent takes them up when its turn ends; `patient` waits for that.
pub async fn change(folder: &Folder, edits: &[Edit], patient: bool) -> Result<()> {
    let before = configure(folder, edits)?;
    if !patient && Queue::read(&folder.inbox())?.dispatched.is_some() {
        note(format_args!(
            "agentd: the runner sees this when the turn ends; if it refuses, `agentd status {}` says why",
            folder.name
        ));
        Bell::ring(folder, Ring::Look).await;
        return Ok(());
    }
    let applied = until_applied(folder).await;
    if applied.is_err() {
        undo(folder, before).await?;
    }
    applied
}

async fn undo(folder: &Folder, before: Option<Vec<u8>>) -> Result<()> {
    let is_empty = |path: PathBuf| path.metadata().is_ok_and(|file| file.len() == 0);
    match before {
        Some(text) if std::fs::read(folder.spec())? != text => {
            files::save(&folder.spec(), &text)?;
            until_applied(folder).await.or(Ok(()))
        }
        None if !folder.is_alive() && is_empty(folder.inbox()) && is_empty(folder.trace()) => {
            Ok(std::fs::remove_dir_all(&folder.path)?)
        }
        _ => Ok(()),
    }
}

/// Waits until the supervisor, if there is one, has tried the present `agent.md`.
pub async fn until_applied(folder: &Folder) -> Result<()> {
    let is_tried = |report: Report| {
        report.spec == spec::fingerprint(folder)
            && !report.stopping
            && (report.runner_pid.is_some() || report.error.is_some())
    };
    wait_while(folder, Ring::Look, || !is_tried(Report::read(folder))).await?;
    Report::read(folder)
        .error
        .filter(|_| folder.is_alive())
        .map_or(Ok(()), |error| Err(misuse(anyhow!(error))))
}

async fn wait_while(folder: &Folder, ring: Ring, pending: impl Fn() -> bool) -> Result<()> {
    let (mut bell, mut said) = (Bell::ring(folder, ring).await, false);
    while folder.is_alive() && pending() {
        match tokio::time::timeout(QUIET_WAIT, bell.changed()).await {
            Ok(changed) => changed?,
            Err(_) if !std::mem::replace(&mut said, true) => {
                let Status { name, prompt, summary, .. } = Status::of_agent(folder);
                let what = prompt.map_or("its runner".into(), |_| {
                    format!("{summary}. `agentd cancel {name}` ends its turn")
                });
                note(format_args!("agentd: waiting for {name}: {what}"));
            }
            Err(_) => {}
        }
    }
    Ok(())
}

async fn bring_up(folder: &Folder) -> Result<()> {
    loop {
        if folder.is_alive() {
            until_applied(folder).await?;
            if folder.is_alive() {
                return Ok(());
            }
        }
        let mut command = Command::new(files::sibling_program(super::NAME));
        command
            .args(["supervise", &folder.name])
            .env("AGENTD_STATE_DIR", files::state_dir()?)
            .current_dir("/");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(files::open_private(&folder.stderr())?);
        process::detach(&mut command);
        let mut child =
            tokio::process::Command::from(command).spawn().context("cannot run agentd")?;
        let mut said = String::new();
        child.stdout.take().context("no stdout")?.read_to_string(&mut said).await?;
        // The HTTP front outlives supervisors, and must not collect them as zombies.
        tokio::spawn(async move { child.wait().await });
        match said.as_str() {
            READY => return Ok(()),
            TAKEN => {}
            "" => bail!("the supervisor died; see {}", folder.stderr().display()),
            cause => return Err(misuse(anyhow!("{}: {cause}", folder.name))),
        }
    }
}

/// The detached supervisor's side of [`bring_up`]: it says how the start went, and closes stdout.
pub async fn supervise(folder: Folder) -> Result<()> {
    let started = Supervisor::start(folder, false).await;
    let said = match &started {
        Ok(_) => READY.into(),
        Err(error) if error.is::<Refusal>() => TAKEN.into(),
        Err(error) => format!("{error:#}"),
    };
    // Whoever asked may be gone by now.
    let _ = std::io::stdout().write_all(said.as_bytes()).and_then(|()| std::io::stdout().flush());
    nix::unistd::dup2_stdout(std::io::stderr())?;
    started?.run().await
}

pub async fn stop(folder: &Folder, now: bool) -> Result<()> {
    let first = Report::read(folder).supervisor_pid;
    // A service manager may start the next supervisor at once.
    let is_same = || {
        first.is_none() || Report::read(folder).supervisor_pid.is_none_or(|pid| Some(pid) == first)
    };
    wait_while(folder, if now { Ring::StopNow } else { Ring::Stop }, is_same).await
}

/// Empties the history once the turn has ended. The queue stays, and so does the trace unless purged.
pub async fn reset(folder: &Folder, purge: bool) -> Result<()> {
    files::save(&folder.reset_request(), if purge { recovery::PURGE } else { b"" })?;
    while folder.reset_request().exists() {
        let lock = files::open_private(&folder.lock())?;
        if crate::sys::lock::try_take(&lock)? {
            recovery::recover(folder, &mut Queue::read(&folder.inbox())?, &process::boot_id())
                .await?;
        }
        drop(lock);
        wait_while(folder, Ring::Look, || folder.reset_request().exists()).await?;
    }
    Ok(())
}

/// Stops the agent and, unless purged, keeps its folder as a run. Returns that run's id.
pub async fn remove(folder: &Folder, now: bool, purge: bool) -> Result<Option<String>> {
    stop(folder, now).await?;
    if let Ok(unrun @ 1..) = Queue::read(&folder.inbox()).map(|queue| queue.open.len() as u64) {
        note(format_args!(
            "agentd: {} had {} queued, which will not run",
            folder.name,
            crate::common::text::count(unrun, "prompt")
        ));
    }
    if purge {
        return Ok(std::fs::remove_dir_all(&folder.path).map(|()| None)?);
    }
    let id = format!("{}-{}", crate::common::text::head(&folder.name, 64), files::new_run_id());
    let run = files::run_dir(&id)?;
    files::create_private_dir(files::parent(&run))?;
    std::fs::rename(&folder.path, run)?;
    Ok(Some(id))
}

/// Creates a stopped agent whose trace is that of `id`, up to `at`.
pub fn fork(id: &str, new: &Folder, at: Option<u64>) -> Result<()> {
    let source = folder::trace_of(id)?;
    if new.exists() {
        bail!(Refusal::Conflict(format!("{} already exists", new.name)));
    }
    let end = read::offset_after(&source, at.unwrap_or(u64::MAX))?;
    let session = read::session(&source, Some(end))?;
    files::create_private_dir(&new.path)?;
    let mut copy = files::open_private(&new.trace())?;
    copy.set_len(0)?;
    std::io::copy(&mut std::fs::File::open(&source)?.take(end), &mut copy)?;

    // Its `agent.md` comes last, as that is what makes it an agent.
    files::open_private(&new.inbox())?;
    match std::fs::read(source.with_file_name("agent.md")).ok().filter(|_| Path::new(id) != source)
    {
        Some(spec) => files::save(&new.spec(), &spec),
        None => configure(new, &session.map(settings_of).unwrap_or_default()).map(drop),
    }
}

/// The settings under which a run was made, so that its fork may do no more than it could.
fn settings_of(session: SessionStart) -> Vec<Edit> {
    let mut settings = vec![
        ("provider", Some(session.provider)),
        ("model", Some(session.model)),
        ("cwd", Some(session.cwd)),
    ];
    if session.runner == crate::runner::NAME {
        let tools: Vec<&str> = session.tools.iter().map(|tool| &*tool.name).collect();
        let instructions = session
            .system_prompt
            .into_iter()
            .find(|section| section.name == "instructions" && section.source != BUILT_IN);
        let Limits { max_iterations, max_cost_cents, context_window, .. } = session.limits;
        settings.extend([
            ("base_url", Some(session.base_url)),
            ("thinking", session.thinking),
            ("tools", Some(if tools.is_empty() { "none".into() } else { tools.join(",") })),
            ("system_prompt", instructions.map(|section| section.text)),
            ("max_iterations", Some(max_iterations.unwrap_or(0).to_string())),
            ("max_cost_cents", max_cost_cents.map(|cents| cents.to_string())),
            ("context_window", context_window.map(|tokens| tokens.to_string())),
        ]);
    }
    settings.into_iter().map(|(key, value)| (key.into(), value)).collect()
}
