//! `grep`: lines by regular expression, on ripgrep's own crates.

use std::io;
use std::path::Path;

use grep_regex::RegexMatcherBuilder;
use grep_searcher::{
    BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkContextKind, SinkMatch,
};
use ignore::DirEntry;

use super::arguments::{Arguments, Type, optional, required};
use super::output::{MAX_LINES, Ran, listing};
use super::walk::{self, Glob};
use super::{Action, Context, Tool};

const MAX_LINE_CHARS: usize = 500;
const CUT: &str = "... [truncated]";

pub static TOOL: Tool = Tool {
    name: "grep",
    alias: "search_codebase",
    description: "Search the content of files, leaving out what .gitignore does. Returns file:line: text for each match.",
    parameters: &[
        required("pattern", Type::Text, "A regular expression"),
        optional("path", Type::Text, "The folder or file to search; by default the working folder"),
        optional("glob", Type::Text, "Search only the files that match this glob"),
        optional("ignoreCase", Type::Flag, "Disregard letter case"),
        optional("literal", Type::Flag, "Take the pattern as plain text"),
        optional("context", Type::Number, "Lines to show before and after each match"),
        optional("limit", Type::Number, "The most matches to return; by default 100"),
    ],
    action: Action::Search(run),
};

fn run(context: &Context, arguments: &Arguments) -> Ran {
    let root = walk::root(context, arguments.text("path"))?;
    super::output::ensure_ordinary(&root)?;
    let limit = arguments.count("limit").unwrap_or(100);
    let matcher = RegexMatcherBuilder::new()
        .case_insensitive(arguments.flag("ignoreCase"))
        .fixed_strings(arguments.flag("literal"))
        .multi_line(true)
        .line_terminator(Some(b'\n'))
        .build(arguments.text("pattern"))
        .map_err(|error| error.to_string())?;
    let (glob, negated) = arguments
        .text("glob")
        .strip_prefix('!')
        .map_or((arguments.text("glob"), false), |rest| (rest, true));
    let glob = &(!glob.is_empty()).then(|| Glob::new(glob, false)).transpose()?;
    let around = arguments.count("context").unwrap_or(0).min(MAX_LINES);

    // No more matches than this can fit in the output, whatever the limit.
    let wanted = limit.min(4 * MAX_LINES);
    let found = walk::gather(context, &root, wanted, || {
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .before_context(around)
            .after_context(around)
            .build();
        let matcher = matcher.clone();
        move |entry: &DirEntry, path: &Path| {
            let mut matches =
                Matches { context, path, wanted, found: Vec::new(), before: Vec::new() };
            if entry.file_type().is_some_and(|kind| kind.is_file())
                && glob.as_ref().is_none_or(|glob| glob.matches(entry) != negated)
            {
                // A file that cannot be read has no matches.
                let _ = searcher.search_path(&matcher, entry.path(), &mut matches);
            }
            matches.found
        }
    });
    if found.is_empty() {
        return Ok("No matches found".to_owned().into());
    }
    let more = (found.len() > limit).then(|| {
        format!(
            "{limit} matches limit reached. Use limit={} for more, or refine pattern",
            limit * 2
        )
    });
    let lines: Vec<String> = found.into_iter().take(limit).flatten().collect();
    let cut =
        format!("Some lines truncated to {MAX_LINE_CHARS} chars. Use read tool to see full lines");
    Ok(listing(&lines, more, lines.iter().any(|line| line.ends_with(CUT)).then_some(&cut)))
}

/// One file's matches, each with the lines around it.
struct Matches<'a> {
    context: &'a Context,
    path: &'a Path,
    wanted: usize,
    found: Vec<Vec<String>>,
    before: Vec<String>,
}

impl Matches<'_> {
    fn row(&self, separator: char, number: Option<u64>, line: &[u8]) -> String {
        // Masking comes first, or the cut might leave half a key.
        let line = self.context.secrets.mask(String::from_utf8_lossy(line));
        let line = line.trim_end_matches(['\r', '\n']);
        let (line, mark) = line
            .char_indices()
            .nth(MAX_LINE_CHARS)
            .map_or((line, ""), |(end, _)| (&line[..end], CUT));
        format!("{}{separator}{}{separator} {line}{mark}", self.path.display(), number.unwrap_or(0))
    }
}

impl Sink for Matches<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        self.before.push(self.row(':', line.line_number(), line.bytes()));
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
