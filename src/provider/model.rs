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
    pub connect_timeout: Duration,
    pub first_content_timeout: Duration,
    pub stall_timeout: Duration,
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
        clap::ValueEnum::from_str(&level, true)
    }
}

impl Model {
    /// The level asked for, unless it is `off`.
    pub fn effort(&self) -> Option<Thinking> {
        self.thinking.filter(|level| *level != Thinking::Off)
    }
}
