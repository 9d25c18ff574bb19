//! The real [`World`]: a model over HTTP, tools on this machine, and signals.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesOrdered;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::compaction::{SUMMARY_INSTRUCTIONS, summary_request};
use super::host::Host;
use super::session::Session;
use super::turn::World;
use crate::provider::{Client, Draft, Request, catalogue};
use crate::sys::stdio::note;
use crate::tools::Toolbox;
use crate::trace::content::calls_of;
use crate::trace::*;

pub struct Live {
    pub session: Session,
    client: Client,
    toolbox: Toolbox,
    system: String,
    tools: Vec<ToolSpec>,
    origin: Origin,
    timeout: Option<Duration>,
    deadline: Option<Instant>,
    running: FuturesOrdered<LocalBoxFuture<'static, ToolResult>>,
    cancel_tools: CancellationToken,
    warned_of_truncation: bool,
}

impl Live {
    pub fn new(
        session: Session,
        client: Client,
        toolbox: Toolbox,
        start: SessionStart,
        timeout: Option<Duration>,
    ) -> Self {
        Self {
            session,
            client,
            toolbox,
            system: start.system_text(),
            origin: Origin {
                api: start.api,
                model: start.model.clone(),
                provider: Some(start.provider.clone()),
                binding: Some(start.weight().hex()),
            },
            tools: start.tools,
            timeout,
            deadline: None,
            running: FuturesOrdered::new(),
            cancel_tools: CancellationToken::new(),
            warned_of_truncation: false,
        }
    }

    /// Some local servers cut an oversized prompt without a word.
    fn warn_of_truncation(&mut self, counted: u64) {
        let sent = self.state().history.weight().tokens();
        if sent > 2000
            && (1..sent / 3).contains(&counted)
            && !std::mem::replace(&mut self.warned_of_truncation, true)
        {
            note(format_args!(
                "agent: the server counted {counted} prompt tokens of about {sent}, and may be cutting the prompt; raise its context size or set --context-window"
            ));
        }
    }
}

/// `None` if the turn is cancelled or out of time first.
async fn uninterrupted<T>(
    host: &Host,
    deadline: Option<Instant>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let work = host.unless(|asked| asked.cancel, work);
    match deadline {
        Some(deadline) => tokio::time::timeout_at(deadline, work).await.ok()?,
        None => work.await,
    }
}

impl World for Live {
    fn state(&self) -> &State {
        self.session.state()
    }

    fn record(&mut self, kind: Kind) -> Result<()> {
        if let Kind::AgentStart(_) = kind {
            self.deadline = self.timeout.map(|timeout| Instant::now() + timeout);
        }
        self.session.record(kind)
    }

    async fn infer(
        &mut self,
        summarize: Option<&SummaryPlan>,
        max_output: Option<u64>,
    ) -> Result<InferEnd> {
        let started = Instant::now();
        let (host, printer, history) =
            (&self.session.host, &self.session.printer, &self.session.state().history);
        let mut show = |delta| printer.delta(delta);
        let mut draft = Draft::new(if printer.shows_deltas() && summarize.is_none() {
            Some(&mut show)
        } else {
            None
        });
        let request = Request {
            system: &self.system,
            tools: &self.tools,
            history,
            origin: &self.origin,
            max_output,
        };
        let call = async {
            match summarize.map(|plan| summary_request(history, plan)) {
                None => self.client.converse(request, &mut draft).await?,
                Some(history) => {
                    let request = Request {
                        system: SUMMARY_INSTRUCTIONS,
                        tools: &[],
                        history: &history,
                        ..request
                    };
                    self.client.ask_aside(request, &mut draft).await?;
                }
            }
            Ok::<_, Failure>(self.client.loaded_window().await)
        };
        let called = uninterrupted(host, self.deadline, host.paced(call)).await;

        let content = draft.take_content();
        let stop_reason = match (&called, draft.stop.unwrap_or_default()) {
            (None, _) => StopReason::Cancelled,
            (Some(Err(_)), _) => StopReason::Error,
            (_, StopReason::Stop) if calls_of(&content).next().is_some() => StopReason::ToolUse,
            (_, stop) => stop,
        };
        let listed_cents =
            draft.usage.and_then(|usage| catalogue::cost_cents(&self.client.model.tiers, usage));
        let usage = draft.usage.unwrap_or_default();
        let end = InferEnd {
            content,
            stop_reason,
            tokens: usage.total(),
            usage,
            cost_cents: draft.reported_cents.or(listed_cents).filter(|cents| cents.is_finite()),
            duration_ms: started.elapsed().as_millis() as u64,
            origin: self.origin.clone(),
            response_id: draft.response_id,
            context_window: called.clone().and_then(Result::ok).flatten(),
            error: called.and_then(Result::err),
            ..InferEnd::default()
        };
        if summarize.is_none() {
            self.warn_of_truncation(usage.prompt());
        }
        Ok(end)
    }

    fn start_tools(&mut self, calls: Vec<Call>) {
        self.cancel_tools = CancellationToken::new();
        if self.interruption().is_some() {
            self.cancel_tools.cancel();
        }
        let printer = self.session.printer.clone();
        let show = move |index, call: &Call, text: &str| {
            let (call_id, tool_name) = (Some(call.id.clone()), Some(call.name.clone()));
            printer.delta(Delta {
                kind: DeltaKind::Output,
                index,
                text: text.into(),
                call_id,
                tool_name,
            });
        };
        self.running = self.toolbox.start(calls, &self.cancel_tools, Rc::new(show)).collect();
    }

    async fn next_tool_result(&mut self) -> Result<ToolResult> {
        let result =
            match uninterrupted(&self.session.host, self.deadline, self.running.next()).await {
                Some(result) => result,
                None => {
                    self.cancel_tools.cancel();
                    self.running.next().await
                }
            };
        result.context("a tool call was lost")
    }

    async fn wait(&mut self, delay: Duration) {
        // A little spread keeps a fleet from returning all at once.
        let spread = delay.mul_f64(f64::from(std::process::id() % 100) / 1000.0);
        uninterrupted(&self.session.host, self.deadline, tokio::time::sleep(delay + spread)).await;
    }

    fn interruption(&mut self) -> Option<Ending> {
        if self.session.host.asked().cancel {
            return Some(Ending::Steered(Steer::Cancel));
        }
        self.deadline
            .filter(|deadline| *deadline <= Instant::now())
            .map(|_| Ending::Exhausted(Resource::Time))
    }

    fn asked_to_yield(&mut self) -> bool {
        self.session.host.asked().give_way
    }
}
