//! A trace as server-sent events, for as long as it grows.

use anyhow::Result;
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use serde::Deserialize;

use super::exchange::{Reply, trace_of};
use crate::agentd::client::feed::Feed;
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::ledger::{self, Ledger};
use crate::common::jsonl::Forward;
use crate::common::{files, json, text};
use crate::sys::watch::Watch;
use crate::trace::{Header, read};

#[derive(Deserialize)]
pub struct Options {
    after: Option<u64>,
    #[serde(default)]
    deltas: bool,
}

enum Source {
    Trace(Forward, Watch),
    WithDeltas(Box<Feed>),
}

struct Events {
    source: Source,
    /// An agent's.
    ledger: Option<Ledger>,
}

pub async fn stream(
    Path(id): Path<String>,
    Query(options): Query<Options>,
    headers: HeaderMap,
) -> Reply {
    let trace = trace_of(&id)?;
    let last_seen = headers
        .get("last-event-id")
        .and_then(|value| value.to_str().ok()?.parse().ok());
    let offset = read::offset_after(&trace, last_seen.or(options.after).unwrap_or(0))?;
    let agent = Folder::existing(&id).ok();
    let source = match agent.as_ref().filter(|_| options.deltas) {
        Some(folder) => Source::WithDeltas(Box::new(Feed::open(folder, offset).await?)),
        None => Source::Trace(
            Forward::open(&trace, offset)?,
            Watch::new([files::parent(&trace)])?,
        ),
    };
    let ledger = agent
        .map(|folder| Ledger::read(&folder.inbox()))
        .transpose()?;
    let stream = futures_util::stream::try_unfold(Events { source, ledger }, async |mut events| {
        anyhow::Ok(events.next().await?.map(|event| (event, events)))
    });
    Ok(Sse::new(stream)
        .keep_alive(KeepAlive::default())
        .into_response())
}

impl Events {
    async fn next(&mut self) -> Result<Option<sse::Event>> {
        let Some(mut line) = self.source.next_line().await? else {
            return Ok(None);
        };
        let header: Header = serde_json::from_slice(&line)?;
        let mut event = sse::Event::default();
        if let Some(seq) = header.seq {
            event = event.id(seq.to_string());
        }
        let turn = header.turn.filter(|_| header.name() == "result");
        if let Some((ledger, turn)) = self.ledger.as_mut().zip(turn) {
            line = ledger::labelled(&line, ledger.label_of(turn)?);
        }
        Ok(Some(event.data(text::decode(line).trim_end())))
    }
}

impl Source {
    async fn next_line(&mut self) -> Result<Option<Vec<u8>>> {
        let (lines, watch) = match self {
            Self::WithDeltas(feed) => return Ok(feed.next().await?.as_ref().map(json::line)),
            Self::Trace(lines, watch) => (lines, watch),
        };
        loop {
            if let Some(line) = lines.next_line()? {
                line.parse(|bytes| serde_json::from_slice::<Header>(bytes).map(drop))?;
                return Ok(Some(line.bytes.into()));
            }
            if lines.is_detached() {
                return Ok(None);
            }
            watch.changed().await?;
        }
    }
}
