//! The bell between a supervisor and its clients, which is why nothing polls.
//!
//! It carries no data. A client rings it to have the supervisor look at the folder, or stop. The
//! supervisor rings back whenever it has changed something there.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};

use super::folder::Folder;
use crate::sys::watch::Watch;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Ring {
    Look = b'l',
    Stop = b's',
    StopNow = b'n',
}

/// A socket's path may have only 107 bytes, so it is reached through its open folder.
fn socket_path(folder: &Folder) -> Result<(File, String)> {
    let open = File::open(&folder.path)
        .with_context(|| format!("cannot open {}", folder.path.display()))?;
    let path = format!("/proc/self/fd/{}/bell", open.as_raw_fd());
    Ok((open, path))
}

/// The supervisor's end.
pub struct Door {
    pub rings: mpsc::UnboundedReceiver<Ring>,
    changes: watch::Sender<()>,
}

impl Door {
    /// The caller holds the folder's lock.
    pub fn open(folder: &Folder) -> Result<Self> {
        let (_open, path) = socket_path(folder)?;
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen in {}", folder.path.display()))?;
        let ((forward, rings), (changes, changed)) =
            (mpsc::unbounded_channel(), watch::channel(()));
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => {
                        drop(tokio::spawn(attend(client, forward.clone(), changed.clone())))
                    }
                    // Out of descriptors, until some client leaves.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(Self { rings, changes })
    }

    pub fn announce_change(&self) {
        self.changes.send_replace(());
    }
}

async fn attend(
    mut client: UnixStream,
    forward: mpsc::UnboundedSender<Ring>,
    mut changed: watch::Receiver<()>,
) -> Option<()> {
    let byte = client.read_u8().await.ok()?;
    let ring = [Ring::Stop, Ring::StopNow].into_iter().find(|ring| *ring as u8 == byte);
    // The supervisor announces after every ring, so the first answer says that it has looked.
    changed.mark_unchanged();
    forward.send(ring.unwrap_or(Ring::Look)).ok()?;
    loop {
        tokio::select! {
            change = changed.changed() => change.ok()?,
            _ = client.read_u8() => return None,
        }
        client.write_u8(0).await.ok()?;
    }
}

/// A client's end.
pub struct Bell {
    folder: Folder,
    ring: Ring,
    socket: Option<UnixStream>,
    /// Stands in while no supervisor runs. It is slow to close, so it is not the first choice.
    watch: Option<Watch>,
}

impl Bell {
    /// Rings the supervisor, if there is one, and any that starts while [`Bell::changed`] waits.
    pub async fn ring(folder: &Folder, ring: Ring) -> Self {
        let mut bell = Self { folder: folder.clone(), ring, socket: None, watch: None };
        bell.socket = bell.connect().await;
        bell
    }

    /// Gives a supervisor a moment to act on the ring, so that any signal is sent when this returns.
    pub async fn answered(self) {
        if let Some(mut socket) = self.socket {
            let _ = tokio::time::timeout(Duration::from_secs(2), socket.read_u8()).await;
        }
    }

    async fn connect(&self) -> Option<UnixStream> {
        let (_open, path) = socket_path(&self.folder).ok()?;
        let mut socket = UnixStream::connect(path).await.ok()?;
        socket.write_u8(self.ring as u8).await.ok().map(|()| socket)
    }

    /// Returns when the folder may have changed since the last call.
    pub async fn changed(&mut self) -> Result<()> {
        match (&mut self.socket, &self.watch) {
            (Some(socket), _) => {
                if socket.read(&mut [0; 64]).await.is_ok_and(|count| count > 0) {
                    return Ok(());
                }
            }
            (None, Some(watch)) => watch.changed().await?,
            (None, None) => self.watch = Some(Watch::new([&*self.folder.path])?),
        }
        self.socket = self.connect().await;
        Ok(())
    }
}
