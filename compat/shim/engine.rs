//! The `agent` child and its trace. It takes up new settings by itself, and is replaced only when
//! the history changes behind its back.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::output::Output;
use super::settings_files::{SettingsFiles, path_of};
use crate::common::files;
use crate::common::secrets::{Environment, Secrets};
use crate::compat::pi::model::Model;
use crate::compat::pi::registry::Registry;
use crate::compat::pi::session::Session;
use crate::compat::pi::setup::Setup;
use crate::compat::pi::{convert, resources};
use crate::driver::{Driver, Printed};
use crate::provider::entries::Entries;
use crate::runner::credentials;
use crate::sys;
use crate::trace::read;

pub struct Engine {
    pub driver: Option<Driver>,
    /// Whether the session has history that the child lacks.
    pub history_is_stale: bool,
    pub settings_are_stale: bool,
    /// Whether the child may have dropped history that the session still has.
    pub has_withdrawals: bool,
    pub secrets: Secrets,
    settings_files: SettingsFiles,
    /// The chosen model first.
    entries: Entries,
    /// The trace's path, and the open file if that is all there is of it.
    trace: Option<(PathBuf, Option<File>)>,
}

impl Engine {
    pub fn new(setup: &Setup, registry: &Registry, model: &Model) -> Result<Self> {
        let mut engine = Self {
            driver: None,
            history_is_stale: false,
            settings_are_stale: true,
            has_withdrawals: false,
            secrets: Secrets::default(),
            settings_files: SettingsFiles::new()?,
            entries: Entries::default(),
            trace: None,
        };
        engine.use_model(setup, registry, model)?;
        Ok(engine)
    }

    pub fn use_model(&mut self, setup: &Setup, registry: &Registry, model: &Model) -> Result<()> {
        let entry = registry.entry(setup, model)?;
        let default_model = Some(entry.name.clone());
        self.entries = Entries {
            default_model,
            models: Some(
                [entry]
                    .into_iter()
                    .chain(registry.other_keys(setup))
                    .collect(),
            ),
        };
        self.secrets = credentials::secrets(&self.entries, Vec::new(), &Environment::own(), &[]);
        self.settings_are_stale = true;
        Ok(())
    }

    /// For the next turn.
    pub fn refresh_settings(&mut self, setup: &Setup, thinking: &str) -> Result<()> {
        if self.settings_are_stale {
            let settings = resources::agent_settings(setup)?;
            self.settings_files
                .write(settings, thinking, &self.entries)?;
            self.settings_are_stale = false;
        }
        Ok(())
    }

    /// Between turns. The session would otherwise bring back what was refused, at the next start.
    pub fn pass_on_withdrawals(&mut self, session: &mut Session) -> Result<()> {
        if std::mem::take(&mut self.has_withdrawals) {
            let held = read::state(&self.trace(session)?, None)?.history;
            convert::follow_withdrawals(session, &held, &self.secrets)?;
        }
        Ok(())
    }

    /// For another session.
    pub async fn forget_trace(&mut self) -> Result<()> {
        self.stop().await?;
        self.trace = None;
        Ok(())
    }

    async fn stop(&mut self) -> Result<()> {
        if let Some(driver) = self.driver.take() {
            driver.stop().await?;
        }
        Ok(())
    }

    pub fn has_open_turn(&self) -> bool {
        self.trace.as_ref().is_some_and(|(trace, _)| {
            read::standing(trace).is_ok_and(|tail| tail.open_prompt.is_some())
        })
    }

    pub fn trace(&mut self, session: &Session) -> Result<PathBuf> {
        let trace = match self.trace.take() {
            Some(trace) => trace,
            // A restart needs the history even so. A file with no name leaves nothing behind.
            None if session.path.is_none() => {
                let file = tempfile::tempfile()?;
                (path_of(&file), Some(file))
            }
            // pi lets two processes open one session, and a trace has only one writer.
            None => match files::run_dir(session.id()).map(|run| run.join(files::TRACE)) {
                Ok(usual) if !sys::lock::is_held(&usual) => (usual, None),
                _ => (
                    files::run_dir(&files::new_run_id())?.join(files::TRACE),
                    None,
                ),
            },
        };
        Ok(self.trace.insert(trace).0.clone())
    }

    /// Replaces the child with one that has the session's history.
    pub async fn restart(
        &mut self,
        setup: &Setup,
        session: &Session,
        compact_flag: Option<String>,
        out: &Output,
    ) -> Result<()> {
        self.stop().await?;
        convert::synchronise(session, &self.trace(session)?, &self.secrets)?;
        self.spawn(setup, session, compact_flag, out).await?;
        self.history_is_stale = false;
        Ok(())
    }

    /// Starts a child on the trace as it is.
    pub async fn spawn(
        &mut self,
        setup: &Setup,
        session: &Session,
        compact_flag: Option<String>,
        out: &Output,
    ) -> Result<()> {
        let mut command = Command::new(files::sibling_program(crate::runner::NAME));
        command
            .arg("--json")
            .arg("--trace")
            .arg(self.trace(session)?)
            .arg("--settings")
            .arg(self.settings_files.path())
            .args(compact_flag);
        command
            .args(out.needs_deltas().then_some("--deltas"))
            .current_dir(&setup.cwd);
        for variable in ["AGENT_PROVIDER", "AGENT_MODEL", "AGENT_BASE_URL"] {
            command.env_remove(variable);
        }
        let (driver, first) = Driver::start(command).await?;
        self.driver = Some(driver);
        out.relay(&first);
        Ok(())
    }

    /// `None` when the child has ended. With no child, this never returns.
    pub async fn next(&mut self) -> Option<Printed> {
        match &mut self.driver {
            Some(driver) => driver.next().await,
            None => std::future::pending().await,
        }
    }

    /// Ends the child, by SIGTERM or by closing its stdin, and relays its last events.
    pub async fn close(&mut self, by_signal: bool, out: &Output) {
        let Some(mut driver) = self.driver.take() else {
            return;
        };
        driver.cancel();
        if by_signal {
            driver.terminate()
        } else {
            driver.close()
        }
        while let Some(printed) = driver.next().await {
            out.relay(&printed);
        }
        let _ = driver.wait().await;
    }
}
