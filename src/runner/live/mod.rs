//! The real [`World`]: a model over HTTP, tools on this machine, and signals.
//!
//! This file sets it up, and keeps it in line with the settings.

mod effects;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesOrdered;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::caller::Caller;
use super::control::Requests;
use super::interrupts::Interrupts;
use super::schema::Schema;
use super::session::Session;
use super::setup::{ModelSetup, Setup};
use super::sources::SettingSources;
use super::turn::{self, Review, World};
use crate::common::secrets::{Environment, Secrets};
use crate::program::misuse;
use crate::snapshots;
use crate::sys::thread::off_thread;
use crate::tools::hooks::Moment;
use crate::tools::pipeline::{Run, Toolbox};
use crate::trace::spending::LastDay;
use crate::trace::*;

/// Who runs this process, and so who can be asked.
#[derive(Clone, Copy, PartialEq)]
pub enum Overseer {
    /// Or a script with no terminal.
    Terminal,
    Supervisor,
    Program,
}

pub struct Live {
    pub session: Session,
    sources: SettingSources,
    overseer: Overseer,
    schema: Option<Schema>,
    models: Vec<ModelSetup>,
    /// Which of those the caller has.
    model_in_use: usize,
    caller: Caller,
    toolbox: Toolbox,
    interrupts: Interrupts,
    running_tools: FuturesOrdered<LocalBoxFuture<'static, ToolResult>>,
    cancel_tools: CancellationToken,
    /// Read from the trace once there is a budget for it.
    last_day: Option<LastDay>,
}

impl Live {
    /// `None` if a signal comes while the MCP servers start.
    pub async fn start(
        session: Session,
        run: Run,
        sources: SettingSources,
        setup: Setup,
        overseer: Overseer,
    ) -> Result<Option<Self>> {
        let run_id = run.id.clone();
        let mut live = Self {
            session,
            sources,
            overseer,
            schema: setup.schema,
            caller: Caller::new(setup.models[0].model.clone())?,
            models: setup.models,
            model_in_use: 0,
            toolbox: Toolbox::new(setup.tools, run),
            interrupts: Interrupts::new(overseer == Overseer::Supervisor),
            running_tools: FuturesOrdered::new(),
            cancel_tools: CancellationToken::new(),
            last_day: None,
        };
        let Some(started) = live.start_servers().await else {
            return Ok(None);
        };
        started.map_err(misuse)?;
        live.toolbox.check_ask().map_err(misuse)?;
        let source = if live.state().history.entries().is_empty() {
            "startup"
        } else {
            "resume"
        };
        let start = SessionStart {
            continues_turn: live.interrupts.is_waiting(live.state()),
            ..SessionStart::new(super::NAME, run_id, live.due_configuration())
        };
        live.session.begin(start)?;
        if live.state().open_turn.is_none() {
            let review = live
                .review(Moment::SessionStart, &[source], json!({"source": source}))
                .await;
            turn::tell(&mut live, review.context)?;
        }
        Ok(Some(live))
    }

    /// Takes up changed settings, and goes back to the first model. The inner error is one of the settings.
    pub async fn prepare_turn(&mut self) -> Result<Result<()>> {
        self.take_up_settings(0).await
    }

    /// If they have not changed, the model in use is the one at `model_index`.
    async fn take_up_settings(&mut self, model_index: usize) -> Result<Result<()>> {
        match self.sources.resolve_if_changed() {
            Ok(Some(setup)) => self.reconfigure(setup)?,
            Ok(None) => self.use_model(model_index)?,
            Err(error) => return Ok(Err(error)),
        }
        if self.toolbox.has_servers_to_start() {
            let started = self.start_servers().await;
            if let Err(error) =
                started.unwrap_or(Err(anyhow!("stopped while the MCP servers started")))
            {
                return Ok(Err(error));
            }
            self.update_configuration()?;
        }
        Ok(self.toolbox.check_ask())
    }

    /// `None` if a signal comes first.
    async fn start_servers(&mut self) -> Option<Result<()>> {
        if self.toolbox.has_servers_to_start() {
            let starting = self.toolbox.start_servers();
            let control = &self.session.control;
            if let Err(error) = control.unless(Requests::is_stop, starting).await? {
                return Some(Err(error));
            }
        }
        self.mask(&Secrets::default());
        Some(Ok(()))
    }

    async fn review(&self, moment: Moment, names: &[&str], fields: Value) -> Review {
        let running = self.toolbox.run_hooks(moment, names, fields, self.state());
        let verdict = self
            .interrupts
            .unless_interrupted(&self.session.control, self.state(), running)
            .await;
        match verdict {
            Some(verdict) => Review {
                objection: verdict.objection,
                halts: verdict.halts,
                context: verdict.context,
                messages: verdict.messages,
            },
            None => Review {
                objection: Some("it was interrupted".into()),
                ..Review::default()
            },
        }
    }

    /// The history and the background jobs stay.
    fn reconfigure(&mut self, setup: Setup) -> Result<()> {
        self.caller = Caller::new(setup.models[0].model.clone())?;
        self.models = setup.models;
        self.schema = setup.schema;
        self.model_in_use = 0;
        let before = std::mem::replace(&mut self.toolbox.settings, setup.tools);
        // A key is no less secret for being out of use.
        self.mask(&before.secrets);
        self.update_configuration()
    }

    /// Runs each `api_key_command` that has not run, so that its key is masked before a prompt or a
    /// tool can hold it. A failure shows when that model is called.
    pub async fn learn_keys(&mut self) -> Result<()> {
        for index in 0..self.models.len() {
            let Some(key) = self.models[index]
                .model
                .key
                .as_mut()
                .filter(|key| key.is_unknown())
            else {
                continue;
            };
            if let Some(Ok(Some(value))) = self
                .session
                .control
                .unless(Requests::is_stop, key.renew())
                .await
            {
                self.add_key(value);
                self.caller = Caller::new(self.models[self.model_in_use].model.clone())?;
            }
        }
        Ok(())
    }

    fn owes_snapshot(&self) -> bool {
        self.state()
            .open_turn
            .is_some_and(|turn| turn.owes_snapshot)
    }

    async fn take_snapshot(&self, stage: Stage) -> Snapshot {
        let trace = self.toolbox.trace().map(PathBuf::from).unwrap_or_default();
        let folder = self.toolbox.settings.cwd.clone();
        let taken = off_thread(move || snapshots::take(&trace, &folder, stage)).await;
        taken.unwrap_or_else(|error| Snapshot {
            stage,
            error: Some(error.to_string()),
            ..Snapshot::default()
        })
    }

    fn add_key(&mut self, key: String) {
        self.mask(&Secrets::new([key]));
        self.toolbox
            .settings
            .secrets
            .hide_holders(&Environment::own());
    }

    /// `index` counts from the first choice through the fallbacks.
    fn use_model(&mut self, index: usize) -> Result<()> {
        if index == self.model_in_use {
            return Ok(());
        }
        self.caller = Caller::new(self.models[index].model.clone())?;
        self.model_in_use = index;
        self.update_configuration()
    }

    fn mask(&mut self, further: &Secrets) {
        self.toolbox.settings.secrets.add_keys_of(further);
        self.session.mask(&self.toolbox.settings.secrets);
    }

    fn due_configuration(&mut self) -> Configuration {
        if self.state().has_dropped_messages {
            self.toolbox.offer_history_search();
        }
        let configuration = self.models[self.model_in_use].configuration.clone();
        Configuration {
            tools: self.toolbox.specs(),
            ..configuration
        }
    }
}
