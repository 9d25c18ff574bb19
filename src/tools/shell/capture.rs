//! Collects a command's output in flat memory: the end for the model, and a capped file of the rest.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use crate::common::secrets::{Secrets, StreamMask};
use crate::common::text;
use crate::tools::output::{MAX_BYTES, MAX_LINES, size};

const MAX_SPILL: usize = 64 << 20;

#[derive(Default)]
pub struct Capture {
    /// The start of a character whose other bytes may be still to come.
    undecoded: Vec<u8>,
    mask: StreamMask,
    recent: String,
    bytes: usize,
    line_feeds: usize,
    spill: Option<Spill>,
}

struct Spill {
    file: File,
    path: PathBuf,
}

/// The end of the output.
pub struct Captured {
    pub text: String,
    /// Says what was left out, if anything was.
    pub notice: Option<String>,
    pub spill: Option<PathBuf>,
}

impl Capture {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns the text that the bytes added, decoded and masked.
    pub fn push(&mut self, secrets: &Secrets, bytes: &[u8]) -> String {
        self.undecoded.extend_from_slice(bytes);
        let last_bytes = &self.undecoded[self.undecoded.len().saturating_sub(char::MAX_LEN_UTF8)..];
        let unfinished = last_bytes
            .utf8_chunks()
            .last()
            .map_or(0, |chunk| chunk.invalid().len());
        let held_back = self.undecoded.split_off(self.undecoded.len() - unfinished);
        let decoded = text::decode(std::mem::replace(&mut self.undecoded, held_back));
        let piece = self.mask.push(secrets, &decoded);
        self.keep(&piece);
        piece
    }

    /// At the end of the output, returns what [`Capture::push`] has held back.
    pub fn flush(&mut self) -> String {
        let piece = self.mask.finish() + &text::decode(std::mem::take(&mut self.undecoded));
        self.keep(&piece);
        piece
    }

    fn is_over_limit(&self) -> bool {
        self.bytes > MAX_BYTES || self.lines() > MAX_LINES
    }

    fn lines(&self) -> usize {
        self.line_feeds + usize::from(!self.recent.ends_with('\n'))
    }

    fn keep(&mut self, piece: &str) {
        let was_over_limit = self.is_over_limit();
        let room_in_spill = MAX_SPILL.saturating_sub(self.bytes);
        self.bytes += piece.len();
        self.line_feeds += memchr::memchr_iter(b'\n', piece.as_bytes()).count();
        self.recent.push_str(piece);

        if was_over_limit {
            save(&mut self.spill, text::head(piece, room_in_spill));
        } else if self.is_over_limit() {
            self.spill = new_spill();
            save(&mut self.spill, &self.recent);
        }
        // Cutting seldom, and by much, keeps the copying linear.
        if self.recent.len() > 4 * MAX_BYTES {
            self.recent = text::tail(&self.recent, 2 * MAX_BYTES).into();
        }
    }

    pub fn finish(self) -> Captured {
        if !self.is_over_limit() {
            return Captured {
                text: self.recent,
                notice: None,
                spill: None,
            };
        }
        let (text, what_is_shown) = self.ending();
        let where_the_rest_is = match &self.spill {
            Some(spill) if self.bytes > MAX_SPILL => {
                format!(
                    "First {} of output: {}",
                    size(MAX_SPILL),
                    spill.path.display()
                )
            }
            Some(spill) => format!("Full output: {}", spill.path.display()),
            None => "The rest could not be saved".into(),
        };
        Captured {
            text: text.into(),
            notice: Some(format!("[Showing {what_is_shown}. {where_the_rest_is}]")),
            spill: self.spill.map(|spill| spill.path),
        }
    }

    /// As many of the last lines as fit, and words that say which they are.
    fn ending(&self) -> (&str, String) {
        let recent = self.recent.strip_suffix('\n').unwrap_or(&self.recent);
        let total = self.lines();
        let line_starts: Vec<usize> = memchr::memrchr_iter(b'\n', recent.as_bytes())
            .map(|line_feed| line_feed + 1)
            .take(MAX_LINES)
            .take_while(|start| recent.len() - start <= MAX_BYTES)
            .collect();
        let Some(&start) = line_starts.last().filter(|start| **start < recent.len()) else {
            let words = format!("last {} of line {total}", size(MAX_BYTES));
            return (text::tail(recent, MAX_BYTES), words);
        };
        let first = total + 1 - line_starts.len();
        let mut words = format!("lines {first}-{total} of {total}");
        if line_starts.len() < MAX_LINES {
            words += &format!(" ({} limit)", size(MAX_BYTES));
        }
        (&recent[start..], words)
    }
}

fn new_spill() -> Option<Spill> {
    let draft = tempfile::Builder::new()
        .prefix(super::SPILL_PREFIX)
        .suffix(".log")
        .tempfile()
        .ok()?;
    let (file, path) = draft.keep().ok()?;
    Some(Spill { file, path })
}

/// A file that cannot take all of the output is given up, as the notice would call it whole.
fn save(spill: &mut Option<Spill>, text: &str) {
    if let Some(failed) = spill.take_if(|spill| spill.file.write_all(text.as_bytes()).is_err()) {
        let _ = std::fs::remove_file(failed.path);
    }
}
