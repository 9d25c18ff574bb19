//! What the scripted model says. `docs/testing.md` describes the file.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::received::{Received, ReceivedMessage};
use super::rules;
use crate::trace::{Api, Usage};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    /// These answer the first requests, whatever those are.
    pub first: VecDeque<Reply>,
    /// Each is used once, in order, by requests that no rule takes.
    pub replies: VecDeque<Reply>,
    /// The first whose `when` is in the last message answers, as often as it comes.
    pub rules: Vec<Reply>,
    /// The first whose `when` is anywhere in the request answers, before anything else does.
    pub refuses: Vec<Reply>,
    /// While this file exists, every request gets a 503.
    pub down_while: Option<PathBuf>,
    /// For a request that asks for a summary.
    pub summary: Option<Reply>,
    /// For when `replies` have run out. By default the model echoes the last message.
    pub default: Option<Reply>,
    /// Refuses a request of more tokens than this, at four bytes to a token.
    pub window: Option<u64>,
    /// That refusal, in place of the usual one.
    pub overflow: Option<Reply>,
    /// What Ollama's `/api/ps` says of the model `m1`.
    pub loaded_window: Option<u64>,
    /// Reported in place of a count of the request.
    pub usage: Option<Usage>,
    /// The last message of a request that a reply which `sticks` has answered, and that reply.
    #[serde(skip)]
    stuck: Option<(ReceivedMessage, Reply)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    pub when: String,
    /// It also answers the next requests, for as long as they end with the same message.
    pub sticks: bool,
    pub thinking: Option<String>,
    /// Streamed a word at a time, `repeat` times over.
    pub text: Option<String>,
    pub repeat: Option<usize>,
    pub calls: Vec<Call>,
    pub end: End,
    pub usage: Option<Usage>,
    /// An HTTP error in place of a reply.
    pub status: Option<u16>,
    pub error: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The body to send as it is, or a file that holds it.
    pub raw: Option<String>,
    pub raw_file: Option<PathBuf>,
    /// Cuts the body into pieces of this size, with this pause before each piece.
    pub chunk_bytes: Option<usize>,
    pub pause_ms: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Call {
    pub id: Option<String>,
    pub name: String,
    /// A string is sent as it is, to script broken arguments. Elsewhere, `{request}` becomes the request's number.
    pub args: Value,
}

/// What follows a reply's content.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    #[default]
    Stop,
    Length,
    /// Silence, until the client leaves.
    Hang,
    /// Keep-alives, until the client leaves.
    Pings,
    /// The last piece again and again.
    Endless,
    /// A clean end of the body, with no closing events.
    Cut,
    /// A broken connection.
    Reset,
}

impl Reply {
    fn refusal(error: String) -> Self {
        Self {
            status: Some(400),
            error: Some(error),
            ..Self::default()
        }
    }
}

impl Script {
    pub fn answer(&mut self, api: Api, body: &Value, received: &Received) -> Reply {
        if let Some(reply) = self.first.pop_front() {
            return reply;
        }
        if self.down_while.as_ref().is_some_and(|file| file.exists()) {
            return Reply {
                status: Some(503),
                error: Some("down".into()),
                ..Reply::default()
            };
        }
        let is_anywhere = |text: &str| {
            received.messages.iter().any(|one| one.text.contains(text))
                || body.to_string().contains(text)
        };
        if let Some(refusal) = self.refuses.iter().find(|rule| is_anywhere(&rule.when)) {
            return refusal.clone();
        }
        if let Some(flaw) = received.flaw().or_else(|| rules::breach(api, body)) {
            return Reply::refusal(format!("invalid request: {flaw}"));
        }
        let tokens = received.tokens();
        if let Some(window) = self.window.filter(|window| tokens > *window) {
            let usual = format!(
                "This model's maximum context length is {window} tokens, but the request has {tokens}."
            );
            return self.overflow.clone().unwrap_or(Reply::refusal(usual));
        }
        let last = received.messages.last().map_or("", |message| &message.text);
        let always_fails = self
            .default
            .as_ref()
            .is_some_and(|reply| reply.status.is_some());
        if received.is_probe() && !always_fails {
            let usage = Some(Usage {
                input: tokens,
                output: 1,
                ..Usage::default()
            });
            return Reply {
                text: Some("OK".into()),
                usage,
                ..Reply::default()
            };
        }
        let stuck = self
            .stuck
            .take()
            .filter(|(message, _)| received.messages.last() == Some(message));
        let reply = (stuck.map(|(_, reply)| reply))
            .or_else(|| self.summary.clone().filter(|_| received.asks_for_summary()))
            .or_else(|| {
                self.rules
                    .iter()
                    .find(|rule| last.contains(&rule.when))
                    .cloned()
            })
            .or_else(|| self.replies.pop_front())
            .or_else(|| self.default.clone())
            .unwrap_or_else(|| Reply {
                text: Some(format!("echo: {}", crate::common::text::head(last, 200))),
                ..Reply::default()
            });
        if reply.sticks {
            self.stuck = received
                .messages
                .last()
                .map(|last| (last.clone(), reply.clone()));
        }
        let output = reply.text.as_ref().map_or(0, String::len) * reply.repeat.unwrap_or(1) / 4 + 1;
        let counted = Usage {
            input: tokens,
            output: output as u64,
            ..Usage::default()
        };
        Reply {
            usage: reply.usage.or(self.usage).or(Some(counted)),
            ..reply
        }
    }
}
