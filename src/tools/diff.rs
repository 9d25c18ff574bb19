//! Applies an edit, and shows it as a numbered diff. Only the lines around each change are compared.

use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

const CONTEXT: usize = 4;

pub struct Splice {
    pub range: Range<usize>,
    pub text: String,
}

/// The bytes of `old[window]` after the splices, which are in order and lie inside it.
pub fn apply(old: &[u8], window: Range<usize>, splices: &[Splice]) -> Vec<u8> {
    let mut new = Vec::with_capacity(
        window.len() + splices.iter().map(|splice| splice.text.len()).sum::<usize>(),
    );
    let mut copied = window.start;
    for splice in splices {
        new.extend_from_slice(&old[copied..splice.range.start]);
        new.extend_from_slice(splice.text.as_bytes());
        copied = splice.range.end;
    }
    new.extend_from_slice(&old[copied..window.end]);
    new
}

pub fn details(old: &[u8], splices: &[Splice]) -> Value {
    let lines_in = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count();
    let window = |splice: &Splice| {
        let start = memchr::memrchr_iter(b'\n', &old[..splice.range.start])
            .nth(CONTEXT)
            .map_or(0, |at| at + 1);
        let end = memchr::memchr_iter(b'\n', &old[splice.range.end..]).nth(CONTEXT);
        start..end.map_or(old.len(), |at| splice.range.end + at + 1)
    };
    let mut rows = Vec::new();
    let (mut counted, mut old_line, mut new_line) = (0, 1, 1);
    let (mut shown_until, mut first_changed) = (1, None);
    for group in splices.chunk_by(|a, b| window(a).end >= window(b).start) {
        let range = window(&group[0]).start..window(&group[group.len() - 1]).end;
        let skipped = lines_in(&old[counted..range.start]);
        (old_line, new_line, counted) = (old_line + skipped, new_line + skipped, range.end);
        let new = apply(old, range.clone(), group);
        let (before, after) =
            (String::from_utf8_lossy(&old[range.clone()]), String::from_utf8_lossy(&new));
        let diff =
            TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&*before, &*after);
        for change in
            diff.grouped_ops(CONTEXT).iter().flatten().flat_map(|op| diff.iter_changes(op))
        {
            let (in_old, in_new) = (
                change.old_index().map(|at| old_line + at),
                change.new_index().map(|at| new_line + at),
            );
            if in_old.is_some_and(|number| std::mem::replace(&mut shown_until, number + 1) < number)
            {
                rows.push((' ', None, "...".to_owned()));
            }
            if change.tag() != ChangeTag::Equal {
                first_changed = first_changed.or(in_old).or(in_new);
            }
            let sign = change.tag().to_string().chars().next().unwrap_or(' ');
            rows.push((
                sign,
                in_old.or(in_new),
                change.value().trim_matches(['\u{feff}', '\r', '\n']).to_owned(),
            ));
        }
        (old_line, new_line) = (old_line + lines_in(&old[range]), new_line + lines_in(&new));
    }
    let rest = lines_in(&old[counted..]);
    if shown_until < old_line + rest + usize::from(!old.ends_with(b"\n")) {
        rows.push((' ', None, "...".to_owned()));
    }
    let width = (old_line.max(new_line) + rest).to_string().len();
    let row = |(sign, number, text): (char, Option<usize>, String)| {
        format!(
            "{sign}{:>width$} {text}",
            number.map(|number| number.to_string()).unwrap_or_default()
        )
    };
    let diff = rows.into_iter().map(row).collect::<Vec<_>>().join("\n");
    json!({"diff": crate::common::text::elide(&diff, 4 * super::output::MAX_BYTES), "firstChangedLine": first_changed})
}
