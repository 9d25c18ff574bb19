//! The settings that one source gives. Every way in makes a [`Given`], through the same types.

use std::marker::PhantomData;
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, ValueHint};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::keys::keys_of;
use super::values::{NO_NAMES, looks_like_path};
use crate::common::document::Document;
use crate::common::scalar::as_typed;
use crate::common::{files, json, text};

/// A struct in which each field is a setting.
pub trait Group: clap::Args + Default + Serialize + DeserializeOwned {
    /// From [`make_flags`], and made only once, as that is much of a runner's start.
    fn flags() -> &'static Command;

    /// For one from a command line that had none of the group's flags.
    fn note_as_defaults(self) {}
}

pub(super) fn make_flags<G: Group>() -> Command {
    G::augment_args(Command::new("settings"))
}

pub(super) fn without_flags<G: Group>() -> G {
    let mut matches = G::flags().clone().get_matches_from(["settings"]);
    G::from_arg_matches_mut(&mut matches).expect("no setting is required")
}

pub(super) fn fields_of(group: &impl Group) -> Map<String, Value> {
    match json!(group) {
        Value::Object(fields) => fields,
        _ => unreachable!("a group is a struct"),
    }
}

/// A gate is dropped only by whoever says so first.
fn starts_afresh(key: &str, list: &[Value]) -> bool {
    let first_item = list.first().map_or("", json::string);
    let first_word = first_item.trim().split([',', ' ']).next();
    key == "ask" && first_word.is_some_and(|word| word.eq_ignore_ascii_case(NO_NAMES))
}

/// Each value has passed its setting's checks, and is in that setting's own form.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Given(Map<String, Value>);

impl Given {
    fn select(group: &impl Group, is_given: impl Fn(&str) -> bool) -> Self {
        let mut fields = fields_of(group);
        fields.retain(|key, value| is_given(key) && !value.is_null());
        Self(fields)
    }

    /// Takes the group's own keys. The caller has checked the others.
    pub fn from_document<G: Group>(document: &Document) -> Result<Self> {
        let keys = document.keys_with_values()?;
        if keys.is_empty() {
            return Ok(Self::default());
        }
        let group: G = document.front_matter()?;
        Ok(Self::select(&group, |key| {
            keys.iter().any(|given| given == key)
        }))
    }

    /// Takes the group's own keys. The caller has checked the others.
    pub fn from_json<G: Group>(fields: &Map<String, Value>) -> Result<Self> {
        let mut own = Map::new();
        for key in keys_of::<G>() {
            if let Some(value) = fields.get(key).filter(|value| !value.is_null()) {
                own.insert(key.into(), value.clone());
            }
        }
        if own.is_empty() {
            return Ok(Self::default());
        }
        let group: G =
            serde_path_to_error::deserialize(&own).map_err(|error| anyhow!("{error}"))?;
        Ok(Self::select(&group, |key| own.contains_key(key)))
    }

    pub fn fields(&self) -> &Map<String, Value> {
        &self.0
    }

    pub fn into_fields(self) -> Map<String, Value> {
        self.0
    }

    /// With the default for each setting that is not given.
    pub fn to_group<G: Group>(&self) -> Result<G> {
        Ok(G::deserialize(&self.0)?)
    }

    /// The settings for which `is_first` holds, and the rest.
    pub fn partition(self, is_first: impl Fn(&str) -> bool) -> (Self, Self) {
        let (first, rest) = self.0.into_iter().partition(|(key, _)| is_first(key));
        (Self(first), Self(rest))
    }

    /// Lays `other` over these: its lists add to ours, and its other values replace ours.
    pub fn overlay(&mut self, other: &Self) {
        for (key, value) in &other.0 {
            match (self.0.get_mut(key), value) {
                (Some(Value::Array(items)), Value::Array(more)) if !starts_afresh(key, more) => {
                    items.extend(more.clone());
                }
                _ => drop(self.0.insert(key.clone(), value.clone())),
            }
        }
    }

    /// Makes each path absolute, for settings that will be used from another folder.
    pub fn with_paths_from<G: Group>(mut self, folder: &Path) -> Self {
        for flag in G::flags().get_arguments() {
            let values = match self.0.get_mut(flag.get_id().as_str()) {
                Some(Value::Array(items)) => &mut items[..],
                Some(one) => std::slice::from_mut(one),
                None => continue,
            };
            for value in values {
                let Value::String(text) = value else { continue };
                let path = folder.join(files::expand_home(text));
                let is_path = match flag.get_value_hint() {
                    ValueHint::FilePath => true,
                    ValueHint::AnyPath => path.is_file() || looks_like_path(text),
                    _ => false,
                };
                if is_path {
                    *text = std::path::absolute(&path)
                        .unwrap_or(path)
                        .display()
                        .to_string();
                }
            }
        }
        self
    }

    /// The text of a settings file with these, and with the instructions.
    pub fn to_document(&self, instructions: &str) -> String {
        // JSON is YAML.
        format!(
            "---\n{}---\n{instructions}",
            text::decode(json::line(&self.0))
        )
    }

    /// The command-line words that give these settings.
    pub fn to_flags<G: Group>(&self) -> Vec<String> {
        let mut words = Vec::new();
        for flag in G::flags().get_arguments() {
            let name = format!("--{}", flag.get_long().unwrap_or_default());
            let values = match self.0.get(flag.get_id().as_str()) {
                // Each switch is on unless its flag turns it off.
                None | Some(Value::Bool(true)) => continue,
                Some(Value::Bool(false)) => {
                    words.push(name);
                    continue;
                }
                Some(Value::Array(items)) => &items[..],
                Some(one) => std::slice::from_ref(one),
            };
            for value in values.iter().filter_map(as_typed) {
                words.push(name.clone());
                words.push(value);
            }
        }
        words
    }
}

/// Puts a group's flags on a command line, and holds those that were typed there.
pub struct FromFlags<G> {
    pub given: Given,
    group: PhantomData<G>,
}

impl<G: Group> clap::FromArgMatches for FromFlags<G> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Self::from_arg_matches_mut(&mut matches.clone())
    }

    fn from_arg_matches_mut(matches: &mut ArgMatches) -> Result<Self, clap::Error> {
        let mut typed = keys_of::<G>();
        typed.retain(|key| matches.value_source(key) == Some(ValueSource::CommandLine));
        let group = G::from_arg_matches_mut(matches)?;
        let given = if typed.is_empty() {
            group.note_as_defaults();
            Given::default()
        } else {
            Given::select(&group, |key| typed.contains(&key))
        };
        Ok(Self {
            given,
            group: PhantomData,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.given.overlay(&Self::from_arg_matches(matches)?.given);
        Ok(())
    }
}

impl<G: Group> clap::Args for FromFlags<G> {
    fn augment_args(command: Command) -> Command {
        command.args(G::flags().get_arguments())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
