//! One attempt at a model call: from its purpose and the state to its `infer_end`.

use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;

use super::interrupts::Interrupts;
use super::request::{self, Content};
use super::session::Session;
use crate::provider::catalogue::Tier;
use crate::provider::{Client, Draft, Model, Request, failure};
use crate::sys::stdio::note;
use crate::trace::content::calls_of;
use crate::trace::*;

/// Below this size, a server's count of the prompt says little.
const FEWEST_TELLING_TOKENS: u64 = 2000;

pub struct Caller {
    client: Client,
    has_warned_of_truncation: bool,
}

impl Caller {
    pub fn new(model: Model) -> Result<Self> {
        Ok(Self {
            client: Client::new(model)?,
            has_warned_of_truncation: false,
        })
    }

    /// The key, if it is a new one. `None` if a signal comes first.
    pub async fn renew_key(
        &mut self,
        session: &Session,
        interrupts: &Interrupts,
    ) -> Option<Result<Option<String>, Failure>> {
        interrupts
            .unless_signalled(&session.control, session.state(), self.client.renew_key())
            .await
    }

    /// Those that the next request for a reply has.
    pub fn extras(&self, state: &State) -> Vec<Extra> {
        let purpose = Purpose::default();
        let content = request::content(state, &purpose);
        let system = content.configuration.system_text();
        let omits = omits(state, self.client.model(), &purpose);
        self.client
            .extras_of(self.request(state, &purpose, &content, &system, &omits))
    }

    pub async fn call(
        &mut self,
        session: &Session,
        interrupts: &Interrupts,
        purpose: &Purpose,
    ) -> InferEnd {
        let started = Instant::now();
        let state = session.state();
        let mut show = |delta| session.printer.delta(delta);
        let is_shown = purpose.is_for_reply() && session.printer.shows_deltas();
        let mut draft = if is_shown {
            Draft::telling(&mut show)
        } else {
            Draft::default()
        };

        let content = request::content(state, purpose);
        let system = content.configuration.system_text();
        let omits = omits(state, self.client.model(), purpose);
        let request = self.request(state, purpose, &content, &system, &omits);
        let encoded = if *purpose == Purpose::default() {
            self.client.encode_conversation(request)
        } else {
            self.client.encode_aside(request)
        };
        let has_content = draft.has_content.clone();
        let calling = session.control.paced(self.client.call(encoded, &mut draft));
        let called = interrupts
            .during_model_call(&session.control, state, &has_content, calling)
            .await;

        let mut end = ending(session, called);
        end.origin.effort = request.effort_in_messages(self.client.model());
        self.add_reply(&mut end, draft, !omits.contains(&Extra::LongCache));
        end.duration_ms = started.elapsed().as_millis() as u64;
        if end.stop_reason.is_kept() {
            let asking = self.client.loaded_window();
            end.context_window = interrupts
                .unless_signalled(&session.control, state, asking)
                .await
                .flatten();
        }
        if end.stop_reason.is_kept() && !purpose.without.is_empty() {
            note(
                "agent: the provider refused a part of the history, which is left out from now on; the trace says which",
            );
        }
        if *purpose == Purpose::default() {
            self.warn_of_truncation(state, end.usage.prompt());
        }
        end
    }

    fn request<'a>(
        &self,
        state: &'a State,
        purpose: &Purpose,
        content: &'a Content,
        system: &'a str,
        omits: &'a [Extra],
    ) -> Request<'a> {
        let model = self.client.model();
        // Another level would void the cache, so a request that can use it keeps the usual one.
        let is_from_transcript = purpose.summarize.is_some() && !purpose.extends_conversation();
        Request {
            system,
            tools: &content.configuration.tools,
            history: &content.history,
            origin: state.origin(),
            max_output: content.max_output,
            thinking: if is_from_transcript {
                model.modest_thinking()
            } else {
                model.thinking
            },
            omits,
        }
    }

    fn add_reply(&self, end: &mut InferEnd, mut draft: Draft, asks_long_cache: bool) {
        end.content = draft.take_content();
        if end.stop_reason.is_kept() {
            let has_calls = calls_of(&end.content).next().is_some();
            end.stop_reason = match draft.stop.unwrap_or_default() {
                StopReason::Stop if has_calls => StopReason::ToolUse,
                stop => stop,
            };
        }
        let model = self.client.model();
        let has_long_cache = asks_long_cache && model.takes_cache_markers();
        let listed_cents = draft.usage.and_then(|usage| {
            let tier = Tier::for_prompt(&model.tiers, usage.prompt())?;
            Some(
                if has_long_cache {
                    tier.with_long_cache()
                } else {
                    tier
                }
                .cents(usage),
            )
        });
        end.cost_cents = draft
            .reported_cents
            .or(listed_cents)
            .filter(|cents| cents.is_finite());
        end.usage = draft.usage.unwrap_or_default();
        end.tokens = end.usage.total();
        end.response_id = draft.response_id;
        end.stop_details = draft.stop_details;
        end.reported = Reported {
            has_cost: draft.reported_cents.is_some(),
            ..draft.reported
        };
    }

    /// Some local servers cut an oversized prompt without a word.
    fn warn_of_truncation(&mut self, state: &State, counted: u64) {
        let sent = state.history.measure().tokens();
        let is_far_too_low = sent > FEWEST_TELLING_TOKENS && counted > 0 && counted < sent / 3;
        if is_far_too_low && !self.has_warned_of_truncation {
            self.has_warned_of_truncation = true;
            note(format_args!(
                "agent: the server counted {counted} prompt tokens of about {sent}, and may be \
                 cutting the prompt; raise its context size or set --context-window"
            ));
        }
    }
}

/// The event, but for the reply. `called` is `None` if the call was interrupted.
pub fn ending(session: &Session, called: Option<Result<(), Failure>>) -> InferEnd {
    let stop_reason = match called {
        None => StopReason::Cancelled,
        Some(Err(_)) => StopReason::Error,
        Some(Ok(())) => StopReason::Stop,
    };
    let error = called
        .and_then(Result::err)
        .map(|error| failure::for_record(error, session.secrets()));
    InferEnd {
        stop_reason,
        error,
        origin: session.state().origin().clone(),
        ..InferEnd::default()
    }
}

/// What the server refuses, what is on trial, and a cache that would not pay.
fn omits(state: &State, model: &Model, purpose: &Purpose) -> Vec<Extra> {
    let mut omits = [&*model.omits, &state.learned_here().omits, &purpose.omits].concat();
    if !purpose.extends_conversation() {
        omits.push(Extra::CacheMarkers);
    }
    if !state
        .cadence
        .favours_long_cache(Timestamp::now(), state.context_tokens())
    {
        omits.push(Extra::LongCache);
    }
    omits
}
