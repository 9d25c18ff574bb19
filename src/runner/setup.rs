//! From settings to all that a runner works with.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Map, Value};

use super::inheritance::Inheritance;
use super::schema::Schema;
use super::tool_setup::{lists, tool_settings};
use super::{delegate, model_choice, system_prompt};
use crate::common::document::Document;
use crate::common::{files, json, text};
use crate::provider::Model;
use crate::provider::entries::Entries;
use crate::settings::{Given, Layers, Settings};
use crate::tools::pipeline::ToolSettings;
use crate::tools::{DELEGATE, mcp};
use crate::trace::{Configuration, Limits, Section};

/// Most of a long session's cost is in sending its history again.
const USUAL_CONTEXT_BUDGET: u64 = 110_000;
/// What a request may grow by before a compaction is seen to be due.
const MARGIN_BELOW_PRICE_STEP: u64 = 8192;

pub struct Setup {
    /// The model, and then those to fall back on.
    pub models: Vec<ModelSetup>,
    pub tools: ToolSettings,
    pub schema: Option<Schema>,
    pub layers: Layers,
}

pub struct ModelSetup {
    pub model: Model,
    /// What the trace records while that model is in use.
    pub configuration: Configuration,
}

impl Setup {
    pub fn new(mut layers: Layers, settings_files: &[Document], cwd: &Path) -> Result<Self> {
        let settings = layers.settings()?;
        let models_file = settings.models_file.as_deref().map(files::expand_home);
        let mut inheritance = Inheritance::from_environment()?;
        let entries = Entries::load_with(models_file.as_deref(), |path| inheritance.read(path))?;
        let models = model_choice::models(&settings, &entries, &mut layers)?;
        let mut tools = tool_settings(&settings, &layers, &entries, cwd, &mut inheritance)?;
        let tool_specs: Vec<_> = tools.tools.iter().map(|tool| tool.spec.clone()).collect();
        let schema_file = settings
            .schema
            .as_ref()
            .map(|path| cwd.join(files::expand_home(path)));
        let schema = schema_file.as_deref().map(Schema::read).transpose()?;

        let mut system_prompt =
            system_prompt::assemble(&settings, &layers, settings_files, cwd, &tool_specs)?;
        system_prompt.extend(
            schema
                .iter()
                .zip(&schema_file)
                .map(|(schema, path)| Section {
                    name: "schema".into(),
                    source: path.display().to_string(),
                    text: schema.instructions(),
                }),
        );
        for section in &system_prompt {
            let size = text::count(section.text.len() as u64, "byte");
            layers.note(&section.name, size, &section.source);
        }
        let shared = Configuration {
            cwd: cwd.display().to_string(),
            system_prompt,
            has_schema: schema.is_some(),
            settings: settings_to_record(layers.given(), &models[0], cwd),
            ..Configuration::default()
        };
        if lists(&settings, DELEGATE) {
            let mut names: Vec<String> = tool_specs.into_iter().map(|spec| spec.name).collect();
            names.extend((!tools.servers.is_empty()).then(|| mcp::ALL.into()));
            names.push(DELEGATE.into());
            let entry_names = entries.iter().map(|entry| entry.name.clone()).collect();
            let parent = delegate::Parent::new(
                &shared,
                names,
                entry_names,
                inheritance,
                tools.sandbox.clone(),
            );
            tools.tools.push(delegate::offer(parent));
        }
        let models = models
            .into_iter()
            .map(|model| ModelSetup::new(model, &settings, &shared));
        let models = models.collect::<Result<Vec<_>>>()?;
        if settings.context_budget.is_none() {
            layers.note(
                "context_budget",
                models[0].configuration.limits.context_budget,
                model_choice::DEFAULT,
            );
        }
        Ok(Self {
            models,
            tools,
            schema,
            layers,
        })
    }

    pub fn table(&self) -> String {
        self.layers
            .table(|value| self.tools.secrets.mask(value).into_owned())
    }
}

impl ModelSetup {
    fn new(model: Model, settings: &Settings, shared: &Configuration) -> Result<Self> {
        let configuration = Configuration {
            provider: model.provider.into(),
            api: model.api,
            base_url: model.base_url.clone(),
            model: model.id.clone(),
            thinking: model.thinking.as_ref().map(json::name),
            limits: limits(settings, &model)?,
            ..shared.clone()
        };
        Ok(Self {
            model,
            configuration,
        })
    }
}

fn limits(settings: &Settings, model: &Model) -> Result<Limits> {
    let has_budget = settings.max_cost_cents.is_some() || settings.max_cost_cents_per_day.is_some();
    ensure!(
        !has_budget || !model.tiers.is_empty(),
        "a cost budget needs a price, and that of {} is unknown; \
         give its input and output in models.yaml",
        model.id
    );
    // Rounding down could turn a limit into none.
    let timeout_ms = settings
        .timeout
        .as_limit()
        .map(|limit| limit.as_nanos().div_ceil(1_000_000));
    let dearer_tier = model
        .tiers
        .get(1)
        .filter(|_| settings.context_budget.is_none());
    let price_step = dearer_tier.map(|tier| tier.from_tokens - 1);
    let below_step = price_step.map(|step| step.saturating_sub(MARGIN_BELOW_PRICE_STEP));
    let usual_budget = USUAL_CONTEXT_BUDGET.min(below_step.unwrap_or(u64::MAX));
    Ok(Limits {
        context_budget: Some(settings.context_budget.unwrap_or(usual_budget))
            .filter(|tokens| *tokens > 0),
        price_step,
        max_iterations: Some(settings.max_iterations).filter(|most| *most > 0),
        max_cost_cents: settings.max_cost_cents.map(|cents| cents.0),
        max_cost_cents_per_day: settings.max_cost_cents_per_day.map(|cents| cents.0),
        timeout_ms: timeout_ms.map(|milliseconds| milliseconds as u64),
        context_window: model.window,
        max_output: model.max_output,
        auto_compact: settings.auto_compact,
        keep_recent: settings.keep_recent,
        retries: settings.retries,
        max_retry_delay_ms: (settings.max_retry_delay.as_ref())
            .map(|most| most.duration.as_millis() as u64),
        retry_delay_ms: settings.retry_delay.duration.as_millis() as u64,
    })
}

/// The given settings, in a form that means the same in another folder and another environment.
fn settings_to_record(given: &Given, model: &Model, cwd: &Path) -> Map<String, Value> {
    let mut fields = given.clone().with_paths_from::<Settings>(cwd).into_fields();
    fields.insert("provider".into(), model.provider.into());
    fields.insert("model".into(), model.name.clone().into());
    fields.insert("base_url".into(), model.base_url.clone().into());
    // The sections of the system prompt hold their text.
    fields.shift_remove("system_prompt");
    fields.shift_remove("append_system_prompt");
    // A pipe or a file with no name is gone with this run.
    let has_no_name = |path: &Value| Path::new(json::string(path)).canonicalize().is_err();
    if fields.get("models_file").is_some_and(has_no_name) {
        fields.shift_remove("models_file");
    }
    fields.sort_keys();
    fields
}
