//! One of pi's models, and its thinking levels.

use serde::Serialize;
use serde_json::Value;

use super::message;
use crate::provider::thinking::ThinkingFormat;
use crate::trace::Origin;

pub const LEVELS: [&str; 7] = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];

/// Serialises as pi's `Model`.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Model {
    pub id: String,
    pub name: String,
    pub api: String,
    pub provider: String,
    pub base_url: String,
    pub reasoning: bool,
    pub input: Value,
    pub cost: Value,
    pub context_window: u64,
    pub max_tokens: u64,
    /// Set for a model of the catalogue.
    #[serde(skip)]
    pub(super) listed_format: Option<ThinkingFormat>,
    /// All that `models.json` says of it, and its levels.
    #[serde(skip)]
    pub(super) own: Value,
}

impl Model {
    pub fn reference(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }

    pub fn origin(&self) -> Origin {
        Origin {
            api: message::api_of(&self.api),
            model: self.id.clone(),
            ..Origin::default()
        }
    }

    pub fn levels(&self) -> Vec<&'static str> {
        let offered = |level: &&str| match self.own["thinkingLevelMap"].get(*level) {
            _ if !self.reasoning => *level == "off",
            Some(mapped) => !mapped.is_null(),
            None => !["xhigh", "max"].contains(level),
        };
        LEVELS.into_iter().filter(offered).collect()
    }

    /// The nearest level that this model has.
    pub fn clamp(&self, level: &str) -> &'static str {
        let offered = self.levels();
        let at = LEVELS.iter().position(|known| *known == level).unwrap_or(0);
        LEVELS[at..]
            .iter()
            .chain(LEVELS[..at].iter().rev())
            .find(|level| offered.contains(level))
            .unwrap_or(&"off")
    }

    /// Whether it is one of the `models` of `models.json`, and so has nothing of a built-in one.
    pub fn is_declared(&self) -> bool {
        !self.own["id"].is_null()
    }

    pub fn fits_glob(&self, pattern: &str) -> bool {
        let glob = globset::GlobBuilder::new(pattern)
            .case_insensitive(true)
            .build()
            .map(|glob| glob.compile_matcher());
        glob.is_ok_and(|glob| glob.is_match(&self.id) || glob.is_match(self.reference()))
    }

    pub fn matches(&self, pattern: &str) -> bool {
        self.fits_glob(pattern)
            || [self.reference(), self.name.clone()]
                .iter()
                .any(|name| name.to_lowercase().contains(&pattern.to_lowercase()))
    }
}

/// Splits `model:level`.
pub fn split_level(pattern: &str) -> (&str, Option<&str>) {
    pattern
        .rsplit_once(':')
        .filter(|(_, level)| LEVELS.contains(level))
        .map_or((pattern, None), |(model, level)| (model, Some(level)))
}
