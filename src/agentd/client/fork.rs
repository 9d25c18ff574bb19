//! Makes a new agent from the history and the settings of another, or of a run.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::agentd::store::changes;
use crate::agentd::store::folder::{self, Folder, Refusal};
use crate::agentd::store::launch::Launch;
use crate::agentd::store::spec::{self, Spec};
use crate::common::document::Document;
use crate::common::files;
use crate::common::json::{self, string};
use crate::common::jsonl::Forward;
use crate::provider::entries::Entries;
use crate::runner::system_prompt::{APPENDED, BUILT_IN, INSTRUCTIONS};
use crate::settings::{Given, MODEL_KEYS, Settings};
use crate::snapshots;
use crate::sys::stdio::note;
use crate::trace::{
    Configuration, Ending, Log, OWN_RUNNER, SessionStart, Snapshot, read, spending,
};

/// Creates a stopped agent whose trace is that of `id`, up to the event `at`.
/// With `new_root`, it gets a working folder of its own there, as the old one was at that point.
pub fn fork(id: &str, new: &Folder, at: Option<u64>, new_root: Option<&Path>) -> Result<()> {
    let source = folder::trace_of(id)?;
    if new.exists() {
        bail!(Refusal::Conflict(format!("{} already exists", new.name)));
    }
    // Only the end is read below, and the start tells whether this is a trace at all.
    read::Events::open(&source, 0)?.next().transpose()?;
    let end = read::offset_after_named(&source, at)?;
    new.ensure_name_is_free()?;
    let session = read::session(&source, Some(end))?.unwrap_or_default();
    // An `agent.md` that merely lies beside a trace file is somebody else's.
    let own_spec = Some(source.with_file_name(folder::SPEC));
    let mut spec_text = match own_spec.filter(|spec| Path::new(id) != source && spec.exists()) {
        Some(path) => spec_of_agent(&path, &session.configuration, has_own_runner(id))?,
        None => spec_of_run(new, &session)?,
    };

    let wanted_folder = new_root
        .map(|root| folder_to_make(&source, at, root))
        .transpose()?;

    files::create_private_dir(&new.path)?;
    let store = snapshots::store_of(&new.trace());
    snapshots::copy_store(&snapshots::store_of(&source), &store)?;
    if let Some((root, (snapshot, time))) = new_root.zip(wanted_folder) {
        let root = std::path::absolute(root)?;
        let cwd = snapshots::make_folder(&store, &snapshot, time, &root)?;
        let mut document = Document::parse(&new.spec(), &spec_text)?;
        document.set("cwd", Some(&json!(cwd)));
        move_writable(&mut document, &snapshot, &files::without_links(&root))?;
        spec_text = document.text();
    }
    let mut copy = files::open_private(&new.trace())?;
    copy.set_len(0)?;
    std::io::copy(&mut File::open(&source)?.take(end), &mut copy)?;
    copy_runner_notes(&source, &new.trace(), read::seq_before(&source, end)?)?;
    mark_fork(&new.trace())?;
    new.create(spec_text.as_bytes())
}

fn copy_runner_notes(source: &Path, trace: &Path, last_seq: u64) -> Result<()> {
    #[derive(Deserialize)]
    struct Note {
        seq: u64,
    }
    let [from, to] = [source, trace].map(files::runner_notes);
    if !from.exists() {
        return Ok(());
    }
    let mut lines = Forward::open(&from, 0)?;
    let mut notes = Vec::new();
    while let Some(line) = lines.next_line()? {
        if json::parse::<Note>(line.bytes).is_ok_and(|note| note.seq <= last_seq) {
            notes.extend([line.bytes, b"\n"].concat());
        }
    }
    files::save(&to, &notes)
}

/// What was spent before the mark is not the new agent's.
fn mark_fork(trace: &Path) -> Result<()> {
    let standing = read::standing(trace)?;
    let mut log = Log::open_between_runs(trace, spending::FORK, Some(Ending::Crashed))?;
    // Its first start would otherwise take all that the folder has gained since for part of that change.
    if let Some(before) = standing.open_snapshot.or(standing.open_undo) {
        log.record(before.with_unknown_end("this agent was forked before that change had ended"))?;
    }
    Ok(())
}

fn folder_to_make(source: &Path, at: Option<u64>, root: &Path) -> Result<(Snapshot, Timestamp)> {
    if root
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
    {
        bail!(Refusal::Conflict(format!(
            "{} is not empty",
            root.display()
        )));
    }
    let found = changes::snapshot_at(source, at.unwrap_or(u64::MAX))?;
    let found = found.ok_or(Refusal::Missing(
        "that trace has no snapshot to make a folder from".into(),
    ))?;
    if !found.0.left_out.is_empty() {
        note(format_args!(
            "agentd: the snapshot lacks {}",
            found.0.left_out.join(", ")
        ));
    }
    Ok(found)
}

/// The agent's own `agent.md`, with what it took from its environment to choose its model.
fn spec_of_agent(
    path: &Path,
    configuration: &Configuration,
    has_own_runner: bool,
) -> Result<String> {
    let mut document = Document::read(path)?;
    let given = Given::from_document::<Settings>(&document)?;
    let recorded = &configuration.settings;
    let is_as_recorded = |key: &&str| {
        given
            .fields()
            .get(*key)
            .is_none_or(|value| recorded.get(*key) == Some(value))
    };
    // After a change of model, the record is of another one. Behind another runner, it is that runner's affair.
    if has_own_runner && MODEL_KEYS.iter().all(is_as_recorded) {
        // An entry has its own server, which must not stay when the model is changed.
        let is_pinned = |key: &&str| *key == "model" || !names_entry(recorded);
        for key in MODEL_KEYS.into_iter().filter(is_pinned) {
            if !given.fields().contains_key(key) {
                document.set(key, recorded.get(key));
            }
        }
    }
    Ok(document.text())
}

fn has_own_runner(id: &str) -> bool {
    let launch = Folder::existing(id).and_then(|folder| Launch::of(&Spec::read(&folder)?));
    launch.ok().is_none_or(|launch| launch.is_own_runner())
}

/// Whether the model of these settings is one of `models.yaml`.
fn names_entry(settings: &Map<String, Value>) -> bool {
    let name = settings.get("model").map_or("", string);
    let models_file = settings
        .get("models_file")
        .map(|path| Path::new(string(path)));
    Entries::load(models_file).is_ok_and(|entries| entries.named(name).is_some())
}

/// So that the fork's tools cannot change the folder that it was made from.
fn move_writable(document: &mut Document, old: &Snapshot, new_root: &Path) -> Result<()> {
    let settings: Settings = Given::from_document::<Settings>(document)?.to_group()?;
    let mut places = Vec::new();
    for written in &settings.writable {
        let path = files::without_links(&Path::new(&old.folder).join(files::expand_home(written)));
        let place = match path.strip_prefix(&old.root) {
            Ok(inner) => new_root.join(inner),
            Err(_) => path.clone(),
        };
        // A snapshot has no folder that is empty or ignored.
        if path.is_dir() {
            std::fs::create_dir_all(&place)?;
        }
        if place.exists() {
            places.push(place);
        }
    }
    if !settings.writable.is_empty() {
        document.set("writable", Some(&json!(places)));
    }
    Ok(())
}

/// The `agent.md` that gives a run's configuration again, so that its fork may do no more than it.
fn spec_of_run(new: &Folder, session: &SessionStart) -> Result<String> {
    let configuration = &session.configuration;
    let is_own = session.runner == OWN_RUNNER;
    let mut fields = if !configuration.has_model() {
        Map::new()
    } else if !configuration.settings.is_empty() {
        recorded_settings(configuration)
    } else {
        settings_from_effects(configuration, is_own)
    };
    let cwd = match configuration.cwd.as_str() {
        "" => files::working_dir()?.display().to_string(),
        recorded => recorded.into(),
    };
    fields.insert("cwd".into(), cwd.into());
    if is_own {
        fields.insert(
            "system_prompt".into(),
            json!(given_instructions(configuration)),
        );
    }
    let front_matter = spec::edited(new, &spec::edits_from(fields))?;
    Ok(front_matter + &appended_instructions(configuration))
}

/// `None` for the built-in ones. Those that were given as empty have no section.
fn given_instructions(configuration: &Configuration) -> Option<&str> {
    match configuration
        .system_prompt
        .iter()
        .find(|section| section.name == INSTRUCTIONS)
    {
        Some(section) if section.source == BUILT_IN => None,
        Some(section) => Some(&section.text),
        None => Some(""),
    }
}

fn appended_instructions(configuration: &Configuration) -> String {
    let sections = configuration
        .system_prompt
        .iter()
        .filter(|section| section.name == APPENDED);
    sections
        .map(|section| section.text.as_str())
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn recorded_settings(configuration: &Configuration) -> Map<String, Value> {
    let mut fields = configuration.settings.clone();
    let name = fields.get("model").map_or("", string).to_owned();
    if name != configuration.model && !names_entry(&fields) {
        note(format_args!(
            "agentd: models.yaml has no entry {name}, so the fork names the model {} itself, \
             and lacks that entry's key, headers and prices",
            configuration.model
        ));
        fields.insert("model".into(), configuration.model.clone().into());
        fields.insert(
            "context_window".into(),
            json!(configuration.limits.context_window),
        );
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
        set(
            "tools",
            configuration
                .tools
                .iter()
                .map(|tool| tool.name.clone())
                .collect(),
        );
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
