//! Takes a reply's calls through the gate, and runs those that pass.

use super::{Consent, Step, World, stop_if_interrupted, suspend};
use crate::trace::*;

/// Runs the open calls in batches. Each batch has ended before the next begins.
pub async fn run(world: &mut impl World) -> Step<()> {
    let iteration = world.state().open_turn.map_or(0, |turn| turn.iteration);
    while let Some(first) = first_open(world.state()) {
        stop_if_interrupted(world)?;
        let batch = passing_calls(world).await?;
        match world.state().gate_of(&first).cloned() {
            Some(gate) if gate.decision == Decision::Ask => {
                ask(world, &first, gate, iteration).await?
            }
            Some(gate) if gate.decision == Decision::Deny => {
                world.record(denial(&first, &gate, iteration))?
            }
            _ => {}
        }
        world.snapshot_before(&batch).await?;
        if !batch.is_empty() {
            stop_if_interrupted(world)?;
        }
        for (place, call) in batch {
            world.record(ToolCall::of(&call, iteration))?;
            world.start_tool(place, &call);
        }
        while let Some(result) = world.next_tool_result().await {
            world.record(ToolResult {
                iteration,
                ..result
            })?;
        }
    }
    Ok(())
}

fn first_open(state: &State) -> Option<Call> {
    state.open_calls().next().map(|(_, call)| call.clone())
}

/// The next batch as it is to run, up to the first call that may not. So nothing runs while a person is asked.
async fn passing_calls(world: &mut impl World) -> Step<Vec<(usize, Call)>> {
    let size = world.plan_batch()?;
    let candidates = world.state().open_calls().take(size);
    let candidates: Vec<(usize, Call)> = candidates
        .map(|(place, call)| (place, call.clone()))
        .collect();
    let mut batch = Vec::new();
    for (place, call) in candidates {
        if world.state().gate_of(&call).is_none_or(Gate::is_approval) {
            let gate = world.gate(&call).await;
            stop_if_interrupted(world)?;
            if let Some(gate) = gate {
                world.record(gate)?;
            }
        }
        if world
            .state()
            .gate_of(&call)
            .is_some_and(|gate| gate.decision != Decision::Allow)
        {
            break;
        }
        batch.push((place, world.state().as_gated(&call)));
    }
    Ok(batch)
}

async fn ask(world: &mut impl World, call: &Call, gate: Gate, iteration: u64) -> Step<()> {
    let question = ToolCall::of(&world.state().as_gated(call), iteration);
    let (decision, by, reason) = loop {
        let consent = world.ask_person(&question, &gate.reason).await;
        stop_if_interrupted(world)?;
        match consent {
            Consent::Given => break (Decision::Allow, Decider::Person, gate.reason.clone()),
            Consent::Withheld(reason) => break (Decision::Deny, Decider::Person, reason),
            Consent::NobodyToAsk => break (Decision::Deny, Decider::Nobody, gate.reason.clone()),
            Consent::Pending => {
                let waiting = Suspension {
                    reason: SuspensionReason::Approval,
                    message: gate.reason.clone(),
                    call: Some(question.clone()),
                    until: None,
                };
                suspend(world, waiting, None).await?;
            }
        }
    };
    // The person's time is not the turn's.
    world.start_clock();
    Ok(world.record(Gate {
        decision,
        by,
        reason,
        ..gate
    })?)
}

fn denial(call: &Call, gate: &Gate, iteration: u64) -> ToolResult {
    let cause = match gate.by {
        Decider::Person => "the user denied this call",
        Decider::Nobody => "this call needs a person's approval, and there is nobody to ask",
        _ => "a hook blocked this call",
    };
    ToolResult {
        iteration,
        call_id: call.id.clone(),
        tool_name: call.name.clone(),
        output: format!("Not run: {cause}. {}", gate.reason)
            .trim_end()
            .into(),
        ..ToolResult::default()
    }
}
