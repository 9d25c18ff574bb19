//! The socket between a supervisor and its clients, which is why nothing polls.
//!
//! A client sends one [`Request`], and from then on gets a NUL whenever the supervisor has changed
//! something in the folder. Only a client that asks for a [`Stream`] gets more.

mod stream;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc, watch};

use super::store::folder::Folder;
use crate::sys::watch::Watch;
pub use stream::{Audience, Bulletin, Stream};

/// Supervisors that are already running listen under this name.
const FILE_NAME: &str = "bell";
/// How long a client that wants a signal sent waits to hear that it was.
const ACKNOWLEDGEMENT_PATIENCE: Duration = Duration::from_secs(2);
/// How long a client may take to send its request.
const REQUEST_PATIENCE: Duration = Duration::from_secs(2);
/// Clients never get these, which the supervisor needs for its own work.
const OWN_DESCRIPTORS: u64 = 48;
const MOST_CONNECTIONS: u64 = 4096;
/// Before another try, for an end that has been turned away.
const PAUSE: Duration = Duration::from_millis(100);
/// Before another try at a supervisor that holds its lock but does not listen.
const MOMENT: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Request {
    /// The folder may have changed.
    Look = b'l',
    /// What has failed is to be tried again without the usual pause.
    TryNow = b't',
    /// The client wants the runner's deltas too.
    Stream = b'd',
    Stop = b's',
    StopNow = b'n',
}

impl Request {
    fn from_byte(byte: u8) -> Self {
        let mut others = [Self::TryNow, Self::Stream, Self::Stop, Self::StopNow].into_iter();
        others
            .find(|request| *request as u8 == byte)
            .unwrap_or(Self::Look)
    }
}

/// A socket's path may have only 107 bytes, so it is reached through its open folder.
struct SocketPath {
    path: String,
    _folder: File,
}

impl SocketPath {
    fn of(folder: &Folder) -> Result<Self> {
        let open = File::open(&folder.path)
            .with_context(|| format!("cannot open {}", folder.path.display()))?;
        Ok(Self {
            path: format!("/proc/self/fd/{}/{FILE_NAME}", open.as_raw_fd()),
            _folder: open,
        })
    }
}

/// The supervisor's end.
pub struct Listener {
    requests: mpsc::UnboundedReceiver<Request>,
    changes: watch::Sender<()>,
    audience: Audience,
}

impl Listener {
    /// The caller holds the folder's lock.
    pub fn bind(folder: &Folder) -> Result<Self> {
        let socket = SocketPath::of(folder)?;
        let _ = std::fs::remove_file(&socket.path);
        let listener = UnixListener::bind(&socket.path)
            .with_context(|| format!("cannot listen in {}", folder.path.display()))?;
        let (forward, requests) = mpsc::unbounded_channel();
        let changes = watch::Sender::new(());
        let audience = Audience::default();
        tokio::spawn(accept_clients(
            listener,
            forward,
            changes.subscribe(),
            audience.clone(),
        ));
        Ok(Self {
            requests,
            changes,
            audience,
        })
    }

    pub fn audience(&self) -> Audience {
        self.audience.clone()
    }

    pub async fn next_request(&mut self) -> Option<Request> {
        self.requests.recv().await
    }

    pub fn announce_change(&self) {
        self.changes.send_replace(());
        self.audience.announce_change();
    }
}

async fn accept_clients(
    listener: UnixListener,
    forward: mpsc::UnboundedSender<Request>,
    changes: watch::Receiver<()>,
    audience: Audience,
) {
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
    let most_connections = descriptors
        .saturating_sub(OWN_DESCRIPTORS)
        .clamp(2, MOST_CONNECTIONS);
    let free_places = Arc::new(Semaphore::new(most_connections as usize));
    while let Ok(place) = free_places.clone().acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        // Half of the places stay free for requests, however many clients wait.
        let may_stay = free_places.available_permits() as u64 >= most_connections / 2;
        let serving = serve(
            client,
            may_stay,
            forward.clone(),
            changes.clone(),
            audience.clone(),
        );
        tokio::spawn(async move {
            serving.await;
            drop(place);
        });
    }
}

/// Returns when the client has left. One that may not stay gets only its acknowledgement.
async fn serve(
    mut client: UnixStream,
    may_stay: bool,
    forward: mpsc::UnboundedSender<Request>,
    mut changes: watch::Receiver<()>,
    audience: Audience,
) -> Option<()> {
    let byte = tokio::time::timeout(REQUEST_PATIENCE, client.read_u8())
        .await
        .ok()?
        .ok()?;
    let request = Request::from_byte(byte);
    if request == Request::Stream && may_stay {
        return audience.serve(client).await;
    }
    client.writable().await.ok()?;
    // The supervisor announces after every request, so the first byte says that it has looked.
    changes.mark_unchanged();
    forward.send(request).ok()?;
    loop {
        tokio::select! {
            change = changes.changed() => change.ok()?,
            _ = client.read_u8() => return None,
        }
        // A client that does not read has been told enough.
        let _ = client.try_write(&[0]);
        if !may_stay {
            return None;
        }
    }
}

/// A client's end.
pub struct Subscription {
    folder: Folder,
    request: Request,
    socket: Option<UnixStream>,
    /// Stands in while no supervisor runs. It is slow to close, so it is not the first choice.
    watch: Option<Watch>,
}

impl Subscription {
    /// Sends the request to the supervisor, if there is one, and to any that starts while
    /// [`Subscription::changed`] waits.
    pub async fn open(folder: &Folder, request: Request) -> Self {
        let socket = connect(folder, request).await;
        Self {
            folder: folder.clone(),
            request,
            socket,
            watch: None,
        }
    }

    /// Gives a supervisor a moment to act, so that any signal has been sent when this returns.
    pub async fn acknowledged(self) {
        if let Some(mut socket) = self.socket {
            let _ = tokio::time::timeout(ACKNOWLEDGEMENT_PATIENCE, socket.read_u8()).await;
        }
    }

    /// Returns when the folder may have changed since the last call.
    pub async fn changed(&mut self) -> Result<()> {
        if let Some(socket) = &mut self.socket {
            if socket.read(&mut [0; 64]).await.is_ok_and(|count| count > 0) {
                return Ok(());
            }
            // The supervisor has ended, or has no place for us.
            self.socket = None;
            return Ok(());
        }
        match &self.watch {
            // It is starting, ending or crowded. None of these is sure to change a file.
            _ if self.folder.is_alive() => {
                self.socket = connect(&self.folder, self.request).await;
                tokio::time::sleep(if self.socket.is_some() { PAUSE } else { MOMENT }).await;
                return Ok(());
            }
            Some(watch) => watch.changed().await?,
            None => self.watch = Some(Watch::new([&*self.folder.path])?),
        }
        self.socket = connect(&self.folder, self.request).await;
        Ok(())
    }
}

async fn connect(folder: &Folder, request: Request) -> Option<UnixStream> {
    let path = SocketPath::of(folder).ok()?;
    let mut socket = UnixStream::connect(&path.path).await.ok()?;
    socket.write_u8(request as u8).await.ok()?;
    Some(socket)
}
