//! The `bash` command: the caller's own commands, whose output the model sees later.

use std::rc::Rc;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Shim;
use super::output::data;
use crate::compat::pi::{message, without_nulls};
use crate::tools::bash::{Exit, Shell};

#[derive(Default)]
pub struct Jobs {
    pub shell: Option<Rc<Shell>>,
    running: FuturesUnordered<LocalBoxFuture<'static, (Value, Result<Value>)>>,
    cancel: CancellationToken,
    /// Messages that wait for the run to end, so as not to part a call from its result.
    unrecorded: Vec<Value>,
}

impl Jobs {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn abort(&mut self) {
        std::mem::take(&mut self.cancel).cancel();
    }

    /// The next command to end, with its result.
    pub async fn next(&mut self) -> (Value, Result<Value>) {
        match self.running.next().await {
            Some(ended) => ended,
            None => std::future::pending().await,
        }
    }
}

impl Shim {
    pub(super) fn start_bash(&mut self, command: Value) {
        let shell = self
            .bash
            .shell
            .get_or_insert_with(|| {
                Shell::new(self.setup.cwd.clone(), self.engine.secrets.clone()).into()
            })
            .clone();
        let (cancel, out) = (self.bash.cancel.clone(), self.out.clone());
        let job = async move {
            let run = async {
                let script = command["command"].as_str().context("command must be a string")?;
                let show = |piece: &str| {
                    out.event(without_nulls(json!({"type": "bash_execution_update", "id": command["id"], "delta": piece})));
                    out.stdout.flush_now();
                };
                let (exit, kept) = shell.run(script, None, &cancel, &show).await?;
                let code = if let Exit::Code(code) = exit { Some(code) } else { None };
                let (truncated, path) =
                    (kept.notice.is_some(), kept.spill.map(|path| path.display().to_string()));
                Ok(without_nulls(
                    json!({"output": kept.text, "exitCode": code, "cancelled": code.is_none(), "truncated": truncated, "fullOutputPath": path}),
                ))
            };
            let ran = run.await;
            (command, ran)
        };
        self.bash.running.push(job.boxed_local());
    }

    pub(super) fn finish_bash(&mut self, command: &Value, ran: Result<Value>) -> Result<()> {
        if let Ok(Value::Object(result)) = &ran {
            let mut message = json!({"role": "bashExecution", "command": command["command"], "timestamp": message::now(), "excludeFromContext": command["excludeFromContext"]});
            message.as_object_mut().into_iter().for_each(|fields| fields.extend(result.clone()));
            self.bash.unrecorded.push(without_nulls(message));
        }
        if self.is_idle() {
            self.record_bash_runs()?;
        }
        self.out.respond(command, ran.and_then(data));
        Ok(())
    }

    pub(super) fn record_bash_runs(&mut self) -> Result<()> {
        self.engine.stale |= !self.bash.unrecorded.is_empty();
        self.bash.unrecorded.drain(..).try_for_each(|message| self.session.append_message(message))
    }
}
