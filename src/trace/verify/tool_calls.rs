//! The checks of a call's gate, its start and its result.

use anyhow::{Context, Result, ensure};

use super::{Verifier, ensure_equal};
use crate::trace::{Decider, Decision, Gate, StopReason, ToolCall, ToolResult};

impl Verifier {
    pub(super) fn check_gate(&self, gate: &Gate) -> Result<()> {
        let mut calls = self.state.open_calls().map(|(_, call)| call);
        let call = calls
            .find(|call| call.id == gate.call_id)
            .context("the gate is for no open call")?;
        // Hooks have their say again after an approval.
        let Some(earlier) = self.state.gate_of(call).filter(|gate| !gate.is_approval()) else {
            return Ok(());
        };
        ensure!(
            earlier.decision == Decision::Ask,
            "the call's gate has already decided"
        );
        ensure!(
            gate.decision != Decision::Allow || gate.by == Decider::Person,
            "only a person approves"
        );
        ensure_equal("gate.arguments", &gate.arguments, &earlier.arguments)
    }

    pub(super) fn check_tool_call(&mut self, recorded: &ToolCall) -> Result<()> {
        let last = self.turn.last_inference.as_ref();
        let is_whole = last.is_some_and(|last| {
            !matches!(last.stop_reason, StopReason::Length | StopReason::Refusal)
        });
        ensure!(
            is_whole && !self.turn.is_closing,
            "a call runs that must not"
        );
        let mut unstarted = self.state.open_calls().skip(self.turn.running_calls.len());
        let (_, call) = unstarted.next().context("the reply has no further call")?;
        let has_passed = self
            .state
            .gate_of(call)
            .is_none_or(|gate| gate.decision == Decision::Allow);
        ensure!(has_passed, "a call runs that has not passed its gate");
        ensure_equal(
            "tool_call",
            recorded,
            &ToolCall::of(&self.state.as_gated(call), self.iteration()),
        )?;
        self.turn.running_calls.push_back(call.id.clone());
        Ok(())
    }

    pub(super) fn check_tool_result(&mut self, result: &ToolResult) -> Result<()> {
        let (_, call) = self
            .state
            .open_calls()
            .next()
            .context("no call awaits a result")?;
        ensure_equal("tool_result.call_id", &result.call_id, &call.id)?;
        ensure_equal("tool_result.tool_name", &result.tool_name, &call.name)?;
        ensure_equal(
            "tool_result.iteration",
            &result.iteration,
            &self.iteration(),
        )?;
        if self.turn.running_calls.pop_front().is_none() {
            ensure!(!result.success, "a call succeeds that has no tool_call");
            self.turn.is_closing |= self
                .state
                .gate_of(call)
                .is_none_or(|gate| gate.decision != Decision::Deny);
        }
        Ok(())
    }

    fn iteration(&self) -> u64 {
        self.state.open_turn.map_or(0, |turn| turn.iteration)
    }
}
