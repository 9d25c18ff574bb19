//! The prompts that are not done. Reading them costs what they do, however long the inbox is.
//!
//! A queue belongs to one file as it was read. If that file is replaced or rewritten, the queue
//! refuses to go on: what it knows would no longer hold, and a prompt could run again and again.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::{CLIENT_PATIENCE, Dispatch, Done, Prompt, Record, lock, parse};
use crate::common::json;
use crate::common::jsonl::{Appender, Backward, Forward};
use crate::sys::process;
use crate::trace::{Event, Kind, Outcome};

/// How much of the end of what was read is compared, to notice a rewrite in place.
const COMPARED_BYTES: u64 = 256;

pub struct Open {
    offset: u64,
    pub sent_at: Timestamp,
    pub steer: bool,
    pub cancelled: bool,
}

pub struct Queue {
    path: PathBuf,
    lines: Forward,
    last_read: Vec<u8>,
    patience: Duration,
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
        let mut queue = Self {
            path: path.into(),
            lines,
            last_read: Vec::new(),
            patience: CLIENT_PATIENCE,
            latest: 0,
            open: BTreeMap::new(),
            dispatched: None,
        };
        queue.read_on()?;
        Ok(queue)
    }

    /// How long to wait for the inbox's lock.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    fn bytes_before_offset(&self) -> Option<Vec<u8>> {
        let end = self.lines.offset();
        let start = end.saturating_sub(COMPARED_BYTES);
        let mut bytes = vec![0; (end - start) as usize];
        self.lines.file().read_exact_at(&mut bytes, start).ok()?;
        Some(bytes)
    }

    pub fn is_intact(&self) -> bool {
        !self.lines.is_detached() && self.bytes_before_offset().as_ref() == Some(&self.last_read)
    }

    pub fn refresh(&mut self) -> Result<()> {
        ensure!(
            self.is_intact(),
            "{} was replaced or rewritten while in use",
            self.path.display()
        );
        self.read_on()
    }

    fn read_on(&mut self) -> Result<()> {
        let read = self.apply_new_records();
        self.last_read = self.bytes_before_offset().unwrap_or_default();
        read
    }

    fn apply_new_records(&mut self) -> Result<()> {
        while let Some(line) = self.lines.next_line()? {
            match parse(&line)? {
                Record::Prompt(Prompt {
                    n,
                    steer,
                    timestamp: sent_at,
                    ..
                }) => {
                    self.latest = n;
                    self.open.insert(
                        n,
                        Open {
                            offset: line.start,
                            sent_at,
                            steer,
                            cancelled: false,
                        },
                    );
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
                Record::Awaited { .. } | Record::Unknown => {}
            }
        }
        Ok(())
    }

    fn running(&self) -> Option<u64> {
        self.dispatched.as_ref().map(|dispatch| dispatch.n)
    }

    pub fn running_is_cancelled(&self) -> bool {
        self.running()
            .and_then(|n| self.open.get(&n))
            .is_some_and(|open| open.cancelled)
    }

    pub fn has_waiting_steer(&self) -> bool {
        self.open
            .iter()
            .any(|(n, open)| open.steer && Some(*n) != self.running())
    }

    /// Settles an unfinished last line, which a mere reader passes over.
    pub async fn repair(&mut self) -> Result<()> {
        self.lock().await.map(drop)
    }

    async fn lock(&mut self) -> Result<Appender> {
        let file = lock(&self.path, self.patience).await?;
        self.refresh()?;
        Ok(file)
    }

    fn write(&mut self, file: &mut Appender, record: &Record) -> Result<()> {
        file.append(&json::line(record))?;
        self.refresh()
    }

    fn done(&self, n: u64, outcome: Outcome, result: Option<(u64, Timestamp)>) -> Record {
        let oldest_open = self
            .open
            .keys()
            .copied()
            .find(|open| *open != n)
            .unwrap_or(self.latest + 1);
        Record::Done(Done {
            n,
            outcome,
            result,
            oldest_open,
        })
    }

    /// Commits the next prompt to becoming `turn`, and returns its text. Steers go first.
    pub async fn dispatch(&mut self, turn: u64, trace_bytes: u64) -> Result<Option<String>> {
        let mut file = self.lock().await?;
        while let Some((&n, open)) = self.open.iter().min_by_key(|(_, open)| !open.steer) {
            if open.cancelled {
                self.write(&mut file, &self.done(n, Outcome::Cancelled, None))?;
                continue;
            }
            let text = self.text(open)?;
            self.write_dispatch(&mut file, n, turn, trace_bytes)?;
            return Ok(Some(text));
        }
        Ok(None)
    }

    /// Commits the open prompt that `turn` began with, if there is one, after the fact.
    pub async fn dispatch_late(&mut self, turn: u64, text: &str, began: Timestamp) -> Result<()> {
        let mut file = self.lock().await?;
        for (&n, open) in &self.open {
            if open.sent_at <= began && self.text(open)? == text {
                return self.write_dispatch(&mut file, n, turn, 0);
            }
        }
        Ok(())
    }

    fn text(&self, open: &Open) -> Result<String> {
        let mut lines = Forward::open(&self.path, open.offset)?;
        match lines.next_line()?.as_ref().map(parse).transpose()? {
            Some(Record::Prompt(prompt)) => Ok(prompt.text),
            _ => bail!("{} was rewritten while in use", self.path.display()),
        }
    }

    fn write_dispatch(
        &mut self,
        file: &mut Appender,
        n: u64,
        turn: u64,
        trace_bytes: u64,
    ) -> Result<()> {
        let boot = process::boot_id().into();
        self.write(
            file,
            &Record::Dispatch(Dispatch {
                n,
                turn,
                boot,
                trace_bytes,
            }),
        )?;
        file.sync()
    }

    /// Marks the dispatched prompt done. With no `result` to show for it, it counts as crashed.
    pub async fn finish(&mut self, result: Option<&Event>) -> Result<()> {
        let mut file = self.lock().await?;
        let n = self
            .dispatched
            .as_ref()
            .context("no prompt was dispatched")?
            .n;
        let done = match result {
            Some(Event {
                kind: Kind::Result(result),
                seq: Some(seq),
                timestamp,
                ..
            }) => self.done(n, result.outcome, Some((*seq, *timestamp))),
            _ => self.done(n, Outcome::Crashed, None),
        };
        self.write(&mut file, &done)
    }

    /// Cancels prompt `n`, or else the dispatched one. Returns its number if it was open.
    pub async fn cancel(&mut self, n: Option<u64>) -> Result<Option<u64>> {
        let mut file = self.lock().await?;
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
        file.sync()?;
        Ok(Some(n))
    }
}
