//! What pi takes a model to be able to do: what `models.json` says, or else what pi knows of its own.

use super::model::Model;
use super::{message, providers};
use crate::trace::Api;

const STRICT_TOOLS: [&str; 4] = ["read", "bash", "edit", "write"];
const PROVIDERS_OF_EFFORT: [&str; 5] = [
    "anthropic",
    "openai",
    "openai-codex",
    "opencode",
    "opencode-go",
];
/// A model that is not older than these is taken to be like the newest.
const BEFORE_EFFORT_IN_MESSAGES: [&str; 9] = [
    "claude-3*",
    "claude-*-4*",
    "claude-fable-5",
    "claude-sonnet-5",
    "gpt-[345]*",
    "gpt-*-cyber",
    "gpt-*-healthcare",
    "gpt-oss*",
    "gpt-realtime*",
];
/// By how a provider's name begins, and a pattern of ids.
const FEATURES_OF_PI_ALONE: [(&str, &str, &str); 3] = [
    (
        "anthropic",
        "claude-fable-{5,5-2}",
        "the fallback on the server",
    ),
    ("opencode", "grok-build-*", "the effort"),
    ("qwen-token-plan", "qwen3.[67]-*", "the thinking budget"),
];

pub fn strict_tools(model: &Model) -> Vec<String> {
    let api = message::api_of(&model.api);
    let field = match api {
        Api::Messages => "supportsStrictTools",
        _ => "supportsStrictMode",
    };
    let provider = providers::named(&model.provider).filter(|_| !model.is_declared());
    let is_usual = model.api == message::CODEX_API
        || provider.is_some_and(|provider| provider.strict_api == Some(api));
    let is_strict = model.own["compat"][field].as_bool().unwrap_or(is_usual);
    let names = STRICT_TOOLS.into_iter().filter(|_| is_strict);
    names.map(String::from).collect()
}

pub fn takes_effort_in_messages(model: &Model) -> bool {
    let is_of_family = match message::api_of(&model.api) {
        Api::Messages => model.id.starts_with("claude-"),
        Api::Responses => model.id.starts_with("gpt-") && model.provider.starts_with("openai"),
        Api::Chat | Api::Other => return false,
    };
    let is_usual = is_of_family
        && !model.is_declared()
        && PROVIDERS_OF_EFFORT.contains(&&*model.provider)
        && !model.fits_glob(&format!("{{{}}}", BEFORE_EFFORT_IN_MESSAGES.join(",")));
    model.own["compat"]["supportsMidConvoEffort"]
        .as_bool()
        .unwrap_or(is_usual)
}

/// Something that pi sends to one of its own models, and that no entry can express.
pub fn feature_of_pi_alone(model: &Model) -> Option<&'static str> {
    let mut features = FEATURES_OF_PI_ALONE.into_iter();
    let found = features
        .find(|(provider, ids, _)| model.provider.starts_with(provider) && model.fits_glob(ids));
    found
        .filter(|_| !model.is_declared())
        .map(|(_, _, feature)| feature)
}
