//! `agentd replay`: one line for each event.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{duration, events_until};
use crate::common::colour::Colour;
use crate::common::json::{items, name, string};
use crate::common::text::{self, preview};
use crate::trace::content::describe;
use crate::trace::{Configuration, Kind, Message};

const WIDTH: usize = 100;

pub fn show(trace: &Path, at: Option<u64>, only_tools: bool, out: &mut impl Write) -> Result<()> {
    for event in events_until(trace, at)? {
        let event = event?;
        if only_tools && !matches!(event.kind, Kind::ToolCall(_) | Kind::ToolResult(_)) {
            continue;
        }
        let colour = match &event.kind {
            Kind::AgentStart(_) => Colour::Cyan,
            Kind::ToolResult(result) if !result.success => Colour::Red,
            Kind::ToolCall(_) | Kind::ToolResult(_) => Colour::Yellow,
            Kind::Result(result) if result.success => Colour::Green,
            Kind::Result(_) | Kind::AgentError(_) | Kind::Retry(_) => Colour::Red,
            _ => Colour::Dim,
        };
        let seq = event.seq.unwrap_or(0);
        let time = event.timestamp.strftime("%m-%d %H:%M:%S%.3f");
        let turn = event
            .turn
            .map(|turn| format!("t{turn}"))
            .unwrap_or_default();
        let label = colour.on(&format!("{:14}", event.kind.name()));
        let details = details(&event.kind, only_tools);
        writeln!(
            out,
            "{seq:>5}  {time}  {turn:4} {label} {}",
            text::printable(&details).replace('\n', " ")
        )?;
    }
    Ok(())
}

pub(super) fn details(kind: &Kind, whole_arguments: bool) -> String {
    match kind {
        Kind::SessionStart(start) if !start.configuration.has_model() => start.runner.clone(),
        Kind::SessionStart(start) => {
            let Configuration {
                provider,
                model,
                cwd,
                ..
            } = &start.configuration;
            format!("{} on {provider} {model} in {cwd}", start.runner)
        }
        Kind::Configuration(configuration) => json!(configuration.settings).to_string(),
        Kind::Withdrawn(event) => json!(event.withdrawn).to_string(),
        Kind::Learned(learned) => json!(learned).to_string(),
        Kind::Suspension(suspension) => preview(&suspension.message, WIDTH),
        Kind::AgentStart(start) => preview(&start.prompt, WIDTH),
        Kind::InferStart(start) if start.purpose.summarize.is_some() => {
            format!("{}, for a summary", start.model)
        }
        Kind::InferStart(start) if start.purpose.probe => format!("{}, as a probe", start.model),
        Kind::InferStart(start) if !start.purpose.without.is_empty() => {
            let left_out = json!(start.purpose.without);
            let kinds: Vec<&str> = items(&left_out).map(|one| string(&one["what"])).collect();
            format!(
                "{}, iteration {}, without {}",
                start.model,
                start.iteration,
                kinds.join(", ")
            )
        }
        Kind::InferStart(start) => format!("{}, iteration {}", start.model, start.iteration),
        Kind::InferEnd(end) => {
            let said = end
                .error
                .as_ref()
                .map_or(&end.response_preview, |failure| &failure.message);
            let cost = end
                .cost_cents
                .map(|cents| format!(", {}", text::dollars(Some(cents))))
                .unwrap_or_default();
            let stop = name(&end.stop_reason);
            let time = duration(end.duration_ms);
            let usage = end.usage;
            format!(
                "{stop}, {time}, {} in, {} out{cost}  {}",
                usage.prompt(),
                usage.output,
                preview(said, WIDTH)
            )
        }
        Kind::ToolCall(call) if whole_arguments => format!("{} {}", call.tool_name, call.tool_args),
        Kind::ToolCall(call) => {
            format!(
                "{} {}",
                call.tool_name,
                text::elide(&call.tool_args.to_string(), 2 * WIDTH)
            )
        }
        Kind::ToolResult(result) | Kind::Message(Message::Tool(result)) => {
            let verdict = if result.success { "ok" } else { "failed" };
            let child = result
                .delegated
                .as_ref()
                .and_then(|child| child.run_id.as_ref());
            let child = child
                .map(|id| format!(", agentd replay {id}"))
                .unwrap_or_default();
            format!(
                "{} {verdict}, {}{child}  {}",
                result.tool_name,
                duration(result.duration_ms),
                preview(&result.output, WIDTH)
            )
        }
        Kind::Steering(steering) => name(&steering.message),
        Kind::Exhausted(exhausted) => name(&exhausted.resource),
        Kind::AgentComplete(complete) => preview(&complete.response, WIDTH),
        Kind::AgentError(error) => preview(&error.message, 4 * WIDTH),
        Kind::Result(result) => {
            let totals = result.totals;
            format!(
                "{}; so far {} tokens, cost {}",
                name(&result.outcome),
                totals.tokens,
                text::dollars(totals.cost_cents)
            )
        }
        Kind::Shutdown(shutdown) => shutdown.reason.clone(),
        Kind::Message(Message::User { content }) => {
            format!("user  {}", preview(&describe(content), WIDTH))
        }
        Kind::Message(Message::Assistant { content, .. }) => {
            format!("assistant  {}", preview(&describe(content), WIDTH))
        }
        Kind::Retry(retry) => {
            format!(
                "{} of {} in {}",
                retry.attempt,
                retry.max_attempts,
                duration(retry.delay_ms)
            )
        }
        Kind::Compaction(cut) => {
            let fallback = cut
                .fallback
                .as_ref()
                .map(|cause| format!("; an excerpt, since {cause}"))
                .unwrap_or_default();
            format!(
                "{}, from about {} tokens, keeping {}{fallback}",
                name(&cut.reason),
                cut.tokens_before,
                text::count(cut.kept as u64, "message")
            )
        }
        Kind::Gate(gate) => format!(
            "{}, by {}  {}",
            name(&gate.decision),
            name(&gate.by),
            preview(&gate.reason, WIDTH)
        ),
        Kind::Snapshot(snapshot) => {
            let found = snapshot
                .error
                .as_deref()
                .unwrap_or(text::head(&snapshot.tree, 12));
            format!("{}  {found}", name(&snapshot.stage))
        }
        Kind::Reset(reset) => reset.reason.clone(),
        Kind::Delta(_) | Kind::Message(Message::Unknown) | Kind::Unknown => String::new(),
    }
}
