//! Works out where an agent goes: to `agent` alone, with the settings that do what its pi does now,
//! or to `pi-host`, if its set-up needs pi's own code.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::current::{self, Current};
use super::losses;
use crate::agentd::store::folder::Folder;
use crate::agentd::store::inbox::{self, ledger};
use crate::agentd::store::spec::{Edit, Spec};
use crate::common::files;
use crate::compat::pi::agent_settings::{self, Choices};
use crate::compat::pi::commands::Commands;
use crate::compat::pi::model::Model;
use crate::compat::pi::needs::{self, Need};
use crate::compat::pi::registry::Registry;
use crate::compat::pi::setup::Setup;
use crate::compat::pi::{choice, entries};
use crate::compat::{host, runner};
use crate::provider::entries::Entry;
use crate::settings::Settings;
use crate::trace::{Configuration, read};

const RECENT_PROMPTS: usize = 100;

/// What the operator may decide.
#[derive(clap::Args, Default)]
pub struct Wishes {
    /// Leave pi's extensions, MCP servers and prompt templates behind, permission gates included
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
    /// The provider's other models in `models.json`, for a later `agentd set`.
    pub siblings: Vec<Entry>,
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
            current.drop_extensions();
            let lost = before.iter().filter(|need| need.is_extension());
            losses.extend(lost.map(|need| format!("{need} is left behind")));
        }
        let mut needs = needs::of(&current.setup)?;
        if !wishes.no_extensions {
            needs.extend(command_in_use(folder, &current.setup)?);
        }
        match model_of(folder, &current.setup).map_err(anyhow::Error::downcast::<Need>) {
            Ok(chosen) if needs.is_empty() => {
                let mut unset = Current::without_settings(folder)?;
                if wishes.no_extensions {
                    unset.drop_extensions();
                }
                let mut alone = Alone::new(unset, chosen, folder, wishes)?;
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

/// Only pi and the shim expand a template or a `/skill:`. Most agents have some, and few use them.
fn command_in_use(folder: &Folder, setup: &Setup) -> Result<Option<Need>> {
    let commands = Commands::discover(setup);
    let inbox = folder.inbox();
    let latest = if inbox.exists() {
        inbox::latest(&inbox)?
    } else {
        0
    };
    for n in (1..=latest).rev().take(RECENT_PROMPTS) {
        let prompt = ledger::text_of(&inbox, n)?.unwrap_or_default();
        if commands.expand(&prompt).is_some() {
            let name = prompt.split_whitespace().next().unwrap_or_default();
            return Ok(Some(Need::Command(name.into())));
        }
    }
    Ok(None)
}

struct Chosen {
    registry: Registry,
    model: Model,
    entry: Entry,
    thinking: &'static str,
}

fn model_of(folder: &Folder, setup: &Setup) -> Result<Chosen> {
    let mut registry = Registry::load(setup)?;
    let last: Option<Configuration> = read::session(&folder.trace(), None)?
        .filter(|session| session.runner == runner::NAME)
        .map(|session| session.configuration);
    let remembered = last
        .as_ref()
        .map(|last| (last.provider.clone(), last.model.clone()));
    let model = registry.choose(setup, remembered)?;
    registry.take_key_from_flags(setup, &model);
    let used = last.filter(|last| last.model == model.id);
    let used = used.and_then(|last| last.thinking);
    let thinking = choice::starting_level(setup, &model, used.as_deref());
    let mut entry = registry.entry(setup, &model, thinking)?;
    entries::name_session(&mut entry, &model, &folder.name);
    Ok(Chosen {
        registry,
        model,
        entry,
        thinking,
    })
}

impl Alone {
    fn new(current: Current, chosen: Chosen, folder: &Folder, wishes: &Wishes) -> Result<Self> {
        let Current {
            wrapper,
            flags,
            setup,
        } = current;
        let Chosen {
            registry,
            model,
            entry,
            thinking,
        } = chosen;
        if !folder.is_alive() {
            ensure_key_is_found(&entry)?;
        }
        let choices = Choices {
            model: &model,
            thinking,
            session_id: &folder.name,
            session_file: None,
        };
        let mut settings = agent_settings::of(&setup, &choices)?;
        settings.overlay(&flags.settings()?);
        let mut runner = agent_behind(wrapper, &setup)?;
        runner.extend(settings.to_flags::<Settings>());
        let mut losses = losses::of_settings(&setup, &wishes.ignore_setting)?;
        losses.extend(losses::of_commands(&setup));
        losses.extend(losses::of_model(&setup, &registry, &model, &entry));
        losses.extend(losses::of_files(&setup, &runner));
        let siblings = registry.declared_beside(&model).into_iter();
        let entry_of = |other: Model| registry.entry(&setup, &other, other.clamp(thinking)).ok();
        Ok(Self {
            losses,
            siblings: siblings.filter_map(entry_of).collect(),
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
            // The entry has both. Here they would stay for the next model, without its key and rules.
            ("provider", None),
            ("base_url", None),
            ("model", Some(entry_name)),
            ("thinking", Some(self.thinking.into())),
        ];
        let edit = |(key, value): (&str, Option<String>)| (key.into(), value.map(Into::into));
        Ok(values.map(edit).into())
    }

    /// The `models.yaml` that the agent's runner will read.
    pub fn models_file(&self) -> Result<PathBuf> {
        let home = self.setup.variable("HOME").map(PathBuf::from);
        let config =
            files::config_dir_with(|name| self.setup.variable(name).map(String::from), home);
        Ok(config
            .context("the agent has no home folder")?
            .join("models.yaml"))
    }
}

/// The words that start `agent` with the variables that it needs.
fn agent_behind(mut wrapper: Vec<String>, setup: &Setup) -> Result<Vec<String>> {
    let mut variables = agent_settings::environment(setup);
    ensure!(
        !variables.iter().any(|(_, value)| value.contains('@')),
        "pi's httpProxy holds a password, which does not belong in agent.md; \
         restart the agent with it in HTTP_PROXY and HTTPS_PROXY"
    );
    // These would override the entry.
    let overriding = ["AGENT_PROVIDER", "AGENT_BASE_URL"].into_iter();
    let set = overriding.filter(|name| setup.variable(name).is_some());
    variables.extend(set.map(|name| (name, String::new())));
    if wrapper.is_empty() && variables.is_empty() {
        return Ok(vec![crate::runner::NAME.into()]);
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
    Ok(wrapper)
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
