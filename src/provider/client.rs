//! One streamed model call. It succeeds only if the stream itself says that the reply is whole.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::Value;
use sse_stream::SseByteStream;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::draft::Draft;
use super::model::Model;
use super::presets::Dialect;
use super::request::{Encoder, Request, Wire};
use super::{chat, failure, http, messages, responses};
use crate::trace::{Api, Failure, FailureKind};

/// The limit on one event of a stream, and on a whole reply.
const MAX_REPLY: usize = 32 << 20;
const BATCH: Duration = Duration::from_millis(2);
const MAX_ERROR_BODY: usize = 64 << 10;
/// How long to wait for the body's end after its last event, in order to keep the connection.
const LINGER: Duration = Duration::from_millis(50);

pub fn wire(api: Api) -> &'static dyn Wire {
    match api {
        Api::Messages => &messages::Messages,
        Api::Responses => &responses::Responses,
        Api::Chat | Api::Other => &chat::Chat,
    }
}

pub struct Client {
    pub model: Model,
    wire: &'static dyn Wire,
    http: reqwest::Client,
    encoder: Encoder,
}

impl Client {
    pub fn new(mut model: Model) -> anyhow::Result<Self> {
        if model.api == Api::Messages {
            model.max_output.get_or_insert(messages::DEFAULT_MAX_OUTPUT);
        }
        let http = http::client(&model.base_url, model.connect_timeout)?;
        Ok(Self { wire: wire(model.api), model, http, encoder: Encoder::default() })
    }

    /// Asks for the next reply in the session's one conversation.
    pub async fn converse(
        &mut self,
        request: Request<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<(), Failure> {
        let body = self.encoder.encode(self.wire, &self.model, request);
        self.post(body, draft).await.map_err(|failure| {
            let blames_image = failure.kind == FailureKind::Rejected
                && failure.message.to_lowercase().contains("image");
            if !blames_image || !request.history.has_images() {
                return failure;
            }
            // Left in, that image would fail every later request too.
            Failure {
                drops_images: true,
                ..failure::transient(format!(
                    "{}; going on without the images so far",
                    failure.message
                ))
            }
        })
    }

    /// Makes a request that is no part of that conversation.
    pub async fn ask_aside(
        &self,
        request: Request<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<(), Failure> {
        self.post(Encoder::default().encode(self.wire, &self.model, request), draft).await
    }

    async fn post(&self, body: Bytes, draft: &mut Draft<'_>) -> Result<(), Failure> {
        let deadline = Instant::now() + self.model.first_content_timeout;
        let url = format!("{}/{}", self.model.base_url, self.wire.path());
        let sent = self.http.post(url).headers(self.model.headers.clone()).body(body).send();
        let response = timeout_at(deadline, sent)
            .await
            .map_err(|_| self.stalled(draft))?
            .map_err(failure::transport)?;
        let content_type =
            response.headers().get("content-type").and_then(|value| value.to_str().ok());
        let is_stream =
            !content_type.is_some_and(|name| name.contains("json") || name.contains("html"));
        if !response.status().is_success() || !is_stream {
            return Err(timeout_at(deadline, refusal(response))
                .await
                .unwrap_or_else(|_| self.stalled(draft)));
        }
        self.read_stream(response, deadline, draft).await
    }

    async fn read_stream(
        &self,
        response: reqwest::Response,
        deadline: Instant,
        draft: &mut Draft<'_>,
    ) -> Result<(), Failure> {
        let too_large = |what: &str| {
            failure::rejected(format!("{what} is over the limit of {} MiB", MAX_REPLY >> 20))
        };
        // The parser has no limit of its own, so count what goes in since its last event.
        let unparsed = Cell::new(0);
        let bytes = response.bytes_stream().map_err(std::io::Error::other).and_then(|chunk| {
            unparsed.set(unparsed.get() + chunk.len());
            std::future::ready(if unparsed.get() > MAX_REPLY {
                Err(std::io::ErrorKind::FileTooLarge.into())
            } else {
                Ok(chunk)
            })
        });
        let mut events = pin!(SseByteStream::new(bytes));
        // The clock is consulted once for each batch of content, and not for each event.
        let (mut alarm, mut noted, mut in_batch) = (pin!(sleep_until(deadline)), 0, false);
        while !draft.closed {
            let event = tokio::select! {
                biased;
                event = events.next() => Some(event),
                () = &mut alarm => None,
            };
            let broken = match event {
                Some(Some(Ok(event))) => {
                    unparsed.set(0);
                    match (event.event.as_deref(), event.data.as_deref().unwrap_or_default().trim())
                    {
                        (Some("error"), data) => return Err(failure::in_stream(data)),
                        (_, "") => {}
                        (_, data) => self.wire.read(self.model.dialect, data, draft)?,
                    }
                    if draft.size > MAX_REPLY {
                        return Err(too_large("the reply"));
                    } else if draft.size > noted && !std::mem::replace(&mut in_batch, true) {
                        alarm.as_mut().reset(Instant::now() + BATCH);
                    }
                    continue;
                }
                None if std::mem::take(&mut in_batch) => {
                    draft.tell_listener();
                    noted = draft.size;
                    alarm.as_mut().reset(Instant::now() + self.patience(draft));
                    continue;
                }
                None => self.stalled(draft),
                Some(Some(Err(_))) if unparsed.get() > MAX_REPLY => {
                    too_large("an event in the stream")
                }
                Some(Some(Err(error))) => {
                    failure::transport(anyhow::Error::new(error).context("the stream broke"))
                }
                Some(None) => failure::transient("the stream ended before the reply did"),
            };
            // Only usage and the closing event follow the stop reason.
            return draft.stop.map(drop).ok_or(broken);
        }
        let _ = timeout(LINGER, events.try_for_each(|_| std::future::ready(Ok(())))).await;
        draft
            .stop
            .map(drop)
            .ok_or_else(|| failure::transient("the stream ended before the reply did"))
    }

    /// A model may open a block and then think in silence, so only real content shortens the wait.
    fn patience(&self, draft: &Draft) -> Duration {
        if draft.has_content { self.model.stall_timeout } else { self.model.first_content_timeout }
    }

    fn stalled(&self, draft: &Draft) -> Failure {
        failure::transient(format!("the stream stalled: no content for {:?}", self.patience(draft)))
    }

    /// Ollama cuts a prompt to the size that it loaded the model with, and says nothing.
    pub async fn loaded_window(&self) -> Option<u64> {
        if self.model.dialect != Dialect::Ollama {
            return None;
        }
        let url = format!("{}/api/ps", self.model.base_url.trim_end_matches("/v1"));
        let body = self
            .http
            .get(url)
            .timeout(Duration::from_secs(2))
            .send()
            .await
            .ok()?
            .bytes()
            .await
            .ok()?;
        let loaded: Value = serde_json::from_slice(&body).ok()?;
        let is_ours = |entry: &&Value| {
            entry["name"] == self.model.id || entry["name"] == format!("{}:latest", self.model.id)
        };
        loaded["models"].as_array()?.iter().find(is_ours)?["context_length"].as_u64()
    }
}

async fn refusal(mut response: reqwest::Response) -> Failure {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BODY
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    let mut failure = failure::from_response(
        Some(response.status().as_u16()),
        response.headers(),
        &crate::common::text::decode(body),
    );
    if response.status().is_success() {
        failure.message = format!("the server did not answer with a stream: {}", failure.message);
    }
    failure
}
