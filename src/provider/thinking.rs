//! How hard a model is to reason, and how each model is told so.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::common::{json, scalar};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Thinking {
    Off,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl TryFrom<String> for Thinking {
    type Error = String;

    fn try_from(level: String) -> Result<Self, String> {
        scalar::choice(&level)
    }
}

/// The fields in which a request asks for thinking. `docs/models.md` lists them.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
#[value(rename_all = "lower")]
pub enum ThinkingFormat {
    /// The model does not reason.
    None,
    Effort,
    Adaptive,
    Budget,
    OpenRouter,
    DeepSeek,
    Qwen,
    Together,
    Baseten,
    Template,
}

impl TryFrom<String> for ThinkingFormat {
    type Error = String;

    fn try_from(format: String) -> Result<Self, String> {
        scalar::choice(&format)
    }
}

/// A level that a model has. It is written `low`, or `off=none` where the wire has another word.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Level {
    pub level: Thinking,
    /// Empty where thinking can only be switched on or off.
    pub word: String,
}

impl Level {
    pub fn is_on(&self) -> bool {
        self.level != Thinking::Off
    }

    pub fn effort(&self) -> Option<&str> {
        Some(self.word.as_str()).filter(|word| !word.is_empty())
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, word) = text.split_once('=').unzip();
        let level = Thinking::try_from(name.unwrap_or(text).to_owned())?;
        let word = word.map_or_else(|| json::name(&level), |word| word.trim().into());
        Ok(Self { level, word })
    }
}

impl TryFrom<String> for Level {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Level> for String {
    fn from(Level { level, word }: Level) -> Self {
        let name = json::name(&level);
        if word == name {
            name
        } else {
            format!("{name}={word}")
        }
    }
}

/// What one model takes.
#[derive(Clone)]
pub struct Reasoning {
    pub format: ThinkingFormat,
    /// Empty if they are unknown.
    pub levels: Vec<Level>,
}

impl Reasoning {
    /// The model's nearest level, and rather more thought than less. `None` if nothing is to be sent.
    pub fn nearest(&self, wanted: Thinking) -> Option<Level> {
        if self.format == ThinkingFormat::None {
            return None;
        }
        if self.levels.is_empty() {
            return self.likely(wanted);
        }
        let by_level = |a: &&Level, b: &&Level| (a.level as u8).cmp(&(b.level as u8));
        let at_least = self
            .levels
            .iter()
            .filter(|one| one.level >= wanted)
            .min_by(by_level);
        at_least
            .or_else(|| self.levels.iter().max_by(by_level))
            .cloned()
    }

    /// For a model of unknown levels: the one that its API has.
    fn likely(&self, wanted: Thinking) -> Option<Level> {
        let level = match (wanted, self.format) {
            (Thinking::Off, _) => return None,
            (Thinking::Minimal, ThinkingFormat::Adaptive) => Thinking::Low,
            (Thinking::Max, ThinkingFormat::Effort | ThinkingFormat::OpenRouter) => Thinking::Xhigh,
            (wanted, _) => wanted,
        };
        Some(Level {
            level,
            word: json::name(&level),
        })
    }
}
