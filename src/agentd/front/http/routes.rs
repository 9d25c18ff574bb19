//! The routes that create agents and talk to them, and what all routes share.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::guard::refuse;
use crate::agentd::client::{answers, approval, mail, start, stop};
use crate::agentd::store::folder::{self, Folder, Refusal};
use crate::agentd::store::spec;
use crate::agentd::store::status::Status;
use crate::common::document::plain_key;
use crate::common::files;
use crate::program::{is_misuse, misuse, parse_duration};

/// By these, the senders of webhooks mark a delivery that they repeat.
const KEY_HEADERS: [&str; 3] = ["idempotency-key", "webhook-id", "x-github-delivery"];

pub struct Failed(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failed {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        let status = match self.0.downcast_ref() {
            Some(Refusal::Missing(_)) => StatusCode::NOT_FOUND,
            Some(Refusal::Conflict(_)) => StatusCode::CONFLICT,
            Some(Refusal::Down(_)) => StatusCode::SERVICE_UNAVAILABLE,
            None if is_misuse(&self.0) => StatusCode::BAD_REQUEST,
            None => StatusCode::INTERNAL_SERVER_ERROR,
        };
        refuse(status, format!("{:#}", self.0))
    }
}

pub type Reply = Result<Response, Failed>;

pub fn reply(status: StatusCode, body: impl serde::Serialize) -> Reply {
    Ok((status, Json(body)).into_response())
}

/// The body is JSON whatever its content type says, and may be left out.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    crate::common::json::parse(if body.is_empty() { b"{}" } else { body })
        .map_err(|error| misuse(anyhow!("bad JSON body: {error}")))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Since {
    since: Option<String>,
}

impl Since {
    fn add_to(&self, statuses: &mut [Status]) -> Result<()> {
        if let Some(span) = self.since.as_deref().map(duration).transpose()? {
            statuses
                .iter_mut()
                .for_each(|status| status.add_spending(span));
        }
        Ok(())
    }
}

pub fn duration(text: &str) -> Result<Duration> {
    parse_duration(text).map_err(|cause| misuse(anyhow!(cause)))
}

pub async fn list(Query(since): Query<Since>) -> Reply {
    let mut statuses = Status::list(false)?;
    since.add_to(&mut statuses)?;
    reply(StatusCode::OK, statuses)
}

/// An id over HTTP is a name, and never a path.
pub fn trace_of(id: &str) -> Result<std::path::PathBuf> {
    let trace = folder::trace_of(&Folder::named(id)?.name)?;
    ensure!(
        trace.starts_with(files::state_dir()?),
        Refusal::Missing(format!("there is no agent or run named {id}"))
    );
    Ok(trace)
}

pub async fn show(Path(id): Path<String>, Query(since): Query<Since>) -> Reply {
    trace_of(&id)?;
    let mut status = [Status::of(&id)?];
    since.add_to(&mut status)?;
    reply(StatusCode::OK, &status[0])
}

pub async fn create(body: Bytes) -> Reply {
    #[derive(Deserialize)]
    struct Create {
        name: String,
        prompt: Option<String>,
        #[serde(flatten)]
        settings: Map<String, Value>,
    }
    let Create {
        name,
        prompt,
        settings,
    } = parse(&body)?;
    let folder = Folder::named(&name)?;
    let prompt = prompt
        .map(crate::driver::frameable)
        .transpose()
        .map_err(misuse)?;
    if folder.is_alive() {
        return Err(Refusal::Conflict(format!("{name} is already running")).into());
    }
    let given_keys = settings.len();
    let settings: Map<_, _> = settings
        .into_iter()
        .map(|(key, value)| (plain_key(&key), value))
        .collect();
    if settings.len() < given_keys {
        return Err(misuse(anyhow!("a setting is given twice, in two spellings")).into());
    }
    start::start(&folder, &spec::edits_from(settings)).await?;
    let mut created = json!(Status::of_agent(&folder));
    if let Some(prompt) = prompt {
        created["n"] = mail::send(&folder, prompt, false, None).await?.into();
    }
    reply(StatusCode::CREATED, created)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Halt {
    pub now: bool,
    purge: bool,
}

pub async fn remove(Path(id): Path<String>, Query(halt): Query<Halt>) -> Reply {
    let run_id = stop::remove(&Folder::existing(&id)?, halt.now, halt.purge).await?;
    reply(StatusCode::OK, json!({"run_id": run_id}))
}

pub async fn halt(Path(id): Path<String>, body: Bytes) -> Reply {
    let folder = Folder::existing(&id)?;
    stop::stop(&folder, parse::<Halt>(&body)?.now).await?;
    reply(StatusCode::OK, Status::of_agent(&folder))
}

pub async fn send(Path(id): Path<String>, body: Bytes) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Send {
        message: String,
        #[serde(default)]
        steer: bool,
        key: Option<String>,
        #[serde(default)]
        wait: bool,
        timeout: Option<f64>,
    }
    let folder = Folder::existing(&id)?;
    let send: Send = parse(&body)?;
    let patience = send
        .timeout
        .map_or(Ok(Duration::MAX), Duration::try_from_secs_f64)
        .map_err(|error| misuse(error.into()))?;
    let n = mail::send(&folder, send.message, send.steer, send.key).await?;
    if send.wait
        && let Ok(answer) =
            tokio::time::timeout(patience, answers::wait(&folder, n, &mut drop)).await
    {
        return reply(StatusCode::OK, answer?);
    }
    reply(StatusCode::ACCEPTED, json!({"n": n}))
}

#[derive(Deserialize)]
pub struct Key {
    key: Option<String>,
}

/// The whole body is the prompt. Its sender learns nothing but the prompt's number.
pub async fn webhook(
    Path(id): Path<String>,
    Query(query): Query<Key>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply {
    let in_header = KEY_HEADERS
        .iter()
        .find_map(|name| headers.get(*name)?.to_str().ok());
    // Such a sender must not be able to shadow the keys of other senders.
    let key = query
        .key
        .as_deref()
        .or(in_header)
        .map(|key| format!("webhook:{key}"));
    let prompt =
        String::from_utf8(body.into()).map_err(|_| misuse(anyhow!("the body is not UTF-8")))?;
    let n = mail::send(&Folder::existing(&id)?, prompt, false, key).await?;
    reply(StatusCode::ACCEPTED, json!({"n": n}))
}

pub async fn cancel(Path(id): Path<String>, body: Bytes) -> Reply {
    // A misspelt `n` must not cancel the running prompt instead.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Cancel {
        n: Option<u64>,
    }
    reply(
        StatusCode::OK,
        json!({"cancelled": mail::cancel(&Folder::existing(&id)?, parse::<Cancel>(&body)?.n).await?}),
    )
}

pub async fn approve(Path(id): Path<String>, body: Bytes) -> Reply {
    decide(id, body, true).await
}

pub async fn deny(Path(id): Path<String>, body: Bytes) -> Reply {
    decide(id, body, false).await
}

async fn decide(id: String, body: Bytes, is_approved: bool) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Decide {
        call_id: Option<String>,
        #[serde(default)]
        reason: String,
    }
    let Decide { call_id, reason } = parse(&body)?;
    let call = approval::answer(
        &Folder::existing(&id)?,
        is_approved,
        reason,
        call_id.as_deref(),
    )
    .await?;
    reply(StatusCode::OK, call)
}
