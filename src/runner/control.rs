//! What controls a runner from outside: its signals, the reader of its stdout, and its driver.
//!
//! Every wait in a runner goes through [`Control::unless`], so signals always work and stdout always
//! drains, whatever else is stuck.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::sys::signals::{Signal, Signals, Termination};
use crate::sys::stdio::{self, Stdout};

/// What has been asked of the runner. All but `exit` concern only the running turn.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Requests {
    pub cancel: bool,
    /// Whether somebody asked for the cancel, and it does not just follow from `exit`.
    pub cancel_is_deliberate: bool,
    pub yield_turn: bool,
    /// A suspended turn should not wait out its time.
    pub look_again: bool,
    pub exit: Option<ExitCause>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ExitCause {
    Terminated,
    HungUp,
    /// The driver died, or stdout was closed.
    Abandoned,
}

impl ExitCause {
    pub fn status(self) -> u8 {
        match self {
            Self::Terminated => 0,
            Self::HungUp => 129,
            Self::Abandoned => 1,
        }
    }
}

impl Requests {
    /// Whether the turn or the whole process is to end.
    pub fn is_stop(self) -> bool {
        self.cancel || self.exit.is_some()
    }
}

pub struct Control {
    pub stdout: Rc<Stdout>,
    signals: Signals,
    driver_gone: RefCell<LocalBoxFuture<'static, ()>>,
    requests: Cell<Requests>,
}

impl Control {
    pub fn new(driven: bool) -> std::io::Result<Self> {
        let signals = Signals::catch(&[
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGUSR1,
            Signal::SIGUSR2,
            Signal::SIGHUP,
        ])?;
        let driver_gone = async move {
            tokio::select! {
                () = crate::sys::process::parent_exit(), if driven => {}
                // Behind a wrapper, the driver is not the parent.
                () = stdio::stdout_abandoned(), if driven => {}
                else => std::future::pending().await,
            }
        };
        let driver_gone = RefCell::new(driver_gone.fuse().boxed_local());
        Ok(Self {
            stdout: Rc::default(),
            signals,
            driver_gone,
            requests: Cell::default(),
        })
    }

    /// Includes every signal that was sent before this call.
    pub fn requests(&self) -> Requests {
        while let Some(signal) = self.signals.pending() {
            self.note(signal);
        }
        self.requests.get()
    }

    /// Forgets the cancels and yields so far. They were meant for a turn that is over.
    pub fn forget_steering(&self) -> Option<ExitCause> {
        let exit = self.requests().exit;
        self.requests.set(Requests {
            exit,
            ..Requests::default()
        });
        exit
    }

    /// Does what SIGINT does.
    pub fn cancel_turn(&self) {
        self.note(Signal::SIGINT);
    }

    pub fn forget_look_again(&self) {
        self.requests.update(|requests| Requests {
            look_again: false,
            ..requests
        });
    }

    fn note(&self, signal: Signal) {
        let mut requests = self.requests.get();
        match signal {
            Signal::SIGTERM if self.signals.termination() == Termination::First => {
                requests.exit = requests.exit.or(Some(ExitCause::Terminated));
            }
            Signal::SIGUSR2 => requests.look_again = true,
            Signal::SIGUSR1 => requests.yield_turn = true,
            Signal::SIGHUP => {
                requests.cancel = true;
                requests.exit = Some(ExitCause::HungUp);
            }
            // SIGINT, or a second SIGTERM.
            _ => {
                requests.cancel = true;
                requests.cancel_is_deliberate = true;
            }
        }
        self.requests.set(requests);
    }

    /// Takes in signals, writes what stdout will take, and looks for the driver's end.
    fn poll_outside(&self, cx: &mut Context<'_>) -> Requests {
        while let Poll::Ready(signal) = self.signals.poll_next(cx) {
            self.note(signal);
        }
        let _ = self.stdout.poll_flush(cx);
        if self.driver_gone.borrow_mut().poll_unpin(cx).is_ready()
            || self.stdout.failure().is_some()
        {
            self.requests.update(|asked| Requests {
                cancel: true,
                exit: Some(ExitCause::Abandoned),
                ..asked
            });
        }
        self.requests.get()
    }

    /// Lets a slow reader hold back work that could print without end; but not once the runner is
    /// asked to exit. Use it inside [`Control::unless`].
    pub async fn paced<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let is_held = || self.stdout.is_backed_up() && self.requests.get().exit.is_none();
        std::future::poll_fn(|cx| {
            if is_held() {
                Poll::Pending
            } else {
                work.as_mut().poll(cx)
            }
        })
        .await
    }

    /// Runs `work`, unless what is asked makes `stop` true first.
    pub async fn unless<T>(
        &self,
        stop: impl Fn(Requests) -> bool,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        std::future::poll_fn(|cx| {
            let asked = self.poll_outside(cx);
            if stop(asked) {
                return Poll::Ready(None);
            }
            let polled = work.as_mut().poll(cx).map(Some);
            let was_backed_up = self.stdout.is_backed_up();
            // The work may have printed. If writing that changes what it waits for, look again.
            if polled.is_pending()
                && (self.poll_outside(cx) != asked || self.stdout.is_backed_up() != was_backed_up)
            {
                cx.waker().wake_by_ref();
            }
            polled
        })
        .await
    }
}
