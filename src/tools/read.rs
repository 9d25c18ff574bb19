//! `read`: a window of a text file, or an image. Memory does not grow with the file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::arguments::{Arguments, Type, optional, required};
use super::output::{MAX_BYTES, MAX_LINES, Output, Ran, ensure_ordinary, file_error, size};
use super::{Action, Context, Tool};
use crate::trace::content::Image;

/// In base64 this is 5 MB, the most that every provider takes.
const MAX_IMAGE: u64 = 3_750_000;

pub static TOOL: Tool = Tool {
    name: "read",
    alias: "read_file",
    description: "Return a file's text, or show a PNG, JPEG, GIF or WebP image. One call gives at most 2000 lines or 50 KB; page through a longer file with offset.",
    parameters: &[
        required("path", Type::Text, "The file, absolute or from the working folder"),
        optional("offset", Type::Number, "The first line to return, counting from 1"),
        optional("limit", Type::Number, "How many lines to return"),
    ],
    action: Action::Read(run),
};

fn run(context: &Context, arguments: &Arguments) -> Ran {
    let path = context.resolve(arguments.text("path"));
    ensure_ordinary(&path)?;
    let file = File::open(&path).map_err(|error| file_error(&error, "access", &path))?;
    if path.is_dir() {
        return Err("EISDIR: illegal operation on a directory, read".into());
    }
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let read = || match reader.fill_buf()? {
        start if let Some(media_type) = Image::sniff(start) => image(reader, media_type),
        start if start[..start.len().min(4096)].contains(&0) => {
            Ok(Err(format!("{} is a binary file. Use bash to inspect it.", arguments.text("path"))))
        }
        _ => window(reader, context, arguments),
    };
    read().map_err(|error| file_error(&error, "read", &path))?
}

fn image(reader: impl Read, media_type: &str) -> io::Result<Ran> {
    let mut bytes = Vec::new();
    if reader.take(MAX_IMAGE + 1).read_to_end(&mut bytes)? as u64 > MAX_IMAGE {
        return Ok(Err(format!(
            "The image is over {}. Use bash to make a smaller copy.",
            size(MAX_IMAGE as usize)
        )));
    }
    let image = Image { media_type: media_type.into(), data: BASE64_STANDARD.encode(bytes) };
    Ok(Ok(Output {
        text: format!("Read image file [{media_type}]"),
        images: vec![image],
        details: None,
    }))
}

/// Passes over up to `most` line feeds. Returns how many, and the bytes before the first.
fn skip_lines(
    reader: &mut impl BufRead,
    context: &Context,
    most: usize,
) -> io::Result<(usize, usize)> {
    let (mut skipped, mut first_length) = (0, 0);
    while skipped < most && !context.cancel.is_cancelled() {
        let block = reader.fill_buf()?;
        if block.is_empty() {
            break;
        } else if skipped == 0 {
            first_length += memchr::memchr(b'\n', block).unwrap_or(block.len());
        }
        let found = memchr::memchr_iter(b'\n', block).count().min(most - skipped);
        let stop = (skipped + found == most)
            .then(|| memchr::memchr_iter(b'\n', block).nth(found - 1))
            .flatten();
        let used = stop.map_or(block.len(), |at| at + 1);
        skipped += found;
        reader.consume(used);
    }
    Ok((skipped, first_length))
}

/// The empty piece after a final line feed counts as a line.
fn window(mut reader: impl BufRead, context: &Context, arguments: &Arguments) -> io::Result<Ran> {
    let first = arguments.count("offset").unwrap_or(1);
    let (before, _) = skip_lines(&mut reader, context, first - 1)?;
    if before + 1 < first {
        return Ok(Err(format!(
            "Offset {first} is beyond end of file ({} lines total)",
            before + 1
        )));
    }
    let mut head = Vec::new();
    (&mut reader).take(MAX_BYTES as u64 + 1).read_to_end(&mut head)?;
    let (after, first_length) =
        skip_lines(&mut head.as_slice().chain(reader), context, usize::MAX)?;
    let total = first + after;

    let wanted = arguments.count("limit").unwrap_or(usize::MAX).min(after + 1);
    let ends =
        memchr::memchr_iter(b'\n', &head).chain((head.len() <= MAX_BYTES).then_some(head.len()));
    let Some((last_index, end)) = ends.take(wanted.min(MAX_LINES)).enumerate().last() else {
        let (length, limit, path) = (size(first_length), size(MAX_BYTES), arguments.text("path"));
        let hint = format!(
            "[Line {first} is {length}, exceeds {limit} limit. Use bash: sed -n '{first}p' {path} | head -c {MAX_BYTES}]"
        );
        return Ok(Ok(hint.into()));
    };
    let (shown, last) = (last_index + 1, first + last_index);
    let onward = format!("Use offset={} to continue.", last + 1);
    let notice = match shown {
        _ if last == total => String::new(),
        _ if shown == wanted => format!("\n\n[{} more lines in file. {onward}]", total - last),
        MAX_LINES => format!("\n\n[Showing lines {first}-{last} of {total}. {onward}]"),
        _ => format!(
            "\n\n[Showing lines {first}-{last} of {total} ({} limit). {onward}]",
            size(MAX_BYTES)
        ),
    };
    head.truncate(end);
    Ok(Ok((crate::common::text::decode(head) + &notice).into()))
}
