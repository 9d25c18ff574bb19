//! pi's updates of a reply and of a command's output, as deltas.

use std::collections::HashMap;

use serde_json::Value;

use crate::common::json::string;
use crate::compat::pi::message::split_call_id;
use crate::trace::{Call, Delta, DeltaKind};

pub fn of_reply(update: &Value) -> Option<Delta> {
    let step = &update["assistantMessageEvent"];
    let kind = match string(&step["type"]) {
        "text_delta" => DeltaKind::Text,
        "thinking_delta" => DeltaKind::Thinking,
        "toolcall_delta" => DeltaKind::Arguments,
        _ => return None,
    };
    let index = step["contentIndex"].as_u64().unwrap_or(0) as usize;
    let block = &update["message"]["content"][index];
    let (id, _) = split_call_id(&block["id"]);
    Some(Delta {
        kind,
        index,
        text: string(&step["delta"]).into(),
        call_id: block["id"].is_string().then_some(id),
        tool_name: block["name"].as_str().map(String::from),
    })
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
