//! What wakes a supervisor: its runner, a client, a signal or an alarm. It only takes note here.

use std::time::Duration;

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use tokio::time::Instant;

use super::backoff::{self, Backoff};
use super::review::Review;
use super::runner::Notice;
use super::{SETTLING_TIME, Supervisor};
use crate::agentd::socket::Request;
use crate::sys::process;
use crate::sys::signals::{Signal, Termination};

impl Supervisor {
    /// Waits for something that calls for a look at the folder.
    pub(super) async fn wait(&mut self) {
        while !self.wait_once().await {}
    }

    /// Returns whether to look now.
    async fn wait_once(&mut self) -> bool {
        let alarm = self.next_alarm();
        let notice = async {
            match &mut self.runner {
                Some(runner) => runner.next_notice().await,
                None => std::future::pending().await,
            }
        };
        let end_of_review = OptionFuture::from(self.review.as_mut().map(Review::end));
        tokio::select! {
            notice = notice => self.hear(notice).await,
            // Until now, its process may have stood in the way of others that have died.
            Some(()) = end_of_review => self.reap(),
            Some(request) = self.clients.next_request() => self.obey(request),
            signal = self.signals.next() => return self.take_signal(signal),
            () = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {
                self.look_at = None;
                self.reap();
            }
        }
        true
    }

    fn next_alarm(&self) -> Option<Instant> {
        let is_trying = self.review.is_some() && self.backoff.is_due();
        let must_try_again = self.runner.is_none() || (self.report.error.is_some() && !is_trying);
        let next_try = (must_try_again && !self.report.stopping).then_some(self.backoff.next_try);
        let kill = self.runner.as_ref().and_then(|runner| runner.kill_at);
        let unpark = self.parking.current().map(|parked| {
            let left = parked.until.duration_since(Timestamp::now());
            Instant::now() + Duration::try_from(left).unwrap_or_default()
        });
        [next_try, kill, unpark, self.look_at]
            .into_iter()
            .flatten()
            .min()
    }

    /// Returns whether to look now.
    pub(super) fn take_signal(&mut self, signal: Signal) -> bool {
        match signal {
            Signal::SIGIO => {
                self.look_at.get_or_insert(Instant::now() + SETTLING_TIME);
                return false;
            }
            Signal::SIGCHLD => self.reap(),
            Signal::SIGINT => self.obey(Request::StopNow),
            Signal::SIGTERM if self.signals.termination() == Termination::Repeated => {
                self.obey(Request::StopNow);
            }
            _ => self.obey(Request::Stop),
        }
        true
    }

    pub(super) fn obey(&mut self, request: Request) {
        match request {
            Request::Look | Request::Stream => {}
            Request::TryNow => self.backoff = Backoff::default(),
            Request::Stop | Request::StopNow => self.report.stopping = true,
        }
        self.stops_now |= request == Request::StopNow;
    }

    fn reap(&mut self) {
        let awaited = [
            self.runner_pid(),
            self.review.as_ref().and_then(Review::pid),
        ];
        while let Some(pid) = process::reap(&awaited) {
            self.hooks.running.retain(|hook| *hook != pid);
        }
    }

    async fn hear(&mut self, notice: Notice) {
        match notice {
            Notice::Result(event) if self.queue.dispatched.is_some() => {
                self.unsettled = Some(*event)
            }
            Notice::Question(event) => {
                // The command may answer at once.
                self.publish();
                self.hooks.announce(&self.folder, &event);
            }
            Notice::Result(_) | Notice::ParkingChanged => {}
            Notice::Ended => self.runner_ended().await,
        }
    }

    async fn runner_ended(&mut self) {
        let Some(mut runner) = self.runner.take() else {
            return;
        };
        // The next runner is the judge of the edit. If there is to be none, the last report says so.
        if !self.report.stopping {
            self.review = None;
        }
        let status = runner.driver.wait().await;
        process::kill_children(&self.hooks.running);
        self.has_left_turn_waiting = runner.is_suspended();
        // Recovery finds that result in the trace.
        self.unsettled = None;
        if runner.is_retiring || runner.started_at.elapsed() > backoff::LONGEST_DELAY {
            self.backoff = Backoff::default();
        }
        if !runner.is_retiring && !self.report.stopping {
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            self.note_failure(format!("the runner ended ({status})"));
            self.report.awaits_new_runner = true;
        }
    }
}
