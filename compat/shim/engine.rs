//! The `agent` child and its trace. It takes up new settings by itself, and is replaced only when
//! the history changes behind its back.

use std::io::{PipeReader, PipeWriter, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use futures_util::future::OptionFuture;

use super::output::Output;
use crate::common::secrets::Secrets;
use crate::compat::child::{self, TraceFile};
use crate::compat::pi::agent_settings::{self, Choices};
use crate::compat::pi::context::Context;
use crate::compat::pi::entries::name_session;
use crate::compat::pi::model::Model;
use crate::compat::pi::registry::Registry;
use crate::compat::pi::session::Session;
use crate::compat::pi::setup::Setup;
use crate::compat::pi::{convert, keys};
use crate::compat::settings_files::SettingsFiles;
use crate::driver::{Driver, Printed};
use crate::provider::entries::{Entries, Entry};
use crate::sys::memory::path_of;
use crate::sys::thread::off_thread;
use crate::trace::read;

const NO_SETTINGS: &[u8] = b"---\n---\n";

pub struct Engine {
    pub driver: Option<Driver>,
    /// Whether the session has history that the child lacks.
    pub history_is_stale: bool,
    pub settings_are_stale: bool,
    /// Whether the child may have dropped history that the session still has.
    pub has_withdrawals: bool,
    pub secrets: Secrets,
    settings_files: SettingsFiles,
    /// The child's first settings file, which it looks at again before each turn.
    go_ahead: Option<PipeReader>,
    loading: Option<Loading>,
    trace: Option<TraceFile>,
}

/// A child that reads a pipe before its settings and its trace, and so cannot be early for either.
struct Loading {
    driver: Driver,
    giver: PipeWriter,
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.give_up_loading();
    }
}

impl Engine {
    pub fn new() -> Result<Self> {
        Ok(Self {
            driver: None,
            history_is_stale: false,
            settings_are_stale: true,
            has_withdrawals: false,
            secrets: Secrets::default(),
            settings_files: SettingsFiles::new()?,
            go_ahead: None,
            loading: None,
            trace: None,
        })
    }

    pub fn use_model(&mut self, setup: &Setup, registry: &Registry, model: &Model) -> Result<()> {
        self.secrets = keys::secrets(entries(setup, registry, model, "off")?);
        self.settings_are_stale = true;
        Ok(())
    }

    /// For the next turn.
    pub fn refresh_settings(
        &mut self,
        setup: &Setup,
        registry: &Registry,
        choices: &Choices,
    ) -> Result<()> {
        if !self.settings_are_stale {
            return Ok(());
        }
        let mut all = entries(setup, registry, choices.model, choices.thinking)?;
        name_session(&mut all[0], choices.model, choices.session_id);
        let models = Entries {
            default_model: Some(choices.model.reference()),
            models: Some(all),
        };
        let settings = agent_settings::of(setup, choices)?;
        self.settings_files
            .write(settings, choices.thinking, &models)?;
        self.settings_are_stale = false;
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
        self.trace.as_ref().is_some_and(|trace| {
            read::standing(&trace.path).is_ok_and(|tail| tail.open_prompt.is_some())
        })
    }

    pub fn trace(&mut self, session: &Session) -> Result<PathBuf> {
        let trace = match self.trace.take() {
            Some(trace) => trace,
            None => TraceFile::for_session(session.id(), session.path.is_some())?,
        };
        Ok(self.trace.insert(trace).path.clone())
    }

    /// Replaces the child with one that has the session's history. One that is loading will do.
    pub async fn restart(
        &mut self,
        setup: &Setup,
        session: &Session,
        compact_flag: Option<String>,
        out: &Output,
        write_settings: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.stop().await?;
        // A file that they name may be gone, and the child would then never start.
        self.settings_are_stale = true;
        let trace = self.trace(session)?;
        // Both may be long, so they are read side by side.
        let reading = trace.exists().then(|| {
            let path = trace.clone();
            off_thread(move || convert::held_by(&path))
        });
        let (held, wanted) = tokio::join!(OptionFuture::from(reading), async {
            Context::of(session).history(&self.secrets)
        });
        let held = held.transpose()?.transpose()?.unwrap_or_default();
        convert::synchronise(&wanted, &held, &trace, &self.secrets)?;
        // Or a long history would be held three times over while the agent starts.
        drop((wanted, held));
        if self.loading.is_none() {
            self.load(setup, session, compact_flag, out)?;
        }
        write_settings(self).inspect_err(|_| self.give_up_loading())?;
        self.finish_loading(out).await?;
        self.history_is_stale = false;
        Ok(())
    }

    /// Starts a child on the settings and the trace as they are.
    pub async fn respawn(&mut self, setup: &Setup, session: &Session, out: &Output) -> Result<()> {
        self.load(setup, session, None, out)?;
        self.finish_loading(out).await
    }

    /// Starts a child, which loads while we prepare what it will read.
    pub fn load(
        &mut self,
        setup: &Setup,
        session: &Session,
        compact_flag: Option<String>,
        out: &Output,
    ) -> Result<()> {
        let trace = self.trace(session)?;
        let (go_ahead, giver) = std::io::pipe()?;
        let settings = [path_of(&go_ahead), self.settings_files.path()];
        self.go_ahead = Some(go_ahead);
        let mut command = child::command(&settings, &trace, &setup.cwd, out.needs_deltas());
        command
            .args(compact_flag)
            .envs(agent_settings::environment(setup));
        let driver = Driver::spawn_own(command)?;
        self.loading = Some(Loading { driver, giver });
        Ok(())
    }

    /// It would complain of the empty pipe.
    fn give_up_loading(&mut self) {
        if let Some(mut loading) = self.loading.take() {
            loading.driver.kill();
        }
    }

    async fn finish_loading(&mut self, out: &Output) -> Result<()> {
        let Loading { driver, mut giver } = self.loading.take().context("no agent is loading")?;
        giver.write_all(NO_SETTINGS)?;
        drop(giver);
        let (driver, first) = driver.ready().await?;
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

/// The model's own first, and then those that only name keys to mask.
fn entries(setup: &Setup, registry: &Registry, model: &Model, level: &str) -> Result<Vec<Entry>> {
    let own = registry.entry(setup, model, level)?;
    Ok([vec![own], registry.other_keys(setup)].concat())
}
