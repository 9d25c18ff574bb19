//! Takes the chunks of a response in bursts.
//!
//! The HTTP library hands over one chunk at a time, even of those that arrived together, and wakes
//! its reader for each. Waking a turn costs more than reading an event, so a small task reads for it.

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, Stream};
use reqwest::{Response, Result};
use tokio::task::{spawn_local, yield_now};
use tokio_util::task::AbortOnDropHandle;

const USUAL_BURST: usize = 8 << 10;
/// A burst ends once it is this long, so a slow reader still holds back the server.
const FULL_BURST: usize = 64 << 10;

/// What follows a burst: more of the body, its end, or the error that cut it short.
type Rest = Result<Option<Response>>;

/// The body. No part of it is held back to wait for more.
pub fn in_bursts(response: Response) -> impl Stream<Item = Result<Bytes>> {
    stream::try_unfold(Ok(Some(response)), async |rest: Rest| {
        let Some(response) = rest? else {
            return Ok(None);
        };
        let reading = AbortOnDropHandle::new(spawn_local(next_burst(response)));
        Ok(reading.await.ok())
    })
}

async fn next_burst(mut response: Response) -> (Bytes, Rest) {
    let mut burst = BytesMut::with_capacity(USUAL_BURST);
    while burst.len() < FULL_BURST {
        tokio::select! {
            biased;
            chunk = response.chunk() => match chunk {
                Ok(Some(chunk)) => burst.extend_from_slice(&chunk),
                Ok(None) => return (burst.freeze(), Ok(None)),
                Err(error) => return (burst.freeze(), Err(error)),
            },
            // By then the connection has handed over all that it has.
            () = yield_now(), if !burst.is_empty() => break,
        }
    }
    (burst.freeze(), Ok(Some(response)))
}
