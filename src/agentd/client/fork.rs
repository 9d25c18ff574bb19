//! Makes a new agent from the history and the settings of another, or of a run.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use crate::agentd::store::folder::{self, Folder, Refusal};
use crate::agentd::store::spec;
use crate::common::files;
use crate::common::json::string;
use crate::provider::entries::Entries;
use crate::runner::system_prompt::{APPENDED, BUILT_IN, INSTRUCTIONS};
use crate::sys::stdio::note;
use crate::trace::{Configuration, OWN_RUNNER, SessionStart, read};

/// Creates a stopped agent whose trace is that of `id`, up to the event `at`.
pub fn fork(id: &str, new: &Folder, at: Option<u64>) -> Result<()> {
    let source = folder::trace_of(id)?;
    if new.exists() {
        bail!(Refusal::Conflict(format!("{} already exists", new.name)));
    }
    let end = read::offset_after(&source, at.unwrap_or(u64::MAX))?;
    // An `agent.md` that merely lies beside a trace file is somebody else's.
    let is_in_state_folder = Path::new(id) != source;
    let spec_text = match std::fs::read(source.with_file_name(folder::SPEC)) {
        Ok(text) if is_in_state_folder => text,
        _ => spec_of_run(new, read::session(&source, Some(end))?.unwrap_or_default())?.into_bytes(),
    };

    files::create_private_dir(&new.path)?;
    let mut copy = files::open_private(&new.trace())?;
    copy.set_len(0)?;
    std::io::copy(&mut File::open(&source)?.take(end), &mut copy)?;
    new.create(&spec_text)
}

/// The `agent.md` that gives a run's configuration again, so that its fork may do no more than it.
fn spec_of_run(new: &Folder, session: SessionStart) -> Result<String> {
    let configuration = &session.configuration;
    let mut fields = if !configuration.has_model() {
        Map::new()
    } else if !configuration.settings.is_empty() {
        recorded_settings(configuration)
    } else {
        settings_from_effects(configuration, session.runner == OWN_RUNNER)
    };
    let cwd = match configuration.cwd.as_str() {
        "" => files::working_dir()?.display().to_string(),
        recorded => recorded.into(),
    };
    fields.insert("cwd".into(), cwd.into());

    let mut appended = Vec::new();
    let mut instructions = None;
    for section in &configuration.system_prompt {
        match section.name.as_str() {
            APPENDED => appended.push(section.text.as_str()),
            INSTRUCTIONS => instructions = Some(section),
            _ => {}
        }
    }
    match instructions {
        Some(section) if section.source == BUILT_IN => {}
        Some(section) => drop(fields.insert("system_prompt".into(), section.text.clone().into())),
        // Instructions that were given as empty have no section.
        None if session.runner == OWN_RUNNER => {
            drop(fields.insert("system_prompt".into(), "".into()))
        }
        None => {}
    }
    let front_matter = spec::edited(new, &spec::edits_from(fields))?;
    Ok(front_matter + &appended.join("\n\n"))
}

fn recorded_settings(configuration: &Configuration) -> Map<String, Value> {
    let mut fields = configuration.settings.clone();
    let name = fields.get("model").map_or("", string).to_owned();
    let models_file = fields.get("models_file").map(|path| Path::new(string(path)));
    let has_entry = Entries::load(models_file).is_ok_and(|entries| entries.named(&name).is_some());
    if name != configuration.model && !has_entry {
        note(format_args!(
            "agentd: models.yaml has no entry {name}, so the fork names the model {} itself, \
             and lacks that entry's key, headers and prices",
            configuration.model
        ));
        fields.insert("model".into(), configuration.model.clone().into());
        fields.insert("context_window".into(), json!(configuration.limits.context_window));
        fields.insert("max_output".into(), json!(configuration.limits.max_output));
    }
    fields
}

/// For a trace that has no `settings`: one by another runner, or from before they were recorded.
fn settings_from_effects(configuration: &Configuration, is_own: bool) -> Map<String, Value> {
    let mut fields = Map::new();
    let mut set = |key: &str, value: Value| fields.insert(key.into(), value);
    set("provider", json!(configuration.provider));
    set("model", json!(configuration.model));
    if is_own {
        let limits = &configuration.limits;
        set("base_url", json!(configuration.base_url));
        set("thinking", json!(configuration.thinking));
        set("tools", configuration.tools.iter().map(|tool| tool.name.clone()).collect());
        set("max_iterations", json!(limits.max_iterations.unwrap_or(0)));
        set("max_cost_cents", json!(limits.max_cost_cents));
        set("context_window", json!(limits.context_window));
        set("max_output", json!(limits.max_output));
        set("auto_compact", json!(limits.auto_compact));
        set("retries", json!(limits.retries));
        set("retry_delay", json!(format!("{}ms", limits.retry_delay_ms)));
    }
    fields
}
