//! What the loop asks of the world, carried out.

use super::{Live, Overseer};
use crate::runner::approval;
use crate::runner::caller::{self};
use crate::runner::turn::{Consent, Interruption, Review, World};
use crate::snapshots;
use crate::sys::stdio::note;
use crate::tools::hooks::Moment;
use crate::trace::spending::{Charge, LastDay};
use crate::trace::*;
use anyhow::Result;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use serde_json::json;
use std::rc::Rc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

impl Live {
    /// `None` without a daily budget.
    fn last_day(&mut self) -> Result<Option<(&LastDay, f64)>> {
        let budget = self.state().configuration().limits.max_cost_cents_per_day;
        if budget.is_some() && self.last_day.is_none() {
            let read = self.toolbox.trace().map(LastDay::read).transpose()?;
            self.last_day = Some(read.unwrap_or_default());
        }
        Ok(self.last_day.as_ref().zip(budget))
    }
}

impl World for Live {
    fn state(&self) -> &State {
        self.session.state()
    }

    fn record(&mut self, kind: impl Into<Kind>) -> Result<()> {
        let kind = kind.into();
        if let Some(last_day) = &mut self.last_day
            && let Some(charge) = Charge::of(&kind, Timestamp::now(), None)
        {
            last_day.add(charge);
        }
        self.session.record(kind)
    }

    fn day_is_spent_until(&mut self) -> Result<Option<Timestamp>> {
        let today = self.last_day()?;
        Ok(today.and_then(|(day, budget)| day.spent_until(budget)))
    }

    async fn snapshot_before(&mut self, calls: &[(usize, Call)]) -> Result<()> {
        let is_due = self.overseer == Overseer::Supervisor
            && self.toolbox.settings.takes_snapshots
            && !self.owes_snapshot()
            && calls
                .iter()
                .any(|(_, call)| self.toolbox.may_change_files(call))
            && snapshots::root_of(&self.toolbox.settings.cwd).is_some();
        if !is_due {
            return Ok(());
        }
        let taking = self.take_snapshot(Stage::Before);
        let control = &self.session.control;
        match self
            .interrupts
            .unless_interrupted(control, self.state(), taking)
            .await
        {
            Some(snapshot) => self.record(snapshot),
            None => Ok(()),
        }
    }

    async fn snapshot_after(&mut self) -> Result<()> {
        if !self.owes_snapshot() {
            return Ok(());
        }
        let taking = self.take_snapshot(Stage::After);
        let taken = self.session.control.unless(|_| false, taking).await;
        taken.map_or(Ok(()), |snapshot| self.record(snapshot))
    }

    fn start_clock(&mut self) {
        self.interrupts.start_clock(self.session.state());
    }

    async fn infer(&mut self, purpose: &Purpose) -> InferEnd {
        if self.interrupts.is_waiting(self.state()) {
            self.start_clock();
        }
        match self.caller.renew_key(&self.session, &self.interrupts).await {
            Some(Ok(None)) => {}
            Some(Ok(Some(key))) => self.add_key(key),
            unanswered => {
                return caller::ending(&self.session, unanswered.map(|one| one.map(drop)));
            }
        }
        self.caller
            .call(&self.session, &self.interrupts, purpose)
            .await
    }

    fn extras(&self) -> Vec<Extra> {
        self.caller.extras(self.state())
    }

    fn fall_back(&mut self) -> Result<bool> {
        let next = self.model_in_use + 1;
        if next == self.models.len() {
            return Ok(false);
        }
        self.use_model(next)?;
        Ok(true)
    }

    fn update_configuration(&mut self) -> Result<()> {
        let due = self.due_configuration();
        if due == *self.state().configuration() {
            Ok(())
        } else {
            self.session.record(due)
        }
    }

    async fn review_prompt(&mut self, prompt: &str) -> Review {
        self.review(Moment::UserPromptSubmit, &[], json!({"prompt": prompt}))
            .await
    }

    async fn review_request(&mut self) -> Result<Review> {
        if !self.toolbox.settings.hooks.has(Moment::BeforeModel) {
            return Ok(Review::default());
        }
        let mut review = self.review(Moment::BeforeModel, &[], json!({})).await;
        if let Some(reason) = &review.objection
            && review.halts
            && !reason.is_empty()
        {
            note(format_args!("agent: a hook has ended the turn: {reason}"));
        }
        if review.objection.is_none()
            && let Err(error) = self.take_up_settings(self.model_in_use).await?
        {
            review.objection = Some(format!("The settings are wrong: {error:#}"));
        }
        Ok(review)
    }

    async fn review_answer(&mut self, answer: &str, is_repeat: bool) -> Review {
        if !self.toolbox.settings.hooks.has(Moment::Stop) {
            return Review::default();
        }
        let fields = json!({"stop_hook_active": is_repeat, "last_assistant_message": answer});
        self.review(Moment::Stop, &[], fields).await
    }

    async fn gate(&mut self, call: &Call) -> Option<Gate> {
        let gating = self.toolbox.gate(call, self.state());
        self.interrupts
            .unless_interrupted(&self.session.control, self.state(), gating)
            .await?
    }

    async fn ask_person(&mut self, call: &ToolCall, reason: &str) -> Consent {
        match (self.overseer, self.toolbox.trace()) {
            (Overseer::Supervisor, Some(trace)) => {
                approval::from_file(trace, self.state().totals.turns, call)
            }
            (Overseer::Terminal, _) => {
                self.session.control.stdout.flush_now();
                let asking = approval::from_terminal(call, reason);
                let consent = self
                    .interrupts
                    .unless_signalled(&self.session.control, self.state(), asking)
                    .await;
                self.start_clock();
                consent.unwrap_or(Consent::NobodyToAsk)
            }
            _ => Consent::NobodyToAsk,
        }
    }

    fn fit_answer(&self, answer: &str) -> Result<String, String> {
        self.schema
            .as_ref()
            .map_or(Ok(answer), |schema| schema.check(answer))
            .map(String::from)
    }

    fn reviews_prompts(&self) -> bool {
        self.toolbox.settings.hooks.has(Moment::UserPromptSubmit)
    }

    fn plan_batch(&mut self) -> Result<usize> {
        let today = self.last_day()?;
        let cents_left = today.map(|(day, budget)| day.cents_left(budget));
        let most_delegates =
            today.map_or(usize::MAX, |(day, budget)| day.charges_left(budget).max(1));
        Ok(self
            .toolbox
            .plan_batch(self.session.state(), cents_left, most_delegates))
    }

    fn start_tool(&mut self, place: usize, call: &Call) {
        if self.running_tools.is_empty() {
            self.cancel_tools = CancellationToken::new();
        }
        let printer = self.session.printer.clone();
        let empty_delta = Delta {
            kind: DeltaKind::Output,
            index: place,
            text: String::new(),
            call_id: Some(call.id.clone()),
            tool_name: Some(call.name.clone()),
        };
        let show = move |text: &str| {
            printer.delta(Delta {
                text: text.into(),
                ..empty_delta.clone()
            })
        };
        let running = self
            .toolbox
            .run(call, self.state(), &self.cancel_tools, Rc::new(show));
        self.running_tools.push_back(running.boxed_local());
    }

    async fn next_tool_result(&mut self) -> Option<ToolResult> {
        if self.running_tools.is_empty() {
            return None;
        }
        let next = self.running_tools.next();
        let control = &self.session.control;
        if let Some(result) = self
            .interrupts
            .unless_interrupted(control, self.session.state(), next)
            .await
        {
            return result;
        }
        self.cancel_tools.cancel();
        self.running_tools.next().await
    }

    async fn wait(&mut self, delay: Option<Duration>) {
        self.interrupts
            .wait(&self.session.control, self.state(), delay)
            .await;
    }

    fn can_suspend(&self) -> bool {
        self.interrupts.is_supervised && self.state().open_turn.is_some()
    }

    fn reload_settings(&mut self) -> Result<()> {
        match self.sources.resolve() {
            Ok(setup) => self.reconfigure(setup),
            // The supervisor reports a wrong `agent.md`. The turn goes on as it was set up.
            Err(_) => self.use_model(0),
        }
    }

    fn interruption(&mut self) -> Option<Interruption> {
        let pending = self.interrupts.pending(&self.session.control, self.state());
        pending.or_else(|| {
            let reason = self.toolbox.reason_to_halt(self.state())?;
            let message = format!("a hook stopped the turn. {reason}");
            Some(Interruption::End(Ending::rejected(message.trim_end())))
        })
    }

    fn asked_to_yield(&mut self) -> bool {
        self.session.control.requests().yield_turn
    }
}
