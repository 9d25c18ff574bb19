//! Carries out a command line, and prints for it.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use super::cli::{Cli, Command, Halt};
use super::{acp, attach, awaiting, http, kubernetes, otlp, several, top, unit, views};
use crate::agentd::NAME;
use crate::agentd::client::{
    answers, approval, change, changes, fork, gc, mail, reset, runs, start, stop,
};
use crate::agentd::store::folder::{Folder, Target, trace_of};
use crate::agentd::store::inbox::ledger;
use crate::agentd::store::spec::{self, Edit};
use crate::agentd::store::status::Status;
use crate::agentd::store::token;
use crate::agentd::store::undo::Undone;
use crate::agentd::supervisor::detached;
use crate::common::{json, text};
use crate::piped;
use crate::program::{self, misuse};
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
            agents,
            supervision,
            mut settings,
            foreground,
        } => {
            let folders = several::named(&agents, Folder::named)?;
            settings.given.overlay(&supervision.given);
            let edits = spec::edits_from(settings.given.into_fields());
            match &folders[..] {
                [folder] if foreground => start::supervise_here(folder, &edits).await?,
                _ if foreground => return Err(misuse(anyhow!("--foreground takes one agent"))),
                _ => {
                    return several::each(&folders, async |folder| {
                        start::start(folder, &edits).await
                    })
                    .await;
                }
            }
        }
        Command::Attach { name } => attach::main(&Folder::existing(&name)?).await?,
        Command::Top => top::main().await?,
        Command::Queue { name, json } => {
            let prompts = ledger::list(&Folder::existing(&name)?)?;
            if json {
                out.write_all(&json::line(&prompts))?;
            } else {
                writeln!(out, "{}", views::queue::table(prompts.iter()))?;
            }
        }
        Command::Retry { name, n } => {
            writeln!(out, "{}", mail::retry(&Folder::existing(&name)?, n).await?)?
        }
        Command::Diff { name, n } => print_diff(changes::diff(&Folder::existing(&name)?, n)?, out)?,
        Command::Undo { name, n } => {
            print_undone(changes::undo(&Folder::existing(&name)?, n).await?, out)?
        }
        Command::Gc {
            older_than,
            dry_run,
        } => {
            let collected = gc::collect(older_than, dry_run)?;
            collected
                .runs
                .iter()
                .try_for_each(|id| writeln!(out, "{id}"))?;
            let verb = if dry_run { "would remove" } else { "removed" };
            let runs = text::count(collected.runs.len() as u64, "run");
            writeln!(
                out,
                "{verb} {runs} and {}",
                text::count(collected.snapshots as u64, "snapshot")
            )?;
        }
        Command::Export(options) => {
            writeln!(
                out,
                "sent {}",
                text::count(otlp::export(options).await? as u64, "span")
            )?;
        }
        Command::Token { name, renew } => {
            let path = Folder::existing(&name)?.send_token();
            if renew && path.exists() {
                std::fs::remove_file(&path)?;
            }
            writeln!(out, "{}", token::read_or_create(&path)?)?;
        }
        Command::Acp { name, settings } => {
            acp::serve(name, spec::edits_from(settings.given.into_fields())).await?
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
        Command::Stop(Halt { agents, now }) => {
            let folders = several::named(&agents, Folder::existing)?;
            return several::each(&folders, async |folder| stop::stop(folder, now).await).await;
        }
        Command::Restart(Halt { agents, now }) => {
            let mut folders = several::named(&agents, Folder::existing)?;
            folders.retain(|folder| !agents.all || folder.is_alive());
            return several::each(&folders, async |folder| start::restart(folder, now).await).await;
        }
        Command::Reset { name, purge } => {
            if let Some(n) = reset::reset(&Folder::existing(&name)?, purge).await? {
                note(format_args!(
                    "agentd: that has ended the waiting turn of prompt {n}; `agentd retry {name} {n}` sends it again"
                ));
            }
        }
        Command::Rm { name, now, purge } => {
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
        Command::Status {
            id,
            all,
            since,
            check,
            json,
        } => {
            let mut statuses = match &id {
                Some(id) => vec![Status::of(id)?],
                None => Status::list(all)?,
            };
            if let Some(span) = since {
                statuses
                    .iter_mut()
                    .for_each(|status| status.add_spending(span));
            }
            let of_one = id.and(statuses.first());
            match of_one.and_then(|status| status.since.as_ref()) {
                _ if json => out.write_all(&json::line(&statuses))?,
                Some(spent) => writeln!(out, "{}", views::status::spending_by_turn(spent))?,
                None if since.is_some() => writeln!(out, "{}", views::status::spending(&statuses))?,
                None => writeln!(out, "{}", views::status::report(&statuses))?,
            }
            let is_down = of_one.is_some_and(|status| !status.can_take_prompts);
            return Ok(u8::from(check && is_down));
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
        Command::Fork {
            id,
            new,
            at,
            folder,
        } => {
            fork::fork(&id, &Folder::named(&new)?, at, folder.as_deref())?;
            note(format_args!(
                "agentd: created {new}; `agentd start {new}` starts it"
            ));
        }
        Command::Unit { name, image, .. } => {
            let folder = name.as_deref().map(Folder::existing).transpose()?;
            let rendered = match folder.as_ref().zip(image) {
                Some((folder, image)) => kubernetes::render(folder, &image)?,
                None => unit::render(folder.as_ref())?,
            };
            out.write_all(rendered.as_bytes())?;
        }
        Command::Daemon { port, bind } => http::serve(bind, port).await?,
        Command::MockModel(options) => crate::mock::serve(options).await?,
        Command::Completions { shell } => return program::print_completions::<Cli>(shell),
    }
    Ok(0)
}

fn print_diff(diff: changes::Diff, out: &mut impl Write) -> Result<()> {
    let verb = if diff.patch.is_empty() {
        "apart from what git ignores, nothing was changed by"
    } else {
        "the changes of"
    };
    note(format_args!("agentd: {verb} {}", diff.of));
    if !diff.left_out.is_empty() {
        note(format_args!(
            "agentd: not looked at: {}",
            diff.left_out.join(", ")
        ));
    }
    let is_terminal = io::stdout().is_terminal();
    let patch = if is_terminal {
        views::patch::for_terminal(&diff.patch)
    } else {
        diff.patch
    };
    Ok(out.write_all(patch.as_bytes())?)
}

fn print_undone(undone: Undone, out: &mut impl Write) -> Result<()> {
    writeln!(out, "undid {}:", text::printable(&undone.undone))?;
    for path in undone.files {
        writeln!(out, "  {}", text::printable(&path))?;
    }
    if !undone.skipped.is_empty() {
        note(format_args!(
            "agentd: left as they are, since a snapshot lacks them: {}",
            undone.skipped.join(", ")
        ));
    }
    Ok(())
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
