//! The routes that create agents and talk to them.

use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::exchange::{Reply, duration, parse, reply, trace_of};
use crate::agentd::client::{answers, approval, mail, start, stop};
use crate::agentd::store::folder::{Folder, Refusal};
use crate::agentd::store::spec;
use crate::agentd::store::status::Status;
use crate::common::document::plain_key;
use crate::program::misuse;

/// By these, the senders of webhooks mark a delivery that they repeat.
const KEY_HEADERS: [&str; 3] = ["idempotency-key", "webhook-id", "x-github-delivery"];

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

pub async fn list(Query(since): Query<Since>) -> Reply {
    let mut statuses = Status::list(false)?;
    since.add_to(&mut statuses)?;
    reply(StatusCode::OK, statuses)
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
