//! pi's updates of a reply and of a command's output, as deltas.

use std::collections::HashMap;

use serde_json::Value;

use crate::common::json::string;
use crate::compat::pi::message::split_call_id;
use crate::trace::{Call, Delta, DeltaKind};

/// The id and the name of each call in the reply, by its place. pi 1.x gives them only at its start.
#[derive(Default)]
pub struct Replies(HashMap<usize, (String, String)>);

impl Replies {
    pub fn delta(&mut self, update: &Value) -> Option<Delta> {
        let step = &update["assistantMessageEvent"];
        let index = step["contentIndex"].as_u64().unwrap_or(0) as usize;
        let block = &update["message"]["content"][index];
        let id = step.get("id").or(block.get("id"));
        if let Some((id, name)) = id.zip(step.get("toolName").or(block.get("name"))) {
            self.0
                .insert(index, (split_call_id(id).0, string(name).into()));
        }
        let kind = match string(&step["type"]) {
            "text_delta" => DeltaKind::Text,
            "thinking_delta" => DeltaKind::Thinking,
            "toolcall_delta" => DeltaKind::Arguments,
            _ => return None,
        };
        let call = self.0.get(&index).filter(|_| kind == DeltaKind::Arguments);
        let (call_id, tool_name) = call.cloned().unzip();
        Some(Delta {
            kind,
            index,
            text: string(&step["delta"]).into(),
            call_id,
            tool_name,
        })
    }
}

/// What has been shown of each call's output.
#[derive(Default)]
pub struct Outputs(HashMap<String, String>);

impl Outputs {
    /// pi's updates are cumulative, until the output is so long that they show only its end.
    pub fn delta(&mut self, update: &Value, calls: &[Call]) -> Option<Delta> {
        let (id, _) = split_call_id(&update["toolCallId"]);
        let whole = string(&update["partialResult"]["content"][0]["text"]);
        let shown = self.0.entry(id.clone()).or_default();
        let text = whole.strip_prefix(&**shown)?;
        shown.push_str(text);
        Some(Delta {
            kind: DeltaKind::Output,
            index: calls.iter().position(|call| call.id == id).unwrap_or(0),
            text: text.into(),
            call_id: Some(id),
            tool_name: Some(string(&update["toolName"]).into()),
        })
    }
}
