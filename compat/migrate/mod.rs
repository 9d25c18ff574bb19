//! `agent-migrate`: the operator's commands for each stage of the migration.

mod audit;
mod current;
mod cutover;
mod losses;
mod models_file;
mod plan;
mod preflight;
mod replacements;
mod steering;
mod switch;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::parity;
use super::pi::convert;
use super::pi::registry::Registry;
use super::pi::session::Session;
use super::pi::setup::{Setup, own_environment};
use super::runner::notes::Notes;
use crate::agentd::store::folder::{Folder, trace_of};
use crate::common::files;
use crate::trace::read;

/// Move from `pi --mode rpc` to `agent`, with proof and a way back. MIGRATION.md is the runbook.
#[derive(clap::Parser)]
#[command(name = "agent-migrate", version)]
pub enum Cli {
    /// Run scenarios through agent, pi-shim and real pi, and compare them
    Parity(parity::Options),
    /// Write a pi session's current branch as a new trace
    Import { pi_session: PathBuf, trace: PathBuf },
    /// Write a trace as a new pi session
    Export {
        /// A trace file, an agent's name or a run id
        trace: String,
        pi_session: PathBuf,
    },
    /// Move agents from pi-runner to agent, or to pi-host if they need pi's own code
    Cutover {
        #[command(flatten)]
        options: cutover::Options,
        #[command(flatten)]
        wishes: plan::Wishes,
    },
    /// Move agents back to pi-runner, with all that has happened since
    Rollback(cutover::Options),
    /// Steer an agent with whatever old writers put in a file
    Steering { file: PathBuf, name: String },
    /// Say what still blocks the deletion of compat/
    Audit {
        /// Also search this folder for callers
        dir: Option<PathBuf>,
        /// Use within this many days counts as recent
        #[arg(long, default_value_t = 7)]
        days: u32,
    },
}

pub async fn main(cli: Cli) -> Result<u8> {
    let passed = match cli {
        Cli::Parity(options) => parity::main(options).await?,
        Cli::Import { pi_session, trace } => import(&pi_session, &trace).map(|()| true)?,
        Cli::Export { trace, pi_session } => {
            export(&trace_of(&trace)?, &pi_session).map(|()| true)?
        }
        Cli::Cutover { options, wishes } => cutover::main(options, Some(wishes)).await?,
        Cli::Rollback(options) => cutover::main(options, None).await?,
        Cli::Steering { file, name } => steering::bridge(&file, &Folder::existing(&name)?)
            .await
            .map(|()| true)?,
        Cli::Audit { dir, days } => audit::audit(dir.as_deref(), days)?,
    };
    Ok(u8::from(!passed))
}

fn say(line: impl std::fmt::Display) -> std::io::Result<()> {
    writeln!(
        std::io::stdout(),
        "{}",
        crate::common::text::printable(&line.to_string())
    )
}

/// Makes a new file, which appears whole or not at all.
fn create(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    ensure!(
        !path.exists(),
        "{} already exists; name a new file",
        path.display()
    );
    files::create_private_dir(files::parent(path))?;
    let draft = tempfile::NamedTempFile::new_in(files::parent(path))?;
    write(draft.path())?;
    Ok(draft.into_temp_path().persist_noclobber(path)?)
}

fn import(source: &Path, trace: &Path) -> Result<()> {
    ensure!(source.exists(), "{}: no such file", source.display());
    let session = Session::open(source, Path::new("/"))?;
    create(trace, |draft| convert::import(&session, draft))?;
    let _ = std::fs::remove_file(files::runner_notes(trace));
    let seq = read::seq_before(trace, trace.metadata()?.len())?;
    Notes::read(trace)?.set(seq, session.stored())
}

fn export(trace: &Path, target: &Path) -> Result<()> {
    let cwd = read::session(trace, None)?
        .map(|session| PathBuf::from(session.configuration.cwd))
        .filter(|cwd| cwd.is_dir());
    let mut session = Session::new(&cwd.map_or_else(files::working_dir, Ok)?, None, None);
    // pi goes on with the last reply's model, if it knows the provider by that name.
    let setup = Setup::load(Default::default(), own_environment(), files::working_dir()?)?;
    let models = Registry::load(&setup)?.available(&setup);
    convert::export(trace, 0, &mut session, |reply, recorded| {
        let known = models
            .iter()
            .filter(|model| model.id == reply.origin.model)
            .min_by_key(|model| model.provider != recorded);
        known.map_or(recorded, |model| &model.provider).into()
    })?;
    session.append_stored(&Notes::read(trace)?.entries)?;
    create(target, |draft| {
        session.path = Some(draft.into());
        session.save()
    })
}
