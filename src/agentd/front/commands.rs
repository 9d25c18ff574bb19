//! Carries out a command line, and prints for it.

use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::cli::{Cli, Command, Halt};
use super::{http, unit, views};
use crate::agentd::client::mail::{self, Answer};
use crate::agentd::client::{change, fork, reset, start, stop};
use crate::agentd::store::folder::{Folder, trace_of};
use crate::agentd::store::report::Report;
use crate::agentd::store::runs;
use crate::agentd::store::spec::{self, Edit};
use crate::agentd::store::status::Status;
use crate::agentd::supervisor::detached;
use crate::common::frames::MAX_PROMPT;
use crate::common::{json, text};
use crate::program;
use crate::sys::stdio::note;
use crate::trace::verify::{Verified, verify};

const TIMED_OUT: u8 = 124;

pub async fn main(cli: Cli) -> Result<u8> {
    let mut out = BufWriter::new(io::stdout());
    let status = run(cli.command, &mut out).await?;
    out.flush()?;
    Ok(status)
}

async fn run(command: Command, out: &mut impl Write) -> Result<u8> {
    match command {
        Command::Start { name, supervision, mut settings, foreground } => {
            let folder = Folder::named(&name)?;
            settings.given.overlay(&supervision.given);
            let edits = spec::edits_from(settings.given.into_fields());
            if foreground {
                start::supervise_here(&folder, &edits).await?;
            } else {
                start::start(&folder, &edits).await?;
            }
        }
        Command::Supervise { name } => detached::main(Folder::existing(&name)?).await?,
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
        Command::Stop(Halt { name, now }) => stop::stop(&Folder::existing(&name)?, now).await?,
        Command::Restart(Halt { name, now }) => {
            let folder = Folder::existing(&name)?;
            stop::stop(&folder, now).await?;
            start::start(&folder, &[]).await?;
        }
        Command::Reset { name, purge } => reset::reset(&Folder::existing(&name)?, purge).await?,
        Command::Rm { halt: Halt { name, now }, purge } => {
            if let Some(id) = stop::remove(&Folder::existing(&name)?, now, purge).await? {
                writeln!(out, "{id}")?;
            }
        }
        Command::Set { name, assignments } => {
            change::set(&Folder::existing(&name)?, &edits_of(assignments)).await?
        }
        Command::Run { arguments } => writeln!(out, "{}", runs::start(&arguments).await?)?,
        Command::Status { id, all, json } => {
            let statuses = match id {
                Some(id) => vec![Status::of(&id)?],
                None => Status::list(all)?,
            };
            if json {
                out.write_all(&json::line(&statuses))?
            } else {
                writeln!(out, "{}", views::status::table(&statuses))?
            }
        }
        Command::Logs { ids, follow, last, json } => {
            views::logs::show(&ids, follow, last, json, out).await?
        }
        Command::Replay { id, verify: true, .. } => verify_and_report(&id, out)?,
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
            fork::fork(&id, &Folder::named(&new)?, at)?;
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

/// An empty value removes its key, and a key that is repeated gets a list.
fn edits_of(assignments: Vec<(String, String)>) -> Vec<Edit> {
    let mut edits: Vec<Edit> = Vec::new();
    for (key, _) in &assignments {
        let given = assignments.iter().filter(|(other, value)| other == key && !value.is_empty());
        let mut values: Vec<Value> = given.map(|(_, value)| value.as_str().into()).collect();
        let value = if values.len() > 1 { Some(values.into()) } else { values.pop() };
        edits.push((key.clone(), value));
    }
    edits
}

fn verify_and_report(id: &str, out: &mut impl Write) -> Result<()> {
    let Verified { turns, unfinished, skipped } = verify(&trace_of(id)?)?;
    ensure!(
        turns > 0 || skipped == 0,
        "nothing was verified: other runners made every turn, and only those of agent can be"
    );
    writeln!(
        out,
        "verified {}, of which {unfinished} unfinished or crashed; skipped {skipped} by other runners",
        text::count(turns, "turn")
    )?;
    Ok(())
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
    let name = &folder.name;
    let report = Report::read(folder);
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
    if let Some(error) = error {
        note(format_args!("agentd: {}: {error}", json::name(&outcome)));
    }
    if let Some(response) = response {
        let response = response.trim_end_matches('\n');
        let is_terminal = io::stdout().is_terminal();
        writeln!(out, "{}", if is_terminal { text::printable(response) } else { response.into() })?;
    }
    Ok(outcome.exit_status())
}
