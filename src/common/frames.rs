//! Splits a byte stream at a delimiter. Each byte is scanned once, and memory is bounded.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

/// The limit on a prompt, and on anything else that carries one.
pub const MAX_PROMPT: usize = 64 << 20;
/// An event may hold a whole prompt, in which JSON spends up to six bytes on one.
pub const MAX_EVENT: usize = 7 * MAX_PROMPT;

pub fn too_long(what: &str) -> String {
    format!("{what} is over the limit of {} MiB", MAX_PROMPT >> 20)
}

#[derive(Debug, PartialEq)]
pub enum Frame {
    Whole(Vec<u8>),
    /// What was left when the stream ended.
    Unterminated(Vec<u8>),
    /// Reported as soon as the limit is passed. The rest of that frame is skipped.
    TooLong,
}

pub struct Frames<R> {
    reader: BufReader<R>,
    delimiter: u8,
    limit: usize,
    partial: Vec<u8>,
    skipping: bool,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub fn new(reader: R, delimiter: u8, limit: usize) -> Self {
        Self {
            reader: BufReader::new(reader),
            delimiter,
            limit,
            partial: Vec::new(),
            skipping: false,
        }
    }

    pub fn is_in_frame(&self) -> bool {
        !self.partial.is_empty()
    }

    /// `None` at the end of the stream. Dropping this future loses nothing.
    pub async fn next(&mut self) -> io::Result<Option<Frame>> {
        loop {
            let available = self.reader.fill_buf().await?;
            if available.is_empty() {
                let rest = std::mem::take(&mut self.partial);
                return Ok((!rest.is_empty()).then_some(Frame::Unterminated(rest)));
            }
            let end = memchr::memchr(self.delimiter, available);
            let piece = &available[..end.unwrap_or(available.len())];
            let skipped = self.skipping;
            let overflows = !skipped && self.partial.len() + piece.len() > self.limit;
            if !skipped && !overflows {
                self.partial.extend_from_slice(piece);
            }
            let consumed = piece.len() + usize::from(end.is_some());
            self.reader.consume(consumed);
            self.skipping = (skipped || overflows) && end.is_none();
            if overflows {
                self.partial = Vec::new();
                return Ok(Some(Frame::TooLong));
            }
            if end.is_some() && !skipped {
                return Ok(Some(Frame::Whole(std::mem::take(&mut self.partial))));
            }
        }
    }
}
