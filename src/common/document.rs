//! Files that people write: YAML, and Markdown with YAML front matter.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const MAX_FRONT_MATTER: usize = 1 << 20;

/// Parses YAML, where an empty document is the default value.
pub fn parse_yaml<T: DeserializeOwned + Default>(yaml: &str, source: &str) -> Result<T> {
    // No excerpt of the file: it may hold keys.
    let options = serde_saphyr::options! { with_snippet: false };
    let parsed: Result<Option<T>, _> = serde_saphyr::from_str_with_options(yaml, options);
    parsed.map(Option::unwrap_or_default).map_err(|error| anyhow!("{source}: {error}"))
}

pub fn read_yaml<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    parse_yaml(&crate::common::text::read_authored(path)?, &path.display().to_string())
}

/// Letter case and the choice between `-` and `_` do not matter in a key.
pub fn plain_key(key: &str) -> String {
    key.trim().to_lowercase().replace('-', "_")
}

pub struct Document {
    pub path: PathBuf,
    /// What precedes the front matter: a shebang and blank lines.
    preamble: String,
    front: String,
    pub body: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &crate::common::text::read_authored(path)?)
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut lines = text.split_inclusive('\n').peekable();
        let mut preamble =
            lines.next_if(|line| line.starts_with("#!")).unwrap_or_default().to_owned();
        preamble.extend(std::iter::from_fn(|| {
            lines.next_if(|line| crate::common::text::is_blank(line))
        }));
        let is_fence = |line: &&str| line.trim_end() == "---";
        let mut front = String::new();
        if lines.next_if(is_fence).is_some() {
            front.extend(std::iter::from_fn(|| lines.next_if(|line| !is_fence(line))));
            let place = format!("{}: line {}", path.display(), preamble.lines().count() + 1);
            lines
                .next()
                .with_context(|| format!("{place}: the front matter has no closing ---"))?;
            ensure!(
                front.len() <= MAX_FRONT_MATTER,
                "{place}: the front matter is over the limit of 1 MiB"
            );
        }
        Ok(Self { path: path.to_owned(), preamble, front, body: lines.collect() })
    }

    pub fn front_matter<T: DeserializeOwned + Default>(&self) -> Result<T> {
        if self.front.is_empty() {
            return Ok(T::default());
        }
        // The padding makes the parser's line numbers the file's.
        let mut yaml = "\n".repeat(self.preamble.lines().count() + 1);
        for line in self.front.split_inclusive('\n') {
            match top_level_key(line) {
                Some(key) => yaml.extend([&plain_key(key), &line[key.len()..]]),
                None => yaml.push_str(line),
            }
        }
        parse_yaml(&yaml, &self.path.display().to_string())
    }

    /// The keys that are not among the `known`.
    pub fn other_keys(&self, known: &[&str]) -> Result<Vec<String>> {
        let all: Map<String, Value> = self.front_matter()?;
        Ok(all
            .into_iter()
            .map(|(key, _)| key)
            .filter(|key| !known.contains(&key.as_str()))
            .collect())
    }

    /// Sets or removes one key. Every other line, comments too, stays as it is.
    pub fn set(&mut self, key: &str, value: Option<&Value>) {
        let mut entry = value.map(|value| format!("{key}: {value}\n"));
        let (mut front, mut replacing) = (String::new(), false);
        for line in self.front.split_inclusive('\n') {
            match top_level_key(line) {
                Some(found) => replacing = plain_key(found) == key,
                None => replacing &= !line.starts_with('#'),
            }
            if replacing { front.extend(entry.take()) } else { front.push_str(line) }
        }
        front.extend(entry);
        self.front = front;
    }

    pub fn text(&self) -> String {
        let line_end =
            if self.preamble.is_empty() || self.preamble.ends_with('\n') { "" } else { "\n" };
        format!("{}{line_end}---\n{}---\n{}", self.preamble, self.front, self.body)
    }
}

fn top_level_key(line: &str) -> Option<&str> {
    let (key, _) = line.split_once(':')?;
    let is_word = key.trim_end().chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    (is_word && key.starts_with(|c: char| c.is_ascii_alphabetic())).then_some(key)
}
