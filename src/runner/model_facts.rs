//! All that is known of a chosen model: from the settings, else its entry, else the catalogue.

use anyhow::{Result, bail};

use super::credentials;
use super::model_choice::{CATALOGUE, Choice, DEFAULT, ENTRY, fill_in};
use crate::provider::entries::Entry;
use crate::provider::presets::{COMPATIBLE, Dialect};
use crate::provider::thinking::{Reasoning, ThinkingFormat};
use crate::provider::{Model, Timeouts};
use crate::settings::{Layers, Settings};
use crate::tools;
use crate::trace::Api;

/// Room enough for the longest thinking. Some providers count the limit against credit or a rate.
const LONGEST_USUAL_OUTPUT: u64 = 64_000;
/// Messages insists on a limit, also for a model that is not listed.
const UNLISTED_MESSAGES_OUTPUT: u64 = 32_000;

pub fn resolve(choice: &Choice, settings: &Settings, layers: &mut Layers) -> Result<Model> {
    let Choice {
        entry,
        listing,
        preset,
        vendor,
        ..
    } = choice;
    let api = listing
        .api
        .filter(|_| preset.name != COMPATIBLE)
        .unwrap_or(preset.api);
    let window = (settings.context_window.map(|window| window.0))
        .or_else(|| fill_in(layers, "context_window", ENTRY, entry.context))
        .or_else(|| fill_in(layers, "context_window", CATALOGUE, listing.window));
    let own_max_output = (settings.max_output.map(u64::from))
        .or_else(|| fill_in(layers, "max_output", ENTRY, entry.max_output));
    let max_output = own_max_output
        .or_else(|| fill_in(layers, "max_output", DEFAULT, usual_max_output(api, choice)));

    let tiers = entry.tiers(listing.tiers.clone());
    let prices = tiers
        .first()
        .map(|tier| format!("${} in, ${} out", tier.input, tier.output));
    let has_own_prices = entry.input.or(entry.output).is_some();
    layers.note(
        "price per million",
        prices,
        if has_own_prices { ENTRY } else { CATALOGUE },
    );

    Ok(Model {
        provider: preset.name,
        api,
        dialect: vendor.dialect,
        name: choice.name.clone(),
        id: choice.id.clone(),
        base_url: choice.url.as_str().trim_end_matches('/').into(),
        key: credentials::key(api, choice, layers)?,
        headers: credentials::own_headers(entry)?,
        body: entry.body.clone(),
        thinking: settings.thinking,
        reasoning: reasoning(api, choice),
        echoes_reasoning: listing
            .echoes_reasoning
            .unwrap_or(vendor.dialect == Dialect::DeepSeek),
        takes_effort_in_messages: entry.effort_in_messages == Some(true) && api != Api::Chat,
        strict_tools: strict_tools(entry)?,
        omits: entry.omits.clone(),
        window,
        max_output,
        has_own_max_output: own_max_output.is_some(),
        max_output_field: entry.max_output_field.clone(),
        takes_images: entry.images.or(listing.takes_images).unwrap_or(true),
        tiers,
        timeouts: Timeouts {
            connect: settings.connect_timeout.or_for_ever(),
            first_content: settings.first_content_timeout.or_for_ever(),
            stall: settings.stall_timeout.or_for_ever(),
        },
    })
}

/// A strict call has a null for each argument that it leaves out, and only our own tools read that so.
fn strict_tools(entry: &Entry) -> Result<Vec<String>> {
    let built_in = tools::all_names();
    let names: Vec<String> = entry
        .strict_tools
        .iter()
        .map(|name| name.to_lowercase())
        .collect();
    if let Some(name) = names.iter().find(|name| !built_in.contains(&name.as_str())) {
        bail!(
            "strict_tools of {} has {name}; use any of {}",
            entry.name,
            built_in.join(", ")
        );
    }
    Ok(names)
}

fn usual_max_output(api: Api, choice: &Choice) -> Option<u64> {
    let listed = choice
        .listing
        .max_output
        .map(|most| most.min(LONGEST_USUAL_OUTPUT));
    match api {
        Api::Messages => listed.or(Some(UNLISTED_MESSAGES_OUTPUT)),
        // With none, this API allows all that the model can write. Chat hosts may allow far less.
        Api::Responses => None,
        Api::Chat | Api::Other => listed,
    }
}

fn reasoning(
    api: Api,
    Choice {
        entry,
        listing,
        vendor,
        url,
        ..
    }: &Choice,
) -> Reasoning {
    let usual_format = match api {
        // What Anthropic serves and we do not list is new. Imitators follow the older way.
        Api::Messages if vendor.name == "anthropic" && vendor.owns(url.as_str()) => {
            ThinkingFormat::Adaptive
        }
        Api::Messages => ThinkingFormat::Budget,
        _ if vendor.dialect == Dialect::OpenRouter => ThinkingFormat::OpenRouter,
        _ => ThinkingFormat::Effort,
    };
    let has_own_levels = !entry.thinking_levels.is_empty();
    Reasoning {
        format: entry
            .thinking_format
            .or(listing.thinking_format)
            .unwrap_or(usual_format),
        levels: if has_own_levels {
            &entry.thinking_levels
        } else {
            &listing.thinking_levels
        }
        .clone(),
    }
}
