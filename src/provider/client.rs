//! One model call: encode the request, post it, and read the reply or the refusal.

use anyhow::{Context, Result};
use bytes::Bytes;
use reqwest::header::HeaderMap;
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout_at};

use super::decode::{self, Draft};
use super::encode::{self, Encoder, Request};
use super::key::insert;
use super::model::Model;
use super::presets::Dialect;
use super::stream::MAX_REPLY;
use super::{failure, ollama, stream};
use crate::common::text;
use crate::sys::http;
use crate::trace::{Api, Extra, Failure, FailureKind};

const MAX_ERROR_BODY: usize = 64 << 10;

pub struct Client {
    model: Model,
    http: reqwest::Client,
    url: reqwest::Url,
    /// Holds the conversation as it was last sent.
    encoder: Encoder,
    /// Whether the key has been renewed since a server last answered.
    has_new_key: bool,
}

/// A request that is ready to go.
pub struct Encoded {
    body: Vec<Bytes>,
    cache_key: Option<String>,
}

impl Client {
    pub fn new(model: Model) -> Result<Self> {
        let http = http::client(&model.base_url, model.timeouts.connect)?;
        Ok(Self {
            url: url_of(&model)?,
            model,
            http,
            encoder: Encoder::default(),
            has_new_key: false,
        })
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// For the next reply in the session's one conversation.
    pub fn encode_conversation(&mut self, request: Request) -> Encoded {
        Encoded {
            body: self.encoder.encode(&self.model, request),
            cache_key: request.cache_key(),
        }
    }

    /// For a request that is no part of that conversation.
    pub fn encode_aside(&self, request: Request) -> Encoded {
        let body = Encoder::default().encode(&self.model, request);
        Encoded {
            body,
            cache_key: request.cache_key(),
        }
    }

    pub fn extras_of(&self, request: Request) -> Vec<Extra> {
        encode::extras_of(&self.model, request)
    }

    /// The window with which the server has loaded the model, if it tells.
    pub async fn loaded_window(&self) -> Option<u64> {
        match self.model.dialect {
            Dialect::Ollama => ollama::loaded_window(&self.http, &self.model).await,
            _ => None,
        }
    }

    /// Returns the key if it is a new one.
    pub async fn renew_key(&mut self) -> Result<Option<String>, Failure> {
        let Some(key) = &mut self.model.key else {
            return Ok(None);
        };
        let renewed = key.renew().await.map_err(|error| Failure {
            kind: FailureKind::Access,
            message: format!(
                "the api_key_command of {} failed: {error:#}",
                self.model.name
            ),
            ..Failure::default()
        })?;
        self.has_new_key = renewed.is_some();
        Ok(renewed)
    }

    /// Makes the request, and reads its reply into the draft.
    pub async fn call(&mut self, request: Encoded, draft: &mut Draft<'_>) -> Result<(), Failure> {
        let patience = self.model.timeouts.first_content;
        let deadline = Instant::now() + patience;
        let stalled = |_| failure::stalled(patience);
        let response = timeout_at(deadline, self.post(request))
            .await
            .map_err(stalled)??;
        if response.status().is_success() && may_be_stream(&response) {
            return stream::read(response, &self.model, deadline, draft).await;
        }
        let read = timeout_at(deadline, self.read_whole(response, draft))
            .await
            .map_err(stalled)?;
        read.map_err(|failure| self.after_refusal(failure))
    }

    async fn post(&self, request: Encoded) -> Result<reqwest::Response, Failure> {
        let headers = self
            .headers(request.cache_key)
            .map_err(failure::transport)?;
        let length: usize = request.body.iter().map(Bytes::len).sum();
        let parts = futures_util::stream::iter(request.body.into_iter().map(anyhow::Ok));
        let sending = self
            .http
            .post(self.url.clone())
            .headers(headers)
            .header("content-length", length)
            .body(reqwest::Body::wrap_stream(parts))
            .send();
        sending.await.map_err(failure::transport)
    }

    fn headers(&self, cache_key: Option<String>) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        insert(&mut headers, "content-type", "application/json")?;
        if self.model.api == Api::Messages {
            insert(&mut headers, "anthropic-version", "2023-06-01")?;
        }
        if self.model.dialect == Dialect::Codex {
            insert(&mut headers, "originator", env!("CARGO_PKG_NAME"))?;
            insert(&mut headers, "openai-beta", "responses=experimental")?;
            insert(&mut headers, "accept", "text/event-stream")?;
        }
        if let Some((name, cache_key)) = affinity_header(self.model.dialect).zip(cache_key) {
            insert(&mut headers, name, &cache_key)?;
        }
        if let Some(key) = &self.model.key {
            key.add_to(&mut headers, self.model.dialect)?;
        }
        headers.extend(self.model.headers.clone());
        Ok(headers)
    }

    /// A refusal, or the answer of a server that does not stream.
    async fn read_whole(
        &self,
        mut response: reqwest::Response,
        draft: &mut Draft<'_>,
    ) -> Result<(), Failure> {
        let status = response.status();
        let most_bytes = if status.is_success() {
            MAX_REPLY
        } else {
            MAX_ERROR_BODY
        };
        let mut body = Vec::new();
        while body.len() < most_bytes
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let body = text::decode(body);
        if status.is_success()
            && let Some(read) = decode::read_whole(self.model.api, self.model.dialect, &body, draft)
        {
            return read;
        }
        let is_cut =
            || serde_json::from_str::<IgnoredAny>(&body).is_err_and(|error| error.is_eof());
        // The model's own words must not be taken for those of an error.
        if status.is_success() && body.starts_with('{') && is_cut() {
            return Err(failure::transient("the body ended before the reply did"));
        }
        let mut failure = failure::from_response(Some(status.as_u16()), response.headers(), &body);
        if status == reqwest::StatusCode::NOT_FOUND && !body.contains("model") {
            // The usual cause is a base URL that lacks its version.
            failure.message += &format!(" (for {})", response.url().path());
        }
        if status.is_success() {
            failure.message = format!(
                "the server did not answer with a reply: {}",
                failure.message
            );
        }
        Err(failure)
    }

    /// A key that has been in use for a while may just have expired.
    fn after_refusal(&mut self, failure: Failure) -> Failure {
        let is_about_key = matches!(failure.status, Some(401 | 403));
        let can_renew = is_about_key && self.model.key.as_mut().is_some_and(|key| key.expire());
        if can_renew && !self.has_new_key {
            return Failure {
                kind: FailureKind::Transient,
                retry_after_ms: Some(0),
                ..failure
            };
        }
        failure
    }
}

fn url_of(model: &Model) -> Result<reqwest::Url> {
    let (base, query) = model.base_url.split_once('?').unzip();
    let base = base.unwrap_or(&model.base_url).trim_end_matches('/');
    let query = query.map(|query| format!("?{query}")).unwrap_or_default();
    let url = format!("{base}/{}{query}", encode::path(model));
    url.parse().context("the base URL")
}

/// The header by which requests that begin alike reach the machine that has them cached.
fn affinity_header(dialect: Dialect) -> Option<&'static str> {
    match dialect {
        Dialect::Codex => Some("session-id"),
        Dialect::OpenRouter => Some("x-session-id"),
        Dialect::Xai => Some("x-grok-conv-id"),
        _ => None,
    }
}

/// Servers label a stream in many ways, so only what is plainly something else is ruled out.
fn may_be_stream(response: &reqwest::Response) -> bool {
    let header = response.headers().get("content-type");
    let content_type = header
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    !content_type.contains("json") && !content_type.contains("html")
}
