//! Carries out a command line, and prints for it.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::cli::{Cli, Command, Halt};
use super::{awaiting, http, unit, views};
use crate::agentd::NAME;
use crate::agentd::client::{answers, approval, change, fork, mail, reset, runs, start, stop};
use crate::agentd::store::folder::{Folder, Target, trace_of};
use crate::agentd::store::spec::{self, Edit};
use crate::agentd::store::status::Status;
use crate::agentd::supervisor::detached;
use crate::common::{json, text};
use crate::piped;
use crate::program;
use crate::runner::approval::describe;
use crate::sys::stdio::note;
use crate::trace::verify::{Verified, verify};

pub async fn main(cli: Cli) -> Result<u8> {
    let mut out = BufWriter::new(io::stdout());
    let status = run(cli.command, &mut out).await?;
    out.flush()?;
    Ok(status)
}

async fn run(command: Command, out: &mut impl Write) -> Result<u8> {
    match command {
        Command::Start {
            name,
            supervision,
            mut settings,
            foreground,
        } => {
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
        Command::Send {
            name,
            text,
            wait,
            timeout,
            steer,
            key,
        } => {
            let folder = Folder::existing(&name)?;
            let prompt = read_prompt(text).await?;
            if wait {
                folder.refuse_from_inside("wait for it")?;
            }
            let n = mail::send(&folder, prompt, steer, key).await?;
            if wait {
                return awaiting::wait(&name, Some(n), timeout, out).await;
            }
            if let Some(cause) = answers::hold_up(&folder) {
                note(format_args!("agentd: {cause}"));
            }
            writeln!(out, "{n}")?;
        }
        Command::Wait { name, n, timeout } => return awaiting::wait(&name, n, timeout, out).await,
        Command::Cancel { name, n } => {
            let cancelled = match Target::named(&name)? {
                Target::Agent(folder) => mail::cancel(&folder, n).await?,
                Target::Run(trace) => runs::cancel(&name, &trace)?,
            };
            match cancelled {
                Some(n) => writeln!(out, "{n}")?,
                None => note("agentd: there was nothing to cancel"),
            }
        }
        Command::Approve { name, call } => {
            let call = approval::answer(
                &Folder::existing(&name)?,
                true,
                String::new(),
                call.as_deref(),
            )
            .await?;
            writeln!(out, "approved {}", describe(&call))?;
        }
        Command::Deny { name, reason, call } => {
            let reason = reason.unwrap_or_default();
            let call =
                approval::answer(&Folder::existing(&name)?, false, reason, call.as_deref()).await?;
            writeln!(out, "denied {}", describe(&call))?;
        }
        Command::Stop(Halt { name, now }) => stop::stop(&Folder::existing(&name)?, now).await?,
        Command::Restart(Halt { name, now }) => {
            start::restart(&Folder::existing(&name)?, now).await?
        }
        Command::Reset { name, purge } => reset::reset(&Folder::existing(&name)?, purge).await?,
        Command::Rm {
            halt: Halt { name, now },
            purge,
        } => {
            if let Some(id) = stop::remove(&Folder::existing(&name)?, now, purge).await? {
                writeln!(out, "{id}")?;
            }
        }
        Command::Set { name, assignments } => {
            change::set(&Folder::existing(&name)?, &edits_of(assignments)).await?
        }
        Command::Run { arguments } => {
            let input = piped::read_unless_terminal(NAME).await?;
            writeln!(out, "{}", runs::start(&arguments, &input).await?)?;
        }
        Command::Status { id, all, json } => {
            let statuses = match id {
                Some(id) => vec![Status::of(&id)?],
                None => Status::list(all)?,
            };
            if json {
                out.write_all(&json::line(&statuses))?
            } else {
                writeln!(out, "{}", views::status::table(&statuses))?;
                for Status {
                    name,
                    waiting,
                    question,
                    ..
                } in &statuses
                {
                    let Some(call) = waiting else { continue };
                    let id = text::printable(&call.call_id);
                    writeln!(
                        out,
                        "\n{name} waits for approval of the call {id}:\n{}",
                        describe(call)
                    )?;
                    if let Some(question) = question.as_ref().filter(|text| !text.is_empty()) {
                        writeln!(out, "The gate says: {}", text::printable(question))?;
                    }
                }
            }
        }
        Command::Logs {
            ids,
            follow,
            last,
            json,
        } => views::logs::show(&ids, follow, last, json, out).await?,
        Command::Replay {
            id, verify: true, ..
        } => verify_and_report(&id, out)?,
        Command::Replay {
            id,
            at,
            html: Some(page),
            ..
        } => views::html::save(&trace_of(&id)?, &id, at, &page)?,
        Command::Replay {
            id, at, tool_calls, ..
        } => views::timeline::show(&trace_of(&id)?, at, tool_calls, out)?,
        Command::Debug { id, at, full, json } => {
            views::context::show(&trace_of(&id)?, at, full, json, out)?
        }
        Command::Fork { id, new, at } => {
            fork::fork(&id, &Folder::named(&new)?, at)?;
            note(format_args!(
                "agentd: created {new}; `agentd start {new}` starts it"
            ));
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
        let given = assignments
            .iter()
            .filter(|(other, value)| other == key && !value.is_empty());
        let mut values: Vec<Value> = given.map(|(_, value)| value.as_str().into()).collect();
        let value = if values.len() > 1 {
            Some(values.into())
        } else {
            values.pop()
        };
        edits.push((key.clone(), value));
    }
    edits
}

fn verify_and_report(id: &str, out: &mut impl Write) -> Result<()> {
    let Verified {
        turns,
        unfinished,
        skipped,
    } = verify(&trace_of(id)?)?;
    ensure!(
        turns > 0 || skipped == 0,
        "nothing was verified: other runners made every turn, and only those of agent can be"
    );
    writeln!(
        out,
        "verified {}, of which {unfinished} unfinished or crashed; skipped {skipped} by other runners or later releases",
        text::count(turns, "turn")
    )?;
    Ok(())
}

async fn read_prompt(text: Option<String>) -> Result<String> {
    let input = if text.is_none() && io::stdin().is_terminal() {
        note("agentd: reading the prompt from the terminal; Ctrl-D ends it");
        piped::read_from_terminal().await?
    } else {
        piped::read_unless_terminal(NAME).await?
    };
    piped::append(text.unwrap_or_default(), input)
}
