//! Where a runner's settings come from.
//!
//! From the weakest source to the strongest: `models.yaml`, the environment, a script's front
//! matter, and the flags. A `--settings` file ranks as flags in its place would.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::Map;

use super::flags::{Flags, Source};
use super::setup::Setup;
use super::task::Task;
use crate::common::document::Document;
use crate::common::{files, text};
use crate::settings::{self, FileKind, Given, Layers, Settings};

const VARIABLES: [(&str, &str); 3] = [
    ("AGENT_PROVIDER", "provider"),
    ("AGENT_MODEL", "model"),
    ("AGENT_BASE_URL", "base_url"),
];

pub struct SettingSources {
    cwd: PathBuf,
    below_command_line: Layers,
    command_line: Vec<Source>,
    /// The text of each file that the present setup was made from.
    texts_in_use: Vec<String>,
}

impl SettingSources {
    pub fn new(flags: &Flags, task: Option<&Task>) -> Result<Self> {
        let mut layers = Layers::default();
        let is_set =
            |(variable, key): (&str, &str)| Some((key.into(), files::env(variable)?.into()));
        let fields = Map::from_iter(VARIABLES.into_iter().filter_map(is_set));
        let mut rest = Given::from_json::<Settings>(&fields)?;
        for (variable, key) in VARIABLES {
            let given;
            (given, rest) = rest.partition(|other| other == key);
            layers.add(variable, &given);
        }
        if let Some(task) = task {
            layers.add("front matter", &task.settings);
        }
        Ok(Self {
            cwd: files::working_dir()?,
            below_command_line: layers,
            command_line: flags.sources.clone(),
            texts_in_use: Vec::new(),
        })
    }

    /// Reads every file, also those that the settings name.
    pub fn resolve(&mut self) -> Result<Setup> {
        let texts = self.read_files()?;
        self.resolve_with(texts)
    }

    /// `None` unless a settings file has other text than when it was last resolved.
    pub fn resolve_if_changed(&mut self) -> Result<Option<Setup>> {
        let texts = self.read_files()?;
        if texts == self.texts_in_use {
            return Ok(None);
        }
        self.resolve_with(texts).map(Some)
    }

    fn read_files(&self) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        for source in &self.command_line {
            let Source::File(path) = source else { continue };
            let is_pipe = path.metadata().is_ok_and(|file| !file.is_file());
            match self.texts_in_use.get(texts.len()) {
                // A pipe can be read only once.
                Some(text) if is_pipe => texts.push(text.clone()),
                _ => texts.push(text::read_authored(path)?),
            }
        }
        Ok(texts)
    }

    fn resolve_with(&mut self, texts: Vec<String>) -> Result<Setup> {
        let mut layers = self.below_command_line.clone();
        let mut documents = Vec::new();
        for source in &self.command_line {
            match source {
                Source::Flags(given) => layers.add("flag", given),
                Source::File(path) => {
                    let document = Document::parse(path, &texts[documents.len()])?;
                    let given = settings::read_front_matter(&document, FileKind::Settings)?;
                    layers.add(&path.display().to_string(), &given);
                    documents.push(document);
                }
            }
        }
        let setup = Setup::new(layers, &documents, &self.cwd)?;
        self.texts_in_use = texts;
        Ok(setup)
    }
}
