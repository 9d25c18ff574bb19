//! The line to the host's part in Node: orders come in, and answers and the agent's events go out.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc::{self, UnboundedSender};

use super::settings::Configuration;
use crate::common::frames::{Frame, Frames, MAX_EVENT};
use crate::common::{files, json};
use crate::trace::Kind;

/// Holds the name of the socket, which has no file.
pub const LINK_VARIABLE: &str = "OMNI_AGENT_HOST_LINK";

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Order {
    /// A session has begun, or taken over from another.
    Open {
        id: String,
        is_saved: bool,
        cwd: PathBuf,
    },
    Configure(Box<Configuration>),
    History {
        messages: Vec<Value>,
        replaces: bool,
    },
    Prompt {
        text: String,
    },
    Cancel,
    /// What has come of a dialog.
    Verdict {
        id: Value,
        is_approved: Option<bool>,
    },
}

pub struct Listener {
    pub name: String,
    socket: UnixListener,
}

impl Listener {
    pub fn bind() -> Result<Self> {
        let name = format!("omni-agent-host-{}", files::random_hex(32));
        let address = SocketAddr::from_abstract_name(&name)?;
        let socket = std::os::unix::net::UnixListener::bind_addr(&address)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            name,
            socket: UnixListener::from_std(socket)?,
        })
    }

    pub async fn accept(self) -> Result<Link> {
        let stream = loop {
            let (stream, _) = self.socket.accept().await?;
            // Such a socket has no permissions.
            if stream.peer_cred()?.uid() == nix::unistd::geteuid().as_raw() {
                break stream;
            }
        };
        let (reader, mut writer) = stream.into_split();
        let (outgoing, mut lines) = mpsc::unbounded_channel::<Vec<u8>>();
        // By itself, so that a host that is busy never holds up the agent's signals.
        tokio::task::spawn_local(async move {
            while let Some(line) = lines.recv().await
                && writer.write_all(&line).await.is_ok()
            {}
        });
        Ok(Link {
            incoming: Frames::new(reader, b'\n', MAX_EVENT),
            outgoing,
        })
    }
}

pub struct Link {
    incoming: Frames<OwnedReadHalf>,
    outgoing: UnboundedSender<Vec<u8>>,
}

impl Link {
    /// `None` when the host has ended. Dropping this future loses nothing.
    pub async fn next(&mut self) -> Option<Result<Order>> {
        match self.incoming.next().await.ok()?? {
            Frame::Whole(line) => Some(json::parse(&line).map_err(Into::into)),
            Frame::TooLong => Some(Err(anyhow::anyhow!("the history is too large"))),
            Frame::Unterminated(_) => None,
        }
    }

    pub fn send(&self, message: Value) {
        let _ = self.outgoing.send(json::line(&message));
    }

    pub fn answer(&self, result: Result<()>) {
        let error = result.err().map(|error| format!("{error:#}"));
        self.send(json!({"type": "done", "error": error}));
    }

    /// Passes on an event, if it is of a kind that the host follows.
    pub fn tell(&self, kind: &Kind) {
        let mut event = match kind {
            Kind::InferStart(start) => json!(start),
            Kind::InferEnd(end) => json!(end),
            Kind::Message(message) => json!(message),
            Kind::Gate(gate) => json!(gate),
            Kind::ToolCall(call) => json!({"call_id": call.call_id}),
            Kind::ToolResult(result) => json!({"call_id": result.call_id, "output": result.output}),
            Kind::Result(result) => json!(result),
            Kind::Retry(_) | Kind::Compaction(_) => json!({}),
            _ => return,
        };
        event["name"] = kind.name().into();
        self.send(json!({"type": "event", "event": event}));
    }
}
