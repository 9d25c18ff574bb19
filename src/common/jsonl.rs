//! Append-only files of JSON lines, read from either end.
//!
//! A line counts once its line feed is written. Readers pass over an unfinished last line, which
//! may still be growing, and the next writer to hold the lock cuts it off.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use memchr::memmem::Finder;

const BLOCK: usize = 16 << 10;

/// One line, without its line feed.
pub struct Line<'a> {
    pub bytes: &'a [u8],
    pub start: u64,
    pub end: u64,
    path: &'a Path,
}

impl Line<'_> {
    /// Parses the line. An error names the file and the line.
    pub fn parse<T>(&self, parser: impl FnOnce(&[u8]) -> serde_json::Result<T>) -> Result<T> {
        parser(self.bytes).map_err(|error| {
            let before =
                File::open(self.path).map(|file| BufReader::new(io::Read::take(file, self.start)));
            let number = before.map_or(0, |before| before.split(b'\n').count()) + 1;
            let cause = error.to_string().replace(" at line 1 column", " at column");
            anyhow!("{}: line {number} is damaged: {cause}", self.path.display())
        })
    }

    pub fn contains(&self, text: &str) -> bool {
        memchr::memmem::find(self.bytes, text.as_bytes()).is_some()
    }
}

fn content(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(line)
        .trim_ascii()
}

fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads towards the end, and can go on after more has been appended.
pub struct Forward {
    reader: BufReader<File>,
    path: PathBuf,
    offset: u64,
    line: Vec<u8>,
}

impl Forward {
    pub fn open(path: &Path, offset: u64) -> Result<Self> {
        let mut reader = BufReader::with_capacity(BLOCK, open(path)?);
        reader.seek(SeekFrom::Start(offset))?;
        Ok(Self {
            reader,
            path: path.to_owned(),
            offset,
            line: Vec::new(),
        })
    }

    pub fn file(&self) -> &File {
        self.reader.get_ref()
    }

    /// Whether the path no longer leads to the file that is being read.
    pub fn is_detached(&self) -> bool {
        !super::files::is_at(self.file(), &self.path)
    }

    /// Where the next line starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        loop {
            self.line.clear();
            let length = self.reader.read_until(b'\n', &mut self.line);
            let length = length.with_context(|| format!("cannot read {}", self.path.display()))?;
            if self.line.last() != Some(&b'\n') {
                // A file that was emptied is followed from its new start.
                let was_emptied = self.reader.get_ref().metadata()?.len() < self.offset;
                self.offset =
                    self.reader
                        .seek(SeekFrom::Start(if was_emptied { 0 } else { self.offset }))?;
                if was_emptied {
                    continue;
                } else {
                    return Ok(None);
                }
            }
            let start = self.offset;
            self.offset += length as u64;
            if !content(&self.line).is_empty() {
                return Ok(Some(Line {
                    bytes: content(&self.line),
                    start,
                    end: self.offset,
                    path: &self.path,
                }));
            }
        }
    }
}

/// Reads towards the start.
pub struct Backward {
    file: File,
    path: PathBuf,
    /// The file's bytes from `offset` on, of which the first `unread` are still to be returned.
    buffer: Vec<u8>,
    offset: u64,
    unread: usize,
}

impl Backward {
    /// Starts with the last whole line before `end`, or before the end of the file.
    pub fn open(path: &Path, end: Option<u64>) -> Result<Self> {
        let file = open(path)?;
        let offset = end.map_or_else(|| file.metadata().map(|metadata| metadata.len()), Ok)?;
        let mut lines = Self {
            file,
            path: path.to_owned(),
            buffer: Vec::new(),
            offset,
            unread: 0,
        };
        lines.unread = lines.line_start(0)?;
        Ok(lines)
    }

    /// Where the next line ends.
    pub fn offset(&self) -> u64 {
        self.offset + self.unread as u64
    }

    /// The position after the last line feed, leaving the final `skip` unread bytes aside.
    fn line_start(&mut self, skip: usize) -> Result<usize> {
        loop {
            let found = memchr::memrchr(b'\n', &self.buffer[..self.unread.saturating_sub(skip)]);
            if found.is_some() || self.offset == 0 {
                return Ok(found.map_or(0, |at| at + 1));
            }
            // Doubling keeps a long line linear.
            let more = self.offset.min(self.unread.max(BLOCK) as u64) as usize;
            self.buffer
                .resize(self.buffer.len().max(more + self.unread), 0);
            self.buffer.copy_within(..self.unread, more);
            self.offset -= more as u64;
            self.unread += more;
            // The file is shorter by now if a writer has cut a torn tail.
            let read = self.file.read_at(&mut self.buffer[..more], self.offset);
            let read = read.with_context(|| format!("cannot read {}", self.path.display()))?;
            self.buffer[read..more].fill(b' ');
        }
    }

    /// Passes over the lines that are in memory, if none of them has the text.
    pub fn skip_block_without(&mut self, text: &Finder) {
        let unread = &self.buffer[..self.unread];
        if text.find(unread).is_none() {
            // The first may be only the end of a line.
            self.unread = memchr::memchr(b'\n', unread).map_or(self.unread, |at| at + 1);
        }
    }

    pub fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        while self.offset() > 0 {
            let end = self.offset();
            let start = self.line_start(1)?;
            let range = start..std::mem::replace(&mut self.unread, start);
            if !content(&self.buffer[range.clone()]).is_empty() {
                let bytes = content(&self.buffer[range]);
                return Ok(Some(Line {
                    bytes,
                    start: self.offset(),
                    end,
                    path: &self.path,
                }));
            }
        }
        Ok(None)
    }
}

/// The writing end. Whoever opens it must hold the file's lock.
pub struct Appender {
    file: File,
    path: PathBuf,
    length: u64,
    /// The size of the unfinished line that was cut off.
    pub torn_bytes: u64,
}

impl Appender {
    /// `opening` is how every line of such a file begins. It keeps us from cutting a file of
    /// another kind that was named by mistake.
    pub fn new(file: File, path: &Path, opening: &str) -> Result<Self> {
        let size = file.metadata()?.len();
        let length = if size == 0 {
            0
        } else {
            Backward::open(path, None)?.offset()
        };
        let mut appender = Self {
            file,
            path: path.to_owned(),
            length,
            torn_bytes: size - length,
        };
        if length < size {
            let mut tail = vec![0; appender.torn_bytes as usize];
            appender.file.read_exact_at(&mut tail, length)?;
            // After a power cut, a tail can read as zeroes.
            let ours = content(&tail)
                .iter()
                .zip(opening.bytes())
                .all(|(a, b)| *a == b || *a == 0);
            anyhow::ensure!(
                ours || length > 0,
                "{}: line 1 is not one of ours; is it the right file?",
                path.display()
            );
            if serde_json::from_slice::<serde::de::IgnoredAny>(content(&tail)).is_ok() {
                appender.length = size;
                appender.torn_bytes = 0;
                appender.append(b"\n")?;
            } else {
                appender.file.set_len(length)?;
            }
        }
        Ok(appender)
    }

    /// Appends whole lines, or leaves the file as it was.
    pub fn append(&mut self, lines: &[u8]) -> Result<()> {
        if let Err(error) = self.file.write_all(lines) {
            let _ = self.file.set_len(self.length);
            return Err(error).with_context(|| format!("cannot write {}", self.path.display()));
        }
        self.length += lines.len() as u64;
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        self.file
            .sync_data()
            .with_context(|| format!("cannot sync {}", self.path.display()))
    }
}
