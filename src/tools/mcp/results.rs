//! A server's result, as the model reads it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::common::json::{items, string};
use crate::sys::stdio::note;
use crate::tools::images::{self, Fitted};
use crate::tools::output::{Output, ToolOutcome};

const MOST_IMAGES: usize = 8;
/// Under this key, a server may give what the trace is to keep and the model is not to see.
const DETAILS: &str = "omni-agent/details";
/// They stay in memory for as long as the result does.
const MOST_DETAILS_BYTES: usize = 1 << 20;

pub fn outcome_of(result: &Value) -> ToolOutcome {
    let mut texts = Vec::new();
    let mut images = Vec::new();
    for part in items(&result["content"]) {
        let inner = part.get("resource").unwrap_or(part);
        if let Some(text) = inner["text"].as_str() {
            texts.push(text.to_owned());
        } else if images.len() < MOST_IMAGES
            && let Some(fitted) = image_in(inner)
        {
            images.push(fitted.image);
            texts.extend(fitted.note);
        } else if part["type"] == "resource_link" {
            texts.push(format!(
                "[Link: {} {}]",
                string(&part["name"]),
                string(&part["uri"])
            ));
        } else {
            let kind = inner["mimeType"].as_str().unwrap_or(string(&part["type"]));
            texts.push(format!("[Content of the type {kind} is left out: it is too large, or of no use to a model.]"));
        }
    }
    let structured = &result["structuredContent"];
    if !structured.is_null() && !texts.iter().any(|text| repeats(structured, text)) {
        texts.push(structured.to_string());
    }
    let text = texts.join("\n");
    if result["isError"] == true {
        Err(text)
    } else {
        Ok(Output {
            text,
            images,
            details: details_in(result),
        })
    }
}

fn details_in(result: &Value) -> Option<Value> {
    let details = result["_meta"].get(DETAILS)?;
    if details.to_string().len() > MOST_DETAILS_BYTES {
        note("a result's details are over 1 MiB, and are left out of the trace");
        return None;
    }
    Some(details.clone())
}

/// Most servers say the same in both forms, perhaps with the text as the only field.
fn repeats(structured: &Value, text: &str) -> bool {
    let is_only_field = structured
        .as_object()
        .is_some_and(|fields| fields.len() == 1 && fields.values().all(|value| value == text));
    is_only_field
        || text
            .parse::<Value>()
            .is_ok_and(|parsed| parsed == *structured)
}

fn image_in(part: &Value) -> Option<Fitted> {
    let data = part["data"].as_str().or(part["blob"].as_str())?;
    images::fit(&BASE64_STANDARD.decode(data).ok()?).ok()
}
