//! How pi asks a model for thinking, as our format and the word for each level.

use anyhow::Result;
use serde_json::Value;

use super::message;
use super::model::Model;
use super::needs::Need;
use crate::provider::thinking::{Level, Thinking, ThinkingFormat};
use crate::trace::Api;

pub fn format_and_levels(model: &Model, compat: &Value) -> Result<(ThinkingFormat, Vec<Level>)> {
    if !model.reasoning {
        return Ok((ThinkingFormat::None, Vec::new()));
    }
    let api = message::api_of(&model.api);
    let format = format_of(model, api, compat)?;
    // The catalogue's words already say whether a listed model takes an effort.
    let is_listed = model.listed_format.is_some();
    let said = if is_listed {
        &model.own["compat"]
    } else {
        compat
    };
    let takes_effort = match format {
        ThinkingFormat::Template => false,
        ThinkingFormat::OpenRouter => true,
        _ => api != Api::Chat || said["supportsReasoningEffort"] != false,
    };
    let mut levels = Vec::new();
    for name in model.levels() {
        let level = Thinking::try_from(name.to_owned()).map_err(anyhow::Error::msg)?;
        // pi has no budget above that of `high`, and the nearest level is used.
        if format == ThinkingFormat::Budget && level > Thinking::High {
            continue;
        }
        let mapped = model.own["thinkingLevelMap"][name].as_str();
        let word = match (level, format) {
            _ if !takes_effort => "",
            _ if let Some(word) = mapped => word,
            (Thinking::Off, ThinkingFormat::OpenRouter) => "none",
            (Thinking::Off, _) if api == Api::Responses => "none",
            (Thinking::Off, _) => "",
            (Thinking::Minimal, ThinkingFormat::Adaptive) => "low",
            _ => name,
        };
        levels.push(Level {
            level,
            word: word.into(),
        });
    }
    Ok((format, levels))
}

fn format_of(model: &Model, api: Api, compat: &Value) -> Result<ThinkingFormat, Need> {
    let own = &model.own["compat"];
    let is_overridden = !own["thinkingFormat"].is_null() || !own["forceAdaptiveThinking"].is_null();
    if let Some(listed) = model.listed_format
        && listed != ThinkingFormat::None
        && !is_overridden
    {
        return Ok(listed);
    }
    Ok(match (api, compat["thinkingFormat"].as_str()) {
        (Api::Messages, _) if compat["forceAdaptiveThinking"] == true => ThinkingFormat::Adaptive,
        (Api::Messages, _) => ThinkingFormat::Budget,
        (Api::Responses, _) | (_, None | Some("openai")) => ThinkingFormat::Effort,
        (_, Some("deepseek" | "ant-ling" | "zai")) => ThinkingFormat::DeepSeek,
        (_, Some("openrouter")) => ThinkingFormat::OpenRouter,
        (_, Some("qwen")) => ThinkingFormat::Qwen,
        (_, Some("qwen-chat-template")) => ThinkingFormat::Template,
        (_, Some("together")) => ThinkingFormat::Together,
        (_, Some(other)) => {
            let what = format!("the thinking format {other} of {}", model.reference());
            return Err(Need::Model(what));
        }
    })
}
