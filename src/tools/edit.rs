//! `edit`: replace pieces of a file. Matching is tolerant, but no byte outside a match changes.

use std::ops::Range;

use memchr::memmem;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::context::{Context, Workspace};
use super::diff::{self, Splice};
use super::output::{Output, ToolOutcome, ensure_ordinary, error_code};
use super::versions::ensure_encoding_kept;
use super::{Effect, Tool};
use crate::common::files;
use crate::sys::memory;

const MAX_FILE: u64 = 1 << 30;
/// The old bytes, the new, and a simplified copy or the text of a diff.
const COPIES_OF_FILE: usize = 4;

pub struct Edit;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// The file, absolute or from the working folder
    path: String,
    /// The replacements
    edits: Vec<Replacement>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Replacement {
    /// The text to find, just long enough to be unique
    old_text: String,
    /// What takes its place
    new_text: String,
}

impl Tool for Edit {
    type Arguments = Arguments;
    const NAME: &str = "edit";
    const DESCRIPTION: &str = "Replace pieces of one file. Each oldText must occur exactly once in \
        the file as it is before the call, and no two may overlap.";
    const EFFECT: Effect = Effect::MayChange;

    /// Models give a single replacement at the top level.
    fn repair(arguments: &mut Value) {
        let only = json!({"oldText": arguments["oldText"], "newText": arguments["newText"]});
        if arguments["edits"].is_null() && only["oldText"].is_string() {
            arguments["edits"] = json!([only]);
        }
    }

    async fn run(arguments: Arguments, context: Context) -> ToolOutcome {
        context
            .on_thread(move |workspace| edit(workspace, &arguments))
            .await
    }
}

fn edit(workspace: &Workspace, arguments: &Arguments) -> ToolOutcome {
    let Arguments { path: name, edits } = arguments;
    if edits.is_empty() {
        return Err(
            "Edit tool input is invalid. edits must contain at least one replacement.".into(),
        );
    }
    let path = workspace.resolve(name);
    ensure_ordinary(&path)?;
    let size = path.metadata().map_or(0, |file| file.len());
    if size > MAX_FILE {
        return Err(format!(
            "Could not edit file: {name}. It is over the limit of 1 GiB."
        ));
    }
    if !memory::has_room_for(size as usize * COPIES_OF_FILE) {
        return Err(format!(
            "Could not edit file: {name}. There is too little memory for it."
        ));
    }
    // After somebody else's change, the model still has not seen all of the file.
    let is_seen = workspace.seen_files.is_unchanged(&path) == Some(true);
    let failed = |error| {
        format!(
            "Could not edit file: {name}. Error code: {}.",
            error_code(&error)
        )
    };
    let old = std::fs::read(&path).map_err(failed)?;

    for edit in edits {
        ensure_encoding_kept(name, &old, &edit.new_text)?;
    }
    let splices = splices_for(&old, arguments)?;
    if splices
        .iter()
        .all(|splice| old[splice.range.clone()] == *splice.text.as_bytes())
    {
        let cause = match edits.len() {
            1 => {
                "The replacement produced identical content. This might indicate an issue with \
                 special characters or the text not existing as expected."
            }
            _ => "The replacements produced identical content.",
        };
        return Err(format!("No changes made to {name}. {cause}"));
    }
    files::replace(&path, &diff::apply(&old, 0..old.len(), &splices), 0o666).map_err(failed)?;
    if is_seen {
        workspace.seen_files.note(&path);
    }
    Ok(Output {
        text: format!("Successfully replaced {} block(s) in {name}.", edits.len()),
        images: Vec::new(),
        details: Some(diff::details(name, &old, &splices, &workspace.secrets)),
    })
}

/// The replacements as changes to the file's bytes, in the file's order.
fn splices_for(file: &[u8], arguments: &Arguments) -> Result<Vec<Splice>, String> {
    let Arguments { path: name, edits } = arguments;
    let mut numbered = Vec::new();
    for (number, edit) in edits.iter().enumerate() {
        let place = (edits.len() > 1).then(|| format!("edits[{number}]"));
        let range = locate(file, &edit.old_text).map_err(|miss| miss.describe(place, name))?;
        let text = with_line_ends_of(file, &range, &edit.new_text);
        numbered.push((number, Splice { range, text }));
    }
    numbered.sort_by_key(|(_, splice)| splice.range.start);
    for [(first_number, first), (second_number, second)] in numbered.array_windows() {
        if first.range.end > second.range.start {
            return Err(format!(
                "edits[{first_number}] and edits[{second_number}] overlap in {name}. \
                 Merge them into one edit or target disjoint regions."
            ));
        }
    }
    Ok(numbered.into_iter().map(|(_, splice)| splice).collect())
}

enum Miss {
    Empty,
    Absent,
    Ambiguous(usize),
}

impl Miss {
    fn describe(self, place: Option<String>, name: &str) -> String {
        const EXACTLY: &str = "must match exactly including all whitespace and newlines.";
        const UNIQUE: &str = "must be unique. Please provide more context to make it unique.";
        match (self, place) {
            (Self::Empty, None) => format!("oldText must not be empty in {name}."),
            (Self::Empty, Some(place)) => format!("{place}.oldText must not be empty in {name}."),
            (Self::Absent, None) => {
                format!("Could not find the exact text in {name}. The old text {EXACTLY}")
            }
            (Self::Absent, Some(place)) => {
                format!("Could not find {place} in {name}. The oldText {EXACTLY}")
            }
            (Self::Ambiguous(n), None) => {
                format!("Found {n} occurrences of the text in {name}. The text {UNIQUE}")
            }
            (Self::Ambiguous(n), Some(place)) => {
                format!("Found {n} occurrences of {place} in {name}. Each oldText {UNIQUE}")
            }
        }
    }
}

fn locate(file: &[u8], wanted: &str) -> Result<Range<usize>, Miss> {
    // A model copies the byte order mark with the first line, and it must stay.
    let wanted = wanted.trim_start_matches('\u{feff}').as_bytes();
    let only = |haystack: &[u8], needle: &[u8]| {
        let finder = memmem::Finder::new(needle);
        let first = finder.find(haystack).ok_or(Miss::Absent)?;
        match finder.find_iter(&haystack[first + 1..]).count() {
            0 => Ok(first..first + needle.len()),
            others => Err(Miss::Ambiguous(others + 1)),
        }
    };
    if wanted.is_empty() {
        return Err(Miss::Empty);
    }
    let range = match only(file, wanted) {
        Err(Miss::Absent) => {
            let plain = |bytes| simplified(bytes).map(|(byte, _)| byte).collect::<Vec<u8>>();
            let found = only(&plain(file), &plain(wanted))?;
            let mut origins = simplified(file)
                .map(|(_, origin)| origin)
                .take(found.end)
                .skip(found.start);
            let first = origins.next().ok_or(Miss::Absent)?;
            first.start..origins.last().unwrap_or(first).end
        }
        exact => exact?,
    };
    // Never part a CRLF.
    let splits_line_end = file[range.start] == b'\n' && file[..range.start].ends_with(b"\r");
    Ok(range.start - usize::from(splits_line_end)..range.end)
}

/// The bytes with plain quotes, dashes and spaces, and no white space before a line feed.
/// Each comes with the range that it stands for.
fn simplified(bytes: &[u8]) -> impl Iterator<Item = (u8, Range<usize>)> {
    let mut at = 0;
    let mut inner_space_end = 0;
    std::iter::from_fn(move || {
        if at >= inner_space_end {
            inner_space_end = at
                + bytes[at..]
                    .iter()
                    .take_while(|byte| b" \t\r".contains(byte))
                    .count();
            if bytes.get(inner_space_end) == Some(&b'\n') {
                at = inner_space_end;
            }
        }
        let (byte, length) = match bytes[at..] {
            [0xe2, 0x80, 0x98..=0x9b, ..] => (b'\'', 3),
            [0xe2, 0x80, 0x9c..=0x9f, ..] => (b'"', 3),
            [0xe2, 0x80, 0x90..=0x95, ..] | [0xe2, 0x88, 0x92, ..] => (b'-', 3),
            [0xe2, 0x80, 0x82..=0x8a | 0xaf, ..] => (b' ', 3),
            [0xc2, 0xa0, ..] => (b' ', 2),
            [byte, ..] => (byte, 1),
            [] => return None,
        };
        at += length;
        Some((byte, at - length..at))
    })
}

/// Gives the new text the line ends that the file has at that place.
fn with_line_ends_of(file: &[u8], range: &Range<usize>, text: &str) -> String {
    let after = memchr::memchr(b'\n', &file[range.start..]).map(|at| range.start + at);
    let line_end = after.or_else(|| memchr::memrchr(b'\n', file));
    let text = text.trim_start_matches('\u{feff}');
    match line_end.filter(|at| file[..*at].ends_with(b"\r")) {
        Some(_) => text.replace("\r\n", "\n").replace('\n', "\r\n"),
        None => text.into(),
    }
}
