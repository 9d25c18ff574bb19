//! Reads a streamed reply. It succeeds only if the stream itself says that the reply is whole.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt};
use sse_stream::{Sse, SseByteStream};
use tokio::time::{Instant, sleep_until, timeout};

use super::bursts::in_bursts;
use super::decode::{self, Draft};
use super::failure;
use super::model::Model;
use crate::trace::Failure;

/// The limit on one event of a stream, and on a whole reply.
pub const MAX_REPLY: usize = 32 << 20;
/// What follows a piece within this time is passed on together, so that its reader wakes only once.
const BATCH: Duration = Duration::from_millis(2);
/// How long to wait for the body's end after its last event, in order to keep the connection.
const LINGER: Duration = Duration::from_millis(50);

/// Why a stream stopped before its closing event.
enum Break {
    /// The server reported an error, or sent what cannot be used.
    Refused(Failure),
    /// The connection ended, failed or fell silent.
    Lost(Failure),
}

pub async fn read(
    response: reqwest::Response,
    model: &Model,
    first_deadline: Instant,
    draft: &mut Draft<'_>,
) -> Result<(), Failure> {
    let status = response.status().as_u16();
    let unparsed_bytes = Cell::new(0);
    let mut events = pin!(events_of(response, &unparsed_bytes));
    let loss = match read_until_closed(&mut events, model, first_deadline, draft).await {
        Err(Break::Refused(failure)) => {
            let in_reply = failure.in_reply || draft.has_content.get();
            return Err(Failure {
                in_reply,
                status: failure.status.or(Some(status)),
                ..failure
            });
        }
        Err(Break::Lost(failure)) => failure,
        Ok(()) => {
            let rest = async { while let Some(Ok(_)) = events.next().await {} };
            let _ = timeout(LINGER, rest).await;
            ended_early()
        }
    };
    // Only usage and the closing event follow the stop reason, so a later loss costs no content.
    if draft.stop.is_some() {
        Ok(())
    } else {
        Err(loss)
    }
}

/// The parser has no limit of its own, so `unparsed_bytes` counts what it has taken since its last
/// event.
fn events_of(
    response: reqwest::Response,
    unparsed_bytes: &Cell<usize>,
) -> impl Stream<Item = Result<Sse, Failure>> {
    let is_over_limit = || unparsed_bytes.get() > MAX_REPLY;
    let bytes = in_bursts(response)
        .map_err(io::Error::other)
        .map(move |chunk| {
            let chunk = chunk?;
            unparsed_bytes.set(unparsed_bytes.get() + chunk.len());
            if is_over_limit() {
                Err(io::Error::from(io::ErrorKind::FileTooLarge))
            } else {
                Ok(chunk)
            }
        });
    SseByteStream::new(bytes).map(move |event| match event {
        Ok(event) => {
            unparsed_bytes.set(0);
            Ok(event)
        }
        Err(_) if is_over_limit() => Err(too_large("an event in the stream")),
        Err(error) => Err(failure::transport(
            anyhow::Error::new(error).context("the stream broke"),
        )),
    })
}

/// One timer serves two ends. While a batch is open it ends the batch; otherwise it means a stall.
async fn read_until_closed(
    events: &mut (impl Stream<Item = Result<Sse, Failure>> + Unpin),
    model: &Model,
    first_deadline: Instant,
    draft: &mut Draft<'_>,
) -> Result<(), Break> {
    let mut timer = pin!(sleep_until(first_deadline));
    let mut batch_is_open = false;
    while !draft.closed {
        tokio::select! {
            biased;
            event = events.next() => {
                let event = event.unwrap_or_else(|| Err(ended_early())).map_err(Break::Lost)?;
                let size_before = draft.size;
                apply(&event, model, draft).map_err(Break::Refused)?;
                if draft.size > size_before && !batch_is_open {
                    batch_is_open = true;
                    draft.tell_listener();
                    timer.as_mut().reset(Instant::now() + BATCH);
                }
            }
            () = &mut timer => {
                let patience = patience(model, draft);
                if !batch_is_open {
                    return Err(Break::Lost(failure::stalled(patience)));
                }
                batch_is_open = false;
                draft.tell_listener();
                timer.as_mut().reset(Instant::now() + patience);
            }
        }
    }
    Ok(())
}

fn apply(event: &Sse, model: &Model, draft: &mut Draft) -> Result<(), Failure> {
    let data = event.data.as_deref().unwrap_or_default().trim();
    if event.event.as_deref() == Some("error") {
        return Err(failure::in_stream(data));
    }
    if !data.is_empty() {
        decode::read_event(model.api, model.dialect, data, draft)?;
    }
    if draft.size > MAX_REPLY {
        return Err(too_large("the reply"));
    }
    Ok(())
}

/// A model may open a block and then think in silence, so only real content shortens the wait.
fn patience(model: &Model, draft: &Draft) -> Duration {
    if draft.has_content.get() {
        model.timeouts.stall
    } else {
        model.timeouts.first_content
    }
}

fn ended_early() -> Failure {
    failure::transient("the stream ended before the reply did")
}

fn too_large(what: &str) -> Failure {
    let message = format!("{what} is over the limit of {} MiB", MAX_REPLY >> 20);
    Failure {
        in_reply: true,
        ..Failure::rejected(message)
    }
}
