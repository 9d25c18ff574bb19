//! The steps that bring a supervisor's runner in line with its folder.

use anyhow::{Result, bail};

use super::Supervisor;
use super::backoff::Backoff;
use super::parking::Parking;
use super::tenure::Loss;
use crate::agentd::socket::Request;
use crate::agentd::store::launch::NO_TRACE;
use crate::agentd::store::recovery::{self, Recovered, WaitingTurn};
use crate::agentd::store::spec;
use crate::runner::approval;
use crate::trace::Kind;

impl Supervisor {
    pub(super) async fn advance(&mut self) {
        self.notice_loss();
        if self.loss.is_none()
            && let Err(error) = self.follow_folder().await
        {
            self.note_failure(format!("{error:#}"));
            self.notice_loss();
        }
        self.signal_runner();
    }

    /// With its folder or its trace gone, a turn's work would be lost, so it is cancelled. With only
    /// the inbox gone it may finish, and the next supervisor finds its result.
    fn notice_loss(&mut self) {
        let inbox_loss = || (!self.queue.is_intact()).then_some(Loss::Inbox);
        let trace_bytes = self.tenure.trace_bytes().unwrap_or(u64::MAX);
        let is_cut = self
            .runner
            .as_mut()
            .is_some_and(|runner| runner.has_lost_trace(trace_bytes));
        let loss = self
            .tenure
            .loss(&self.folder)
            .or(is_cut.then_some(Loss::Trace))
            .or_else(inbox_loss);
        if loss.is_some() && loss != self.loss {
            self.loss = loss;
            self.obey(if loss == Some(Loss::Inbox) {
                Request::Stop
            } else {
                Request::StopNow
            });
        }
    }

    async fn follow_folder(&mut self) -> Result<()> {
        let is_edited = spec::fingerprint(&self.folder) != self.report.spec;
        if is_edited || self.folder.has_request() {
            self.parking = Parking::default();
            self.backoff = Backoff::default();
        }
        let is_held_up = self.report.error.is_some() && !self.backoff.is_due();
        if self.runner.is_none() {
            return self.replace_runner(is_held_up).await;
        }
        if is_held_up {
            // A cancel must still be seen. If that fails too, the next try says so.
            let _ = self.queue.refresh();
            return self.settle().await.or(Ok(()));
        }
        if is_edited || (self.report.error.is_some() && self.review.is_none()) {
            self.begin_review()?;
        }
        self.conclude_review()?;
        self.queue.refresh()?;
        self.settle().await?;
        self.dispatch().await
    }

    async fn replace_runner(&mut self, is_held_up: bool) -> Result<()> {
        if is_held_up || self.report.stopping {
            // Senders hear of a crash or a cancel at once. If this fails, so will the next start.
            let _ = self.queue.refresh();
            if self.queue.dispatched.is_some() {
                let _ = self.recover(WaitingTurn::Keep).await;
            }
            return Ok(());
        }
        // Or the last runner would seem to be up until the next is.
        self.save_report();
        self.start_runner().await?;
        self.dispatch().await
    }

    pub(super) async fn recover(&mut self, waiting: WaitingTurn) -> Result<Recovered> {
        let recovered = recovery::recover(&self.folder, &mut self.queue, waiting).await?;
        self.turns = recovered.turns;
        if let Some(result) = &recovered.result {
            self.hooks.announce(&self.folder, result);
        }
        Ok(recovered)
    }

    /// Tells the inbox, and so the sender, of a turn that has ended.
    async fn settle(&mut self) -> Result<()> {
        let Some(event) = self.unsettled.clone() else {
            return Ok(());
        };
        let bytes_at_dispatch = self
            .queue
            .dispatched
            .as_ref()
            .map_or(0, |sent| sent.trace_bytes);
        let is_recorded = self.tenure.trace_bytes()? > bytes_at_dispatch;
        self.tenure.sync_trace()?;
        self.queue
            .finish(Some(&event).filter(|_| is_recorded))
            .await?;

        self.unsettled = None;
        self.turns = event.turn.unwrap_or(self.turns + 1);
        if let Kind::Result(result) = &event.kind {
            self.parking.note_result(result);
        }
        self.hooks.announce(&self.folder, &event);
        if !is_recorded {
            bail!(NO_TRACE);
        }
        if self.report.error.is_none() {
            self.backoff = Backoff::default();
        }
        Ok(())
    }

    async fn dispatch(&mut self) -> Result<()> {
        let may_start_turn = !self.must_replace_or_end_runner()
            && self.review.is_none()
            && self.parking.current().is_none();
        let Some(runner) = &mut self.runner else {
            return Ok(());
        };
        let is_free = runner.driver.is_idle() && !runner.is_retiring;
        if may_start_turn && is_free && !self.queue.open.is_empty() {
            let trace_bytes = self.tenure.trace_bytes()?;
            if let Some(prompt) = self.queue.dispatch(self.turns + 1, trace_bytes).await? {
                runner.driver.prompt(prompt);
            }
        }
        Ok(())
    }

    fn must_replace_or_end_runner(&self) -> bool {
        self.report.stopping || self.report.awaits_new_runner || self.folder.has_request()
    }

    fn signal_runner(&mut self) {
        let must_go = self.must_replace_or_end_runner();
        let Some(runner) = &mut self.runner else {
            return;
        };
        runner.kill_if_overdue();
        if self.stops_now {
            runner.cancel_unless_waiting();
            runner.expect_exit();
        }
        if runner.driver.is_idle() {
            if must_go || runner.is_retiring {
                runner.retire();
                runner.expect_exit();
            }
            return;
        }
        if runner.waiting_call.is_some() && approval::answer_file(&self.folder.trace()).exists() {
            runner.end_suspension();
        }
        if self.queue.running_is_cancelled() {
            runner.driver.cancel();
        }
        if self.queue.has_waiting_steer() {
            runner.driver.ask_to_yield();
        }
        // New settings may end an outage. Any other turn keeps its runner, which may have a question open.
        let hands_over =
            self.report.awaits_new_runner && runner.may_hand_over && runner.parked.is_some();
        // It finishes the turn first, unless that only waits.
        if self.report.stopping || hands_over {
            runner.retire();
        }
    }
}
