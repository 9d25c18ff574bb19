//! Where hooks and the setting `ask` meet the pipeline.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::{Value, json};

use super::{ToolSettings, Toolbox, Valid};
use crate::tools::hooks::{Hooks, Moment, Setting, Verdict, dialect};
use crate::trace::{Call, Decider, Decision, Gate, State, ToolResult};

const ONE_EDIT_AT_A_TIME: &str = "It rewrites edits, and can do so only for a call with one edit.";

/// A hook at a call has printed `continue: false`.
pub(super) struct Halt {
    turn: u64,
    reason: String,
}

impl Toolbox {
    /// `None` if nothing has a say in this call. One that is invalid goes on, to get its error.
    ///
    /// A call that a person has approved comes here again, for the hooks of that moment.
    pub async fn gate(&self, call: &Call, state: &State) -> Option<Gate> {
        let approval = state.gate_of(call);
        let moment = match approval {
            Some(_) => Moment::AfterApproval,
            None => Moment::PreToolUse,
        };
        if self.settings.ask.0.is_empty() && !self.settings.hooks.has(moment) {
            return None;
        }
        let gated = state.as_gated(call);
        let Valid { tool, arguments } = self.validate(&gated).ok()?;
        let name = &tool.spec.name;
        let mut fields = self.hook_fields(name, &arguments, call);
        if let Some(approval) = approval {
            fields["question"] = json!(approval.reason);
        }
        let given_edit = (name == "edit").then(|| fields["tool_input"].clone());
        let mut verdict = self.run_hooks(moment, &tool.names(), fields, state).await;
        let is_ambiguous = |input: &mut Value| {
            given_edit.is_some_and(|given| dialect::changes_only_joined_edits(&given, input))
        };
        if verdict.input.take_if(is_ambiguous).is_some() {
            verdict.objection.get_or_insert(ONE_EDIT_AT_A_TIME.into());
        }

        let rewritten = verdict.input.map(|input| dialect::arguments(name, input));
        let arguments = rewritten.map(|inner| {
            if call.name == *name {
                inner
            } else {
                json!({"name": name, "arguments": inner})
            }
        });
        let is_listed = self.settings.ask.holds(&tool.names());
        let is_changed = arguments
            .as_ref()
            .is_some_and(|new| *new != gated.arguments);
        let (decision, by, reason) = match (verdict.objection, verdict.question) {
            (Some(reason), _) => (Decision::Deny, Decider::Hook, reason),
            (None, Some(reason)) => (Decision::Ask, Decider::Hook, reason),
            _ if approval.is_some() && is_changed => {
                let reason = "A hook has changed this call since it was approved.";
                (Decision::Ask, Decider::Hook, reason.into())
            }
            _ if is_listed && approval.is_none() => {
                (Decision::Ask, Decider::Setting, String::new())
            }
            _ if arguments.is_none() && verdict.context.is_empty() => return None,
            _ => (Decision::Allow, Decider::Hook, String::new()),
        };
        let earlier = approval.cloned().unwrap_or_default();
        Some(Gate {
            call_id: call.id.clone(),
            decision,
            by,
            reason,
            arguments: arguments.or(earlier.arguments),
            context: [earlier.context, verdict.context].concat(),
        })
    }

    /// Why the open turn must end, if a hook has said so.
    pub fn reason_to_halt(&self, state: &State) -> Option<String> {
        let halt = self.halt.borrow();
        let halt = halt.as_ref()?;
        (state.open_turn.is_some() && halt.turn == state.totals.turns).then(|| halt.reason.clone())
    }

    pub(super) fn hook_fields(&self, name: &str, arguments: &Value, call: &Call) -> Value {
        let input = dialect::input(name, arguments, &self.settings.cwd);
        json!({"tool_name": dialect::name(name), "tool_input": input, "tool_use_id": call.id})
    }

    pub fn run_hooks(
        &self,
        moment: Moment,
        names: &[&str],
        fields: Value,
        state: &State,
    ) -> impl Future<Output = Verdict> + use<> {
        let hooks = self.hooks_at(moment, names, state);
        async move {
            match hooks {
                Some(hooks) => hooks.run(fields).await,
                None => Verdict::default(),
            }
        }
    }

    pub(super) fn hooks_at(
        &self,
        moment: Moment,
        names: &[&str],
        state: &State,
    ) -> Option<DueHooks> {
        let ToolSettings {
            hooks,
            cwd,
            secrets,
            ..
        } = &self.settings;
        hooks.has(moment).then(|| DueHooks {
            hooks: hooks.clone(),
            halt: self.halt.clone(),
            turn: state.totals.turns,
            moment,
            names: names.iter().map(|name| name.to_string()).collect(),
            setting: Setting {
                shell: self.shell.clone(),
                cwd: cwd.clone(),
                secrets: secrets.clone(),
                common_fields: self.common_fields(state),
            },
        })
    }

    fn common_fields(&self, state: &State) -> Value {
        let trace = self.trace().and_then(|path| std::path::absolute(path).ok());
        json!({
            "session_id": self.run.id,
            "transcript_path": trace.map(|path| path.display().to_string()),
            "cwd": self.settings.cwd.to_string_lossy(),
            "model": state.configuration().model,
            "permission_mode": "default",
            "turn_id": state.totals.turns.to_string(),
        })
    }
}

/// The hooks of one moment, with all that they need in order to run later.
pub(super) struct DueHooks {
    hooks: Rc<Hooks>,
    halt: Rc<RefCell<Option<Halt>>>,
    turn: u64,
    moment: Moment,
    names: Vec<String>,
    setting: Setting,
}

impl DueHooks {
    async fn run(self, fields: Value) -> Verdict {
        let names: Vec<&str> = self.names.iter().map(String::as_str).collect();
        let verdict = self
            .hooks
            .run(self.moment, &names, fields, self.setting)
            .await;
        if verdict.halts && (self.moment.is_gate() || self.moment == Moment::PostToolUse) {
            self.halt.replace(Some(Halt {
                turn: self.turn,
                reason: verdict.objection.clone().unwrap_or_default(),
            }));
        }
        verdict
    }

    /// What they have to tell the model about a result.
    pub(super) async fn review(self, mut fields: Value, result: &ToolResult) -> Vec<String> {
        fields["tool_response"] =
            json!({"stdout": result.output, "stderr": "", "success": result.success});
        let verdict = self.run(fields).await;
        let objection = verdict
            .objection
            .map(|reason| format!("A hook objects to this result: {reason}"));
        objection.into_iter().chain(verdict.context).collect()
    }
}
