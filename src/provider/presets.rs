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

const ANY_SERVER: Preset = Preset {
    name: COMPATIBLE,
    api: Api::Chat,
    dialect: Dialect::Plain,
    base_url: "",
    key_variable: "",
    catalogue: "",
    default_model: "",
};

/// With nothing configured, the first whose key is in the environment is used.
pub static PRESETS: [Preset; 11] = [
    Preset {
        name: "anthropic",
        api: Api::Messages,
        dialect: Dialect::Plain,
        base_url: "https://api.anthropic.com/v1",
        key_variable: "ANTHROPIC_API_KEY",
        catalogue: "anthropic",
        default_model: "claude-sonnet-5-5",
    },
    Preset {
        name: "openai",
        api: Api::Responses,
        dialect: Dialect::OpenAi,
        base_url: "https://api.openai.com/v1",
        key_variable: "OPENAI_API_KEY",
        catalogue: "openai",
        default_model: "gpt-5.5",
    },
    Preset {
        name: "openrouter",
        api: Api::Chat,
        dialect: Dialect::OpenRouter,
        base_url: "https://openrouter.ai/api/v1",
        key_variable: "OPENROUTER_API_KEY",
        catalogue: "openrouter",
        default_model: "anthropic/claude-sonnet-4.6",
    },
    Preset {
        name: "gemini",
        api: Api::Chat,
        dialect: Dialect::Gemini,
        base_url: "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variable: "GEMINI_API_KEY",
        catalogue: "google",
        default_model: "gemini-3.8-flash",
    },
    Preset {
        name: "groq",
        api: Api::Chat,
        dialect: Dialect::Plain,
        base_url: "https://api.groq.com/openai/v1",
        key_variable: "GROQ_API_KEY",
        catalogue: "groq",
        default_model: "openai/gpt-oss-120b",
    },
    Preset {
        name: "deepseek",
        api: Api::Chat,
        dialect: Dialect::DeepSeek,
        base_url: "https://api.deepseek.com/v1",
        key_variable: "DEEPSEEK_API_KEY",
        catalogue: "deepseek",
        default_model: "deepseek-v4-pro",
    },
    Preset {
        name: "mistral",
        api: Api::Chat,
        dialect: Dialect::Mistral,
        base_url: "https://api.mistral.ai/v1",
        key_variable: "MISTRAL_API_KEY",
        catalogue: "mistral",
        default_model: "mistral-large-latest",
    },
    Preset {
        name: "xai",
        api: Api::Chat,
        dialect: Dialect::Xai,
        base_url: "https://api.x.ai/v1",
        key_variable: "XAI_API_KEY",
        catalogue: "x-ai",
        default_model: "grok-4.7",
    },
    Preset {
        name: "ollama",
        api: Api::Chat,
        dialect: Dialect::Ollama,
        base_url: "http://127.0.0.1:11434/v1",
        key_variable: "",
        catalogue: "",
        default_model: "",
    },
    Preset {
        name: "llama.cpp",
        api: Api::Chat,
        dialect: Dialect::Plain,
        base_url: "http://127.0.0.1:8080/v1",
        key_variable: "",
        catalogue: "",
        default_model: "local",
    },
    ANY_SERVER,
];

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
