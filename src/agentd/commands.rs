//! Carries out a command line, and prints for it.

use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::time::Duration;

use anyhow::Result;

use super::cli::{Cli, Command, Halt};
use super::folder::{Folder, trace_of};
use super::mail::{self, Answer};
use super::report::Report;
use super::status::{self, Status};
use super::supervisor::Supervisor;
use super::{http, lifecycle, runs, unit, views};
use crate::common::frames::MAX_PROMPT;
use crate::common::{json, text};
use crate::program;
use crate::runner::verify::verify;
use crate::sys::stdio::note;

const TIMED_OUT: u8 = 124;

pub async fn main(cli: Cli) -> Result<u8> {
    let mut out = BufWriter::new(io::stdout());
    let status = run(cli.command, &mut out).await?;
    out.flush()?;
    Ok(status)
}

async fn run(command: Command, out: &mut impl Write) -> Result<u8> {
    match command {
        Command::Start { name, settings, foreground: false } => {
            lifecycle::start(&Folder::named(&name)?, &settings.edits()).await?
        }
        Command::Start { name, settings, foreground: true } => {
            let folder = Folder::named(&name)?;
            lifecycle::configure(&folder, &settings.edits())?;
            Supervisor::start(folder, true).await?.run().await?;
        }
        Command::Supervise { name } => lifecycle::supervise(Folder::existing(&name)?).await?,
        Command::Send { name, text, wait, timeout, steer, key } => {
            let folder = Folder::existing(&name)?;
            let n = mail::send(&folder, text.map_or_else(read_stdin, Ok)?, steer, key).await?;
            warn_if_held_up(&folder);
            if wait {
                return await_answer(&folder, Some(n), timeout, out).await;
            }
            writeln!(out, "{n}")?;
        }
        Command::Wait { name, n, timeout } => {
            let folder = Folder::existing(&name)?;
            warn_if_held_up(&folder);
            return await_answer(&folder, n, timeout, out).await;
        }
        Command::Cancel { name, n } => match mail::cancel(&Folder::existing(&name)?, n).await? {
            Some(n) => writeln!(out, "{n}")?,
            None => note("agentd: there was nothing to cancel"),
        },
        Command::Stop(Halt { name, now }) => {
            lifecycle::stop(&Folder::existing(&name)?, now).await?
        }
        Command::Restart(Halt { name, now }) => {
            let folder = Folder::existing(&name)?;
            lifecycle::stop(&folder, now).await?;
            lifecycle::start(&folder, &[]).await?;
        }
        Command::Reset { name, purge } => {
            lifecycle::reset(&Folder::existing(&name)?, purge).await?
        }
        Command::Rm { halt: Halt { name, now }, purge } => {
            if let Some(id) = lifecycle::remove(&Folder::existing(&name)?, now, purge).await? {
                writeln!(out, "{id}")?;
            }
        }
        Command::Set { name, edits } => {
            lifecycle::change(&Folder::existing(&name)?, &edits, false).await?
        }
        Command::Run { arguments } => writeln!(out, "{}", runs::start(&arguments).await?)?,
        Command::Status { id, all, json } => {
            let statuses = id.map_or_else(
                || Status::list(all),
                |id| Status::of(&id).map(|status| vec![status]),
            )?;
            if json {
                out.write_all(&json::line(&statuses))?
            } else {
                writeln!(out, "{}", status::table(&statuses))?
            }
        }
        Command::Logs { ids, follow, last, json } => {
            views::logs::show(&ids, follow, last, json, out).await?
        }
        Command::Replay { id, verify: true, .. } => {
            let verified = verify(&trace_of(&id)?)?;
            let (turns, unfinished, skipped) =
                (text::count(verified.turns, "turn"), verified.unfinished, verified.skipped);
            writeln!(
                out,
                "verified {turns}, of which {unfinished} unfinished or crashed; skipped {skipped} by other runners"
            )?;
        }
        Command::Replay { id, at, html: Some(page), .. } => {
            views::html::save(&trace_of(&id)?, &id, at, &page)?
        }
        Command::Replay { id, at, tool_calls, .. } => {
            views::timeline::show(&trace_of(&id)?, at, tool_calls, out)?
        }
        Command::Debug { id, at, full, json } => {
            views::context::show(&trace_of(&id)?, at, full, json, out)?
        }
        Command::Fork { id, new, at } => {
            lifecycle::fork(&id, &Folder::named(&new)?, at)?;
            note(format_args!("agentd: created {new}; `agentd start {new}` starts it"));
        }
        Command::Unit { name } => {
            out.write_all(unit::render(&Folder::existing(&name)?)?.as_bytes())?
        }
        Command::Daemon { port, bind } => http::serve(bind, port).await?,
        Command::MockModel(options) => crate::mock::serve(options).await?,
        Command::Completions { shell } => return program::print_completions::<Cli>(shell),
    }
    Ok(0)
}

fn read_stdin() -> Result<String> {
    if io::stdin().is_terminal() {
        note("agentd: reading the prompt from the terminal; Ctrl-D ends it");
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_PROMPT as u64 + 1).read_to_end(&mut bytes)?;
    Ok(text::decode(bytes))
}

fn warn_if_held_up(folder: &Folder) {
    let (name, report) = (&folder.name, Report::read(folder));
    if !folder.is_alive() {
        note(format_args!("agentd: {name} is stopped; its prompts wait for `agentd start {name}`"));
    } else if report.parked.is_some() || report.error.is_some() {
        note(format_args!("agentd: {name}: {}", Status::of_agent(folder).summary));
    }
}

async fn await_answer(
    folder: &Folder,
    n: Option<u64>,
    timeout: Option<Duration>,
    out: &mut impl Write,
) -> Result<u8> {
    let wait = async {
        match n {
            Some(n) => mail::wait(folder, n).await.map(Some),
            None => mail::wait_for_all(folder).await.map(|()| None),
        }
    };
    let Ok(answer) = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), wait).await else {
        let n = n.map(|n| format!(" {n}")).unwrap_or_default();
        note(format_args!("agentd: not done yet; `agentd wait {}{n}` waits on", folder.name));
        return Ok(TIMED_OUT);
    };
    let Some(Answer { outcome, response, error, .. }) = answer? else { return Ok(0) };
    error.inspect(|error| note(format_args!("agentd: {}: {error}", json::name(&outcome))));
    if let Some(response) = response.as_deref().map(|response| response.trim_end_matches('\n')) {
        writeln!(
            out,
            "{}",
            if io::stdout().is_terminal() { text::printable(response) } else { response.into() }
        )?;
    }
    Ok(outcome.exit_status())
}
