//! Applies an edit, and shows it as a numbered diff and as a patch. Only the lines around each change are compared.

use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};
use similar::{ChangeTag, DiffOp, TextDiff};

use crate::common::secrets::Secrets;
use crate::common::text;

const CONTEXT: usize = 4;
const MAX_DIFF: usize = 200 << 10;
/// After this long, a coarser diff will do.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Splice {
    pub range: Range<usize>,
    pub text: String,
}

/// The bytes of `old[window]` after the splices, which are in order and lie inside it.
pub fn apply(old: &[u8], window: Range<usize>, splices: &[Splice]) -> Vec<u8> {
    let mut new = Vec::with_capacity(
        window.len()
            + splices
                .iter()
                .map(|splice| splice.text.len())
                .sum::<usize>(),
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

pub fn details(path: &str, old: &[u8], splices: &[Splice], secrets: &Secrets) -> Value {
    let mut diff = Diff {
        old_line: 1,
        new_line: 1,
        next_unshown: 1,
        patch: format!("--- {path}\n+++ {path}\n"),
        ..Diff::default()
    };
    let mut done = 0;
    let touch = |a: &Splice, b: &Splice| surroundings(old, a).end >= surroundings(old, b).start;
    for group in splices.chunk_by(touch) {
        let start = surroundings(old, &group[0]).start;
        let end = surroundings(old, &group[group.len() - 1]).end;
        diff.skip(&old[done..start]);
        diff.compare(&old[start..end], &apply(old, start..end, group));
        done = end;
    }
    diff.skip(&old[done..]);
    let line_after_the_last = diff.old_line + usize::from(!old.ends_with(b"\n"));
    diff.mark_gap_before(line_after_the_last);
    let masked = secrets.mask(diff.text());
    let mut details =
        json!({"diff": text::elide(&masked, MAX_DIFF), "firstChangedLine": diff.first_changed});
    // A patch with a gap would not apply.
    if diff.patch.len() <= MAX_DIFF {
        details["patch"] = secrets.mask(diff.patch).into();
    }
    details
}

/// A splice's own lines, and those of its context.
fn surroundings(old: &[u8], splice: &Splice) -> Range<usize> {
    let before = memchr::memrchr_iter(b'\n', &old[..splice.range.start]).nth(CONTEXT);
    let after = memchr::memchr_iter(b'\n', &old[splice.range.end..]).nth(CONTEXT);
    let start = before.map_or(0, |line_feed| line_feed + 1);
    let end = after.map_or(old.len(), |line_feed| splice.range.end + line_feed + 1);
    start..end
}

fn line_feeds(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

#[derive(Default)]
struct Diff {
    rows: Vec<Row>,
    patch: String,
    /// The numbers of the next lines to be passed, before the edit and after it.
    old_line: usize,
    new_line: usize,
    /// The old line after the last one that has a row.
    next_unshown: usize,
    first_changed: Option<usize>,
}

struct Row {
    tag: ChangeTag,
    number: Option<usize>,
    text: String,
}

impl Diff {
    fn skip(&mut self, unchanged: &[u8]) {
        self.old_line += line_feeds(unchanged);
        self.new_line += line_feeds(unchanged);
    }

    fn compare(&mut self, old: &[u8], new: &[u8]) {
        let old_text = String::from_utf8_lossy(old);
        let new_text = String::from_utf8_lossy(new);
        let diff = TextDiff::configure()
            .timeout(PATIENCE)
            .diff_lines(&*old_text, &*new_text);
        let groups = diff.grouped_ops(CONTEXT);
        for group in &groups {
            self.add_hunk(group, &diff);
        }
        for change in groups
            .iter()
            .flatten()
            .flat_map(|operation| diff.iter_changes(operation))
        {
            let old_number = change.old_index().map(|index| self.old_line + index);
            let new_number = change.new_index().map(|index| self.new_line + index);
            let number = old_number.or(new_number);
            if let Some(old_number) = old_number {
                self.mark_gap_before(old_number);
            }
            if change.tag() != ChangeTag::Equal {
                self.first_changed = self.first_changed.or(number);
            }
            let text = change
                .value()
                .trim_matches(['\u{feff}', '\r', '\n'])
                .to_owned();
            self.rows.push(Row {
                tag: change.tag(),
                number,
                text,
            });
        }
        self.old_line += line_feeds(old);
        self.new_line += line_feeds(new);
    }

    fn add_hunk(&mut self, group: &[DiffOp], diff: &TextDiff<str>) {
        let span = |line_of_window: usize, range_of: fn(&DiffOp) -> Range<usize>| {
            let count: usize = group.iter().map(|one| range_of(one).len()).sum();
            let first = line_of_window + range_of(&group[0]).start;
            // An empty span is named by the line before it.
            format!("{},{count}", first - usize::from(count == 0))
        };
        let old = span(self.old_line, DiffOp::old_range);
        let new = span(self.new_line, DiffOp::new_range);
        self.patch += &format!("@@ -{old} +{new} @@\n");
        for change in group.iter().flat_map(|one| diff.iter_changes(one)) {
            self.patch += &format!("{}{}", change.tag(), change.value());
            if change.missing_newline() {
                self.patch += "\n\\ No newline at end of file\n";
            }
        }
    }

    fn mark_gap_before(&mut self, old_number: usize) {
        if self.next_unshown < old_number {
            self.rows.push(Row {
                tag: ChangeTag::Equal,
                number: None,
                text: "...".into(),
            });
        }
        self.next_unshown = old_number + 1;
    }

    fn text(&self) -> String {
        let width = self.old_line.max(self.new_line).to_string().len();
        let line = |row: &Row| {
            let number = row
                .number
                .map(|number| number.to_string())
                .unwrap_or_default();
            format!("{}{number:>width$} {}", row.tag, row.text)
        };
        self.rows.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}
