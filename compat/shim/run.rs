//! One of pi's runs: a prompt, then its steers and follow-ups, each of which is a turn of the agent.

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

use super::engine::Engine;
use super::output::{Compacted, Data, data};
use super::queues::{Lane, Prompt};
use super::translate::Translator;
use super::{Activity, Shim};
use crate::compat::pi::agent_settings::Choices;
use crate::compat::pi::commands::Commands;
use crate::compat::pi::convert;
use crate::driver::Printed;
use crate::trace::{CompactionReason, Kind, Outcome, StopReason, TurnResult};

const BUSY: &str = "Agent is already processing. Specify streamingBehavior ('steer' or 'followUp') to queue the message.";
/// A yield cannot be taken back. If its steer is, the turn goes on with this.
const RESUME: &str = "Continue.";
const COMPACTION_CANCELLED: &str = "Compaction cancelled";

impl Shim {
    /// With `compact`, the agent is started for that alone.
    pub(super) async fn ready_engine(&mut self, compact: Option<String>) -> Result<()> {
        let session_file = self.session.path.as_ref();
        let choices = Choices {
            model: &self.model,
            thinking: self.thinking,
            session_id: self.session.id(),
            session_file: session_file.map(|path| path.display().to_string()),
        };
        let refresh =
            |engine: &mut Engine| engine.refresh_settings(&self.setup, &self.registry, &choices);
        if self.engine.history_is_stale || self.engine.driver.is_none() || compact.is_some() {
            self.engine
                .restart(&self.setup, &self.session, compact, &self.out, refresh)
                .await
        } else {
            refresh(&mut self.engine)
        }
    }

    pub(super) fn list_commands(&mut self) -> Vec<Value> {
        self.commands
            .get_or_insert_with(|| Commands::discover(&self.setup))
            .list()
    }

    pub(super) fn read_prompt(&mut self, command: &Value) -> Result<Prompt> {
        Prompt::read(command, |text| {
            text.starts_with('/').then(|| {
                self.commands
                    .get_or_insert_with(|| Commands::discover(&self.setup))
                    .expand(text)
            })?
        })
    }

    pub(super) async fn prompt(&mut self, command: &Value) -> Result<()> {
        let answer = match (self.is_idle(), command["streamingBehavior"].as_str()) {
            (false, Some("steer")) => self.enqueue(Lane::Steering, command),
            (false, Some("followUp")) => self.enqueue(Lane::FollowUp, command),
            (false, _) => Err(anyhow!(BUSY)),
            (true, _) => match self.read_prompt(command) {
                Err(error) => Err(error),
                Ok(prompt) => {
                    self.out
                        .respond(command, data(json!({"disposition": "started"})));
                    return self.begin_run(prompt).await;
                }
            },
        };
        self.out.respond(command, answer);
        Ok(())
    }

    pub(super) async fn begin_run(&mut self, prompt: Prompt) -> Result<()> {
        self.usage.mark(&self.setup.cwd);
        let run = Translator::new(self.out.clone(), self.model.clone());
        self.activity = Activity::Running(Box::new(run));
        self.deliver(Some(prompt), Lane::Steering).await
    }

    pub(super) fn enqueue(&mut self, lane: Lane, command: &Value) -> Result<Data> {
        let prompt = self.read_prompt(command)?;
        self.queues.push(lane, prompt, &self.out);
        self.yield_to_steers();
        data(json!({"disposition": "queued"}))
    }

    fn yield_to_steers(&mut self) {
        if let Some(driver) = self
            .engine
            .driver
            .as_mut()
            .filter(|_| self.queues.waiting(Lane::Steering) > 0)
        {
            driver.ask_to_yield();
        }
    }

    pub(super) fn abort(&mut self) {
        match &mut self.activity {
            Activity::Running(run) => run.aborted = true,
            Activity::Compacting(_, result @ Err(_)) => *result = Err(COMPACTION_CANCELLED.into()),
            _ => {}
        }
        if let Some(driver) = &mut self.engine.driver {
            driver.cancel();
        }
    }

    /// Announces `first` and what the lane has ready. All but the last go into the session.
    fn announce(&mut self, first: Option<Prompt>, lane: Lane) -> Result<Option<Prompt>> {
        let mode = self.setup.queue_mode(if matches!(lane, Lane::Steering) {
            "/steeringMode"
        } else {
            "/followUpMode"
        });
        let ready = if mode == "all" { usize::MAX } else { 1 };
        let Activity::Running(run) = &mut self.activity else {
            return Ok(None);
        };
        run.open_turn(&self.model, self.thinking);
        let mut last: Option<Prompt> = None;
        for prompt in first
            .into_iter()
            .chain(std::iter::from_fn(|| self.queues.pop(lane, &self.out)).take(ready))
        {
            run.user(&prompt.message);
            if let Some(earlier) = last.replace(prompt) {
                self.session.append_message(earlier.message)?;
                self.engine.history_is_stale = true;
            }
        }
        Ok(last)
    }

    async fn deliver(&mut self, first: Option<Prompt>, lane: Lane) -> Result<()> {
        let Some(prompt) = self.announce(first, lane)? else {
            return Ok(());
        };
        let ready = self.ready_engine(None).await;
        self.session.append_message(prompt.message)?;
        if let Err(error) = ready {
            return self.fail_run(&format!("{error:#}"));
        }
        if let Some(driver) = &mut self.engine.driver {
            driver.prompt(prompt.frame);
        }
        self.yield_to_steers();
        Ok(())
    }

    /// `None` means that the agent has ended.
    pub(super) async fn take_event(&mut self, printed: Option<Printed>) -> Result<()> {
        let Some(printed) = printed else {
            return self.agent_ended().await;
        };
        self.out.relay(&printed);
        self.engine.has_withdrawals |= printed.0.kind.withdraws();
        if matches!(printed.0.kind, Kind::Result(_)) {
            self.engine.pass_on_withdrawals(&mut self.session)?;
        }
        match (&mut self.activity, printed.0.kind) {
            (Activity::Running(run), Kind::Result(result)) if run.in_turn => {
                self.turn_ended(result).await?
            }
            (Activity::Running(run), kind) => run.translate(kind, &mut self.session)?,
            (Activity::Compacting(_, result), Kind::Compaction(done)) => {
                *result = Ok(convert::append_compaction(&mut self.session, &done, None)?)
            }
            (Activity::Compacting(_, result), Kind::InferEnd(end)) => {
                if let Some(failure) = end.error {
                    *result = Err(failure.message);
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn turn_ended(&mut self, result: TurnResult) -> Result<()> {
        let Activity::Running(run) = &mut self.activity else {
            return Ok(());
        };
        run.in_turn = false;
        let after_tools = run.last_stop == Some(StopReason::ToolUse);
        let is_broken = !run.last_stop.is_some_and(StopReason::is_kept);
        let may_go_on = !run.aborted && !is_broken;
        match result.outcome {
            Outcome::Crashed => self.fail_run(result.text()),
            Outcome::Cancelled | Outcome::Yielded if after_tools && !may_go_on => {
                // pi opens one more turn, which takes a waiting steer and ends in an empty reply.
                if let Some(steer) = self.announce(None, Lane::Steering)? {
                    self.session.append_message(steer.message)?;
                    self.engine.history_is_stale = true;
                }
                self.end_run(Some((StopReason::Cancelled, "")))
            }
            _ if may_go_on && self.queues.waiting(Lane::Steering) > 0 => {
                self.deliver(None, Lane::Steering).await
            }
            Outcome::Yielded => {
                self.deliver(Some(Prompt::new(RESUME, Vec::new())?), Lane::Steering)
                    .await
            }
            _ if may_go_on && self.queues.waiting(Lane::FollowUp) > 0 => {
                self.deliver(None, Lane::FollowUp).await
            }
            _ => self.end_run(None),
        }
    }

    fn fail_run(&mut self, cause: &str) -> Result<()> {
        self.engine.history_is_stale = true;
        self.end_run(Some((StopReason::Error, cause)))
    }

    /// The one place where a run ends, with a last reply that the model never gave if need be.
    fn end_run(&mut self, last_reply: Option<(StopReason, &str)>) -> Result<()> {
        if let Activity::Running(run) = std::mem::replace(&mut self.activity, Activity::Idle) {
            let mut aborted = run.aborted;
            run.finish(last_reply, &mut self.session)?;
            // pi answers this command before it settles, and does not count it as an abort.
            if self
                .deferred
                .first()
                .is_some_and(|next| next["type"] == "abort_retry")
            {
                self.out.respond(&self.deferred.remove(0), Ok(None));
                aborted = false;
            }
            self.out
                .event(json!({"type": "agent_settled", "aborted": aborted}));
        }
        self.record_bash_runs()
    }

    async fn agent_ended(&mut self) -> Result<()> {
        let Some(mut driver) = self.engine.driver.take() else {
            return Ok(());
        };
        let status = driver.wait().await?;
        match &self.activity {
            Activity::Idle => Ok(()),
            Activity::Compacting(..) => self.end_compaction(),
            // The next agent closes that turn as crashed, and its events end the run.
            Activity::Running(run) if run.in_turn && self.engine.has_open_turn() => {
                let respawned = self
                    .engine
                    .respawn(&self.setup, &self.session, &self.out)
                    .await;
                respawned.or_else(|error| self.fail_run(&format!("{error:#}")))
            }
            Activity::Running(_) => self.fail_run(&format!("the agent ended ({status})")),
        }
    }

    pub(super) async fn compact(&mut self, command: Value) {
        self.out
            .event(json!({"type": "compaction_start", "reason": "manual"}));
        let flag = command["customInstructions"]
            .as_str()
            .map_or("--compact".into(), |focus| format!("--compact={focus}"));
        let started = self.ready_engine(Some(flag)).await;
        let cause = started.as_ref().map_or_else(
            |error| format!("{error:#}"),
            |()| "Nothing to compact (session too small)".into(),
        );
        self.activity = Activity::Compacting(command, Err(cause));
        match &mut self.engine.driver {
            // With no input it exits when it is done, whether or not it found anything to do.
            Some(driver) => driver.close(),
            None => drop(self.end_compaction()),
        }
    }

    fn end_compaction(&mut self) -> Result<()> {
        let Activity::Compacting(command, result) =
            std::mem::replace(&mut self.activity, Activity::Idle)
        else {
            return Ok(());
        };
        let outcome = match &result {
            Ok(result) => Compacted::Done(result),
            Err(cause) if cause == COMPACTION_CANCELLED => Compacted::Aborted,
            Err(cause) => Compacted::Failed(format!("Compaction failed: {cause}")),
        };
        self.out.end_compaction(CompactionReason::Manual, outcome);
        self.out
            .respond(&command, result.map_err(anyhow::Error::msg).and_then(data));
        self.record_bash_runs()
    }
}
