//! The real [`World`]: a model over HTTP, tools on this machine, and signals.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use super::interrupts::Interrupts;
use super::session::Session;
use super::setup::Setup;
use super::sources::SettingSources;
use super::turn::{Interruption, World};
use crate::provider::{Client, Draft, Request, catalogue, failure};
use crate::sys::stdio::note;
use crate::tools::pipeline::Toolbox;
use crate::trace::content::calls_of;
use crate::trace::*;

/// Below this size, a server's count of the prompt says little.
const FEWEST_TELLING_TOKENS: u64 = 2000;

pub struct Live {
    pub session: Session,
    pub sources: SettingSources,
    client: Client,
    toolbox: Toolbox,
    interrupts: Interrupts,
    running_tools: FuturesOrdered<LocalBoxFuture<'static, ToolResult>>,
    cancel_tools: CancellationToken,
    has_warned_of_truncation: bool,
}

impl Live {
    pub fn start(
        mut session: Session,
        run_id: String,
        sources: SettingSources,
        setup: Setup,
        is_supervised: bool,
    ) -> Result<Self> {
        let client = Client::new(setup.model)?;
        let interrupts = Interrupts::new(is_supervised);
        session.mask(&setup.tools.secrets);
        session.begin(SessionStart {
            continues_turn: interrupts.is_waiting(session.state()),
            ..SessionStart::new(super::NAME, run_id, setup.configuration)
        })?;
        Ok(Self {
            session,
            sources,
            client,
            toolbox: Toolbox::new(setup.tools),
            interrupts,
            running_tools: FuturesOrdered::new(),
            cancel_tools: CancellationToken::new(),
            has_warned_of_truncation: false,
        })
    }

    /// The history and the background jobs stay.
    pub fn reconfigure(&mut self, mut setup: Setup) -> Result<()> {
        self.client = Client::new(setup.model)?;
        // A key is no less secret for being out of use.
        setup.tools.secrets.add_keys_of(&self.toolbox.settings.secrets);
        self.session.mask(&setup.tools.secrets);
        self.toolbox.settings = setup.tools;
        if setup.configuration != *self.state().configuration() {
            self.session.record(setup.configuration)?;
        }
        Ok(())
    }

    /// Some local servers cut an oversized prompt without a word.
    fn warn_of_truncation(&mut self, counted: u64) {
        let sent = self.state().history.measure().tokens();
        let is_far_too_low = sent > FEWEST_TELLING_TOKENS && counted > 0 && counted < sent / 3;
        if is_far_too_low && !self.has_warned_of_truncation {
            self.has_warned_of_truncation = true;
            note(format_args!(
                "agent: the server counted {counted} prompt tokens of about {sent}, and may be \
                 cutting the prompt; raise its context size or set --context-window"
            ));
        }
    }

    /// `called` is `None` if the call was interrupted.
    fn finish_reply(&self, mut draft: Draft, called: Option<Result<(), Failure>>) -> InferEnd {
        let content = draft.take_content();
        let has_calls = calls_of(&content).next().is_some();
        let stop_reason = match (&called, draft.stop.unwrap_or_default()) {
            (None, _) => StopReason::Cancelled,
            (Some(Err(_)), _) => StopReason::Error,
            (_, StopReason::Stop) if has_calls => StopReason::ToolUse,
            (_, stop) => stop,
        };
        let secrets = self.session.secrets();
        let tiers = &self.client.model().tiers;
        let listed_cents = draft.usage.and_then(|usage| catalogue::cost_cents(tiers, usage));
        let usage = draft.usage.unwrap_or_default();
        InferEnd {
            content,
            stop_reason,
            tokens: usage.total(),
            usage,
            cost_cents: draft.reported_cents.or(listed_cents).filter(|cents| cents.is_finite()),
            origin: self.state().origin().clone(),
            response_id: draft.response_id,
            error: called.and_then(Result::err).map(|error| failure::for_record(error, secrets)),
            ..InferEnd::default()
        }
    }

    /// `None` if it is interrupted.
    async fn call_model(
        &mut self,
        purpose: &Purpose,
        max_output: Option<u64>,
        draft: &mut Draft<'_>,
    ) -> Option<Result<(), Failure>> {
        let control = &self.session.control;
        let state = self.session.state();
        let content = super::request::content(state, purpose);
        let request = Request {
            system: &content.configuration.system_text(),
            tools: &content.configuration.tools,
            history: &content.history,
            origin: state.origin(),
            max_output,
        };
        let body = if *purpose == Purpose::default() {
            self.client.encode_conversation(request)
        } else {
            self.client.encode_aside(request)
        };

        let sending = control.paced(self.client.send(body));
        // A server that does not answer at all is down, and that must not use up the turn.
        let sent = if self.interrupts.is_supervised {
            self.interrupts.unless_signalled(control, state, sending).await?
        } else {
            self.interrupts.unless_interrupted(control, state, sending).await?
        };
        let stream = match sent {
            Ok(stream) => stream,
            Err(failure) => return Some(Err(failure)),
        };
        let reading = control.paced(self.client.read(stream, draft));
        self.interrupts.unless_interrupted(control, state, reading).await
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

    async fn infer(&mut self, purpose: &Purpose, max_output: Option<u64>) -> InferEnd {
        if self.interrupts.is_waiting(self.state()) {
            self.start_clock();
        }
        let started = Instant::now();
        let is_conversation = purpose.summarize.is_none() && !purpose.probe;
        let printer = self.session.printer.clone();
        let mut show = |delta| printer.delta(delta);
        let is_shown = is_conversation && printer.shows_deltas();
        let mut draft = if is_shown { Draft::telling(&mut show) } else { Draft::default() };
        let called = self.call_model(purpose, max_output, &mut draft).await;
        let mut end = self.finish_reply(draft, called);
        end.duration_ms = started.elapsed().as_millis() as u64;

        if end.stop_reason.is_kept() {
            let asking = self.client.loaded_window();
            let asked =
                self.interrupts.unless_signalled(&self.session.control, self.state(), asking);
            end.context_window = asked.await.flatten();
        }
        if *purpose == Purpose::default() {
            self.warn_of_truncation(end.usage.prompt());
        }
        end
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
            Err(_) => Ok(()),
        }
    }

    fn interruption(&mut self) -> Option<Interruption> {
        self.interrupts.pending(&self.session.control, self.state())
    }

    fn asked_to_yield(&mut self) -> bool {
        self.session.control.requests().yield_turn
    }
}
