//! The runner's deltas on their way to the clients that watch it.
//!
//! Each frame ends with a NUL. It has the `seq` of the last event, then a space, then perhaps a delta.
//! An empty one says only that the folder has changed. A client that falls behind is cut off, so
//! none can slow the agent down.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::{ACKNOWLEDGEMENT_PATIENCE, Request, connect};
use crate::agentd::store::folder::Folder;
use crate::common::frames::{Frame, Frames, MAX_EVENT};
use crate::trace::Event;

const MOST_UNREAD_FRAMES: usize = 1024;
const CHANGED: &[u8] = b"\0";

/// The supervisor's end.
#[derive(Clone, Default)]
pub struct Audience(Arc<Mutex<Vec<mpsc::Sender<Bytes>>>>);

impl Audience {
    fn members(&self) -> MutexGuard<'_, Vec<mpsc::Sender<Bytes>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tell(&self, seq: u64, delta: Option<&[u8]>) {
        if !self.members().is_empty() {
            let frame = [
                format!("{seq} ").as_bytes(),
                delta.unwrap_or_default(),
                CHANGED,
            ]
            .concat();
            self.send(frame.into());
        }
    }

    pub(super) fn announce_change(&self) {
        self.send(CHANGED.into());
    }

    fn send(&self, frame: Bytes) {
        self.members()
            .retain(|member| member.try_send(frame.clone()).is_ok());
    }

    /// Returns when the client has left, or has been cut off.
    pub(super) async fn serve(&self, mut client: UnixStream) -> Option<()> {
        let (member, mut frames) = mpsc::channel(MOST_UNREAD_FRAMES);
        self.members().push(member);
        client.write_all(CHANGED).await.ok()?;
        loop {
            let frame = tokio::select! {
                frame = frames.recv() => frame?,
                _ = client.read_u8() => return None,
            };
            client.write_all(&frame).await.ok()?;
        }
    }
}

pub enum Bulletin {
    Changed,
    /// The event of this `seq` is in the trace.
    Recorded(u64),
    /// It follows the event of this `seq`.
    Delta(u64, Box<Event>),
}

/// A client's end.
pub struct Stream(Frames<UnixStream>);

impl Stream {
    /// `None` if no supervisor listens. Once this returns, no later delta is missed.
    pub async fn open(folder: &Folder) -> Option<Self> {
        let mut stream = Self(Frames::new(
            connect(folder, Request::Stream).await?,
            0,
            MAX_EVENT,
        ));
        let _ = tokio::time::timeout(ACKNOWLEDGEMENT_PATIENCE, stream.next()).await;
        Some(stream)
    }

    /// `None` at its end. Dropping this future loses nothing.
    pub async fn next(&mut self) -> Option<Bulletin> {
        let Frame::Whole(frame) = self.0.next().await.ok()?? else {
            return None;
        };
        let Some((seq, delta)) = str::from_utf8(&frame).ok()?.split_once(' ') else {
            return Some(Bulletin::Changed);
        };
        let seq = seq.parse().ok()?;
        Some(match Event::parse(delta.as_bytes()) {
            Ok(event) => Bulletin::Delta(seq, Box::new(event)),
            Err(_) => Bulletin::Recorded(seq),
        })
    }
}
