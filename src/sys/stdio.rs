//! Stdin and stdout that never block the thread.
//!
//! Both are shared with other processes, so `O_NONBLOCK` is not ours to set. Each call is instead
//! made only after `poll` has said that it will not block. That works alike for pipes, sockets,
//! terminals and files, and leaves no helper thread stuck in a read at exit.

use std::cell::{Cell, OnceCell, RefCell};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use nix::errno::Errno;
use nix::libc::PIPE_BUF;
use nix::poll::{PollFd, PollFlags, PollTimeout};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, Interest, ReadBuf};

/// Past this backlog, producers wait for the reader.
const BACKLOG: usize = 1 << 20;
/// How long an exiting process waits for a reader that takes nothing.
const PATIENCE: Duration = Duration::from_secs(2);

struct Shared<T> {
    stream: T,
    interest: Interest,
    /// Registered on first need: files cannot be registered, and never need it.
    reactor: OnceCell<AsyncFd<OwnedFd>>,
}

impl<T: AsFd> Shared<T> {
    fn new(stream: T, interest: Interest) -> Self {
        Self {
            stream,
            interest,
            reactor: OnceCell::new(),
        }
    }

    fn is_ready(&self) -> bool {
        let flags = if self.interest.is_readable() {
            PollFlags::POLLIN
        } else {
            PollFlags::POLLOUT
        };
        nix::poll::poll(
            &mut [PollFd::new(self.stream.as_fd(), flags)],
            PollTimeout::ZERO,
        ) != Ok(0)
    }

    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.is_ready() {
            match self.reactor.get() {
                None => drop(self.reactor.set(super::register(
                    self.stream.as_fd().try_clone_to_owned()?,
                    self.interest,
                )?)),
                Some(fd) if self.interest.is_readable() => {
                    ready!(fd.poll_read_ready(cx))?.clear_ready()
                }
                Some(fd) => ready!(fd.poll_write_ready(cx))?.clear_ready(),
            }
        }
        Poll::Ready(Ok(()))
    }
}

pub struct Stdin(Shared<io::Stdin>);

impl Default for Stdin {
    fn default() -> Self {
        Self(Shared::new(io::stdin(), Interest::READABLE))
    }
}

impl AsyncRead for Stdin {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // An input that is always ready must still let signals through.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        // The reactor knows of no input without a system call, and this is asked at each wake-up.
        if let Some(fd) = self.0.reactor.get() {
            ready!(fd.poll_read_ready(cx))?.retain_ready();
        }
        ready!(self.0.poll_ready(cx))?;
        budget.made_progress();
        let count = nix::unistd::read(io::stdin(), buf.initialize_unfilled())?;
        buf.advance(count);
        Poll::Ready(Ok(()))
    }
}

/// A queue in front of stdout. After a failed write it discards everything.
pub struct Stdout {
    stream: Shared<io::Stdout>,
    queue: RefCell<BytesMut>,
    failure: Cell<Option<Errno>>,
}

impl Default for Stdout {
    fn default() -> Self {
        let stream = Shared::new(io::stdout(), Interest::WRITABLE);

        Self {
            stream,
            queue: RefCell::default(),
            failure: Cell::default(),
        }
    }
}

impl Stdout {
    pub fn push(&self, bytes: &[u8]) {
        if self.failure.get().is_none() {
            self.queue.borrow_mut().extend_from_slice(bytes);
        }
    }

    pub fn failure(&self) -> Option<Errno> {
        self.failure.get()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.borrow().is_empty()
    }

    pub fn backlog(&self) -> usize {
        self.queue.borrow().len()
    }

    pub fn is_backed_up(&self) -> bool {
        self.backlog() > BACKLOG
    }

    fn write_some(&self) {
        let mut queue = self.queue.borrow_mut();
        // A pipe that polls as writable takes this much without blocking, and maybe no more.
        match nix::unistd::write(io::stdout(), &queue[..queue.len().min(PIPE_BUF)]) {
            Ok(count) => queue.advance(count),
            Err(Errno::EINTR | Errno::EAGAIN) => {}
            Err(error) => {
                self.failure.set(Some(error));
                queue.clear();
            }
        }
    }

    /// Writes as much as the reader takes right now.
    pub fn flush_now(&self) {
        while !self.is_empty() && self.stream.is_ready() {
            self.write_some();
        }
    }

    pub fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.is_empty() {
            // If the wait itself failed, the write reports why.
            let _ = ready!(self.stream.poll_ready(cx));
            self.write_some();
        }
        Poll::Ready(())
    }

    pub async fn flush(&self) {
        std::future::poll_fn(|cx| self.poll_flush(cx)).await;
    }

    /// The last flush of a process: it goes on for as long as the reader makes progress.
    pub async fn finish(&self) -> anyhow::Result<()> {
        loop {
            let before = self.backlog();
            if tokio::time::timeout(PATIENCE, self.flush()).await.is_ok() {
                break;
            }
            anyhow::ensure!(self.backlog() < before, "nobody is reading stdout");
        }
        self.failure().map_or(Ok(()), |error| {
            Err(anyhow::anyhow!("cannot write to stdout: {error}"))
        })
    }
}

/// Resolves when stdout is a pipe whose reader has gone.
pub async fn stdout_abandoned() {
    let watch = async {
        let fd = super::register(io::stdout().as_fd().try_clone_to_owned()?, Interest::ERROR)?;
        fd.ready(Interest::ERROR).await.map(drop)
    };
    if watch.await.is_err() {
        std::future::pending().await
    }
}

/// Writes a line to stderr. A closed stderr is no reason to stop.
pub fn note(text: impl std::fmt::Display) {
    let line = format!("{}\n", crate::common::text::printable(&text.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}
