//! Collects a command's output in flat memory: the end for the model, and a capped file of the rest.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use super::output::{MAX_BYTES, MAX_LINES, size};
use crate::common::secrets::{Secrets, StreamMask};
use crate::common::text;

const MAX_SPILL: usize = 64 << 20;

#[derive(Default)]
pub struct Tail {
    /// The start of a character whose other bytes are still to come.
    undecoded: Vec<u8>,
    mask: StreamMask,
    recent: String,
    bytes: usize,
    line_feeds: usize,
    spill: Option<(File, PathBuf)>,
}

/// The end of the output.
pub struct Kept {
    pub text: String,
    /// Says what was left out, if anything was.
    pub notice: Option<String>,
    pub spill: Option<PathBuf>,
}

impl Tail {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns the text that the bytes added, decoded and masked.
    pub fn push(&mut self, secrets: &Secrets, bytes: &[u8]) -> String {
        self.undecoded.extend_from_slice(bytes);
        let open = match self.undecoded[..] {
            [.., 0xc2..=0xf4] => 1,
            [.., 0xe0..=0xf4, 0x80..=0xbf] => 2,
            [.., 0xf0..=0xf4, 0x80..=0xbf, 0x80..=0xbf] => 3,
            _ => 0,
        };
        let open = self.undecoded.split_off(self.undecoded.len() - open);
        let piece =
            self.mask.push(secrets, &text::decode(std::mem::replace(&mut self.undecoded, open)));
        self.keep(&piece);
        piece
    }

    fn is_over_limit(&self) -> bool {
        self.bytes > MAX_BYTES || self.line_feeds >= MAX_LINES
    }

    fn keep(&mut self, piece: &str) {
        let (was_over, room) = (self.is_over_limit(), MAX_SPILL.saturating_sub(self.bytes));
        self.bytes += piece.len();
        self.line_feeds += memchr::memchr_iter(b'\n', piece.as_bytes()).count();
        self.recent.push_str(piece);
        if !was_over && self.is_over_limit() {
            let file = tempfile::Builder::new().prefix("agent-bash-").suffix(".log").tempfile();
            self.spill = file.ok().and_then(|file| file.keep().ok());
        }
        let unsaved = if was_over { text::head(piece, room) } else { &self.recent };
        if let Some((_, path)) =
            self.spill.take_if(|(file, _)| file.write_all(unsaved.as_bytes()).is_err())
        {
            let _ = std::fs::remove_file(path);
        }
        if self.recent.len() > 4 * MAX_BYTES {
            self.recent = text::tail(&self.recent, 2 * MAX_BYTES).into();
        }
    }

    /// Also returns the last of the text, as [`Tail::push`] does.
    pub fn finish(mut self) -> (Kept, String) {
        let rest = self.mask.finish() + &String::from_utf8_lossy(&self.undecoded);
        self.keep(&rest);
        if !self.is_over_limit() {
            return (Kept { text: self.recent, notice: None, spill: None }, rest);
        }
        // The empty piece after a final line feed counts as a line.
        let (total, recent) = (self.line_feeds + 1, &self.recent);
        let starts = memchr::memrchr_iter(b'\n', recent.as_bytes()).map(|at| at + 1);
        let whole_lines = starts
            .take(MAX_LINES)
            .take_while(|start| recent.len() - start <= MAX_BYTES)
            .enumerate()
            .last();
        let (text, shown) = match whole_lines.filter(|(_, start)| *start < recent.len()) {
            Some((index, start)) => {
                let why = if index + 1 == MAX_LINES {
                    String::new()
                } else {
                    format!(" ({} limit)", size(MAX_BYTES))
                };
                (&recent[start..], format!("lines {}-{total} of {total}{why}", total - index))
            }
            None => {
                let line = total - usize::from(recent.ends_with('\n'));
                (text::tail(recent, MAX_BYTES), format!("last {} of line {line}", size(MAX_BYTES)))
            }
        };
        let spill = self.spill.map(|(_, path)| path);
        let elsewhere = match &spill {
            Some(path) if self.bytes > MAX_SPILL => {
                format!("First {} of output: {}", size(MAX_SPILL), path.display())
            }
            Some(path) => format!("Full output: {}", path.display()),
            None => "The rest could not be saved".into(),
        };
        (
            Kept {
                text: text.into(),
                notice: Some(format!("[Showing {shown}. {elsewhere}]")),
                spill,
            },
            rest,
        )
    }
}
