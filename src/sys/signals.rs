//! Signals, read straight from the kernel's queue.
//!
//! No handler or thread relays them, so once `kill` has returned in the sender, the next
//! [`Signals::pending`] sees that signal. This is what keeps a late cancel from the next turn.

use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use nix::libc;
pub use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SigSet, SignalFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Signals {
    queue: SignalFd,
    readiness: AsyncFd<OwnedFd>,
    first_sigterm: OnceCell<Instant>,
}

/// A SIGTERM this soon after the first is the same request: `timeout`, for one, sends two.
const SAME_SIGTERM: Duration = Duration::from_millis(100);

#[derive(PartialEq)]
pub enum Termination {
    First,
    /// The sender has lost patience.
    Repeated,
}

impl Signals {
    /// Call this before any thread starts, since threads inherit the mask that it sets.
    /// SIGHUP stays ignored under `nohup`.
    pub fn catch(wanted: &[Signal]) -> io::Result<Self> {
        let caught = |signal: &Signal| *signal != Signal::SIGHUP || !is_ignored(*signal);
        let set: SigSet = wanted.iter().copied().filter(caught).collect();
        set.thread_block()?;
        let queue = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let readiness = super::register(queue.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        Ok(Self {
            queue,
            readiness,
            first_sigterm: OnceCell::new(),
        })
    }

    /// Call this for each SIGTERM.
    pub fn termination(&self) -> Termination {
        let since_first = self.first_sigterm.get_or_init(Instant::now).elapsed();
        if since_first < SAME_SIGTERM {
            Termination::First
        } else {
            Termination::Repeated
        }
    }

    pub fn pending(&self) -> Option<Signal> {
        let info = self.queue.read_signal().ok()??;
        Signal::try_from(info.ssi_signo as i32).ok()
    }

    pub fn poll_next(&self, cx: &mut Context<'_>) -> Poll<Signal> {
        loop {
            let Ok(mut readiness) = ready!(self.readiness.poll_read_ready(cx)) else {
                return Poll::Pending;
            };
            match self.pending() {
                Some(signal) => return Poll::Ready(signal),
                None => readiness.clear_ready(),
            }
        }
    }

    pub async fn next(&self) -> Signal {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }
}

/// Turns a write past the limit on file size from sudden death into an error like any other.
pub fn survive_file_size_limit() -> io::Result<()> {
    Ok(SigSet::from(Signal::SIGXFSZ).thread_block()?)
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
