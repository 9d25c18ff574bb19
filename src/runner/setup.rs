//! From the sources of settings to all that a runner works with.
//!
//! From the weakest source to the strongest: `models.yaml`, the environment, a script's front
//! matter, and the flags. A `--settings` file ranks as flags in its place would.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Map, Value};

use super::flags::Flags;
use super::task::Task;
use super::{credentials, model_choice, system_prompt};
use crate::common::document::Document;
use crate::common::{files, json, text};
use crate::provider::Model;
use crate::provider::entries::Entries;
use crate::settings::{self, Given, Layers, Settings};
use crate::tools;
use crate::tools::pipeline::ToolSettings;
use crate::trace::{Configuration, Limits};

const FLAG: &str = "flag";
const VARIABLES: [(&str, &str); 3] =
    [("AGENT_PROVIDER", "provider"), ("AGENT_MODEL", "model"), ("AGENT_BASE_URL", "base_url")];

pub struct SettingSources {
    cwd: PathBuf,
    below_file: Layers,
    file: Option<SettingsFile>,
    above_file: Given,
}

struct SettingsFile {
    path: PathBuf,
    known_keys: Vec<String>,
    /// A pipe can be read only once.
    can_be_reread: bool,
    /// The text that the present setup was made from.
    text_in_use: String,
}

pub struct Setup {
    /// The part that the trace records.
    pub configuration: Configuration,
    pub model: Model,
    pub tools: ToolSettings,
    pub layers: Layers,
}

impl SettingSources {
    pub fn new(flags: &Flags, task: Option<&Task>) -> Result<Self> {
        let mut below_file = Layers::default();
        for (variable, key) in VARIABLES {
            if let Some(value) = files::env(variable) {
                let fields = Map::from_iter([(key.into(), value.into())]);
                below_file.add(variable, &Given::from_json::<Settings>(&fields)?);
            }
        }
        if let Some(task) = task {
            below_file.add("front matter", &task.settings);
        }
        below_file.add(FLAG, &flags.earlier_settings);

        let file = flags.settings_file.as_ref().map(|path| SettingsFile {
            path: path.clone(),
            // A supervisor passes its `agent.md`, and obeys that file's other keys itself.
            known_keys: if flags.driven {
                settings::agent_keys()
            } else {
                settings::keys_of::<Settings>()
            },
            can_be_reread: path.is_file(),
            text_in_use: String::new(),
        });
        let cwd = files::working_dir()?;
        Ok(Self { cwd, below_file, file, above_file: flags.later_settings.clone() })
    }

    pub fn resolve(&mut self) -> Result<Setup> {
        let file_text = match &self.file {
            Some(file) => text::read_authored(&file.path)?,
            None => String::new(),
        };
        self.resolve_with(file_text)
    }

    /// `None` unless the settings file has other text than when it was last resolved.
    pub fn resolve_if_changed(&mut self) -> Result<Option<Setup>> {
        let Some(file) = self.file.as_ref().filter(|file| file.can_be_reread) else {
            return Ok(None);
        };
        let file_text = text::read_authored(&file.path)?;
        if file_text == file.text_in_use {
            return Ok(None);
        }
        self.resolve_with(file_text).map(Some)
    }

    fn resolve_with(&mut self, file_text: String) -> Result<Setup> {
        let mut layers = self.below_file.clone();
        let mut document = None;
        if let Some(file) = &self.file {
            let parsed = document.insert(Document::parse(&file.path, &file_text)?);
            parsed.check_keys(|key| settings::check_key(key, &file.known_keys))?;
            let source = file.path.display().to_string();
            layers.add(&source, &Given::from_document::<Settings>(parsed)?);
        }
        layers.add(FLAG, &self.above_file);

        let setup = Setup::new(layers, document.as_ref(), &self.cwd)?;
        if let Some(file) = &mut self.file {
            file.text_in_use = file_text;
        }
        Ok(setup)
    }
}

impl Setup {
    fn new(mut layers: Layers, file: Option<&Document>, cwd: &Path) -> Result<Self> {
        let settings = layers.settings()?;
        let models_file = settings.models_file.as_deref().map(files::expand_home);
        let entries = Entries::load(models_file.as_deref())?;
        let model = model_choice::choose(&settings, &entries, &mut layers)?;
        let secrets = credentials::secrets(&entries, &settings.keep_env);
        let tools = tools::select(&settings.tools.0)?;
        let tool_specs: Vec<_> = tools.iter().map(|tool| tool.spec.clone()).collect();

        let system_prompt = system_prompt::assemble(&settings, &layers, file, cwd, &tool_specs)?;
        for section in &system_prompt {
            let size = text::count(section.text.len() as u64, "byte");
            layers.note(&section.name, size, &section.source);
        }
        let configuration = Configuration {
            provider: model.provider.into(),
            api: model.api,
            base_url: model.base_url.clone(),
            model: model.id.clone(),
            thinking: model.thinking.as_ref().map(json::name),
            cwd: cwd.display().to_string(),
            system_prompt,
            tools: tool_specs,
            limits: limits(&settings, &model)?,
            settings: settings_to_record(layers.given(), &model, cwd),
        };
        let bash_timeout = settings.bash_timeout.as_limit();
        let tools = ToolSettings { tools, cwd: cwd.into(), secrets, bash_timeout };
        Ok(Self { configuration, model, tools, layers })
    }

    pub fn table(&self) -> String {
        self.layers.table(|value| self.tools.secrets.mask(value).into_owned())
    }
}

fn limits(settings: &Settings, model: &Model) -> Result<Limits> {
    ensure!(
        settings.max_cost_cents.is_none() || !model.tiers.is_empty(),
        "a cost budget needs a price, and that of {} is unknown; \
         give its input and output in models.yaml",
        model.id
    );
    // Rounding down could turn a limit into none.
    let timeout_ms = settings.timeout.as_limit().map(|limit| limit.as_nanos().div_ceil(1_000_000));
    Ok(Limits {
        max_iterations: Some(settings.max_iterations).filter(|most| *most > 0),
        max_cost_cents: settings.max_cost_cents.map(|cents| cents.0),
        timeout_ms: timeout_ms.map(|milliseconds| milliseconds as u64),
        context_window: model.window,
        max_output: model.max_output,
        auto_compact: settings.auto_compact,
        retries: settings.retries,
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
