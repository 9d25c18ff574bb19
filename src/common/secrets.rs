//! Keeps provider keys out of traces, requests and tools. It stops accidents; it is no sandbox.

use std::borrow::Cow;
use std::cmp::Reverse;

use memchr::memmem;

pub const MASK: &str = "[masked key]";
/// Anything shorter is a placeholder such as `dummy`, and masking it would garble ordinary text.
const SHORTEST_KEY: usize = 16;

#[derive(Clone, Default)]
pub struct Secrets {
    keys: Vec<memmem::Finder<'static>>,
    variables: Vec<String>,
}

impl Secrets {
    /// Hides `keys`, the named variables and their values, and every other variable that holds
    /// one of these. Variables in `kept` still reach tools, though their values are masked.
    pub fn new(mut keys: Vec<String>, mut variables: Vec<String>, kept: &[String]) -> Self {
        keys.extend(
            variables
                .iter()
                .filter_map(|name| Some(crate::common::files::env(name)?.trim().to_owned())),
        );
        keys.retain(|key| key.len() >= SHORTEST_KEY);
        let keys = keys.iter().map(|key| memmem::Finder::new(key).into_owned()).collect();
        let mut secrets = Self { keys, variables: Vec::new() };
        secrets.order_keys();
        let holders =
            std::env::vars_os().filter(|(_, value)| secrets.appear_in(value.as_encoded_bytes()));
        variables.extend(holders.filter_map(|(name, _)| name.into_string().ok()));
        variables.retain(|name| !kept.contains(name));
        secrets.variables = variables;
        secrets
    }

    /// Masks the other's keys too.
    pub fn add_keys_of(&mut self, other: &Self) {
        self.keys.extend(other.keys.iter().cloned());
        self.order_keys();
    }

    /// Longest first, as one key may contain another.
    fn order_keys(&mut self) {
        self.keys.sort_by_key(|key| (Reverse(key.needle().len()), key.needle().to_vec()));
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
        self.keys.iter().fold(text.into(), |text, key| match key.find(text.as_bytes()) {
            Some(_) => text.replace(&*String::from_utf8_lossy(key.needle()), MASK).into(),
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
        self.keys.iter().map(|key| open(key.needle())).max().unwrap_or(0)
    }
}

/// Masks text that arrives in pieces, by holding back an ending that may yet become a key.
#[derive(Default)]
pub struct StreamMask {
    held: String,
}

impl StreamMask {
    pub fn push(&mut self, secrets: &Secrets, piece: &str) -> String {
        let mut text = secrets.mask(std::mem::take(&mut self.held) + piece).into_owned();
        self.held = text.split_off(text.len() - secrets.open_ending(text.as_bytes()));
        text
    }

    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
