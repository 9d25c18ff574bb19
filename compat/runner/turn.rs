//! One turn under pi: its events become the trace's, and signals become its commands.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::process::{GATE, Pi};
use crate::common::json::string;
use crate::compat::pi::context::Context;
use crate::compat::pi::message;
use crate::provider::failure;
use crate::runner::session::Session;
use crate::trace::content::{calls_of, parse_prompt, text_of};
use crate::trace::*;

struct Turn<'a> {
    session: &'a mut Session,
    pi: &'a mut Pi,
    model: &'a str,
    max_iterations: u64,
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
    /// How much of each command's output has been shown.
    shown: HashMap<String, String>,
    has_begun: bool,
    /// Whether pi has more to do after an `agent_end`.
    goes_on: bool,
    /// The id of the latest question whether it has.
    question: String,
}

pub async fn run(
    session: &mut Session,
    pi: &mut Pi,
    model: &str,
    max_iterations: u64,
    prompt: String,
) -> Result<Ending> {
    let blocks = parse_prompt(&prompt);
    session.record(AgentStart { prompt })?;
    let images: Value = blocks
        .iter()
        .filter(|block| block.as_text().is_none())
        .filter_map(message::block)
        .collect();
    pi.reap_orphans();
    pi.send(json!({"type": "prompt", "message": text_of(&blocks), "images": images}));
    let mut turn = Turn {
        session,
        pi,
        model,
        max_iterations,
        iteration: 0,
        ending: Ending::rejected("pi gave no reply"),
        stopped_by: None,
        gate: None,
        announced: false,
        inferring: None,
        calls: Vec::new(),
        tools_started: Instant::now(),
        shown: HashMap::new(),
        has_begun: false,
        goes_on: false,
        question: String::new(),
    };
    turn.follow().await
}

impl Turn<'_> {
    async fn follow(&mut self) -> Result<Ending> {
        loop {
            // Before its first model call pi can lose an abort, so the gate takes care of that one.
            let may_abort = self.iteration > 0 && self.stopped_by.is_none();
            let control = &self.session.control;
            let is_stopping = self.stopped_by.is_some();
            let event = async {
                if is_stopping {
                    self.pi.next().await
                } else {
                    control.paced(self.pi.next()).await
                }
            };
            match control
                .unless(|asked| asked.cancel && may_abort, event)
                .await
            {
                None => {
                    self.stopped_by = Some(Ending::Cancelled);
                    self.pi.send(json!({"type": "abort_retry"}));
                    self.pi.send(json!({"type": "abort"}));
                }
                Some(None) => return Ok(Ending::Crashed),
                Some(Some(event)) if self.take(&event)? => break,
                Some(Some(_)) => self.answer_gate()?,
            }
        }
        Ok(match (self.stopped_by.take(), self.ending.clone()) {
            (Some(stop), ending) if !matches!(ending, Ending::Completed(_)) => stop,
            (_, ending) => ending,
        })
    }

    /// Returns whether the turn is over.
    fn take(&mut self, event: &Value) -> Result<bool> {
        let message = &event["message"];
        match string(&event["type"]) {
            "extension_ui_request" if event["title"] == GATE => {
                self.gate = Some(event["id"].clone())
            }
            // Nobody is there to answer another extension.
            "extension_ui_request" => self.pi.send(
                json!({"type": "extension_ui_response", "id": event["id"], "cancelled": true}),
            ),
            "response" if event["command"] == "prompt" && event["success"] == false => {
                self.ending = Ending::Failed(self.failure_in(string(&event["error"])));
                return Ok(true);
            }
            // An extension's slash command starts no run.
            "response" if event["command"] == "prompt" => self.ask_if_settled(),
            "agent_start" => (self.has_begun, self.goes_on) = (true, true),
            "turn_start" => self.announced = true,
            "message_update" => self.show(&event["assistantMessageEvent"], message),
            "tool_execution_update" => self.show_output(event),
            "message_end" if message["role"] == "assistant" => self.end_reply(message)?,
            "message_end" if message["role"] == "toolResult" => {
                let duration_ms = self.tools_started.elapsed().as_millis() as u64;
                self.session.record(ToolResult {
                    iteration: self.iteration,
                    duration_ms,
                    ..message::read_result(message)
                })?;
            }
            "auto_retry_start" => {
                self.goes_on = true;
                let number = |field: &str| event[field].as_u64().unwrap_or(0);
                let error = self.failure_in(string(&event["errorMessage"])).message;
                self.session.record(Retry {
                    attempt: number("attempt") as u32,
                    max_attempts: number("maxAttempts") as u32,
                    delay_ms: number("delayMs"),
                    error,
                })?;
            }
            "compaction_start" => self.goes_on = true,
            "compaction_end" => {
                self.record_compaction(event)?;
                if self.has_begun && event["willRetry"] != true {
                    self.ask_if_settled();
                }
            }
            // Older releases have no `agent_settled`. What follows an `agent_end` there is announced
            // before the answer to any later command.
            "agent_end" | "agent_settled" => self.ask_if_settled(),
            "auto_retry_end" if event["success"] == false => self.ask_if_settled(),
            "response" if event["id"] == self.question => {
                let is_busy =
                    event["data"]["isStreaming"] == true || event["data"]["isCompacting"] == true;
                return Ok(!self.goes_on && !is_busy);
            }
            _ => {}
        }
        Ok(false)
    }

    fn ask_if_settled(&mut self) {
        self.goes_on = false;
        self.question = crate::common::files::random_hex(16);
        self.pi
            .send(json!({"type": "get_state", "id": self.question}));
    }

    fn answer_gate(&mut self) -> Result<()> {
        let Some(id) = self.gate.take_if(|_| self.announced) else {
            return Ok(());
        };
        self.announced = false;
        let asked = self.session.control.requests();
        let after_tools = !self.calls.is_empty();
        let stop = match () {
            () if asked.cancel => Some(Ending::Cancelled),
            () if after_tools && asked.yield_turn => Some(Ending::Yielded),
            () if after_tools && self.iteration == self.max_iterations => {
                Some(Ending::Exhausted(Resource::Iterations))
            }
            () => None,
        };
        self.stopped_by = self.stopped_by.take().or(stop);
        if self.stopped_by.is_none() || self.iteration == 0 {
            self.iteration += u64::from(after_tools || self.iteration == 0);
            self.inferring = Some(Instant::now());
            let digest = self.session.state().history.measure().digest_in_hex();
            self.session.record(InferStart {
                model: self.model.into(),
                iteration: self.iteration,
                digest,
                purpose: Purpose::default(),
            })?;
        }
        self.pi.send(json!({"type": "extension_ui_response", "id": id, "confirmed": self.stopped_by.is_none()}));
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
        self.calls = calls_of(&end.content)
            .filter(|_| end.stop_reason.is_kept())
            .cloned()
            .collect();
        self.ending = match (end.stop_reason, text_of(&end.content)) {
            (StopReason::Error, _) => Ending::Failed(end.error.clone().unwrap_or_default()),
            (StopReason::Cancelled, _) => Ending::Cancelled,
            (StopReason::Length, _) => Ending::Exhausted(Resource::Output),
            (_, text) if self.calls.is_empty() && !crate::common::text::is_blank(&text) => {
                Ending::Completed(text)
            }
            _ => Ending::empty_reply(),
        };
        self.session.record(end)?;
        self.tools_started = Instant::now();
        for Call {
            id,
            name,
            arguments,
            ..
        } in self.calls.clone()
        {
            self.session.record(ToolCall {
                iteration: self.iteration,
                call_id: id,
                tool_name: name,
                tool_args: arguments,
            })?;
        }
        Ok(())
    }

    fn record_compaction(&mut self, event: &Value) -> Result<()> {
        let session = self.pi.session()?;
        let context = Context::of(&session);
        let Some(compaction) = context.compaction().filter(|_| event["result"].is_object()) else {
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

    fn show(&self, step: &Value, message: &Value) {
        let kind = match string(&step["type"]) {
            "text_delta" => DeltaKind::Text,
            "thinking_delta" => DeltaKind::Thinking,
            "toolcall_delta" => DeltaKind::Arguments,
            _ => return,
        };
        let index = step["contentIndex"].as_u64().unwrap_or(0) as usize;
        let [call_id, tool_name] =
            ["id", "name"].map(|field| message["content"][index][field].as_str().map(String::from));
        self.session.printer.delta(Delta {
            kind,
            index,
            text: string(&step["delta"]).into(),
            call_id,
            tool_name,
        });
    }

    /// pi's updates are cumulative, until the output is so long that they show only its end.
    fn show_output(&mut self, event: &Value) {
        let id = string(&event["toolCallId"]);
        let whole = string(&event["partialResult"]["content"][0]["text"]);
        let shown = self.shown.entry(id.into()).or_default();
        let Some(text) = whole.strip_prefix(&**shown).map(String::from) else {
            return;
        };
        shown.push_str(&text);
        let index = self
            .calls
            .iter()
            .position(|call| call.id == id)
            .unwrap_or(0);
        let call_id = Some(id.into());
        let tool_name = Some(string(&event["toolName"]).into());
        self.session.printer.delta(Delta {
            kind: DeltaKind::Output,
            index,
            text,
            call_id,
            tool_name,
        });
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
