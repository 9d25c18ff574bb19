//! Files that people write: YAML, and Markdown with YAML front matter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::secrets::without_likely_keys;
use super::{json, text};

const MAX_FRONT_MATTER: usize = 1 << 20;
const FENCE: &str = "---";

/// Parses YAML, where an empty document is the default value.
pub fn parse_yaml<T: DeserializeOwned + Default>(yaml: &str, source: &str) -> Result<T> {
    // No excerpt of the file: it may hold keys.
    let options = serde_saphyr::options! { with_snippet: false };
    let parsed: Result<Option<T>, _> = serde_saphyr::from_str_with_options(yaml, options);
    parsed
        .map(Option::unwrap_or_default)
        .map_err(|error| anyhow!("{source}: {}", without_likely_keys(error)))
}

/// Parses the text of a JSON file that may hold keys.
pub fn parse_json<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    json::parse_str(text)
        .map_err(|error| anyhow!("{}: {}", path.display(), without_likely_keys(error)))
}

pub fn read_yaml<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    parse_yaml(&text::read_authored(path)?, &path.display().to_string())
}

/// Letter case and the choice between `-` and `_` do not matter in a key.
pub fn plain_key(key: &str) -> String {
    key.trim().to_lowercase().replace('-', "_")
}

type Entries = BTreeMap<String, Option<IgnoredAny>>;

pub struct Document {
    pub path: PathBuf,
    /// What precedes the front matter: a shebang and blank lines.
    preamble: String,
    front: String,
    /// The keys of `front`, once it has been parsed.
    entries: OnceLock<Entries>,
    is_fenced: bool,
    pub body: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &text::read_authored(path)?)
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut lines = text.split_inclusive('\n').peekable();
        let mut preamble = String::new();
        preamble.extend(lines.next_if(|line| line.starts_with("#!")));
        while let Some(blank) = lines.next_if(|line| text::is_blank(line)) {
            preamble.push_str(blank);
        }

        let is_fence = |line: &&str| line.trim_end() == FENCE;
        let mut front = String::new();
        let is_fenced = lines.next_if(is_fence).is_some();
        if is_fenced {
            while let Some(line) = lines.next_if(|line| !is_fence(line)) {
                front.push_str(line);
            }
            let place = format!("{}: line {}", path.display(), preamble.lines().count() + 1);
            if lines.next().is_none() {
                bail!("{place}: the front matter has no closing {FENCE}");
            }
            ensure!(
                front.len() <= MAX_FRONT_MATTER,
                "{place}: the front matter is over the limit of 1 MiB"
            );
        }
        Ok(Self {
            path: path.to_owned(),
            preamble,
            front,
            entries: OnceLock::new(),
            is_fenced,
            body: lines.collect(),
        })
    }

    pub fn has_front_matter(&self) -> bool {
        self.is_fenced
    }

    fn lines_before_front_matter(&self) -> usize {
        self.preamble.lines().count() + 1
    }

    /// The front matter with plain keys, less the `skipped` ones, each on the line where it is.
    fn parse_front_matter<T: DeserializeOwned + Default>(&self, skipped: &[String]) -> Result<T> {
        if self.front.is_empty() {
            return Ok(T::default());
        }
        let mut yaml = "\n".repeat(self.lines_before_front_matter());
        for line in self.front.split_inclusive('\n') {
            match top_level_key(line) {
                Some(key) if skipped.contains(&plain_key(key)) => yaml.push('\n'),
                Some(key) => yaml.extend([&plain_key(key), &line[key.len()..]]),
                None => yaml.push_str(line),
            }
        }
        parse_yaml(&yaml, &self.path.display().to_string())
    }

    fn entries(&self) -> Result<&Entries> {
        if let Some(entries) = self.entries.get() {
            return Ok(entries);
        }
        let entries = self.parse_front_matter(&[])?;
        Ok(self.entries.get_or_init(|| entries))
    }

    fn keys_where(&self, has_value: bool) -> Result<Vec<String>> {
        let entries = self.entries()?.iter();
        let chosen = entries.filter(|(_, value)| value.is_some() == has_value);
        Ok(chosen.map(|(key, _)| key.clone()).collect())
    }

    /// A key with nothing after it counts as left out.
    pub fn front_matter<T: DeserializeOwned + Default>(&self) -> Result<T> {
        self.parse_front_matter(&self.keys_where(false)?)
    }

    pub fn keys_with_values(&self) -> Result<Vec<String>> {
        self.keys_where(true)
    }

    /// Whether a line sets this key, even if the front matter as a whole cannot be read.
    pub fn has_key(&self, key: &str) -> bool {
        self.line_index_of(key).is_some()
    }

    /// What follows the key on its line, as it is written.
    pub fn rest_of_line(&self, key: &str) -> Option<String> {
        let line = self.front.lines().nth(self.line_index_of(key)?)?;
        Some(line.split_once(':')?.1.trim().into())
    }

    fn line_index_of(&self, key: &str) -> Option<usize> {
        let sets_key = |line| top_level_key(line).is_some_and(|found| plain_key(found) == key);
        self.front.lines().position(sets_key)
    }

    /// Passes each key to `check`. An error names the file and the line.
    pub fn check_keys(&self, check: impl Fn(&str) -> Result<()>) -> Result<()> {
        for key in self.entries()?.keys() {
            check(key).with_context(|| {
                let index = self.line_index_of(key).unwrap_or(0);
                let number = self.lines_before_front_matter() + index + 1;
                format!("{}: line {number}", self.path.display())
            })?;
        }
        Ok(())
    }

    /// Sets or removes one key. Every other line, comments too, stays as it is.
    pub fn set(&mut self, key: &str, value: Option<&Value>) {
        // JSON is YAML, and has one way to quote.
        let mut entry = value.map(|value| format!("{key}: {}", text::decode(json::line(value))));
        let mut front = String::new();
        let mut is_old_entry = false;
        for line in self.front.split_inclusive('\n') {
            match top_level_key(line) {
                Some(found) => is_old_entry = plain_key(found) == key,
                None if line.starts_with('#') => {
                    front.push_str(line);
                    continue;
                }
                None => {}
            }
            if is_old_entry {
                front.extend(entry.take());
            } else {
                front.push_str(line);
            }
        }
        front.extend(entry);
        self.front = front;
        self.entries.take();
    }

    pub fn text(&self) -> String {
        let ends_its_line = self.preamble.is_empty() || self.preamble.ends_with('\n');
        let line_end = if ends_its_line { "" } else { "\n" };
        format!(
            "{}{line_end}{FENCE}\n{}{FENCE}\n{}",
            self.preamble, self.front, self.body
        )
    }
}

/// Makes each key in block-style YAML plain, except in the maps that the `opaque` keys hold.
pub fn with_plain_keys(yaml: &str, opaque: &[&str]) -> String {
    let mut plain = String::new();
    let mut opaque_from_column = None;
    for line in yaml.split_inclusive('\n') {
        let entry = line.trim_start_matches([' ', '-']);
        let column = line.len() - entry.len();
        let key =
            top_level_key(entry).filter(|key| entry[key.len() + 1..].starts_with([' ', '\n']));
        match key.filter(|_| opaque_from_column.is_none_or(|from| column <= from)) {
            Some(key) => {
                opaque_from_column = opaque.contains(&plain_key(key).as_str()).then_some(column);
                plain.extend([&line[..column], &plain_key(key), &entry[key.len()..]]);
            }
            None => plain.push_str(line),
        }
    }
    plain
}

fn top_level_key(line: &str) -> Option<&str> {
    let (key, _) = line.split_once(':')?;
    let is_word = key
        .trim_end()
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    (is_word && key.starts_with(|c: char| c.is_ascii_alphabetic())).then_some(key)
}
