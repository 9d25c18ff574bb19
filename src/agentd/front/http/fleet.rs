//! The routes with which an operator looks after agents.

use std::path::PathBuf;

use anyhow::anyhow;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::exchange::{Reply, parse, reply, trace_of};
use super::routes::Halt;
use crate::agentd::client::gc::parse_age;
use crate::agentd::client::{self, changes, mail};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::ledger;
use crate::agentd::store::status::Status;
use crate::common::document;
use crate::program::misuse;
use crate::sys::thread::off_thread;

const DESCRIPTION: &str = include_str!("../../../../docs/openapi.yaml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Which {
    n: Option<u64>,
}

pub async fn start(Path(id): Path<String>) -> Reply {
    let folder = Folder::existing(&id)?;
    client::start::start(&folder, &[]).await?;
    reply(StatusCode::OK, Status::of_agent(&folder))
}

pub async fn restart(Path(id): Path<String>, body: Bytes) -> Reply {
    let folder = Folder::existing(&id)?;
    client::start::restart(&folder, parse::<Halt>(&body)?.now).await?;
    reply(StatusCode::OK, Status::of_agent(&folder))
}

pub async fn queue(Path(id): Path<String>) -> Reply {
    reply(StatusCode::OK, ledger::list(&Folder::existing(&id)?)?)
}

pub async fn retry(Path(id): Path<String>, body: Bytes) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Retry {
        n: u64,
    }
    let n = mail::retry(&Folder::existing(&id)?, parse::<Retry>(&body)?.n).await?;
    reply(StatusCode::ACCEPTED, json!({"n": n}))
}

pub async fn diff(Path(id): Path<String>, Query(which): Query<Which>) -> Reply {
    let folder = Folder::existing(&id)?;
    reply(
        StatusCode::OK,
        off_thread(move || changes::diff(&folder, which.n)).await??,
    )
}

pub async fn undo(Path(id): Path<String>, body: Bytes) -> Reply {
    let undone = changes::undo(&Folder::existing(&id)?, parse::<Which>(&body)?.n).await?;
    reply(StatusCode::OK, undone)
}

pub async fn fork(Path(id): Path<String>, body: Bytes) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Fork {
        name: String,
        at: Option<u64>,
        folder: Option<PathBuf>,
    }
    trace_of(&id)?;
    let fork: Fork = parse(&body)?;
    let new = Folder::named(&fork.name)?;
    let target = new.clone();
    off_thread(move || client::fork::fork(&id, &target, fork.at, fork.folder.as_deref())).await??;
    reply(StatusCode::CREATED, Status::of_agent(&new))
}

pub async fn gc(body: Bytes) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Gc {
        older_than: String,
        #[serde(default)]
        dry_run: bool,
    }
    let gc: Gc = parse(&body)?;
    let age = parse_age(&gc.older_than).map_err(|cause| misuse(anyhow!(cause)))?;
    reply(
        StatusCode::OK,
        off_thread(move || client::gc::collect(age, gc.dry_run)).await??,
    )
}

pub async fn description() -> Reply {
    reply(
        StatusCode::OK,
        document::parse_yaml::<Value>(DESCRIPTION, "openapi.yaml")?,
    )
}
