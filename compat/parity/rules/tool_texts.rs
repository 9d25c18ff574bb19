//! Rules for the wording of tools' results and of errors.

use serde_json::Value;

use crate::compat::parity::edits::{each_object, each_text, list, take};
use crate::tools::output::MAX_LINES;

pub fn broken_stream(side: &mut Value) {
    each_text(side, |text| {
        let is_broken = text.starts_with("the stream broke") || text.starts_with("terminated");
        is_broken.then(|| "the stream broke".into())
    });
}

/// The first line names the tool, and stays.
pub fn validation(side: &mut Value) {
    each_text(side, |text| {
        let first = text.lines().next()?;
        first
            .starts_with("Validation failed for tool")
            .then(|| first.into())
    });
}

pub fn search_errors(side: &mut Value) {
    each_text(side, |text| {
        if let Some(rest) = text.strip_prefix("[fd error]: Search path '") {
            return Some(format!("Path not found: {}", rest.split_once('\'')?.0));
        }
        text.strip_prefix("rg: ").map(String::from)
    });
}

pub fn write_size(side: &mut Value) {
    each_text(side, |text| {
        let (_, path) = text
            .strip_prefix("Successfully wrote")?
            .split_once(" to ")?;
        Some(format!("Successfully wrote to {path}"))
    });
}

pub fn older_tools(side: &mut Value) {
    each_text(side, |text| {
        let (_, kind) = text.strip_prefix("Read image file")?.rsplit_once(" [")?;
        Some(format!("Read image file [{kind}"))
    });
    each_text(side, without_the_empty_last_line);
}

/// Where that counts as a line, one real line fewer is shown. So both sides lose their first.
fn without_the_empty_last_line(text: &str) -> Option<String> {
    let (shown, notice) = text.rsplit_once("\n\n[Showing lines ")?;
    let (range, _) = notice.split_once(". Full output: ")?;
    let total: usize = range.rsplit_once(" of ")?.1.parse().ok()?;
    let total = total - usize::from(shown.ends_with('\n'));
    let last_lines: Vec<&str> = shown.lines().rev().take(MAX_LINES - 1).collect();
    Some(format!("{last_lines:?} of {total}"))
}

pub fn edit_details(side: &mut Value) {
    for details in list(side, "events").filter_map(|event| event.get_mut("details")) {
        take(details, "patch");
        each_object(details, &mut |fields| {
            if let Some(Value::String(diff)) = fields.get_mut("diff") {
                *diff = diff.replace(['“', '”'], "\"");
            }
        });
    }
}

pub fn patch_bytes(side: &mut Value) {
    for event in list(side, "events") {
        if let Some(Value::String(patch)) = event.pointer_mut("/details/patch") {
            *patch = patch.replace(['\r', '\u{feff}'], "");
        }
    }
}
