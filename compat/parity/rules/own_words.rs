//! The rule that takes each runner's own words out of a request, and leaves the user's.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::wire::function_of;
use crate::compat::parity::edits::{each_object, list, take};
use crate::compat::parity::request::{bodies, messages};
use crate::runner::system_prompt::{DEFAULT_INSTRUCTIONS, SKILLS_HEADING};

/// Each is replaced by a break between paragraphs.
const FRAMES: [&str; 10] = [
    // The default prompts of pi 1.11.0, and of older releases.
    r"(?s)\A[^\n]*\n\n<tools>\n.*?\n</docs>",
    r"(?s)\AYou are an expert coding assistant.*?\nPi documentation[^\n]*(\n- [^\n]*)*",
    r"(?m)^</?(addendum|project_context|project_instructions|skills|available_skills)\b.*>$",
    r"(?m)^(# Project Context|Project-specific instructions.*:)$",
    r"(?m)^(## |# Instructions from )\S*/.*\.(md|MD)$",
    r"(?m)^The following skills provide.*\n.*\n.*$",
    r"<model>\n.*\n</model>",
    r"(?m)^Current date: .*$",
    r"(?m)^(Current working directory|Working folder): ",
    r"(?m)^</?cwd>$",
];
const SKILL: &str = r"(?s)  <skill>\s*<name>(.*?)</name>\s*<description>(.*?)</description>\s*<location>(.*?)</location>\s*</skill>";
const ENTITIES: [(&str, &str); 5] = [
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&quot;", "\""),
    ("&apos;", "'"),
    ("&amp;", "&"),
];

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are fixed")
}

pub fn remove(side: &mut Value) {
    for body in bodies(side) {
        list(body, "system").for_each(keep_users_part);
        let is_system = |first: &&mut Value| first["role"] == "system";
        if let Some(first) = messages(body).next().filter(is_system) {
            list(first, "content").for_each(keep_users_part);
        }
        for tool in list(body, "tools") {
            take(function_of(tool), "description");
            each_object(tool, &mut |fields| {
                fields.retain(|name, value| name != "description" || !value.is_string());
            });
        }
    }
}

/// For after [`remove`], which leaves paragraphs.
pub fn ignore_order(side: &mut Value) {
    each_object(side, &mut |fields| {
        if let Some(Value::Array(paragraphs)) = fields.get_mut("text") {
            paragraphs.sort_by_key(Value::to_string);
        }
    });
}

/// What remains becomes a list of paragraphs.
fn keep_users_part(block: &mut Value) {
    static FRAME: LazyLock<[Regex; FRAMES.len()]> = LazyLock::new(|| FRAMES.map(compiled));
    static SKILL_ENTRY: LazyLock<Regex> = LazyLock::new(|| compiled(SKILL));
    let Some(text) = block["text"].as_str() else {
        return;
    };
    let mut text = text.replace("\r\n", "\n").replace('\u{feff}', "");
    for ours in [DEFAULT_INSTRUCTIONS, SKILLS_HEADING] {
        text = text.replacen(ours, "", 1);
    }
    for frame in FRAME.iter() {
        text = frame.replace_all(&text, "\n\n").into_owned();
    }
    let text = SKILL_ENTRY.replace_all(&text, as_our_skill);
    let paragraphs = text.split("\n\n").map(str::trim);
    block["text"] = json!(paragraphs.filter(|one| !one.is_empty()).collect::<Vec<_>>());
}

fn as_our_skill(found: &Captures) -> String {
    let description = found[2].split_whitespace().collect::<Vec<_>>().join(" ");
    let mut line = format!("- {} ({}): {description}", &found[1], &found[3]);
    for (entity, character) in ENTITIES {
        line = line.replace(entity, character);
    }
    line
}
