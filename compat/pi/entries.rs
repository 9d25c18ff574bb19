//! Turns one of pi's models into the entry of `models.yaml` that makes the same requests.
//!
//! What an entry cannot express is a [`Need`], and is never left out.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::abilities::{feature_of_pi_alone, strict_tools, takes_effort_in_messages};
use super::model::Model;
use super::needs::Need;
use super::providers;
use super::registry::Registry;
use super::setup::Setup;
use super::{message, thinking};
use crate::common::json::{items, string};
use crate::provider::entries::Entry;
use crate::provider::thinking::ThinkingFormat;
use crate::provider::{catalogue, presets};
use crate::trace::{Api, Extra};

pub const THINKING_BETWEEN_CALLS: &str = "interleaved-thinking-2025-05-14";
pub const EFFORT_IN_MESSAGES: &str = "mid-conversation-output-config-2026-07-01";
const EAGER_ARGUMENTS: &str = "fine-grained-tool-streaming-2025-05-14";
/// The client library that pi uses sends these to any server.
const BILLING_HEADERS: [(&str, &str); 2] = [
    ("OPENAI_ORG_ID", "openai-organization"),
    ("OPENAI_PROJECT_ID", "openai-project"),
];
const PROVIDER_FIELDS: [&str; 11] = [
    "api",
    "apiKey",
    "authHeader",
    "baseUrl",
    "classifierModelOverrides",
    "compat",
    "headers",
    "imageModelOverrides",
    "modelOverrides",
    "models",
    "name",
];
const MODEL_FIELDS: [&str; 16] = [
    "api",
    "baseUrl",
    "compat",
    "contextWindow",
    "cost",
    "headers",
    "id",
    "input",
    "maxTokens",
    "name",
    "promptCache",
    "reasoning",
    "samplingParams",
    "samplingParamsByThinkingLevel",
    "thinkingLevelMap",
    "type",
];

impl Registry {
    /// Some of its fields are for that thinking level only.
    pub fn entry(&self, setup: &Setup, model: &Model, level: &str) -> Result<Entry> {
        self.ensure_expressible(setup, model)?;
        let api = message::api_of(&model.api);
        let compat = compat_of(model);
        let (thinking_format, thinking_levels) = thinking::format_and_levels(model, &compat)?;
        // pi's default price is zero, and means unknown. Listed models keep the catalogue's tiers.
        let is_priced = message::PRICED
            .iter()
            .any(|kind| model.own["cost"][kind].as_f64() > Some(0.0));
        let [input, output, cache_read, cache_write] =
            message::PRICED.map(|kind| model.cost[kind].as_f64().filter(|_| is_priced));
        let version = if api == Api::Messages { "/v1" } else { "" };
        let max_output_field = compat["maxTokensField"].as_str();
        let takes_images = items(&model.input).any(|kind| kind == "image");
        let mut entry = Entry {
            name: model.reference(),
            provider: our_provider(model, api).map(String::from),
            base_url: Some(format!("{}{version}", model.base_url.trim_end_matches('/'))),
            api_id: Some(model.id.clone()),
            context: Some(model.context_window),
            max_output: Some(model.max_tokens),
            max_output_field: (api == Api::Chat)
                .then(|| max_output_field.unwrap_or("max_completion_tokens").into()),
            images: Some(takes_images && *setup.setting("/images/blockImages") != true),
            thinking_format: Some(thinking_format),
            thinking_levels,
            effort_in_messages: takes_effort_in_messages(model).then_some(true),
            strict_tools: strict_tools(model),
            omits: if api == Api::Messages {
                omits(&compat)
            } else {
                Vec::new()
            },
            input,
            output,
            cache_read,
            cache_write,
            body: body(model, &compat, level),
            ..self.access(setup, model)?
        };
        for (name, value) in compat["headers"].as_object().into_iter().flatten() {
            add_header(&mut entry, name, string(value));
        }
        if api == Api::Messages {
            add_betas(&mut entry, level);
        }
        if api != Api::Messages && model.api != message::CODEX_API {
            for (variable, header) in BILLING_HEADERS {
                if setup.variable(variable).is_some() {
                    add_header(&mut entry, header, &format!("${variable}"));
                }
            }
        }
        Ok(entry)
    }

    fn ensure_expressible(&self, setup: &Setup, model: &Model) -> Result<(), Need> {
        let need = |what: String| Err(Need::Model(format!("{what} of {}", model.reference())));
        let shared = &self.providers[&model.provider];
        let api = message::api_of(&model.api);
        if api == Api::Other || providers::has_other_api(model) {
            return need("the API".into());
        }
        if let Some(feature) = feature_of_pi_alone(model) {
            return need(feature.into());
        }
        for (fields, known) in [(shared, &PROVIDER_FIELDS[..]), (&model.own, &MODEL_FIELDS)] {
            let mut names = fields.as_object().into_iter().flat_map(Map::keys);
            if let Some(name) = names.find(|name| !known.contains(&name.as_str())) {
                return need(format!("the field {name}"));
            }
        }
        if !model.own["cost"]["tiers"].is_null() {
            return need("cost.tiers".into());
        }
        if api == Api::Messages && !setup.setting("/thinkingBudgets").is_null() {
            return Err(Need::Setting("thinkingBudgets"));
        }
        for (name, value) in model.own["compat"].as_object().into_iter().flatten() {
            if !is_followed(api, name, value) {
                return need(format!("compat.{name}"));
            }
        }
        Ok(())
    }
}

fn omits(compat: &Value) -> Vec<Extra> {
    let abilities = [
        ("supportsEagerToolInputStreaming", Extra::EagerArguments),
        ("supportsLongCacheRetention", Extra::LongCache),
    ];
    let lacking = abilities
        .into_iter()
        .filter(|(name, _)| compat[name] == false);
    lacking.map(|(_, extra)| extra).collect()
}

fn add_betas(entry: &mut Entry, level: &str) {
    let thinks_by_budget = entry.thinking_format == Some(ThinkingFormat::Budget) && level != "off";
    let betas = [
        entry
            .omits
            .contains(&Extra::EagerArguments)
            .then_some(EAGER_ARGUMENTS),
        thinks_by_budget.then_some(THINKING_BETWEEN_CALLS),
        entry.effort_in_messages.map(|_| EFFORT_IN_MESSAGES),
    ];
    let betas: Vec<&str> = betas.into_iter().flatten().collect();
    if !betas.is_empty() {
        add_header(entry, "anthropic-beta", &betas.join(","));
    }
}

/// The user's own has the last word.
fn add_header(entry: &mut Entry, name: &str, value: &str) {
    if !entry
        .headers
        .keys()
        .any(|own| own.eq_ignore_ascii_case(name))
    {
        entry.headers.insert(name.into(), value.into());
    }
}

/// Some providers send a session's requests to the server that has its cache.
pub fn name_session(entry: &mut Entry, model: &Model, session_id: &str) {
    if let Some(name) = compat_of(model)["sessionHeader"].as_str() {
        add_header(entry, name, session_id);
    }
}

/// Whether our requests are what this `compat` field asks for, or can be made so.
fn is_followed(api: Api, name: &str, value: &Value) -> bool {
    match name {
        "forceAdaptiveThinking"
        | "maxTokensField"
        | "openRouterRouting"
        | "supportsEagerToolInputStreaming"
        | "supportsFinishReason"
        | "supportsLongCacheRetention"
        | "supportsMidConvoEffort"
        | "supportsReasoningEffort"
        | "supportsStore"
        | "supportsStrictMode"
        | "supportsStrictTools"
        | "supportsUsageInStreaming"
        | "thinkingFormat"
        | "vercelGatewayRouting"
        | "vllmPriority"
        | "zaiToolStream" => true,
        // In chat completions we always say `system`, which every server takes.
        "supportsDeveloperRole" => api != Api::Responses || *value == true,
        // It allows something that we never send.
        "supportsTemperature" => true,
        _ => name.starts_with("requires") && *value == false,
    }
}

/// The user's `compat`, laid over what pi assumes of that vendor.
fn compat_of(model: &Model) -> Value {
    let vendor = providers::named(&model.provider).or_else(|| providers::serving(&model.base_url));
    let mut compat = vendor.map_or(json!({}), |vendor| vendor.compat());
    if model.listed_format.is_none() {
        // pi has these for the models that it lists, and does not assume them of others.
        for name in ["zaiToolStream", "supportsEagerToolInputStreaming"] {
            compat[name] = Value::Null;
        }
    }
    if model.own["compat"].is_object() {
        json_patch::merge(&mut compat, &model.own["compat"]);
    }
    compat
}

/// The vendor's own preset if that speaks this API, and otherwise the API's usual one.
fn our_provider(model: &Model, api: Api) -> Option<&'static str> {
    let vendor = providers::preset_of(&model.provider).or(presets::serving(&model.base_url));
    let speaks_it = |preset: &&presets::Preset| {
        let listed = catalogue::find(preset.name, &model.id).and_then(|listing| listing.api);
        listed.unwrap_or(preset.api) == api
    };
    let own = vendor.filter(speaks_it).map(|preset| preset.name);
    own.or(presets::for_api(api))
}

fn body(model: &Model, compat: &Value, level: &str) -> Map<String, Value> {
    let mut body = match message::api_of(&model.api) {
        Api::Chat => chat_fields(model, compat, level),
        Api::Responses if model.api == message::CODEX_API => json!({
            "text": {"verbosity": "low"},
            "tool_choice": "auto",
            "parallel_tool_calls": true,
        }),
        _ => json!({}),
    };
    // pi sends these with OpenAI's APIs only.
    if message::api_of(&model.api) != Api::Messages {
        let by_level = &model.own["samplingParamsByThinkingLevel"][level];
        let given = [&model.own["samplingParams"], by_level];
        for (name, value) in given.into_iter().filter_map(Value::as_object).flatten() {
            body[name] = value.clone();
        }
    }
    serde_json::from_value(body).unwrap_or_default()
}

fn chat_fields(model: &Model, compat: &Value, level: &str) -> Value {
    let mut fields = json!({});
    if compat["supportsStore"] != false {
        fields["store"] = json!(false);
    }
    if compat["supportsUsageInStreaming"] == false {
        fields["stream_options"] = Value::Null;
    }
    if compat["zaiToolStream"] == true {
        fields["tool_stream"] = json!(true);
    }
    for (name, field) in [
        ("openRouterRouting", "provider"),
        ("vllmPriority", "priority"),
    ] {
        if !compat[name].is_null() {
            fields[field] = compat[name].clone();
        }
    }
    for name in ["only", "order"] {
        if let Some(list) = compat["vercelGatewayRouting"].get(name) {
            fields["providerOptions"]["gateway"][name] = list.clone();
        }
    }
    match string(&compat["thinkingFormat"]) {
        _ if !model.reasoning => {}
        "zai" if level != "off" => fields["thinking"] = json!({"clear_thinking": false}),
        "qwen-chat-template" => fields["chat_template_kwargs"] = json!({"preserve_thinking": true}),
        _ => {}
    }
    fields
}
