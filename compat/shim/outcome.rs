//! The `result` of `tool_execution_end`, with the data that pi gives programs beside the text.

use std::path::Path;

use serde_json::{Value, json};

use crate::compat::pi::{message, without_nulls};
use crate::tools::shell::{EXITED_WITH, NO_OUTPUT, SPILL_PREFIX};
use crate::trace::ToolResult;

/// pi gives this much of a command's output.
const MOST_OUTPUT_BYTES: u64 = 1 << 20;

/// The result as pi's message.
pub fn message_of(result: &ToolResult) -> Value {
    let mut message = message::tool_result(result);
    let exit = exit_of(result).filter(|_| result.tool_name == "bash");
    if let Some((_, text)) = exit {
        message["details"] = json!(saved_output(text).map(|path| json!({"fullOutputPath": path})));
    }
    without_nulls(message)
}

/// `message` is the same result as pi's message.
pub fn of(result: &ToolResult, message: &Value) -> Value {
    let data = match &*result.tool_name {
        "read" if result.success => Some(of_read(result)),
        "bash" => of_command(result),
        _ => None,
    };
    without_nulls(json!({
        "content": message["content"],
        "details": message["details"],
        "isError": (data.is_some() && !result.success).then_some(true),
        "structuredContent": data,
    }))
}

/// The status of a command that ran to its end, and the text before that.
fn exit_of(result: &ToolResult) -> Option<(i32, &str)> {
    if result.success {
        return Some((0, &result.output));
    }
    let (text, code) = result.output.rsplit_once(&format!("\n\n{EXITED_WITH}"))?;
    Some((code.parse().ok()?, text))
}

fn of_read(result: &ToolResult) -> Value {
    match result.images.first() {
        Some(image) => {
            json!({"type": "image", "data": image.data, "mimeType": image.media_type, "note": result.output})
        }
        None => json!(result.output),
    }
}

fn of_command(result: &ToolResult) -> Option<Value> {
    let (code, text) = exit_of(result)?;
    let saved = saved_output(text);
    let is_small =
        |path: &&str| std::fs::metadata(path).is_ok_and(|file| file.len() <= MOST_OUTPUT_BYTES);
    let whole = saved
        .filter(is_small)
        .and_then(|path| std::fs::read_to_string(path).ok());
    let rest_in = saved.filter(|_| whole.is_none());
    let shown = if text == NO_OUTPUT { "" } else { text };
    Some(without_nulls(json!({
        "output": whole.as_deref().unwrap_or(shown),
        "truncated": rest_in.is_some(),
        "full_output_path": rest_in,
        "exit_code": code,
        "wall_time_seconds": (result.duration_ms as f64 / 100.0).round() / 10.0,
    })))
}

/// The file that the notice after a long output names. A command could print such a notice for any other.
fn saved_output(text: &str) -> Option<&str> {
    let (_, path) = text.strip_suffix(']')?.rsplit_once(". Full output: ")?;
    let name = Path::new(path).file_name()?.to_str()?;
    name.starts_with(SPILL_PREFIX).then_some(path)
}
