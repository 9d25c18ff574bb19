//! The providers that are known by name.

use anyhow::{Context, Result};

use crate::trace::Api;

/// The ways in which servers of one API differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Plain,
    DeepSeek,
    Gemini,
    Mistral,
    Ollama,
    OpenAi,
    OpenRouter,
    Xai,
}

#[derive(Debug)]
pub struct Preset {
    pub name: &'static str,
    pub api: Api,
    pub dialect: Dialect,
    /// Empty fields do not apply to the provider.
    pub base_url: &'static str,
    pub key_variable: &'static str,
    pub catalogue: &'static str,
    pub default_model: &'static str,
}

const fn row(name: &'static str, api: Api, dialect: Dialect, texts: [&'static str; 4]) -> Preset {
    let [base_url, key_variable, catalogue, default_model] = texts;
    Preset { name, api, dialect, base_url, key_variable, catalogue, default_model }
}

/// With nothing configured, the first whose key is in the environment is used.
#[rustfmt::skip]
pub static PRESETS: [Preset; 11] = {
    use {Api::*, Dialect::*};
    [
        row("anthropic",  Messages,  Plain,      ["https://api.anthropic.com/v1",   "ANTHROPIC_API_KEY",  "anthropic",  "claude-sonnet-5-5"]),
        row("openai",     Responses, OpenAi,     ["https://api.openai.com/v1",      "OPENAI_API_KEY",     "openai",     "gpt-5.5"]),
        row("openrouter", Chat,      OpenRouter, ["https://openrouter.ai/api/v1",   "OPENROUTER_API_KEY", "openrouter", "anthropic/claude-sonnet-4.6"]),
        row("gemini",     Chat,      Gemini,     ["https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", "google", "gemini-3.8-flash"]),
        row("groq",       Chat,      Plain,      ["https://api.groq.com/openai/v1", "GROQ_API_KEY",       "groq",       "openai/gpt-oss-120b"]),
        row("deepseek",   Chat,      DeepSeek,   ["https://api.deepseek.com/v1",    "DEEPSEEK_API_KEY",   "deepseek",   "deepseek-v4-pro"]),
        row("mistral",    Chat,      Mistral,    ["https://api.mistral.ai/v1",      "MISTRAL_API_KEY",    "mistral",    "mistral-large-latest"]),
        row("xai",        Chat,      Xai,        ["https://api.x.ai/v1",            "XAI_API_KEY",        "x-ai",       "grok-4.7"]),
        row("ollama",     Chat,      Ollama,     ["http://127.0.0.1:11434/v1",      "", "", ""]),
        row("llama.cpp",  Chat,      Plain,      ["http://127.0.0.1:8080/v1",       "", "", "local"]),
        row(COMPATIBLE,   Chat,      Plain,      ["", "", "", ""]),
    ]
};

pub const COMPATIBLE: &str = "openai-compatible";

pub fn named(name: &str) -> Result<&'static Preset> {
    PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name.trim())).with_context(|| {
        let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
        format!("unknown provider {name:?}; use one of {}", names.join(", "))
    })
}

/// The preset to use for any server that speaks this API.
pub fn for_api(api: Api) -> Option<&'static str> {
    PRESETS.iter().rfind(|preset| preset.api == api).map(|preset| preset.name)
}

/// The vendor whose own server `url` is on.
pub fn serving(url: &str) -> Option<&'static Preset> {
    fn origin(url: &str) -> impl Iterator<Item = &str> {
        url.split('/').take(3)
    }
    PRESETS
        .iter()
        .find(|preset| !preset.key_variable.is_empty() && origin(preset.base_url).eq(origin(url)))
}
