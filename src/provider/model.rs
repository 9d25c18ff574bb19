//! A model, with every setting resolved.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::{Map, Value};

use super::catalogue::Tier;
use super::key::Key;
use super::presets::Dialect;
use super::thinking::{Reasoning, Thinking};
use crate::trace::{Api, Extra};

#[derive(Clone)]
pub struct Model {
    pub provider: &'static str,
    pub api: Api,
    pub dialect: Dialect,
    /// What the user calls it: an entry of `models.yaml`, or else its id.
    pub name: String,
    /// What the provider calls it.
    pub id: String,
    /// Its only query may be Azure's `api-version`.
    pub base_url: String,
    pub key: Option<Key>,
    /// The user's own. They win over any other.
    pub headers: HeaderMap,
    /// Likewise, for the fields of a request.
    pub body: Map<String, Value>,
    pub thinking: Option<Thinking>,
    pub reasoning: Reasoning,
    pub echoes_reasoning: bool,
    pub takes_effort_in_messages: bool,
    pub strict_tools: Vec<String>,
    pub omits: Vec<Extra>,
    pub window: Option<u64>,
    pub max_output: Option<u64>,
    /// Whether the user chose `max_output`, so that it is never lowered to please a server.
    pub has_own_max_output: bool,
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

impl Model {
    /// OpenRouter names a model's maker, with a `~` before an alias.
    pub fn is_anthropics_through_gateway(&self) -> bool {
        self.id.trim_start_matches('~').starts_with("anthropic/")
    }

    /// Whether its cache must be asked for, and so may be asked to last an hour.
    pub fn takes_cache_markers(&self) -> bool {
        let is_routed = self.dialect == Dialect::OpenRouter && self.is_anthropics_through_gateway();
        self.api == Api::Messages || is_routed
    }

    /// For a request whose answer must not be squeezed out by thinking.
    pub fn modest_thinking(&self) -> Option<Thinking> {
        let always_thinks = self
            .reasoning
            .nearest(Thinking::Off)
            .is_some_and(|one| one.is_on());
        match self.thinking {
            Some(level) if level < Thinking::Low => Some(level),
            None if !always_thinks => None,
            _ => Some(Thinking::Low),
        }
    }
}
