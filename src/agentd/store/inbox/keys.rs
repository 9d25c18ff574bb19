//! Finds the prompt that has a key, without reading the whole inbox for a key that is new.
//!
//! A file beside the inbox has a hash of each key up to some offset. It is only a cache: one that is
//! missing, damaged or of another inbox is made again. The caller holds the inbox's lock.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Record, find_last_after, parse};
use crate::common::jsonl::{Backward, Forward};
use crate::common::{files, json};

/// Searching this much costs less than saving the cache.
const MOST_UNCOVERED_BYTES: u64 = 1 << 20;

type Word = [u8; size_of::<u64>()];

#[derive(Default)]
struct Hashes {
    /// The offset in the inbox up to which every key is here.
    covered: u64,
    words: Vec<Word>,
}

pub fn prompt_with(inbox: &Path, key: &str) -> Result<Option<u64>> {
    let mut hashes = Hashes::read(inbox).unwrap_or_default();
    if inbox.metadata()?.len() > hashes.covered + MOST_UNCOVERED_BYTES {
        hashes.read_on(inbox)?;
        // A full disk must not keep a sender from hearing that its prompt is there.
        let _ = hashes.save(inbox);
    }
    let may_be_old = hashes.words.contains(&hash_of(key));
    let start = if may_be_old { 0 } else { hashes.covered };
    find_last_after(inbox, start, &json::escaped(key), |record| match record {
        Record::Prompt(prompt) if prompt.key.as_deref() == Some(key) => Some(prompt.n),
        _ => None,
    })
}

fn hash_of(key: &str) -> Word {
    xxh3_64(key.as_bytes()).to_le_bytes()
}

fn path(inbox: &Path) -> PathBuf {
    inbox.with_extension("keys")
}

/// The file holds the hashes, the offset and the seal.
impl Hashes {
    fn read(inbox: &Path) -> Option<Self> {
        let bytes = std::fs::read(path(inbox)).ok()?;
        let ([words @ .., covered, seal], []) = bytes.as_chunks() else {
            return None;
        };
        let hashes = Self {
            covered: u64::from_le_bytes(*covered),
            words: words.into(),
        };
        let is_within = hashes.covered <= inbox.metadata().ok()?.len();
        (is_within && hashes.seal(inbox).ok()? == *seal).then_some(hashes)
    }

    fn save(&self, inbox: &Path) -> Result<()> {
        let ending = [self.covered.to_le_bytes(), self.seal(inbox)?];
        let words = [&self.words[..], &ending].concat();
        files::save(&path(inbox), words.as_flattened())
    }

    /// Ties the hashes to the last line that they cover, and to its place.
    fn seal(&self, inbox: &Path) -> Result<Word> {
        let mut lines = Backward::open(inbox, Some(self.covered))?;
        let last_line = lines.next_line()?;
        let seed = last_line.map_or(0, |line| xxh3_64_with_seed(line.bytes, line.end));
        Ok(xxh3_64_with_seed(self.words.as_flattened(), seed).to_le_bytes())
    }

    fn read_on(&mut self, inbox: &Path) -> Result<()> {
        let mut lines = Forward::open(inbox, self.covered)?;
        while let Some(line) = lines.next_line()? {
            // A damaged line far back must not stop every sender.
            if line.contains("\"key\"")
                && let Ok(Record::Prompt(prompt)) = parse(&line)
            {
                self.words.extend(prompt.key.as_deref().map(hash_of));
            }
        }
        self.covered = lines.offset();
        Ok(())
    }
}
