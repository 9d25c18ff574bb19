//! Turns the agent's events into pi's, in pi's order, and keeps the pi session up to date.
//!
//! Mind the words: pi's "turn" is one model call with its tools, and its "agent" is the whole run.

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::lifecycle::{Lifecycle, Spelt, spelt};
use super::outcome;
use super::output::{Compacted, Output};
use super::stream::{Reply, ToolOutput};
use crate::compat::pi::model::Model;
use crate::compat::pi::session::Session;
use crate::compat::pi::{convert, message, without_nulls};
use crate::trace::content::calls_of;
use crate::trace::*;

pub struct Translator {
    out: Output,
    model: Model,
    thinking: &'static str,
    pub aborted: bool,
    /// Between the agent's `agent_start` and its `result`.
    pub in_turn: bool,
    pub last_stop: Option<StopReason>,
    prompt: Option<Value>,
    /// Those since pi's `agent_start`, while that is open.
    messages: Option<Vec<Spelt>>,
    turn_is_open: bool,
    streaming: Option<Reply>,
    /// The reply whose tools are running, their output so far, and their results.
    tools: Option<(Spelt, Vec<ToolOutput>, Vec<Spelt>)>,
    /// A failed reply. It joins the session only if no retry follows.
    failed: Option<Value>,
    /// Whether the agent tries a refused request in another form. Clients hear of that only if it works.
    is_on_trial: bool,
    retries: u32,
    compacting: Option<CompactionReason>,
}

impl Translator {
    pub fn new(out: Output, model: Model) -> Self {
        Self {
            out,
            model,
            thinking: "off",
            aborted: false,
            in_turn: false,
            last_stop: None,
            prompt: None,
            messages: None,
            turn_is_open: false,
            streaming: None,
            tools: None,
            failed: None,
            is_on_trial: false,
            retries: 0,
            compacting: None,
        }
    }

    pub fn awaits_retry(&self) -> bool {
        self.retries > 0 && self.messages.is_none()
    }

    /// For a turn of the agent, which may have another model than the last.
    pub fn open_turn(&mut self, model: &Model, thinking: &'static str) {
        self.thinking = thinking;
        self.model = model.clone();
        self.last_stop = None;
        self.ensure_open();
    }

    fn ensure_open(&mut self) {
        if self.messages.is_none() {
            self.messages = Some(Vec::new());
            self.out.event(Lifecycle::AgentStart);
        }
        if !std::mem::replace(&mut self.turn_is_open, true) {
            self.out.event(Lifecycle::TurnStart);
        }
    }

    fn close_turn(&mut self, message: &Spelt, tool_results: &[Spelt]) {
        self.turn_is_open = false;
        self.out.event(Lifecycle::TurnEnd {
            message,
            tool_results,
        });
    }

    fn close_agent(&mut self, will_retry: bool) {
        if let Some(messages) = &self.messages.take() {
            self.out.event(Lifecycle::AgentEnd {
                messages,
                will_retry,
            });
        }
    }

    fn end_message(&mut self, message: &Spelt) {
        self.out.event(Lifecycle::MessageEnd { message });
        self.messages.get_or_insert_default().push(message.clone());
    }

    fn whole_message(&mut self, message: &Spelt) {
        self.out.event(Lifecycle::MessageStart { message });
        self.end_message(message);
    }

    pub fn user(&mut self, message: &Value) {
        self.whole_message(&spelt(message));
        self.prompt = Some(message.clone());
    }

    /// When text that was held back to be merged is due.
    pub fn flush_at(&self) -> Option<Instant> {
        let outputs = self
            .tools
            .iter()
            .flat_map(|(_, outputs, _)| outputs)
            .map(|output| output.pace.due);
        outputs
            .chain(self.streaming.iter().map(|reply| reply.pace.due))
            .flatten()
            .min()
    }

    pub fn flush(&mut self) {
        for reply in self.streaming.iter_mut() {
            reply.flush(&self.out);
        }
        for output in self.tools.iter_mut().flat_map(|(_, outputs, _)| outputs) {
            output.flush(&self.out);
        }
    }

    pub fn translate(&mut self, kind: Kind, session: &mut Session) -> Result<()> {
        match kind {
            Kind::AgentStart(_) => self.in_turn = true,
            _ if !self.in_turn => {}
            Kind::InferEnd(InferEnd { probe: true, .. }) => {}
            Kind::Message(Message::User { content }) => {
                session.append_message(message::user(&content))?
            }
            Kind::InferStart(InferStart {
                purpose:
                    Purpose {
                        summarize: Some(plan),
                        ..
                    },
                ..
            }) if self.compacting.is_none() => {
                if self.failed.take().is_some() {
                    self.close_agent(true);
                }
                self.compacting = Some(plan.reason);
                self.out
                    .event(json!({"type": "compaction_start", "reason": plan.reason}));
            }
            Kind::InferStart(InferStart {
                purpose: Purpose {
                    summarize: None, ..
                },
                ..
            }) => {
                self.end_compaction(None);
                self.is_on_trial = self.failed.is_some();
                if !self.is_on_trial {
                    self.ensure_open();
                }
            }
            Kind::Compaction(compaction) => {
                let result =
                    convert::append_compaction(session, &compaction, self.prompt.as_ref())?;
                self.end_compaction(Some(result));
            }
            _ if self.compacting.is_some() => {}
            Kind::InferEnd(end) if self.is_on_trial && end.error.is_some() => {}
            Kind::Delta(_) | Kind::InferEnd(_) if self.is_on_trial => {
                self.is_on_trial = false;
                self.failed = None;
                self.ensure_open();
                self.translate(kind, session)?;
            }
            Kind::Delta(delta) if delta.kind == DeltaKind::Output => {
                let output = self
                    .tools
                    .as_mut()
                    .and_then(|(_, outputs, _)| outputs.get_mut(delta.index));
                if let Some(output) = output {
                    output.push(&delta.text, &self.out);
                }
            }
            Kind::Delta(delta) => self
                .streaming
                .get_or_insert_with(|| Reply::start(&self.model, &self.out))
                .push(delta, &self.out),
            Kind::InferEnd(end) => self.end_reply(&end, session)?,
            Kind::ToolResult(result) => self.end_tool(&result, session)?,
            Kind::Retry(Retry {
                attempt,
                max_attempts,
                delay_ms,
                error,
            }) => {
                self.failed = None;
                self.retries = attempt;
                self.close_agent(true);
                self.out.event(json!({
                    "type": "auto_retry_start",
                    "attempt": attempt,
                    "maxAttempts": max_attempts,
                    "delayMs": delay_ms,
                    "errorMessage": error,
                }));
            }
            _ => {}
        }
        Ok(())
    }

    fn end_compaction(&mut self, result: Option<Value>) {
        let Some(reason) = self.compacting.take() else {
            return;
        };
        let outcome = match &result {
            Some(result) => Compacted::Done(result),
            None if self.aborted => Compacted::Aborted,
            None => Compacted::Failed("Auto-compaction failed".into()),
        };
        self.out.end_compaction(reason, outcome);
    }

    fn end_reply(&mut self, end: &InferEnd, session: &mut Session) -> Result<()> {
        let mut reply = message::assistant(end, &self.model.provider, &self.model.cost);
        reply["thinkingLevel"] = self.thinking.into();
        let message = spelt(&reply);
        match self.streaming.take() {
            None if end.content.is_empty() => self
                .out
                .event(Lifecycle::MessageStart { message: &message }),
            streamed => streamed
                .unwrap_or_else(|| Reply::start(&self.model, &self.out))
                .finish(end, &reply, &self.out),
        }
        // The session is written first: a client may read it as soon as it sees the event.
        let stored = message::stored(reply, end);
        if end.stop_reason == StopReason::Error {
            self.failed = Some(stored)
        } else {
            session.append_message(stored)?
        }
        self.end_message(&message);
        self.last_stop = Some(end.stop_reason);
        if end.stop_reason != StopReason::Error && self.retries > 0 {
            self.out.event(json!({"type": "auto_retry_end", "success": true, "attempt": std::mem::take(&mut self.retries)}));
        }

        let outputs: Vec<_> = calls_of(&end.content)
            .filter(|_| end.stop_reason.is_kept())
            .map(|call| ToolOutput::start(call, &self.out))
            .collect();
        for output in outputs.iter() {
            output.greet(&self.out);
        }
        if outputs.is_empty() {
            self.close_turn(&message, &[])
        } else {
            self.tools = Some((message, outputs, Vec::new()))
        }
        Ok(())
    }

    fn end_tool(&mut self, result: &ToolResult, session: &mut Session) -> Result<()> {
        let Some((reply, mut outputs, mut results)) = self.tools.take() else {
            return Ok(());
        };
        let message = outcome::message_of(result);
        session.append_message(message.clone())?;
        outputs[results.len()].flush(&self.out);
        self.out.event(without_nulls(json!({
            "type": "tool_execution_end",
            "toolCallId": result.call_id,
            "toolName": result.tool_name,
            "result": outcome::of(result, &message),
            "isError": !result.success,
            "durationMs": message["durationMs"],
        })));
        results.push(spelt(&message));
        if results.len() < outputs.len() {
            self.tools = Some((reply, outputs, results));
        } else {
            for message in results.iter() {
                self.whole_message(message);
            }
            self.close_turn(&reply, &results);
        }
        Ok(())
    }

    pub fn finish(
        mut self,
        last_reply: Option<(StopReason, &str)>,
        session: &mut Session,
    ) -> Result<()> {
        self.end_compaction(None);
        let was_waiting = self.awaits_retry();
        if let Some((stop_reason, cause)) =
            last_reply.or(self.turn_is_open.then_some((StopReason::Cancelled, "")))
        {
            self.ensure_open();
            let origin = self.model.origin();
            let error = Some(Failure {
                message: cause.into(),
                ..Failure::default()
            });
            self.end_reply(
                &InferEnd {
                    stop_reason,
                    origin,
                    error,
                    ..InferEnd::default()
                },
                session,
            )?;
        }
        let error = self
            .failed
            .as_ref()
            .map(|failed| failed["errorMessage"].clone());
        if let Some(failed) = self.failed.take() {
            session.append_message(failed)?;
        }
        self.close_agent(false);
        if self.retries > 0 {
            let error = error
                .filter(|_| !was_waiting)
                .unwrap_or("Retry cancelled".into());
            self.out.event(json!({"type": "auto_retry_end", "success": false, "attempt": self.retries, "finalError": error}));
        }
        Ok(())
    }
}
