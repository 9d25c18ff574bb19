//! Our tools under the names and fields that people's guard scripts expect.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::json::{items, string};
use crate::tools::context::resolve;

const NAMES: [(&str, &str); 8] = [
    ("bash", "Bash"),
    ("read", "Read"),
    ("write", "Write"),
    ("edit", "Edit"),
    ("grep", "Grep"),
    ("find", "Glob"),
    ("ls", "LS"),
    ("delegate", "Agent"),
];
const FILE_TOOLS: [&str; 3] = ["read", "write", "edit"];
const EDIT_FIELDS: [(&str, &str); 2] = [("oldText", "old_string"), ("newText", "new_string")];

pub fn name(ours: &str) -> &str {
    NAMES
        .iter()
        .find(|(own, _)| *own == ours)
        .map_or(ours, |(_, theirs)| theirs)
}

pub fn is_usual_name(name: &str) -> bool {
    NAMES
        .iter()
        .any(|(_, usual)| usual.eq_ignore_ascii_case(name))
}

/// The usual name that the word would be, if two of its letters were not swapped.
pub fn name_with_slip(word: &str) -> Option<&'static str> {
    let word = word.to_lowercase();
    let mut usual_names = NAMES.into_iter().map(|(_, usual)| usual);
    usual_names.find(|usual| {
        let usual = usual.to_lowercase();
        strsim::osa_distance(&usual, &word) == 1 && strsim::levenshtein(&usual, &word) == 2
    })
}

/// A path is given as the tool will take it, with no `..` left in it.
pub fn input(tool: &str, arguments: &Value, cwd: &Path) -> Value {
    let mut input = arguments.clone();
    let Some(fields) = input.as_object_mut().filter(|_| name(tool) != tool) else {
        return input;
    };
    if let Some(path) = fields.shift_remove("path") {
        let key = if FILE_TOOLS.contains(&tool) {
            "file_path"
        } else {
            "path"
        };
        let whole = crate::common::files::without_links(&resolve(cwd, string(&path)));
        fields.insert(key.into(), whole.to_string_lossy().into());
    }
    if let Some(edits) = fields.shift_remove("edits") {
        // A script that knows only one replacement must still see all of the text.
        for (ours, theirs) in EDIT_FIELDS {
            let texts: Vec<&str> = items(&edits).map(|edit| string(&edit[ours])).collect();
            fields.insert(theirs.into(), texts.join("\n").into());
        }
        if items(&edits).count() > 1 {
            fields.insert(
                "edits".into(),
                items(&edits).map(|edit| renamed(edit, false)).collect(),
            );
        }
    }
    input
}

/// Whether a hook has changed only the joined text of several edits, which cannot be split again.
pub fn changes_only_joined_edits(given: &Value, rewritten: &Value) -> bool {
    let is_changed = |key: &str| rewritten.get(key).is_some_and(|new| *new != given[key]);
    given.get("edits").is_some()
        && !is_changed("edits")
        && EDIT_FIELDS.iter().any(|(_, theirs)| is_changed(theirs))
}

/// The other way, for a hook that rewrites the input.
pub fn arguments(tool: &str, mut input: Value) -> Value {
    if tool == "edit" {
        input["edits"] = match input.get("edits") {
            Some(edits) => items(edits).map(|edit| renamed(edit, true)).collect(),
            None => json!([renamed(&input, true)]),
        };
    }
    if let Some(fields) = input.as_object_mut().filter(|_| FILE_TOOLS.contains(&tool)) {
        fields.retain(|key, _| EDIT_FIELDS.iter().all(|(_, theirs)| key != theirs));
        if let Some(path) = fields.shift_remove("file_path") {
            fields.insert("path".into(), path);
        }
    }
    input
}

fn renamed(edit: &Value, to_ours: bool) -> Value {
    let field = |(ours, theirs)| {
        if to_ours {
            (ours, edit[theirs].clone())
        } else {
            (theirs, edit[ours].clone())
        }
    };
    EDIT_FIELDS.into_iter().map(field).collect()
}
