//! `agentd mock-model`: the scripted model's HTTP side.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::serve::{Listener, ListenerExt};
use futures_util::{StreamExt, stream};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::events::{Events, events_of};
use super::received::Received;
use super::script::{End, Reply, Script};
use crate::program::misuse;
use crate::trace::Api;

#[derive(clap::Args)]
pub struct Options {
    /// A YAML or JSON file of replies
    script: PathBuf,
    /// By default a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Append each request to this file, as a JSON line
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Append to this file when each request had arrived and when its reply was ready, in seconds
    #[arg(long, value_name = "FILE")]
    times: Option<PathBuf>,
    /// Serve HTTPS, with the certificate and the key in this PEM file
    #[arg(long, value_name = "FILE")]
    tls: Option<PathBuf>,
}

struct Model {
    script: Script,
    log: Option<std::fs::File>,
    times: Option<std::fs::File>,
    replies: u64,
}

/// Prints the base URL, then serves until it is killed.
pub async fn serve(options: Options) -> Result<()> {
    let script = crate::common::document::read_yaml(&options.script).map_err(misuse)?;
    let log = options
        .log
        .as_deref()
        .map(crate::common::files::open_private)
        .transpose()?;
    let times = options
        .times
        .as_deref()
        .map(crate::common::files::open_private)
        .transpose()?;
    let model = Arc::new(Mutex::new(Model {
        script,
        log,
        times,
        replies: 0,
    }));
    let app = axum::Router::new()
        .fallback(answer)
        .layer(DefaultBodyLimit::disable())
        .with_state(model);
    let app = app.into_make_service_with_connect_info::<SocketAddr>();

    let tcp = TcpListener::bind(("127.0.0.1", options.port))
        .await
        .context("cannot listen")?;
    let acceptor = options.tls.as_deref().map(acceptor).transpose()?;
    writeln!(
        io::stdout(),
        "{}://{}/v1",
        if acceptor.is_some() { "https" } else { "http" },
        tcp.local_addr()?
    )?;
    match acceptor {
        Some(acceptor) => axum::serve(Tls { tcp, acceptor }.tap_io(|_| ()), app).await?,
        None => axum::serve(tcp.tap_io(|stream| drop(stream.set_nodelay(true))), app).await?,
    }
    Ok(())
}

async fn answer(
    State(model): State<Arc<Mutex<Model>>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let now = || jiff::Timestamp::now().as_duration().as_secs_f64();
    let arrived = now();
    let api = match uri.path().rsplit('/').next() {
        Some("completions") => Api::Chat,
        Some("messages") => Api::Messages,
        Some("responses") => Api::Responses,
        Some("ps") => {
            let window = model
                .lock()
                .expect("no handler panics")
                .script
                .loaded_window;
            return axum::Json(
                json!({"models": [{"name": "m1:latest", "context_length": window}]}),
            )
            .into_response();
        }
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let Ok(body) = parse_body(&headers, &body) else {
        return (StatusCode::BAD_REQUEST, "the body is not JSON").into_response();
    };
    let mut model = model.lock().expect("no handler panics");
    if let Some(log) = &mut model.log {
        let headers: Value = headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default()))
            .collect();
        let _ = log.write_all(&crate::common::json::line(
            &json!({"url": uri.to_string(), "port": peer.port(), "headers": headers, "body": body}),
        ));
    }
    let received = Received::read(&body);
    let reply = model.script.answer(api, &body, &received);
    // A refusal or a probe takes no number, so ids do not depend on how often a client tries.
    model.replies += u64::from(reply.status.is_none() && !received.is_probe());
    let number = model.replies;
    for times in model.times.iter_mut() {
        drop(times.write_all(format!("{arrived} {}\n", now()).as_bytes()));
    }
    respond(api, &reply, number).unwrap_or_else(|error| {
        (StatusCode::BAD_REQUEST, format!("bad script: {error:#}")).into_response()
    })
}

/// The server behind a ChatGPT login takes compressed requests, and its clients send them.
fn parse_body(headers: &HeaderMap, body: &[u8]) -> Result<Value> {
    if headers
        .get("content-encoding")
        .is_some_and(|name| name == "zstd")
    {
        let decoder = ruzstd::decoding::StreamingDecoder::new(body)?;
        return Ok(serde_json::from_reader(io::BufReader::new(decoder))?);
    }
    Ok(serde_json::from_slice(body)?)
}

fn respond(api: Api, reply: &Reply, number: u64) -> Result<Response> {
    let mut response = Response::builder().status(reply.status.unwrap_or(200));
    for (name, value) in &reply.headers {
        response = response.header(name, value);
    }
    let raw = reply
        .raw_file
        .as_ref()
        .map(std::fs::read_to_string)
        .transpose()?
        .or(reply.raw.clone());
    if reply.status.is_some() {
        let error =
            json!({"error": {"message": reply.error.as_deref().unwrap_or("scripted failure")}});
        return Ok(response
            .header("content-type", "application/json")
            .body(raw.unwrap_or(error.to_string()).into())?);
    }
    let Events {
        mut content,
        closing,
    } = match raw {
        Some(raw) => Events {
            content: vec![raw],
            closing: Vec::new(),
        },
        None => events_of(api, reply, number),
    };
    let last = Bytes::from(content.last().cloned().unwrap_or_default());
    if matches!(reply.end, End::Stop | End::Length) {
        content.extend(closing);
    }
    let pieces: Vec<Bytes> = match reply.chunk_bytes {
        Some(size) => content
            .concat()
            .as_bytes()
            .chunks(size.max(1))
            .map(Bytes::copy_from_slice)
            .collect(),
        None => content.into_iter().map(Bytes::from).collect(),
    };
    let paced = |pause_ms: u64| {
        move |piece| async move {
            if pause_ms > 0 {
                tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            }
            piece
        }
    };
    let rest = match reply.end {
        End::Stop | End::Length | End::Cut => stream::empty().boxed(),
        End::Hang => stream::pending().boxed(),
        End::Pings => {
            stream::repeat_with(|| Ok("event: ping\ndata: {\"type\":\"ping\"}\n\n".into()))
                .then(paced(10))
                .boxed()
        }
        End::Endless => stream::repeat(last).map(Ok).boxed(),
        // The pause lets the content out before the connection goes.
        End::Reset => stream::iter([Err(io::ErrorKind::ConnectionReset.into())])
            .then(paced(1))
            .boxed(),
    };
    let body = stream::iter(pieces)
        .map(io::Result::Ok)
        .then(paced(reply.pause_ms))
        .chain(rest);
    Ok(response
        .header("content-type", "text/event-stream")
        .body(Body::from_stream(body))?)
}

fn acceptor(pem: &Path) -> Result<tokio_rustls::TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(pem)?.collect::<Result<_, _>>()?;
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(pem)?)?;
    Ok(Arc::new(config).into())
}

struct Tls {
    tcp: TcpListener,
    acceptor: tokio_rustls::TlsAcceptor,
}

impl Listener for Tls {
    type Io = tokio_rustls::server::TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.tcp).await;
            let _ = stream.set_nodelay(true);
            if let Ok(stream) = self.acceptor.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
