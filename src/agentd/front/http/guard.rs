//! What every request passes first: its token, and the limits on its body.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use subtle::ConstantTimeEq;

use crate::agentd::store::folder::Folder;
use crate::agentd::store::token;
use crate::common::frames::{self, MAX_PROMPT};
use crate::common::text;

const BODY_PATIENCE: Duration = Duration::from_secs(120);

pub fn refuse(status: StatusCode, error: impl Into<String>) -> Response {
    (status, Json(json!({"error": error.into()}))).into_response()
}

fn are_equal(given: &str, token: &str) -> bool {
    given.as_bytes().ct_eq(token.as_bytes()).into()
}

/// Many senders of webhooks can set no header, so that token may be in the query.
fn may_use_webhook(uri: &Uri, in_header: Option<&str>) -> bool {
    let own_token = || {
        let name = uri
            .path()
            .strip_prefix("/agents/")?
            .strip_suffix("/webhook")?;
        token::read(&Folder::named(name).ok()?.send_token()).ok()
    };
    let mut pairs = uri.query().unwrap_or_default().split('&');
    let in_query = pairs.find_map(|pair| pair.strip_prefix("token="));
    let mut given = in_header.into_iter().chain(in_query);
    own_token().is_some_and(|own| given.any(|given| are_equal(given, &own)))
}

/// What rules a request out before its body is read.
fn objection(request: &Request, token: &str) -> Option<Response> {
    let header = |name: &str| request.headers().get(name)?.to_str().ok();
    let is_webhook = request.uri().path().ends_with("/webhook");
    let given = header("authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let given = given.map(|(_, given)| given.trim());
    if !given.is_some_and(|given| are_equal(given, token)) && !may_use_webhook(request.uri(), given)
    {
        let advice = if is_webhook {
            "add ?token=TOKEN, with the token that `agentd token NAME` prints"
        } else {
            "send the header Authorization: Bearer TOKEN, with the token from the state folder"
        };
        let refusal = refuse(StatusCode::UNAUTHORIZED, advice);
        return Some(([("www-authenticate", "Bearer")], refusal).into_response());
    }
    // `POST /gc?dry_run=true` must not be taken for the real thing.
    let has_query = request.uri().query().is_some_and(|query| !query.is_empty());
    if request.method() == Method::POST && has_query && !is_webhook {
        let advice = "this route takes its options in the JSON body, and none in the query";
        return Some(refuse(StatusCode::BAD_REQUEST, advice));
    }
    let length: usize = header("content-length")?.parse().ok()?;
    (length > MAX_PROMPT)
        .then(|| refuse(StatusCode::PAYLOAD_TOO_LARGE, frames::too_long("the body")))
}

/// Stands before every route, and turns the framework's own errors into JSON too.
pub async fn guard(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    if let Some(refusal) = objection(&request, &token) {
        return refusal;
    }
    let (head, body) = request.into_parts();
    let body = match tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(body, MAX_PROMPT))
        .await
    {
        Ok(Ok(body)) => body,
        Ok(Err(_)) => return refuse(StatusCode::PAYLOAD_TOO_LARGE, frames::too_long("the body")),
        Err(_) => {
            return refuse(
                StatusCode::REQUEST_TIMEOUT,
                "the body took too long to arrive",
            );
        }
    };
    let response = next.run(Request::from_parts(head, body.into())).await;
    let status = response.status();
    if status.is_success()
        || response
            .headers()
            .get("content-type")
            .is_some_and(|name| name == "application/json")
    {
        return response;
    }
    let said = axum::body::to_bytes(response.into_body(), 4096)
        .await
        .unwrap_or_default();
    refuse(
        status,
        if said.is_empty() {
            status.to_string()
        } else {
            text::decode(said.into())
        },
    )
}
