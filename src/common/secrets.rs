//! Keeps provider keys out of traces, requests and tools. It stops accidents; it is no sandbox.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;

use memchr::memmem;

use super::{json, text};

pub const MASK: &str = "[masked key]";
/// Anything shorter is a placeholder such as `dummy`, and masking it would garble ordinary text.
pub const SHORTEST_KEY: usize = 16;
/// A key may be inside JSON, and that inside the JSON of an event.
const ESCAPING_LEVELS: usize = 2;

pub fn names_a_credential(name: &str) -> bool {
    // `Authorization` names one, and `GIT_AUTHOR_EMAIL` does not.
    let name = name
        .to_lowercase()
        .replace("authoriz", "auth")
        .replace("authoris", "auth")
        .replace("author", "");
    ["auth", "key", "token", "secret", "password"]
        .iter()
        .any(|word| name.contains(word))
}

/// A parser quotes what it cannot take, and in a file that is not yet read that may be a key.
pub fn without_likely_keys(error: impl std::fmt::Display) -> String {
    let mut message = error.to_string();
    // Any text that is in the wrong place may be a password.
    if let Some(text) = between(&message, "string \"", "\", expected") {
        message = message.replace(&format!("string \"{text}\""), "a string");
    }
    // Where a colon or its space is missing, YAML takes the value for part of the field's name.
    if let Some(field) = between(&message, "unknown field `", "`, expected") {
        message = message.replacen(field, &up_to_a_value(field), 1);
    }
    let is_word_part = |c: char| c.is_ascii_alphanumeric() || "-_/+".contains(c);
    let words = message.split(|c| !is_word_part(c));
    let keys = words.filter(|word| word.contains(|c: char| c.is_ascii_digit()));
    Secrets::new(keys.map(String::from))
        .mask(&*message)
        .into_owned()
}

fn between<'a>(text: &'a str, opening: &str, closing: &str) -> Option<&'a str> {
    Some(text.split_once(opening)?.1.rsplit_once(closing)?.0)
}

/// For showing what should be one name, but may go on with a key.
pub fn up_to_a_value(name: &str) -> String {
    match name.find([' ', ':', '=']) {
        Some(separator) => format!("{}…", &name[..=separator]),
        None => name.into(),
    }
}

/// The variables of a process.
pub struct Environment(pub HashMap<String, String>);

impl Environment {
    pub fn own() -> Self {
        let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self(
            std::env::vars_os()
                .map(|(name, value)| (lossy(name), lossy(value)))
                .collect(),
        )
    }

    /// As it was at that process's start.
    pub fn of_process(pid: u32) -> Option<Self> {
        let block = text::decode(std::fs::read(format!("/proc/{pid}/environ")).ok()?);
        let pairs = block.split('\0').filter_map(|pair| pair.split_once('='));
        Some(Self(
            pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        ))
    }

    /// Empty means unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }
}

#[derive(Clone, Default)]
pub struct Secrets {
    /// Each key, as it is and as JSON spells it.
    keys: Vec<memmem::Finder<'static>>,
    variables: Vec<String>,
    kept_variables: Vec<String>,
}

impl Secrets {
    pub fn new(keys: impl IntoIterator<Item = String>) -> Self {
        let mut secrets = Self::default();
        for key in keys {
            let mut spelling = key.trim().to_owned();
            if spelling.len() < SHORTEST_KEY {
                continue;
            }
            for _ in 0..=ESCAPING_LEVELS {
                secrets
                    .keys
                    .push(memmem::Finder::new(&spelling).into_owned());
                spelling = json::escaped(&spelling);
            }
        }
        secrets.order_keys();
        secrets
    }

    /// Keeps the `named` variables from tools, and every other one that holds a key, but not the
    /// `kept`.
    pub fn hide_variables(
        &mut self,
        named: Vec<String>,
        environment: &Environment,
        kept: &[String],
    ) {
        self.kept_variables = kept.into();
        self.variables = named;
        self.hide_holders(environment);
    }

    /// Again, after keys have been added.
    pub fn hide_holders(&mut self, environment: &Environment) {
        let holders = environment
            .0
            .iter()
            .filter(|(_, value)| self.appear_in(value.as_bytes()));
        let holders: Vec<String> = holders.map(|(name, _)| name.clone()).collect();
        self.variables.extend(holders);
        self.variables
            .retain(|name| !self.kept_variables.contains(name));
        self.variables.sort();
        self.variables.dedup();
    }

    /// Masks the other's keys too.
    pub fn add_keys_of(&mut self, other: &Self) {
        self.keys.extend(other.keys.iter().cloned());
        self.order_keys();
    }

    /// Longest first, as one key may contain another.
    fn order_keys(&mut self) {
        self.keys
            .sort_by_key(|key| (Reverse(key.needle().len()), key.needle().to_vec()));
        self.keys.dedup_by(|a, b| a.needle() == b.needle());
    }

    pub fn hide_from(&self, command: &mut std::process::Command) {
        for name in &self.variables {
            command.env_remove(name);
        }
    }

    pub fn appear_in(&self, bytes: &[u8]) -> bool {
        self.keys.iter().any(|key| key.find(bytes).is_some())
    }

    pub fn mask<'a>(&self, text: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
        self.keys
            .iter()
            .fold(text.into(), |text, key| match key.find(text.as_bytes()) {
                Some(_) => text
                    .replace(&*String::from_utf8_lossy(key.needle()), MASK)
                    .into(),
                None => text,
            })
    }

    /// The length of the longest ending of `text` that a key begins with.
    fn open_ending(&self, text: &[u8]) -> usize {
        let open = |key: &[u8]| {
            let window = &text[text.len().saturating_sub(key.len() - 1)..];
            let start =
                memchr::memchr_iter(key[0], window).find(|at| key.starts_with(&window[*at..]));
            start.map_or(0, |at| window.len() - at)
        };
        self.keys
            .iter()
            .map(|key| open(key.needle()))
            .max()
            .unwrap_or(0)
    }
}

/// Masks text that arrives in pieces, by holding back an ending that may yet become a key.
#[derive(Default)]
pub struct StreamMask {
    held: String,
}

impl StreamMask {
    pub fn push(&mut self, secrets: &Secrets, piece: &str) -> String {
        let mut text = secrets
            .mask(std::mem::take(&mut self.held) + piece)
            .into_owned();
        self.held = text.split_off(text.len() - secrets.open_ending(text.as_bytes()));
        text
    }

    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
