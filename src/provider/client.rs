//! One model call: encode the request, post it, and read the reply or the refusal.

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::decode::Draft;
use super::encode::{self, Encoder, Request};
use super::model::Model;
use super::presets::Dialect;
use super::{failure, http, ollama, stream};
use crate::common::text;
use crate::trace::Failure;

const MAX_ERROR_BODY: usize = 64 << 10;

pub struct Client {
    model: Model,
    http: reqwest::Client,
    /// Holds the conversation as it was last sent.
    encoder: Encoder,
}

/// A response whose body is still to be read.
pub struct Answer {
    response: reqwest::Response,
    first_content_by: Instant,
}

impl Client {
    pub fn new(model: Model) -> anyhow::Result<Self> {
        let http = http::client(&model.base_url, model.timeouts.connect)?;
        Ok(Self { model, http, encoder: Encoder::default() })
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// For the next reply in the session's one conversation.
    pub fn encode_conversation(&mut self, request: Request) -> Bytes {
        self.encoder.encode(&self.model, request)
    }

    /// For a request that is no part of that conversation.
    pub fn encode_aside(&self, request: Request) -> Bytes {
        Encoder::default().encode(&self.model, request)
    }

    /// The window with which the server has loaded the model, if it tells.
    pub async fn loaded_window(&self) -> Option<u64> {
        match self.model.dialect {
            Dialect::Ollama => ollama::loaded_window(&self.http, &self.model).await,
            _ => None,
        }
    }

    /// Returns once the server has begun to answer.
    pub async fn send(&self, body: Bytes) -> Result<Answer, Failure> {
        let patience = self.model.timeouts.first_content;
        let deadline = Instant::now() + patience;
        let url = format!("{}/{}", self.model.base_url, encode::path(self.model.api));
        let request = self.http.post(url).headers(self.model.headers.clone()).body(body);

        let answer = async {
            let response = request.send().await.map_err(failure::transport)?;
            if response.status().is_success() && may_be_stream(&response) {
                Ok(response)
            } else {
                Err(read_refusal(response).await)
            }
        };
        let response =
            timeout_at(deadline, answer).await.map_err(|_| failure::stalled(patience))??;
        Ok(Answer { response, first_content_by: deadline })
    }

    pub async fn read(&self, answer: Answer, draft: &mut Draft<'_>) -> Result<(), Failure> {
        stream::read(answer.response, &self.model, answer.first_content_by, draft).await
    }
}

/// Servers label a stream in many ways, so only what is plainly something else is ruled out.
fn may_be_stream(response: &reqwest::Response) -> bool {
    let header = response.headers().get("content-type");
    let content_type = header.and_then(|value| value.to_str().ok()).unwrap_or_default();
    !content_type.contains("json") && !content_type.contains("html")
}

async fn read_refusal(mut response: reqwest::Response) -> Failure {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BODY
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    let status = response.status();
    let mut failure =
        failure::from_response(Some(status.as_u16()), response.headers(), &text::decode(body));
    if status.is_success() {
        failure.message = format!("the server did not answer with a stream: {}", failure.message);
    }
    failure
}
