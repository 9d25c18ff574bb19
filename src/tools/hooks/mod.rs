//! Commands and URLs of the user's that hear of prompts, calls and answers, and may stop or change them.
//!
//! A hook at a gate fails closed: if it crashes, is late or prints nonsense, it has said no.

mod config;
pub mod dialect;
mod handlers;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::shell::Shell;
use super::shell::helper::Finished;
use crate::common::secrets::Secrets;
use crate::common::{json, text};
use crate::sys::stdio::note;
use config::Hook;
pub use config::Moment;

const BLOCKS: i32 = 2;
const MOST_QUOTED_BYTES: usize = 2000;
const MOST_CONTEXT_BYTES: usize = 20_000;

#[derive(Default)]
pub struct Hooks(Vec<Hook>);

/// Where hooks run, and what each is told of the run.
pub struct Setting {
    pub shell: Shell,
    pub cwd: PathBuf,
    pub secrets: Secrets,
    pub common_fields: Value,
}

/// What the hooks of one moment have said, taken together.
#[derive(Default)]
pub struct Verdict {
    pub objection: Option<String>,
    /// The objection is to the whole turn.
    pub halts: bool,
    /// Why a person should be asked, which may be empty.
    pub question: Option<String>,
    pub input: Option<Value>,
    /// For the model.
    pub context: Vec<String>,
    /// These join the history word for word, as the user's.
    pub messages: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Printed {
    r#continue: Option<bool>,
    stop_reason: Option<String>,
    system_message: Option<String>,
    #[serde(rename = "suppressOutput")]
    _suppress_output: Value,
    decision: Option<String>,
    reason: Option<String>,
    hook_specific_output: Specific,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Specific {
    #[serde(rename = "hookEventName")]
    _hook_event_name: Value,
    permission_decision: Option<String>,
    permission_decision_reason: Option<String>,
    updated_input: Option<serde_json::Map<String, Value>>,
    additional_context: Option<String>,
    messages: Vec<String>,
}

impl Hooks {
    pub fn read(
        paths: &[PathBuf],
        mut text_of: impl FnMut(&Path) -> Result<String>,
    ) -> Result<Self> {
        let files = paths
            .iter()
            .map(|path| config::parse(path, &text_of(path)?))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self(files.into_iter().flatten().collect()))
    }

    pub fn remove(&mut self, moment: Moment) {
        self.0.retain(|hook| hook.moment != moment);
    }

    pub fn has(&self, moment: Moment) -> bool {
        self.0.iter().any(|hook| hook.moment == moment)
    }

    /// Runs those that match any of `names` in order, each on the input as the last has left it.
    pub async fn run(
        &self,
        moment: Moment,
        names: &[&str],
        fields: Value,
        setting: Setting,
    ) -> Verdict {
        let mut input = setting.common_fields.clone();
        input["hook_event_name"] = json::name(&moment).into();
        for (key, value) in fields.as_object().into_iter().flatten() {
            input[key] = value.clone();
        }
        let mut verdict = Verdict::default();
        for hook in self
            .0
            .iter()
            .filter(|hook| hook.moment == moment && hook.matches(names))
        {
            let finished = handlers::call(hook, &input, &setting).await;
            if let Err(error) = finished.and_then(|done| verdict.hear(moment, done)) {
                let problem = format!("the {moment:?} hook {} failed: {error:#}", hook.handler);
                match moment {
                    Moment::PreToolUse
                    | Moment::AfterApproval
                    | Moment::UserPromptSubmit
                    | Moment::BeforeModel => verdict.objection = Some(problem),
                    _ => note(format_args!("agent: {}", setting.secrets.mask(problem))),
                }
            }
            if verdict.objection.is_some() {
                break;
            }
            if let Some(rewritten) = &verdict.input {
                input["tool_input"] = rewritten.clone();
            }
        }
        let bounded = |words: &String| {
            text::elide(&setting.secrets.mask(words), MOST_CONTEXT_BYTES).into_owned()
        };
        Verdict {
            objection: verdict.objection.as_ref().map(bounded),
            context: verdict.context.iter().map(bounded).collect(),
            ..verdict
        }
    }
}

impl Verdict {
    pub fn hear(
        &mut self,
        moment: Moment,
        Finished {
            code,
            stdout,
            stderr,
        }: Finished,
    ) -> Result<()> {
        if code == BLOCKS {
            self.objection = Some(stderr.trim().into());
            return Ok(());
        }
        ensure!(
            code == 0,
            "it exited with {code}. {}",
            text::tail(stderr.trim(), MOST_QUOTED_BYTES)
        );
        let printed = stdout.trim();
        if printed.is_empty() {
            return Ok(());
        }
        if !printed.starts_with('{') {
            match moment {
                Moment::SessionStart | Moment::UserPromptSubmit => {
                    self.context.push(printed.into())
                }
                Moment::PreToolUse | Moment::AfterApproval | Moment::BeforeModel => {
                    bail!("it printed no JSON, but {}", text::preview(printed, 200))
                }
                Moment::PostToolUse | Moment::Stop => {}
            }
            return Ok(());
        }
        self.take(moment, json::parse_str(printed)?)
    }

    fn take(&mut self, moment: Moment, printed: Printed) -> Result<()> {
        let specific = printed.hook_specific_output;
        if let Some(message) = printed.system_message {
            note(format_args!("agent: {message}"));
        }
        self.context.extend(specific.additional_context);
        ensure!(
            specific.messages.is_empty() || matches!(moment, Moment::BeforeModel | Moment::Stop),
            "it gave messages, which only BeforeModel and Stop may add"
        );
        self.messages.extend(specific.messages);
        self.input = specific
            .updated_input
            .map(Value::Object)
            .or(self.input.take());
        if printed.r#continue == Some(false) {
            self.halts = moment != Moment::Stop;
            // At a stop, an objection would mean the opposite.
            self.objection = self.halts.then(|| printed.stop_reason.unwrap_or_default());
            return Ok(());
        }
        let reason = specific
            .permission_decision_reason
            .or(printed.reason)
            .unwrap_or_default();
        for decision in [printed.decision, specific.permission_decision]
            .into_iter()
            .flatten()
        {
            match &*decision.to_lowercase() {
                "allow" | "approve" => {}
                "deny" | "block" => self.objection = Some(reason.clone()),
                "ask" | "defer" => self.question = Some(reason.clone()),
                _ => bail!("it gave the unknown decision {decision:?}"),
            }
        }
        Ok(())
    }
}
