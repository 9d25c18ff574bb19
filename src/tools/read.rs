//! `read`: a window of a text file, or an image. Memory does not grow with the file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read as _};

use schemars::JsonSchema;
use serde::Deserialize;

use super::arguments::count;
use super::context::{Context, Workspace};
use super::images;
use super::output::{MAX_BYTES, MAX_LINES, Output, ToolOutcome, ensure_ordinary, file_error, size};
use super::{Effect, Tool};
use crate::common::text;
use crate::trace::content::Image;

/// A NUL this near the start marks a binary file.
const SNIFFED_BYTES: usize = 4096;

pub struct Read;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// The file, absolute or from the working folder
    path: String,
    /// The first line to return, counting from 1
    offset: Option<f64>,
    /// How many lines to return
    limit: Option<f64>,
}

impl Tool for Read {
    type Arguments = Arguments;
    const NAME: &str = "read";
    const DESCRIPTION: &str = "Return a file's text, or show a PNG, JPEG, GIF or WebP image. One \
        call gives at most 2000 lines or 50 KB; page through a longer file with offset.";
    const EFFECT: Effect = Effect::ReadsOnly;

    async fn run(arguments: Arguments, context: Context) -> ToolOutcome {
        context
            .on_thread(move |workspace| read(workspace, &arguments))
            .await
    }
}

fn read(workspace: &Workspace, arguments: &Arguments) -> ToolOutcome {
    let path = workspace.resolve(&arguments.path);
    ensure_ordinary(&path)?;
    let file = File::open(&path).map_err(|error| file_error(&error, "access", &path))?;
    if path.is_dir() {
        return Err("EISDIR: illegal operation on a directory, read".into());
    }
    // Before it is read, so that a change in the meantime counts as unseen.
    workspace.seen_files.note(&path);
    let failed = |error| file_error(&error, "read", &path);
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let start = reader.fill_buf().map_err(failed)?;
    if Image::sniff(start).is_some() {
        let mut bytes = Vec::new();
        reader
            .take(images::MOST_SOURCE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(failed)?;
        return show_image(&arguments.path, &bytes);
    }
    if start.iter().take(SNIFFED_BYTES).any(|byte| *byte == 0) {
        return Err(format!(
            "{} is a binary file. Use bash to inspect it.",
            arguments.path
        ));
    }
    let first_line = count(arguments.offset).unwrap_or(1);
    let window = Window::read(reader, first_line, workspace).map_err(failed)?;
    if window.total_lines < first_line {
        let total = window.total_lines;
        return Err(format!(
            "Offset {first_line} is beyond end of file ({total} lines total)"
        ));
    }
    Ok(window.show(arguments).into())
}

fn show_image(name: &str, bytes: &[u8]) -> ToolOutcome {
    let fitted =
        images::fit(bytes).map_err(|error| format!("The image cannot be shown: {error}"))?;
    let mut text = format!("Read image file {name} [{}]", fitted.image.media_type);
    if let Some(note) = fitted.note {
        text.extend(["\n", &note]);
    }
    Ok(Output {
        text,
        images: vec![fitted.image],
        details: None,
    })
}

/// The start of a file from some line on. The empty piece after a final line feed counts as a line.
struct Window {
    first_line: usize,
    first_line_bytes: usize,
    total_lines: usize,
    /// One byte more than can be shown, if there is that much.
    bytes: Vec<u8>,
}

impl Window {
    fn read(
        mut reader: impl BufRead,
        first_line: usize,
        workspace: &Workspace,
    ) -> io::Result<Self> {
        let before = skip_lines(&mut reader, first_line - 1, workspace)?;
        let mut bytes = Vec::new();
        (&mut reader)
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        let rest = skip_lines(&mut bytes.as_slice().chain(reader), usize::MAX, workspace)?;
        Ok(Self {
            first_line,
            first_line_bytes: rest.first_line_bytes,
            total_lines: before.line_feeds + rest.line_feeds + 1,
            bytes,
        })
    }

    fn show(mut self, arguments: &Arguments) -> String {
        let Self {
            first_line,
            total_lines,
            ..
        } = self;
        let wanted_lines = count(arguments.limit).unwrap_or(usize::MAX);
        let end_of_file = (self.bytes.len() <= MAX_BYTES).then_some(self.bytes.len());
        let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', &self.bytes)
            .chain(end_of_file)
            .take(wanted_lines.min(MAX_LINES))
            .collect();
        let Some(&end) = line_ends.last() else {
            return format!(
                "[Line {first_line} is {}, exceeds {} limit. \
                 Use bash: sed -n '{first_line}p' {} | head -c {MAX_BYTES}]",
                size(self.first_line_bytes),
                size(MAX_BYTES),
                arguments.path,
            );
        };
        self.bytes.truncate(end);
        let bad_line = text::first_line_not_utf8(&self.bytes);
        let mut text = text::decode(self.bytes);
        if let Some(line) = bad_line {
            text += &format!(
                "\n\n[This file is not UTF-8: from line {} on, bytes that are not show as \u{fffd}. \
                 A change to it may add only ASCII.]",
                first_line + line - 1
            );
        }

        let last_line = first_line + line_ends.len() - 1;
        let showing = format!("Showing lines {first_line}-{last_line} of {total_lines}");
        let why_it_ends = match line_ends.len() {
            _ if last_line == total_lines => return text,
            shown if shown == wanted_lines => {
                format!("{} more lines in file", total_lines - last_line)
            }
            MAX_LINES => showing,
            _ => format!("{showing} ({} limit)", size(MAX_BYTES)),
        };
        format!(
            "{text}\n\n[{why_it_ends}. Use offset={} to continue.]",
            last_line + 1
        )
    }
}

#[derive(Default)]
struct Skipped {
    line_feeds: usize,
    first_line_bytes: usize,
}

/// Passes over up to `most` line feeds.
fn skip_lines(
    reader: &mut impl BufRead,
    most: usize,
    workspace: &Workspace,
) -> io::Result<Skipped> {
    let mut skipped = Skipped::default();
    while skipped.line_feeds < most && !workspace.cancel.is_cancelled() {
        let block = reader.fill_buf()?;
        if block.is_empty() {
            break;
        }
        if skipped.line_feeds == 0 {
            skipped.first_line_bytes += memchr::memchr(b'\n', block).unwrap_or(block.len());
        }
        let still_to_skip = most - skipped.line_feeds;
        let in_block = memchr::memchr_iter(b'\n', block).count();
        let mut used_bytes = block.len();
        if in_block >= still_to_skip
            && let Some(last) = memchr::memchr_iter(b'\n', block).nth(still_to_skip - 1)
        {
            used_bytes = last + 1;
        }
        skipped.line_feeds += in_block.min(still_to_skip);
        reader.consume(used_bytes);
    }
    Ok(skipped)
}
