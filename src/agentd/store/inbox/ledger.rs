//! Every prompt that an inbox has had, and what has become of each.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{Queue, Record, find_last, parse};
use crate::agentd::store::folder::Folder;
use crate::common::jsonl::Forward;
use crate::common::{json, text};
use crate::trace::{Outcome, read};

const FIRST_BYTES: usize = 100;
const QUEUED: &str = "queued";
const RUNNING: &str = "running";

/// How a sender knows its prompt.
#[derive(Clone, Serialize)]
pub struct Label {
    pub n: u64,
    pub key: Option<String>,
}

#[derive(Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub label: Label,
    /// `queued`, `running`, or its outcome.
    pub state: String,
    pub sent_at: Timestamp,
    /// Its first words.
    pub text: String,
}

pub struct Ledger {
    lines: Forward,
    pub prompts: BTreeMap<u64, Listed>,
    /// The number of the prompt that became each turn.
    turns: HashMap<u64, u64>,
}

impl Ledger {
    pub fn read(inbox: &Path) -> Result<Self> {
        let mut ledger = Self {
            lines: Forward::open(inbox, 0)?,
            prompts: BTreeMap::new(),
            turns: HashMap::new(),
        };
        ledger.read_on()?;
        Ok(ledger)
    }

    fn read_on(&mut self) -> Result<()> {
        while let Some(line) = self.lines.next_line()? {
            match parse(&line)? {
                Record::Prompt(prompt) => {
                    let listed = Listed {
                        label: Label {
                            n: prompt.n,
                            key: prompt.key,
                        },
                        state: QUEUED.into(),
                        sent_at: prompt.timestamp,
                        text: text::preview(&prompt.text, FIRST_BYTES),
                    };
                    self.prompts.insert(prompt.n, listed);
                }
                Record::Dispatch(sent) => {
                    self.turns.insert(sent.turn, sent.n);
                    self.set_state(sent.n, RUNNING.into());
                }
                Record::Done(done) => self.set_state(done.n, json::name(&done.outcome)),
                _ => {}
            }
        }
        Ok(())
    }

    fn set_state(&mut self, n: u64, state: String) {
        if let Some(listed) = self.prompts.get_mut(&n) {
            listed.state = state;
        }
    }

    /// `None` for a turn that a fork has brought along.
    pub fn label_of(&mut self, turn: u64) -> Result<Option<Label>> {
        self.read_on()?;
        let listed = self.turns.get(&turn).and_then(|n| self.prompts.get(n));
        Ok(listed.map(|listed| listed.label.clone()))
    }
}

/// The oldest first.
pub fn list(folder: &Folder) -> Result<Vec<Listed>> {
    let mut ledger = Ledger::read(&folder.inbox())?;
    match left_behind(folder) {
        Some((n, LeftBehind::Ended(outcome))) => ledger.set_state(n, json::name(&outcome)),
        Some((n, _)) => ledger.set_state(n, QUEUED.into()),
        None => {}
    }
    Ok(ledger.prompts.into_values().collect())
}

pub enum LeftBehind {
    Queued,
    /// Its turn has begun, and is to go on.
    Waiting,
    Ended(Outcome),
}

/// With no supervisor, the prompt that the last one had dispatched.
pub fn left_behind(folder: &Folder) -> Option<(u64, LeftBehind)> {
    if folder.is_alive() {
        return None;
    }
    let sent = Queue::read(&folder.inbox()).ok()?.dispatched?;
    let standing = read::standing(&folder.trace()).unwrap_or_default();
    let state = match (standing.open_prompt, standing.result) {
        _ if standing.totals.turns != sent.turn => LeftBehind::Queued,
        (Some(_), _) if standing.is_waiting => LeftBehind::Waiting,
        (Some(_), _) => LeftBehind::Ended(Outcome::Crashed),
        (None, Some(result)) => LeftBehind::Ended(result.outcome),
        (None, None) => LeftBehind::Queued,
    };
    Some((sent.n, state))
}

/// [`Ledger::label_of`] for one recent turn, without reading the whole inbox.
pub fn label_of_recent(inbox: &Path, turn: u64) -> Result<Option<Label>> {
    let mut number = None;
    find_last(inbox, "", |record| match record {
        Record::Dispatch(sent) if sent.turn == turn && number.is_none() => {
            number = Some(sent.n);
            None
        }
        Record::Prompt(prompt) if Some(prompt.n) == number => Some(Label {
            n: prompt.n,
            key: prompt.key,
        }),
        _ => None,
    })
}

pub fn text_of(inbox: &Path, n: u64) -> Result<Option<String>> {
    find_last(inbox, &n.to_string(), |record| match record {
        Record::Prompt(prompt) if prompt.n == n => Some(prompt.text),
        _ => None,
    })
}

/// The oldest first.
pub fn latest_texts(inbox: &Path, most: usize) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    find_last(inbox, "\"prompt\"", |record| {
        if let Record::Prompt(prompt) = record {
            texts.push(prompt.text);
        }
        (texts.len() >= most).then_some(())
    })?;
    texts.reverse();
    Ok(texts)
}

/// An event's line, with the prompt's `n` and `key` as further fields.
pub fn labelled(line: &[u8], label: Option<Label>) -> Vec<u8> {
    let (Some(label), Some(fields)) = (label, line.trim_ascii_end().strip_suffix(b"}")) else {
        return line.into();
    };
    let more = json::line(&label);
    [
        fields,
        b",",
        more["{".len()..].trim_ascii_end(),
        &line[fields.len() + "}".len()..],
    ]
    .concat()
}
