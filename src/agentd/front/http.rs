//! `agentd daemon`: the same client code behind HTTP. It holds no state, so it may restart at will.

use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::Listener;
use axum::{Json, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

use crate::agentd::client::{answers, approval, mail, start, stop};
use crate::agentd::store::folder::{self, Folder, Refusal};
use crate::agentd::store::spec;
use crate::agentd::store::status::Status;
use crate::common::document::plain_key;
use crate::common::frames::{self, MAX_PROMPT};
use crate::common::jsonl::Forward;
use crate::common::{files, text};
use crate::program::{is_misuse, misuse};
use crate::sys::watch::Watch;
use crate::trace::read;

const HEADER_PATIENCE: Duration = Duration::from_secs(10);
const BODY_PATIENCE: Duration = Duration::from_secs(120);

pub async fn serve(address: IpAddr, port: u16) -> Result<()> {
    let token_file = files::state_dir()?.join("token");
    let token: Arc<str> = token(&token_file).map_err(misuse)?.into();
    let app = Router::new()
        .route("/agents", get(list).post(create))
        .route("/agents/{id}", get(show).delete(remove))
        .route("/agents/{id}/send", post(send))
        .route("/agents/{id}/cancel", post(cancel))
        .route(
            "/agents/{id}/approve",
            post(|id, body| decide(id, body, true)),
        )
        .route(
            "/agents/{id}/deny",
            post(|id, body| decide(id, body, false)),
        )
        .route("/agents/{id}/stop", post(halt))
        .route("/agents/{id}/events", get(events))
        .layer(DefaultBodyLimit::max(MAX_PROMPT))
        .layer(middleware::from_fn_with_state(token, guard));
    let listener = TcpListener::bind((address, port))
        .await
        .with_context(|| format!("cannot listen on port {port}"))?;
    writeln!(std::io::stdout(), "http://{}", listener.local_addr()?)?;
    crate::sys::stdio::note(format_args!(
        "agentd: the bearer token is in {}",
        token_file.display()
    ));
    serve_connections(listener, app).await
}

/// As `axum::serve`, which has no limit on how long a connection may stay silent.
async fn serve_connections(mut listener: TcpListener, app: Router) -> ! {
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        let _ = stream.set_nodelay(true);
        let connection = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_PATIENCE)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(app.clone()));
        tokio::spawn(connection);
    }
}

fn token(path: &std::path::Path) -> Result<String> {
    if !path.exists() {
        files::create_private_dir(files::parent(path))?;
        files::save(path, format!("{}\n", files::random_hex(64)).as_bytes())?;
    }
    ensure!(
        path.metadata()?.permissions().mode() & 0o077 == 0,
        "others can read {0}; run chmod 600 {0}",
        path.display()
    );
    let token = text::read_authored(path)?.trim().to_owned();
    ensure!(
        token.len() >= 16,
        "the token in {} is too short; delete the file to get a new one",
        path.display()
    );
    Ok(token)
}

fn refuse(status: StatusCode, error: impl Into<String>) -> Response {
    (status, Json(json!({"error": error.into()}))).into_response()
}

/// What rules a request out before its body is read.
fn objection(headers: &HeaderMap, token: &str) -> Option<Response> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let given = header("authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if !given.is_some_and(|(_, given)| given.trim().as_bytes().ct_eq(token.as_bytes()).into()) {
        let refusal = refuse(
            StatusCode::UNAUTHORIZED,
            "send the header Authorization: Bearer TOKEN, with the token from the state folder",
        );
        return Some(([("www-authenticate", "Bearer")], refusal).into_response());
    }
    let length: usize = header("content-length")?.parse().ok()?;
    (length > MAX_PROMPT)
        .then(|| refuse(StatusCode::PAYLOAD_TOO_LARGE, frames::too_long("the body")))
}

/// Stands before every route, and turns the framework's own errors into JSON too.
async fn guard(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    if let Some(refusal) = objection(request.headers(), &token) {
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

struct Failed(anyhow::Error);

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

type Reply = Result<Response, Failed>;

fn reply(status: StatusCode, body: impl serde::Serialize) -> Reply {
    Ok((status, Json(body)).into_response())
}

/// The body is JSON whatever its content type says, and may be left out.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    crate::common::json::parse(if body.is_empty() { b"{}" } else { body })
        .map_err(|error| misuse(anyhow!("bad JSON body: {error}")))
}

async fn list() -> Reply {
    reply(StatusCode::OK, Status::list(false)?)
}

/// An id over HTTP is a name, and never a path.
fn trace_of(id: &str) -> Result<std::path::PathBuf> {
    let trace = folder::trace_of(&Folder::named(id)?.name)?;
    ensure!(
        trace.starts_with(files::state_dir()?),
        Refusal::Missing(format!("there is no agent or run named {id}"))
    );
    Ok(trace)
}

async fn show(Path(id): Path<String>) -> Reply {
    trace_of(&id)?;
    reply(StatusCode::OK, Status::of(&id)?)
}

async fn create(body: Bytes) -> Reply {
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
struct Halt {
    now: bool,
    purge: bool,
}

async fn remove(Path(id): Path<String>, Query(halt): Query<Halt>) -> Reply {
    let run_id = stop::remove(&Folder::existing(&id)?, halt.now, halt.purge).await?;
    reply(StatusCode::OK, json!({"run_id": run_id}))
}

async fn halt(Path(id): Path<String>, body: Bytes) -> Reply {
    let folder = Folder::existing(&id)?;
    stop::stop(&folder, parse::<Halt>(&body)?.now).await?;
    reply(StatusCode::OK, Status::of_agent(&folder))
}

async fn send(Path(id): Path<String>, body: Bytes) -> Reply {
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

async fn cancel(Path(id): Path<String>, body: Bytes) -> Reply {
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

async fn decide(Path(id): Path<String>, body: Bytes, is_approved: bool) -> Reply {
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

#[derive(Deserialize)]
struct Resume {
    after: Option<u64>,
}

async fn events(Path(id): Path<String>, Query(resume): Query<Resume>, headers: HeaderMap) -> Reply {
    let trace = trace_of(&id)?;
    let last_seen = headers
        .get("last-event-id")
        .and_then(|value| value.to_str().ok()?.parse().ok());
    let watch = Watch::new([files::parent(&trace)])?;
    let lines = Forward::open(
        &trace,
        read::offset_after(&trace, last_seen.or(resume.after).unwrap_or(0))?,
    )?;
    let stream = futures_util::stream::try_unfold((lines, watch), async |(mut lines, watch)| {
        loop {
            if let Some(line) = lines.next_line()? {
                let event = sse::Event::default()
                    .id(read::seq_of(&line)?.to_string())
                    .data(String::from_utf8_lossy(line.bytes));
                return anyhow::Ok(Some((event, (lines, watch))));
            }
            if lines.is_detached() {
                return Ok(None);
            }
            watch.changed().await?;
        }
    });
    Ok(Sse::new(stream)
        .keep_alive(KeepAlive::default())
        .into_response())
}
