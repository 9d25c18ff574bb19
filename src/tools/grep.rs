//! `grep`: lines by regular expression, on ripgrep's own crates.

use std::io;
use std::path::Path;
use std::sync::Mutex;

use grep_regex::RegexMatcherBuilder;
use grep_searcher::{
    BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkContextKind, SinkMatch,
};
use ignore::DirEntry;
use schemars::JsonSchema;
use serde::Deserialize;

use super::arguments::count;
use super::context::{Context, Workspace};
use super::output::{MAX_LINES, ToolOutcome, ensure_ordinary, listing, size};
use super::walk::{self, Glob};
use super::{Effect, Tool};
use crate::common::secrets::Secrets;
use crate::common::text;

const DEFAULT_LIMIT: usize = 100;
/// No more matches than this can fit in the output, whatever the limit.
const MOST_MATCHES: usize = 4 * MAX_LINES;
/// A line and its context are held whole, by each thread.
const MAX_LINE_BYTES: usize = 16 << 20;
const MAX_LINE_CHARS: usize = 500;
const CUT: &str = "... [truncated]";

pub struct Grep;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Arguments {
    /// A regular expression
    pattern: String,
    /// The folder or file to search; by default the working folder
    #[serde(default)]
    path: String,
    /// Search only the files that match this glob
    #[serde(default)]
    glob: String,
    /// Disregard letter case
    #[serde(default)]
    ignore_case: bool,
    /// Take the pattern as plain text
    #[serde(default)]
    literal: bool,
    /// Lines to show before and after each match
    context: Option<f64>,
    /// The most matches to return; by default 100
    limit: Option<f64>,
}

impl Tool for Grep {
    type Arguments = Arguments;
    const NAME: &str = "grep";
    const DESCRIPTION: &str = "Search the content of files, leaving out what .gitignore does. \
        Returns file:line: text for each match.";
    const EFFECT: Effect = Effect::ReadsOnly;

    async fn run(arguments: Arguments, context: Context) -> ToolOutcome {
        context
            .on_thread(move |workspace| grep(workspace, &arguments))
            .await
    }
}

fn grep(workspace: &Workspace, arguments: &Arguments) -> ToolOutcome {
    let limit = count(arguments.limit).unwrap_or(DEFAULT_LIMIT);
    let unsearched = Mutex::new(Vec::new());
    let found = search(workspace, arguments, limit.min(MOST_MATCHES), &unsearched)?;
    let more = (found.len() > limit).then(|| walk::limit_notice(limit, "matches"));
    let mut lines: Vec<String> = found.into_iter().take(limit).flatten().collect();
    if lines.is_empty() {
        lines.push("No matches found".into());
    }

    let mut notices = Vec::new();
    if lines.iter().any(|line| line.ends_with(CUT)) {
        notices.push(format!(
            "Some lines truncated to {MAX_LINE_CHARS} chars. Use read tool to see full lines"
        ));
    }
    let mut unsearched = unsearched.into_inner().unwrap_or_default();
    if !unsearched.is_empty() {
        unsearched.sort();
        notices.push(format!(
            "Not fully searched, as unreadable or with a line over {}: {}",
            size(MAX_LINE_BYTES),
            text::elide(&unsearched.join(", "), 1000)
        ));
    }
    let notices = notices.join(". ");
    Ok(listing(
        &lines,
        more,
        Some(&*notices).filter(|notices| !notices.is_empty()),
    ))
}

/// So that `$` finds the end of a line that ends in CRLF, unless the pattern looks for the CR itself.
fn ends_line_at_cr(pattern: &str) -> bool {
    let names_cr = ["\r", r"\r", r"\x0d", r"\x0D"]
        .iter()
        .any(|cr| pattern.contains(cr));
    pattern.contains('$') && !names_cr
}

/// Each match with the lines around it. It stops once it has more than are `wanted`.
fn search(
    workspace: &Workspace,
    arguments: &Arguments,
    wanted: usize,
    unsearched: &Mutex<Vec<String>>,
) -> Result<Vec<Vec<String>>, String> {
    let root = walk::root(workspace, &arguments.path)?;
    ensure_ordinary(&root)?;
    let matcher = RegexMatcherBuilder::new()
        .case_insensitive(arguments.ignore_case)
        .fixed_strings(arguments.literal)
        .multi_line(true)
        .crlf(ends_line_at_cr(&arguments.pattern))
        .line_terminator(Some(b'\n'))
        .build(&arguments.pattern)
        .map_err(|error| error.to_string())?;
    let is_negated = arguments.glob.starts_with('!');
    let glob = match arguments.glob.strip_prefix('!').unwrap_or(&arguments.glob) {
        "" => None,
        glob => Some(Glob::new(glob, false, workspace, &root)?),
    };
    let is_searched = |entry: &DirEntry| {
        let is_file = entry.file_type().is_some_and(|kind| kind.is_file());
        is_file
            && glob
                .as_ref()
                .is_none_or(|glob| glob.matches(entry) != is_negated)
    };
    let lines_around = count(arguments.context).unwrap_or(0).min(MAX_LINES);
    let secrets = &workspace.secrets;

    Ok(walk::gather(workspace, &root, wanted, || {
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_LINE_BYTES))
            .before_context(lines_around)
            .after_context(lines_around)
            .build();
        let matcher = matcher.clone();
        move |entry: &DirEntry, path: &Path| {
            let mut matches = Matches {
                secrets,
                path,
                wanted,
                found: Vec::new(),
                before: Vec::new(),
            };
            if is_searched(entry)
                && searcher
                    .search_path(&matcher, entry.path(), &mut matches)
                    .is_err()
            {
                unsearched
                    .lock()
                    .expect("no visitor panics")
                    .push(path.display().to_string());
            }
            matches.found
        }
    }))
}

/// One file's matches, each with the lines around it.
struct Matches<'a> {
    secrets: &'a Secrets,
    path: &'a Path,
    wanted: usize,
    found: Vec<Vec<String>>,
    before: Vec<String>,
}

impl Matches<'_> {
    fn row(&self, separator: char, number: Option<u64>, line: &[u8]) -> String {
        // Masking comes first, or the cut might leave half a key.
        let line = self.secrets.mask(String::from_utf8_lossy(line));
        let line = line.trim_end_matches(['\r', '\n']);
        let shown = match line.char_indices().nth(MAX_LINE_CHARS) {
            Some((end, _)) => &format!("{}{CUT}", &line[..end]),
            None => line,
        };
        format!(
            "{}{separator}{}{separator} {shown}",
            self.path.display(),
            number.unwrap_or(0)
        )
    }
}

impl Sink for Matches<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        self.before
            .push(self.row(':', line.line_number(), line.bytes()));
        self.found.push(std::mem::take(&mut self.before));
        Ok(self.found.len() <= self.wanted)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        let row = self.row('-', line.line_number(), line.bytes());
        match (line.kind(), self.found.last_mut()) {
            (SinkContextKind::After, Some(last)) => last.push(row),
            _ => self.before.push(row),
        }
        Ok(true)
    }
}
