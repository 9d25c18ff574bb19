//! The real [`World`]: a model over HTTP, tools on this machine, and signals.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::compaction::summary;
use super::control::Control;
use super::session::Session;
use super::setup::Setup;
use super::turn::World;
use crate::provider::{Client, Draft, Request, catalogue};
use crate::sys::stdio::note;
use crate::tools::pipeline::Toolbox;
use crate::trace::content::calls_of;
use crate::trace::*;

/// Below this size, a server's count of the prompt says little.
const FEWEST_TELLING_TOKENS: u64 = 2000;

pub struct Live {
    pub session: Session,
    client: Client,
    toolbox: Toolbox,
    /// When the open turn's time runs out.
    deadline: Option<Instant>,
    running_tools: FuturesOrdered<LocalBoxFuture<'static, ToolResult>>,
    cancel_tools: CancellationToken,
    has_warned_of_truncation: bool,
}

impl Live {
    pub fn start(mut session: Session, run_id: String, setup: Setup) -> Result<Self> {
        let client = Client::new(setup.model)?;
        session.mask(&setup.tools.secrets);
        session.begin(SessionStart::new(super::NAME, run_id, setup.configuration))?;
        Ok(Self {
            session,
            client,
            toolbox: Toolbox::new(setup.tools),
            deadline: None,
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
            error: called.and_then(Result::err),
            ..InferEnd::default()
        }
    }
}

/// `None` if the turn is cancelled or out of time first.
async fn uninterrupted<T>(
    control: &Control,
    deadline: Option<Instant>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let work = control.unless(|asked| asked.cancel, work);
    match deadline {
        Some(deadline) => tokio::time::timeout_at(deadline, work).await.ok()?,
        None => work.await,
    }
}

async fn call_model(
    client: &mut Client,
    state: &State,
    summarize: Option<&SummaryPlan>,
    max_output: Option<u64>,
    draft: &mut Draft<'_>,
) -> Result<(), Failure> {
    let configuration = state.configuration();
    let origin = state.origin();
    match summarize {
        None => {
            let system = &configuration.system_text();
            let tools = &configuration.tools;
            let request = Request { system, tools, history: &state.history, origin, max_output };
            client.converse(request, draft).await
        }
        Some(plan) => {
            let system = summary::INSTRUCTIONS;
            let history = &summary::request(&state.history, plan);
            let request = Request { system, tools: &[], history, origin, max_output };
            client.ask_aside(request, draft).await
        }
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
        let timeout_ms = self.state().configuration().limits.timeout_ms;
        self.deadline = timeout_ms.map(|limit| Instant::now() + Duration::from_millis(limit));
    }

    async fn infer(
        &mut self,
        summarize: Option<&SummaryPlan>,
        max_output: Option<u64>,
    ) -> InferEnd {
        let started = Instant::now();
        let printer = self.session.printer.clone();
        let mut show = |delta| printer.delta(delta);
        let is_shown = printer.shows_deltas() && summarize.is_none();
        let mut draft = if is_shown { Draft::telling(&mut show) } else { Draft::default() };

        let control = &self.session.control;
        let state = self.session.state();
        let call = call_model(&mut self.client, state, summarize, max_output, &mut draft);
        let called = uninterrupted(control, self.deadline, control.paced(call)).await;
        let mut end = self.finish_reply(draft, called);
        end.duration_ms = started.elapsed().as_millis() as u64;

        if end.stop_reason.is_kept() {
            let asked = uninterrupted(control, self.deadline, self.client.loaded_window());
            end.context_window = asked.await.flatten();
        }
        if summarize.is_none() {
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
        let running = self.toolbox.run(call, &self.cancel_tools, Rc::new(show));
        self.running_tools.push_back(running.boxed_local());
    }

    async fn next_tool_result(&mut self) -> Option<ToolResult> {
        if self.running_tools.is_empty() {
            return None;
        }
        let next = self.running_tools.next();
        if let Some(result) = uninterrupted(&self.session.control, self.deadline, next).await {
            return result;
        }
        self.cancel_tools.cancel();
        self.running_tools.next().await
    }

    async fn wait(&mut self, delay: Duration) {
        // Up to a tenth more, by pid, keeps a fleet from returning all at once.
        let spread = delay * (std::process::id() % 100) / 1000;
        let sleep = tokio::time::sleep(delay + spread);
        uninterrupted(&self.session.control, self.deadline, sleep).await;
    }

    fn interruption(&mut self) -> Option<Ending> {
        if self.session.control.requests().cancel {
            return Some(Ending::Cancelled);
        }
        let is_out_of_time = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        is_out_of_time.then_some(Ending::Exhausted(Resource::Time))
    }

    fn asked_to_yield(&mut self) -> bool {
        self.session.control.requests().yield_turn
    }
}
