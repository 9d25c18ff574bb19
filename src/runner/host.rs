//! The runner's place in Unix: its signals, its stdout and its driver.
//!
//! Every wait in a runner goes through [`Host::unless`], so signals always work and stdout always
//! drains, whatever else is stuck.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::sys::signals::{Signal, Signals};
use crate::sys::stdio::{self, Stdout};

/// What has been asked of the runner. The first two concern only the running turn.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Asked {
    pub cancel: bool,
    pub give_way: bool,
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Terminated,
    HungUp,
    /// The driver died, or stdout was closed.
    Abandoned,
}

pub struct Host {
    pub stdout: Rc<Stdout>,
    signals: Signals,
    driver_gone: RefCell<LocalBoxFuture<'static, ()>>,
    asked: Cell<Asked>,
}

impl Host {
    pub fn new(driven: bool) -> std::io::Result<Self> {
        let signals =
            Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGHUP])?;
        let driver_gone = async move {
            tokio::select! {
                () = crate::sys::process::parent_exit(), if driven => {}
                // Behind a wrapper, the driver is not the parent.
                () = stdio::stdout_abandoned(), if driven => {}
                else => std::future::pending().await,
            }
        };
        let driver_gone = RefCell::new(driver_gone.fuse().boxed_local());
        Ok(Self { stdout: Rc::default(), signals, driver_gone, asked: Cell::default() })
    }

    /// Includes every signal that was sent before this call.
    pub fn asked(&self) -> Asked {
        while let Some(signal) = self.signals.pending() {
            self.note(signal);
        }
        self.asked.get()
    }

    /// Forgets the cancels and yields so far. They were meant for a turn that is over.
    pub fn forget_steering(&self) -> Option<Exit> {
        let exit = self.asked().exit;
        self.asked.set(Asked { exit, ..Asked::default() });
        exit
    }

    fn note(&self, signal: Signal) {
        self.asked.update(|asked| match signal {
            Signal::SIGINT => Asked { cancel: true, ..asked },
            Signal::SIGUSR1 => Asked { give_way: true, ..asked },
            Signal::SIGHUP => Asked { cancel: true, exit: Some(Exit::HungUp), ..asked },
            _ => Asked { exit: asked.exit.or(Some(Exit::Terminated)), ..asked },
        });
    }

    fn attend(&self, cx: &mut Context<'_>) -> Asked {
        while let Poll::Ready(signal) = self.signals.poll_next(cx) {
            self.note(signal);
        }
        let _ = self.stdout.poll_flush(cx);
        if self.driver_gone.borrow_mut().poll_unpin(cx).is_ready()
            || self.stdout.failure().is_some()
        {
            self.asked.update(|asked| Asked { cancel: true, exit: Some(Exit::Abandoned), ..asked });
        }
        self.asked.get()
    }

    /// Lets a slow reader hold back work that could print without end; but not once the runner is
    /// asked to exit. Use it inside [`Host::unless`].
    pub async fn paced<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let is_held = || self.stdout.is_backed_up() && self.asked.get().exit.is_none();
        std::future::poll_fn(|cx| if is_held() { Poll::Pending } else { work.as_mut().poll(cx) })
            .await
    }

    /// Runs `work`, unless what is asked makes `stop` true first.
    pub async fn unless<T>(
        &self,
        stop: impl Fn(Asked) -> bool,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        std::future::poll_fn(|cx| {
            let asked = self.attend(cx);
            if stop(asked) {
                return Poll::Ready(None);
            }
            let polled = work.as_mut().poll(cx).map(Some);
            let was_backed_up = self.stdout.is_backed_up();
            if polled.is_pending()
                && (self.attend(cx) != asked || self.stdout.is_backed_up() != was_backed_up)
            {
                cx.waker().wake_by_ref();
            }
            polled
        })
        .await
    }
}
