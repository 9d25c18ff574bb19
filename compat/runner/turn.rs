//! One turn under pi: its events become the trace's, and signals become its commands.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::approvals::Approvals;
use super::command_turn::{self, Remarks};
use super::deltas::{Outputs, Replies};
use super::dialog;
use super::outage::{GO_ON, Waits, awaits_model};
use super::process::{Heard, MODEL_CALL_GATE, Pi};
use crate::common::json::string;
use crate::compat::pi::context::Context;
use crate::compat::pi::{self, message};
use crate::provider::failure;
use crate::runner::Interruption;
use crate::runner::control::Requests;
use crate::runner::session::Session;
use crate::trace::content::{calls_of, parse_prompt, text_of};
use crate::trace::*;

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub trace: &'a Path,
    pub session_file: &'a Path,
    pub max_iterations: Option<u64>,
}

pub struct Prompt {
    pub given: String,
    /// What pi makes of a template or a `/skill:`. The trace must have what the model gets.
    pub expanded: Option<String>,
}

struct Turn<'a> {
    session: &'a mut Session,
    pi: &'a mut Pi,
    place: Place<'a>,
    approvals: Approvals<'a>,
    remarks: Remarks,
    iteration: u64,
    /// How the turn ends if pi stops here.
    ending: Ending,
    /// Set once we have made pi stop.
    stopped_by: Option<Ending>,
    /// The id of the gate's question, until it is answered.
    gate: Option<Value>,
    /// Whether pi has announced the model call that the gate holds.
    announced: bool,
    inferring: Option<Instant>,
    calls: Vec<Call>,
    tools_started: Instant,
    replies: Replies,
    outputs: Outputs,
    /// The call that pi began on last, until its result.
    begun_call: Option<ToolCall>,
    has_begun: bool,
    /// The text of the prompt, until the run's first message. The trace already has it.
    awaited_prompt: Option<String>,
    /// Whether pi has kept its latest reply.
    has_reply: bool,
}

/// Records the whole turn, unless it is left waiting for the next runner. If pi dies in it, that is an error.
///
/// With no prompt, it goes on with the turn that is open.
pub async fn run(
    session: &mut Session,
    pi: &mut Pi,
    place: Place<'_>,
    prompt: Option<Prompt>,
) -> Result<()> {
    let goes_on = prompt.is_none();
    pi.prompt(prompt.as_ref().map_or(GO_ON, |prompt| &prompt.given));
    let mut awaited_prompt = None;
    if let Some(Prompt { given, expanded }) = prompt {
        let text = expanded.unwrap_or(given);
        awaited_prompt = Some(text_of(&parse_prompt(&text)));
        session.record(AgentStart::new(text))?;
    }
    let iteration = session.state().open_turn.map_or(0, |turn| turn.iteration);
    let mut turn = Turn {
        session,
        pi,
        approvals: Approvals::new(place.trace),
        place,
        remarks: Remarks::default(),
        iteration,
        ending: Ending::rejected("pi gave no reply"),
        stopped_by: None,
        gate: None,
        announced: false,
        inferring: None,
        calls: Vec::new(),
        tools_started: Instant::now(),
        replies: Replies::default(),
        outputs: Outputs::default(),
        begun_call: None,
        has_begun: goes_on,
        awaited_prompt,
        has_reply: goes_on,
    };
    let mut waits = Waits::new(super::is_supervised(place.trace));
    while turn.follow().await? {
        let has_waited = match &turn.ending {
            Ending::Failed(failure) if turn.stopped_by.is_none() && turn.iteration > 0 => {
                waits.wait_after(failure, turn.session).await?
            }
            _ => false,
        };
        if !has_waited && turn.stopped_by.is_none() {
            return turn.close();
        }
        match waits.interruption(turn.session) {
            Some(Interruption::Leave) => return Ok(()),
            Some(Interruption::End(ending)) => return turn.session.end_turn(ending),
            None if has_waited => turn.go_on(),
            None => return turn.close(),
        }
    }
    turn.close_without_pi().await
}

/// For a message that an extension has added.
pub fn record_added(message: &Value, session: &mut Session) -> Result<()> {
    match message::for_model(message) {
        Some(Message::User { content }) if content.iter().any(Block::is_substantial) => {
            session.record(Message::User { content })
        }
        _ => Ok(()),
    }
}

impl Turn<'_> {
    /// Returns whether pi is still there.
    async fn follow(&mut self) -> Result<bool> {
        loop {
            let is_stopping = self.stopped_by.is_some();
            // pi cannot leave a dialog open for another process, so a stop ends that wait too.
            let is_waiting = self.approvals.is_waiting() || self.pi.dialogs.has_question();
            // Before its first model call pi can lose an abort, so the gate takes care of that one.
            let may_abort = !is_stopping && (self.iteration > 0 || is_waiting);
            let must_abort = |asked: Requests| {
                let ends_wait = is_waiting && (asked.exit.is_some() || asked.yield_turn);
                may_abort && (asked.cancel || ends_wait)
            };
            let can_hurry = self.pi.can_hurry();
            let control = &self.session.control;
            let hearing = async {
                if is_stopping {
                    self.pi.next().await
                } else {
                    control.paced(self.pi.next()).await
                }
            };
            let has_news = |asked: Requests| {
                must_abort(asked) || asked.look_again || (asked.cancel && can_hurry)
            };
            match control.unless(has_news, hearing).await {
                None if must_abort(control.requests()) => self.abort()?,
                None if control.requests().cancel && can_hurry => self.pi.hurry(),
                None => {
                    control.forget_look_again();
                    self.approvals.look_for_answer(self.session, self.pi)?;
                }
                Some(None) => return Ok(false),
                Some(Some(Heard::Settled)) => return Ok(true),
                Some(Some(Heard::Wake)) => {}
                Some(Some(Heard::Dialog(dialog))) if is_stopping => self.pi.dialogs.refuse(&dialog),
                Some(Some(Heard::Dialog(dialog))) => {
                    self.approvals
                        .add(dialog, self.begun_call.clone(), self.session)?;
                }
                Some(Some(Heard::DialogIsOver(number))) => {
                    self.approvals.remove(number, self.session)?
                }
                Some(Some(Heard::Event(event))) => {
                    self.take(&event)?;
                    self.answer_gate()?;
                }
            }
        }
    }

    fn abort(&mut self) -> Result<()> {
        let asked = self.session.control.requests();
        let is_steered = asked.yield_turn && !asked.cancel;
        self.stopped_by = Some(if is_steered {
            Ending::Yielded
        } else {
            Ending::Cancelled
        });
        self.pi.send(json!({"type": "abort_retry"}));
        self.pi.send(json!({"type": "abort"}));
        self.approvals.refuse_all(self.session, self.pi)
    }

    fn go_on(&mut self) {
        self.ending = Ending::rejected("pi did not go on after the outage");
        self.pi.prompt(GO_ON);
    }

    async fn close_without_pi(self) -> Result<()> {
        let stdout = self.session.control.stdout.clone();
        if self.session.control.requests().cancel {
            Self {
                stopped_by: Some(Ending::Cancelled),
                ..self
            }
            .close()?;
        } else if !(super::is_supervised(self.place.trace) && awaits_model(self.session.state())) {
            self.session.end_turn(Ending::Crashed)?;
        }
        stdout.finish().await?;
        bail!("pi ended in the middle of a turn");
    }

    fn close(mut self) -> Result<()> {
        if self.stopped_by.is_some() {
            self.approvals.refuse_all(self.session, self.pi)?;
        }
        self.approvals.carry_over(self.session, self.pi)?;
        let ending = match (self.stopped_by, self.ending) {
            (stop, _) if !self.has_begun => stop.unwrap_or(self.remarks.ending()),
            (Some(stop), ending) if !matches!(ending, Ending::Completed(_)) => stop,
            (_, ending) => ending,
        };
        if self.has_begun {
            return self.session.end_turn(ending);
        }
        let mut events = command_turn::closing(self.session.state(), ending).into_iter();
        events.try_for_each(|kind| self.session.record(kind))
    }

    fn take(&mut self, event: &Value) -> Result<()> {
        let message = &event["message"];
        self.remarks.hear(event);
        match string(&event["type"]) {
            "extension_ui_request" if event["title"] == MODEL_CALL_GATE => {
                self.gate = Some(event["id"].clone())
            }
            "agent_start" => self.has_begun = true,
            "turn_start" => self.announced = true,
            "message_update" => {
                let delta = self.replies.delta(event);
                self.show(delta);
            }
            "tool_execution_start" => {
                let (id, _) = message::split_call_id(&event["toolCallId"]);
                let call = self.calls.iter().find(|call| call.id == id);
                self.begun_call = call.map(|call| ToolCall::of(call, self.iteration));
            }
            "tool_execution_update" => {
                let delta = self.outputs.delta(event, &self.calls);
                self.show(delta);
            }
            "message_end" => self.end_message(message)?,
            "auto_retry_start" => {
                let number = |field: &str| event[field].as_u64().unwrap_or(0);
                let error = self.failure_in(string(&event["errorMessage"])).message;
                self.session.record(Retry {
                    attempt: number("attempt") as u32,
                    max_attempts: number("maxAttempts") as u32,
                    delay_ms: number("delayMs"),
                    error,
                })?;
            }
            "compaction_end" => self.record_compaction(event)?,
            _ => {}
        }
        Ok(())
    }

    fn end_message(&mut self, message: &Value) -> Result<()> {
        match string(&message["role"]) {
            "assistant" => self.end_reply(message),
            "toolResult" => {
                // A result closes the question in the trace, though the extension may still wait.
                self.approvals.carry_over(self.session, self.pi)?;
                self.begun_call = None;
                self.session.record(ToolResult {
                    iteration: self.iteration,
                    duration_ms: self.tools_started.elapsed().as_millis() as u64,
                    ..message::read_result(message)
                })
            }
            "system" => Ok(()),
            _ => match self.awaited_prompt.take_if(|_| self.has_begun) {
                Some(prompt) => self.take_first_message(message, &prompt),
                None => record_added(message, self.session),
            },
        }
    }

    /// A command or an input handler may have put another in the prompt's place, and pi scales images.
    /// An extension may also have added a message before it, which the trace then has after it.
    fn take_first_message(&mut self, message: &Value, prompt: &str) -> Result<()> {
        let state = self.session.state();
        let last_seq = state.history.entries().last().map(|entry| entry.seq);
        if last_seq == state.open_turn.map(|turn| turn.prompt_seq)
            && let Some(Message::User { content }) = message::for_model(message)
            && text_of(&content) == prompt
        {
            return Ok(());
        }
        let withdrawn = command_turn::without_prompt(state);
        self.session.record(Withdrawn { withdrawn })?;
        record_added(message, self.session)
    }

    /// Before a model call.
    fn reason_to_stop(&self) -> Option<Ending> {
        let asked = self.session.control.requests();
        if asked.cancel {
            return Some(Ending::Cancelled);
        }
        if self.calls.is_empty() {
            return None;
        }
        if asked.yield_turn {
            return Some(Ending::Yielded);
        }
        let is_spent = Some(self.iteration) == self.place.max_iterations;
        is_spent.then_some(Ending::Exhausted(Resource::Iterations))
    }

    fn answer_gate(&mut self) -> Result<()> {
        let Some(id) = self.gate.take_if(|_| self.announced) else {
            return Ok(());
        };
        self.announced = false;
        self.stopped_by = self.stopped_by.take().or(self.reason_to_stop());
        if self.stopped_by.is_none() || self.iteration == 0 {
            let is_retry = self.iteration > 0 && !self.has_reply;
            if !is_retry {
                self.iteration += 1;
            }
            self.inferring = Some(Instant::now());
            let digest = self.session.state().history.measure().digest_in_hex();
            self.session.record(InferStart {
                model: self.session.state().configuration().model.clone(),
                iteration: self.iteration,
                digest,
                purpose: Purpose::default(),
            })?;
        }
        let may_go_on = self.stopped_by.is_none();
        self.pi
            .send(dialog::response_to(&id, "confirmed", may_go_on));
        Ok(())
    }

    fn end_reply(&mut self, message: &Value) -> Result<()> {
        // What the gate stopped was never asked.
        let Some(started) = self.inferring.take() else {
            return Ok(());
        };
        let mut end = InferEnd {
            iteration: self.iteration,
            duration_ms: started.elapsed().as_millis() as u64,
            ..message::read_reply(message)
        };
        if end.stop_reason == StopReason::Error && self.stopped_by.is_some() {
            end.stop_reason = StopReason::Cancelled;
        }
        end.error = (end.stop_reason == StopReason::Error)
            .then(|| self.failure_in(string(&message["errorMessage"])));
        self.has_reply = end.stop_reason.is_kept();
        self.calls = calls_of(&end.content)
            .filter(|_| end.stop_reason.is_kept())
            .cloned()
            .collect();
        self.ending = match (end.stop_reason, text_of(&end.content)) {
            (StopReason::Error, _) => Ending::Failed(end.error.clone().unwrap_or_default()),
            (StopReason::Cancelled, _) => Ending::Cancelled,
            (StopReason::Length, _) => Ending::Exhausted(Resource::Output),
            // If pi stops after these, a tool has asked it to.
            _ if !self.calls.is_empty() => Ending::Yielded,
            (_, text) if crate::common::text::is_blank(&text) => Ending::empty_reply(),
            (_, text) => Ending::Completed(text),
        };
        self.session.record(end)?;
        self.tools_started = Instant::now();
        for call in &self.calls {
            self.session.record(ToolCall::of(call, self.iteration))?;
        }
        Ok(())
    }

    fn record_compaction(&mut self, event: &Value) -> Result<()> {
        if !event["result"].is_object() {
            return Ok(());
        }
        let mut session = pi::session::Session::open(self.place.session_file, Path::new("/"))?;
        // pi may have gone on, and we have yet to hear of what it has added since.
        session.leaf = session
            .entries
            .iter()
            .rposition(|entry| entry.kind == "compaction");
        let context = Context::of(&session);
        let Some(compaction) = context.compaction() else {
            return Ok(());
        };
        // Before the run begins, pi has yet to add the prompt that the trace already has.
        let kept = context
            .history(&Default::default())
            .entries()
            .len()
            .saturating_sub(1)
            + usize::from(!self.has_begun);
        let kept_from = self
            .session
            .state()
            .history
            .entries()
            .iter()
            .rev()
            .take(kept)
            .filter(|entry| !entry.item.is_summary())
            .map(|entry| entry.seq)
            .min();
        let reason = CompactionReason::deserialize(&event["reason"]).unwrap_or_default();
        self.session.record(Compaction {
            reason,
            kept,
            kept_from,
            ..compaction
        })
    }

    fn show(&self, delta: Option<Delta>) {
        if let Some(delta) = delta {
            self.session.printer.delta(delta);
        }
    }

    /// pi gives only the text of an error, which begins with its status if it had one.
    fn failure_in(&self, text: &str) -> Failure {
        let status = text.get(..3).and_then(|status| status.parse().ok());
        let body = if status.is_some() {
            text[3..].trim_start_matches([':', ' '])
        } else {
            text
        };
        let failure = failure::from_response(status, &Default::default(), body);
        failure::for_record(failure, self.session.secrets())
    }
}
