//! The `bash` command: the caller's own commands, whose output the model sees later.

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Shim;
use super::output::data;
use crate::compat::pi::{agent_settings, message, without_nulls};
use crate::runner::tool_setup;
use crate::tools::shell::{CommandEnd, Invocation, Shell};

#[derive(Default)]
pub struct Jobs {
    pub shell: Shell,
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

/// pi gives a caller's command no colours and no carriage returns.
fn plain(output: &str) -> String {
    let stripped = anstream::adapter::strip_str(output).to_string();
    stripped.replace('\r', "")
}

impl Shim {
    pub(super) fn start_bash(&mut self, command: Value) {
        let shell = self.bash.shell.clone();
        let cwd = self.setup.cwd.clone();
        let shell_setup = agent_settings::given(agent_settings::shell(&self.setup, Vec::new()))
            .and_then(|given| tool_setup::shell_setup(&given.to_group()?, &cwd));
        let secrets = self.engine.secrets.clone();
        let cancel = self.bash.cancel.clone();
        let out = self.out.clone();
        let job = async move {
            let run = async {
                let script = command["command"]
                    .as_str()
                    .context("command must be a string")?;
                let show = |piece: &str| {
                    out.event(without_nulls(json!({"type": "bash_execution_update", "id": command["id"], "delta": plain(piece)})));
                    out.stdout.flush_now();
                };
                let invocation = Invocation {
                    sandbox: None,
                    script,
                    setup: &shell_setup?,
                    cwd: &cwd,
                    secrets: &secrets,
                    limit: None,
                    cancel: &cancel,
                    on_output: &show,
                };
                let (end, kept) = shell.run(invocation).await?;
                let code = if let CommandEnd::Exited(code) = end {
                    Some(code)
                } else {
                    None
                };
                let truncated = kept.notice.is_some();
                let path = kept.spill.map(|path| path.display().to_string());
                Ok(without_nulls(json!({
                    "output": plain(&kept.text),
                    "exitCode": code,
                    "cancelled": code.is_none(),
                    "truncated": truncated,
                    "fullOutputPath": path,
                })))
            };
            let ran = run.await;
            (command, ran)
        };
        self.bash.running.push(job.boxed_local());
    }

    pub(super) fn finish_bash(&mut self, command: &Value, ran: Result<Value>) -> Result<()> {
        if let Ok(Value::Object(result)) = &ran {
            let mut message = json!({
                "role": "bashExecution",
                "command": command["command"],
                "timestamp": message::now(),
                "excludeFromContext": command["excludeFromContext"],
            });
            for (name, value) in result {
                message[name] = value.clone();
            }
            self.bash.unrecorded.push(without_nulls(message));
        }
        if self.is_idle() {
            self.record_bash_runs()?;
        }
        self.out.respond(command, ran.and_then(data));
        Ok(())
    }

    pub(super) fn record_bash_runs(&mut self) -> Result<()> {
        self.engine.history_is_stale |= !self.bash.unrecorded.is_empty();
        self.bash
            .unrecorded
            .drain(..)
            .try_for_each(|message| self.session.append_message(message))
    }
}
