//! Works out the settings under which `agent` does what an agent's pi does now.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;

use crate::agentd::store::folder::Folder;
use crate::agentd::store::launch::Launch;
use crate::agentd::store::report::Report;
use crate::agentd::store::spec::Spec;
use crate::common::secrets;
use crate::compat::pi::flags::Flags;
use crate::compat::pi::model::{Model, split_level};
use crate::compat::pi::registry::Registry;
use crate::compat::pi::resources;
use crate::compat::pi::setup::{Environment, Setup, own_environment};
use crate::compat::runner;
use crate::provider::entries::Entry;
use crate::settings::Settings;
use crate::trace::read;

pub struct Plan {
    pub setup: Setup,
    pub model: Model,
    pub entry: Entry,
    pub thinking: &'static str,
    /// The new `runner` of `agent.md`.
    pub runner: String,
}

fn is_program(word: &str, name: &str) -> bool {
    Path::new(word)
        .file_name()
        .is_some_and(|found| found == name)
}

pub fn is_on_pi(spec: &Spec) -> bool {
    shlex::split(&spec.runner())
        .unwrap_or_default()
        .iter()
        .any(|word| is_program(word, runner::NAME))
}

/// A live agent has the environment that it was started in, which need not be ours.
fn environment(folder: &Folder) -> Environment {
    let pid = Report::read(folder)
        .supervisor_pid
        .filter(|_| folder.is_alive());
    pid.and_then(secrets::Environment::of_process)
        .map_or_else(own_environment, |found| found.0)
}

impl Plan {
    /// Fails, by name, on a feature of that pi which we lack.
    pub fn make(folder: &Folder, spec: &Spec) -> Result<Self> {
        let command = Launch::of(spec)?.bare_command();
        let mut environment = environment(folder);
        let words = [command.get_program()]
            .into_iter()
            .chain(command.get_args())
            .map(|word| word.to_string_lossy().into_owned());
        let words: Vec<String> = words.collect();
        let (wrapper, own) = words.split_at(
            words
                .iter()
                .position(|word| is_program(word, runner::NAME))
                .unwrap_or(0),
        );
        // Any other wrapper may be a sandbox, and must not be dropped in silence.
        for word in wrapper.iter().filter(|word| !is_program(word, "env")) {
            let (name, value) = word.split_once('=').with_context(|| {
                format!("its runner is wrapped in {word}; change the runner by hand")
            })?;
            environment.insert(name.into(), value.into());
        }
        let pi = runner::command_words(environment.get("PI_COMMAND").map(String::as_str))?;
        let (program, pi_flags) =
            pi.split_at(pi.iter().take_while(|word| !word.starts_with('-')).count());
        let is_plain = match program {
            [pi] => is_program(pi, "pi") || is_program(pi, "cli.js"),
            [node, _script] => is_program(node, "node"),
            _ => false,
        };
        ensure!(
            is_plain,
            "PI_COMMAND wraps pi in {}; change the runner by hand",
            program.join(" ")
        );
        let own = runner::Flags::try_parse_from(own)?;
        let mut flags = Flags::read(pi_flags.iter().cloned().chain(own.for_pi()))
            .context("PI_COMMAND has a flag that we lack")?;
        // What `agent.md` appends goes on reaching the runner from there.
        let appended = spec.settings.to_group::<Settings>()?.append_system_prompt;
        flags
            .append_system_prompt
            .retain(|text| text != spec.instructions() && !appended.contains(text));

        let setup = Setup::load(flags, environment, spec.cwd()?)?;
        setup.refuse_unsupported()?;
        let mut registry = Registry::load(&setup)?;
        let last = read::session(&folder.trace(), None)?
            .filter(|session| session.runner == runner::NAME)
            .map(|session| session.configuration);
        let model = registry.choose(
            &setup,
            last.as_ref()
                .map(|session| (session.provider.clone(), session.model.clone())),
        )?;
        registry.take_key_from_flags(&setup, &model);
        let asked = setup.flags.thinking.as_deref().or(setup
            .flags
            .model
            .as_deref()
            .and_then(|model| split_level(model).1));
        let used = last
            .as_ref()
            .filter(|session| session.model == model.id)
            .and_then(|session| session.thinking.as_deref());
        let thinking = model.clamp(
            asked
                .or(used)
                .or(setup.setting("/defaultThinkingLevel").as_str())
                .unwrap_or("medium"),
        );
        // Behind `env`, a bare name would be looked up on PATH.
        let agent = if wrapper.is_empty() {
            crate::runner::NAME.into()
        } else {
            crate::common::files::sibling_program(crate::runner::NAME)
                .display()
                .to_string()
        };
        let limit = (own.max_iter > 0).then(|| format!("--max-iter={}", own.max_iter));
        let words: Vec<String> = wrapper
            .iter()
            .cloned()
            .chain([agent])
            .chain(resources::agent_settings(&setup)?.to_flags::<Settings>())
            .chain(limit)
            .collect();
        let quote = |word: &String| {
            if word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-=,./_".contains(c))
            {
                Ok(word.clone())
            } else {
                shlex::try_quote(word).map(String::from)
            }
        };
        let runner = words
            .iter()
            .map(quote)
            .collect::<Result<Vec<_>, _>>()?
            .join(" ");

        let entry = registry.entry(&setup, &model)?;
        // pi takes a bare name for a variable if one is set. A stopped agent's may be, though ours is not.
        let looks_like_variable = |key: &&String| {
            key.contains("KEY")
                && key
                    .chars()
                    .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
        };
        if let Some(name) = entry.api_key.as_ref().filter(looks_like_variable) {
            bail!(
                "its key seems to be in ${name}, which is not set; set it, or start the agent first"
            );
        }
        Ok(Self {
            entry,
            setup,
            model,
            thinking,
            runner,
        })
    }

    /// The `models.yaml` that the agent's runner will read.
    pub fn models_file(&self) -> Result<PathBuf> {
        let config = self
            .setup
            .variable("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .or(self
                .setup
                .variable("HOME")
                .map(|home| Path::new(home).join(".config")));
        Ok(config
            .context("the agent has no home folder")?
            .join("agent/models.yaml"))
    }
}
