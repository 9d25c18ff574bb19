//! What may cut a turn's work short: signals, and the end of its time.
//!
//! A turn that waits under a supervisor is special. Its clock stands still, and since it has no work
//! to finish, a steer or a stop takes effect at once.

use std::cell::Cell;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

use super::control::{Control, Requests};
use super::turn::Interruption;
use crate::provider::failure;
use crate::trace::{Ending, Failure, Resource, State};

/// A longer delay is spread no more than this one.
const MOST_SPREAD_DELAY: Duration = Duration::from_secs(60);

pub struct Interrupts {
    pub is_supervised: bool,
    deadline: Option<Instant>,
    /// Set once the deadline has cut something short.
    is_out_of_time: Cell<bool>,
}

impl Interrupts {
    pub fn new(is_supervised: bool) -> Self {
        Self {
            is_supervised,
            deadline: None,
            is_out_of_time: Cell::new(false),
        }
    }

    pub fn is_waiting(&self, state: &State) -> bool {
        self.is_supervised && state.turn_is_waiting()
    }

    /// Gives the open turn the time that its work so far has left it.
    pub fn start_clock(&mut self, state: &State) {
        let worked_ms = state.open_turn.map_or(0, |turn| turn.worked_ms);
        let limit_ms = state.configuration().limits.timeout_ms;
        let left = limit_ms.map(|limit| Duration::from_millis(limit.saturating_sub(worked_ms)));
        self.deadline = left.map(|left| Instant::now() + left);
        self.is_out_of_time.set(false);
    }

    pub fn pending(&self, control: &Control, state: &State) -> Option<Interruption> {
        let is_waiting = self.is_waiting(state);
        let is_late = !is_waiting && self.deadline.is_some_and(|at| at <= Instant::now());
        let out_of_time = (is_late || self.is_out_of_time.get())
            .then_some(Interruption::End(Ending::Exhausted(Resource::Time)));
        requested(control.requests(), is_waiting).or(out_of_time)
    }

    /// `None` if a signal comes first.
    pub async fn unless_signalled<T>(
        &self,
        control: &Control,
        state: &State,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let is_waiting = self.is_waiting(state);
        control
            .unless(|requests| requested(requests, is_waiting).is_some(), work)
            .await
    }

    /// `None` if a signal or the deadline comes first.
    pub async fn unless_interrupted<T>(
        &self,
        control: &Control,
        state: &State,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let work = self.unless_signalled(control, state, work);
        let Some(deadline) = self.deadline else {
            return work.await;
        };
        let timed = tokio::time::timeout_at(deadline, work).await;
        if timed.is_err() {
            self.is_out_of_time.set(true);
        }
        timed.ok()?
    }

    /// Under a supervisor, a server that says nothing for as long as a whole turn may take is down.
    /// That must not use up the turn, so the deadline holds only once the reply has begun.
    pub async fn during_model_call(
        &self,
        control: &Control,
        state: &State,
        has_content: &Cell<bool>,
        call: impl Future<Output = Result<(), Failure>>,
    ) -> Option<Result<(), Failure>> {
        let mut call = pin!(call);
        let limit = state
            .configuration()
            .limits
            .timeout_ms
            .map(Duration::from_millis);
        if let Some(limit) = limit.filter(|_| self.is_supervised) {
            let until_content = std::future::poll_fn(|cx| match call.as_mut().poll(cx) {
                Poll::Pending if has_content.get() => Poll::Ready(None),
                polled => polled.map(Some),
            });
            let begun = tokio::time::timeout(limit, until_content);
            match self.unless_signalled(control, state, begun).await? {
                Err(_) => return Some(Err(failure::stalled(limit))),
                Ok(Some(called)) => return Some(called),
                Ok(None) => {}
            }
        }
        self.unless_interrupted(control, state, call).await
    }

    pub async fn wait(&self, control: &Control, state: &State, delay: Option<Duration>) {
        // Up to a tenth more, by pid, keeps a fleet from returning all at once.
        let spread =
            |delay: Duration| delay.min(MOST_SPREAD_DELAY) * (std::process::id() % 100) / 1000;
        let delay = delay.map_or(Duration::MAX, |delay| delay.saturating_add(spread(delay)));
        let sleep = tokio::time::sleep(delay);
        if self.is_waiting(state) {
            let ends_wait =
                |requests: Requests| requests.look_again || requested(requests, true).is_some();
            control.unless(ends_wait, sleep).await;
            control.forget_look_again();
        } else {
            self.unless_interrupted(control, state, sleep).await;
        }
    }
}

fn requested(requests: Requests, is_waiting: bool) -> Option<Interruption> {
    if !is_waiting {
        return requests
            .cancel
            .then_some(Interruption::End(Ending::Cancelled));
    }
    if requests.cancel_is_deliberate {
        Some(Interruption::End(Ending::Cancelled))
    } else if requests.yield_turn {
        Some(Interruption::End(Ending::Yielded))
    } else {
        requests.exit.map(|_| Interruption::Leave)
    }
}
