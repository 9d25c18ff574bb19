//! pi's session files: a header, then a tree of entries. Every version is read; version 3 is written.
//!
//! Entries are kept as the text that they came in, so fields that we do not know survive.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::message;
use super::message::split_call_id;
use super::stored::{self, Stored};
use crate::common::json::{items, string};
use crate::common::jsonl::Appender;
use crate::common::{files, json, text};
use crate::sys::stdio::note;

const VERSION: u64 = 3;
pub const HEADER_OPENING: &str = "{\"type\":\"session\"";

pub struct Entry {
    pub id: String,
    pub kind: String,
    /// Empty unless it is a message.
    pub role: String,
    pub parent: Option<usize>,
    pub text: String,
}

impl Entry {
    pub fn value(&self) -> Value {
        self.text.parse().unwrap_or_default()
    }
}

/// What is read of every entry.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outline {
    r#type: String,
    id: Option<String>,
    parent_id: Option<String>,
    message: Option<Role>,
}

#[derive(Deserialize)]
struct Role {
    role: String,
}

pub struct Session {
    pub header: Value,
    /// `None` for one that is never written.
    pub path: Option<PathBuf>,
    pub entries: Vec<Entry>,
    ids: HashMap<String, usize>,
    /// How the reply that was appended last spells the id of each call. Its results must do the same.
    call_ids: HashMap<String, Value>,
    /// The parent of the next entry.
    pub leaf: Option<usize>,
    /// How many entries the file has in today's format. With none, it is written whole.
    written: usize,
    file: Option<Appender>,
}

#[derive(Serialize)]
struct Placed<'a> {
    #[serde(flatten)]
    place: Value,
    #[serde(flatten)]
    stored: &'a Stored,
}

fn timestamp() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

fn new_id() -> String {
    let time = format!("{:012x}", message::now());
    let random = files::random_hex(18);
    format!(
        "{}-{}-7{}-8{}-{}",
        &time[..8],
        &time[8..],
        &random[..3],
        &random[3..6],
        &random[6..]
    )
}

impl Session {
    /// Its file, in `folder`, appears with the first message.
    pub fn new(cwd: &Path, folder: Option<&Path>, id: Option<String>) -> Self {
        let id = id.unwrap_or_else(new_id);
        let time = timestamp();
        let path = folder
            .map(|folder| folder.join(format!("{}_{id}.jsonl", time.replace([':', '.'], "-"))));
        let header = json!({"type": "session", "version": VERSION, "id": id, "timestamp": time, "cwd": cwd.to_string_lossy()});
        Self {
            header,
            path,
            entries: Vec::new(),
            ids: HashMap::new(),
            call_ids: HashMap::new(),
            leaf: None,
            written: 0,
            file: None,
        }
    }

    /// A missing or empty file is a new session. The file changes only when something is appended.
    pub fn open(path: &Path, cwd: &Path) -> Result<Self> {
        let content = match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        Self::parse(path, content, cwd)
    }

    pub fn parse(path: &Path, content: Vec<u8>, cwd: &Path) -> Result<Self> {
        let mut session = Self {
            path: Some(path.into()),
            ..Self::new(cwd, None, None)
        };
        let content = text::decode(content);
        let content = content.trim_start_matches('\u{feff}');
        let mut lines = content
            .lines()
            .map(str::trim)
            .zip(1..)
            .filter(|(line, _)| !line.is_empty())
            .peekable();
        let Some((first, _)) = lines.next() else {
            return Ok(session);
        };
        match first.parse::<Value>() {
            Ok(header) if header["type"] == "session" && header["id"].is_string() => {
                session.header = header
            }
            _ => {
                let is_torn = !content.contains('\n')
                    && (HEADER_OPENING.starts_with(first) || first.starts_with(HEADER_OPENING));
                ensure!(
                    is_torn,
                    "{}: line 1 is not the header of a pi session",
                    path.display()
                );
                return Ok(session);
            }
        }
        let version = session.header["version"].as_u64().unwrap_or(1);
        ensure!(
            version <= VERSION,
            "{} is a session of version {version}, and we read up to {VERSION}",
            path.display()
        );
        while let Some((line, number)) = lines.next() {
            let line = json::mend_surrogates(line);
            let read = if version < VERSION {
                session.upgrade(&line)
            } else {
                session.adopt(line.into())
            };
            if let Err(error) = read
                && (lines.peek().is_some() || content.ends_with('\n'))
            {
                // pi passes over such a line too; but upgrading rewrites the file, and would lose it.
                ensure!(
                    version == VERSION,
                    "{}: line {number} is damaged: {error}",
                    path.display()
                );
                note(format_args!(
                    "{}: passing over line {number}, which is damaged",
                    path.display()
                ));
            }
        }
        session.written = if version == VERSION {
            session.entries.len()
        } else {
            0
        };
        session.header["version"] = VERSION.into();
        Ok(session)
    }

    fn adopt(&mut self, text: String) -> serde_json::Result<()> {
        let Outline {
            r#type: kind,
            id,
            parent_id,
            message,
        } = serde_json::from_str(&text)?;
        let id = id.unwrap_or_else(|| self.unused_id());
        // If the parent's line was damaged, the line before stands in, so that no history is lost.
        let parent = parent_id.and_then(|parent| self.find(&parent).or(self.leaf));
        self.leaf = Some(self.entries.len());
        self.ids.insert(id.clone(), self.entries.len());
        self.entries.push(Entry {
            id,
            kind,
            role: message.map(|message| message.role).unwrap_or_default(),
            parent,
            text,
        });
        Ok(())
    }

    fn upgrade(&mut self, line: &str) -> serde_json::Result<()> {
        let mut entry: serde_json::Map<String, Value> = serde_json::from_str(line)?;
        if !entry.contains_key("id") {
            // The same on every reading, as nothing is saved until something is appended.
            entry.insert(
                "id".into(),
                format!("{:08x}", self.entries.len() + 1).into(),
            );
            entry.insert("parentId".into(), json!(self.leaf_id()));
        }
        // The index counts the header.
        if let Some(kept) = entry
            .shift_remove("firstKeptEntryIndex")
            .and_then(|index| self.entries.get(index.as_u64()?.saturating_sub(1) as usize))
        {
            entry.insert("firstKeptEntryId".into(), kept.id.clone().into());
        }
        if let Some(role) = entry
            .get_mut("message")
            .and_then(|message| message.get_mut("role"))
            .filter(|role| *role == "hookMessage")
        {
            *role = "custom".into();
        }
        self.adopt(Value::from(entry).to_string())
    }

    pub fn id(&self) -> &str {
        string(&self.header["id"])
    }

    pub fn find(&self, id: &str) -> Option<usize> {
        self.ids.get(id).copied()
    }

    pub fn leaf_id(&self) -> Option<&str> {
        self.leaf.map(|leaf| &*self.entries[leaf].id)
    }

    pub fn unused_id(&self) -> String {
        std::iter::repeat_with(|| files::random_hex(8))
            .find(|id| !self.ids.contains_key(id))
            .unwrap_or_default()
    }

    /// Adds an entry under the leaf. `fields` may set its id.
    pub fn append(&mut self, kind: &str, fields: Value) -> Result<()> {
        let mut entry = self.next_place(kind);
        if let (Value::Object(entry), Value::Object(fields)) = (&mut entry, fields) {
            entry.extend(fields);
        }
        self.append_text(kind, entry.to_string())
    }

    fn next_place(&self, kind: &str) -> Value {
        json!({"type": kind, "id": self.unused_id(), "parentId": self.leaf_id(), "timestamp": timestamp()})
    }

    fn append_text(&mut self, kind: &str, text: String) -> Result<()> {
        self.adopt(text)?;
        if kind == "message" || self.written > 0 {
            self.save()
        } else {
            Ok(())
        }
    }

    /// What extensions have stored on the branch.
    pub fn stored(&self) -> Vec<Stored> {
        let branch = self.branch_to(self.leaf).into_iter();
        branch
            .filter(|entry| entry.kind == stored::KIND)
            .filter_map(|entry| Stored::in_line(entry.text.as_bytes()))
            .filter(|entry| !entry.is_ours())
            .collect()
    }

    pub fn append_stored(&mut self, entries: &[Stored]) -> Result<()> {
        for stored in entries {
            let place = self.next_place(stored::KIND);
            let text = serde_json::to_string(&Placed { place, stored })?;
            self.append_text(stored::KIND, text)?;
        }
        Ok(())
    }

    pub fn append_message(&mut self, mut message: Value) -> Result<()> {
        if message["role"] == "assistant" {
            let ids = items(&message["content"]).filter_map(|part| part.get("id"));
            self.call_ids = ids.map(|id| (split_call_id(id).0, id.clone())).collect();
        } else if let Some(id) = self.call_ids.get(string(&message["toolCallId"])) {
            message["toolCallId"] = id.clone();
        }
        self.append("message", [("message", message)].into_iter().collect())
    }

    pub fn save_whole_as(&mut self, path: PathBuf) -> Result<()> {
        self.path = Some(path);
        self.written = 0;
        self.file = None;
        self.save()
    }

    /// Writes what the file lacks.
    pub fn save(&mut self) -> Result<()> {
        let Some(path) = &self.path else {
            return Ok(());
        };
        let unwritten: String = self.entries[self.written..]
            .iter()
            .flat_map(|entry| [&*entry.text, "\n"])
            .collect();
        if self.written == 0 {
            files::create_private_dir(files::parent(path))?;
            let whole = format!("{}\n{unwritten}", self.header);
            if path.exists() {
                files::save(path, whole.as_bytes())?
            } else {
                Appender::new(files::open_private(path)?, path, "")?.append(whole.as_bytes())?
            }
        } else {
            let file = self
                .file
                .take()
                .map_or_else(|| Appender::new(files::open_private(path)?, path, ""), Ok)?;
            self.file.insert(file).append(unwritten.as_bytes())?;
        }
        self.written = self.entries.len();
        Ok(())
    }

    /// The entries from the root to `leaf`.
    pub fn branch_to(&self, leaf: Option<usize>) -> Vec<&Entry> {
        let mut branch: Vec<_> = std::iter::successors(leaf, |at| self.entries[*at].parent)
            .map(|at| &self.entries[at])
            .collect();
        branch.reverse();
        branch
    }

    /// A new session that holds the branch to `leaf`.
    pub fn fork(&self, leaf: Option<usize>, cwd: &Path, folder: Option<&Path>) -> Result<Self> {
        let mut fork = Self::new(cwd, folder, None);
        if let Some(path) = &self.path {
            fork.header["parentSession"] = path.to_string_lossy().into();
        }
        self.branch_to(leaf)
            .into_iter()
            .try_for_each(|entry| fork.adopt(entry.text.clone()))?;
        if fork.entries.iter().any(|entry| entry.kind == "message") {
            fork.save()?;
        }
        Ok(fork)
    }

    /// The last entry on the branch that `wanted` takes.
    pub fn latest(&self, wanted: impl Fn(&Entry) -> bool) -> Option<Value> {
        self.branch_to(self.leaf)
            .into_iter()
            .rfind(|entry| wanted(entry))
            .map(Entry::value)
    }

    /// The provider and the id of the model last in use.
    pub fn model(&self) -> Option<(String, String)> {
        let entry =
            self.latest(|entry| entry.kind == "model_change" || entry.role == "assistant")?;
        let named = entry.get("message").unwrap_or(&entry);
        Some((
            string(&named["provider"]).into(),
            string(named.get("modelId").unwrap_or(&named["model"])).into(),
        ))
    }
}
