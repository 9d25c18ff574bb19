//! Works out where an agent goes: to `agent` alone, with the settings that do what its pi does now,
//! or to `pi-host`, if its set-up needs pi's own code.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::current::{self, Current};
use crate::agentd::store::folder::Folder;
use crate::agentd::store::spec::{Edit, Spec};
use crate::common::files;
use crate::compat::pi::agent_settings::{self, Choices};
use crate::compat::pi::model::Model;
use crate::compat::pi::needs::{self, Need};
use crate::compat::pi::providers;
use crate::compat::pi::registry::Registry;
use crate::compat::pi::setting_names::Review;
use crate::compat::pi::setup::Setup;
use crate::compat::pi::{choice, entries};
use crate::compat::{host, runner};
use crate::provider::entries::Entry;
use crate::settings::Settings;
use crate::trace::{Configuration, read};

/// What the operator may decide.
#[derive(clap::Args, Default)]
pub struct Wishes {
    /// Leave pi's extensions and MCP servers behind, permission gates included
    #[arg(long)]
    pub no_extensions: bool,
    /// Move to pi-host even if agent alone would do
    #[arg(long, conflicts_with = "no_extensions")]
    pub host: bool,
    /// Go on without this setting of pi's, which is unknown here
    #[arg(long, value_name = "NAME")]
    pub ignore_setting: Vec<String>,
}

pub enum Plan {
    Agent(Box<Alone>),
    Host(Vec<Need>),
}

/// How `agent` does without pi.
pub struct Alone {
    pub setup: Setup,
    pub model: Model,
    pub entry: Entry,
    pub thinking: &'static str,
    /// The new `runner` of `agent.md`.
    pub runner: Vec<String>,
    /// A sentence for each thing that is left behind.
    pub losses: Vec<String>,
}

impl Plan {
    pub fn make(folder: &Folder, spec: &Spec, wishes: &Wishes) -> Result<Self> {
        if wishes.host {
            return Ok(Self::Host(Vec::new()));
        }
        let mut current = Current::read(folder, spec)?;
        let mut losses = Vec::new();
        if wishes.no_extensions {
            let before = needs::of(&current.setup)?;
            current.setup.flags.no_extensions = true;
            current.setup.flags.extension.clear();
            let lost = before.iter().filter(|need| need.is_extension());
            losses.extend(lost.map(|need| format!("{need} is left behind")));
        }
        let mut needs = needs::of(&current.setup)?;
        match model_of(folder, &current.setup).map_err(anyhow::Error::downcast::<Need>) {
            Ok(chosen) if needs.is_empty() => {
                let mut alone = Alone::new(current, chosen, &folder.name, wishes)?;
                alone.losses.append(&mut losses);
                return Ok(Self::Agent(Box::new(alone)));
            }
            Err(Ok(need)) => needs.push(need),
            Err(Err(error)) if needs.is_empty() => return Err(error),
            // An extension may bring the model.
            Ok(_) | Err(Err(_)) => {}
        }
        if let Some(need) = needs.first().filter(|_| wishes.no_extensions) {
            bail!("{need} needs pi's own code even so; leave out --no-extensions");
        }
        Ok(Self::Host(needs))
    }

    pub fn runner_name(&self) -> &'static str {
        match self {
            Self::Agent(_) => crate::runner::NAME,
            Self::Host(_) => host::NAME,
        }
    }
}

/// The model in use, with its entry and its thinking level.
fn model_of(folder: &Folder, setup: &Setup) -> Result<(Model, Entry, &'static str)> {
    let mut registry = Registry::load(setup)?;
    let last: Option<Configuration> = read::session(&folder.trace(), None)?
        .filter(|session| session.runner == runner::NAME)
        .map(|session| session.configuration);
    let remembered = last
        .as_ref()
        .map(|last| (last.provider.clone(), last.model.clone()));
    let model = registry.choose(setup, remembered)?;
    if providers::has_other_api(&model) {
        bail!(Need::Model(format!("the API of {}", model.reference())));
    }
    registry.take_key_from_flags(setup, &model);
    let used = last.filter(|last| last.model == model.id);
    let used = used.and_then(|last| last.thinking);
    let thinking = choice::starting_level(setup, &model, used.as_deref());
    let mut entry = registry.entry(setup, &model, thinking)?;
    entries::name_session(&mut entry, &model, &folder.name);
    Ok((model, entry, thinking))
}

impl Alone {
    fn new(
        current: Current,
        (model, entry, thinking): (Model, Entry, &'static str),
        name: &str,
        wishes: &Wishes,
    ) -> Result<Self> {
        let Current {
            wrapper,
            flags,
            setup,
        } = current;
        ensure_key_is_found(&entry)?;
        let choices = Choices {
            model: &model,
            thinking,
            session_id: name,
            session_file: None,
        };
        let mut settings = agent_settings::of(&setup, &choices)?;
        settings.overlay(&flags.settings()?);
        let mut runner = agent_behind(wrapper, &setup);
        runner.extend(settings.to_flags::<Settings>());
        Ok(Self {
            losses: unfollowed_settings(&setup, wishes)?,
            setup,
            model,
            entry,
            thinking,
            runner,
        })
    }

    /// For `agent.md`, once the entry has that name in `models.yaml`.
    pub fn edits(&self, entry_name: String) -> Result<Vec<Edit>> {
        let values = [
            ("runner", Some(current::command_line(&self.runner)?)),
            ("provider", self.entry.provider.clone()),
            ("model", Some(entry_name)),
            ("base_url", self.entry.base_url.clone()),
            ("thinking", Some(self.thinking.into())),
        ];
        let edit = |(key, value): (&str, Option<String>)| (key.into(), value.map(Into::into));
        Ok(values.map(edit).into())
    }

    /// The `models.yaml` that the agent's runner will read.
    pub fn models_file(&self) -> Result<PathBuf> {
        let named = self.setup.variable("XDG_CONFIG_HOME").map(PathBuf::from);
        let usual = self.setup.variable("HOME");
        let config = named.or(usual.map(|home| Path::new(home).join(".config")));
        Ok(config
            .context("the agent has no home folder")?
            .join("agent/models.yaml"))
    }
}

/// The words that start `agent` with the variables that it needs.
fn agent_behind(mut wrapper: Vec<String>, setup: &Setup) -> Vec<String> {
    let variables = agent_settings::environment(setup);
    if wrapper.is_empty() && variables.is_empty() {
        return vec![crate::runner::NAME.into()];
    }
    if wrapper.is_empty() {
        wrapper.push("env".into());
    }
    wrapper.extend(
        variables
            .iter()
            .map(|(name, text)| format!("{name}={text}")),
    );
    // Behind `env`, a bare name would be looked up on PATH.
    let agent = files::sibling_program(crate::runner::NAME);
    wrapper.push(agent.display().to_string());
    wrapper
}

/// Fails on one that is unknown, as it might matter.
fn unfollowed_settings(setup: &Setup, wishes: &Wishes) -> Result<Vec<String>> {
    if let Some(flag) = setup.flags.unknown.first() {
        bail!("PI_COMMAND has the flag {flag}, which we lack; remove it, or pass --host");
    }
    let mut review = Review::of(setup);
    for name in review.unknown {
        ensure!(
            wishes.ignore_setting.contains(&name),
            "pi's setting {name} is unknown here; \
             pass --ignore-setting {name} to go on without it, or --host to keep it"
        );
        let sentence = format!("pi's setting {name} is ignored");
        review.differences.push(sentence);
    }
    Ok(review.differences)
}

/// pi takes a bare name for a variable if one is set. A stopped agent's may be, though ours is not.
fn ensure_key_is_found(entry: &Entry) -> Result<()> {
    let is_of_name = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    let is_name = |key: &&String| key.contains("KEY") && key.chars().all(is_of_name);
    if let Some(name) = entry.api_key.as_ref().filter(is_name) {
        bail!("its key seems to be in ${name}, which is not set; set it, or start the agent first");
    }
    Ok(())
}
