//! `agentd daemon`: the same client code behind HTTP. It holds no state, so it may restart at will.
//!
//! `docs/openapi.yaml` describes it, and a test holds the two together.

mod events;
mod exchange;
mod fleet;
mod guard;
mod routes;

use std::io::Write;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use axum::serve::Listener;
use axum::{Router, middleware};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use crate::agentd::store::token;
use crate::common::files;
use crate::common::frames::MAX_PROMPT;
use crate::program::misuse;

const HEADER_PATIENCE: Duration = Duration::from_secs(10);

fn router() -> Router {
    Router::new()
        .route("/agents", get(routes::list).post(routes::create))
        .route("/agents/{id}", get(routes::show).delete(routes::remove))
        .route("/agents/{id}/send", post(routes::send))
        .route("/agents/{id}/webhook", post(routes::webhook))
        .route("/agents/{id}/cancel", post(routes::cancel))
        .route("/agents/{id}/approve", post(routes::approve))
        .route("/agents/{id}/deny", post(routes::deny))
        .route("/agents/{id}/stop", post(routes::halt))
        .route("/agents/{id}/start", post(fleet::start))
        .route("/agents/{id}/restart", post(fleet::restart))
        .route("/agents/{id}/queue", get(fleet::queue))
        .route("/agents/{id}/retry", post(fleet::retry))
        .route("/agents/{id}/diff", get(fleet::diff))
        .route("/agents/{id}/undo", post(fleet::undo))
        .route("/agents/{id}/fork", post(fleet::fork))
        .route("/agents/{id}/events", get(events::stream))
        .route("/gc", post(fleet::gc))
        .route("/openapi.json", get(fleet::description))
}

pub async fn serve(address: IpAddr, port: u16) -> Result<()> {
    let token_file = files::state_dir()?.join("token");
    let token: Arc<str> = token::read_or_create(&token_file).map_err(misuse)?.into();
    let app = router()
        .layer(DefaultBodyLimit::max(MAX_PROMPT))
        .layer(middleware::from_fn_with_state(token, guard::guard));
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
