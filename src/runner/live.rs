//! The real [`World`]: a model over HTTP, tools on this machine, and signals.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use super::caller::{self, Caller};
use super::control::Requests;
use super::interrupts::Interrupts;
use super::session::Session;
use super::setup::{ModelSetup, Setup};
use super::sources::SettingSources;
use super::turn::{Interruption, World};
use crate::common::secrets::{Environment, Secrets};
use crate::tools::pipeline::Toolbox;
use crate::trace::*;

pub struct Live {
    pub session: Session,
    pub sources: SettingSources,
    models: Vec<ModelSetup>,
    /// Which of those the caller has.
    model_in_use: usize,
    caller: Caller,
    toolbox: Toolbox,
    interrupts: Interrupts,
    running_tools: FuturesOrdered<LocalBoxFuture<'static, ToolResult>>,
    cancel_tools: CancellationToken,
}

impl Live {
    pub fn start(
        session: Session,
        run_id: String,
        trace: Option<PathBuf>,
        sources: SettingSources,
        setup: Setup,
        is_supervised: bool,
    ) -> Result<Self> {
        let mut live = Self {
            session,
            sources,
            caller: Caller::new(setup.models[0].model.clone())?,
            models: setup.models,
            model_in_use: 0,
            toolbox: Toolbox::new(setup.tools, trace),
            interrupts: Interrupts::new(is_supervised),
            running_tools: FuturesOrdered::new(),
            cancel_tools: CancellationToken::new(),
        };
        live.mask(&Secrets::default());
        let start = SessionStart {
            continues_turn: live.interrupts.is_waiting(live.state()),
            ..SessionStart::new(super::NAME, run_id, live.due_configuration())
        };
        live.session.begin(start)?;
        Ok(live)
    }

    /// The history and the background jobs stay.
    pub fn reconfigure(&mut self, setup: Setup) -> Result<()> {
        self.caller = Caller::new(setup.models[0].model.clone())?;
        self.models = setup.models;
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
            let Some(key) = self.models[index].model.key.as_mut().filter(|key| key.is_unknown())
            else {
                continue;
            };
            let is_stopped = |asked: Requests| asked.exit.is_some() || asked.cancel;
            if let Some(Ok(Some(value))) =
                self.session.control.unless(is_stopped, key.renew()).await
            {
                self.add_key(value);
                self.caller = Caller::new(self.models[self.model_in_use].model.clone())?;
            }
        }
        Ok(())
    }

    fn add_key(&mut self, key: String) {
        self.mask(&Secrets::new([key]));
        self.toolbox.settings.secrets.hide_holders(&Environment::own());
    }

    /// `index` counts from the first choice through the fallbacks.
    pub fn use_model(&mut self, index: usize) -> Result<()> {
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
        Configuration { tools: self.toolbox.specs(), ..configuration }
    }
}

impl World for Live {
    fn state(&self) -> &State {
        self.session.state()
    }

    fn record(&mut self, kind: impl Into<Kind>) -> Result<()> {
        self.session.record(kind)
    }

    fn start_clock(&mut self) {
        self.interrupts.start_clock(self.session.state());
    }

    async fn infer(&mut self, purpose: &Purpose) -> InferEnd {
        if self.interrupts.is_waiting(self.state()) {
            self.start_clock();
        }
        match self.caller.renew_key(&self.session, &self.interrupts).await {
            Some(Ok(None)) => {}
            Some(Ok(Some(key))) => self.add_key(key),
            unanswered => {
                return caller::ending(&self.session, unanswered.map(|one| one.map(drop)));
            }
        }
        self.caller.call(&self.session, &self.interrupts, purpose).await
    }

    fn extras(&self) -> Vec<Extra> {
        self.caller.extras(self.state())
    }

    fn fall_back(&mut self) -> Result<bool> {
        let next = self.model_in_use + 1;
        if next == self.models.len() {
            return Ok(false);
        }
        self.use_model(next)?;
        Ok(true)
    }

    fn update_configuration(&mut self) -> Result<()> {
        let due = self.due_configuration();
        if due == *self.state().configuration() { Ok(()) } else { self.session.record(due) }
    }

    fn batch_size(&self) -> usize {
        self.toolbox.batch_size(self.state().open_calls().map(|(_, call)| call))
    }

    fn start_tool(&mut self, place: usize, call: &Call) {
        if self.running_tools.is_empty() {
            self.cancel_tools = CancellationToken::new();
        }
        let printer = self.session.printer.clone();
        let empty_delta = Delta {
            kind: DeltaKind::Output,
            index: place,
            text: String::new(),
            call_id: Some(call.id.clone()),
            tool_name: Some(call.name.clone()),
        };
        let show =
            move |text: &str| printer.delta(Delta { text: text.into(), ..empty_delta.clone() });
        let seen_files = self.state().seen_files.clone();
        let running = self.toolbox.run(call, seen_files, &self.cancel_tools, Rc::new(show));
        self.running_tools.push_back(running.boxed_local());
    }

    async fn next_tool_result(&mut self) -> Option<ToolResult> {
        if self.running_tools.is_empty() {
            return None;
        }
        let next = self.running_tools.next();
        let control = &self.session.control;
        if let Some(result) =
            self.interrupts.unless_interrupted(control, self.session.state(), next).await
        {
            return result;
        }
        self.cancel_tools.cancel();
        self.running_tools.next().await
    }

    async fn wait(&mut self, delay: Option<Duration>) {
        self.interrupts.wait(&self.session.control, self.state(), delay).await;
    }

    fn can_suspend(&self) -> bool {
        self.interrupts.is_supervised && self.state().open_turn.is_some()
    }

    fn reload_settings(&mut self) -> Result<()> {
        match self.sources.resolve() {
            Ok(setup) => self.reconfigure(setup),
            // The supervisor reports a wrong `agent.md`. The turn goes on as it was set up.
            Err(_) => self.use_model(0),
        }
    }

    fn interruption(&mut self) -> Option<Interruption> {
        self.interrupts.pending(&self.session.control, self.state())
    }

    fn asked_to_yield(&mut self) -> bool {
        self.session.control.requests().yield_turn
    }
}
