//! Cutting and cleaning text. Every cut falls on a character boundary.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

pub const BYTE_ORDER_MARK: &str = "\u{feff}";
/// About four million tokens, which no model takes.
const MAX_AUTHORED: usize = 16 << 20;
const ELISION: &str = " […] ";

/// Text from bytes; what is not UTF-8 becomes U+FFFD.
pub fn decode(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// The number of the first line that is not UTF-8.
pub fn first_line_not_utf8(bytes: &[u8]) -> Option<usize> {
    let valid = &bytes[..str::from_utf8(bytes).err()?.valid_up_to()];
    Some(memchr::memchr_iter(b'\n', valid).count() + 1)
}

/// Reads a file that a person wrote, without its byte order mark and with plain line ends.
pub fn read_authored(path: &Path) -> Result<String> {
    // With no room, a small file would take six reads.
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)
        .and_then(|file| file.take(MAX_AUTHORED as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    let name = path.display();
    ensure!(
        bytes.len() <= MAX_AUTHORED,
        "{name} is over the limit of {} MiB",
        MAX_AUTHORED >> 20
    );
    // UTF-16 can pass for UTF-8, but for its NULs.
    let line_with_nul = || {
        let before = &bytes[..memchr::memchr(0, &bytes)?];
        Some(memchr::memchr_iter(b'\n', before).count() + 1)
    };
    if let Some(line) = first_line_not_utf8(&bytes).or_else(line_with_nul) {
        bail!("{name}: line {line}: not UTF-8 text; save it as UTF-8");
    }
    let text = decode(bytes);
    let text = text.trim_start_matches(BYTE_ORDER_MARK);
    if !text.contains('\r') {
        return Ok(text.into());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}

/// At most the first `bytes` bytes.
pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// At most the last `bytes` bytes.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// Both ends of the text, in about `bytes` bytes.
pub fn elide(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    format!(
        "{}{ELISION}{}",
        head(text, bytes / 2),
        tail(text, bytes / 2)
    )
    .into()
}

/// Whether `short` is `whole`, or what [`elide`] makes of it.
pub fn is_elision_of(short: &str, whole: &str) -> bool {
    let joins_both_ends =
        |(at, _)| whole.starts_with(&short[..at]) && whole.ends_with(&short[at + ELISION.len()..]);
    short == whole || short.match_indices(ELISION).any(joins_both_ends)
}

/// The start of the text on one line, in about `bytes` bytes.
pub fn preview(text: &str, bytes: usize) -> String {
    let text = text.trim();
    let start = head(text, bytes);
    let line = start.split_whitespace().collect::<Vec<_>>().join(" ");
    if start.len() < text.len() {
        line + "…"
    } else {
        line
    }
}

/// Makes control characters visible, so that text cannot drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    let picture = |c: char| {
        char::from_u32(0x2400 + c as u32)
            .filter(|_| c < ' ')
            .unwrap_or('\u{fffd}')
    };
    text.replace("\r\n", "\n")
        .chars()
        .map(|c| if acts(c) { picture(c) } else { c })
        .collect()
}

/// "1 turn", "2 turns".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A cost for people.
pub fn dollars(cents: Option<f64>) -> String {
    cents.map_or("unknown".into(), |cents| format!("${:.4}", cents / 100.0))
}

/// Plain aligned columns.
pub fn table<R: IntoIterator<Item = String>>(
    header: &[&str],
    rows: impl IntoIterator<Item = R>,
) -> String {
    let mut table = tabwriter::TabWriter::new(Vec::new()).minwidth(0).padding(2);
    let plain = |cell: String| printable(&cell).replace(['\t', '\n'], " ");
    let rows = rows
        .into_iter()
        .map(|row| row.into_iter().map(plain).collect::<Vec<_>>().join("\t"));
    for row in std::iter::once(header.join("\t")).chain(rows) {
        writeln!(table, "{row}").expect("memory takes every write");
    }
    let aligned = decode(table.into_inner().unwrap_or_default());
    let lines: Vec<&str> = aligned.lines().map(str::trim_end).collect();
    lines.join("\n")
}
