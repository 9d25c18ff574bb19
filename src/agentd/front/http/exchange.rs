//! What all routes share: how a request is read, and how a reply or an error is sent.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;

use super::guard::refuse;
use crate::agentd::store::folder::{self, Folder, Refusal};
use crate::common::files;
use crate::program::{is_misuse, misuse, parse_duration};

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

pub fn duration(text: &str) -> Result<Duration> {
    parse_duration(text).map_err(|cause| misuse(anyhow!(cause)))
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
