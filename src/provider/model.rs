//! A model, with every setting resolved.

use std::time::Duration;

use reqwest::header::HeaderMap;

use super::catalogue::Tier;
use super::presets::Dialect;
use crate::trace::Api;

pub struct Model {
    pub provider: &'static str,
    pub api: Api,
    pub dialect: Dialect,
    /// What the user calls it: an entry of `models.yaml`, or else its id.
    pub name: String,
    /// What the provider calls it.
    pub id: String,
    pub base_url: String,
    /// These include the key.
    pub headers: HeaderMap,
    pub thinking: Option<Thinking>,
    pub window: Option<u64>,
    pub max_output: Option<u64>,
    pub max_output_field: Option<String>,
    pub takes_images: bool,
    pub tiers: Vec<Tier>,
    pub timeouts: Timeouts,
}

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub connect: Duration,
    pub first_content: Duration,
    pub stall: Duration,
}

#[derive(
    Clone, Copy, Debug, PartialEq, PartialOrd, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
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
        clap::ValueEnum::from_str(level.trim(), true).map_err(|_| {
            format!("invalid level {level:?}: use off, minimal, low, medium, high, xhigh or max")
        })
    }
}

impl Model {
    /// The level asked for, unless it is `off`.
    pub fn effort(&self) -> Option<Thinking> {
        self.thinking.filter(|level| *level != Thinking::Off)
    }
}
