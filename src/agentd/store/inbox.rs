//! An agent's inbox: an append-only record of each prompt and of what became of it.
//!
//! A prompt is synced before it is acknowledged. The turn that it is to become is synced before the
//! runner gets it, so after any crash the trace tells whether it ran. Writers hold the file's lock.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::common::json::is_default;
use crate::common::jsonl::{Appender, Backward, Forward, Line};
use crate::common::{files, json};
use crate::sys;
use crate::trace::{Event, Kind, Outcome};

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Record {
    Prompt(Prompt),
    Dispatch(Dispatch),
    /// Asks the supervisor to cancel a prompt that has been dispatched.
    Cancel {
        n: u64,
    },
    Done(Done),
    #[serde(other)]
    Unknown,
}

#[derive(Serialize, Deserialize)]
struct Prompt {
    n: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    steer: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    key: Option<String>,
    timestamp: Timestamp,
    text: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Dispatch {
    pub n: u64,
    pub turn: u64,
    pub boot: String,
}

#[derive(Serialize, Deserialize)]
pub struct Done {
    pub n: u64,
    pub outcome: Outcome,
    /// The `seq` and time of its `result`, if it became a turn.
    pub result: Option<(u64, Timestamp)>,
    /// Every earlier prompt is done, so a reader need go no further back than to this one.
    oldest_open: u64,
}

fn parse(line: &Line) -> Result<Record> {
    line.parse(|bytes| serde_json::from_slice(bytes))
}

/// The last record that contains `hint` and that `pick` takes.
fn find_last<T>(
    path: &Path,
    hint: &str,
    mut pick: impl FnMut(Record) -> Option<T>,
) -> Result<Option<T>> {
    let mut lines = Backward::open(path, None)?;
    while let Some(line) = lines.next_line()? {
        if line.contains(hint)
            && let Some(found) = pick(parse(&line)?)
        {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// The number of the latest prompt, or 0.
pub fn latest(path: &Path) -> Result<u64> {
    let number = |record| if let Record::Prompt(prompt) = record { Some(prompt.n) } else { None };
    Ok(find_last(path, "\"prompt\"", number)?.unwrap_or(0))
}

pub fn done(path: &Path, n: u64) -> Result<Option<Done>> {
    let found = find_last(path, &n.to_string(), |record| match record {
        Record::Done(done) if done.n == n => Some(Some(done)),
        Record::Prompt(prompt) if prompt.n == n => Some(None),
        _ => None,
    });
    Ok(found?.flatten())
}

/// Holds the lock until it is dropped.
fn lock(path: &Path) -> Result<Appender> {
    let file = files::open_private(path)?;
    sys::lock::take(&file)?;
    if file.metadata()?.len() == 0 {
        // The first prompt is safe only if the file's name is.
        path.ancestors().skip(1).take(2).try_for_each(|folder| File::open(folder)?.sync_all())?;
    }
    Appender::new(file, path, "{\"type\"")
}

/// Queues a prompt and returns its number; or, for a `key` seen before, that prompt's number.
pub fn add(path: &Path, text: String, steer: bool, key: Option<String>) -> Result<u64> {
    let mut file = lock(path)?;
    let with_same_key = |record| match record {
        Record::Prompt(prompt) if prompt.key == key => Some(prompt.n),
        _ => None,
    };
    if let Some(key) = &key
        && let Some(earlier) = find_last(path, &text_in_json(key), with_same_key)?
    {
        // Its first sender may have died before the sync.
        file.sync()?;
        return Ok(earlier);
    }
    let n = latest(path)? + 1;
    let prompt = Prompt { n, steer, key, timestamp: Timestamp::now(), text };
    file.append(&json::line(&Record::Prompt(prompt)))?;
    file.sync()?;
    Ok(n)
}

fn text_in_json(text: &str) -> String {
    crate::common::text::decode(json::line(&text)).trim_end().into()
}

pub struct Open {
    offset: u64,
    pub steer: bool,
    pub cancelled: bool,
}

/// The prompts that are not done. Reading it costs what they do, however long the inbox is.
pub struct Queue {
    path: PathBuf,
    lines: Forward,
    latest: u64,
    pub open: BTreeMap<u64, Open>,
    pub dispatched: Option<Dispatch>,
}

impl Queue {
    pub fn read(path: &Path) -> Result<Self> {
        let mut back = Backward::open(path, None)?;
        let mut oldest_open = None;
        while let Some(line) = back.next_line()? {
            match parse(&line)? {
                Record::Done(done) => oldest_open = oldest_open.or(Some(done.oldest_open)),
                Record::Prompt(prompt) if Some(prompt.n) <= oldest_open => break,
                _ => {}
            }
        }
        let lines = Forward::open(path, back.offset())?;
        let mut queue =
            Self { path: path.into(), lines, latest: 0, open: BTreeMap::new(), dispatched: None };
        queue.refresh().map(|()| queue)
    }

    pub fn refresh(&mut self) -> Result<()> {
        while let Some(line) = self.lines.next_line()? {
            match parse(&line)? {
                Record::Prompt(Prompt { n, steer, .. }) => {
                    self.latest = n;
                    self.open.insert(n, Open { offset: line.start, steer, cancelled: false });
                }
                Record::Dispatch(dispatch) => self.dispatched = Some(dispatch),
                Record::Cancel { n } => {
                    if let Some(open) = self.open.get_mut(&n) {
                        open.cancelled = true;
                    }
                }
                Record::Done(Done { n, .. }) => {
                    self.open.remove(&n);
                    self.dispatched.take_if(|dispatch| dispatch.n == n);
                }
                Record::Unknown => {}
            }
        }
        Ok(())
    }

    fn running(&self) -> Option<u64> {
        self.dispatched.as_ref().map(|dispatch| dispatch.n)
    }

    pub fn running_is_cancelled(&self) -> bool {
        self.running().and_then(|n| self.open.get(&n)).is_some_and(|open| open.cancelled)
    }

    pub fn has_waiting_steer(&self) -> bool {
        self.open.iter().any(|(n, open)| open.steer && Some(*n) != self.running())
    }

    /// Settles an unfinished last line, which a mere reader passes over.
    pub fn repair(&mut self) -> Result<()> {
        self.lock().map(drop)
    }

    fn lock(&mut self) -> Result<Appender> {
        let file = lock(&self.path)?;
        self.refresh().map(|()| file)
    }

    fn write(&mut self, file: &mut Appender, record: &Record) -> Result<()> {
        file.append(&json::line(record))?;
        self.refresh()
    }

    fn done(&self, n: u64, outcome: Outcome, result: Option<(u64, Timestamp)>) -> Record {
        let oldest_open =
            self.open.keys().copied().find(|open| *open != n).unwrap_or(self.latest + 1);
        Record::Done(Done { n, outcome, result, oldest_open })
    }

    /// Commits the next prompt to becoming `turn`, and returns its text. Steers go first.
    pub fn dispatch(&mut self, turn: u64, boot: &str) -> Result<Option<String>> {
        let mut file = self.lock()?;
        while let Some((&n, open)) = self.open.iter().min_by_key(|(_, open)| !open.steer) {
            if open.cancelled {
                self.write(&mut file, &self.done(n, Outcome::Cancelled, None))?;
                continue;
            }
            let mut lines = Forward::open(&self.path, open.offset)?;
            let Some(Record::Prompt(prompt)) =
                lines.next_line()?.as_ref().map(parse).transpose()?
            else {
                bail!("{} was rewritten while in use", self.path.display())
            };
            self.write(&mut file, &Record::Dispatch(Dispatch { n, turn, boot: boot.into() }))?;
            return file.sync().map(|()| Some(prompt.text));
        }
        Ok(None)
    }

    /// Marks the dispatched prompt done. With no `result` to show for it, it counts as crashed.
    pub fn finish(&mut self, result: Option<&Event>) -> Result<()> {
        let mut file = self.lock()?;
        let n = self.dispatched.as_ref().context("no prompt was dispatched")?.n;
        let done = match result {
            Some(Event { kind: Kind::Result(result), seq: Some(seq), timestamp, .. }) => {
                self.done(n, result.outcome, Some((*seq, *timestamp)))
            }
            _ => self.done(n, Outcome::Crashed, None),
        };
        self.write(&mut file, &done)
    }

    /// Cancels prompt `n`, or else the dispatched one. Returns its number if it was open.
    pub fn cancel(&mut self, n: Option<u64>) -> Result<Option<u64>> {
        let mut file = self.lock()?;
        let dispatched = self.running();
        let Some(n) = n.or(dispatched).filter(|n| self.open.contains_key(n)) else {
            return Ok(None);
        };
        let record = if dispatched == Some(n) {
            Record::Cancel { n }
        } else {
            self.done(n, Outcome::Cancelled, None)
        };
        self.write(&mut file, &record)?;
        file.sync().map(|()| Some(n))
    }
}
