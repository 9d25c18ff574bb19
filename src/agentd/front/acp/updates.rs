//! Our events as the protocol's session updates.

use std::collections::HashMap;
use std::path::PathBuf;

use agent_client_protocol::v1::schema::{
    self as acp, ContentBlock, ContentChunk, SessionUpdate, ToolCallContent, ToolCallLocation,
    ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, ToolKind,
};

use crate::common::json::{items, string};
use crate::common::text;
use crate::tools;
use crate::trace::content::{calls_of, describe, parse_prompt};
use crate::trace::{Call, Delta, DeltaKind, Kind, ToolCall, ToolResult};

/// Each update of a running command repeats its output, so only the end is shown.
const SHOWN_OUTPUT: usize = 4000;

pub struct Updates {
    cwd: PathBuf,
    /// A client has shown the prompt that it has just sent.
    shows_prompts: bool,
    /// The end of each running command's output.
    outputs: HashMap<String, String>,
    /// Whether the turn has called a model. Another runner may answer without one.
    has_called_model: bool,
}

impl Updates {
    pub fn new(cwd: PathBuf, shows_prompts: bool) -> Self {
        Self {
            cwd,
            shows_prompts,
            outputs: HashMap::new(),
            has_called_model: false,
        }
    }

    pub fn of(&mut self, kind: &Kind) -> Vec<SessionUpdate> {
        match kind {
            Kind::AgentStart(_) => self.has_called_model = false,
            Kind::InferStart(_) => self.has_called_model = true,
            _ => {}
        }
        match kind {
            Kind::AgentComplete(end) if !self.has_called_model => {
                vec![SessionUpdate::AgentMessageChunk(chunk(&end.response))]
            }
            Kind::AgentStart(start) if self.shows_prompts => {
                vec![SessionUpdate::UserMessageChunk(chunk(&describe(
                    &parse_prompt(&start.prompt),
                )))]
            }
            Kind::Delta(delta) => vec![self.of_delta(delta)],
            Kind::InferEnd(end) if end.joins_history() => calls_of(&end.content)
                .map(|call| self.announce(call))
                .collect(),
            Kind::ToolCall(call) => {
                let fields = ToolCallUpdateFields::new().status(ToolCallStatus::InProgress);
                vec![change(&call.call_id, fields)]
            }
            Kind::ToolResult(result) => vec![self.of_result(result)],
            Kind::Retry(retry) => vec![aside(&format!("{}; trying again", retry.error))],
            Kind::Suspension(waiting) if waiting.call.is_none() => {
                vec![aside(&format!("{}; waiting", waiting.message))]
            }
            _ => Vec::new(),
        }
    }

    fn of_delta(&mut self, delta: &Delta) -> SessionUpdate {
        match (delta.kind, &delta.call_id) {
            (DeltaKind::Output, Some(id)) => {
                let output = self.outputs.entry(id.clone()).or_default();
                *output = text::tail(&(output.clone() + &delta.text), SHOWN_OUTPUT).into();
                change(
                    id,
                    ToolCallUpdateFields::new().content(vec![fenced(output)]),
                )
            }
            (DeltaKind::Thinking, _) => SessionUpdate::AgentThoughtChunk(chunk(&delta.text)),
            _ => SessionUpdate::AgentMessageChunk(chunk(&delta.text)),
        }
    }

    fn announce(&self, call: &Call) -> SessionUpdate {
        let path = call.arguments["path"]
            .as_str()
            .map(|path| self.cwd.join(path));
        let edits = items(&call.arguments["edits"]).zip(path.iter().cycle());
        let diff = |(edit, path): (&serde_json::Value, &PathBuf)| {
            let diff = acp::Diff::new(path, string(&edit["newText"]));
            ToolCallContent::Diff(diff.old_text(string(&edit["oldText"]).to_owned()))
        };
        let announced = acp::ToolCall::new(call.id.clone(), title(&call.name, &call.arguments))
            .kind(kind_of(&call.name))
            .content(edits.map(diff).collect())
            .locations(path.into_iter().map(ToolCallLocation::new).collect())
            .raw_input(call.arguments.clone());
        SessionUpdate::ToolCall(announced)
    }

    fn of_result(&mut self, result: &ToolResult) -> SessionUpdate {
        self.outputs.remove(&result.call_id);
        let status = if result.success {
            ToolCallStatus::Completed
        } else {
            ToolCallStatus::Failed
        };
        let mut fields = ToolCallUpdateFields::new().status(status);
        // An edit goes on showing its diff.
        if !result.success || result.tool_name != "edit" {
            fields = fields.content(vec![fenced(&result.output)]);
        }
        change(&result.call_id, fields)
    }
}

/// The call as it would run, for a question about it.
pub fn as_asked(call: &ToolCall, reason: &str) -> ToolCallUpdate {
    // In the title, since content would take the place of an edit's diff.
    let title = format!("{}\n{reason}", title(&call.tool_name, &call.tool_args));
    let fields = ToolCallUpdateFields::new()
        .title(title.trim_end().to_owned())
        .kind(kind_of(&call.tool_name))
        .raw_input(call.tool_args.clone());
    ToolCallUpdate::new(call.call_id.clone(), fields)
}

fn title(name: &str, arguments: &serde_json::Value) -> String {
    format!("{name} {}", tools::gist(arguments))
}

fn kind_of(tool: &str) -> ToolKind {
    match tool {
        "read" | "ls" => ToolKind::Read,
        "edit" | "write" => ToolKind::Edit,
        "grep" | "find" | "search_history" => ToolKind::Search,
        "bash" => ToolKind::Execute,
        _ => ToolKind::Other,
    }
}

fn chunk(words: &str) -> ContentChunk {
    ContentChunk::new(ContentBlock::from(words))
}

fn aside(words: &str) -> SessionUpdate {
    SessionUpdate::AgentThoughtChunk(chunk(&format!("\n[{words}]\n")))
}

fn change(call_id: &str, fields: ToolCallUpdateFields) -> SessionUpdate {
    SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(call_id.to_owned(), fields))
}

/// Clients render Markdown, and output must stay text.
fn fenced(output: &str) -> ToolCallContent {
    let longest_run = output.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    ContentBlock::from(format!("{fence}\n{}\n{fence}", output.trim_end())).into()
}
